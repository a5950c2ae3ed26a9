"""Packed and approximate arithmetic, and bit manipulation. None touches memory.

The float builders take a scalar or a vector, and a Python number beside an ir.Value stands for
every element. Pairs of floats take one `f32x2` instruction from sm_100 on, and two scalar ones with
the same result before. See "Floating-Point Instructions" in the PTX ISA.
"""

from __future__ import annotations

import math
from functools import partial
from typing import Any, Literal

from llvmlite import ir

from nvsync.ops.builder import emits
from nvsync.ops.emit import available, call_intrinsic, emit
from nvsync.ops.operands import F16, F32, F64, I32, I64, Datum, Int, exact, integer, wrong_type
from nvsync.ops.packing import (
    element_count,
    element_type,
    elementwise,
    from_words,
    named,
    to_words,
    typed,
)
from nvsync.ops.records import OpRecord
from nvsync.target import needs

__all__ = ["add", "ex2", "exp", "fma", "log2", "max", "min", "mul", "popc", "prmt", "rcp", "sub"]

Rounding = Literal["rn", "rz", "rm", "rp"]

_PACKED = needs(100, 86)
_NAN = needs(80, 70)


def pure(ptx: str, *arguments: Any, **options: Any) -> OpRecord:
    """The record of an instruction that only computes a value."""
    return OpRecord(ptx, *arguments, effect="pure", convergent=False, **options)


_ARITHMETIC = {
    op: pure(f"{op}<.rnd><.ftz>.<type> $0, {inputs}", qualifiers={"f32x2": _PACKED})
    for op, inputs in (*((op, "$1, $2") for op in ("add", "sub", "mul")), ("fma", "$1, $2, $3"))
}
_EXTREMES = {
    op: pure(f"{op}<.nan>.<type> $0, $1, $2", qualifiers={"NaN": _NAN}) for op in ("min", "max")
}
_RCP = pure("rcp.approx<.ftz>.f32 $0, $1")
_EX2 = pure("ex2.approx<.ftz>.f32 $0, $1")
_PRMT = pure("prmt.b32 $0, $1, $2, $3")
_BREV = pure("brev.b32 $0, $1")
BFIND = pure("bfind<.shiftamt>.u32 $0, $1")


@emits(_ARITHMETIC["add"])
def add(
    b: ir.IRBuilder,
    x: Datum,
    y: Datum,
    *,
    rnd: Rounding | None = "rn",
    ftz: bool = False,
    name: str = "",
) -> ir.Value:
    """x + y on floats. `ftz` flushes subnormals; `rnd=None` lets the assembler fuse operations."""
    return named(_arithmetic(b, "add", rnd, ftz, x, y), name)


@emits(_ARITHMETIC["sub"])
def sub(
    b: ir.IRBuilder,
    x: Datum,
    y: Datum,
    *,
    rnd: Rounding | None = "rn",
    ftz: bool = False,
    name: str = "",
) -> ir.Value:
    """x - y on floats, with the options of `add`."""
    return named(_arithmetic(b, "sub", rnd, ftz, x, y), name)


@emits(_ARITHMETIC["mul"])
def mul(
    b: ir.IRBuilder,
    x: Datum,
    y: Datum,
    *,
    rnd: Rounding | None = "rn",
    ftz: bool = False,
    name: str = "",
) -> ir.Value:
    """x * y on floats, with the options of `add`."""
    return named(_arithmetic(b, "mul", rnd, ftz, x, y), name)


@emits(_ARITHMETIC["fma"])
def fma(
    b: ir.IRBuilder,
    x: Datum,
    y: Datum,
    z: Datum,
    *,
    rnd: Rounding = "rn",
    ftz: bool = False,
    name: str = "",
) -> ir.Value:
    """x * y + z on floats, rounded once."""
    return named(_arithmetic(b, "fma", rnd, ftz, x, y, z), name)


@emits(_EXTREMES["min"])
def min(b: ir.IRBuilder, x: Datum, y: Datum, *, nan: bool = False, name: str = "") -> ir.Value:
    """The lesser half, float or double; -0 is below +0. One NaN gives the other, unless `nan`."""
    return named(extreme(b, "min", x, y, nan), name)


@emits(_EXTREMES["max"])
def max(b: ir.IRBuilder, x: Datum, y: Datum, *, nan: bool = False, name: str = "") -> ir.Value:
    """The greater half, float or double; +0 is above -0. One NaN gives the other, unless `nan`."""
    return named(extreme(b, "max", x, y, nan), name)


@emits(_RCP)
def rcp(b: ir.IRBuilder, x: Datum, *, ftz: bool = True, name: str = "") -> ir.Value:
    """1 / x on floats, within 1 ulp."""
    return named(_approximate(b, _RCP, x, ftz), name)


