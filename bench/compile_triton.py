"""The kernels of ir_tests/toolchain/timed_kernels.py that Triton can express."""

import triton
import triton.language as tl


@triton.jit
def reduction(x, out, n, step: tl.constexpr):
    totals = tl.zeros([256], tl.float32)
    for first in range(tl.program_id(0) * 256, n, tl.num_programs(0) * 256):
        indices = first + tl.arange(0, 256)
        totals += tl.load(x + indices, indices < n, other=0.0)
    tl.store(out + tl.program_id(0), tl.sum(totals) + step)


@triton.jit
def grid_barrier(x, state, n, step: tl.constexpr):
    size = tl.num_programs(0) * 256
    own = tl.program_id(0) * 256 + tl.arange(0, 256)
    other = tl.where(own + 256 < size, own + 256, tl.arange(0, 256))
    for turn in range(n):
        source = turn % 2 * size
        tl.store(x + size - source + own, tl.load(x + source + other) + step)
        tl.debug_barrier()
        tl.atomic_add(state, 1, sem="release")
        while tl.atomic_add(state, 0, sem="acquire") < (turn + 1) * tl.num_programs(0):
            pass


@triton.jit
def matmul(x, out, n, step: tl.constexpr):
    lanes = tl.arange(0, 16)
    rows = (tl.program_id(1) * 16 + lanes)[:, None]
    columns = (tl.program_id(0) * 16 + lanes)[None, :]
    totals = tl.full([16, 16], step, tl.float32)
    for first in range(0, n, 16):
        left = tl.load(x + rows * n + first + lanes[None, :])
        right = tl.load(x + (first + lanes[:, None]) * n + columns)
        totals = tl.dot(left, right, totals, input_precision="ieee")
    tl.store(out + rows * n + columns, totals)
