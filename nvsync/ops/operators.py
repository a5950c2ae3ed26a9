"""The binary operators that reductions take by name."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Literal, TypeAlias, get_args

from llvmlite import ir

from nvsync.errors import BuilderError
from nvsync.ops.builder import option_check
from nvsync.ops.fastmath import extreme
from nvsync.ops.operands import F16, F32, F64, wrong_type
from nvsync.ops.packing import element_type

OperatorName = Literal["add", "mul", "min", "max", "and", "or", "xor"]
Combine: TypeAlias = Callable[[ir.IRBuilder, ir.Value, ir.Value], ir.Value]
Operator: TypeAlias = OperatorName | Combine

_ON_INTEGERS = {"add": "add", "mul": "mul", "and": "and_", "or": "or_", "xor": "xor"}
_by_name = option_check("op", get_args(OperatorName))


def combiner(op: Operator, typ: ir.Type, signed: bool = True, nan: bool = False) -> Combine:
    """`op` as a function of the builder and two values of `typ`."""
    if callable(op):
        return _checked(op, typ)
    op = _by_name(op)
    element = element_type(typ)
    if isinstance(element, ir.IntType):
        if op in _ON_INTEGERS:
            return lambda b, x, y: getattr(b, _ON_INTEGERS[op])(x, y)
        compare = ir.IRBuilder.icmp_signed if signed else ir.IRBuilder.icmp_unsigned
        return lambda b, x, y: b.select(compare(b, "<" if op == "min" else ">", x, y), x, y)
    if element in (F16, F32, F64):
        if op in ("min", "max"):
            return lambda b, x, y: extreme(b, op, x, y, nan)
        if op in ("add", "mul"):
            return lambda b, x, y: getattr(b, f"f{op}")(x, y)
    raise BuilderError(f"{op} does not apply to the type {typ}")


def _takes_builder_and_two(function: Combine) -> bool:
    try:
        inspect.signature(function).bind("b", "x", "y")
    except (TypeError, ValueError):
        return False
    return not isinstance(getattr(function, "__self__", None), ir.IRBuilder)


def _checked(function: Combine, typ: ir.Type) -> Combine:
    if not _takes_builder_and_two(function):
        raise wrong_type("op", "a name such as 'add', or a function op(b, x, y)", function)

    def combine(b: ir.IRBuilder, x: ir.Value, y: ir.Value) -> ir.Value:
        result = function(b, x, y)
        if not isinstance(result, ir.Value) or result.type != typ:
            raise wrong_type("the result of op", f"of type {typ}", result)
        return result

    return combine
