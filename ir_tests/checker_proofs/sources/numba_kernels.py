"""Correct numba-cuda kernels. Each takes three pointers to int32."""

from numba import cuda, int32


def numba_scan(values, out, work):
    sums = cuda.shared.array(128, int32)
    t = cuda.threadIdx.x
    sums[t] = values[t]
    step = 1
    while step < 128:
        cuda.syncthreads()
        below = sums[t - step] if t >= step else 0
        cuda.syncthreads()
        sums[t] += below
        step *= 2
    out[t] = sums[t]


def numba_histogram(values, out, work):
    bins = cuda.shared.array(16, int32)
    t = cuda.threadIdx.x
    if t < 16:
        bins[t] = 0
    cuda.syncthreads()
    cuda.atomic.add(bins, values[t] & 15, 1)
    cuda.syncthreads()
    if t < 16:
        out[t] = bins[t]


def numba_shuffle(values, out, work):
    t = cuda.threadIdx.x
    total = values[t]
    for shift in range(5):
        total += cuda.shfl_xor_sync(0xFFFFFFFF, total, 1 << shift)
    if cuda.laneid == 0:
        out[t // 32] = total
