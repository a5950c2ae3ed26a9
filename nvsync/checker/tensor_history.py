"""Checks tensor memory: each access against those before it, and against the allocations.

An access must be complete, and known to be. That takes tcgen05's two fences only where the threads
synchronize with no release and acquire.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from operator import or_

from nvsync.checker import clocks, tensor_messages
from nvsync.checker.clocks import (
    EXECUTED,
    NARROW,
    NOTHING,
    SHUFFLED,
    VISIBLE,
    Clock,
    Node,
    Partition,
)
from nvsync.checker.ordering import Order, Step, reached
from nvsync.checker.outcome import RunOutcome
from nvsync.checker.tensor_messages import TensorUse
from nvsync.ptx.effects import TCGEN05
from nvsync.simulator.events import TensorAccess, TensorCells, TensorOrder
from nvsync.simulator.forking import Forked
from nvsync.simulator.lanes import whole
from nvsync.simulator.problems import Problem

_BY_COMMIT = ("mma", "cp", "cp.4x256b", "shift")


@dataclass(eq=False)
class _PastUse(Forked):
    """`columns` are those in which no later write has taken its place."""

    use: TensorUse
    columns: int
    waited: int = 0  # the stamp of the wait for a load or a store
    fenced: int = 0  # and of the next fence before a synchronization, once it has been waited for


class TensorHistory(Forked):
    """That of one cluster."""

    def __init__(self, order: Order, outcome: RunOutcome) -> None:
        self._order, self._outcome = order, outcome
        self._entries: list[list[_PastUse]] = [[] for _ in range(order.ranks)]  # the oldest first
        self._allocations: list[list[TensorUse]] = [[] for _ in range(order.ranks)]
        self._last_allocation: dict[int, TensorUse] = {}
        # What each thread knew at its last fence after a synchronization.
        self._at_fence = [Partition((-1, NOTHING)) for _ in range(order.ranks)]

    def access(self, step: Step, event: TensorAccess) -> None:
        if event.kind == "relinquish":
            last = self._last_allocation.get(step.rank)
            if last and not self._is_past(last.step, last.step.stamp, step, EXECUTED):
                self._outcome.report(tensor_messages.relinquished_early(self._order, last, step))
        for footprint in event.footprints:
            use = TensorUse(step, event.kind, footprint, event.chain)
            if event.kind == "alloc":
                self._allocate(use)
                continue
            self._check(use)
            self._enter(use)
            if event.kind == "dealloc" and footprint.rank == step.rank:
                own = self._allocations[step.rank]
                own[:] = [each for each in own if each.footprint.columns != footprint.columns]

    def order(self, step: Step, event: TensorOrder) -> None:
        if event.kind == "fence::after_thread_sync":
            views = self._order.views(step)
            self._at_fence[step.rank].assign([(bits, clocks.on(c, EXECUTED)) for bits, c in views])
            return
        for entry in (entry for entries in self._entries for entry in entries):
            kind, earlier = entry.use.kind, entry.use.step
            if earlier.rank != step.rank or not earlier.bits & step.bits:
                continue
            if event.kind == f"wait::{kind}":
                entry.waited = entry.waited or step.stamp
            elif event.kind.startswith("fence") and (entry.waited or kind in _BY_COMMIT):
                entry.fenced = entry.fenced or step.stamp

    def problems(self) -> Iterator[Problem]:
        """To ask once the whole cluster has exited."""
        for allocations in self._allocations:
            yield from (tensor_messages.leaked(self._order, use) for use in allocations)

    def _allocate(self, use: TensorUse) -> None:
        rank, columns = use.step.rank, use.footprint.columns
        self._allocations[rank].append(use)
        self._last_allocation[rank] = use
        for entry in self._entries[rank]:
            entry.columns &= ~columns if entry.use.kind == "dealloc" else -1

    def _check(self, use: TensorUse) -> None:
        order, footprint, report = self._order, use.footprint, self._outcome.report
        allocations = self._allocations[footprint.rank]
        outside = footprint.columns & ~reduce(or_, (x.footprint.columns for x in allocations), 0)
        for each in allocations if footprint.rank == use.step.rank else ():
            is_used = each.footprint.columns & footprint.columns
            if is_used and not self._is_past(each.step, each.step.stamp, use.step, EXECUTED):
                report(tensor_messages.before_allocation(order, each, use))
        # Each came after the writes that it overlaps, and speaks for them.
        reads: list[_PastUse] = []
        for entry in reversed(self._entries[footprint.rank]):
            earlier = entry.use.footprint
            if not _overlap(entry, footprint) or entry.use.step is use.step:
                continue
            if entry.use.kind == "dealloc":
                outside &= ~entry.columns
                if use.kind != "dealloc":
                    is_after = self._is_past(
                        entry.use.step, entry.use.step.stamp, use.step, EXECUTED
                    )
                    report(tensor_messages.after_dealloc(order, entry.use, use, is_after))
            elif not earlier.writes and footprint.writes:
                reads += [entry] * (use.kind != "dealloc")
                self._judge(entry, use)
            elif earlier.writes and not any(_overlap(read, earlier) for read in reads):
                self._judge(entry, use)
        if outside and use.kind != "dealloc":
            report(tensor_messages.unallocated(order, use, outside))

    def _enter(self, use: TensorUse) -> None:
        footprint, entries = use.footprint, self._entries[use.footprint.rank]
        for entry in entries:
            earlier = entry.use
            is_repeated = (earlier.kind, earlier.footprint) == (use.kind, footprint) and (
                (earlier.step.rank, earlier.step.bits) == (use.step.rank, use.step.bits)
            )
            is_covered = footprint.writes and not earlier.footprint.lanes & ~footprint.lanes
            if is_repeated or (is_covered and use.kind != "dealloc"):
                entry.columns &= ~footprint.columns
        entries[:] = [
            *(entry for entry in entries if entry.columns),
            _PastUse(use, footprint.columns),
        ]

    def _judge(self, entry: _PastUse, later: TensorUse) -> None:
        order, earlier, report = self._order, entry.use, self._outcome.report
        first, step = earlier.step, later.step
        is_pipelined = _are_pipelined(earlier, later)
        is_own = first.rank == step.rank and bool(whole(first.bits) & step.bits)
        if is_pipelined and is_own and self._is_past(first, first.stamp, step, EXECUTED):
            return
        if self._has_ended(entry, step, VISIBLE, NARROW, SHUFFLED):
            return
        if self._has_ended(entry, step, EXECUTED):
            if later.kind != "dealloc" and (missing := self._missing_fence(entry, step)):
                report(tensor_messages.unfenced(order, earlier, later, missing))
        elif later.kind == "dealloc" and not self._lacks_store_wait(entry, step):
            report(tensor_messages.freed_in_use(order, earlier, later))
        elif is_pipelined and entry.fenced and self._knows(first, entry.fenced, self._fenced(step)):
            report(tensor_messages.across_warps(order, earlier, later))
        else:
            is_issued = is_own or self._is_past(first, first.stamp, step, EXECUTED)
            lacks_wait = is_issued or earlier.kind in _BY_COMMIT
            report(tensor_messages.race(order, earlier, later, lacks_wait))

    def _lacks_store_wait(self, entry: _PastUse, step: Step) -> bool:
        """Such a store may land in the next owner's columns, though a barrier follows it."""
        first, is_pending = entry.use.step, entry.use.kind == "st" and not entry.waited
        return is_pending and self._is_past(first, first.stamp, step, EXECUTED)

    def _missing_fence(self, entry: _PastUse, step: Step) -> str:
        """A commit fences by itself."""
        first, known = entry.use.step, self._fenced(step)
        if entry.use.kind in _BY_COMMIT:
            return "" if self._is_complete(first, known) else "after"
        if not self._is_past(first, entry.fenced, step, EXECUTED):
            return "before"
        return "" if self._knows(first, entry.fenced, known) else "after"

    def _has_ended(self, entry: _PastUse, step: Step, *planes: str) -> bool:
        if entry.use.kind in _BY_COMMIT:
            return self._is_complete(entry.use.step, self._known(step, *planes))
        return self._is_past(entry.use.step, entry.waited, step, *planes)

    def _is_complete(self, first: Step, known: Node) -> bool:
        track = self._order.tracks.index(TCGEN05.writes)
        done = reached(clocks.near(known), self._order.task, first.rank, first.stamp, track)
        return bool(done & first.bits)

    def _is_past(self, warp: Step, stamp: int, step: Step, *planes: str) -> bool:
        """Whether `step` follows what a whole warp did at `stamp`, if it has."""
        if stamp and warp.rank == step.rank and warp.bits & step.bits:
            return True
        return bool(stamp) and self._knows(warp, stamp, self._known(step, *planes))

    def _knows(self, who: Step, stamp: int, known: Node) -> bool:
        return bool(reached(clocks.near(known), self._order.task, who.rank, stamp) & who.bits)

    def _known(self, step: Step, *planes: str) -> Node:
        """To any lane, since a warp's instruction waits for all."""
        return clocks.join_all(clocks.on(clock, *planes) for _, clock in self._order.views(step))

    def _fenced(self, step: Step) -> Node:
        return clocks.join_all(known for _, known in self._at_fence[step.rank].of(step.bits))


