"""Evaluates constant expressions, which are C's on 64-bit integers and doubles."""

from __future__ import annotations

import operator
import re
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

from nvsync.errors import InputError
from nvsync.ptx.cursor import Cursor
from nvsync.ptx.model import Float, Integer

_HEX_FLOAT = re.compile(r"0(?:[fF][0-9a-fA-F]{8}|[dD][0-9a-fA-F]{16})")
_DECIMAL_FLOAT = re.compile(r"[0-9]*+(?:\.[0-9]*+(?:[eE].+)?|[eE][-+]?[0-9]++)")


class _Number(NamedTuple):
    value: Any  # an int or a float
    unsigned: bool = False


def _divide(left: Any, right: Any) -> Any:
    if isinstance(left + right, float):
        return left / right
    return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)


_LEVELS: tuple[dict[str, Callable[[Any, Any], Any]], ...] = (
    {"||": lambda left, right: bool(left or right)},
    {"&&": lambda left, right: bool(left and right)},
    {"|": operator.or_},
    {"^": operator.xor},
    {"&": operator.and_},
    {"==": operator.eq, "!=": operator.ne},
    {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge},
    {"<<": lambda left, by: left << min(by, 64), ">>": operator.rshift},
    {"+": operator.add, "-": operator.sub},
    {"*": operator.mul, "/": _divide, "%": operator.mod},
)
_PRECEDENCE = {token: level for level, tokens in enumerate(_LEVELS) for token in tokens}
_UNARY: dict[str, Callable[[Any], Any]] = {
    "+": operator.pos,
    "-": operator.neg,
    "!": operator.not_,
    "~": operator.invert,
}


def float_value(constant: Float) -> float:
    data = constant.bits.to_bytes(constant.width // 8, "little")
    return float(struct.unpack("<f" if constant.width == 32 else "<d", data)[0])


def read_constant(cursor: Cursor) -> Integer | Float:
    if _HEX_FLOAT.fullmatch(cursor.token):
        return _hex_float(cursor.take())  # untouched, so that a NaN keeps its bits
    try:
        value = _conditional(cursor, 0).value
    except InputError:
        raise
    except (ArithmeticError, TypeError, ValueError):
        raise cursor.error("the constant expression has no value") from None
    if isinstance(value, float):
        return Float(int.from_bytes(struct.pack("<d", value), "little"), 64)
    return Integer(value)


def read_integer(cursor: Cursor) -> int:
    constant = read_constant(cursor)
    if isinstance(constant, Float):
        raise cursor.error("expected an integer, found a floating-point number")
    return constant.value


def _hex_float(token: str) -> Float:
    return Float(int(token[2:], 16), 4 * len(token[2:]))


def _wrap(value: Any, unsigned: bool) -> _Number:
    if isinstance(value, float):
        return _Number(value)
    bias = 0 if unsigned else 1 << 63
    return _Number((value + bias) % (1 << 64) - bias, unsigned and not isinstance(value, bool))


def _conditional(cursor: Cursor, depth: int) -> _Number:
    condition = _binary(cursor, 0, depth)
    if not cursor.accept("?"):
        return condition
    then = _conditional(cursor, depth + 1)
    cursor.expect(":")
    otherwise = _conditional(cursor, depth + 1)
    chosen = then if condition.value else otherwise
    return _wrap(chosen.value, then.unsigned or otherwise.unsigned)


def _binary(cursor: Cursor, least: int, depth: int) -> _Number:
    left = _unary(cursor, depth)
    while (level := _PRECEDENCE.get(cursor.token, -1)) >= least:
        token = cursor.take()
        right = _binary(cursor, level + 1, depth + 1)
        is_shift = token in ("<<", ">>")
        unsigned = left.unsigned or token == "%" or (right.unsigned and not is_shift)
        values = (_wrap(side.value, unsigned).value for side in (left, right))
        left = _wrap(_LEVELS[level][token](*values), unsigned)
    return left


def _unary(cursor: Cursor, depth: int) -> _Number:
    cursor.check_depth(depth)
    token = cursor.token
    if token in _UNARY:
        cursor.take()
        operand = _unary(cursor, depth + 1)
        return _wrap(_UNARY[token](operand.value), operand.unsigned or token == "~")
    if cursor.accept("("):
        cast = cursor.take() if cursor.token in (".s64", ".u64") else None
        if cast:
            cursor.expect(")")
            return _wrap(_unary(cursor, depth + 1).value, cast == ".u64")
        inner = _conditional(cursor, depth + 1)
        cursor.expect(")")
        return inner
    if cursor.accept("WARP_SZ"):
        return _Number(32)
    if _HEX_FLOAT.fullmatch(token):
        return _Number(float_value(_hex_float(cursor.take())))
    if not token.lstrip(".")[:1].isdigit():
        raise cursor.unexpected("an operand")
    if _DECIMAL_FLOAT.fullmatch(token):
        return _Number(float(cursor.take()))
    value = cursor.natural()
    return _Number(value, token.endswith("U") or value >> 63 != 0)
