"""A split-K product of a vector and a matrix that gives the same bits in every run.

Each CTA sums one slice of K for 128 columns. Atomic adds would join the slices in any order, and
floats would round differently each time. An ordered semaphore joins them in the order of K.
"""

import numpy as np
from llvmlite import ir

import nvsync
from nvsync import semaphore, sreg, tiles

I32, F32 = ir.IntType(32), ir.FloatType()
FLOATS = F32.as_pointer(1)  # address space 1 is global memory
THREADS, SLICE = 128, 16


def build(arch):
    module = ir.Module()
    nvsync.set_target(module, arch)
    parameters = {"x": FLOATS, "matrix": FLOATS, "out": FLOATS, "locks": I32.as_pointer(1)}
    kernel = nvsync.kernel(module, "split_k", parameters, block=THREADS)
    x, matrix, out, locks = kernel.args
    b = ir.IRBuilder(kernel.append_basic_block())
    nvsync.record_lines(b)

    tile, split, splits = sreg.ctaid(b, "x"), sreg.ctaid(b, "y"), sreg.nctaid(b, "y")
    column = b.add(b.mul(tile, I32(THREADS)), sreg.tid(b))
    columns, first = b.mul(sreg.nctaid(b, "x"), I32(THREADS)), b.mul(split, I32(SLICE))
    partial = b.alloca(F32)
    b.store(F32(0), partial)
    with tiles.each(b, b.add(first, I32(SLICE)), start=first) as k:
        entry = b.load(b.gep(matrix, [b.add(b.mul(k, columns), column)]))
        b.store(b.fadd(b.load(partial), b.fmul(b.load(b.gep(x, [k])), entry)), partial)
    with semaphore.take_turn(b, locks, tile, split, splits):
        result = b.gep(out, [column])
        b.store(b.fadd(b.load(result), b.load(partial)), result)
    b.ret_void()
    return module


def reference(x, matrix):
    """The same additions in the same order."""
    total = np.zeros(matrix.shape[1], np.float32)
    for products in (x[:, None] * matrix).reshape(-1, SLICE, matrix.shape[1]):
        total += np.cumsum(products, axis=0)[-1]
    return total


def main():
    gpu = nvsync.local_target()
    binary = nvsync.compile(build(gpu or "sm_90a"))
    run = nvsync.launch if gpu else nvsync.simulate

    column_tiles, splits, runs = (4, 32, 20) if gpu else (2, 3, 2)
    rng = np.random.default_rng(0)
    # Products with powers of two are exact, so it does not matter whether they are fused.
    x = np.exp2(rng.integers(-8, 8, splits * SLICE)).astype(np.float32)
    matrix = rng.standard_normal((len(x), column_tiles * THREADS), np.float32)
    locks = np.zeros(column_tiles, np.int32)  # the last turn leaves 0 for the next launch
    for _ in range(runs):
        out = np.zeros(matrix.shape[1], np.float32)
        run(binary, x, matrix, out, locks, grid=(column_tiles, splits), cooperative=True)
        np.testing.assert_array_equal(out, reference(x, matrix))
    print(f"split_k equals NumPy {'on the GPU' if gpu else 'in the simulator (no GPU)'}")


if __name__ == "__main__":
    main()
