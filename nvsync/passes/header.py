"""What a module says about its target: the data layout and `!nvsync.target`."""

from __future__ import annotations

from collections.abc import Sequence

from nvsync.errors import TargetError
from nvsync.ir import IrModule, unquote
from nvsync.passes.program import IrProgram
from nvsync.target import TARGET_METADATA, TARGETS, Target

_STORED = f"!{TARGET_METADATA}"


def check_short_pointers(program: IrProgram, module: IrModule, layout: str) -> None:
    """Triton's layout has them too, but keeps them in registers, where the width does no harm."""
    short = [space for space in (3, 4, 5, 7) if f"-p{space}:32" in layout]
    for function in module.definitions if short else ():
        for each in function.instructions:
            # Only a line with two pointers needs parsing.
            if each.opcode in ("load", "store") and each.text.count("ptr ") > 1:
                assert each.element_type
                if (space := each.element_type.space) in short:
                    message = (
                        f"addrspace({space}) pointers take 8 bytes, not the 4 of the data layout"
                    )
                    cure = "generate the IR without short pointers, or store offsets as i32"
                    program.warn(each, message, cure)
                    return


def check_stored_target(program: IrProgram) -> None:
    for target, module in stored_targets(program.modules).items():
        if not target.runs_on(program.target):
            message = f"the module was built for {target}, which does not run on {program.target}"
            cure = f"compile for {target}, or build the module with set_target({program.target})"
            raise _error(module, message, cure)


def stored_targets(modules: Sequence[IrModule]) -> dict[Target, IrModule]:
    """Each stored architecture, oldest first, with a module that has it.

    Targets conflict when no architecture runs them all.
    """
    stored: dict[Target, IrModule] = {}
    for module in modules:
        for items in map(module.node, module.node(_STORED)):
            if items and (arch := unquote(items[0])):
                stored.setdefault(_parse(arch, module), module)
    stored = dict(sorted(stored.items()))
    for target, module in stored.items():
        newest, other = next(reversed(stored.items()))
        if not target.runs_on(newest):
            message = f"conflicting targets: {target} here, and {newest} in {other.name}"
            raise _error(module, message, "build all the modules that are linked for one target")
    return stored


def _parse(arch: str, module: IrModule) -> Target:
    if arch not in TARGETS:
        raise _error(module, f"unknown stored target {arch!r}", f"use one of {', '.join(TARGETS)}")
    return TARGETS[arch]


def _error(module: IrModule, message: str, cure: str) -> TargetError:
    return TargetError(message, location=module.origin.of_word(_STORED), cure=cure)
