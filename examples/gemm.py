"""C = A B^T in halves on Hopper: persistent, warp-specialised, and in clusters of two.

A CTA computes 128 x 256 elements at a time. One thread loads tiles into a pipeline, and two
warpgroups multiply 64 rows each. The two CTAs of a cluster need the same tile of B, so each loads
half of it for both. A tile's results are stored during the next one's first products.

Rows must be multiples of 16 bytes; tiles may overhang the matrices.
"""

import math

import numpy as np
from llvmlite import ir

import nvsync
from nvsync import control, copy, fence, memory, mma, pipeline, shared, sreg, tiles, warp, wgmma

I32, F16 = ir.IntType(32), ir.HalfType()
ROWS, COLUMNS, DEPTH, STAGES, CLUSTER = 128, 256, 64, 4, 2
WARPS = 8  # that multiply; the next warpgroup loads
BAND = 8  # clusters go down this many tiles, then across, so that their operands stay in L2
BOXES = (ROWS, DEPTH), (COLUMNS // CLUSTER, DEPTH), (16, 64)  # of the copies of A, B and C
PARTS = COLUMNS // 64  # boxes across a tile of C
COUNTS = STAGES, STAGES * CLUSTER, 2 * WARPS  # of each box in shared memory
SIZES = [2 * count * rows * columns for count, (rows, columns) in zip(COUNTS, BOXES, strict=True)]


def build(lines=False):
    module = ir.Module()
    nvsync.set_target(module, "sm_90a")
    parameters = dict.fromkeys("abc", copy.TENSOR_MAP) | dict.fromkeys("mnk", I32)
    bounds = {"block": 32 * WARPS + 128, "max_registers": 168, "cluster": CLUSTER}
    kernel = nvsync.kernel(module, "gemm", parameters, **bounds)
    a_map, b_map, c_map, m, n, k = kernel.args
    b = ir.IRBuilder(kernel.append_basic_block())
    if lines:  # for findings; they make the compile a quarter longer
        nvsync.record_lines(b)

    def boxes(index):
        rows, columns = BOXES[index]
        box = ir.ArrayType(ir.ArrayType(F16, columns), rows)
        return shared.dynamic(b, box, offset=sum(SIZES[:index]), align=1024)

    def count(size, step):
        return b.udiv(b.add(size, I32(step - 1)), I32(step))

    def index(major, size, minor):
        return b.add(b.mul(major, I32(size)), minor)

    a_ring, b_ring, c_ring = map(boxes, range(3))
    ranks = dict.fromkeys(("producer_ranks", "consumer_ranks"), range(CLUSTER))
    pipe = pipeline.create(b, STAGES, producers=1, consumers=32 * WARPS, feed="bulk", **ranks)
    # The shuffle shows the assembler that all lanes agree, so that it uses uniform registers.
    rank, own_warp = sreg.cluster_ctarank(b), warp.shfl(b, "idx", sreg.warp_index(b), 0)
    down, across = count(m, ROWS * CLUSTER), count(n, COLUMNS)
    steps = count(k, DEPTH)
    # Each part of C is stored in a step of its own. Steps past the end of K load zeros.
    steps = b.select(b.icmp_unsigned("<", steps, I32(PARTS)), I32(PARTS), steps)
    mine = {"stop": b.mul(down, across), "start": sreg.clusterid(b), "step": sreg.nclusterid(b)}

    def to_and_fro(position, size, turn):
        """Backwards in odd turns, which then begin with what is still in L2."""
        backwards = b.sub(b.sub(size, I32(1)), position)
        return b.select(b.trunc(turn, ir.IntType(1)), backwards, position)

    def corner(tile):
        in_band = b.mul(across, I32(BAND))
        band, within = b.udiv(tile, in_band), b.urem(tile, in_band)
        left = b.sub(down, b.mul(band, I32(BAND)))
        height = b.select(b.icmp_unsigned("<", left, I32(BAND)), left, I32(BAND))
        row = index(band, BAND, b.urem(within, height))
        column = to_and_fro(b.udiv(within, height), across, band)
        return b.mul(index(row, CLUSTER, rank), I32(ROWS)), b.mul(column, I32(COLUMNS))

    def load(tile):
        (row, column), turn = corner(tile), b.udiv(tile, mine["step"])
        with tiles.each(b, steps) as step, pipeline.produce(b, pipe) as stage:
            along = b.mul(to_and_fro(step, steps, turn), I32(DEPTH))
            half = b.gep(b_ring, [index(stage, CLUSTER, rank)])
            pipeline.tensor_load(b, pipe, half, b_map, [along, index(rank, BOXES[1][0], column)])
            pipeline.tensor_load(b, pipe, b.gep(a_ring, [stage]), a_map, [along, row], to="self")

    def descriptors(ring, box, row):
        starts = (b.gep(ring, [box, row, I32(along)]) for along in range(0, DEPTH, 16))
        return [wgmma.descriptor(b, start, "128B") for start in starts]

    def multiply(tile):
        sums, top = wgmma.accumulator(b, COLUMNS), b.mul(b.udiv(own_warp, I32(4)), I32(64))
        with tiles.each(b, steps) as step:
            stage = pipeline.wait(b, pipe)
            left = descriptors(a_ring, stage, top)
            right = descriptors(b_ring, b.mul(stage, I32(CLUSTER)), I32(0))
            wgmma.fence(b, sums)
            wgmma.mma_async(b, sums, left, right, "f16")
            wgmma.commit_group(b)
            wgmma.wait_group(b, 1)  # this step's products run on, and those before have finished
            pipeline.release(b, pipe, pred=b.icmp_unsigned(">", step, I32(0)))
            with b.if_then(b.icmp_unsigned("<", step, I32(PARTS))):
                store(step)
        values = wgmma.wait_group(b, 0, sums)
        pipeline.release(b, pipe)
        for slot, value in zip(held, (*corner(tile), *mma.pack(b, values, "f16")), strict=True):
            b.store(value, slot)

    def store(part):
        """A warp sends the first 64 held columns of its 16 rows, through two boxes in turn."""
        row, column, *words = map(b.load, held)
        box = b.gep(c_ring, [index(own_warp, 2, b.and_(part, I32(1)))])
        own_row, own_column = mma.address_layout(b)
        copy.bulk_wait_group(b, 1, read=True)
        warp.sync(b)
        for first in range(0, 16, 4):
            place = b.gep(box, [I32(0), own_row, b.add(own_column, I32(4 * first))])
            mma.stmatrix(b, shared.swizzle(b, place, "128B"), words[first : first + 4])
        fence.proxy_async(b, space="shared::cta")
        warp.sync(b)
        coords = [index(part, 64, column), index(own_warp, 16, row)]
        leads = b.icmp_unsigned("==", sreg.laneid(b), I32(0))
        once = memory.createpolicy(b, "evict_first")
        copy.tensor_store(b, c_map, coords, box, cache_hint=once, pred=leads)
        copy.bulk_commit_group(b)
        for slot, word in zip(held[2:], words[16:], strict=False):  # the rest moves up
            b.store(word, slot)

    # The last tile's corner and packed results. At first it lies outside C, so nothing is stored.
    held = [b.alloca(I32) for _ in range(2 + COLUMNS // 4)]
    b.store(m, held[0])
    b.store(n, held[1])

    with b.if_else(b.icmp_unsigned(">=", own_warp, I32(WARPS))) as (loading, multiplying):
        with loading:
            control.setmaxnreg(b, "dec", 40)
            with b.if_then(b.icmp_unsigned("==", own_warp, I32(WARPS))), b.if_then(warp.elect(b)):
                with tiles.each(b, **mine) as tile:
                    load(tile)
                pipeline.tail(b, pipe)
        with multiplying:
            control.setmaxnreg(b, "inc", 232)
            with tiles.each(b, **mine) as tile:
                multiply(tile)
            with tiles.each(b, PARTS) as part:
                store(part)
            copy.bulk_wait_group(b, read=True)
    b.ret_void()
    return module


def arguments(a, b, c):
    options = {"swizzle": "128B", "l2_promotion": "128B"}
    maps = [
        nvsync.TensorMap(x, box=box, **options) for x, box in zip((a, b, c), BOXES, strict=True)
    ]
    return *maps, *c.shape, a.shape[1]


def launch_options(kernel, m, n):
    """The fewest clusters that need no more turns than a full GPU would."""
    total = math.ceil(m / (ROWS * CLUSTER)) * math.ceil(n / COLUMNS)
    turns = math.ceil(total * CLUSTER / kernel.max_resident_ctas(shared=sum(SIZES)))
    return {"grid": CLUSTER * math.ceil(total / turns), "shared": sum(SIZES)}


def main():
    gpu = str(nvsync.local_target()) == "sm_90a"
    binary = nvsync.compile(build(lines=True))
    m, n, k = 264, 520, 136  # no tile divides these
    a, b = (np.random.default_rng(rows).integers(-3, 4, (rows, k)).astype("f2") for rows in (m, n))
    c, launch = np.zeros((m, n), "f2"), {"grid": 2 * CLUSTER, "shared": sum(SIZES)}
    print(report := nvsync.check(binary, args=arguments(a, b, c), **launch))
    assert report.verdict == "verified" and not report.findings
    (nvsync.launch if gpu else nvsync.simulate)(binary, *arguments(a, b, c), **launch)
    np.testing.assert_array_equal(c, a.astype("f4") @ b.T.astype("f4"))
    print(f"gemm equals NumPy {'on the GPU' if gpu else 'in the simulator (no GPU for it)'}")


if __name__ == "__main__":
    main()
