"""Turns the assembler's refusal into an error at the user's own line."""

from __future__ import annotations

import re

from nvsync.errors import CompileError, InputError, Location, NvsyncError, ToolchainError
from nvsync.ptx import text as ptx_text
from nvsync.ptx.asm import read_asm
from nvsync.target import OLDEST_CUBIN_SM, Target
from nvsync.toolchain import assembling, complaints
from nvsync.toolchain.assembler_inputs import AssemblerInputs
from nvsync.toolchain.assembling import Attempt, LogLine

WHOLE_PROGRAM = "ptxas joins PTX inputs only where the first calls the others: pass them as IR"
_CURES = {
    "too much shared data": "past 48 KiB, use dynamic shared memory and give its size at launch",
    "Duplicate definition of label": "put the asm inside { }, or end the label with ${:uid}",
    "Prototype doesn't match": "declare the function as it is defined",
    "unable to determine register count": "give the kernel a block size and a register limit",
    "to maintain minimum register": "ask for more registers",
    "crashed": "upgrade NVIDIA's wheels, or try the other assembler (whole_program=True)",
}


def error(inputs: AssemblerInputs, attempt: Attempt) -> NvsyncError:
    message = next(iter(attempt.errors), LogLine(0, 0, "fatal", attempt.log.strip()))
    text = message.text
    if inputs.job.whole_program and len(inputs.texts) > 1 and re.search("definition|extern", text):
        return CompileError(text, location=Location(inputs.names[0]), cure=WHOLE_PROGRAM)
    if found := re.search(r"(?:Undefined reference to|Unresolved extern \w+) '(.+?)'", text):
        return complaints.undefined(found[1], inputs.use(found[1]), inputs.job)
    if found := re.search(r"(?:Multiple|Duplicate) definition of (?!label)\w* ?'(.+?)'", text):
        return complaints.defined_twice(found[1], inputs.definitions(found[1]))
    if found := re.search(r"Unsupported \.version (\S+); current version is '(.*)'", text):
        return ToolchainError(
            f"the code needs PTX ISA {found[1]}, and the assembler stops at {found[2]}",
            location=Location(inputs.names[message.input]),
            cure="pip install --upgrade nvidia-nvjitlink nvidia-cuda-nvcc",
        )
    if "crashed" in text and (place := inputs.test_wait()):
        cure = "it does so below sm_90 when the token of mbarrier.test_wait is a parameter"
        return CompileError(text, location=place, cure=cure)
    return _refusal(inputs, message, attempt)


def _refusal(inputs: AssemblerInputs, message: LogLine, attempt: Attempt) -> NvsyncError:
    location = inputs.locate(message, attempt.errors, lambda again: again.errors)
    statement = inputs.statement(message)
    same_line = [e.text for e in attempt.errors if message.line and e[:2] == message[:2]]
    reason = "; ".join(same_line or [message.text])
    if ".target" in reason and inputs.is_generated(message):
        working = complaints.find_targets(lambda target: _assembles(inputs, message, target))
        if working and inputs.job.target not in working:
            opcode = next((each.mnemonic for each in read_asm(statement).instructions), statement)
            return complaints.lacking(opcode, location, inputs.job.target, working)
    if ambiguous := re.match(r"(Prototype doesn't match for '.*?') in", reason):
        reason = ambiguous[1]  # The rest names the inputs by number, and wrongly.
    is_malformed = message.severity == "fatal" and message.line
    kind = InputError if is_malformed and not inputs.is_generated(message) else CompileError
    reason = f"{reason}: {statement}" if statement else reason
    return kind(reason, location=location, cure=cure_for(reason))


def _assembles(inputs: AssemblerInputs, message: LogLine, target: Target) -> bool:
    """Whether the line of `message` is fine on `target`."""
    if target.sm < OLDEST_CUBIN_SM and target < inputs.job.target:
        return False
    ptx = ptx_text.with_version(ptx_text.with_target(inputs.texts[0], target), 90)
    try:
        again = assembling.attempt([ptx], target, inputs.job)
    except ToolchainError:
        return False
    return all(error.line != message.line for error in again.errors)


def cure_for(reason: str) -> str | None:
    return next((cure for words, cure in _CURES.items() if words in reason), None)
