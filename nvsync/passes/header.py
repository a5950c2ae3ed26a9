"""What a module says about its target: the triple, the data layout and `!nvsync.target`."""

from __future__ import annotations

import re
from collections.abc import Sequence

from nvsync.errors import TargetError
from nvsync.passes.outline import Outline, word
from nvsync.passes.program import Program, error
from nvsync.quoting import unquote
from nvsync.target import TARGET_METADATA, TARGETS, TRIPLE, Target

DATA_LAYOUT = "e-p6:32:32-i64:64-i128:128-i256:256-v16:16-v32:32-n16:32:64"
_SETTING = word("target", r'\s++(triple|datalayout)\s*+=\s*+("[^"]*+")')
_ACCEPTED_ARCHITECTURES = ("nvptx64", "", "unknown")  # llvmlite's default triple is all unknown


def set_triple_and_layout(program: Program, module: Outline) -> None:
    """The layout is always ours: code generation assumes it, whatever the optimiser was told."""
    missing = {"triple": TRIPLE, "datalayout": DATA_LAYOUT}
    wanted, place = dict(missing), 0
    header_end = module.functions[0].start if module.functions else len(module.code)
    for match in _SETTING.finditer(module.code, 0, header_end):
        key, value = match[1], module.name_at(*match.span(2))
        if key == "triple" and value.partition("-")[0] not in _ACCEPTED_ARCHITECTURES:
            message = f"the module was made for {value!r}, not for a 64-bit NVIDIA GPU"
            cure = f"generate the IR for {TRIPLE}, or leave its triple empty"
            raise error(module, match.start(), message, cure, TargetError)
        if value != wanted[key]:
            _warn_of_short_pointers(program, module, value)
            module.replace(*match.span(2), f'"{wanted[key]}"')
        missing.pop(key, None)
        place = match.end()
    # LLVM reads these only at the top, and a line of their own would renumber all others.
    for key, value in missing.items():
        module.insert(place, f' target {key} = "{value}" ')


def _warn_of_short_pointers(program: Program, module: Outline, layout: str) -> None:
    """Triton's layout has them too, but keeps them in registers, where the width does no harm."""
    for space in re.findall(r"-p([3457]):32\b", layout):
        pointer = rf"(?:ptr|[^,*]*?) addrspace\({space}\)\*?+"
        for keyword, rest in (("load", ","), ("store", r" [^,*]++,")):
            access = word(keyword, rf" (?:volatile )?(?=[^,]{{,200}}?,){pointer}{rest}")
            if match := access.search(module.code):
                message = f"addrspace({space}) pointers take 8 bytes, not the 4 of the data layout"
                cure = "generate the IR without short pointers, or store offsets as i32"
                program.warn(module, match.start(), message, cure)
                return


def check_stored_target(program: Program) -> None:
    stored = stored_targets(program.modules)
    for target, module in stored.items():
        if not target.runs_on(program.target):
            message = f"the module was built for {target}, which does not run on {program.target}"
            cure = f"compile for {target}, or build the module with set_target({program.target})"
            raise error(module, _offset(module), message, cure, TargetError)


def stored_targets(modules: Sequence[Outline]) -> dict[Target, Outline]:
    """Each stored architecture, oldest first, with a module that has it.

    Targets conflict when no architecture runs them all.
    """
    stored: dict[Target, Outline] = {}
    for module in modules:
        for items in module.tuples(TARGET_METADATA):
            if items and (arch := unquote(items[0])):
                stored.setdefault(_parse(arch, module), module)
    stored = dict(sorted(stored.items()))
    for target, module in stored.items():
        newest, other = next(reversed(stored.items()))
        if not target.runs_on(newest):
            message = f"conflicting targets: {target} here, and {newest} in {other.name}"
            cure = "build all the modules that are linked for one target"
            raise error(module, _offset(module), message, cure, TargetError)
    return stored


def _parse(arch: str, module: Outline) -> Target:
    if arch not in TARGETS:
        message, cure = f"unknown stored target {arch!r}", f"use one of {', '.join(TARGETS)}"
        raise error(module, _offset(module), message, cure, TargetError)
    return TARGETS[arch]


def _offset(module: Outline) -> int:
    return module.code.index(f"!{TARGET_METADATA}")
