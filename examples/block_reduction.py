"""Each CTA sums 256 numbers: within warps first, then across them through shared memory."""

import numpy as np
from llvmlite import ir

import nvsync
from nvsync import barrier, shared, sreg, warp

I32 = ir.IntType(32)
INTS = I32.as_pointer(1)  # address space 1 is global memory
THREADS = 256
WARPS = THREADS // 32


def build(arch):
    module = ir.Module()
    nvsync.set_target(module, arch)
    kernel = nvsync.kernel(module, "block_sum", {"values": INTS, "sums": INTS}, block=THREADS)
    values, sums = kernel.args
    b = ir.IRBuilder(kernel.append_basic_block())
    nvsync.record_lines(b)

    thread, cta, warp_index = sreg.tid(b), sreg.ctaid(b), sreg.warp_index(b)
    partial = shared.array(b, I32, WARPS, name="partial")
    value = b.load(b.gep(values, [b.add(b.mul(cta, I32(THREADS)), thread)]))
    warp_sum = warp.redux(b, "add", value)  # shuffles below sm_80
    with b.if_then(warp.elect(b)):  # a ballot below sm_90
        b.store(warp_sum, b.gep(partial, [warp_index]))
    barrier.sync(b)
    with b.if_then(b.icmp_unsigned("==", thread, I32(0))):
        total = I32(0)
        for index in range(WARPS):
            total = b.add(total, b.load(b.gep(partial, [I32(index)])))
        b.store(total, b.gep(sums, [cta]))
    b.ret_void()
    return module


def main():
    gpu = nvsync.local_target()
    binary = nvsync.compile(build(gpu or "sm_90a"))
    run = nvsync.launch if gpu else nvsync.simulate

    ctas = 4096 if gpu else 4
    values = np.random.default_rng(0).integers(-1000, 1000, (ctas, THREADS), np.int32)
    sums = np.zeros(ctas, np.int32)
    run(binary, values, sums, grid=ctas)
    np.testing.assert_array_equal(sums, values.sum(axis=1))
    print(f"block_sum equals NumPy {'on the GPU' if gpu else 'in the simulator (no GPU here)'}")


if __name__ == "__main__":
    main()
