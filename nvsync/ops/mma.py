"""A warp's matrix products, D = A B + C, and the moves between its registers and shared memory.

All 32 lanes make each call together. A fragment is a lane's share of a matrix: a list of 32-bit
registers of any type, with element 0 in the lowest bits. See "Warp Level Matrix
Multiply-Accumulate Instructions" in the PTX ISA.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from llvmlite import ir

from nvsync.errors import BuilderError
from nvsync.ops import convert, matrix, sreg
from nvsync.ops.addresses import own_address
from nvsync.ops.builder import emits
from nvsync.ops.emit import emit
from nvsync.ops.inline_asm import require_values
from nvsync.ops.matrix import ELEMENT_BYTES, ROW_ALIGN, Element, RowAndColumn, numbered, words
from nvsync.ops.operands import F16, F32, I32, Datum, exact, immediate, wrong_type
from nvsync.ops.packing import elements, vector
from nvsync.ops.records import OpRecord
from nvsync.target import needs

__all__ = ["address_layout", "layout", "ldmatrix", "pack", "stmatrix", "sync"]

_PAIR = matrix.SUM_REGISTERS["f16"]
_FP8 = dict.fromkeys(("e4m3", "e5m2"), needs(89, 84))
_FP8 |= {f"{fp8}.{other}": needs(89, 87) for fp8 in _FP8 for other in ("f16", "m16n8k16")}
_AMPERE = needs(80, 70)
_PRODUCTS = {
    k: OpRecord(
        f"mma.sync.aligned.m16n8k{k}.row.col<.satfinite>.<sums>.<left>.<right>.<sums> <operands>",
        least,
        qualifiers=qualifiers,
        effect="volatile",
        takes_immediates=False,
    )
    for k, least, qualifiers in (
        (4, _AMPERE, {}),
        (8, needs(75, 65), dict.fromkeys(("bf16", "tf32"), _AMPERE)),
        (16, _AMPERE, _FP8),
        (32, _AMPERE, _FP8),
    )
}
_LDMATRIX = OpRecord(
    "ldmatrix.sync.aligned.m8n8.x<count><.trans>.shared.b16 <operands>", needs(75, 65)
)
_STMATRIX = OpRecord(
    "stmatrix.sync.aligned.m8n8.x<count><.trans>.shared.b16 <operands>",
    needs(90, 78),
    takes_immediates=False,
)


@emits(*_PRODUCTS.values())
def sync(
    b: ir.IRBuilder,
    sums: Sequence[Datum],
    left: Sequence[ir.Value],
    right: Sequence[ir.Value],
    type: Element,
    *,
    right_type: Element | None = None,
    satfinite: bool = False,
) -> tuple[ir.Value, ...]:
    """`sums` plus the product of `left` (16 x K) and `right` (K x 8), each as `layout` says.

    `sums` are four floats, halves or i32. K is 32 bytes if `left` has four registers and `right`
    two, and 16 bytes with half as many. `satfinite` clamps a sum of integers.
    """
    if not isinstance(sums, list | tuple) or len(sums) != 4:
        raise wrong_type("sums", "a list of four values", sums)
    integers = type in ("s8", "u8")
    halves = not integers and getattr(sums[0], "type", None) == F16
    kind: matrix.Sum = "s32" if integers else "f16" if halves else "f32"
    right_type = matrix.check_types(type, right_type, kind, satfinite)
    element = I32 if integers else F16 if halves else F32
    addends = [exact(each, "each of sums", element) for each in sums]
    if halves:
        addends = [vector(b, addends[:2]), vector(b, addends[2:])]
    left = words(b, left, "left", 2, 4)
    right = words(b, right, "right", len(left) // 2)
    spelled, first = [], 0
    for part in (addends, left, right, addends):
        spelled.append(numbered(first, len(part)))
        first += len(part)
    results = emit(
        b,
        _PRODUCTS[8 * len(left) // ELEMENT_BYTES[type]],
        *(*left, *right, *addends),
        result=[each.type for each in addends],
        satfinite=satfinite,
        sums=kind,
        left=type,
        right=right_type,
        operands=", ".join(spelled),
    )
    return tuple(each for register in results for each in elements(b, register))


@emits(_LDMATRIX)
def ldmatrix(
    b: ir.IRBuilder, row: ir.Value, count: Literal[1, 2, 4] = 4, *, trans: bool = False
) -> tuple[ir.Value, ...]:
    """Loads `count` blocks of 8 rows of 16 bytes from shared memory, each into one register (i32).

    Lanes 8 i to 8 i + 7 each point to one `row` of block i: see `address_layout`. `trans`
    transposes each block, as 16-bit elements.
    """
    address = own_address(b, row, "the row", ROW_ALIGN).value
    operands = f"{numbered(0, count)}, [${count}]"
    loaded: tuple[ir.Value, ...] = emit(
        b, _LDMATRIX, address, result=[I32] * count, count=count, trans=trans, operands=operands
    )
    return loaded


@emits(_STMATRIX)
def stmatrix(
    b: ir.IRBuilder, row: ir.Value, registers: Sequence[ir.Value], *, trans: bool = False
) -> ir.Value:
    """The reverse of `ldmatrix`, for 1, 2 or 4 `registers`."""
    address = own_address(b, row, "the row", ROW_ALIGN).value
    stored = words(b, registers, "registers", 1, 2, 4)
    operands = f"[$0], {numbered(1, len(stored))}"
    return emit(b, _STMATRIX, address, *stored, count=len(stored), trans=trans, operands=operands)


@emits()
def pack(
    b: ir.IRBuilder, values: Sequence[ir.Value], type: Literal["f16", "bf16"]
) -> tuple[ir.Value, ...]:
    """Rounds floats to `type`, and joins each two in a register (i32). Halves are only joined.

    Eight of a product's sums give 16 columns: what `stmatrix` stores, or the next product's A.
    """
    require_values(values, "values")
    if len(values) % 2:
        raise BuilderError(f"a register holds two values, so {len(values)} do not fill them")
    return tuple(_joined(b, values[i : i + 2], type) for i in range(0, len(values), 2))


@emits()
def layout(
    b: ir.IRBuilder,
    operand: Literal["left", "right", "sums"],
    type: Element = "f16",
    *,
    k: int | None = None,
) -> tuple[RowAndColumn, ...]:
    """The row and the column (i32) of each element that this lane holds of an operand of `sync`.

    `left` is 16 x `k`, `right` is `k` x 8 and `sums` are 16 x 8. By default `k` fills 32 bytes.
    """
    each = 4 // ELEMENT_BYTES[type]  # elements in a register
    block = 4 * each
    k = immediate(2 * block if k is None else k, "k", block, 2 * block, multiple_of=block)
    lane = sreg.laneid(b)
    if operand == "sums":
        return matrix.sum_positions(b, lane, 8)
    across, along = b.lshr(lane, I32(2)), b.mul(b.and_(lane, I32(3)), I32(each))
    tops = (0, 8) if operand == "left" else (0,)
    offsets = [(top, at + i) for at in range(0, k, block) for top in tops for i in range(each)]
    found = matrix.positions(b, across, along, offsets)
    return found if operand == "left" else tuple((column, row) for row, column in found)


@emits()
def address_layout(
    b: ir.IRBuilder, order: Literal["down", "across"] = "down", type: Element = "f16"
) -> RowAndColumn:
    """The row and column (i32) that this lane points to, to move 16 rows of 32 bytes.

    The four blocks go "down" first for `left` and for sums. They go "across" first for two `right`
    fragments that are stored with K along their rows. With `trans` it is the other way round.
    """
    lane, block = sreg.laneid(b), I32(16 // ELEMENT_BYTES[type])
    odd, late = b.and_(b.lshr(lane, I32(3)), I32(1)), b.lshr(lane, I32(4))
    lower, right = (odd, late) if order == "down" else (late, odd)
    return b.or_(b.and_(lane, I32(7)), b.shl(lower, I32(3))), b.mul(right, block)


def _joined(b: ir.IRBuilder, pair: Sequence[ir.Value], type: str) -> ir.Value:
    if type == "f16" and all(getattr(each, "type", None) == F16 for each in pair):
        return b.bitcast(vector(b, pair), I32)
    floats = vector(b, [exact(each, "each value", F32) for each in pair])
    rounded = b.fptrunc(floats, _PAIR) if type == "f16" else convert.f32_to_bf16(b, floats)
    return b.bitcast(rounded, I32)
