"""The product of gemm.py, C = A B^T in halves, on Blackwell's tensor memory.

A pair of CTAs computes 256 x 256 elements at a time. In each, one thread loads tiles and four warps
store results. One thread of the pair starts all products. Two pipelines join them: one of operands
in shared memory, and one of sums in tensor memory, so that storing overlaps the next tile.
"""

import numpy as np
from llvmlite import ir

import nvsync
from nvsync import copy, fence, mma, pipeline, shared, sreg, tcgen05, tiles, warp

I32, F16 = ir.IntType(32), ir.HalfType()
QUAD = ir.VectorType(I32, 4)
PAIR, SIDE, DEPTH, STAGES = 2, 256, 64, 6
ROWS = SIDE // PAIR  # each CTA holds this many rows of A, of B and of the sums
STORERS, LOADER, MULTIPLIER = 4, 4, 5  # four warps, then the indices of two more
TILE, PIECE = (ir.ArrayType(ir.ArrayType(F16, DEPTH), rows) for rows in (ROWS, 32))
RING_BYTES = STAGES * ROWS * DEPTH * 2
SHARED_BYTES = 2 * RING_BYTES + STORERS * 32 * DEPTH * 2


def build(arch="sm_100a"):
    module = ir.Module()
    nvsync.set_target(module, arch)
    parameters = dict.fromkeys("abc", copy.TENSOR_MAP) | dict.fromkeys("mnk", I32)
    kernel = nvsync.kernel(module, "gemm", parameters, block=192, cluster=PAIR)
    a_map, b_map, c_map, m, n, k = kernel.args
    b = ir.IRBuilder(kernel.append_basic_block())
    nvsync.record_lines(b)

    a_ring, b_ring = (shared.dynamic(b, TILE, offset=at, align=1024) for at in (0, RING_BYTES))
    pieces = shared.dynamic(b, PIECE, offset=2 * RING_BYTES, align=1024)
    both, even, pair = range(PAIR), [0], {"cta_group": PAIR}
    operands = pipeline.create(
        b, STAGES, producers=1, consumers=1, feed="bulk", drain="tcgen05",
        producer_ranks=both, consumer_ranks=even, label="operands", **pair,
    )  # fmt: skip
    sums = pipeline.create(
        b, 2, producers=1, consumers=32 * STORERS, feed="tcgen05",
        producer_ranks=even, consumer_ranks=both, label="sums", **pair,
    )  # fmt: skip

    def count(size, step):
        return b.udiv(b.add(size, I32(step - 1)), I32(step))

    role, own_half = sreg.warp_index(b), b.mul(sreg.cluster_ctarank(b), I32(ROWS))
    down, steps = count(m, SIDE), count(k, DEPTH)
    total = b.mul(down, count(n, SIDE))
    mine = {"start": sreg.clusterid(b), "step": sreg.nclusterid(b)}

    def corner(tile):
        row, column = (b.mul(part(tile, down), I32(SIDE)) for part in (b.urem, b.udiv))
        return b.add(row, own_half), column

    def load():
        with tiles.each(b, total, **mine) as tile:
            row, column = corner(tile)
            b_row = b.add(column, own_half)
            with tiles.each(b, steps) as step, pipeline.produce(b, operands) as stage:
                along = b.mul(step, I32(DEPTH))
                a_tile, b_tile = (b.gep(ring, [stage]) for ring in (a_ring, b_ring))
                pipeline.tensor_load(b, operands, a_tile, a_map, [along, row], to="self")
                pipeline.tensor_load(b, operands, b_tile, b_map, [along, b_row], to="self")
        pipeline.tail(b, operands)

    def multiply(memory):
        shape = {"m": SIDE, "n": SIDE, **pair}
        with tiles.each(b, total, **mine), pipeline.produce(b, sums) as buffer:
            address = b.add(memory, b.mul(buffer, I32(SIDE)))
            with tiles.each(b, steps) as step, pipeline.consume(b, operands) as stage:
                for along in range(0, DEPTH, 16):
                    starts = (b.gep(ring, [stage, I32(0), I32(along)]) for ring in (a_ring, b_ring))
                    left, right = (tcgen05.descriptor(b, start, "128B") for start in starts)
                    adds = along > 0 or b.icmp_unsigned(">", step, I32(0))
                    tcgen05.mma(b, address, left, right, "f16", accumulate=adds, **shape)

    def store(memory):
        piece, lane = b.gep(pieces, [role]), sreg.laneid(b)
        leads = b.icmp_unsigned("==", lane, I32(0))
        with tiles.each(b, total, **mine) as tile, pipeline.consume(b, sums) as buffer:
            row, column = corner(tile)
            with tiles.each(b, SIDE, step=DEPTH) as across:
                address = b.add(b.add(memory, b.mul(buffer, I32(SIDE))), across)
                words = mma.pack(b, tcgen05.ld(b, address, DEPTH), "f16")  # a row for each lane
                copy.bulk_wait_group(b, read=True)
                warp.sync(b)
                for first in range(0, len(words), 4):
                    quad = QUAD(ir.Undefined)
                    for index in range(4):
                        quad = b.insert_element(quad, words[first + index], I32(index))
                    at = shared.swizzle(b, b.gep(piece, [I32(0), lane, I32(2 * first)]), "128B")
                    b.store(quad, b.bitcast(at, QUAD.as_pointer(3)))
                fence.proxy_async(b, space="shared::cta")
                warp.sync(b)
                coords = [b.add(column, across), b.add(row, b.mul(role, I32(32)))]
                copy.tensor_store(b, c_map, coords, piece, pred=leads)
                copy.bulk_commit_group(b)
        copy.bulk_wait_group(b, read=True)

    with tcgen05.alloc(b, 2 * SIDE, relinquish=True, **pair) as memory:
        with b.if_then(b.icmp_unsigned("<", role, I32(STORERS))):
            store(memory)
        with b.if_then(b.icmp_unsigned("==", role, I32(LOADER))), b.if_then(warp.elect(b)):
            load()
        in_even_cta = b.icmp_unsigned("==", own_half, I32(0))
        multiplies = b.and_(in_even_cta, b.icmp_unsigned("==", role, I32(MULTIPLIER)))
        with b.if_then(multiplies), b.if_then(warp.elect(b)):
            multiply(memory)
    b.ret_void()
    return module


def arguments(a, b, c):
    boxes = (ROWS, DEPTH), (ROWS, DEPTH), (32, DEPTH)
    maps = [
        nvsync.TensorMap(x, box=box, swizzle="128B")
        for x, box in zip((a, b, c), boxes, strict=True)
    ]
    return *maps, *c.shape, a.shape[1]


def main():
    gpu = nvsync.local_target()
    gpu = gpu if gpu and str(gpu) in nvsync.targets(build(None)) else None
    binary = nvsync.compile(build(gpu or "sm_100a"))
    m, n, k = 264, 520, 136  # no tile divides these
    a, b = (np.random.default_rng(rows).integers(-3, 4, (rows, k)).astype("f2") for rows in (m, n))
    c, launch = np.zeros((m, n), "f2"), {"grid": 2 * PAIR, "shared": SHARED_BYTES}
    print(report := nvsync.check(binary, args=arguments(a, b, c), **launch))
    assert report.verdict == "verified" and not report.findings
    (nvsync.launch if gpu else nvsync.simulate)(binary, *arguments(a, b, c), **launch)
    np.testing.assert_array_equal(c, a.astype("f4") @ b.T.astype("f4"))
    print(f"gemm equals NumPy {'on the GPU' if gpu else 'in the simulator (no GPU for it)'}")


if __name__ == "__main__":
    main()
