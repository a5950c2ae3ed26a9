"""Reads one operand of an instruction."""

from __future__ import annotations

from collections.abc import Callable

from nvsync.ptx.constants import read_constant, read_integer
from nvsync.ptx.cursor import Cursor, is_name
from nvsync.ptx.declarations import read_offset
from nvsync.ptx.model import Address, Integer, Operand, Pair, Register, Symbol, Vector
from nvsync.ptx.names import Namespace


def read_operand(cursor: Cursor, namespace: Namespace) -> Operand:
    """Reads all that `cursor` holds."""
    operand = _operand(cursor, namespace, 0)
    if cursor.accept("|"):
        operand = Pair(operand, _operand(cursor, namespace, 0))
    if cursor.token:
        raise cursor.unexpected("',' or ';' after an operand")
    return operand


def _operand(cursor: Cursor, namespace: Namespace, depth: int) -> Operand:
    cursor.check_depth(depth)

    def item() -> Operand:
        return _operand(cursor, namespace, depth + 1)

    if cursor.accept("["):
        return _address(cursor, item)
    if cursor.accept("{"):
        return Vector(tuple(cursor.separated(item, "}")))
    if _at_name(cursor):
        return _named(cursor, namespace, in_address=depth > 0)
    start = cursor.position
    prefix = cursor.take()
    if prefix == "(" and (_at_name(cursor) or cursor.token == ")"):
        return Vector(tuple(cursor.separated(item, ")")))
    if prefix in ("!", "-") and _at_name(cursor):
        register = _named(cursor, namespace, in_address=False)
        if not isinstance(register, Register):
            raise cursor.error(f"expected a register after {prefix!r}")
        return Register(register.name, negated=True)
    cursor.seek(start)
    return read_constant(cursor)


def _at_name(cursor: Cursor) -> bool:
    return is_name(cursor.token) and cursor.token != "WARP_SZ"


def _named(cursor: Cursor, namespace: Namespace, *, in_address: bool) -> Operand:
    name = cursor.take()
    element = cursor.take() if cursor.token.startswith(".") else ""
    operand = namespace.resolve(name, element)
    if operand is None:
        raise cursor.error(f"{name[:80]}{element[:20]} is not declared")
    if not isinstance(operand, Symbol):
        return operand
    if not in_address and cursor.accept("["):  # `array[2]` counts elements
        offset = read_integer(cursor) * namespace.element_bytes(operand.name)
        cursor.expect("]")
        return Address(operand, offset)
    return operand if in_address else Symbol(operand.name, read_offset(cursor))


def _address(cursor: Cursor, item: Callable[[], Operand]) -> Address:
    base = item()
    if not isinstance(base, Register | Symbol | Integer):
        raise cursor.error("an address is a register, a variable or an integer, plus an offset")
    offset = read_offset(cursor)
    extra = tuple(cursor.separated(item)) if cursor.accept(",") else ()
    cursor.expect("]")
    if isinstance(base, Integer):
        return Address(None, base.value, extra)
    return Address(base, offset, extra)
