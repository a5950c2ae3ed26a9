"""Conversions from and to bfloat16, and from packed 8-bit and 4-bit numbers.

llvmlite has no bfloat type, so a bf16 travels as the i16 of its bits. Element 0 is always in the
lowest bits. Conversions from s8, s4 and e2m1 are exact, and every target gets the same bits: by
integer arithmetic where it lacks the instruction. See "cvt" in the PTX ISA.
"""

from __future__ import annotations

from functools import partial
from typing import Literal

from llvmlite import ir

from nvsync.ops.builder import emits
from nvsync.ops.emit import available, emit
from nvsync.ops.fastmath import prmt, pure
from nvsync.ops.operands import F16, F32, I8, I16, I32, Int, exact, wrong_type
from nvsync.ops.packing import (
    element_count,
    element_type,
    elements,
    elementwise,
    from_words,
    named,
    shaped_like,
    to_words,
    typed,
    vector,
)
from nvsync.target import ANY, needs

__all__ = [
    "bf16_to_f32",
    "e2m1_to_f16",
    "f32_to_bf16",
    "s4_to_bf16",
    "s4_to_s8",
    "s8_to_bf16",
    "s8_to_f32",
]

Count = Literal[1, 2, 4, 8]

_BF16 = needs(80, 70)
_SATFINITE = {"satfinite": needs(80, 81)}
_FROM_F32 = pure("cvt.rn<.satfinite>.bf16.f32 $0, $1", _BF16, qualifiers=_SATFINITE)
_FROM_F32_PAIR = pure("cvt.rn<.satfinite>.bf16x2.f32 $0, $1, $2", _BF16, qualifiers=_SATFINITE)
_FROM_S8 = pure(
    "cvt.rn.bf16.s8 $0, low",
    needs(90, 78),
    before=".reg .b8 low, high; mov.b16 {low, high}, $1;",
)
_FROM_S2F6 = pure(
    "cvt.rn.satfinite.scaled::n2::ue8m0.bf16x2.s2f6x2 $0, $1, $2",
    needs("100a 103a 110a 120a 121a", 91),
)
_FROM_E2M1 = pure(
    "cvt.rn.f16x2.e2m1x2 $0, low",
    needs("100f 110f 120f", 86),
    intrinsic="e2m1x2.to.f16x2.rn<.relu>",
    since=None,
    before=".reg .b8 low, high; mov.b16 {low, high}, $1;",
)
_DP4A = pure("dp4a.s32.s32 $0, $1, $2, 0", needs(61))
_AND_XOR = pure("lop3.b32 $0, $1, $2, $3, 0x6a")
_FMA_BF16 = pure("fma.rn.bf16x2 $0, $1, $2, $3", _BF16)

_SHUFFLED = (0, 2, 1, 3, 4, 6, 5, 7)
# The high bytes of the halves 0, 0.5, 1, 1.5 and 2, 3, 4, 6.
_E2M1_MAGNITUDES = (0x3E3C_3800, 0x4644_4240)


@emits(_FROM_F32, _FROM_F32_PAIR, fallback=ANY)
def f32_to_bf16(
    b: ir.IRBuilder, value: ir.Value, *, satfinite: bool = False, name: str = ""
) -> ir.Value:
    """Rounds a float, or a vector of them, to the nearest even bf16. Every NaN gives 0x7FFF.

    With `satfinite`, what would be infinite is the largest finite number instead.
    """
    typ = shaped_like(_of(value, F32), I16)
    if not available(b, _BF16):
        return named(elementwise(b, lambda x: _round_to_bf16(b, x, satfinite), value), name)
    if element_count(typ) % 2:
        one = partial(emit, b, _FROM_F32, result=I16, satfinite=satfinite)
        return named(elementwise(b, one, value), name)
    items = elements(b, value)
    pairs = [
        emit(b, _FROM_F32_PAIR, high, low, result=I32, satfinite=satfinite)
        for low, high in zip(items[::2], items[1::2], strict=True)
    ]
    return named(from_words(b, pairs, typ), name)


