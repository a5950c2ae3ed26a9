"""Translates between numba's typed values and the builders' operands and results."""

from __future__ import annotations

from dataclasses import fields, is_dataclass
from typing import Any

from llvmlite import ir
from numba.cuda import types
from numba.cuda.core.imputils import lower_constant
from numba.cuda.extending import models, register_model, typeof_impl

from nvsync.errors import BuilderError
from nvsync.ops.inline_asm import call_asm
from nvsync.protocols.named import Group

_INTEGERS = {1: types.boolean, 32: types.int32, 64: types.int64}


class Handle(types.Type):  # type: ignore[misc]
    """A dataclass of a protocol. Its constants live in this type, and its IR values in a struct."""

    def __init__(self, example: Any) -> None:
        self.cls = type(example)
        values = {field.name: getattr(example, field.name) for field in fields(example)}
        self.members = {name: v.type for name, v in values.items() if isinstance(v, ir.Value)}
        self.constants = {name: v for name, v in values.items() if name not in self.members}
        super().__init__(f"nvsync.{self.cls.__name__}({self.constants})")


@register_model(Handle)  # type: ignore[untyped-decorator]
def _handle_model(manager: Any, handle: Handle) -> Any:
    return models.PrimitiveModel(manager, handle, ir.LiteralStructType([*handle.members.values()]))


@typeof_impl.register(Group)  # type: ignore[untyped-decorator]
def _type_of_group(group: Group, _: Any) -> Handle:
    return Handle(group)


@lower_constant(Handle)  # type: ignore[untyped-decorator]
def _group_constant(context: Any, b: ir.IRBuilder, handle: Handle, group: Group) -> ir.Value:
    return context.get_value_type(handle)(None)


def to_operand(context: Any, b: ir.IRBuilder, typ: Any, value: ir.Value) -> Any:
    if isinstance(typ, types.Literal):
        return typ.literal_value
    if isinstance(typ, types.NoneType):
        return None
    if isinstance(typ, types.Array):
        return _of_unknown_origin(b, context.make_array(typ)(context, b, value).data)
    if isinstance(typ, Handle):
        members = {name: b.extract_value(value, index) for index, name in enumerate(typ.members)}
        return typ.cls(**typ.constants, **members)
    if isinstance(typ, types.BaseTuple):
        return tuple(
            to_operand(context, b, t, b.extract_value(value, i)) for i, t in enumerate(typ)
        )
    if isinstance(typ, types.Number | types.Boolean | types.CPointer):
        return value
    raise BuilderError(
        f"no builder takes a {typ}", cure="pass a number, an array, or a constant for an option"
    )


def _of_unknown_origin(b: ir.IRBuilder, address: ir.Value) -> ir.Value:
    """Numba's types do not tell a shared array from a global one, so a builder may cast wrongly.

    libNVVM crashes the process where it can see that. The assembler drops this move.
    """
    pure = {"side_effects": False, "memory": False, "convergent": False}
    return call_asm(b, "mov.b64 $0, $1;", [address], address.type, **pure)  # type: ignore[arg-type]


def type_of_result(result: Any) -> Any:
    if is_dataclass(result):
        return Handle(result)
    if result is None or isinstance(result.type, ir.VoidType):
        return types.void
    return _INTEGERS[result.type.width]


def from_result(context: Any, b: ir.IRBuilder, typ: Any, result: Any) -> ir.Value | None:
    if not isinstance(typ, Handle):
        return None if typ == types.void else result
    packed = context.get_value_type(typ)(None)
    for index, name in enumerate(typ.members):
        packed = b.insert_value(packed, getattr(result, name), index)
    return packed
