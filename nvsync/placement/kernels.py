"""One kernel as a graph of steps, with a point wherever a barrier could go."""

from __future__ import annotations

import itertools
from functools import cached_property

from nvsync.ir import IrFunction, IrInstruction
from nvsync.passes.program import IrProgram
from nvsync.placement.algebra import Algebra
from nvsync.placement.block_sizes import threads_of
from nvsync.placement.conflicts import Conflicts
from nvsync.placement.effects import Effects
from nvsync.placement.inlining import FlowNode, KernelGraph
from nvsync.placement.memories import Variables
from nvsync.placement.rivals import AccessIndex
from nvsync.placement.steps import (
    IN_CTA,
    AccessStep,
    BarrierPoint,
    ExitStep,
    PathStep,
    narrow,
    onwards,
)
from nvsync.placement.terms import PRIVATE
from nvsync.placement.threads import BlockSizes
from nvsync.placement.values import Values


class KernelAnalysis:
    """`points` are shared with the other kernels, since they may call the same function."""

    def __init__(
        self,
        program: IrProgram,
        function: IrFunction,
        block: BlockSizes | None,
        variables: Variables,
        points: dict[tuple[IrInstruction, bool], BarrierPoint],
        prunes: bool,
    ) -> None:
        self.function = function
        self.graph = KernelGraph(program, function)
        self.threads = threads_of(self.graph, block)
        self.values = Values(self.graph, Algebra(self.threads), variables)
        self.effects = Effects(program, self.values, prunes)
        self.conflicts = Conflicts(self.values)
        self.steps: list[PathStep] = []
        self.in_node: dict[FlowNode, list[PathStep]] = {}
        self._points = points
        for node in self.graph.nodes:
            self._add_steps(node)
        self._link()
        self.accesses = [step for step in self.steps if isinstance(step, AccessStep)]
        self.index = AccessIndex(self.steps)
        for step in self.steps:
            if isinstance(step, ExitStep) and step.spread:
                narrow(onwards([step]), IN_CTA - step.spread)

    def spread(self, node: FlowNode) -> int:
        return self.values.guard(node).spread

    def _add_steps(self, node: FlowNode) -> None:
        steps: list[PathStep] = []
        reach = IN_CTA - self.spread(node)
        for instruction in node.instructions:
            made = self.effects.of(node, instruction)
            if instruction is node.ending or any(step.touches_shared for step in made):
                steps.append(PathStep(node, instruction))
                self._attach(steps[-1], BarrierPoint(instruction, reach))
            for step in made:
                if step.point:
                    step.point.is_plain &= reach == IN_CTA
                    self._attach(step, step.point)
            steps += made
        for step in steps:
            step.number = len(self.steps)
            self.steps.append(step)
        self.in_node[node] = steps

    def _attach(self, step: PathStep, seen: BarrierPoint) -> None:
        """A point can do only what it can in every call of its function."""
        if seen.exists and seen.instruction.asm and not seen.is_plain:
            step.point = seen  # One asm may hold several.
            self._points.setdefault((seen.instruction, True), seen).is_plain = False
        else:
            step.point = self._points.setdefault((seen.instruction, seen.exists), seen)
        step.point.most = step.point.reach = min(step.point.most, seen.most)
        step.point.is_plain &= seen.is_plain
        step.point.steps.append(step)

    def _link(self) -> None:
        for node, steps in self.in_node.items():
            for earlier, later in itertools.pairwise(steps):
                earlier.after.append((later, None))
                later.before.append((earlier, None))
            for successor in node.successors:
                first = self.in_node[successor][0]
                closes = successor.loop if successor.rank <= node.rank else None
                steps[-1].after.append((first, closes))
                first.before.append((steps[-1], closes))

    @cached_property
    def has_own_ordering(self) -> bool:
        """Whether a branch holds a barrier, or a loop that may wait for a flag."""
        for step in self.steps:
            if step.is_cta_barrier:
                if self.spread(step.node):
                    return True
            elif isinstance(step, AccessStep) and step.node.loop:
                is_strong = (
                    step.instruction.is_call or step.instruction.flags or step.instruction.orderings
                )
                ends = self.values.turns(step.node.loop)
                if is_strong and ends.spread and ends.alive.symbols & PRIVATE:
                    return True
        return False
