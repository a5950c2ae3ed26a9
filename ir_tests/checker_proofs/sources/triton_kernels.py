"""Correct Triton kernels."""

import triton
import triton.language as tl


@triton.jit
def triton_softmax(values, out, columns, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * columns + tl.arange(0, BLOCK)
    inside = tl.arange(0, BLOCK) < columns
    row = tl.load(values + offsets, mask=inside, other=-float("inf"))
    powers = tl.exp(row - tl.max(row, 0))
    tl.store(out + offsets, powers / tl.sum(powers, 0), mask=inside)


@triton.jit
def triton_matmul(a, b, out, depth, SIDE: tl.constexpr, STEP: tl.constexpr):
    side, step = tl.arange(0, SIDE), tl.arange(0, STEP)
    a_tile = a + side[:, None] * depth + step[None, :]
    b_tile = b + step[:, None] * SIDE + side[None, :]
    total = tl.zeros((SIDE, SIDE), tl.float32)
    for _ in range(0, depth, STEP):
        total = tl.dot(tl.load(a_tile), tl.load(b_tile), total)
        a_tile += STEP
        b_tile += STEP * SIDE
    tl.store(out + side[:, None] * SIDE + side[None, :], total)
