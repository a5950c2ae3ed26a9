"""Chooses the barriers: every point starts with one, and loses it unless a hazard would pass.

The dearest go first: those in deeper loops, and then the earliest, which leaves as few as a
straight run of code can have. A few local moves follow, none of which runs more barriers.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import groupby

from nvsync.placement.hazards import Hazard, Hazards
from nvsync.placement.inlining import CallFrame, FlowLoop, FlowNode, KernelGraph
from nvsync.placement.steps import IN_CTA, IN_WARP, NOWHERE, BarrierPoint, onwards


class Thinning:
    def __init__(self, kernels: Sequence[Hazards], points: Iterable[BarrierPoint]) -> None:
        self._kernels = kernels
        self._hazards: dict[CallFrame, Hazards] = {
            f: each for each in kernels for f in each.kernel.graph.frames
        }
        ordered = sorted(points, key=_dearness)
        self.points = [point for point in ordered if not point.exists and point.most]
        self._existing = [point for point in ordered if point.exists]
        self.reasons: dict[BarrierPoint, Hazard] = {}

    def _lower(self, point: BarrierPoint, reach: int, prunes: bool = False) -> bool:
        """Leaves the point with less than a barrier of that reach, if no hazard then passes it."""
        before, point.reach = point.reach, reach - 1
        for step in point.steps:
            hazards = self._hazards[step.node.frame]
            if hazard := hazards.through(step, reach, prunes):
                point.reach = before
                self.reasons[point] = hazards.nearest(step, hazard)
                if len(point.steps) > 1:
                    self._forget()
                return False
        return True

    def _forget(self) -> None:
        for hazards in self._kernels:
            hazards.forget()

    def _put(self, points: Iterable[BarrierPoint], reach: int) -> None:
        for point in points:
            point.reach = reach
        self._forget()

    def run(self) -> None:
        wide = [point for point in self.points if point.most == IN_CTA]
        for depth, points in groupby(wide, _depth):
            loops: dict[FlowLoop | None, list[BarrierPoint]] = {}
            for point in points:
                self._lower(point, IN_CTA)
                if len(point.steps) == 1 and not point.steps[0].node.nesting:
                    loops.setdefault(point.steps[0].node.loop, []).append(point)
            for own in loops.values() if depth else ():
                self._rotate(own)
        self._sink(wide, IN_CTA)
        if not any(hazards.kernel.conflicts.found_in_warp for hazards in self._kernels):
            self._put((point for point in self.points if point.reach == IN_WARP), NOWHERE)
            return
        for point in self.points:
            if point.reach == IN_WARP:
                self._lower(point, IN_WARP)
        for point in self.points:
            if point.reach == IN_WARP and point.most == IN_CTA:
                self._widen(point)
        self._sink(self.points, IN_WARP)

    def _rotate(self, points: list[BarrierPoint]) -> None:
        """A loop is a circle, and a barrier at its end may do better further round."""
        kept = [point for point in points if point.reach == IN_CTA]
        if len(kept) < 2 or kept[-1] is not points[-1]:
            return
        reasons = {point: self.reasons[point] for point in kept}
        early = points[: points.index(kept[0])]
        self._put(early, IN_CTA)
        if self._lower(kept[-1], IN_CTA):
            for point in (*early, kept[0]):
                self._lower(point, IN_CTA)
        if sum(point.reach == IN_CTA for point in points) >= len(kept):
            self._put(points, IN_WARP)
            self._put(kept, IN_CTA)
            self.reasons |= reasons

    def _sink(self, points: Sequence[BarrierPoint], reach: int) -> None:
        """A barrier that only one arm of a branch needs goes into that arm."""
        pending = [point for point in points if point.reach == reach and len(point.steps) == 1]
        for point in pending:
            for target in self._arms(point, reach):
                if self._move(point, target, reach):
                    pending.append(target)
                    break

    def _arms(self, point: BarrierPoint, reach: int) -> Iterable[BarrierPoint]:
        here, (first, second, *_) = point.steps[0].node, self.reasons[point]
        kernel = self._hazards[here.frame].kernel
        for access in (second, first):
            if not (arm := _arm(kernel.graph, access.node, here)):
                continue
            steps = kernel.in_node[arm if access is second else _end_of_arm(kernel.graph, arm)]
            points = [s.point for s in steps if s.point and not s.point.exists]
            target = points[0 if access is second else -1]
            if target.reach < reach <= target.most and len(target.steps) == 1:
                yield target

    def _move(self, point: BarrierPoint, target: BarrierPoint, reach: int) -> bool:
        before, reason = target.reach, self.reasons[point]
        self._put([target], reach)
        if not self._lower(point, reach):
            self.reasons[point] = reason
            self._put([target], before)
            return False
        self.reasons[target] = reason
        return True

    def _widen(self, point: BarrierPoint) -> None:
        """A CTA barrier that follows a warp barrier may be able to do the work of both here."""
        if len(point.steps) > 1:
            return
        leader = point.steps[0].node.leader
        after = onwards(point.steps, lambda step: not (step.point and step.point.reach))
        stops = [step for step in after if step.point and step.point.reach]
        if len(stops) != 1 or not (later := stops[0].point) or later.exists:
            return
        if later.reach == IN_CTA and len(later.steps) == 1 and stops[0].node.leader is leader:
            reason = self.reasons[point]
            if self._move(later, point, IN_CTA) and not self._lower(later, IN_WARP):
                self._put([later], IN_CTA)
                self._put([point], IN_WARP)
                self.reasons[later], self.reasons[point] = self.reasons[point], reason

    def prune(self) -> list[BarrierPoint]:
        """Takes away the plain barriers that order nothing, and returns them."""
        pruned = []
        for point in self._existing:
            if point.is_plain and self._lower(point, IN_CTA, prunes=True):
                pruned.append(point)
        for point in pruned:
            if not self._lower(point, IN_WARP, prunes=True):
                self._put([point], IN_CTA)
        return [point for point in pruned if not point.reach]


def _depth(point: BarrierPoint) -> int:
    return max(step.node.loop.depth if step.node.loop else 0 for step in point.steps)


def _dearness(point: BarrierPoint) -> tuple[int, ...]:
    step = point.steps[0]
    calls = step.node.frame.depth if len(point.steps) > 1 else 0
    return -_depth(point), -calls, -step.node.nesting, step.number


def _arm(graph: KernelGraph, node: FlowNode, here: FlowNode) -> FlowNode | None:
    """The start of the outermost arm that holds a node, of the branches at the level of `here`."""
    found = None
    while node.rank and (node.loop is not here.loop or node.nesting > here.nesting):
        if node.loop is here.loop:
            found = node.leader
        elif not node.loop or (here.loop and node.loop.header not in here.loop.blocks):
            return None
        else:
            node = node.loop.header
        node = graph.dominator(node.leader if node.loop is here.loop else node)
    return found if node.leader is here.leader else None


def _end_of_arm(graph: KernelGraph, arm: FlowNode) -> FlowNode:
    last = arm
    for node in graph.nodes[arm.rank + 1 :]:
        if not graph.cfg.dominates(arm, node):
            break
        last = node if node.leader is arm else last
    return last
