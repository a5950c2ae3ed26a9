"""A tiled product of two square matrices of a given size. It prints the launch's seconds."""

import sys
import time

import numpy as np
from numba import cuda, float32

TILE = 16


@cuda.jit("void(float32[:, ::1], float32[:, ::1], float32[:, ::1])")
def multiply(a, b, c):
    left = cuda.shared.array((TILE, TILE), float32)
    right = cuda.shared.array((TILE, TILE), float32)
    (column, row), x, y = cuda.grid(2), cuda.threadIdx.x, cuda.threadIdx.y
    total = float32(0)
    for start in range(0, a.shape[1], TILE):
        left[y, x], right[y, x] = a[row, start + x], b[start + y, column]
        cuda.syncthreads()
        for k in range(TILE):
            total += left[y, k] * right[k, x]
        cuda.syncthreads()
    c[row, column] = total


size = int(sys.argv[1])
a, b, c = np.random.default_rng(0).random((3, size, size), np.float32)
start = time.process_time()
multiply[(size // TILE,) * 2, (TILE, TILE)](a, b, c)
print(time.process_time() - start)
np.testing.assert_allclose(c, a @ b, rtol=1e-4)
