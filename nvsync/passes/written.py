"""The way back from LLVM's printed form to the text that the user wrote.

LLVM keeps the order of definitions and of their instructions, so the n-th that it prints is the
n-th that was written. The text is lexed only where a place is asked for.
"""

from __future__ import annotations

import re
from bisect import bisect_right
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from nvsync.errors import InputError, Location
from nvsync.ir import IrFunction, IrInstruction, IrModule, IrSymbol, unquote
from nvsync.ir.module import IrOrigin
from nvsync.upgrader.lexer import GAP, Lexer
from nvsync.upgrader.spans import OPCODES, CallSpans, keyword, owner, parse_function

# An opcode, or any other token. In a constant expression, a parenthesis follows the opcode.
_STATEMENT = re.compile(
    rf"""{GAP}(?:
        (?P<opcode>atomicrmw\b{GAP}(?:volatile{GAP})?\w++|{"|".join(sorted(OPCODES))})(?![-\w$.:])
        (?!(?:{GAP}(?:inbounds|nuw|nsw|nusw|inrange))*+{GAP}\()
      | [-\w$.%@!\#]++ | "[^"]*+" | . | \Z)""",
    re.ASCII | re.VERBOSE,
)
# LLVM turns these calls into records, which are no instructions.
_DEBUG_CALL = re.compile(rf'{GAP}void{GAP}(?:\([^)]*+\){GAP})?@"?llvm\.dbg\.')


class Written(IrOrigin):
    def __init__(self, name: str, text: str) -> None:
        self.lexer = Lexer(text, name)
        self._statements: dict[int, list[int]] = {}
        self._ordinals: dict[IrSymbol, int] = {}

    def of_symbol(self, symbol: IrSymbol) -> Location:
        if isinstance(symbol, IrFunction) and symbol.is_definition:
            offset, function = self.start(symbol), symbol.name
        else:
            offset, function = self._declarations.get(symbol.name), None
        if offset is None:
            return Location(self.lexer.file, function=function)
        return self.lexer.locate(offset, function)

    def of_instruction(self, instruction: IrInstruction, spot: str = "") -> Location:
        function = instruction.function
        if not (offsets := self.opcodes(function)):
            return self.of_symbol(function)
        offset, *following = offsets[instruction.position : instruction.position + 2]
        if spot:
            offset = max(offset, self.lexer.text.find(spot, offset, *following))
        return self.lexer.locate(offset, function.name)

    def opcodes(self, function: IrFunction) -> list[int]:
        """The offset of each instruction's opcode, by position. Empty if LLVM changed the count."""
        start = self.start(function)
        offsets = [] if start is None else self._statements_from(start)
        return offsets if len(offsets) == function.blocks[-1].terminator.position + 1 else []

    def header(self, declaration: IrSymbol) -> str:
        offset = self._declarations.get(declaration.name)
        if offset is None or not isinstance(declaration, IrFunction):
            return ""
        return self.lexer.text[offset : parse_function(self.lexer, offset).end]

    def of_word(self, word: str) -> Location:
        match = next(self.lexer.find(re.compile(re.escape(word))), None)
        return self.lexer.locate(match.start()) if match else Location(self.lexer.file)

    def call_at(self, line: int, column: int) -> CallSpans | None:
        """The call whose callee stands there, if it is well formed."""
        with suppress(InputError):
            call = owner(self.lexer, self._line_start(line) + column - 1)
            return call if isinstance(call, CallSpans) else None
        return None

    def _line_start(self, line: int) -> int:
        return sum(map(len, self.lexer.text.split("\n")[: line - 1])) + line - 1

    def of_line(self, line: int, column: int | None) -> Location:
        """The best place to blame for a line that LLVM cannot parse."""
        lines = self.lexer.text.split("\n")
        offset = self._line_start(line) + len(lines[line - 1])
        function = None
        if index := bisect_right(self._definitions, offset):
            start = self._definitions[index - 1]
            if "\n}" not in self.lexer.text[start:offset]:
                function = self._name_after(start)
        attached = dict(re.findall(r"!([\w.]++) (!\d++)", lines[line - 1]))
        metadata = IrModule("".join(f"\n{each}" for each in lines if each.startswith("!")))
        with suppress(IndexError, ValueError):  # The metadata may be malformed too.
            if location := metadata.source_location(attached, ""):
                return replace(location, function=function)
        return Location(self.lexer.file, line, column, function)

    @cached_property
    def _definitions(self) -> list[int]:
        return [match.start() for match in self.lexer.find(keyword("define"))]

    @cached_property
    def _declarations(self) -> dict[str | None, int]:
        """Where each variable and each declared function stands."""
        lexer = self.lexer
        found = {self._name_after(m.start()): m.start() for m in lexer.find(keyword("declare"))}
        for match in lexer.find(re.compile("@")):
            name = lexer.token(match.start())
            if lexer.token(name.end).text == "=":
                found[unquote(name.text)] = name.start
        return found

    def _name_after(self, offset: int) -> str | None:
        names = (token.text for token in self.lexer.tokens(offset) if token.kind == "global")
        return next(map(unquote, names), None)

    def start(self, function: IrFunction) -> int | None:
        """None for a function that a pass has added."""
        if not self._ordinals:
            self._ordinals = {each: n for n, each in enumerate(function.module.definitions_read)}
        ordinal = self._ordinals.get(function)
        return None if ordinal is None else self._definitions[ordinal]

    def _statements_from(self, start: int) -> list[int]:
        """Where each opcode of the definition at `start` stands."""
        if start not in self._statements:
            index = bisect_right(self._definitions, start)
            text, end = self.lexer.text, self._definitions[index : index + 1]
            self._statements[start] = [
                match.start("opcode")
                for match in _STATEMENT.finditer(text, start, *end)
                if match.lastgroup and not _DEBUG_CALL.match(text, match.end())
            ]
        return self._statements[start]
