"""Pairs of conflicting accesses that no barrier separates."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from itertools import permutations, product
from typing import NamedTuple, TypeAlias

from nvsync.ir.cfg import closure
from nvsync.placement.conflicts import ANY_TURN, STRAIGHT, Way
from nvsync.placement.handovers import Handovers
from nvsync.placement.inlining import FlowNode
from nvsync.placement.kernels import KernelAnalysis
from nvsync.placement.steps import IN_CTA, IN_WARP, AccessStep, Handover, PathStep

AccessesByWay: TypeAlias = dict[Way, int]  # the bits of accesses, by the way to them


class Hazard(NamedTuple):
    first: AccessStep
    second: AccessStep
    way: Way
    reach: int


class Hazards:
    """The barriers are those that the points have at the moment."""

    def __init__(self, kernel: KernelAnalysis) -> None:
        self.kernel = kernel
        self.handovers = Handovers(kernel)
        self.guarded: list[tuple[AccessStep, AccessStep, Handover]] = []  # ordered by that wait
        # What was found before each step, so that a long run with no barrier is walked once.
        self._sources: dict[PathStep, AccessesByWay] = {}
        self._reach = IN_CTA  # of the barriers at which those walks stopped

    def forget(self) -> None:
        """Call it after a barrier is put back."""
        self._sources.clear()

    def _walk(self, start: PathStep, reach: int, forwards: bool) -> AccessesByWay:
        """The accesses before or after a step, up to the barriers that reach so far."""
        if reach != self._reach:
            self._reach = reach
            self._sources.clear()
        found: AccessesByWay = {}
        around, known = start.node.loop, self._sources
        seen, pending = set(), [(start, STRAIGHT)]
        while pending:
            step, way = pending.pop()
            for other, loop in step.after if forwards else step.before:
                further = way
                if loop:
                    is_around = around is not None and around.header in loop.blocks
                    further = way.then(Way(loop, 1) if is_around else ANY_TURN)
                if (other, further) in seen or (other.point and other.point.reach >= reach):
                    continue
                seen.add((other, further))
                if other.bit:
                    found[further] = found.get(further, 0) | other.bit
                if other in known:
                    if forwards:
                        known.clear()
                    elif further is STRAIGHT and other.node.loop is around:
                        for each, bits in known[other].items():
                            found[each] = found.get(each, 0) | bits
                        continue
                pending.append((other, further))
        return found

    def _between(
        self, sources: AccessesByWay, sinks: AccessesByWay, reach: int, among: int
    ) -> Iterator[Hazard]:
        kernel = self.kernel
        for onward, bits in sinks.items():
            for second in kernel.index.accesses(bits & among):
                rivals = kernel.index.rivals(second) & among
                ways: AccessesByWay = {}
                for earlier, candidates in sources.items():
                    if candidates & rivals:
                        way = earlier.then(onward)
                        ways[way] = ways.get(way, 0) | candidates & rivals
                for way, candidates in ways.items():
                    if not way.has_others:  # The same question is asked for any turn.
                        candidates &= ~ways.get(way._replace(has_others=True), 0)
                    for first in kernel.index.accesses(candidates):
                        if (found := kernel.conflicts.reach(first, second, way)) >= reach:
                            yield Hazard(first, second, way, found)

    def through(self, step: PathStep, reach: int, prunes: bool = False) -> Hazard | None:
        """One that passes a step whose barrier has just been taken away."""
        sinks = self._walk(step, reach, forwards=True)
        if not sinks:
            return None
        sources = self._walk(step, reach, forwards=False)
        among = -1 if prunes else self.kernel.index.shared
        for hazard in self._between(sources, sinks, reach, among):
            wait = not prunes and self.handovers.ordering_wait(*hazard[:2], bool(hazard.way.loop))
            if not wait:
                return hazard
            self.guarded.append((hazard.first, hazard.second, wait))
        self._sources[step] = sources
        return None

    def would_race_if_speculated(self, load: AccessStep) -> bool:
        """LLVM may move a load out of its branch. That does no harm, but a checker sees a race."""
        kernel, rivals = self.kernel, self.kernel.index.rivals(load)
        if not (rivals and (widened := kernel.conflicts.speculated(load))):
            return False
        for reach, forwards in product((IN_CTA, IN_WARP), (False, True)):
            for way, bits in self._walk(load, reach, forwards).items():
                for other in kernel.index.accesses(bits & rivals & kernel.index.shared):
                    as_written, moved = (
                        kernel.conflicts.reach(each, other, way)
                        if forwards
                        else kernel.conflicts.reach(other, each, way)
                        for each in (load, widened)
                    )
                    if moved >= reach > as_written:
                        return True
        return False

    def nearest(self, step: PathStep, hazard: Hazard) -> Hazard:
        """The same with the accesses that are closest to the step, of all that are alike."""
        first, second = (
            _nearest(step, access, forwards)
            for access, forwards in ((hazard.first, False), (hazard.second, True))
        )
        return hazard._replace(first=first, second=second)

    def despite_barriers(self) -> Iterator[Hazard]:
        """Those that stay while every point has the widest barrier that it can have."""
        kernel = self.kernel
        exposed = [each for each in kernel.accesses if each.touches_shared]
        for reach in (IN_CTA, IN_WARP):
            for access in exposed:
                (before, _), *others = access.before
                if others or not before.point or before.point.reach < reach:
                    sources = self._walk(access, reach, forwards=False)
                    sinks = {STRAIGHT: access.bit}
                    for hazard in self._between(sources, sinks, reach, kernel.index.shared):
                        first = _nearest(access, hazard.first, forwards=False)
                        if hazard.reach == reach:
                            yield hazard._replace(first=first, second=access)
                    if not others and before.point:
                        self._sources[before] = sources
            if not kernel.conflicts.found_in_warp:
                break
        self.forget()

    def between_branches(self) -> Iterator[Hazard]:
        """Those of threads that went different ways, which nothing orders."""
        kernel = self.kernel
        for node in kernel.graph.nodes:
            if len(node.successors) < 2:
                continue
            join = kernel.graph.cfg.post_dominator(node)
            arms = [each for each in node.successors if each is not join]
            if len(arms) < 2 or not any(kernel.values.branch(node, arm).spread for arm in arms):
                continue
            reached = [
                self._accesses_from(arm, join) if arm.rank > node.rank else [] for arm in arms
            ]
            for firsts, seconds in permutations(reached, 2):
                yield from self._unordered(firsts, seconds, join)

    def _accesses_from(self, start: FlowNode, join: FlowNode | None) -> list[AccessStep]:
        nodes = sorted(_forward_from(start, join), key=lambda node: node.rank)
        steps = (step for node in nodes for step in self.kernel.in_node[node])
        return [s for s in steps if isinstance(s, AccessStep) and s.touches_shared]

    def _unordered(
        self, firsts: list[AccessStep], seconds: list[AccessStep], join: FlowNode | None
    ) -> Iterator[Hazard]:
        kernel, bits = self.kernel, sum({each.bit for each in seconds})
        for first in firsts:
            if rivals := kernel.index.rivals(first) & bits:
                follows = _forward_from(first.node, join)
                later = (each for each in seconds if each.number > first.number)
                for second in (s for s in later if s.bit & rivals and s.node not in follows):
                    if reach := kernel.conflicts.reach(first, second, ANY_TURN):
                        yield Hazard(first, second, ANY_TURN, reach)


def _forward_from(start: FlowNode, end: FlowNode | None) -> set[FlowNode]:
    return closure([start], lambda a: [b for b in a.successors if b.rank > a.rank and b is not end])


def _nearest(start: PathStep, like: AccessStep, forwards: bool) -> AccessStep:
    seen, pending = set(), deque([start])
    while pending:
        step = pending.popleft()
        for other, _ in step.after if forwards else step.before:
            if other.bit == like.bit and isinstance(other, AccessStep):
                return other
            if other not in seen and not (other.point and other.point.reach == IN_CTA):
                seen.add(other)
                pending.append(other)
    return like
