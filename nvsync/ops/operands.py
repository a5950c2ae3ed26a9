"""Checks a builder's operands, and converts them where nothing can be lost."""

from __future__ import annotations

import struct
from functools import lru_cache
from numbers import Integral, Real
from typing import Literal, TypeAlias

from llvmlite import ir

from nvsync.errors import BuilderError

Int: TypeAlias = int | ir.Value
Datum: TypeAlias = float | ir.Value
Bool: TypeAlias = bool | ir.Value
Space = Literal["generic", "global", "shared", "const", "local", "shared::cluster"]

VOID = ir.VoidType()
I1, I8, I16, I32, I64, I128 = (ir.IntType(bits) for bits in (1, 8, 16, 32, 64, 128))
F16, F32, F64 = ir.HalfType(), ir.FloatType(), ir.DoubleType()

ADDRESS_SPACES: dict[Space, int] = {
    "generic": 0,
    "global": 1,
    "shared": 3,
    "const": 4,
    "local": 5,
    "shared::cluster": 7,
}
_SPACE_NAMES = {number: space for space, number in ADDRESS_SPACES.items()}
_FLOAT_BITS = {ir.HalfType: 16, ir.FloatType: 32, ir.DoubleType: 64}


def describe(value: object) -> str:
    """An operand as an error message names it."""
    if isinstance(value, ir.Value):
        return f"a value of type {value.type}"
    return f"{type(value).__name__} {value!r:.40}"


def wrong_type(what: str, expected: str, value: object, cure: str | None = None) -> BuilderError:
    return BuilderError(f"{what} must be {expected}, not {describe(value)}", cure=cure)


def printable(text: object, what: str = "name") -> str:
    """A name as LLVM can read it: UTF-8 with no NUL, and short enough that it is not cut."""
    if not isinstance(text, str):
        raise wrong_type(what, "a string", text)
    return text and text.encode(errors="replace").replace(b"\0", b"?")[-1000:].decode(
        errors="ignore"
    )


def bit_width(typ: ir.Type) -> int | None:
    """The size of an integer, a float or a vector of them; None for any other type."""
    if isinstance(typ, ir.IntType):
        return int(typ.width)
    if isinstance(typ, ir.VectorType):
        element = bit_width(typ.element)
        return element and element * typ.count
    return _FLOAT_BITS.get(type(typ))


def known_integer(value: object) -> int | None:
    """The number, if `value` is a Python or NumPy integer or an integer constant."""
    if type(value) is int:
        return value
    if isinstance(value, ir.Value):
        if not (isinstance(value, ir.Constant) and isinstance(value.type, ir.IntType)):
            return None
        value = 0 if value.constant is None else value.constant
    return int(value) if isinstance(value, (int, Integral)) else None


def immediate(value: object, what: str, low: int, high: int, *, multiple_of: int = 1) -> int:
    """An operand that must be known now, from `low` to `high` inclusive."""
    number = known_integer(value)
    if number is None or isinstance(value, bool):
        raise wrong_type(what, "an integer constant", value)
    if not low <= number <= high or number % multiple_of:
        step = f"a multiple of {multiple_of} " if multiple_of > 1 else ""
        raise BuilderError(f"{what} must be {step}from {low} to {high}, not {number}")
    return number


def integer(
    b: ir.IRBuilder,
    value: Int,
    what: str,
    typ: ir.IntType = I32,
    *,
    within: tuple[int, int] | None = None,
    multiple_of: int = 1,
    signed: bool = False,
) -> ir.Value:
    """An id, count, index or mask as `typ`. A constant must lie `within` the inclusive bounds.

    A wider value is truncated, so this is not for data. A narrower one extends as `signed` says.
    """
    width = typ.width
    if type(value) is int or known_integer(value) is not None:
        low, high = within or (-(1 << width - 1), (1 << width) - 1)
        return _constant(width, immediate(value, what, low, high, multiple_of=multiple_of))
    own = getattr(value, "type", None)
    if not isinstance(own, ir.IntType) or own.width == 1:
        raise wrong_type(what, "an integer", value)
    if own.width > width:
        return b.trunc(value, typ)
    if own.width < width:
        return b.sext(value, typ) if signed else b.zext(value, typ)
    return value


