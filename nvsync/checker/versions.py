"""Synchronization through memory: the values that strong writes leave, and who has seen them.

Each lane and each element of a vector is an access of its own.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from nvsync.checker import clocks
from nvsync.checker.clocks import VISIBLE, Clock, join
from nvsync.checker.ordering import ANYWHERE, Order, Releases, Step, domain_name, reached
from nvsync.checker.sequencing import Forced
from nvsync.ptx.effects import Mode, Scope
from nvsync.simulator.events import PROMISED, Access
from nvsync.simulator.forking import Forked
from nvsync.simulator.lanes import Array, Lanes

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
    continues: bool = False  # whoever observes it observes the one before
    readers: list[Witness] = field(default_factory=list)


class Location(Forked):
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
                if any(witness.is_known(order, step.rank, *view) for view in views):
                    return at
        return max(last - _FURTHEST_BACK, 0)

    def observed_by(
        self, order: Order, rank: int, bits: int, clock: Clock
    ) -> dict[tuple[int, int], Witness]:
        """The writes, by stamp and thread, that a read before these threads has observed."""
        found, observer = {}, None
        for version in reversed(self.versions):
            writer = version.writer
            for reader in reversed(version.readers) if writer and not observer else ():
                if (
                    writer
                    and writer.is_strong_with(reader)
                    and reader.is_known(order, rank, bits, clock)
                ):
                    observer = reader
                    break
            if observer and writer:
                found[writer.step.stamp, writer.step.actor.lanes.first] = observer
            observer = observer if version.continues else None
        return found


class Locations(Forked):
    """Those of one region, by offset and size."""

    def __init__(self, is_global: bool, keeps_all: bool) -> None:
        self._is_global, self._keeps_all = is_global, keeps_all
        self.found: dict[tuple[int, int], Location] = {}
        self._sizes: tuple[int, ...] = ()

    def at(self, offset: int, size: int, data: bytes | None = None) -> Location:
        if (offset, size) not in self.found:
            self.found[offset, size] = Location(Version(data))
            self._sizes += (size,) * (size not in self._sizes)
        return self.found[offset, size]

    def inherit(self, earlier: Locations) -> None:
        """Starts from the last versions of an earlier batch."""
        self._sizes = earlier._sizes
        for place, location in earlier.found.items():
            last = location.versions[-1]
            self.found[place] = Location(Version(None, last.writer, last.releases))

    def overwrite(self, offsets: Array, size: int, sparing: int = 0) -> None:
        """A weak write, or one with elements of another size, ends their versions."""
        for element in self._sizes if self.found else ():
            if element == sparing:
                continue
            if offsets.size * -(-size // element) <= 4 * len(self.found):
                for offset in offsets.ravel().tolist():
                    for at in range(offset // element * element, offset + size, element):
                        self.found.pop((at, element), None)
                continue
            starts = np.array([at for at, width in self.found if width == element], int)
            ranked = np.sort(offsets, None)
            is_hit = ranked.searchsorted(starts - size, "right") < ranked.searchsorted(
                starts + element
            )
            for at in starts[is_hit].tolist():
                del self.found[at, element]

    def access(
        self, event: Access, order: Order, stamp: int, patterns: dict[Hashable, Releases]
    ) -> None:
        """`patterns` holds what each thread has released, or found, at each location before."""
        mode, lanes = event.mode, event.actor.lanes
        if (mode.writes and len(self._sizes) > 1) or (
            mode.element not in self._sizes and mode.writes
        ):
            self.overwrite(event.offsets, event.size, sparing=mode.element)
        # The elements of a vector come in no order, so none releases another.
        released_at = stamp - (event.size > mode.element)
        traces = lanes.count <= _MOST_SIGNALS
        is_busy = traces or mode.releases or order.has_fenced or bool(patterns)
        unobserved: dict[int, tuple[Releases, int]] = {}
        for at, part, offset, writes in _in_turn(event):
            step = Step(event.actor if part is lanes else event.actor._replace(lanes=part), stamp)
            witness = Witness(order.key if self._is_global else -1, step, mode.scope)
            for element in range(event.size // mode.element):
                place = offset + element * mode.element
                location = self.at(place, mode.element, self._bytes(event.found, at, element, mode))
                back = (
                    event.back[element * len(event.back) * mode.element // event.size]
                    if event.back
                    else 0
                )
                if back == PROMISED:
                    continue
                index = len(location.versions) - 1 - back
                old = location.versions[index]
                is_strong = old.writer is not None and old.writer.is_strong_with(witness)
                name = event.region, place, step.rank
                if mode.observes:
                    old.readers.append(witness)
                    for releases, bits in self._found(
                        old.releases if is_strong else _in_time(old.releases),
                        name,
                        part,
                        mode,
                        patterns,
                    ):
                        unobserved[id(releases)] = (
                            releases,
                            unobserved.get(id(releases), ({}, 0))[1] | bits,
                        )
                if order.setting.sequences and not self._keeps_all:
                    location.forced.pass_on(order, step, self._is_global, writes)
                if not writes:
                    continue
                continues = mode.updates and is_strong
                new = Version(
                    self._bytes(event.values, at, element, mode),
                    witness,
                    old.releases if continues else _in_time(old.releases) if mode.updates else {},
                    mode.updates,
                    continues,
                )
                if event.unknown is not None:
                    new.data = None
                if is_busy:
                    if mode.acquires and mode.releases:
                        self._observe(unobserved, order, step, mode, lanes)
                    new.releases = self._released(
                        new.releases,
                        order,
                        Step(step.actor, released_at),
                        mode,
                        name,
                        patterns,
                        traces,
                    )
                location.versions.insert(index + 1, new)
                if not self._keeps_all:
                    old.releases = {}
        self._observe(unobserved, order, Step(event.actor, stamp), mode, lanes)

    def _found(
        self,
        releases: Releases,
        name: Hashable,
        lanes: Lanes,
        mode: Mode,
        patterns: dict[Hashable, Releases],
    ) -> Iterator[tuple[Releases, int]]:
        """An acquire also completes the pattern of its thread's earlier reads of the location."""
        if releases:
            yield releases, lanes.bits
        if not (releases or (mode.acquires and patterns)):
            return
        for thread in lanes.index.tolist():
            earlier = patterns.get((name, thread, "read"))
            if earlier and mode.acquires and earlier is not releases:
                yield earlier, 1 << thread
            if releases and (not mode.acquires or mode.scope < Scope.GPU):
                patterns[name, thread, "read"] = _joined(earlier, releases)

    def _observe(
        self,
        found: dict[int, tuple[Releases, int]],
        order: Order,
        step: Step,
        mode: Mode,
        lanes: Lanes,
    ) -> None:
        for releases, bits in found.values():
            reader = Step(step.actor._replace(lanes=lanes.only(bits)), step.stamp)
            order.observe(releases, reader, mode, is_global=self._is_global)
        found.clear()

    def _released(
        self,
        inherited: Releases,
        order: Order,
        step: Step,
        mode: Mode,
        name: Hashable,
        patterns: dict[Hashable, Releases],
        traces: bool,
    ) -> Releases:
        """A strong write also completes the pattern of its thread's last release there."""
        key, own = (name, step.actor.lanes.first, "wrote"), Releases()
        order.publish(own, step, mode, is_global=self._is_global, traces=traces)
        own = _joined(patterns.get(key), own)
        if mode.releases:
            patterns[key] = own
        return _joined(inherited, own)

    def _bytes(self, values: Sequence[Array], at: int, element: int, mode: Mode) -> bytes | None:
        if not (self._keeps_all and values):
            return None
        held = b"".join(each[min(at, len(each) - 1)].tobytes() for each in values)
        return held[element * mode.element :][: mode.element]


def _in_turn(event: Access) -> Iterator[tuple[int, Lanes, int, bool]]:
    """Each index into its threads, the threads, their offset, and whether they write."""
    lanes, offsets = event.actor.lanes, event.offsets
    if lanes.count == 1 or (not event.mode.writes and len(offsets) == 1):
        yield (
            0,
            lanes,
            int(offsets[0]),
            event.mode.writes if event.wrote is None else event.wrote[0],
        )
        return
    threads, each = lanes.index.tolist(), np.broadcast_to(offsets, lanes.count).tolist()
    wrote = [event.mode.writes] * lanes.count if event.wrote is None else event.wrote.tolist()
    for at in range(lanes.count) if event.turns is None else event.turns.tolist():
        yield at, lanes.only(1 << threads[at]), each[at], wrote[at]


def _in_time(releases: Releases) -> Releases:
    return {ANYWHERE: releases[ANYWHERE]} if ANYWHERE in releases else {}


def _joined(first: Releases | None, second: Releases) -> Releases:
    if not first or first is second:
        return second
    return (
        first | {name: join(first.get(name), clock) for name, clock in second.items()}
        if second
        else first
    )
