"""Vector clocks that threads share for as long as they know the same.

Every event has a stamp from one counter. A clock holds, for each thread of each CTA, the last
stamp that is known to come before; after a CTA's threads come its mbarriers, with the number of
their phases that are known to have ended. It does so on several planes, one for each order.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import count
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np

from nvsync.simulator.lanes import Array, pack

# EXECUTED orders instructions in time, which a relaxed barrier does too. VISIBLE is the memory
# model's causality order. SEQUENCED adds the order of fence.sc. The rest hold what has been made
# visible to another proxy.
EXECUTED, VISIBLE, SEQUENCED, ASYNC_SHARED, ASYNC_GLOBAL, MAP_RELEASED, MAP_ACQUIRED = range(7)
PLANES = 7

_DIGIT_BITS = 4
FANOUT = 1 << _DIGIT_BITS
NOTHING: Clock = {}

Value = TypeVar("Value")
_serials = count()


class Entry:
    """What is known of one CTA. Its stamps never change."""

    __slots__ = ("_covers", "_derived", "serial", "stamps", "threads")

    def __init__(self, stamps: Array, threads: int) -> None:
        self.stamps, self.threads, self.serial = stamps, threads, next(_serials)
        self._covers: set[int] = set()  # serials of older entries that add nothing to it
        self._derived: dict[object, Entry | None] = {}

    def knowing(self, plane: int, stamp: int) -> int:
        """The threads that are known up to `stamp`."""
        return pack(self.stamps[plane, : self.threads] >= stamp)

    def at(self, plane: int, column: int) -> int:
        return self.stamps.item(plane, column) if column < self.stamps.shape[1] else 0

    def widened(self, columns: int) -> Array:
        """A copy of the stamps with at least so many columns."""
        missing = columns - self.stamps.shape[1]
        return np.pad(self.stamps, ((0, 0), (0, missing))) if missing > 0 else self.stamps.copy()

    def succeeded_by(self, stamps: Array) -> Entry:
        later = Entry(stamps, self.threads)
        later._covers.add(self.serial)
        return later

    def joined(self, other: Entry) -> Entry:
        old, new = (self, other) if self.serial < other.serial else (other, self)
        if old.serial in new._covers:
            return new
        if old.stamps.shape == new.stamps.shape:
            stamps = np.maximum(old.stamps, new.stamps)
        else:
            stamps = np.maximum(old.widened(new.stamps.shape[1]), new.widened(old.stamps.shape[1]))
        if stamps.tobytes() == new.stamps.tobytes():
            new._covers.add(old.serial)
            return new
        both = new.succeeded_by(stamps)
        both._covers.add(old.serial)
        return both

    def raised(self, source: int, target: int) -> Entry:
        """With all that the plane `source` knows known on `target` too."""
        if (source, target) not in self._derived:
            stamps = self.stamps.copy()
            np.maximum(stamps[source], stamps[target], out=stamps[target])
            raised = self._derived[source, target] = self.succeeded_by(stamps)
            raised._derived[source, target] = None
        return self._derived[source, target] or self

    def only(self, plane: int) -> Entry:
        if plane not in self._derived:
            stamps = np.zeros_like(self.stamps)
            stamps[plane] = self.stamps[plane]
            self._derived[plane] = Entry(stamps, self.threads)
        return self._derived[plane] or self


# The entries of the CTAs below FANOUT, and under each larger number that has one digit in that
# base, a clock of the CTAs from there on. Clocks share what is equal, and never change.
Clock: TypeAlias = dict[int, Any]


def entry_of(clock: Clock, cta: int) -> Entry | None:
    while cta >= FANOUT:
        first = _first_of_branch(cta)
        clock, cta = clock.get(first, NOTHING), cta - first
    return clock.get(cta)


def with_entry(clock: Clock, cta: int, entry: Entry) -> Clock:
    if cta < FANOUT:
        return {**clock, cta: entry}
    first = _first_of_branch(cta)
    return {**clock, first: with_entry(clock.get(first, NOTHING), cta - first, entry)}


def join(first: Clock | None, second: Clock) -> Clock:
    if not first or first is second:
        return second
    both = second
    for key, own in first.items():
        other = second.get(key)
        if other is not own:
            if other is not None:
                own = own.joined(other) if key < FANOUT else join(own, other)
            if own is not other:
                both = dict(second) if both is second else both
                both[key] = own
    return first if both is not second and both == first else both


def join_all(clocks: Iterable[Clock]) -> Clock:
    joined = NOTHING
    for clock in clocks:
        joined = join(joined, clock)
    return joined


def only(clock: Clock, plane: int) -> Clock:
    return _changed(clock, lambda entry: entry.only(plane))


def raised(clock: Clock, source: int, target: int) -> Clock:
    return _changed(clock, lambda entry: entry.raised(source, target))


def unknown(clock: Clock, plane: int, cta: int, bits: int, stamp: int) -> int:
    """Those of the threads whose event at `stamp` the clock does not know."""
    entry = entry_of(clock, cta)
    return bits & ~entry.knowing(plane, stamp) if entry else bits


def phases_known(clock: Clock, plane: int, cta: int, column: int) -> int:
    entry = entry_of(clock, cta)
    return entry.at(plane, column) if entry else 0


def _first_of_branch(cta: int) -> int:
    shift = (cta.bit_length() - 1) // _DIGIT_BITS * _DIGIT_BITS
    return cta >> shift << shift


def _changed(clock: Clock, change: Callable[[Entry], Entry]) -> Clock:
    return {key: change(x) if key < FANOUT else _changed(x, change) for key, x in clock.items()}


class Partition(Generic[Value]):
    """A value for each of some threads, stored once for all that share it."""

    __slots__ = ("parts",)

    def __init__(self, *parts: tuple[int, Value]) -> None:
        self.parts = list(parts)

    def of(self, bits: int) -> list[tuple[int, Value]]:
        return [(held & bits, value) for held, value in self.parts if held & bits]

    def drop(self, bits: int) -> None:
        self.parts = [(held & ~bits, value) for held, value in self.parts if held & ~bits]

    def assign(self, parts: list[tuple[int, Value]]) -> None:
        self.drop(sum([bits for bits, _ in parts]))
        by_value: dict[int, tuple[int, Value]] = {}
        for bits, value in self.parts + parts:
            same = by_value.get(id(value))
            by_value[id(value)] = (bits | same[0] if same else bits), value
        self.parts = list(by_value.values())

    def update(self, bits: int, change: Callable[[Value], Value]) -> None:
        self.assign([(part, change(value)) for part, value in self.of(bits)])