@emits()
def bf16_to_f32(b: ir.IRBuilder, value: ir.Value, *, name: str = "") -> ir.Value:
    """Widens a bf16, or a vector of them, to float."""
    _of(value, I16)
    return named(
        elementwise(b, lambda x: b.bitcast(b.shl(b.zext(x, I32), I32(16)), F32), value), name
    )


@emits(_DP4A, fallback=ANY)
def s8_to_f32(b: ir.IRBuilder, value: ir.Value, *, name: str = "") -> ir.Value:
    """Converts a signed i8, or a vector of them, to float."""
    typ = shaped_like(_of(value, I8), F32)
    if typ == F32 or not available(b, _DP4A.needs):
        return named(elementwise(b, lambda x: b.sitofp(x, F32), value), name)
    # A dot product picks and extends a byte, and converting an i32 is faster than an i8.
    words = to_words(b, value, 32)
    items = [
        b.sitofp(emit(b, _DP4A, words[index // 4], 1 << index % 4 * 8, result=I32), F32)
        for index in range(typ.count)
    ]
    return named(vector(b, items), name)


@emits(_FROM_S8, _FROM_S2F6, fallback=ANY)
def s8_to_bf16(b: ir.IRBuilder, value: ir.Value, *, s2f6: bool = False, name: str = "") -> ir.Value:
    """Converts a signed i8, or a vector of them, to bf16.

    `s2f6` converts two at a time on the targets that can, which takes an assembler for PTX ISA 9.1.
    """
    typ = shaped_like(_of(value, I8), I16)
    if s2f6 and available(b, _FROM_S2F6.needs):
        pairs = [_from_s2f6(b, pair, 6) for pair in to_words(b, value, 16)]
        return named(from_words(b, pairs, typ), name)
    if available(b, _FROM_S8.needs):
        return named(elementwise(b, partial(emit, b, _FROM_S8, result=I16), value), name)
    return named(elementwise(b, partial(_small_integer_to_bf16, b), value), name)


@emits(_FMA_BF16, _FROM_S2F6, fallback=ANY)
def s4_to_bf16(
    b: ir.IRBuilder,
    packed: Int,
    count: Count,
    *,
    shuffled: bool = False,
    s2f6: bool = False,
    name: str = "",
) -> ir.Value:
    """Converts the lowest `count` signed nibbles of an integer to one bf16 or a vector of them.

    A `shuffled` input of 4 or 8 yields its nibbles in the order 0, 2, 1, 3, 4, 6, 5, 7.
    `s2f6` is as for `s8_to_bf16`.
    """
    word = _nibbles(b, packed, count)
    order = _SHUFFLED[:count] if shuffled and count > 2 else range(count)
    typ = ir.VectorType(I16, count) if count > 1 else I16
    if count == 1 or not available(b, _BF16):
        signed = [b.ashr(b.shl(word, I32(28 - 4 * index)), I32(28)) for index in order]
        return named(from_words(b, [_small_integer_to_bf16(b, x) for x in signed], typ), name)
    # Where `prmt` finds each nibble, given one word with the even ones and one with the odd.
    places = [index // 2 + index % 2 * 4 for index in order]
    pairs = list(zip(places[::2], places[1::2], strict=True))
    if s2f6 and available(b, _FROM_S2F6.needs):
        even, odd = (b.and_(x, I32(0xF0F0_F0F0)) for x in (b.shl(word, I32(4)), word))
        scaled = [b.trunc(prmt(b, even, odd, low | high << 4), I16) for low, high in pairs]
        return named(from_words(b, [_from_s2f6(b, pair, 2) for pair in scaled], typ), name)
    odd = b.lshr(word, I32(4))
    spread = [prmt(b, word, odd, low | high << 8) for low, high in pairs]
    return named(from_words(b, [_low_nibbles_to_bf16(b, pair) for pair in spread], typ), name)


@emits()
def s4_to_s8(b: ir.IRBuilder, value: ir.Value, *, name: str = "") -> ir.Value:
    """Extends the sign of the nibble in each i8 of a vector. The high nibbles must be 0."""
    typ = _of(value, I8)
    words = [
        b.add(word, b.mul(b.and_(word, I32(0x0808_0808)), I32(0xF0 // 8)))
        for word in to_words(b, value, 32)
    ]
    return named(from_words(b, words, typ), name)


@emits(_FROM_E2M1, fallback=ANY)
def e2m1_to_f16(b: ir.IRBuilder, packed: Int, count: Count, *, name: str = "") -> ir.Value:
    """Converts the lowest `count` 4-bit floats of an integer to one half or a vector of them.

    Bit 3 is the sign, and the codes 0 to 7 mean 0, 0.5, 1, 1.5, 2, 3, 4 and 6.
    """
    word = _nibbles(b, packed, count)
    needed = (count + 1) // 2
    if available(b, _FROM_E2M1.needs):
        pairs = [emit(b, _FROM_E2M1, byte, result=I32) for byte in to_words(b, word, 8)[:needed]]
    else:
        pairs = _look_up_e2m1(b, word)
        if count == 8:
            pairs += _look_up_e2m1(b, b.lshr(word, I32(16)))
    typ = ir.VectorType(F16, count) if count > 1 else F16
    return named(from_words(b, pairs[:needed], typ), name)


def _of(value: ir.Value, element: ir.Type) -> ir.Type:
    if element_type(typed(value, "value").type) != element:
        raise wrong_type("value", f"{element} or a vector of {element}", value)
    return value.type


def _nibbles(b: ir.IRBuilder, packed: Int, count: int) -> ir.Value:
    packed = packed if isinstance(packed, ir.Value) else exact(packed, "packed", I32)
    if not isinstance(packed.type, ir.IntType) or not 4 * count <= packed.type.width <= 32:
        raise wrong_type("packed", f"an integer of {4 * count} to 32 bits", packed)
    return b.zext(packed, I32)


def _round_to_bf16(b: ir.IRBuilder, value: ir.Value, satfinite: bool) -> ir.Value:
    bits = b.bitcast(value, I32)
    odd = b.and_(b.lshr(bits, I32(16)), I32(1))
    rounded = b.lshr(b.add(bits, b.add(odd, I32(0x7FFF))), I32(16))
    if satfinite:
        infinite = b.icmp_unsigned("==", b.and_(rounded, I32(0x7FFF)), I32(0x7F80))
        rounded = b.sub(rounded, b.zext(infinite, I32))
    return b.select(b.fcmp_unordered("uno", value, value), I16(0x7FFF), b.trunc(rounded, I16))


def _small_integer_to_bf16(b: ir.IRBuilder, value: ir.Value) -> ir.Value:
    """Up to 8 bits fit the high half of a float exactly."""
    return b.trunc(b.lshr(b.bitcast(b.sitofp(value, F32), I32), I32(16)), I16)


def _from_s2f6(b: ir.IRBuilder, pair: ir.Value, exponent: int) -> ir.Value:
    """Two bytes, each read as s8 / 64 * 2 ** exponent."""
    return emit(b, _FROM_S2F6, pair, I16((127 + exponent) * 0x101), result=I32)


def _low_nibbles_to_bf16(b: ir.IRBuilder, pair: ir.Value) -> ir.Value:
    """0x4300 is 128 with a last place of 1, so a nibble n with its sign flipped makes 136 + n."""
    biased = emit(b, _AND_XOR, pair, 0x000F_000F, 0x4308_4308, result=I32)
    # bf16x2 takes no immediate, and a vector constant goes into a register.
    one, bias = (ir.VectorType(I16, 2)([bits, bits]) for bits in (0x3F80, 0xC308))
    return emit(b, _FMA_BF16, biased, one, bias, result=I32)


def _look_up_e2m1(b: ir.IRBuilder, word: ir.Value) -> list[ir.Value]:
    """Four nibbles as two pairs of halves, whose low bytes are all 0."""
    magnitudes = prmt(b, *_E2M1_MAGNITUDES, b.and_(word, I32(0x7777)))
    signs = b.and_(prmt(b, b.shl(word, I32(4)), word, 0x5140), I32(0x8080_8080))
    high_bytes = b.or_(magnitudes, signs)
    return [prmt(b, high_bytes, 0, selector) for selector in (0x1404, 0x3424)]
