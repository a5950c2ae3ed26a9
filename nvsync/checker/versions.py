"""Synchronization through memory: the values that strong writes leave, and who has seen them.

Each lane and each element of a vector is an access of its own.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from nvsync.checker import clocks
from nvsync.checker.clocks import VISIBLE, Clock, join
from nvsync.checker.ordering import ANYWHERE, Order, Releases, Step, domain_name, reached
from nvsync.checker.sequencing import Forced
from nvsync.ptx.effects import Scope
from nvsync.simulator.events import PROMISED, Access
from nvsync.simulator.forking import Forked
from nvsync.simulator.lanes import Array, Lanes, whole

# Relaxed writes by more threads than this are data: nothing is kept of their order in time.
_MOST_SIGNALS = 4
_MOST_WITNESSES, _FURTHEST_BACK = 16, 256  # past these, nobody reads an older value


class Witness(NamedTuple):
    """Threads that have read or written a version."""

    key: int  # of their cluster, or -1 in shared memory
    step: Step
    scope: Scope

    def is_known(self, order: Order, rank: int, bits: int, clock: Clock) -> bool:
        """Whether one of them comes before one of these threads, which have this clock."""
        actor, stamp, known = self.step.actor, self.step.stamp, clocks.on(clock, VISIBLE)
        task, is_near = actor.roster.task, self.key in (-1, order.key)
        if is_near and actor.rank == rank and actor.lanes.bits & bits:
            return True
        stamps = clocks.near(known) if is_near else clocks.far(known, self.key)
        if actor.lanes.bits & reached(stamps, task, actor.rank, stamp):
            return True
        return task is not order.task and clocks.has_ended(clock, task.stream, task.number)

    def has_exchanged_with(self, order: Order, step: Step) -> bool:
        """Whether a shuffle or a vote of one warp lies between them. Shipped code trusts that."""
        met, own = order.last_exchanges(step.rank), self.step
        if met is None or self.key not in (-1, order.key) or own.rank != step.rank:
            return False
        mates = step.actor.lanes.only(whole(own.bits))
        return bool((met[mates.index] > own.stamp).any())

    def is_strong_with(self, other: Witness) -> bool:
        """Whether the scope of each includes the other."""
        scope, first, second = min(self.scope, other.scope), self.step.actor, other.step.actor
        own = domain_name(first.roster.task, self.key, first.rank, scope)
        return own == domain_name(second.roster.task, other.key, second.rank, scope)


@dataclass(eq=False)
class Version(Forked):
    data: bytes | None  # if it is known, and wanted
    writer: Witness | None = None
    releases: Releases = field(default_factory=dict)
    is_update: bool = False
    continues: bool = False  # its access is morally strong with the write before
    readers: list[Witness] = field(default_factory=list)


class VersionedCell(Forked):
    def __init__(self, first: Version) -> None:
        self.versions = [first]  # in coherence order
        self.forced = Forced()

    def oldest_for(self, order: Order, step: Step) -> int:
        """The index of the oldest version that all these threads can still read."""
        views, last = order.views(step), len(self.versions) - 1
        for at in range(last, max(last - _FURTHEST_BACK, 0), -1):
            version = self.versions[at]
            if len(version.readers) > _MOST_WITNESSES or self.versions[at - 1].data is None:
                return at
            for witness in filter(None, (version.writer, *version.readers)):
                is_known = any(witness.is_known(order, step.rank, *view) for view in views)
                if is_known or witness.has_exchanged_with(order, step):
                    return at
        return max(last - _FURTHEST_BACK, 0)

    def observed_by(
        self, order: Order, rank: int, bits: int, clock: Clock
    ) -> dict[tuple[int, int], Witness]:
        """The writes, by stamp and thread, that a read before these threads has observed."""
        found, observer = {}, None
        for version in reversed(self.versions):
            writer = version.writer
            if writer and not observer:
                strong = filter(writer.is_strong_with, reversed(version.readers))
                observer = next((x for x in strong if x.is_known(order, rank, bits, clock)), None)
            if observer and writer:
                found[writer.step.stamp, writer.step.actor.lanes.first] = observer
            observer = observer if version.is_update and version.continues else None
        return found


class VersionedCells(Forked):
    """Those of one region, by offset and size.

    Relaxed accesses by many threads are data, not signals. They are only logged, until it matters.
    """

    def __init__(self, is_global: bool, keeps_all: bool) -> None:
        self.is_global, self.keeps_all = is_global, keeps_all
        self._found: dict[tuple[int, int], VersionedCell] = {}
        self._sizes: tuple[int, ...] = ()
        self._log: list[tuple[Access, int, int] | tuple[Array, int]] = []
        self._has_signals = keeps_all

    def get(self, offset: int, size: int) -> VersionedCell | None:
        self._catch_up()
        return self._found.get((offset, size))

    def at(self, offset: int, size: int, data: bytes | None = None) -> VersionedCell:
        if (offset, size) not in self._found:
            self._found[offset, size] = VersionedCell(Version(data))
            self._sizes += (size,) * (size not in self._sizes)
        return self._found[offset, size]

    def inherit(self, earlier: VersionedCells) -> None:
        """Starts from the last signals of an earlier batch."""
        if earlier._has_signals:
            self._sizes, self._has_signals = earlier._sizes, True
            for place, cell in earlier._found.items():
                last = cell.versions[-1]
                self._found[place] = VersionedCell(Version(None, last.writer, last.releases))

    def overwrite(self, offsets: Array, size: int, sparing: int = 0) -> None:
        """A weak write, or one with elements of another size, ends their versions."""
        if self._log:
            self._log.append((offsets, size))
            return
        for element in {*self._sizes} - {sparing} if self._found else ():
            if offsets.size * -(-size // element) <= 4 * len(self._found):
                for offset in offsets.ravel().tolist():
                    for at in range(offset // element * element, offset + size, element):
                        self._found.pop((at, element), None)
                continue
            starts = np.array([at for at, width in self._found if width == element], int)
            ranked = np.sort(offsets, None)
            first = ranked.searchsorted(starts - size, "right")
            for at in starts[first < ranked.searchsorted(starts + element)].tolist():
                del self._found[at, element]

    def access(
        self, event: Access, order: Order, stamp: int, patterns: dict[Hashable, Releases]
    ) -> None:
        """`patterns` holds what each thread has released, or found, at each cell before."""
        mode, key = event.mode, order.key if self.is_global else -1
        is_few = event.actor.lanes.count <= _MOST_SIGNALS
        signals = mode.writes and (is_few or mode.releases or order.has_fenced or bool(patterns))
        self._has_signals |= signals or bool(order.traits.sequences)
        if not self._has_signals:
            self._log.append((event._replace(values=(), found=()), key, stamp))
            return
        self._catch_up()
        passing = _Passing(event, order, stamp, patterns, self.is_global)
        for cell, old, new, step, place in self._enter(event, key, stamp):
            is_strong = new.continues
            if mode.observes:
                passing.find(old.releases if is_strong else _in_time(old.releases), step, place)
            if order.traits.sequences and not self.keeps_all:
                cell.forced.pass_on(order, step, self.is_global, new.writer is not None)
            if new.writer:
                if mode.updates:
                    new.releases = old.releases if is_strong else _in_time(old.releases)
                if signals:
                    new.releases = joined(new.releases, passing.release(step, place, is_few))
                old.releases = old.releases if self.keeps_all else {}
        passing.observe()

    def _catch_up(self) -> None:
        log, self._log = self._log, []
        for entry in log:
            if len(entry) == 2:
                self.overwrite(*entry)
            else:
                deque(self._enter(*entry), 0)

    def _enter(
        self, event: Access, key: int, stamp: int
    ) -> Iterator[tuple[VersionedCell, Version, Version, Step, int]]:
        """For each element in turn, the version that it follows and its own.

        That of a mere read has no writer. It `continues` if the two are morally strong.
        """
        mode, actor, size = event.mode, event.actor, event.mode.element
        if mode.writes and self._sizes != (size,):
            self.overwrite(event.offsets, event.size, sparing=size)
        for at, lanes, offset, writes in _in_turn(event):
            step = Step(actor if lanes is actor.lanes else actor._replace(lanes=lanes), stamp)
            witness = Witness(key, step, mode.scope)
            for element, place in enumerate(range(offset, offset + event.size, size)):
                cell = self.at(place, size, self._bytes(event.found, at, element, size))
                back = event.back[element] if event.back else 0
                if back == PROMISED:
                    continue
                index = len(cell.versions) - 1 - back
                old, new = cell.versions[index], Version(None, is_update=mode.updates)
                new.continues = old.writer is not None and old.writer.is_strong_with(witness)
                if mode.observes:
                    old.readers.append(witness)
                if writes:
                    values = event.values if event.unknown is None else ()
                    new.data, new.writer = self._bytes(values, at, element, size), witness
                    cell.versions.insert(index + 1, new)
                yield cell, old, new, step, place

    def _bytes(self, values: Sequence[Array], at: int, element: int, size: int) -> bytes | None:
        if not (self.keeps_all and values):
            return None
        held = b"".join(each[min(at, len(each) - 1)].tobytes() for each in values)
        return held[element * size :][:size]


class _Passing:
    """What one strong access acquires and releases, as its lanes take their turns."""

    def __init__(
        self,
        event: Access,
        order: Order,
        stamp: int,
        patterns: dict[Hashable, Releases],
        is_global: bool,
    ) -> None:
        self._event, self._order, self._stamp = event, order, stamp
        self._patterns, self._is_global = patterns, is_global
        self._unobserved: dict[int, tuple[Releases, int]] = {}

    def find(self, releases: Releases, step: Step, place: int) -> None:
        """An acquire also completes the pattern of its thread's earlier reads of the cell."""
        mode, patterns = self._event.mode, self._patterns
        self._add(releases, step.bits)
        is_unfinished = releases.keys() - {ANYWHERE} and (
            not mode.acquires or mode.scope < Scope.GPU
        )
        if is_unfinished or (mode.acquires and patterns):
            for thread in step.actor.lanes.index.tolist():
                key = self._event.region, place, step.rank, thread, "read"
                earlier = patterns.get(key, {})
                self._add(earlier if mode.acquires else {}, 1 << thread)
                if is_unfinished:
                    patterns[key] = joined(earlier, releases)

    def observe(self) -> None:
        actor, mode = self._event.actor, self._event.mode
        for releases, bits in self._unobserved.values():
            step = Step(actor._replace(lanes=actor.lanes.only(bits)), self._stamp)
            self._order.observe(releases, step, mode, is_global=self._is_global)
        self._unobserved.clear()

    def release(self, step: Step, place: int, traces: bool) -> Releases:
        """A strong write also completes the pattern of its thread's last release there."""
        event, mode, own = self._event, self._event.mode, Releases()
        if mode.acquires:
            self.observe()
        # The elements of a vector come in no order, so none releases another.
        step = Step(step.actor, step.stamp - (event.size > mode.element))
        self._order.publish(own, step, mode, is_global=self._is_global, traces=traces)
        key = event.region, place, step.rank, step.actor.lanes.first, "wrote"
        own = joined(self._patterns.get(key), own)
        if mode.releases:
            self._patterns[key] = own
        return own

    def _add(self, releases: Releases, bits: int) -> None:
        if releases:
            _, others = self._unobserved.get(id(releases), (releases, 0))
            self._unobserved[id(releases)] = releases, others | bits


def _in_turn(event: Access) -> Iterator[tuple[int, Lanes, int, bool]]:
    """Each index into its threads, the threads, their offset, and whether they write."""
    lanes, offsets = event.actor.lanes, event.offsets
    if lanes.count == 1 or (not event.mode.writes and len(offsets) == 1):
        writes = event.mode.writes if event.wrote is None else event.wrote[0]
        yield 0, lanes, int(offsets[0]), writes
        return
    threads, each = lanes.index.tolist(), np.broadcast_to(offsets, lanes.count).tolist()
    wrote = [event.mode.writes] * lanes.count if event.wrote is None else event.wrote.tolist()
    for at in range(lanes.count) if event.turns is None else event.turns.tolist():
        yield at, lanes.only(1 << threads[at]), each[at], wrote[at]


def _in_time(releases: Releases) -> Releases:
    return {ANYWHERE: releases[ANYWHERE]} if ANYWHERE in releases else {}


def joined(first: Releases | None, second: Releases) -> Releases:
    if not first or first is second:
        return second
    if not second:
        return first
    return first | {name: join(first.get(name), clock) for name, clock in second.items()}
