"""The PTX that the assembler gets, and the way back from its lines to the user's source."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from nvsync.errors import InputError, Location
from nvsync.ptx import text as ptx_text
from nvsync.toolchain import assembling
from nvsync.toolchain.assembling import Attempt, LogLine
from nvsync.toolchain.generating import generate
from nvsync.toolchain.job import Job
from nvsync.toolchain.unit import Unit

if TYPE_CHECKING:
    from nvsync.ptx.model import Function, Instruction, Module


@dataclass
class AssemblerInputs:
    """If there is a `unit`, LLVM made the first text from it."""

    job: Job
    names: Sequence[str]
    texts: list[str]
    unit: Unit | None
    version: int = 0  # the PTX ISA that the assembler has asked for

    def module(self, index: int, *, with_lines: bool = False) -> Module | None:
        """None for PTX that our reader refuses: the assembler is its judge."""
        from nvsync.ptx.module import read_module

        is_ours = with_lines and self.unit and not index
        try:
            return read_module(self._ptx_with_lines if is_ours else self.texts[index])
        except InputError:
            return None

    def place(self, index: int, function: Function, instruction: Instruction) -> Location:
        if index or not self.unit:
            return Location(self.names[index], instruction.line, function=function.name)
        if (source := instruction.source) and source.line:
            return Location(source.file, source.line, source.column or None, function.name)
        return self.unit.definition(function.name)

    def is_generated(self, message: LogLine) -> bool:
        return self.unit is not None and message.input == 0

    def statement(self, message: LogLine) -> str:
        lines = self.texts[message.input].split("\n")
        line = lines[message.line - 1] if 0 < message.line <= len(lines) else ""
        return " ".join(line.split())[:160]

    def locate(
        self, message: LogLine, among: list[LogLine], pick: Callable[[Attempt], list[LogLine]]
    ) -> Location:
        """A line of LLVM's PTX is traced through the same message in a compile with lines.

        `pick` takes from that attempt the list that `among` is of this one.
        """
        if not message.line:
            name = re.search(
                r"(?:[Ff]unction|entry(?! function)|match for) '?([\w$]+)", message.text
            )
            return self.definitions(name[1])[0] if name else Location(self.names[0])
        if not self.is_generated(message):
            return self._at(message.input, message.line)
        function, again = self._at(0, message.line).function, pick(self._attempt_with_lines)
        if function and len(again) == len(among):
            line = again[among.index(message)].line
            if source := ptx_text.source_at(self._ptx_with_lines, line):
                return Location(*source, function=function)
        return self.definitions(function)[0] if function else Location(self.names[0])

    def find(self, pattern: str) -> list[Location]:
        """The first match in each PTX text of the user's; failing that, the first input."""
        return self._matches(pattern) or [Location(self.names[0])]

    def use(self, name: str) -> Location:
        word = ptx_text.mention(name)
        if self.unit and re.search(word, self.texts[0]):
            return self.unit.use(name)
        return self.find(word)[0]

    def definitions(self, name: str) -> list[Location]:
        in_ptx = self._matches(ptx_text.definition(name))
        in_ir = self.unit.definitions(name) if self.unit else []
        return in_ir + in_ptx or [Location(self.names[0])]

    def test_wait(self) -> Location | None:
        pattern = r"mbarrier\.test[._]wait"
        in_ir = self.unit and self.unit.first(rf"\bcall\b.*{pattern}")
        return in_ir or next(iter(self._matches(pattern)), None)

    @cached_property
    def _ptx_with_lines(self) -> str:
        """The same again with line tables: slow, but only for a message that needs them."""
        assert self.unit
        ptx = generate(self.unit.with_lines(), self.job).output.ptx
        return ptx_text.with_version(ptx, self.version) if self.version else ptx

    @cached_property
    def _attempt_with_lines(self) -> Attempt:
        texts = [self._ptx_with_lines, *self.texts[1:]]
        return assembling.attempt(texts, self.job.target, self.job)

    def _at(self, index: int, line: int) -> Location:
        function = ptx_text.function_at(self.texts[index], line)
        return Location(self.names[index], line, function=function)

    def _matches(self, pattern: str) -> list[Location]:
        return [
            self._at(index, found.line)
            for index, text in enumerate(self.texts)
            if (index or not self.unit) and (found := ptx_text.find(text, pattern))
        ]
