"""The cost of one builder call, against the bare `IRBuilder.call` that emits the same thing."""

import gc
import time

from llvmlite import ir

import nvsync
from nvsync import atomic, barrier, fence, mbarrier, memory, shared, sreg, warp

CALLS, ROUNDS = 200, 60
I32, I64 = ir.IntType(32), ir.IntType(64)

BUILDERS = {
    "barrier.sync": lambda b, v: barrier.sync(b),
    "barrier.arrive": lambda b, v: barrier.arrive(b, 1, count=128),
    "barrier.red": lambda b, v: barrier.red(b, "popc", v["flag"]),
    "sreg.tid": lambda b, v: sreg.tid(b),
    "fence.thread": lambda b, v: fence.thread(b),
    "mbarrier.arrive": lambda b, v: mbarrier.arrive(b, v["mbarrier"]),
    "mbarrier.wait": lambda b, v: mbarrier.wait(b, v["mbarrier"], parity=v["number"]),
    "warp.shfl": lambda b, v: warp.shfl(b, "bfly", v["number"], 1),
    "atomic.atom": lambda b, v: atomic.atom(b, "add", v["pointer"], v["number"], sem="acq_rel"),
    "memory.ld": lambda b, v: memory.ld(b, v["pointer"], sem="acquire"),
    "asm": lambda b, v: nvsync.asm(b, "mov.u32 $0, $1;", v["number"], result=I32),
}


def start():
    module = ir.Module()
    nvsync.set_target(module, "sm_90a")
    parameters = {"pointer": I32.as_pointer(1), "number": I32, "flag": ir.IntType(1)}
    kernel = nvsync.kernel(module, "k", parameters)
    b = ir.IRBuilder(kernel.append_basic_block())
    return b, dict(zip(parameters, kernel.args, strict=True), mbarrier=shared.array(b, I64))


def microseconds(emit):
    began = time.perf_counter()
    for _ in range(CALLS):
        emit()
    return (time.perf_counter() - began) / CALLS * 1e6


def one_round(build):
    """The peer is handed the finished callee and arguments, so it pays for the call alone."""
    b, values = start()
    build(b, values)
    call = next(i for i in reversed(b.block.instructions) if isinstance(i, ir.CallInstr))
    callee, arguments = call.callee, call.args
    bare = microseconds(lambda: b.call(callee, arguments))
    return microseconds(lambda: build(b, values)), bare


def main():
    gc.disable()
    print("| Builder | Instructions | Ours, µs | `IRBuilder.call`, µs | Ratio |")
    print("|---|---|---|---|---|")
    for name, build in BUILDERS.items():
        ours, bare = map(min, zip(*(one_round(build) for _ in range(ROUNDS)), strict=True))
        b, values = start()
        build(b, values)
        emitted = len(b.block.instructions)
        print(f"| `{name}` | {emitted} | {ours:.1f} | {bare:.1f} | {ours / bare:.1f} |")
        gc.collect()


if __name__ == "__main__":
    main()
