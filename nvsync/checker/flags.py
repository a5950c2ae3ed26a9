"""Synchronization through memory: release sequences, and reads that may be stale."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from nvsync.checker import clocks
from nvsync.checker.clocks import SEQUENCED, VISIBLE
from nvsync.checker.ordering import Order, Releases
from nvsync.checker.races import Races
from nvsync.simulator.events import Footprint, Mode
from nvsync.simulator.lanes import Array
from nvsync.simulator.memory import Buffer
from nvsync.simulator.schedule import Schedule

# Relaxed writes by more threads than this are data, not signals: nothing is kept of their order.
_MOST_SIGNALS = 4
_MOST_WITNESSES = 16  # after which nobody reads the older value


@dataclass
class _Version:
    """The value that a strong write left in a location."""

    stamp: int
    releases: Releases
    released_by: tuple[int, int] | None = None  # the CTA and the thread of a plain store
    before: tuple[Array, Releases] | None = None  # the bytes that it replaced
    witnesses: list[tuple[int, int, int]] = field(default_factory=list)  # who has seen it, and when
    missed_by: dict[int, int] = field(default_factory=dict)  # who has had a stale read of it


class Flags:
    def __init__(self, races: Races, schedule: Schedule) -> None:
        self._races, self._schedule = races, schedule
        self._versions: dict[Buffer, dict[int, _Version]] = {}

    def forget(self, buffer: Buffer) -> None:
        self._versions.pop(buffer, None)

    def read(self, order: Order, at: Footprint, mode: Mode, now: int) -> Array | None:
        """Returns the bytes of the version before the last, if the threads are to see that."""
        if at.buffer not in self._versions:
            return None
        cells = _by_offset(at)
        for offset, bits in cells.items():
            if version := self._current(at.buffer, offset):
                if len(cells) == 1 and self._goes_stale(version, order, bits, at.size):
                    assert version.before
                    version.missed_by[order.index] = version.missed_by.get(order.index, 0) | bits
                    order.observe(version.before[1], bits, mode)
                    return version.before[0]
                self._see(version, order, bits, mode, now)
        return None

    def write(self, order: Order, at: Footprint, mode: Mode, now: int) -> None:
        """A store ends the release sequences of other threads."""
        if not self._signals(order, at, mode):
            for offset in set(at.offsets.tolist()):
                self._versions.get(at.buffer, {}).pop(offset, None)
            return
        for offset, bits in _by_offset(at).items():
            old, writer = self._current(at.buffer, offset), (order.index, bits)
            kept = old.releases if old and old.released_by == writer else {}
            self._publish(order, at, offset, bits, mode, dict(kept), old, now).released_by = writer

    def update(
        self, order: Order, at: Footprint, mode: Mode, turns: Array, wrote: Array, now: int
    ) -> None:
        """An atomic continues release sequences. Each thread finds what those before it left."""
        versions = self._versions.get(at.buffer, {})
        if not self._signals(order, at, mode):
            for offset, bits in _by_offset(at).items() if versions else ():
                if old := self._current(at.buffer, offset):
                    if mode.observes:
                        self._see(old, order, bits, mode, now)
                    old.before = None
            return
        offsets = np.broadcast_to(at.offsets, len(turns))
        for offset, thread, writes in zip(
            *(x[turns].tolist() for x in (offsets, at.threads, wrote)), strict=True
        ):
            old = self._current(at.buffer, offset)
            if old and mode.observes:
                self._see(old, order, 1 << thread, mode, now)
            if writes:
                self._publish(
                    order,
                    at,
                    offset,
                    1 << thread,
                    mode,
                    dict(old.releases if old else {}),
                    old,
                    now,
                )

    def _signals(self, order: Order, at: Footprint, mode: Mode) -> bool:
        return mode.releases or order.has_fenced or at.lanes.count <= _MOST_SIGNALS

    def _current(self, buffer: Buffer, offset: int) -> _Version | None:
        version = self._versions.get(buffer, {}).get(offset)
        return (
            version if version and version.stamp > self._races.overwritten(buffer, offset) else None
        )

    def _see(self, version: _Version, order: Order, bits: int, mode: Mode, now: int) -> None:
        order.observe(version.releases, bits, mode)
        if version.before and not any(
            cta == order.index and not bits & ~seen for cta, seen, _ in version.witnesses
        ):
            version.witnesses.append((order.index, bits, now))
            if len(version.witnesses) > _MOST_WITNESSES:
                version.before = None

    def _publish(
        self,
        order: Order,
        at: Footprint,
        offset: int,
        bits: int,
        mode: Mode,
        releases: Releases,
        old: _Version | None,
        now: int,
    ) -> _Version:
        version = _Version(now, releases)
        order.publish(releases, bits, mode, now)
        data, reasons = at.buffer.read(slice(offset, offset + at.size))
        # Memory does not yet hold the earlier turns of the same instruction.
        if (
            self._schedule.number
            and not np.count_nonzero(reasons)
            and not (old and old.stamp == now)
        ):
            version.before = data.copy(), old.releases if old else {}
            version.witnesses.append((order.index, bits, now))
        self._versions.setdefault(at.buffer, {})[offset] = version
        return version

    def _goes_stale(self, version: _Version, order: Order, bits: int, size: int) -> bool:
        """Once for each thread and version, and never if it knows of anyone who saw the version."""
        if (
            not version.before
            or len(version.before[0]) != size
            or bits & version.missed_by.get(order.index, 0)
        ):
            return False
        if not (self._schedule.number == 1 or self._schedule.flips()):
            return False
        views = order.clocks.of(bits)
        return not any(
            (cta == order.index and seen & bits)
            or any(
                clocks.unknown(clock, plane, cta, seen, stamp) != seen
                for _, clock in views
                for plane in (VISIBLE, SEQUENCED)
            )
            for cta, seen, stamp in version.witnesses
        )


def _by_offset(at: Footprint) -> dict[int, int]:
    if len(at.offsets) == 1:
        return {int(at.offsets[0]): at.lanes.bits}
    threads: dict[int, int] = {}
    for offset, thread in zip(at.offsets.tolist(), at.threads.tolist(), strict=True):
        threads[offset] = threads.get(offset, 0) | 1 << thread
    return threads
