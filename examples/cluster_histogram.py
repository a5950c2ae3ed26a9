"""A histogram whose bins are spread over the shared memory of a cluster's CTAs."""

import numpy as np
from llvmlite import ir

import nvsync
from nvsync import atomic, cluster, named, shared, sreg, tiles

I32 = ir.IntType(32)
INTS = I32.as_pointer(1)  # address space 1 is global memory
THREADS, CTAS, BINS_PER_CTA = 256, 4, 1024


def build(arch):
    module = ir.Module()
    nvsync.set_target(module, arch)
    parameters = {"values": INTS, "n": I32, "counts": INTS}
    kernel = nvsync.kernel(module, "histogram", parameters, block=THREADS, cluster=CTAS)
    values, n, counts = kernel.args
    b = ir.IRBuilder(kernel.append_basic_block())
    nvsync.record_lines(b)

    thread, threads = sreg.tid(b), b.mul(sreg.nctaid(b), I32(THREADS))
    bins = shared.array(b, I32, BINS_PER_CTA, name="bins")
    with tiles.each(b, BINS_PER_CTA, start=thread, step=THREADS) as i:
        b.store(I32(0), b.gep(bins, [i]))
    named.cluster_sync(b)  # every CTA has started, and its bins are zero

    start = b.add(b.mul(sreg.ctaid(b), I32(THREADS)), thread)
    with tiles.each(b, n, start=start, step=threads) as i:
        value = b.load(b.gep(values, [i]))
        owner, slot = b.udiv(value, I32(BINS_PER_CTA)), b.urem(value, I32(BINS_PER_CTA))
        atomic.red(b, "add", cluster.mapa(b, b.gep(bins, [slot]), owner), 1, scope="cluster")
    named.cluster_sync(b)  # every count has landed, and no CTA exits while its bins are in use

    own_counts = b.gep(counts, [b.mul(sreg.cluster_ctarank(b), I32(BINS_PER_CTA))])
    with tiles.each(b, BINS_PER_CTA, start=thread, step=THREADS) as i:
        atomic.red(b, "add", b.gep(own_counts, [i]), b.load(b.gep(bins, [i])))
    b.ret_void()
    return module


def main():
    gpu = nvsync.local_target()
    gpu = gpu if gpu and gpu.sm >= 90 else None  # older ones have no clusters
    binary = nvsync.compile(build(gpu or "sm_90a"))
    run = nvsync.launch if gpu else nvsync.simulate

    n, clusters = (10_000_019, 64) if gpu else (5000, 2)
    values = np.random.default_rng(0).integers(0, CTAS * BINS_PER_CTA, n, np.int32)
    counts = np.zeros(CTAS * BINS_PER_CTA, np.int32)
    run(binary, values, n, counts, grid=clusters * CTAS)
    np.testing.assert_array_equal(counts, np.bincount(values, minlength=len(counts)))
    print(f"histogram equals NumPy {'on the GPU' if gpu else 'in the simulator (no GPU for it)'}")


if __name__ == "__main__":
    main()
