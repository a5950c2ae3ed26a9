"""Synchronization and data exchange among the 32 lanes of a warp.

Bit i of `mask` says that lane i takes part. Every such lane that has not exited must make the same
call with the same mask, and the caller must be among them; else the behaviour is undefined. Only
`sync` orders memory. See "bar.warp.sync", "elect.sync", "vote.sync", "match.sync", "shfl.sync" and
"redux.sync" in the PTX ISA.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce as fold
from typing import Literal

from llvmlite import ir

from nvsync.errors import BuilderError
from nvsync.ops import fastmath, sreg
from nvsync.ops.builder import emits
from nvsync.ops.emit import available, emit
from nvsync.ops.operands import (
    F32,
    I1,
    I32,
    Bool,
    Int,
    immediate,
    integer,
    known_integer,
    predicate,
    wrong_type,
)
from nvsync.ops.operators import Combine, Operator, combiner
from nvsync.ops.packing import from_words, named, size_in_bits, to_words, typed
from nvsync.ops.records import OpRecord
from nvsync.ops.settings import get_target
from nvsync.target import ANY, needs

__all__ = [
    "activemask",
    "elect",
    "elect_lane",
    "match",
    "reduce",
    "redux",
    "shfl",
    "shfl_checked",
    "sync",
    "vote",
]

FULL = 0xFFFF_FFFF
ShuffleMode = Literal["idx", "up", "down", "bfly"]

_SYNC = OpRecord("bar.warp.sync $0", intrinsic="bar.warp.sync", since="libnvvm")
_ACTIVEMASK = OpRecord(
    "activemask.b32 $0", needs(50, 62), intrinsic="activemask", since="llvm20", effect="volatile"
)
_ELECT = OpRecord(
    "elect.sync $0|$1, $2", needs(90, 80), intrinsic="elect.sync", since="llvm20", effect="volatile"
)
_VOTE = OpRecord(
    "vote.sync.<mode>.<type> $0, $1, $2",
    intrinsic="vote.<mode>.sync",
    since="llvm20",
    effect="volatile",
)
_MATCH = OpRecord(
    "match.<mode>.sync.<type> $0, $1, $2",
    needs(70),
    intrinsic="match.<mode>.sync.<type>",
    since=None,
    effect="volatile",
)
_SHFL = OpRecord(
    "shfl.sync.<mode>.b32 $0, $1, $2, $3, $4",
    intrinsic="shfl.sync.<mode>.i32",
    since="llvm20",
    effect="volatile",
)
_SHFL_CHECKED = OpRecord(
    "shfl.sync.<mode>.b32 $0|$1, $2, $3, $4, $5",
    intrinsic="shfl.sync.<mode>.i32p",
    since="llvm20",
    effect="volatile",
)
_REDUX = OpRecord(
    "redux.sync.<op>.<type> $0, $1, $2",
    needs(80, 70),
    intrinsic="redux.sync.<unsigned><op>",
    since="llvm20",
    effect="volatile",
)
_REDUX_F32 = OpRecord(
    "redux.sync.<op><.abs><.nan>.f32 $0, $1, $2",
    needs("100f", 86),
    intrinsic="redux.sync.f<op><.abs><.nan>",
    since="llvm21",
    effect="volatile",
)
_POWERS_OF_TWO = (1, 2, 4, 8, 16, 32)


@emits(_SYNC)
def sync(b: ir.IRBuilder, mask: Int = FULL) -> ir.Value:
    """Waits for the lanes of `mask` and orders memory among them, as `__syncwarp` does."""
    return emit(b, _SYNC, _mask(b, mask))


@emits(_ACTIVEMASK)
def activemask(b: ir.IRBuilder, *, name: str = "") -> ir.Value:
    """The lanes that happen to run this instruction together. It waits for nobody."""
    return emit(b, _ACTIVEMASK, result=I32, name=name)


@emits(_ELECT, fallback=ANY)
def elect(b: ir.IRBuilder, *, mask: Int = FULL, name: str = "") -> ir.Value:
    """An i1 that holds in exactly one lane of `mask`, the same lane each time."""
    mask = _mask(b, mask)
    if available(b, _ELECT.needs):
        return named(emit(b, _ELECT, mask, result=(I32, I1))[1], name)
    below = b.and_(_vote(b, "ballot", I1(1), mask), sreg.lanemask(b, "lt"))
    return b.icmp_unsigned("==", below, I32(0), name=name)


@emits(_ELECT, fallback=ANY)
def elect_lane(b: ir.IRBuilder, *, mask: Int = FULL, name: str = "") -> ir.Value:
    """The number of the lane that `elect` chooses, in every lane of `mask`."""
    mask = _mask(b, mask)
    if available(b, _ELECT.needs):
        return named(emit(b, _ELECT, mask, result=(I32, I1))[0], name)
    return fastmath.log2(b, _vote(b, "ballot", I1(1), mask), name=name)


@emits(_VOTE)
def vote(
    b: ir.IRBuilder,
    mode: Literal["any", "all", "uni", "ballot"],
    value: Bool,
    *,
    mask: Int = FULL,
    name: str = "",
) -> ir.Value:
    """Whether `value` holds in any lane, holds in all, or is the same in all (uni), as an i1.

    A ballot is an i32 with a bit for each lane where it holds.
    """
    return named(_vote(b, mode, predicate(b, value, "value"), _mask(b, mask)), name)


@emits(_MATCH, fallback=ANY)
def match(
    b: ir.IRBuilder,
    mode: Literal["any", "all"],
    value: ir.Value,
    *,
    mask: Int = FULL,
    name: str = "",
) -> ir.Value:
    """The lanes whose `value` has the same bits as this lane's. For "all", 0 unless all do."""
    bits = size_in_bits(typed(value, "value").type)
    if bits is None:
        raise wrong_type("value", "a number, a pointer or a vector", value)
    mask = _mask(b, mask)
    if not available(b, _MATCH.needs):
        return named(_match_by_ballots(b, mode, value, bits, mask), name)
    word = 64 if bits > 32 else 32
    matches = [
        emit(b, _MATCH, part, mask, result=I32, mode=mode, type=f"b{word}")
        for part in to_words(b, value, word)
    ]
    return named(fold(b.and_, matches), name)


