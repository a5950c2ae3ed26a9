"""Initial values that a GPU cannot have, or that LLVM 22 writes wrongly into PTX."""

from __future__ import annotations

import re
from collections.abc import Iterator

from nvsync.errors import NvsyncError
from nvsync.ir import Constant, IrModule, IrVariable, Type, Value
from nvsync.passes.program import IrProgram, error

_FLOAT_ZEROS = ("0.000000e+00", "0xH0000", "0xR0000")
_WIDTHS = (1, 8, 16, 32, 64)
_VECTOR_OR_ODD_WIDTH = re.compile(rf"> |[ \[]i(?!(?:{'|'.join(map(str, _WIDTHS))})\b)\d")


def check_shared_value(program: IrProgram, variable: IrVariable) -> None:
    value = variable.initialiser
    if not value or (isinstance(value, Constant) and value.is_undefined):
        return
    cure = "make its initialiser undef, and store the value in the kernel, before a barrier"
    message = (
        f"the shared variable '{variable.name}' has an initial value,"
        " but shared memory starts unset"
    )
    if not _is_blank(value):
        raise error(variable, message, cure)
    program.warn(variable, f"{message}: it is not zeroed", cure)


def misprinted(module: IrModule) -> Iterator[tuple[IrVariable, NvsyncError]]:
    """An error for each variable that LLVM would lay out otherwise than it loads it."""
    for variable in module.variables.values():
        if variable.is_alias or not _VECTOR_OR_ODD_WIDTH.search(variable.text):
            continue
        kind, name = variable.value_type, variable.name
        if kind.kind == "int" and kind.bits not in _WIDTHS and kind.bits < 64:
            message = f"PTX has no type for the {kind} variable '{name}'"
            yield variable, error(variable, message, "give it 8, 16, 32 or 64 bits")
        elif variable.initialiser and (faulty := _misplaced(variable.initialiser)):
            message = (
                f"LLVM writes the {faulty} in the initial value of '{name}' with another layout"
                " than it loads"
            )
            cure = "use types whose elements and whose size are 1, 2, 4, 8 or 16 bytes"
            yield variable, error(variable, message, cure)


def _misplaced(value: Value) -> Type | None:
    """LLVM gives a vector's elements whole bytes. It pads no vector, nor an array's integers."""
    unpadded: Type | None = None
    for leaf, is_field in _leaves(value):
        kind = leaf.type
        if unpadded or (kind.kind == "vector" and kind.count > 1 and kind.elements[0].bits % 8):
            return unpadded or kind
        if kind.size > kind.store_size and (kind.kind == "vector" or not is_field):
            unpadded = kind
    return None


def _leaves(value: Value, is_field: bool = False) -> Iterator[tuple[Value, bool]]:
    """The scalars and vectors that are not blank, in the order of memory."""
    if isinstance(value, Constant) and value.type.kind in ("array", "struct") and value.operands:
        for element in value.operands:
            yield from _leaves(element, value.type.kind == "struct")
    elif not _is_blank(value):
        yield value, is_field


def _is_blank(value: Value) -> bool:
    return value.integer == 0 or value.spelling in (*_FLOAT_ZEROS, "undef", "poison")
