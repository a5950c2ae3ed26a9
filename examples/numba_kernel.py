"""A numba-cuda kernel that centres its input in one launch: a pipeline, then a grid barrier."""

import sys
from importlib.util import find_spec

import numpy as np

import nvsync

if not find_spec("numba_cuda"):
    print("This example needs nvsync's `numba` extra.")
    sys.exit()

from numba import cuda

from nvsync.hosts import numba as host
from nvsync.hosts.numba import grid, pipeline

TILE, STAGES = 128, 3  # a tile has one number for each consumer
TILE_BYTES = 4 * TILE
THREADS = TILE + 32


@cuda.jit
def centre(rows, sums, state):
    ring = cuda.shared.array((STAGES, TILE), np.int32, alignment=16)
    pipe = pipeline.create(STAGES, producers=1, consumers=TILE, feed="bulk")
    everyone = grid.create(state)
    t, cta, ctas = cuda.threadIdx.x, cuda.blockIdx.x, cuda.gridDim.x

    if t == TILE:
        for row in range(cta, len(rows), ctas):
            stage = pipeline.acquire(pipe)
            pipeline.bulk_load(pipe, ring[stage], rows[row], TILE_BYTES)
            pipeline.commit(pipe)
    elif t < TILE:
        total = 0
        for _ in range(cta, len(rows), ctas):
            total += ring[pipeline.wait(pipe), t]
            pipeline.release(pipe)
        cuda.atomic.add(sums, t, total)

    grid.sync(everyone)
    if t < TILE:
        for row in range(cta, len(rows), ctas):
            rows[row, t] -= sums[t] // len(rows)


def arguments(count):
    rows = np.random.default_rng(0).integers(0, 1000, (count, TILE), np.int32)
    return rows, np.zeros(TILE, np.int32), np.zeros(grid.STATE_BYTES, np.uint8)


def main():
    gpu = nvsync.local_target()
    on_gpu = gpu is not None and gpu.sm >= 90  # older ones have no bulk copies
    rows, sums, state = arguments(10_000 if on_gpu else 9)
    expected = rows - rows.sum(axis=0) // len(rows)
    if on_gpu:
        on_device = [cuda.to_device(array) for array in (rows, sums, state)]
        centre[128, THREADS](*on_device)
        rows = on_device[0].copy_to_host()
    else:
        host.simulate(centre, rows, sums, state, grid=2, block=THREADS)
    np.testing.assert_array_equal(rows, expected)
    print(f"centre equals NumPy {'on the GPU' if on_gpu else 'in the simulator (no GPU for it)'}")

    report = host.check(centre, *arguments(9), grid=2, block=THREADS)
    print(report)
    sys.exit(report.exit_code())


if __name__ == "__main__":
    main()
