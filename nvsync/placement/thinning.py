"""Chooses the barriers: every site starts with one, and loses it unless a hazard would pass.

The dearest go first: those in deeper loops, and then the earliest, which leaves as few as a
straight run of code can have. A few local moves follow, none of which runs more barriers.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import groupby

from nvsync.placement.hazards import Hazard, Hazards
from nvsync.placement.inlining import CallFrame, Cycle, FlowNode
from nvsync.placement.kernels import onwards
from nvsync.placement.steps import IN_CTA, IN_WARP, NOWHERE, BarrierSite, PathStep


class Thinning:
    def __init__(self, kernels: Sequence[Hazards], sites: Iterable[BarrierSite]) -> None:
        self._kernels = kernels
        self._of: dict[CallFrame, Hazards] = {
            f: each for each in kernels for f in each.kernel.graph.frames
        }
        ordered = sorted(sites, key=_dearness)
        self.sites = [site for site in ordered if not site.exists and site.most]
        self._existing = [site for site in ordered if site.exists]
        self.reasons: dict[BarrierSite, Hazard] = {}

    def _lower(self, site: BarrierSite, reach: int, prunes: bool = False) -> bool:
        """Leaves the site with less than a barrier of that reach, if no hazard then passes it."""
        before, site.reach = site.reach, reach - 1
        for step in site.steps:
            hazards = self._of[step.node.frame]
            if hazard := hazards.through(step, reach, prunes):
                site.reach = before
                self.reasons[site] = hazards.nearest(step, hazard)
                if len(site.steps) > 1:
                    self._forget()
                return False
        return True

    def _forget(self) -> None:
        for hazards in self._kernels:
            hazards.forget()

    def _put(self, sites: Iterable[BarrierSite], reach: int) -> None:
        for site in sites:
            site.reach = reach
        self._forget()

    def run(self) -> None:
        wide = [site for site in self.sites if site.most == IN_CTA]
        for depth, sites in groupby(wide, _depth):
            loops: dict[Cycle | None, list[BarrierSite]] = {}
            for site in sites:
                self._lower(site, IN_CTA)
                if len(site.steps) == 1 and not site.steps[0].node.nesting:
                    loops.setdefault(site.steps[0].node.loop, []).append(site)
            for own in loops.values() if depth else ():
                self._rotate(own)
        self._sink(wide, IN_CTA)
        if not any(hazards.kernel.conflicts.found_in_warp for hazards in self._kernels):
            self._put((site for site in self.sites if site.reach == IN_WARP), NOWHERE)
            return
        for site in self.sites:
            if site.reach == IN_WARP:
                self._lower(site, IN_WARP)
        for site in self.sites:
            if site.reach == IN_WARP and site.most == IN_CTA:
                self._widen(site)
        self._sink(self.sites, IN_WARP)

    def _rotate(self, sites: list[BarrierSite]) -> None:
        """A loop is a circle, and a barrier at its end may do better further round."""
        kept = [site for site in sites if site.reach == IN_CTA]
        if len(kept) < 2 or kept[-1] is not sites[-1]:
            return
        reasons = {site: self.reasons[site] for site in kept}
        early = sites[: sites.index(kept[0])]
        self._put(early, IN_CTA)
        if self._lower(kept[-1], IN_CTA):
            for site in (*early, kept[0]):
                self._lower(site, IN_CTA)
        if sum(site.reach == IN_CTA for site in sites) >= len(kept):
            self._put(sites, IN_WARP)
            self._put(kept, IN_CTA)
            self.reasons |= reasons

    def _sink(self, sites: Sequence[BarrierSite], reach: int) -> None:
        """A barrier that only one arm of a branch needs goes into that arm."""
        pending = [site for site in sites if site.reach == reach and len(site.steps) == 1]
        for site in pending:
            for target in self._arms(site, reach):
                if self._move(site, target, reach):
                    pending.append(target)
                    break

    def _arms(self, site: BarrierSite, reach: int) -> Iterable[BarrierSite]:
        here, (first, second, *_) = site.steps[0].node, self.reasons[site]
        kernel = self._of[here.frame].kernel
        for access in (second, first):
            arm = _arm(access.node, here, self._of[here.frame])
            if not arm:
                continue
            steps = (
                kernel.in_node[arm] if access is second else _last_steps(arm, self._of[here.frame])
            )
            sites = [s.site for s in steps if s.site and not s.site.exists]
            target = sites[0 if access is second else -1]
            if target.reach < reach <= target.most and len(target.steps) == 1:
                yield target

    def _move(self, site: BarrierSite, target: BarrierSite, reach: int) -> bool:
        before, reason = target.reach, self.reasons[site]
        self._put([target], reach)
        if not self._lower(site, reach):
            self.reasons[site] = reason
            self._put([target], before)
            return False
        self.reasons[target] = reason
        return True

    def _widen(self, site: BarrierSite) -> None:
        """A CTA barrier that follows a warp barrier may be able to do the work of both here."""
        if len(site.steps) > 1:
            return
        leader = site.steps[0].node.leader
        after = onwards(site.steps, lambda step: not (step.site and step.site.reach))
        stops = [step for step in after if step.site and step.site.reach]
        if len(stops) != 1 or not (later := stops[0].site) or later.exists:
            return
        if later.reach == IN_CTA and len(later.steps) == 1 and stops[0].node.leader is leader:
            reason = self.reasons[site]
            if self._move(later, site, IN_CTA) and not self._lower(later, IN_WARP):
                self._put([later], IN_CTA)
                self._put([site], IN_WARP)
                self.reasons[later], self.reasons[site] = self.reasons[site], reason

    def prune(self) -> list[BarrierSite]:
        """Takes away the plain barriers that order nothing, and returns them."""
        pruned = []
        for site in self._existing:
            if site.is_plain and self._lower(site, IN_CTA, prunes=True):
                pruned.append(site)
        for site in pruned:
            if not self._lower(site, IN_WARP, prunes=True):
                self._put([site], IN_CTA)
        return [site for site in pruned if not site.reach]


def _depth(site: BarrierSite) -> int:
    return max(step.node.loop.depth if step.node.loop else 0 for step in site.steps)


def _dearness(site: BarrierSite) -> tuple[int, ...]:
    step = site.steps[0]
    calls = step.node.frame.depth if len(site.steps) > 1 else 0
    return -_depth(site), -calls, -step.node.nesting, step.number


def _arm(node: FlowNode, here: FlowNode, hazards: Hazards) -> FlowNode | None:
    """The start of the outermost arm that holds a node, of the branches at the level of `here`."""
    graph, found = hazards.kernel.graph, None
    while node.rank and (node.loop is not here.loop or node.nesting > here.nesting):
        if node.loop is here.loop:
            found = node.leader
        elif not node.loop or (here.loop and node.loop.header not in here.loop.blocks):
            return None
        else:
            node = node.loop.header
        node = graph.dominator(node.leader if node.loop is here.loop else node)
    return found if node.leader is here.leader else None


def _last_steps(arm: FlowNode, hazards: Hazards) -> list[PathStep]:
    kernel, last = hazards.kernel, arm
    for node in kernel.graph.nodes[arm.rank + 1 :]:
        if not kernel.graph.cfg.dominates(arm, node):
            break
        last = node if node.leader is arm else last
    return kernel.in_node[last]
