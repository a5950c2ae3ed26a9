"""Turns the assembler's messages into errors and warnings at the user's own line."""

from __future__ import annotations

import codecs
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from nvsync.errors import (
    CompileError,
    InputError,
    Location,
    NvsyncError,
    NvsyncWarning,
    ToolchainError,
)
from nvsync.target import OLDEST_CUBIN_SM, Target
from nvsync.toolchain import assembling, llvm_errors
from nvsync.toolchain.assembling import INSTALL_PTXAS, Attempt, Message
from nvsync.toolchain.generating import with_version
from nvsync.toolchain.job import Job
from nvsync.toolchain.unit import Unit

_FUNCTION = re.compile(r"\.(?:entry|func)\s++(?:\([^)]*+\)\s*+)?([\w$%]++)")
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
class Inputs:
    """The PTX that the assembler gets. If there is a `unit`, LLVM made the first text from it."""

    job: Job
    names: Sequence[str]
    texts: Sequence[str]
    unit: Unit | None
    ptx_with_lines: Callable[[], str]

    def error(self, attempt: Attempt) -> NvsyncError:
        message = next(iter(attempt.errors), Message(0, 0, "fatal", attempt.log.strip()))
        text = message.text
        if self.job.whole_program and len(self.texts) > 1 and re.search("definition|extern", text):
            return CompileError(text, location=Location(self.names[0]), cure=_WHOLE_PROGRAM)
        if found := re.search(r"(?:Undefined reference to|Unresolved extern \w+) '(.+?)'", text):
            return llvm_errors.undefined(found[1], self._use(found[1]), self.job)
        if found := re.search(r"(?:Multiple|Duplicate) definition of (?!label)\w* ?'(.+?)'", text):
            return llvm_errors.defined_twice(found[1], self._definitions(found[1]))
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

    def _refusal(self, message: Message, attempt: Attempt) -> NvsyncError:
        location = self._locate(message, attempt.errors, lambda again: again.errors)
        statement = self._statement(message)
        same_line = [e.text for e in attempt.errors if message.line and e[:2] == message[:2]]
        reason = "; ".join(same_line or [message.text])
        if ".target" in reason and self._is_generated(message):
            working = llvm_errors.find_targets(lambda target: self._assembles(message, target))
            if working and self.job.target not in working:
                opcode = re.sub(r"^[{\s]*(?:@\S+ )?|[\s;].*", "", statement)
                return llvm_errors.lacking(opcode, location, self.job.target, working)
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

    def _warning(self, note: Message, notes: list[Message]) -> NvsyncWarning:
        if "setmaxnreg" not in note.text:
            location = self._locate(note, notes, lambda again: again.notes)
            return NvsyncWarning(f"assembler: {note.text}", location=location)
        use = self.unit and self.unit.setmaxnreg
        location = use.location if use else self._find(r"\bsetmaxnreg\.")[0]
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

    def _is_generated(self, message: Message) -> bool:
        return self.unit is not None and message.input == 0

    def _statement(self, message: Message) -> str:
        lines = self.texts[message.input].split("\n")
        line = lines[message.line - 1] if 0 < message.line <= len(lines) else ""
        return " ".join(line.split())[:160]

    def _assembles(self, message: Message, target: Target) -> bool:
        """Whether the line of `message` is fine on `target`."""
        if target.sm < OLDEST_CUBIN_SM and target < self.job.target:
            return False
        ptx = re.sub(r"(?m)^\.target \w+", f".target {target}", self.texts[0], count=1)
        try:
            again = assembling.attempt([with_version(ptx, 90)], target, self.job)
        except ToolchainError:
            return False
        return all(error.line != message.line for error in again.errors)

    def _locate(
        self, message: Message, among: list[Message], pick: Callable[[Attempt], list[Message]]
    ) -> Location:
        if not message.line:
            name = re.search(
                r"(?:[Ff]unction|entry(?! function)|match for) '?([\w$]+)", message.text
            )
            return self._definitions(name[1])[0] if name else Location(self.names[0])
        if not self._is_generated(message):
            return self._at(message.input, message.line)
        ptx, again = self._with_lines
        twins = pick(again)
        if len(twins) == len(among) and (
            place := _source_of(ptx, twins[among.index(message)].line)
        ):
            return place
        function = self._at(0, message.line).function
        return self._definitions(function)[0] if function else Location(self.names[0])

    @cached_property
    def _with_lines(self) -> tuple[str, Attempt]:
        """The same again with line tables: slow, but only for a message that needs them."""
        ptx = self.ptx_with_lines()
        return ptx, assembling.attempt([ptx, *self.texts[1:]], self.job.target, self.job)

    def _at(self, index: int, line: int) -> Location:
        before = "\n".join(self.texts[index].split("\n")[:line])
        functions = _FUNCTION.findall(before.rpartition("\n}\n")[2])
        return Location(self.names[index], line, function=functions[-1] if functions else None)

    def _find(self, pattern: str) -> list[Location]:
        """The first match in each PTX text of the user's; failing that, the first input."""
        return self._matches(pattern) or [Location(self.names[0])]

    def _matches(self, pattern: str) -> list[Location]:
        return [
            self._at(index, text.count("\n", 0, match.end()) + 1)
            for index, text in enumerate(self.texts)
            if (index or not self.unit) and (match := re.search(pattern, text))
        ]

    def _use(self, name: str) -> Location:
        word = rf"(?<![\w$]){re.escape(name)}(?![\w$])"
        if self.unit and re.search(word, self.texts[0]):
            return self.unit.use(name)
        return self._find(word)[0]

    def _definitions(self, name: str) -> list[Location]:
        start = r"(?m)^[ \t]*+(?:\.(?:visible|weak)\s++)?\.(?:entry|func|global|const|shared)\b"
        in_ptx = self._matches(rf"{start}[^;{{]*?(?<![\w$]){re.escape(name)}(?![\w$])")
        in_ir = self.unit.definitions(name) if self.unit else []
        return in_ir + in_ptx or [Location(self.names[0])]

    def _test_wait(self) -> Location | None:
        pattern = r"mbarrier\.test[._]wait"
        in_ir = self.unit and self.unit.first(rf"\bcall\b.*{pattern}")
        return in_ir or next(iter(self._matches(pattern)), None)


def _cure(reason: str) -> str | None:
    return next((cure for words, cure in _CURES.items() if words in reason), None)


def _source_of(ptx: str, line: int) -> Location | None:
    """The `.loc` in force at a line. The PTX reader cannot tell, as this PTX may be malformed."""
    body = "\n".join(ptx.split("\n")[:line]).rpartition("\n}\n")[2]
    functions = _FUNCTION.findall(body)
    marks = re.findall(r"\.loc\s+(\d+) ([1-9]\d*)", body)
    if not (functions and marks):
        return None
    file = re.search(rf'\.file\s+{marks[-1][0]} "(.*)"', ptx)
    path = codecs.escape_decode(file[1])[0].decode(errors="replace") if file else "?"
    return replace(Location(path, int(marks[-1][1])), function=functions[-1])