@lru_cache(maxsize=1024)
def _constant(width: int, number: int) -> ir.Constant:
    half = 1 << width - 1
    return ir.Constant(ir.IntType(width), (number + half) % (2 * half) - half)


def predicate(b: ir.IRBuilder, value: Bool, what: str = "pred") -> ir.Value:
    """A condition as i1. Any integer but zero is true."""
    if (number := known_integer(value)) is not None:
        return I1(number != 0)
    own = getattr(value, "type", None)
    if not isinstance(own, ir.IntType):
        raise wrong_type(what, "a bool or an integer", value)
    return value if own.width == 1 else b.icmp_unsigned("!=", value, own(0))


def exact(value: Datum, what: str, typ: ir.Type) -> ir.Value:
    """Data of exactly `typ`. A Python number becomes a constant of that type."""
    if isinstance(value, ir.Value):
        if value.type == typ:
            return value
    elif isinstance(typ, ir.IntType) and isinstance(value, Integral):
        low, high = -(1 << typ.width - 1), (1 << typ.width) - 1
        return _constant(typ.width, immediate(int(value), what, low, high))
    elif type(typ) in _FLOAT_BITS and isinstance(value, Real):
        try:
            struct.pack({16: "<e", 32: "<f", 64: "<d"}[_FLOAT_BITS[type(typ)]], value)
        except (OverflowError, struct.error):
            raise BuilderError(f"{what} is {value}, which is too large for {typ}") from None
        return typ(float(value))
    raise wrong_type(what, f"of type {typ}", value)


def space_of(value: object, what: str) -> Space:
    """The state space that a pointer points into."""
    own = getattr(value, "type", None)
    if not isinstance(own, ir.PointerType) or own.addrspace not in _SPACE_NAMES:
        raise wrong_type(what, "a pointer", value)
    if isinstance(value, ir.Constant) and value.constant is None:
        raise BuilderError(f"{what} is a null pointer")
    return _SPACE_NAMES[own.addrspace]


def pointer(b: ir.IRBuilder, value: ir.Value, what: str, *spaces: Space) -> ir.Value:
    """A pointer into one of `spaces`; `space_of` tells which.

    A generic pointer is cast to the first of them, unless it visibly points elsewhere. Any other
    is cast only to "generic", since that cast holds for every address.
    """
    space = space_of(value, what)
    if space != "generic" and space in spaces:
        return value
    origin = origin_space(value) if space == "generic" else space
    specific = [wanted for wanted in spaces if wanted != "generic"]
    if specific and origin not in (*spaces, "generic"):
        raise BuilderError(
            f"{what} must point to {' or '.join(specific)} memory, not {origin} memory"
        )
    if space in spaces:
        return value
    return cast_pointer(b, value, origin if space == "generic" and origin in spaces else spaces[0])


def origin_space(value: ir.Value) -> Space:
    """Where a generic pointer leads, as far as the casts and offsets that made it show."""
    while value.type.addrspace == 0:
        if isinstance(value, ir.AllocaInstr):
            return "local"
        if getattr(value, "opname", None) not in ("addrspacecast", "bitcast", "getelementptr"):
            break
        value = value.operands[0]
    return _SPACE_NAMES.get(value.type.addrspace, "generic")


def cast_pointer(b: ir.IRBuilder, value: ir.Value, space: Space) -> ir.Value:
    """The same address in another state space, typed or opaque as it was."""
    if value.type.addrspace == ADDRESS_SPACES[space]:
        return value
    pointee = None if value.type.is_opaque else value.type.pointee
    return b.addrspacecast(value, ir.PointerType(pointee, ADDRESS_SPACES[space]))
