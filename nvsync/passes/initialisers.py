"""Initial values that a GPU cannot have, or that LLVM 22 writes wrongly into PTX."""

from __future__ import annotations

from collections.abc import Iterator

from nvsync.errors import NvsyncError
from nvsync.ir import Constant, Module, Type, Value, Variable
from nvsync.passes.program import Program, error

_FLOAT_ZEROS = ("0.000000e+00", "0xH0000", "0xR0000")


def check_shared_value(program: Program, variable: Variable) -> None:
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


def misprinted(module: Module) -> Iterator[tuple[Variable, NvsyncError]]:
    """An error for each variable whose vectors LLVM would lay out otherwise than it loads them.

    It gives each element whole bytes, and leaves out the padding after a vector.
    """
    for variable in module.variables.values():
        if "> " not in variable.text or variable.is_alias or not variable.initialiser:
            continue
        padded: Type | None = None
        for leaf in _leaves(variable.initialiser):
            kind = leaf.type
            is_ragged = kind.kind == "vector" and kind.count > 1 and kind.elements[0].bits % 8
            if faulty := kind if is_ragged else padded:
                yield (
                    variable,
                    error(
                        variable,
                        f"LLVM writes the {faulty} in the initial value of '{variable.name}' with"
                        " another layout than it loads",
                        "use an array, or a vector of whole bytes whose size is a power of two",
                    ),
                )
                break
            if kind.kind == "vector" and kind.size > kind.store_size:
                padded = kind


def _leaves(value: Value) -> Iterator[Value]:
    """The scalars and vectors that are not blank, in the order of memory."""
    if isinstance(value, Constant) and value.type.kind in ("array", "struct") and value.operands:
        for element in value.operands:
            yield from _leaves(element)
    elif not _is_blank(value):
        yield value


def _is_blank(value: Value) -> bool:
    return value.integer == 0 or value.spelling in (*_FLOAT_ZEROS, "undef", "poison")
