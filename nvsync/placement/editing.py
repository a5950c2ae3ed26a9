"""Puts a plan's barriers into the modules of a compile."""

from __future__ import annotations

from collections.abc import Iterable

from nvsync.passes.effects import CLOBBER
from nvsync.passes.program import IrProgram
from nvsync.placement import messages
from nvsync.placement.plan import BarrierPlan

WARP_BARRIER = "llvm.nvvm.bar.warp.sync"
_CTA_BARRIER = "llvm.nvvm.barrier.cta.sync.aligned.all"
# What a function with a barrier in it must not be said to be, in any version of LLVM.
_DENIALS = (
    *("memory(", "nosync", "speculatable", "readnone", "readonly", "writeonly", "argmemonly"),
    "inaccessiblemem",
)


def denies_barriers(attribute: str) -> bool:
    return attribute.startswith(_DENIALS)


def place_in(program: IrProgram) -> str:
    """Returns a line for each memory that was left alone."""
    plan = BarrierPlan(program)
    errors, warnings = messages.diagnostics(plan)
    if errors:
        raise errors[0]
    program.warnings += warnings
    functions, calls = plan.synchronizing()
    for before, is_wide, _ in plan.additions:
        name, operand = (_CTA_BARRIER, plan.barrier_id) if is_wide else (WARP_BARRIER, -1)
        before.function.module.declare(f"declare void @{name}(i32)")
        before.insert_before(f"call void @{name}(i32 {operand})")
    for load in plan.pinned:
        load.insert_before(CLOBBER)
    for function in functions:
        if len(program.modules) > 1 and function.linkage.startswith("linkonce"):
            # The linker must keep this copy, and not another module's, which has no barrier.
            function.keywords[0] = function.linkage.replace("linkonce", "weak")
            function.note_header_edit()
        kept = _kept(function.attributes)
        if not function.is_kernel and "convergent" not in kept:
            kept.append("convergent")
        if kept != function.attributes:
            function.attributes[:] = kept
            function.note_header_edit()
    for call in calls:
        if any(map(denies_barriers, call.attributes)):
            call.rewrite_call(attributes=_kept(call.attributes))
    return "".join(
        f"{instruction.location}: note: {messages.left_alone(memory.name, what)}\n"
        for (memory, what), instruction in plan.left_alone.items()
    )


def _kept(attributes: Iterable[str]) -> list[str]:
    return [each for each in attributes if not denies_barriers(each)]
