"""Streams y = 2x + 1 through a pipeline: one warp starts bulk copies, and the others compute."""

import numpy as np
from llvmlite import ir

import nvsync
from nvsync import pipeline, shared, sreg, tiles

I32, I64, F32 = ir.IntType(32), ir.IntType(64), ir.FloatType()
QUAD = ir.VectorType(F32, 4)
QUADS = QUAD.as_pointer(1)  # address space 1 is global memory
STAGES, CONSUMERS = 2, 256  # more bytes in flight than the memory can take only cost bandwidth
TILE = CONSUMERS  # in quads of 16 bytes
TILES_PER_CTA = 4  # CTAs that live longer drift apart in memory, which costs bandwidth


def build(arch, watchdog=None):
    module = ir.Module()
    nvsync.set_target(module, arch)
    if watchdog:
        nvsync.watchdog.enable(module, watchdog)
    parameters = {"x": QUADS, "y": QUADS, "count": I32}
    kernel = nvsync.kernel(module, "stream", parameters, block=CONSUMERS + 32)
    x, y, count = kernel.args
    b = ir.IRBuilder(kernel.append_basic_block())
    nvsync.record_lines(b)

    thread = sreg.tid(b)
    mine = {"start": sreg.ctaid(b), "step": sreg.nctaid(b)}
    ring = shared.array(b, QUAD, STAGES * TILE, align=128, name="ring")
    pipe = pipeline.create(b, STAGES, producers=1, consumers=CONSUMERS, feed="bulk")

    def nth_tile(array, index):
        return b.gep(array, [b.mul(b.zext(index, I64), I64(TILE))])

    with b.if_then(b.icmp_unsigned("==", thread, I32(CONSUMERS))):
        with tiles.each(b, count, **mine) as tile, pipeline.produce(b, pipe) as stage:
            pipeline.bulk_load(b, pipe, nth_tile(ring, stage), nth_tile(x, tile), 16 * TILE)
        pipeline.tail(b, pipe)

    with b.if_then(b.icmp_unsigned("<", thread, I32(CONSUMERS))):  # noqa: SIM117
        with tiles.each(b, count, **mine) as tile:
            with pipeline.consume(b, pipe) as stage:
                quad = b.load(b.gep(nth_tile(ring, stage), [thread]))
            result = b.fadd(b.fmul(quad, QUAD(2.0)), QUAD(1.0))
            b.store(result, b.gep(nth_tile(y, tile), [thread]))
    b.ret_void()
    return module


def main():
    gpu = nvsync.local_target()
    gpu = gpu if gpu and gpu.sm >= 90 else None  # older ones have no bulk copies
    binary = nvsync.compile(build(gpu or "sm_90a"))
    run = nvsync.launch if gpu else nvsync.simulate

    count = 10_007 if gpu else 11
    x = np.random.default_rng(0).random(count * TILE * 4, np.float32)
    y = np.zeros_like(x)
    run(binary, x, y, count, grid=-(-count // TILES_PER_CTA))
    np.testing.assert_array_equal(y, 2 * x + 1)
    print(f"stream equals NumPy {'on the GPU' if gpu else 'in the simulator (no GPU for it)'}")


if __name__ == "__main__":
    main()