@emits(_SHFL)
def shfl(
    b: ir.IRBuilder,
    mode: ShuffleMode,
    value: ir.Value,
    lane: Int,
    *,
    mask: Int = FULL,
    width: Int = 32,
    name: str = "",
) -> ir.Value:
    """Another lane's `value`, which may be any number, pointer, vector, struct or array.

    The source is `lane` itself (idx), `lane` below or above this one (up, down), or this one xor
    `lane` (bfly), within segments of `width` lanes. Out of the segment, idx wraps around and bfly
    can reach an earlier segment; otherwise the lane gets its own value. A source that does not
    take part gives an undefined value.
    """
    source = _source(b, mode, lane, width)
    return named(_shuffle(b, mode, typed(value, "value"), *source, _mask(b, mask)), name)


@emits(_SHFL_CHECKED)
def shfl_checked(
    b: ir.IRBuilder,
    mode: ShuffleMode,
    value: ir.Value,
    lane: Int,
    *,
    mask: Int = FULL,
    width: Int = 32,
    name: str = "",
) -> tuple[ir.Value, ir.Value]:
    """The result of `shfl`, and an i1 that says whether the source lane was in range."""
    source, mask = _source(b, mode, lane, width), _mask(b, mask)
    in_range = []

    def move(word: ir.Value) -> ir.Value:
        operands = (word, *source)
        moved, valid = emit(
            *(b, _SHFL_CHECKED, *operands, mask),
            result=(I32, I1),
            intrinsic_operands=(mask, *operands),
            mode=mode,
        )
        in_range.append(valid)
        return moved

    return named(_each_word(b, typed(value, "value"), move), name), in_range[0]


