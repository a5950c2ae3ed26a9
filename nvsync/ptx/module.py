"""Reads a whole PTX file."""

from __future__ import annotations

import re

from nvsync.errors import InputError, Location
from nvsync.ptx.body import Body, read_file_directive
from nvsync.ptx.cursor import Cursor
from nvsync.ptx.declarations import (
    LINKAGES,
    SPACES,
    open_module,
    read_header,
    read_kind,
    read_variable,
    skip_pragma,
)
from nvsync.ptx.model import Module

__all__ = ["read_module"]

_ASM_BEGINS, _ASM_ENDS = "// begin inline asm", "// end inline asm"
_GENERATED_LOC = re.compile(r"^\t\.loc\t[^/\n]*+//[^\n]*+", re.MULTILINE)


def read_module(text: str, name: str = "<ptx>") -> Module:
    """Checks syntax and names, but not opcodes, types or operand counts."""
    module, cursor = open_module(_without_locs_in_asm(text), name)
    bodies: list[Body] = []
    while cursor.token:
        linkage = cursor.take()[1:] if cursor.token in LINKAGES else ""
        if cursor.token in (".entry", ".func"):
            bodies += _read_function(cursor, module, linkage)
        elif cursor.token in SPACES:
            _read_variables(cursor, module, linkage)
        elif linkage:
            raise cursor.unexpected("a function or a variable")
        elif cursor.accept(".section"):
            cursor.skip_past("}")
        elif cursor.accept(".alias"):
            _read_alias(cursor, module)
        elif not (cursor.accept(";") or skip_pragma(cursor) or read_file_directive(cursor, module)):
            raise cursor.unexpected("a function, a variable or a directive")
    _check_relocations(module)
    for body in bodies:
        body.resolve()
    return module


def _without_locs_in_asm(text: str) -> str:
    """Newer LLVMs count an asm string's lines on from its statement's, into other statements."""
    first, *rest = text.split(_ASM_BEGINS)
    blocks = (each.partition(_ASM_ENDS) for each in rest)
    cleaned = (
        _GENERATED_LOC.sub("", asm) + end + after if end else asm for asm, end, after in blocks
    )
    return _ASM_BEGINS.join([first, *cleaned])


def _read_function(cursor: Cursor, module: Module, linkage: str) -> list[Body]:
    function = read_header(cursor, linkage)
    earlier = module.functions.setdefault(function.name, function)
    if not function.is_defined:
        return []
    if earlier is not function and earlier.is_defined:
        raise _defined_twice(module, function.name, function.line, earlier.line)
    module.functions[function.name] = function
    return [Body(cursor, module, function)]


def _read_variables(cursor: Cursor, module: Module, linkage: str) -> None:
    if cursor.token in (".reg", ".param"):
        raise cursor.error(f"{cursor.token} is allowed only in a function")
    kind = read_kind(cursor, linkage)
    for variable in cursor.separated(lambda: read_variable(cursor, kind, cursor.name()), ";"):
        earlier = module.variables.get(variable.name)
        if earlier is None or earlier.linkage == "extern":
            module.variables[variable.name] = variable
        elif linkage != "extern":
            raise _defined_twice(module, variable.name, variable.line, earlier.line)


def _read_alias(cursor: Cursor, module: Module) -> None:
    alias = cursor.name()
    cursor.expect(",")
    if cursor.token not in module.functions:
        raise cursor.unexpected("a function")
    module.functions[alias] = module.functions[cursor.take()]
    cursor.expect(";")


def _defined_twice(module: Module, name: str, line: int, first: int) -> InputError:
    message = f"{name} is defined twice, first on line {first}"
    return InputError(message, location=Location(module.name, line))


def _check_relocations(module: Module) -> None:
    for variable in module.variables.values():
        for relocation in variable.relocations:
            name = relocation.symbol.name
            if name not in module.variables and name not in module.functions:
                location = Location(module.name, variable.line)
                raise InputError(f"{name} is not declared", location=location)
