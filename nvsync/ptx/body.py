"""Reads a function's body in two steps, since labels and file names may follow their uses."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple

from nvsync.errors import InputError, Location
from nvsync.ptx.cursor import MAX_DEPTH, Cursor
from nvsync.ptx.declarations import (
    LINKAGES,
    SPACES,
    Specifiers,
    read_kind,
    read_variable,
    skip_pragma,
)
from nvsync.ptx.model import (
    Address,
    Function,
    Instruction,
    Label,
    Module,
    Operand,
    Register,
    SourceLine,
    Symbol,
    Vector,
)
from nvsync.ptx.names import Namespace
from nvsync.ptx.operands import read_operand
from nvsync.ptx.syntax import MNEMONIC, NAME, operand_texts, split_mnemonic

_STATEMENT = re.compile(
    rf"""\s*+(?:
        (?P<label>{NAME})\s*+:
      | (?P<instruction>(?:@\s*+(?P<guard>!?\s*+{NAME})\s*+)?
            (?P<mnemonic>{MNEMONIC})(?P<operands>[^;]*+);)
    )""",
    re.VERBOSE | re.ASCII,
)
_split_mnemonic = lru_cache(maxsize=4096)(split_mnemonic)
_Position = tuple[int, int, int]  # a `.loc`'s file number, line and column


class _Loc(NamedTuple):
    position: _Position
    inlined_at: _Position | None
    line: int


class _Statement(NamedTuple):
    guard: str | None
    mnemonic: str
    operands: str
    line: int
    namespace: Namespace
    loc: int  # how many `.loc` directives precede it


def read_file_directive(cursor: Cursor, module: Module) -> bool:
    """`.file 1 "name"`, where a folder may precede the name, and a time and size follow it."""
    if not cursor.accept(".file"):
        return False
    number, path = cursor.natural(), cursor.string()
    if cursor.token.startswith('"'):
        name = cursor.string()
        path = name if name.startswith("/") or not path else f"{path.rstrip('/')}/{name}"
    while cursor.accept(","):
        cursor.natural()
    module.files[number] = path
    return True


class Body:
    """Scans from the opening brace to the closing one. `resolve` then makes the instructions."""

    def __init__(self, cursor: Cursor, module: Module, function: Function) -> None:
        self._cursor = cursor
        self._module = module
        self._function = function
        self._statements: list[_Statement] = []
        self._locs: list[_Loc] = []
        self._branch_lists: list[tuple[Namespace, str, list[str], int]] = []
        self._namespace = Namespace(module, function)
        for parameter in function.results + function.parameters:
            if self._namespace.declares(parameter.name):
                raise self._error(f"{parameter.name} is declared twice", parameter.line)
            self._namespace.add_parameter(parameter)
        self._scan_braces()
        while self._namespace.parent is not None:
            self._scan_instructions()
            self._scan_other()

    def _error(self, message: str, line: int) -> InputError:
        return InputError(message, location=Location(self._module.name, line))

    def _scan_instructions(self) -> None:
        cursor, namespace = self._cursor, self._namespace
        position = cursor.position
        while match := _STATEMENT.match(cursor.text, position):
            position = match.end()
            label, _, guard, mnemonic, operands = match.groups()
            line = cursor.line_at(match.start(2 if label is None else 1))
            if label is None:
                self._statements.append(
                    _Statement(guard, mnemonic, operands, line, namespace, len(self._locs))
                )
                continue
            if namespace.declares(label):
                raise self._error(f"{label} is declared twice", line)
            namespace.names[label] = Label(label, len(self._statements))
            cursor.seek(position)
            if cursor.accept(".branchtargets"):
                self._branch_lists.append(
                    (namespace, label, cursor.separated(cursor.name, ";"), line)
                )
            elif cursor.token in (".callprototype", ".calltargets"):
                cursor.skip_past(";")
            position = cursor.position
        cursor.seek(position)

    def _scan_braces(self) -> bool:
        cursor = self._cursor
        if cursor.accept("{"):
            self._namespace = Namespace(self._module, self._function, self._namespace)
            cursor.check_depth(self._namespace.depth)
        elif self._namespace.parent is not None and cursor.accept("}"):
            self._namespace = self._namespace.parent
        else:
            return False
        return True

    def _scan_other(self) -> None:
        cursor = self._cursor
        if cursor.token == ".loc":
            self._scan_loc()
        elif cursor.token in SPACES + LINKAGES:
            linkage = cursor.take()[1:] if cursor.token in LINKAGES else ""
            if cursor.token not in SPACES:
                raise cursor.unexpected("a state space")
            kind = read_kind(cursor, linkage)
            cursor.separated(lambda: self._declare(kind), ";")
        elif not cursor.token:
            raise cursor.error(f"the file ends inside the body of {self._function.name}")
        elif not (
            self._scan_braces()
            or cursor.accept(";")
            or skip_pragma(cursor)
            or read_file_directive(cursor, self._module)
        ):
            raise cursor.unexpected("an instruction that ends in ';', a label or a declaration")

    def _scan_loc(self) -> None:
        cursor = self._cursor

        def position() -> _Position:
            return cursor.natural(), cursor.natural(), cursor.natural()

        line = cursor.line
        cursor.take()
        here, inlined_at = position(), None
        if cursor.accept(","):
            cursor.expect("function_name")
            cursor.skip_past(",")
            cursor.expect("inlined_at")
            inlined_at = position()
        self._locs.append(_Loc(here, inlined_at, line))

    def _declare(self, kind: Specifiers) -> None:
        cursor, namespace = self._cursor, self._namespace
        if namespace.declares(cursor.token):
            raise cursor.error(f"{cursor.token} is declared twice")
        name = cursor.name()
        if kind.space != "reg":
            namespace.add_variable(read_variable(cursor, kind, name))
        elif cursor.accept("<"):
            namespace.ranges[name] = kind, cursor.natural()
            cursor.expect(">")
        else:
            namespace.registers[name] = kind

    def resolve(self) -> None:
        for namespace, name, labels, line in self._branch_lists:
            targets = tuple(self._operand(label, namespace, line) for label in labels)
            if not all(isinstance(target, Label) for target in targets):
                raise self._error(f"{name} lists something that is not a label", line)
            namespace.names[name] = Vector(targets)
        sources = self._source_lines()
        self._function.instructions = [
            self._instruction(statement, sources[statement.loc]) for statement in self._statements
        ]

    def _source_lines(self) -> list[SourceLine | None]:
        sources: list[SourceLine | None] = [None]
        latest: dict[_Position, tuple[SourceLine, int]] = {}  # with its depth of inlining
        for position, inlined_at, line in self._locs:
            caller, depth = None, 0
            if inlined_at is not None:
                caller, depth = latest.get(inlined_at, (None, MAX_DEPTH))
                if depth >= MAX_DEPTH:
                    caller, depth = self._source_line(inlined_at, None, line), 0
            source = self._source_line(position, caller, line)
            latest[position] = source, depth + 1
            sources.append(source)
        return sources

    def _source_line(self, position: _Position, caller: SourceLine | None, line: int) -> SourceLine:
        file = self._module.files.get(position[0])
        if file is None:
            raise self._error(f"no .file has the number {position[0]}", line)
        return SourceLine(file, position[1], position[2], caller)

    def _operand(self, text: str, namespace: Namespace, line: int) -> Operand:
        operand = namespace.operands.get(text)
        if operand is None:
            operand = namespace.resolve(text) or read_operand(
                Cursor(text, self._module.name, line), namespace
            )
            namespace.operands[text] = operand
        return operand

    def _instruction(self, statement: _Statement, source: SourceLine | None) -> Instruction:
        guard_text, mnemonic, text, line, namespace, _ = statement
        opcode, qualifiers = _split_mnemonic(mnemonic)
        guard = self._operand(guard_text, namespace, line) if guard_text else None
        if guard is not None and not (
            isinstance(guard, Register) and self._function.registers[guard.name] == "pred"
        ):
            raise self._error(f"the guard {guard_text} is not a predicate register", line)
        parts = operand_texts(text)
        if opcode == "call":
            operands = self._call_operands(parts, namespace, line)
        else:
            operands = tuple([self._operand(part, namespace, line) for part in parts])
        if opcode == "bra" and [type(operand) for operand in operands] != [Label]:
            raise self._error("bra takes one label", line)
        if opcode in ("mov", "cvta"):
            operands = tuple(map(_address_as_symbol, operands))
        return Instruction(opcode, qualifiers, operands, guard, line, source)

    def _call_operands(
        self, parts: list[str], namespace: Namespace, line: int
    ) -> tuple[Operand, ...]:
        def group() -> Vector:
            if not parts or not (parts[0].startswith("(") and parts[0].endswith(")")):
                return Vector(())
            items = operand_texts(parts.pop(0)[1:-1])
            return Vector(tuple(self._operand(item, namespace, line) for item in items))

        results = group()
        callee = self._operand(parts.pop(0), namespace, line) if parts else None
        arguments = group()
        is_direct = isinstance(callee, Symbol) and callee.name in self._module.functions
        if callee is None or not (is_direct or isinstance(callee, Register)):
            raise self._error("call takes a function, or a register that holds one", line)
        if len(parts) > (0 if is_direct else 1):  # an indirect call ends in its prototype
            raise self._error("expected ';' after the arguments of call", line)
        return results, callee, arguments


def _address_as_symbol(operand: Operand) -> Operand:
    """In `mov`, `array[2]` is the element's address and not its value."""
    if isinstance(operand, Address) and isinstance(operand.base, Symbol):
        return Symbol(operand.base.name, operand.offset)
    return operand
