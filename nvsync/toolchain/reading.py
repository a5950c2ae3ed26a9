"""From an input to the one spelling that LLVM prints, which is all that the passes read."""

from __future__ import annotations

import re
from typing import NamedTuple

from nvsync.errors import CompileError, InputError, Location, NvsyncError
from nvsync.ir import InlineAsm, IrModule, unquote
from nvsync.passes.expansions import bracket_expansions, fold_expansions
from nvsync.passes.inline_asm import Mistake, read_statement
from nvsync.passes.preflight import barrier_mistake
from nvsync.passes.respelling import respell, retarget
from nvsync.passes.written import Written
from nvsync.source import Source
from nvsync.toolchain import complaints, pool
from nvsync.toolchain.bitcode import bitcode_to_text
from nvsync.toolchain.job import text_of
from nvsync.toolchain.requests import Rejected
from nvsync.upgrader.planning import upgrade_text
from nvsync.upgrader.spans import CallSpans

_NOT_UTF8 = re.compile("[\udc80-\udcff]")
_MARK = "nvsync.at."


class Reading(NamedTuple):
    """One input that LLVM could parse."""

    name: str
    written: str  # with LLVM 22's barriers, each on the line of the one that it replaces
    printed: str
    stated_layout: str
    complaint: str  # the verifier's, if the module is invalid
    said: str  # LLVM's warnings

    def module(self) -> IrModule:
        """A new one each time, as the passes edit it."""
        module = IrModule(self.printed, self.name, Written(self.name, self.written))
        fold_expansions(module)
        return module


def read(source: Source) -> Reading:
    name = source.name
    written = upgrade_text(bitcode_to_text(source) if source.is_bitcode else text_of(source), name)
    text, layout = retarget(name, _escape_bytes(written))
    try:
        try:
            printed, complaint, said = _print(text, name)
        except Rejected:
            printed, complaint, said = _print(text := respell(text), name)
    except Rejected as rejection:
        raise _syntax_error(rejection.text, name, written) from None
    if not complaint and (bracketed := bracket_expansions(text, printed)):
        printed = _print(bracketed, name)[0]
    return Reading(name, written, printed, layout, complaint, said)


def _escape_bytes(text: str) -> str:
    """llvmlite takes only UTF-8. In a string, an escape is the same byte; in a comment, no harm."""
    if text.isascii():
        return text
    return _NOT_UTF8.sub(lambda byte: f"\\{ord(byte[0]) & 0xFF:02X}", text)


def _print(text: str, name: str) -> tuple[str, str, str]:
    """The text as LLVM prints it, the verifier's complaint, and what LLVM said meanwhile."""
    try:
        (printed, complaint), said = pool.call("llvm.reprint", text)
    except pool.Crash as crash:
        if "Broken module found" not in crash.output:
            raise complaints.crashed(crash, Location(name)) from None
        (printed, complaint), said = pool.call("llvm.reprint_broken", text)
    except UnicodeError:
        raise CompileError("a name in the IR is not UTF-8", location=Location(name)) from None
    return printed, complaint, said


def _syntax_error(report: str, name: str, text: str) -> NvsyncError:
    said = re.search(r"<string>:(\d+):(\d+): error: (.*)\n(.*)", report)
    if not said:
        return InputError(report.strip(), location=Location(name))
    line, column, reason, statement = int(said[1]), int(said[2]), said[3], said[4].strip()
    if re.search(r"\b__(?:global|device)__\s|(?m:^#include)\b", text):
        cure = "nvsync compiles LLVM IR and PTX: get them from clang or nvcc"
        return InputError("this is CUDA or C++ source", location=Location(name), cure=cure)
    lines = text.rstrip().split("\n")
    if line > len(lines):
        return InputError(f"the IR ends too early: {reason}", location=Location(name, len(lines)))
    written = lines[line - 1].strip()
    origin, is_as_written = Written(name, text), written == statement  # or else it was respelt
    location = origin.of_line(line, column if is_as_written else None)
    if is_as_written and (call := origin.call_at(line, column)) and (mistake := _mistake(call)):
        return CompileError(mistake.message, location=location, cure=mistake.cure)
    if unknown := re.match("unknown intrinsic '(.*)'", reason):
        return complaints.unknown_intrinsic(unknown[1], location)
    return InputError(f"invalid IR: {reason}: {_shorten(written)}", location=location)


def _mistake(call: CallSpans) -> Mistake | None:
    """What the pre-flight would say of a call, had LLVM read it."""
    if call.asm:
        template, constraints = unquote(call.asm.template.text), unquote(call.asm.constraints.text)
        return read_statement(InlineAsm((), template, constraints)).mistake
    return barrier_mistake(call.name or "", [argument.type.text for argument in call.arguments])


def invalid(reading: Reading) -> InputError:
    """The verifier's complaint, at the user's line."""
    module = reading.module()
    reason, *details = reading.complaint.strip().split("\n")[:3]
    if intrinsic := re.match(r"ptr @(llvm\.\S+)", details[0] if details else ""):
        return InputError(
            f"{intrinsic[1]} is declared with the wrong argument or result types",
            location=module.use(intrinsic[1]) or Location(reading.name),
            cure="see its signature in LLVM's NVPTX guide, or use the builder",
        )
    shown = "; ".join(_shorten(line.strip()) for line in details if line.startswith("  "))
    named = re.search(r"""in function '(.*?)'|^ptr[^@\n]* @"?([^"\n]+)""", reading.complaint, re.M)
    symbol = named and module.symbol(named[1] or named[2])
    location = _blamed_instruction(module) or (symbol.location if symbol else Location(module.name))
    message = ": ".join(filter(None, ("invalid IR", reason.rstrip("!"), shown)))
    return InputError(message, location=location)


def _blamed_instruction(module: IrModule) -> Location | None:
    """The verifier knows no lines, but it prints an instruction with its metadata."""
    instructions = [each for function in module.definitions for each in function.instructions]
    for number, instruction in enumerate(instructions):
        instruction.set_metadata(instruction.metadata | {f"{_MARK}{number}": "!{}"})
    try:
        complaint = "\n".join(_print(str(module), module.name)[1].strip().split("\n")[:3])
    except Rejected:  # Not all that is invalid can be printed and read again.
        return None
    marks = re.findall(rf"!{_MARK}(\d+)", complaint)
    if not marks:
        return None
    return instructions[int(marks[-1 if "does not dominate" in complaint else 0])].location


def _shorten(statement: str) -> str:
    statement = re.sub(r", !(?:dbg|nvsync\.line) !\d+", "", statement)
    return statement if len(statement) < 160 else f"{statement[:157]}..."
