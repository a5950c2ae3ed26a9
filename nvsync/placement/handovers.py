"""What a kernel orders by itself, with mbarriers, named barriers and the like."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

from nvsync.ir.cfg import closure
from nvsync.placement.conflicts import may_overlap
from nvsync.placement.footprints import Footprint
from nvsync.placement.kernels import KernelAnalysis
from nvsync.placement.steps import (
    IN_CTA,
    AccessStep,
    Handover,
    PathStep,
    backwards,
    narrow,
    onwards,
)


class Handovers:
    def __init__(self, kernel: KernelAnalysis) -> None:
        self._all = [step for step in kernel.steps if isinstance(step, Handover)]
        self._spread = kernel.spread
        self._signals = cache(self._find_signals)
        self._unguarded = cache(self._find_unguarded)
        self._forbid_deadlocks()

    def _forbid_deadlocks(self) -> None:
        """Threads that wait for a later branch would never come to a barrier between the two."""
        partial = [each for each in self._all if each.guard.spread and each.channel != "warp"]
        for wait in (each for each in partial if each.waits):
            signals = [
                each
                for each in partial
                if each.signals and each.guard is not wait.guard and _pair(each, wait)
            ]
            narrow(_between(wait, signals), IN_CTA - wait.guard.spread)

    def _find_signals(self, access: AccessStep) -> list[Handover]:
        after = onwards([access], _is_open)
        return [each for each in self._all if each.signals and each in after]

    def _find_unguarded(self, access: AccessStep) -> tuple[set[PathStep], list[Handover]]:
        signals = self._signals(access)
        waits = [
            wait
            for wait in self._all
            if wait.waits and wait.channel != "warp" and any(_pair(each, wait) for each in signals)
        ]
        return onwards([access], lambda step: _is_open(step) and step not in waits), waits

    def ordering_wait(self, a: AccessStep, b: AccessStep, is_carried: bool) -> Handover | None:
        """A wait for what follows `a`, if there is such a one on every way to `b`.

        Where threads have roles, no one thread goes from `a` to `b`, so any way will do.
        """
        if not (self._all and self._signals(a)):
            return None
        if self._spread(a.node) and self._spread(b.node):
            wait = self.possible_wait(a, b, is_carried)
            if wait and wait.guard.spread and wait.channel != "warp":
                return wait
        unguarded, waits = self._unguarded(a)
        return None if b in unguarded else next((each for each in waits if each in unguarded), None)

    def possible_wait(self, a: AccessStep, b: AccessStep, is_carried: bool) -> Handover | None:
        """A wait that may be what orders them. Over turns, one handover can lead to another."""
        if not (self._all and (signals := self._signals(a))):
            return None
        before = backwards([b], _is_open)
        waits = [each for each in self._all if each.waits and each in before]
        paired = [wait for wait in waits if any(_pair(each, wait) for each in signals)]
        return next(iter(paired or waits * is_carried), None)


def _between(start: PathStep, ends: Sequence[PathStep]) -> set[PathStep]:
    """Within one turn of every loop, and with no barrier on the way."""
    after = closure([start], lambda s: [n for n, loop in s.after if not loop and _is_open(n)])
    late = after.intersection(ends)
    return closure(late, lambda s: [n for n, loop in s.before if not loop and n in after])


def _is_open(step: PathStep) -> bool:
    return not step.is_cta_barrier


def _pair(signal: Handover, wait: Handover) -> bool:
    a, b = signal.channel, wait.channel
    if isinstance(a, tuple) and isinstance(b, tuple):
        return any(_may_be_one(x, y) for x in a for y in b)
    return signal.what == wait.what and (a == b or None in (a, b))


def _may_be_one(a: Footprint, b: Footprint) -> bool:
    if "remote" in (a.memory.kind, b.memory.kind):
        return True
    if a.memory is b.memory and a.offset and b.offset:
        return a.offset.lo <= b.offset.hi and b.offset.lo <= a.offset.hi
    return may_overlap(a.memory, b.memory)
