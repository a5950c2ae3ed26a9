"""Correct Triton kernels. Each product is C = A B^T, with A and B of `k` columns."""

import triton
import triton.language as tl


@triton.jit
def pointers(a, b, c, m, n, k, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    rows = tl.program_id(0) % tl.cdiv(m, M) * M + tl.arange(0, M)
    columns = tl.program_id(0) // tl.cdiv(m, M) * N + tl.arange(0, N)
    total = tl.zeros((M, N), tl.int32 if a.dtype.element_ty == tl.int8 else tl.float32)
    for first in range(0, k, K):
        along = first + tl.arange(0, K)
        left = tl.load(a + rows[:, None] * k + along[None, :])
        right = tl.load(b + columns[None, :] * k + along[:, None])
        total = tl.dot(left, right, total, out_dtype=total.dtype)
    tl.store(c + rows[:, None] * n + columns[None, :], total.to(c.dtype.element_ty))


@triton.jit
def turned(a, b, c, m, n, k):
    """A and B are stored transposed."""
    rows, columns = tl.program_id(0) * 64 + tl.arange(0, 64), tl.arange(0, 64)
    total = tl.zeros((64, 64), tl.float32)
    for first in range(0, k, 64):
        along = first + tl.arange(0, 64)
        left = tl.load(a + rows[:, None] + along[None, :] * m)
        total = tl.dot(left, tl.load(b + columns[None, :] + along[:, None] * n), total)
    tl.store(c + rows[:, None] * n + columns[None, :], total.to(tl.float16))


@triton.jit
def _tile(a, b, c, tile, m, k, SPECIALISES: tl.constexpr):
    M: tl.constexpr = a.block_shape[0]
    N: tl.constexpr = b.block_shape[0]
    row, column = tile % tl.cdiv(m, M) * M, tile // tl.cdiv(m, M) * N
    total = tl.zeros((M, N), tl.float32)
    for along in tl.range(0, k, a.block_shape[1], warp_specialize=SPECIALISES):
        total = tl.dot(a.load([row, along]), b.load([column, along]).T, total)
    c.store([row, column], total.to(c.dtype))


@triton.jit
def tma(a, b, c, m, n, k, SPECIALISES: tl.constexpr):
    _tile(a, b, c, tl.program_id(0), m, k, SPECIALISES)


@triton.jit
def persistent(a, b, c, m, n, k, SPECIALISES: tl.constexpr):
    total = tl.cdiv(m, a.block_shape[0]) * tl.cdiv(n, b.block_shape[0])
    first, step = tl.program_id(0), tl.num_programs(0)
    for tile in tl.range(first, total, step, flatten=True, warp_specialize=SPECIALISES):
        _tile(a, b, c, tile, m, k, False)


@triton.jit
def _described(matrix, rows, columns, M: tl.constexpr, N: tl.constexpr):
    return tl.make_tensor_descriptor(matrix, [rows, columns], [columns, 1], [M, N])


@triton.jit
def own_maps(a, b, c, m, n, k):
    """On Hopper, Triton specialises warps only for descriptors that the kernel makes."""
    left, right = _described(a, m, k, 128, 64), _described(b, n, k, 128, 64)
    _tile(left, right, _described(c, m, n, 128, 128), tl.program_id(0), m, k, True)


@triton.jit
def scaled(a, b, c, a_scales, b_scales, k, KIND: tl.constexpr, PACKING: tl.constexpr):
    side, along, blocks = tl.arange(0, 128), tl.arange(0, 128), tl.arange(0, 4 * PACKING)
    total = tl.zeros((128, 128), tl.float32)
    for first in range(0, k, 128):
        left = tl.load(a + side[:, None] * k + first + along[None, :])
        right = tl.load(b + side[None, :] * k + first + along[:, None])
        at = (side[:, None] * k + first) * PACKING // 32 + blocks[None, :]
        scales = tl.load(a_scales + at), tl.load(b_scales + at)
        total = tl.dot_scaled(left, scales[0], KIND, right, scales[1], KIND, total)
    tl.store(c + side[:, None] * 128 + side[None, :], total)


@triton.jit
def _attend(queries, keys, values, top, weight, total):
    scores = tl.dot(queries, keys.T) * 0.25
    higher = tl.maximum(top, tl.max(scores, 1))
    shares, fade = tl.exp2(scores - higher[:, None]), tl.exp2(top - higher)
    total = tl.dot(shares.to(tl.float16), values, total * fade[:, None])
    return higher, weight * fade + tl.sum(shares, 1), total


@triton.jit
def attention(q, k, v, out, length, M: tl.constexpr, N: tl.constexpr):
    across = tl.arange(0, 64)[None, :]
    own = (tl.program_id(0) * M + tl.arange(0, M))[:, None] * 64 + across
    queries, total = tl.load(q + own), tl.zeros((M, 64), tl.float32)
    top, weight = tl.full((M,), -float("inf"), tl.float32), tl.zeros((M,), tl.float32)
    for first in range(0, length, N):
        at = (first + tl.arange(0, N))[:, None] * 64 + across
        top, weight, total = _attend(queries, tl.load(k + at), tl.load(v + at), top, weight, total)
    tl.store(out + own, (total / weight[:, None]).to(tl.float16))


@triton.jit
def attention_tma(q, k, v, out, length, SPECIALISES: tl.constexpr):
    M: tl.constexpr = q.block_shape[0]
    queries, total = q.load([tl.program_id(0) * M, 0]), tl.zeros((M, 64), tl.float32)
    top, weight = tl.full((M,), -float("inf"), tl.float32), tl.zeros((M,), tl.float32)
    for first in tl.range(0, length, k.block_shape[0], warp_specialize=SPECIALISES):
        keys, values = k.load([first, 0]), v.load([first, 0])
        top, weight, total = _attend(queries, keys, values, top, weight, total)
    out.store([tl.program_id(0) * M, 0], (total / weight[:, None]).to(tl.float16))


@triton.jit
def attention_own_maps(q, k, v, out, length):
    keys, values = _described(k, length, 64, 64, 64), _described(v, length, 64, 64, 64)
    queries, results = _described(q, length, 64, 128, 64), _described(out, length, 64, 128, 64)
    attention_tma(queries, keys, values, results, length, True)