@emits(_REDUX, _REDUX_F32, fallback=ANY)
def redux(
    b: ir.IRBuilder,
    op: Literal["add", "min", "max", "and", "or", "xor"],
    value: ir.Value,
    *,
    mask: Int = FULL,
    signed: bool = True,
    abs: bool = False,
    nan: bool = False,
    name: str = "",
) -> ir.Value:
    """Combines the `value` of all lanes that take part, and gives each of them the result.

    `signed` says how integers compare. For float min and max, `abs` takes absolute values, and a
    NaN is ignored unless `nan`. It is one instruction for integers up to 32 bits from sm_80 on, and
    for float min and max on sm_100f; all else goes by shuffles that are right under any mask.
    """
    typ, mask = typed(value, "value").type, _mask(b, mask)
    combine = combiner(op, typ, signed, nan)
    if (abs or nan) and (typ != F32 or op not in ("min", "max")):
        raise BuilderError(f"abs and nan apply to min and max of float, not to {op} of {typ}")
    result = _native_redux(b, op, value, mask, signed, abs, nan)
    if result is None:
        if abs:
            value = b.bitcast(b.and_(b.bitcast(value, I32), I32(0x7FFF_FFFF)), F32)
        result = _reduce_members(b, combine, value, mask)
    return named(result, name)


@emits(_SHFL, _REDUX, _REDUX_F32)
def reduce(
    b: ir.IRBuilder,
    op: Operator,
    value: ir.Value,
    *,
    lanes: int = 32,
    signed: bool = True,
    commutative: bool = False,
    name: str = "",
) -> ir.Value:
    """Combines `value` over each group of `lanes` neighbours; every lane gets its group's result.

    All 32 lanes must call it. `op` is "add", "mul", "min", "max", "and", "or", "xor", or an
    associative function `op(b, x, y)`, whose `x` comes from the lower lanes. Declaring a function
    `commutative` saves the instructions that keep this order.
    """
    combine = combiner(op, typed(value, "value").type, signed)
    lanes = _power_of_two(lanes, "lanes")
    if lanes == 1:
        return value
    # redux is only a short cut here, so it must not narrow a module whose target is open.
    if lanes == 32 and isinstance(op, str) and get_target(b.module):
        result = _native_redux(b, op, value, _mask(b, FULL), signed)
        if result is not None:
            return named(result, name)
    lane = None if commutative or isinstance(op, str) else sreg.laneid(b)
    for distance in _POWERS_OF_TWO[: lanes.bit_length() - 1]:
        other = _shuffle(b, "bfly", value, I32(distance), I32(31), _mask(b, FULL))
        if lane is not None:
            lower = b.icmp_unsigned("==", b.and_(lane, I32(distance)), I32(0))
            value, other = b.select(lower, value, other), b.select(lower, other, value)
        value = combine(b, value, other)
    return named(value, name)


def _mask(b: ir.IRBuilder, mask: Int) -> ir.Value:
    if known_integer(mask) == 0:
        raise BuilderError("the mask is empty", cure="include at least the calling lane")
    return integer(b, mask, "the mask")


def _power_of_two(value: Int, what: str) -> int:
    number = immediate(value, what, 1, 32)
    if number not in _POWERS_OF_TWO:
        raise BuilderError(f"{what} must be 1, 2, 4, 8, 16 or 32, not {number}")
    return number


def _vote(b: ir.IRBuilder, mode: str, holds: ir.Value, mask: ir.Value) -> ir.Value:
    result, suffix = (I32, "b32") if mode == "ballot" else (I1, "pred")
    operands = (mask, holds)
    return emit(
        b, _VOTE, holds, mask, result=result, intrinsic_operands=operands, mode=mode, type=suffix
    )


