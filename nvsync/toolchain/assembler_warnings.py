"""Warnings about PTX that assembles: the assembler's notes, and what it overlooks."""

from __future__ import annotations

import re
from collections.abc import Iterator

from nvsync.errors import NvsyncWarning
from nvsync.toolchain.assembler_errors import WHOLE_PROGRAM, cure_for
from nvsync.toolchain.assembler_inputs import AssemblerInputs
from nvsync.toolchain.assembling import INSTALL_PTXAS, SETMAXNREG, Attempt, LogLine


def warnings(inputs: AssemblerInputs, attempt: Attempt) -> list[NvsyncWarning]:
    notes = attempt.notes
    found = (_warning(inputs, note, notes) for note in notes)
    return list({str(warning): warning for warning in found}.values())


def starved_requests(inputs: AssemblerInputs) -> Iterator[NvsyncWarning]:
    for index, text in enumerate(inputs.texts):
        if "setmaxnreg.inc" not in text:
            continue
        from nvsync.toolchain.register_pool import starved_in

        if (module := inputs.module(index)) and any(starved_in(module)):
            module = inputs.module(index, with_lines=True) or module
            for kernel, request, message in starved_in(module):
                cure = "ask for fewer, or let the other warpgroups give up more with .dec"
                location = inputs.place(index, kernel, request)
                yield NvsyncWarning(message, location=location, cure=cure)


def _warning(inputs: AssemblerInputs, note: LogLine, notes: list[LogLine]) -> NvsyncWarning:
    if warning := _serialized(inputs, note):
        return warning
    if "setmaxnreg" not in note.text:
        location = inputs.locate(note, notes, lambda again: again.notes)
        return NvsyncWarning(f"assembler: {note.text}", location=location)
    use = inputs.unit and inputs.unit.setmaxnreg
    location = use.location if use else inputs.find(SETMAXNREG.pattern)[0]
    if "across compilation units" not in note.text:
        return NvsyncWarning(f"assembler: {note.text}", location=location, cure=cure_for(note.text))
    cure = f"{INSTALL_PTXAS}, and such a module is assembled whole, by ptxas"
    if len(inputs.texts) > 1:
        cure += f". {WHOLE_PROGRAM}"
    return NvsyncWarning(
        "setmaxnreg was DROPPED from the machine code: nvJitLink cannot assemble it, so every "
        "warp keeps the registers that it starts with",
        location=location,
        cure=cure,
    )


def _serialized(inputs: AssemblerInputs, note: LogLine) -> NvsyncWarning | None:
    from nvsync.toolchain.wgmma_notes import explain, is_about_products

    name = re.search(r"function '(.+?)'", note.text)
    if not (name and is_about_products(note.text)):
        return None
    for index in range(len(inputs.texts)):
        module = inputs.module(index, with_lines=True)
        if module and (function := module.functions.get(name[1])):
            instruction, cure = explain(note.text, function)
            if instruction:
                text = " ".join(re.sub(r" in (?:around )?line \d+", "", note.text).split())
                location = inputs.place(index, function, instruction)
                return NvsyncWarning(f"assembler: {text}", location=location, cure=cure)
    return None
