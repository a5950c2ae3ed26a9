"""The kernels of ir_tests/toolchain/timed_kernels.py that numba-cuda can express."""

import numpy as np

np.row_stack = np.vstack  # numba-cuda 0.30 looks for it, and NumPy 2.5 has dropped it

from numba import cuda, float32, int32, types  # noqa: E402


def reduction(step):
    def kernel(x, out, n):
        partial = cuda.shared.array(8, float32)
        t = cuda.threadIdx.x
        total = float32(0)
        for i in range(cuda.blockIdx.x * 256 + t, n, cuda.gridDim.x * 256):
            total += x[i]
        for shift in range(5):
            total += cuda.shfl_xor_sync(0xFFFFFFFF, total, 16 >> shift)
        if t % 32 == 0:
            partial[t // 32] = total
        cuda.syncthreads()
        total = partial[t % 8]
        for shift in range(3):
            total += cuda.shfl_xor_sync(0xFFFFFFFF, total, 4 >> shift)
        if t == 0:
            out[cuda.blockIdx.x] = total + float32(step)

    return kernel


def grid_barrier(step):
    """With atomics: numba's own `grid.sync` takes longer, since it links cudadevrt."""

    def kernel(x, state, n):
        size = cuda.gridDim.x * 256
        own = cuda.blockIdx.x * 256 + cuda.threadIdx.x
        other = own + 256 if own + 256 < size else cuda.threadIdx.x
        for turn in range(n):
            source = turn % 2 * size
            x[size - source + own] = x[source + other] + float32(step)
            cuda.syncthreads()
            if cuda.threadIdx.x == 0:
                cuda.threadfence()
                cuda.atomic.add(state, 0, 1)
                while cuda.atomic.add(state, 0, 0) < (turn + 1) * cuda.gridDim.x:
                    pass
                cuda.threadfence()
            cuda.syncthreads()

    return kernel


def matmul(step):
    def kernel(x, out, n):
        left, right = cuda.shared.array((16, 16), float32), cuda.shared.array((16, 16), float32)
        tx, ty = cuda.threadIdx.x, cuda.threadIdx.y
        row, column = cuda.blockIdx.y * 16 + ty, cuda.blockIdx.x * 16 + tx
        total = float32(step)
        for first in range(0, n, 16):
            left[ty, tx] = x[row * n + first + tx]
            right[ty, tx] = x[(first + ty) * n + column]
            cuda.syncthreads()
            for k in range(16):
                total += left[ty, k] * right[k, tx]
            cuda.syncthreads()
        out[row * n + column] = total

    return kernel


def ptx(kernel, step):
    second = int32[::1] if kernel == "grid_barrier" else types.CPointer(float32)
    signature = types.CPointer(float32), second, int32
    return cuda.compile_ptx(globals()[kernel](step), signature, cc=(9, 0))[0]
