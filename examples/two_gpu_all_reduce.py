"""An all-reduce between two GPUs: each writes into the other's memory, and then raises its flag."""

import numpy as np
from llvmlite import ir

import nvsync
from nvsync import flags, sreg

I32, F32 = ir.IntType(32), ir.FloatType()
FLOATS, WORDS = F32.as_pointer(1), I32.as_pointer(1)
THREADS, CTAS, ROUNDS = 128, 2, 3


def build(scope="sys"):
    """`peers` is a table of each GPU's inbox and flags. An inbox has a half for odd rounds."""
    module = ir.Module()
    peer = ir.LiteralStructType([FLOATS, WORDS])
    parameters = {"x": FLOATS, "peers": peer.as_pointer(1), "rank": I32, "round": I32}
    kernel = nvsync.kernel(module, "all_reduce", parameters, block=THREADS)
    x, peers, rank, round_ = kernel.args
    b = ir.IRBuilder(kernel.append_basic_block())
    nvsync.record_lines(b)

    def memory_of(gpu):
        return [b.load(b.gep(peers, [gpu, I32(field)])) for field in (0, 1)]

    (inbox, arrived), (outbox, sent) = memory_of(rank), memory_of(b.xor(rank, I32(1)))
    cta = sreg.ctaid(b)
    i = b.add(b.mul(cta, I32(THREADS)), sreg.tid(b))
    slot = b.add(i, b.mul(b.and_(round_, I32(1)), I32(THREADS * CTAS)))
    own = b.load(b.gep(x, [i]))
    b.store(own, b.gep(outbox, [slot]))
    flags.arrive_inc(b, sent, cta, scope=scope)
    flags.wait_while_lt(b, arrived, cta, b.add(round_, I32(1)), scope=scope)
    b.store(b.fadd(own, b.load(b.gep(inbox, [slot]))), b.gep(x, [i]))
    b.ret_void()
    return module


def all_reduce(module, values):
    session = nvsync.Session("sm_90a", gpus=2)
    xs = [session.allocate(values[gpu], device=gpu, name=f"x{gpu}") for gpu in (0, 1)]
    peers = [
        (
            session.allocate((2, THREADS * CTAS), np.float32, device=gpu, name=f"inbox{gpu}"),
            session.allocate(CTAS, np.int32, device=gpu, name=f"flags{gpu}"),
        )
        for gpu in (0, 1)
    ]
    for round_ in range(ROUNDS):
        for gpu in (0, 1):  # the first launch waits for the second
            session.launch(module, xs[gpu], peers, gpu, round_, grid=CTAS, device=gpu)
    return [session.read(x) for x in xs], session.report()


def main():
    values = np.random.default_rng(0).integers(0, 100, (2, THREADS * CTAS)).astype(np.float32)
    sums, report = all_reduce(build(), values)
    np.testing.assert_array_equal(sums, [values.sum(axis=0) * 2 ** (ROUNDS - 1)] * 2)
    assert report.ok, report
    print(f"all_reduce equals NumPy on two simulated GPUs\n{report}")


if __name__ == "__main__":
    main()