def passed_by_commit(order: Order, step: Step) -> Clock:
    """Whoever sees products end may overwrite their operands, so it follows what wrote those."""
    (_, clock), *_ = order.views(step)
    stamps, planes = clocks.near(clocks.on(clock, VISIBLE)), {}
    phases = NOTHING
    if stamps is not None:
        stamps = stamps.copy()
        stamps[: order.size] = 0
        phases = clocks.with_near(NOTHING, stamps)
    for rank in range(order.ranks):
        bridged = clocks.on(clock, clocks.async_shared(rank))
        planes[clocks.async_shared(rank)] = bridged
        planes[clocks.shared_only(rank)] = clocks.join(bridged, phases)
    return Node({plane: known for plane, known in planes.items() if known is not NOTHING})


def _overlap(entry: _PastUse, footprint: TensorCells) -> bool:
    return bool(entry.columns & footprint.columns and entry.use.footprint.lanes & footprint.lanes)


def _are_pipelined(earlier: TensorUse, later: TensorUse) -> bool:
    """Whether the two keep their order with no wait, if one warp issues both."""
    first, second = earlier.kind, later.kind
    if first in ("ld", "st") or second in ("ld", "st"):
        return {first, second} <= {"ld", "st"}
    if first == "mma" and not earlier.footprint.writes:
        return second in _BY_COMMIT
    if first == "mma":
        return later.footprint.operand == "D" and earlier.chain == later.chain
    if second == "mma":
        return not later.footprint.writes
    return (first, second) == ("shift", "cp.4x256b")
