"""What the three generations of tensor cores share: types, registers and shared matrices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, TypeAlias

from llvmlite import ir

from nvsync.errors import BuilderError
from nvsync.ops.addresses import own_address
from nvsync.ops.inline_asm import require_values
from nvsync.ops.operands import F16, F32, I32, I64, VOID, bit_width, immediate, wrong_type

Element: TypeAlias = Literal["f16", "bf16", "tf32", "e4m3", "e5m2", "s8", "u8"]
Sum: TypeAlias = Literal["f32", "f16", "s32"]
Swizzle: TypeAlias = Literal["none", "32B", "64B", "128B"]
RowAndColumn: TypeAlias = tuple[ir.Value, ir.Value]

ELEMENT_BYTES = {"f16": 2, "bf16": 2, "tf32": 4, "e4m3": 1, "e5m2": 1, "s8": 1, "u8": 1}
SUM_REGISTERS = {"f32": F32, "f16": ir.VectorType(F16, 2), "s32": I32}
SWIZZLE_BYTES = {"none": 16, "32B": 32, "64B": 64, "128B": 128}  # of one row of the pattern
ROW_ALIGN = 16
_MIXING = ({"e4m3", "e5m2"}, {"s8", "u8"})
_SUMS = {"bf16": ("f32",), "tf32": ("f32",), "s8": ("s32",), "u8": ("s32",)}
_DESCRIPTOR_BYTES = 1 << 18  # addresses and offsets are cut to this


def check_types(left: Element, right: Element | None, sums: Sum, satfinite: bool) -> Element:
    """The type of B, if a tensor core has this combination."""
    right = right or left
    if left != right and {left, right} not in _MIXING:
        raise BuilderError(
            f"{left} cannot be multiplied by {right}",
            cure="mix only e4m3 with e5m2, or s8 with u8",
        )
    if sums not in (valid := _SUMS.get(left, ("f32", "f16"))):
        raise BuilderError(f"products of {left} are summed in {' or '.join(valid)}, not in {sums}")
    if satfinite and sums != "s32":
        raise BuilderError("satfinite is only for integers")
    return right


def check_width(n: int, sums: Sum) -> int:
    """N of an asynchronous product."""
    n = immediate(n, "n", 8, 256, multiple_of=8)
    if sums == "s32" and n > 32 and n % 16:
        raise BuilderError(f"for integers an n above 32 must be a multiple of 16, not {n}")
    return n


def words(b: ir.IRBuilder, values: Sequence[ir.Value], what: str, *counts: int) -> list[ir.Value]:
    """A fragment's registers as i32. There must be one of `counts` of them."""
    require_values(values, what)
    if len(values) not in counts:
        wanted = " or ".join(map(str, counts))
        raise BuilderError(f"{what} must have {wanted} registers, not {len(values)}")
    for value in values:
        if bit_width(getattr(value, "type", VOID)) != 32:
            raise wrong_type(
                f"each register of {what}", "32 bits wide", value, "join halves with mma.pack"
            )
    return [b.bitcast(value, I32) for value in values]


def numbered(first: int, count: int) -> str:
    """A vector operand of an asm template."""
    return f"{{{', '.join(f'${index}' for index in range(first, first + count))}}}"


def positions(
    b: ir.IRBuilder, row: ir.Value, column: ir.Value, offsets: Sequence[tuple[int, int]]
) -> tuple[RowAndColumn, ...]:
    """A thread's first position plus each offset. Equal sums are computed once."""
    rows, columns = (
        {step: b.add(start, I32(step)) if step else start for step in dict.fromkeys(steps)}
        for start, steps in zip((row, column), zip(*offsets, strict=True), strict=True)
    )
    return tuple((rows[down], columns[across]) for down, across in offsets)


def sum_positions(
    b: ir.IRBuilder, lane: ir.Value, n: int, top: ir.Value | None = None
) -> tuple[RowAndColumn, ...]:
    """Where a lane's elements lie in its warp's 16 x `n` sums, which start at the row `top`."""
    row, column = b.lshr(lane, I32(2)), b.shl(b.and_(lane, I32(3)), I32(1))
    offsets = [(i // 2 % 2 * 8, i // 4 * 8 + i % 2) for i in range(n // 2)]
    return positions(b, row if top is None else b.add(top, row), column, offsets)


def shared_descriptor(
    b: ir.IRBuilder,
    pointer: ir.Value,
    swizzle: Swizzle,
    leading: int | None,
    stride: int | None,
    mode: int,
    name: str,
) -> ir.Value:
    """The address and offsets, which wgmma and tcgen05 encode alike, joined to the bits `mode`."""
    width = SWIZZLE_BYTES[swizzle]
    address = own_address(b, pointer, "the matrix", ROW_ALIGN if swizzle == "none" else 8 * width)
    if swizzle == "none" and None in (leading, stride):
        raise BuilderError(
            "without a swizzle a matrix is made of blocks of 8 x 16 bytes, whose order is open",
            cure="give the bytes between blocks: leading= along K, and stride= along M or N",
        )
    fields = mode
    for shift, what, given, usual in (
        (16, "leading", leading, 0),
        (32, "stride", stride, 8 * width),
    ):
        offset = usual if given is None else given
        limit = _DESCRIPTOR_BYTES - ROW_ALIGN
        fields |= immediate(offset, what, 0, limit, multiple_of=ROW_ALIGN) >> 4 << shift
    start = b.and_(b.ptrtoint(address.value, I32), I32(_DESCRIPTOR_BYTES - 1))
    signed = (fields + (1 << 63)) % (1 << 64) - (1 << 63)
    return b.or_(b.zext(b.lshr(start, I32(4)), I64), I64(signed), name=name)


def check_descriptor(value: ir.Value, what: str, family: str) -> ir.Value:
    if getattr(value, "type", None) != I64:
        raise wrong_type(what, "a descriptor", value, f"make one with {family}.descriptor")
    return value
