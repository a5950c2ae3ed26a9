"""Turns the assembler's messages into errors and warnings at the user's own line."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from nvsync.errors import (
    CompileError,
    InputError,
    Location,
    NvsyncError,
    NvsyncWarning,
    ToolchainError,
)
from nvsync.ptx import text as ptx_text
from nvsync.target import OLDEST_CUBIN_SM, Target
from nvsync.toolchain import assembling, complaints
from nvsync.toolchain.assembling import INSTALL_PTXAS, SETMAXNREG, Attempt, LogLine
from nvsync.toolchain.generating import generate
from nvsync.toolchain.job import Job
from nvsync.toolchain.unit import Unit

if TYPE_CHECKING:
    from nvsync.ptx.model import Function, Instruction, Module

_WHOLE_PROGRAM = "ptxas joins PTX inputs only where the first calls the others: pass them as IR"
_CURES = {
    "too much shared data": "past 48 KiB, use dynamic shared memory and give its size at launch",
    "Duplicate definition of label": "put the asm inside { }, or end the label with ${:uid}",
    "Prototype doesn't match": "declare the function as it is defined",
    "unable to determine register count": "give the kernel a block size and a register limit",
    "to maintain minimum register": "ask for more registers",
    "crashed": "upgrade NVIDIA's wheels, or try the other assembler (whole_program=True)",
}


@dataclass
class AssemblerInputs:
    """The PTX that the assembler gets. If there is a `unit`, LLVM made the first text from it."""

    job: Job
    names: Sequence[str]
    texts: list[str]
    unit: Unit | None
    version: int = 0  # the PTX ISA that the assembler has asked for

    def error(self, attempt: Attempt) -> NvsyncError:
        message = next(iter(attempt.errors), LogLine(0, 0, "fatal", attempt.log.strip()))
        text = message.text
        if self.job.whole_program and len(self.texts) > 1 and re.search("definition|extern", text):
            return CompileError(text, location=Location(self.names[0]), cure=_WHOLE_PROGRAM)
        if found := re.search(r"(?:Undefined reference to|Unresolved extern \w+) '(.+?)'", text):
            return complaints.undefined(found[1], self._use(found[1]), self.job)
        if found := re.search(r"(?:Multiple|Duplicate) definition of (?!label)\w* ?'(.+?)'", text):
            return complaints.defined_twice(found[1], self._definitions(found[1]))
        if found := re.search(r"Unsupported \.version (\S+); current version is '(.*)'", text):
            return ToolchainError(
                f"the code needs PTX ISA {found[1]}, and the assembler stops at {found[2]}",
                location=Location(self.names[message.input]),
                cure="pip install --upgrade nvidia-nvjitlink nvidia-cuda-nvcc",
            )
        if "crashed" in text and (place := self._test_wait()):
            cure = "it does so below sm_90 when the token of mbarrier.test_wait is a parameter"
            return CompileError(text, location=place, cure=cure)
        return self._refusal(message, attempt)

    def _refusal(self, message: LogLine, attempt: Attempt) -> NvsyncError:
        location = self._locate(message, attempt.errors, lambda again: again.errors)
        statement = self._statement(message)
        same_line = [e.text for e in attempt.errors if message.line and e[:2] == message[:2]]
        reason = "; ".join(same_line or [message.text])
        if ".target" in reason and self._is_generated(message):
            working = complaints.find_targets(lambda target: self._assembles(message, target))
            if working and self.job.target not in working:
                opcode = re.sub(r"^[{\s]*(?:@\S+ )?|[\s;].*", "", statement)
                return complaints.lacking(opcode, location, self.job.target, working)
        if ambiguous := re.match(r"(Prototype doesn't match for '.*?') in", reason):
            reason = ambiguous[1]  # The rest names the inputs by number, and wrongly.
        is_malformed = message.severity == "fatal" and message.line
        kind = InputError if is_malformed and not self._is_generated(message) else CompileError
        reason = f"{reason}: {statement}" if statement else reason
        return kind(reason, location=location, cure=_cure(reason))

    def warnings(self, attempt: Attempt) -> list[NvsyncWarning]:
        notes = attempt.notes
        found = (self._warning(note, notes) for note in notes)
        return list({str(warning): warning for warning in found}.values())

    def _warning(self, note: LogLine, notes: list[LogLine]) -> NvsyncWarning:
        if warning := self._serialized(note):
            return warning
        if "setmaxnreg" not in note.text:
            location = self._locate(note, notes, lambda again: again.notes)
            return NvsyncWarning(f"assembler: {note.text}", location=location)
        use = self.unit and self.unit.setmaxnreg
        location = use.location if use else self._find(SETMAXNREG.pattern)[0]
        if "across compilation units" not in note.text:
            return NvsyncWarning(
                f"assembler: {note.text}", location=location, cure=_cure(note.text)
            )
        cure = f"{INSTALL_PTXAS}, and such a module is assembled whole, by ptxas"
        if len(self.texts) > 1:
            cure += f". {_WHOLE_PROGRAM}"
        return NvsyncWarning(
            "setmaxnreg was DROPPED from the machine code: nvJitLink cannot assemble it, so every "
            "warp keeps the registers that it starts with",
            location=location,
            cure=cure,
        )

    def _serialized(self, note: LogLine) -> NvsyncWarning | None:
        from nvsync.toolchain.serialization import explain, is_about_products

        name = re.search(r"function '(.+?)'", note.text)
        for index in range(len(self.texts)) if name and is_about_products(note.text) else ():
            module = self._read(index, with_lines=True)
            if name and module and (function := module.functions.get(name[1])):
                instruction, cure = explain(note.text, function)
                if instruction:
                    text = " ".join(re.sub(r" in (?:around )?line \d+", "", note.text).split())
                    location = self._place(index, function, instruction)
                    return NvsyncWarning(f"assembler: {text}", location=location, cure=cure)
        return None

    def starved_requests(self) -> Iterator[NvsyncWarning]:
        for index, text in enumerate(self.texts):
            if "setmaxnreg.inc" not in text:
                continue
            from nvsync.toolchain.register_pool import starved_requests

            if (module := self._read(index)) and any(starved_requests(module)):
                module = self._read(index, with_lines=True) or module
                for kernel, request, message in starved_requests(module):
                    cure = "ask for fewer, or let the other warpgroups give up more with .dec"
                    location = self._place(index, kernel, request)
                    yield NvsyncWarning(message, location=location, cure=cure)

    def _read(self, index: int, *, with_lines: bool = False) -> Module | None:
        """None for PTX that our reader refuses: the assembler is its judge."""
        from nvsync.ptx.module import read_module

        is_ours = with_lines and self.unit and not index
        try:
            return read_module(self._ptx_with_lines if is_ours else self.texts[index])
        except InputError:
            return None

    def _place(self, index: int, function: Function, instruction: Instruction) -> Location:
        if index or not self.unit:
            return Location(self.names[index], instruction.line, function=function.name)
        if (source := instruction.source) and source.line:
            return Location(source.file, source.line, source.column or None, function.name)
        return self.unit.definition(function.name)

    def _is_generated(self, message: LogLine) -> bool:
        return self.unit is not None and message.input == 0

    def _statement(self, message: LogLine) -> str:
        lines = self.texts[message.input].split("\n")
        line = lines[message.line - 1] if 0 < message.line <= len(lines) else ""
        return " ".join(line.split())[:160]

    def _assembles(self, message: LogLine, target: Target) -> bool:
        """Whether the line of `message` is fine on `target`."""
        if target.sm < OLDEST_CUBIN_SM and target < self.job.target:
            return False
        ptx = ptx_text.with_version(ptx_text.with_target(self.texts[0], target), 90)
        try:
            again = assembling.attempt([ptx], target, self.job)
        except ToolchainError:
            return False
        return all(error.line != message.line for error in again.errors)

    def _locate(
        self, message: LogLine, among: list[LogLine], pick: Callable[[Attempt], list[LogLine]]
    ) -> Location:
        if not message.line:
            name = re.search(
                r"(?:[Ff]unction|entry(?! function)|match for) '?([\w$]+)", message.text
            )
            return self._definitions(name[1])[0] if name else Location(self.names[0])
        if not self._is_generated(message):
            return self._at(message.input, message.line)
        function, twins = self._at(0, message.line).function, pick(self._attempt_with_lines)
        if function and len(twins) == len(among):
            line = twins[among.index(message)].line
            if source := ptx_text.source_at(self._ptx_with_lines, line):
                return Location(*source, function=function)
        return self._definitions(function)[0] if function else Location(self.names[0])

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

    def _find(self, pattern: str) -> list[Location]:
        """The first match in each PTX text of the user's; failing that, the first input."""
        return self._matches(pattern) or [Location(self.names[0])]

    def _matches(self, pattern: str) -> list[Location]:
        return [
            self._at(index, found.line)
            for index, text in enumerate(self.texts)
            if (index or not self.unit) and (found := ptx_text.find(text, pattern))
        ]

    def _use(self, name: str) -> Location:
        word = ptx_text.mention(name)
        if self.unit and re.search(word, self.texts[0]):
            return self.unit.use(name)
        return self._find(word)[0]

    def _definitions(self, name: str) -> list[Location]:
        in_ptx = self._matches(ptx_text.definition(name))
        in_ir = self.unit.definitions(name) if self.unit else []
        return in_ir + in_ptx or [Location(self.names[0])]

    def _test_wait(self) -> Location | None:
        pattern = r"mbarrier\.test[._]wait"
        in_ir = self.unit and self.unit.first(rf"\bcall\b.*{pattern}")
        return in_ir or next(iter(self._matches(pattern)), None)


def _cure(reason: str) -> str | None:
    return next((cure for words, cure in _CURES.items() if words in reason), None)