def _match_by_ballots(
    b: ir.IRBuilder, mode: str, value: ir.Value, bits: int, mask: ir.Value
) -> ir.Value:
    words = to_words(b, value, 32)
    same = members = _vote(b, "ballot", I1(1), mask)
    for index in range(bits):
        bit = b.trunc(b.lshr(words[index // 32], I32(index % 32)), I1)
        ones = _vote(b, "ballot", bit, mask)
        same = b.and_(same, b.select(bit, ones, b.not_(ones)))
    return same if mode == "any" else b.select(b.icmp_unsigned("==", same, members), same, I32(0))


def _source(b: ir.IRBuilder, mode: str, lane: Int, width: Int) -> tuple[ir.Value, ir.Value]:
    """The operands b and c of `shfl`. Going up, the bound in c is a segment's first lane."""
    lane = integer(b, lane, "the lane", within=(0, 31))
    bound = 0 if mode == "up" else 31
    if known_integer(width) is not None:
        return lane, I32((32 - _power_of_two(width, "width")) << 8 | bound)
    segments = b.sub(I32(32), integer(b, width, "width"))
    return lane, b.or_(b.shl(segments, I32(8)), I32(bound))


def _shuffle(
    b: ir.IRBuilder, mode: str, value: ir.Value, lane: ir.Value, bound: ir.Value, mask: ir.Value
) -> ir.Value:
    def move(word: ir.Value) -> ir.Value:
        operands = (word, lane, bound)
        return emit(
            b, _SHFL, *operands, mask, result=I32, intrinsic_operands=(mask, *operands), mode=mode
        )

    return _each_word(b, value, move)


def _each_word(b: ir.IRBuilder, value: ir.Value, move: Callable[[ir.Value], ir.Value]) -> ir.Value:
    typ = value.type
    if size_in_bits(typ):
        return from_words(b, [move(word) for word in to_words(b, value, 32)], typ)
    if not isinstance(typ, ir.Aggregate) or not typ.elements:
        raise wrong_type("value", "a number, pointer, vector of numbers, struct or array", value)
    for index in range(len(typ.elements)):
        value = b.insert_value(value, _each_word(b, b.extract_value(value, index), move), index)
    return value


def _native_redux(
    b: ir.IRBuilder,
    op: str,
    value: ir.Value,
    mask: ir.Value,
    signed: bool,
    abs: bool = False,
    nan: bool = False,
) -> ir.Value | None:
    """The reduction as one instruction, or None if the target has none for it."""
    typ, compares = value.type, op in ("min", "max")
    if typ == F32 and compares and available(b, _REDUX_F32.needs):
        return emit(b, _REDUX_F32, value, mask, result=F32, op=op, abs=abs, nan=nan and "NaN")
    narrow = isinstance(typ, ir.IntType) and typ.width <= 32
    if not narrow or op == "mul" or not available(b, _REDUX.needs):
        return None
    unsigned = "u" if compares and not signed else ""
    kind = (unsigned or "s") if compares or op == "add" else "b"
    word = b.sext(value, I32) if signed else b.zext(value, I32)
    result = emit(b, _REDUX, word, mask, result=I32, op=op, unsigned=unsigned, type=f"{kind}32")
    return b.trunc(result, typ)


def _reduce_members(b: ir.IRBuilder, combine: Combine, value: ir.Value, mask: ir.Value) -> ir.Value:
    """A butterfly that skips absent lanes, which would pass nothing on.

    All members of an aligned block of lanes hold the block's result, so any of them can supply it.
    """
    members, lane = _vote(b, "ballot", I1(1), mask), sreg.laneid(b)
    for size in _POWERS_OF_TWO[:-1]:
        start = b.and_(b.xor(lane, I32(size)), I32(-size))
        others = b.and_(members, b.shl(I32((1 << size) - 1), start))
        present = b.icmp_unsigned("!=", others, I32(0))
        highest = emit(b, fastmath.BFIND, others, result=I32, shiftamt=False)
        other = _shuffle(b, "idx", value, b.select(present, highest, lane), I32(31), mask)
        value = b.select(present, combine(b, value, other), value)
    return value