@emits(_EX2)
def ex2(b: ir.IRBuilder, x: Datum, *, ftz: bool = True, name: str = "") -> ir.Value:
    """2 to the power x on floats, within 2 ulp."""
    return named(_approximate(b, _EX2, x, ftz), name)


@emits(_EX2)
def exp(b: ir.IRBuilder, x: Datum, *, ftz: bool = True, name: str = "") -> ir.Value:
    """e to the power x on floats, as `ex2` of x * log2(e). The error is 2 + 1.2 * |x| ulp."""
    exponent = _arithmetic(b, "mul", "rn", ftz, x, math.log2(math.e))
    return named(_approximate(b, _EX2, exponent, ftz), name)


@emits()
def popc(b: ir.IRBuilder, x: ir.Value, *, name: str = "") -> ir.Value:
    """The number of set bits in an integer of up to 64 bits, as an i32."""
    typ = typed(x, "x").type
    if not isinstance(typ, ir.IntType) or typ.width > 64:
        raise wrong_type("x", "an integer of up to 64 bits", x)
    word = I64 if typ.width > 32 else I32
    count = call_intrinsic(b, f"llvm.ctpop.{word}", [b.zext(x, word)], word)
    return named(b.trunc(count, I32), name)


@emits(_PRMT)
def prmt(b: ir.IRBuilder, x: Int, y: Int, selector: Int, *, name: str = "") -> ir.Value:
    """Picks four bytes of two i32. Nibble i of `selector` chooses byte i of the result.

    0 to 3 are the bytes of `x` and 4 to 7 those of `y`. Adding 8 fills the byte with its sign.
    """
    selector = integer(b, selector, "the selector", within=(0, 0xFFFF))
    return emit(b, _PRMT, exact(x, "x", I32), exact(y, "y", I32), selector, result=I32, name=name)


@emits(_BREV, BFIND)
def log2(b: ir.IRBuilder, x: Int, *, name: str = "") -> ir.Value:
    """The exponent of an i32 power of two. In general it counts trailing zeros, and 0 gives -1."""
    mirrored = emit(b, _BREV, exact(x, "x", I32), result=I32)
    return emit(b, BFIND, mirrored, result=I32, name=name, shiftamt=True)


def extreme(b: ir.IRBuilder, op: str, x: Datum, y: Datum, nan: bool) -> ir.Value:
    def scalar(x: ir.Value, y: ir.Value) -> ir.Value:
        if x.type == F16:
            return b.fptrunc(scalar(b.fpext(x, F32), b.fpext(y, F32)), F16)
        kind = "f32" if x.type == F32 else "f64"
        native = nan and kind == "f32" and available(b, _NAN)
        result = emit(b, _EXTREMES[op], x, y, result=x.type, nan=native and "NaN", type=kind)
        if nan and not native:
            return b.select(b.fcmp_unordered("uno", x, y), x.type(math.nan), result)
        return result

    return elementwise(b, scalar, *_floats((F16, F32, F64), x, y))


def _arithmetic(b: ir.IRBuilder, op: str, rnd: str | None, ftz: bool, *inputs: Datum) -> ir.Value:
    values = _floats((F32,), *inputs)
    typ = values[0].type

    def compute(kind: str, *items: ir.Value) -> ir.Value:
        return emit(b, _ARITHMETIC[op], *items, result=items[0].type, rnd=rnd, ftz=ftz, type=kind)

    if element_count(typ) % 2 or not available(b, _PACKED):
        return elementwise(b, partial(compute, "f32"), *values)
    pairs = zip(*(to_words(b, value, 64) for value in values), strict=True)
    return from_words(b, [compute("f32x2", *items) for items in pairs], typ)


def _approximate(b: ir.IRBuilder, op: OpRecord, x: Datum, ftz: bool) -> ir.Value:
    (x,) = _floats((F32,), x)
    return elementwise(b, lambda item: emit(b, op, item, result=F32, ftz=ftz), x)


def _floats(allowed: tuple[ir.Type, ...], *inputs: Datum) -> list[ir.Value]:
    """The operands x, y and z in one type, that of the first ir.Value among them."""
    typ = next((value.type for value in inputs if isinstance(value, ir.Value)), F32)
    element = element_type(typ)
    values = []
    for what, value in zip("xyz", inputs, strict=False):
        if isinstance(value, ir.Value) and element not in allowed:
            raise wrong_type(what, f"{', '.join(map(str, allowed))} or a vector of such", value)
        if not isinstance(value, ir.Value) and element != typ:
            value = typ([exact(value, what, element)] * typ.count)
        values.append(exact(value, what, typ))
    return values
