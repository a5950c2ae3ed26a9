"""Where a program needs barriers, and what stands in the way."""

from __future__ import annotations

from typing import NamedTuple

from nvsync.ir import IrFunction, IrInstruction
from nvsync.ir.cfg import closure
from nvsync.passes.effects import CLOBBER
from nvsync.passes.program import IrProgram
from nvsync.placement.conflicts import may_overlap
from nvsync.placement.effects import BARRIER_IDS
from nvsync.placement.hazards import Hazard, Hazards
from nvsync.placement.kernels import KernelAnalysis
from nvsync.placement.memories import ANY_SHARED, MemoryObject, Variables
from nvsync.placement.steps import IN_CTA, AccessStep, BarrierPoint, narrow
from nvsync.placement.thinning import Thinning
from nvsync.placement.threads import BlockSizes
from nvsync.placement.unmendable import Unmendable, find_unmendable


class Addition(NamedTuple):
    before: IrInstruction
    is_wide: bool  # for the CTA, or else for each warp
    hazard: Hazard


class BarrierPlan:
    """The whole analysis runs as it is made. It changes no module."""

    def __init__(
        self, program: IrProgram, block: BlockSizes | None = None, prunes: bool = False
    ) -> None:
        self.additions: list[Addition] = []
        self.removals: list[IrInstruction] = []
        self.pinned: list[IrInstruction] = []  # loads that must stay in their branches
        self.unmendable: list[Unmendable] = []
        self.left_alone: dict[tuple[MemoryObject, str], IrInstruction] = {}  # with what guards it
        self._program = program
        points: dict[tuple[IrInstruction, bool], BarrierPoint] = {}
        variables = Variables(program)
        self.kernels = [
            KernelAnalysis(program, function, block, variables, points, prunes)
            for function in program.definitions
            if function.is_kernel
        ]
        self.barrier_id = self._free_barrier_id()
        self._close_unseen_callees()
        hazards = [Hazards(kernel) for kernel in self.kernels]
        for each in hazards:
            self.left_alone |= each.kernel.effects.left_alone
            self.unmendable += find_unmendable(each)
        thinning = Thinning(hazards, points.values())
        thinning.run()
        for each in hazards:
            for first, second, wait in each.guarded:
                self.left_alone.setdefault((memory_of(first, second), wait.what), wait.instruction)
        self.additions = [
            Addition(point.instruction, point.reach == IN_CTA, thinning.reasons[point])
            for point in thinning.points
            if point.reach
        ]
        if prunes:
            self._protect_from_pruning()
            self.removals = [point.instruction for point in thinning.prune()]
        pinned = (
            access.instruction
            for each in hazards
            for access in each.kernel.accesses
            if _may_be_moved(access) and each.would_race_if_speculated(access)
        )
        self.pinned = list(dict.fromkeys(pinned))

    def _close_unseen_callees(self) -> None:
        """Nothing says which threads make a call that was not expanded, or that leads to a trap."""
        program, frames = self._program, (f for each in self.kernels for f in each.graph.frames)
        roots = [frame.function for frame in frames if frame.caller and frame.caller.rank < 0]
        calls = [call for kernel in self.kernels for call in kernel.effects.unseen]
        for call in calls:
            if callee := program.callee(call):
                roots.append(callee)
            elif not call.callee:
                roots += [each for each in program.definitions if not each.is_kernel]
        if closed := closure(roots, self._program.callees):
            for kernel in self.kernels:
                narrow(step for step in kernel.steps if step.node.frame.function in closed)

    def _free_barrier_id(self) -> int:
        """A barrier cannot count all threads and some of them at once."""
        taken = {number for kernel in self.kernels for number in kernel.effects.counted_ids}
        free = [each for each in BARRIER_IDS if each not in taken]
        return free[-1] if free and 0 in taken else 0

    def _protect_from_pruning(self) -> None:
        """A barrier in a branch may pair with any other, and an unknown caller may need any."""
        seen = {function for kernel in self.kernels for function in kernel.graph.functions}
        outside = closure(set(self._program.definitions) - seen, self._program.callees)
        for kernel in self.kernels:
            barriers = [s for s in kernel.steps if s.is_cta_barrier]
            is_irregular = any(kernel.spread(step.node) for step in barriers)
            for step in barriers:
                if step.point and (is_irregular or step.node.frame.function in outside):
                    step.point.is_plain = False

    def synchronizing(self) -> tuple[list[IrFunction], list[IrInstruction]]:
        """The functions that gain a barrier, themselves or further down, and the calls to them."""
        functions = dict.fromkeys(addition.before.function for addition in self.additions)
        calls: dict[IrInstruction, None] = {}
        for kernel in self.kernels:
            for frame in reversed(kernel.graph.frames):
                if frame.caller and frame.function in functions:
                    functions[frame.caller.frame.function] = None
                    calls[frame.caller.ending] = None
        return list(functions), list(calls)


def _may_be_moved(access: AccessStep) -> bool:
    load = access.instruction
    if load.opcode != "load" or load.flags or not any(f.guard.spread for f in access.footprints):
        return False
    instructions = load.block.instructions
    return not instructions[instructions.index(load) - 1].text.startswith(CLOBBER)


def memory_of(first: AccessStep, second: AccessStep) -> MemoryObject:
    """The one that a message names."""
    pairs = ((a.memory, b.memory) for a in first.footprints for b in second.footprints)
    met = (m for a, b in pairs if may_overlap(a, b) for m in (a, b) if m.kind == "shared")
    return next((memory for memory in met if memory.is_apart), ANY_SHARED)
