"""One kernel as a graph of steps, with a point wherever a barrier could go."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import cached_property

from nvsync.ir import IrFunction, IrInstruction
from nvsync.ir.cfg import closure
from nvsync.passes.program import IrProgram
from nvsync.placement.algebra import Algebra
from nvsync.placement.block_sizes import threads_of
from nvsync.placement.conflicts import Conflicts, kinds_conflict, may_overlap
from nvsync.placement.effects import Effects
from nvsync.placement.footprints import Footprint
from nvsync.placement.inlining import FlowNode, KernelGraph
from nvsync.placement.memories import MemoryObject, Variables
from nvsync.placement.steps import (
    IN_CTA,
    NOWHERE,
    ORDERED,
    AccessStep,
    BarrierPoint,
    ExitStep,
    PathStep,
)
from nvsync.placement.terms import PRIVATE
from nvsync.placement.threads import BlockSizes
from nvsync.placement.values import Values

_BUCKET_BITS = 7
_MOST_BUCKETS = 64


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
        self._index()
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
            is_last = instruction is node.instructions[-1]
            if is_last or (made and any(_is_placed_for(step) for step in made)):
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

    def _index(self) -> None:
        """Accesses that are alike share a bit, and each bit is filed under the bytes it touches."""
        bits: dict[Hashable, int] = {}
        self.by_bit: dict[int, AccessStep] = {}
        self._by_kind: dict[str, int] = {}
        self._by_bucket: dict[MemoryObject, dict[int | None, int]] = {}
        self._by_memory: dict[MemoryObject, int] = {}
        self._rivals: dict[int, int] = {}
        is_each_apart = any(type(step) not in (PathStep, AccessStep) for step in self.steps)
        for access in self.accesses:
            key = (access.kind, access.footprints, access.by_warp, access.node.loop)
            bit = access.bit = bits.setdefault(access if is_each_apart else key, 1 << len(bits))
            if self.by_bit.setdefault(bit, access) is not access:
                continue
            self._by_kind[access.kind] = self._by_kind.get(access.kind, 0) | bit
            for footprint in access.footprints:
                memory = footprint.memory
                self._by_memory[memory] = self._by_memory.get(memory, 0) | bit
                buckets = self._by_bucket.setdefault(memory, {})
                for bucket in _buckets(footprint) or [None]:
                    buckets[bucket] = buckets.get(bucket, 0) | bit

    def rivals(self, access: AccessStep) -> int:
        """The bits of the accesses that may conflict with it."""
        if access.bit not in self._rivals:
            near = -1 if access.kind == ORDERED else self._by_kind.get(ORDERED, 0)
            for footprint in access.footprints:
                memory = footprint.memory
                for other in self._by_memory if not memory.is_apart else self._overlapping:
                    near |= self._by_memory[other] * (
                        other is not memory and may_overlap(memory, other)
                    )
                buckets = self._by_bucket[memory]
                if own := _buckets(footprint):
                    for bucket in (*own, None):
                        near |= buckets.get(bucket, 0)
                else:
                    near |= self._by_memory[memory]
            kinds = (
                bits for kind, bits in self._by_kind.items() if kinds_conflict(kind, access.kind)
            )
            self._rivals[access.bit] = near & sum(kinds)
        return self._rivals[access.bit]

    @cached_property
    def _overlapping(self) -> list[MemoryObject]:
        return [memory for memory in self._by_memory if not memory.is_apart]

    @cached_property
    def has_own_ordering(self) -> bool:
        """Whether a branch holds a barrier, or a loop that may wait for a flag."""
        for step in self.steps:
            if step.point and step.point.exists and step.point.most == IN_CTA:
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

    @cached_property
    def shared_bits(self) -> int:
        """Of the accesses that barriers are placed for."""
        return sum(bit for bit, access in self.by_bit.items() if _is_placed_for(access))


def _is_placed_for(step: PathStep) -> bool:
    return isinstance(step, AccessStep) and any(f.memory.kind == "shared" for f in step.footprints)


def _buckets(footprint: Footprint) -> range:
    """Empty for one that is too wide to file."""
    if not (offset := footprint.offset):
        return range(0)
    first, last = offset.lo >> _BUCKET_BITS, offset.hi + footprint.size - 1 >> _BUCKET_BITS
    return range(first, last + 1) if last - first < _MOST_BUCKETS else range(0)


def onwards(
    steps: Iterable[PathStep], goes_on: Callable[[PathStep], bool] = lambda _: True
) -> set[PathStep]:
    """Those that can follow, up to and with the first on each way that does not go on."""
    first = [each for step in steps for each, _ in step.after]
    return closure(first, lambda step: [each for each, _ in step.after] if goes_on(step) else ())


def backwards(steps: Iterable[PathStep], goes_on: Callable[[PathStep], bool]) -> set[PathStep]:
    first = [each for step in steps for each, _ in step.before]
    return closure(first, lambda step: [each for each, _ in step.before] if goes_on(step) else ())


def narrow(steps: Iterable[PathStep], reach: int = NOWHERE) -> None:
    for point in filter(None, (step.point for step in steps)):
        point.is_plain = False
        if not point.exists:
            point.most = point.reach = min(point.most, reach)


def bits_of(mask: int) -> Iterator[int]:
    """From the highest down, which is from the latest access."""
    while mask:
        yield (bit := 1 << mask.bit_length() - 1)
        mask ^= bit
