"""One instruction's access to a buffer, and how a thread can know that it is over."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from nvsync.checker import clocks
from nvsync.checker.clocks import EXECUTED, Clock
from nvsync.checker.ordering import Order
from nvsync.simulator.events import Footprint, Mode
from nvsync.simulator.flow import Op
from nvsync.simulator.lanes import Array, bits_of, whole
from nvsync.simulator.problems import Party


class Phase(NamedTuple):
    """The end of an mbarrier's phase, which these threads' accesses come before."""

    bits: int
    cta: int
    column: int
    ended: int


class Access:
    """It is over at its own stamp or, if asynchronous, at those of the waits for it."""

    __slots__ = (
        "bits", "companions", "ends", "is_async", "later_phases", "mode", "offsets", "op", "order",
        "phases", "repeats", "size", "stamp", "threads", "turns", "values",
    )  # fmt: skip

    def __init__(
        self, op: Op, order: Order, at: Footprint, mode: Mode, stamp: int, is_async: bool = False
    ) -> None:
        self.op, self.order, self.mode, self.stamp, self.is_async = op, order, mode, stamp, is_async
        self.bits, self.threads, self.offsets, self.size = (
            at.lanes.bits,
            at.threads,
            at.offsets,
            at.size,
        )
        self.ends: list[tuple[int, int]] = [] if is_async else [(self.bits, stamp)]
        self.phases: Sequence[Phase] = ()
        self.later_phases: tuple[list[Phase], int] | None = None  # a log, and where it joined
        self.repeats = False  # whether several of its threads store to one address
        self.companions = 0  # lanes of its warps that made the same store apart from it
        self.turns: Array | None = None  # the order of its threads, if it is an atomic
        self.values: Sequence[Array] = ()  # what it stored, if part of a warp was elsewhere

    def party(self, role: str, bits: int = -1) -> Party:
        return Party(self.op, role, {self.order.index: self.issuers(self.bits & bits)})

    def issuers(self, bits: int) -> int:
        """With all who make the access together with these threads."""
        return bits if self.mode.span == 1 else whole(bits, self.mode.span)

    def unknown(self, clock: Clock, plane: int) -> int:
        """The threads whose part the clock does not know to be over."""
        if self.is_async and not self.mode.writes:
            plane = EXECUTED  # a read that has ended cannot be disturbed
        bits, entry = self.bits, clocks.entry_of(clock, self.order.index)
        if entry:
            for ended, stamp in self.ends:
                bits &= ~self.issuers(ended & entry.knowing(plane, stamp))
        if self.is_async and bits:
            for phase in self._phases():
                if (
                    bits & phase.bits
                    and clocks.phases_known(clock, plane, phase.cta, phase.column) >= phase.ended
                ):
                    bits &= ~phase.bits
                    if not bits:
                        break
        return bits

    def known_to_own(self, plane: int) -> int:
        """The threads that know, with no help, that their own part is over."""
        bits = 0
        for ended, stamp in self.ends:
            bits |= ended & self.order.proxied(plane, stamp)
        return bits

    def is_repeated_by(self, other: Access) -> bool:
        """Whether each thread touches the same bytes in both."""
        return (
            self.order is other.order
            and (self.bits, self.size) == (other.bits, other.size)
            and self.offsets.tobytes() == other.offsets.tobytes()
        )

    def last_turns(self) -> Access:
        """Of an atomic, only the thread that came last at each address: it saw all the others."""
        if self.turns is None or len(self.turns) == 1:
            return self
        backwards, part = self.turns[::-1], copy(self)
        part.offsets, firsts = np.unique(self.each_offset()[backwards], return_index=True)
        part.threads = self.threads[backwards[firsts]]
        part.bits = bits_of(part.threads)
        return part

    def overlaps(self, other: Access) -> tuple[Array, Array]:
        """The pairs of indices into the threads of both that touch the same bytes."""
        own, theirs = self.each_offset(), other.each_offset()
        ranked = own.argsort(kind="stable")
        sorted_offsets = own[ranked]
        first = sorted_offsets.searchsorted(theirs - self.size, "right")
        counts = sorted_offsets.searchsorted(theirs + other.size, "left") - first
        others = np.arange(len(theirs)).repeat(counts)
        within = np.arange(len(others)) - (counts.cumsum() - counts)[others]
        return ranked[first[others] + within], others

    def each_offset(self) -> Array:
        offsets = self.offsets
        return offsets if len(offsets) == len(self.threads) else offsets.repeat(len(self.threads))

    def _phases(self) -> Iterator[Phase]:
        yield from self.phases
        if self.later_phases:
            log, start = self.later_phases
            yield from map(log.__getitem__, range(start, len(log)))


@dataclass
class _Group:
    bits: int  # who has committed it and not yet waited for it
    accesses: list[Access]
    unread: int  # the same, for a wait that is only for the reads


@dataclass
class Groups:
    """The asynchronous accesses of one kind that a CTA's threads have not yet waited for."""

    uncommitted: dict[Access, int] = field(default_factory=dict)
    committed: list[_Group] = field(default_factory=list)
    tracked: list[Phase] = field(default_factory=list)  # by cp.async.mbarrier.arrive

    def add(self, access: Access) -> None:
        self.uncommitted[access] = access.issuers(access.bits)
        access.later_phases = self.tracked, len(self.tracked)

    def commit(self, bits: int) -> None:
        accesses = [access for access, issuers in self.uncommitted.items() if issuers & bits]
        for access in accesses:
            self.uncommitted[access] &= ~bits
            if not self.uncommitted[access]:
                del self.uncommitted[access]
        self.committed.append(_Group(bits, accesses, bits))

    def wait(self, bits: int, pending: int, reads_only: bool, now: int) -> None:
        """Ends all but each thread's `pending` newest groups."""
        with_newer = [bits] + [0] * min(pending, len(self.committed))  # at least 0, 1, ... groups
        unsettled, visited = bits, 0
        for group in reversed(self.committed):
            # Whoever has already waited for a group has waited for all older ones.
            unsettled &= ~(group.bits & ~group.unread) if reads_only else -1
            if not unsettled:
                break
            visited += 1
            if done := group.bits & unsettled & with_newer[-1]:
                _end(group, done, reads_only, now)
            for newer in reversed(range(1, len(with_newer))):
                with_newer[newer] |= with_newer[newer - 1] & (group.bits | done)
        if visited:
            self.committed[-visited:] = [group for group in self.committed[-visited:] if group.bits]


def _end(group: _Group, done: int, reads_only: bool, now: int) -> None:
    for access in group.accesses:
        due = (0 if reads_only else done) if access.mode.writes else done & group.unread
        if ended := due & access.issuers(access.bits):
            access.ends.append((ended, now))
    group.unread &= ~done
    if not reads_only:
        group.bits &= ~done
