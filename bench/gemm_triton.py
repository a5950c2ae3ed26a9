"""C = A B^T in Triton, on tensor copies: the peer of examples/gemm.py."""

from typing import NamedTuple

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.tools.tensor_descriptor import TensorDescriptor

ROWS, COLUMNS, DEPTH, BAND = map(tl.constexpr, (128, 256, 64, 8))


class Settings(NamedTuple):
    stages: int
    persistent: bool = True
    halves: bool = False  # stores a tile in two parts, which leaves room for a fourth stage


SETTINGS = [
    Settings(3),
    Settings(4, halves=True),
    Settings(4, persistent=False),
]


@triton.jit
def corner(tile, m, n):
    in_band = BAND * tl.cdiv(n, COLUMNS)
    top = tile // in_band * BAND
    height = min(tl.cdiv(m, ROWS) - top, BAND)
    return (top + tile % in_band % height) * ROWS, tile % in_band // height * COLUMNS


@triton.jit
def product(a, b, row, column, k):
    sums = tl.zeros((ROWS, COLUMNS), tl.float32)
    for step in range(tl.cdiv(k, DEPTH)):
        sums = tl.dot(a.load([row, step * DEPTH]), b.load([column, step * DEPTH]).T, sums)
    return sums


@triton.jit
def one_tile(a, b, c, m, n, k):
    row, column = corner(tl.program_id(0), m, n)
    c.store([row, column], product(a, b, row, column, k).to(tl.float16))


@triton.jit
def persistent(a, b, c, m, n, k, ctas: tl.constexpr, halves: tl.constexpr):
    count = tl.cdiv(m, ROWS) * tl.cdiv(n, COLUMNS)
    stored = tl.program_id(0) - ctas  # a count of its own, or the two loops are not overlapped
    for tile in tl.range(tl.program_id(0), count, ctas, flatten=True):
        row, column = corner(tile, m, n)
        sums = product(a, b, row, column, k)
        stored += ctas
        row, column = corner(stored, m, n)
        if halves:
            left, right = sums.reshape(ROWS, 2, COLUMNS // 2).permute(0, 2, 1).split()
            c.store([row, column], left.to(tl.float16))
            c.store([row, column + COLUMNS // 2], right.to(tl.float16))
        else:
            c.store([row, column], sums.to(tl.float16))


def boxes(settings):
    rows, columns, depth = ROWS.value, COLUMNS.value, DEPTH.value
    return [rows, depth], [columns, depth], [rows, columns // (1 + settings.halves)]


def options_of(settings):
    return {"num_stages": settings.stages, "num_warps": 8}


def compiled(settings):
    """For an H100, with no GPU at hand."""
    maps = [f"tensordesc<fp16[{rows},{columns}]>" for rows, columns in boxes(settings)]
    constants = {"ctas": 132, "halves": settings.halves}
    kernel, constants = (persistent, constants) if settings.persistent else (one_tile, {})
    types = [*maps, *["i32"] * 3, *["constexpr"] * len(constants)]
    signature = dict(zip(kernel.arg_names, types, strict=True))
    source = triton.compiler.ASTSource(kernel, signature, constants)
    return triton.compile(source, GPUTarget("cuda", 90, 32), options_of(settings))


def launcher(settings, a, b, c, sms):
    maps = list(map(TensorDescriptor.from_tensor, (a, b, c), boxes(settings)))
    (m, k), n = a.shape, len(b)
    options = options_of(settings)
    if not settings.persistent:
        count = triton.cdiv(m, ROWS.value) * triton.cdiv(n, COLUMNS.value)
        return lambda: one_tile[count,](*maps, m, n, k, **options)
    return lambda: persistent[sms,](*maps, m, n, k, sms, settings.halves, **options)
