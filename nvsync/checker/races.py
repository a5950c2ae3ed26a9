"""Finds accesses that conflict and are not ordered.

Each cell of a buffer points at its history: for each kind of access, a list of those since the last
weak write, the newest first. Cells with the same past share one history, so an instruction costs
about the same however many threads execute it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice, product
from typing import NamedTuple, TypeAlias, get_args

import numpy as np

from nvsync.checker import clocks, race_messages
from nvsync.checker.accesses import Access
from nvsync.checker.clocks import (
    ASYNC_GLOBAL,
    ASYNC_SHARED,
    EXECUTED,
    MAP_ACQUIRED,
    VISIBLE,
    Clock,
)
from nvsync.checker.ordering import Domain
from nvsync.simulator.events import Observer, Proxy
from nvsync.simulator.lanes import WARP, Array, bits_of, lanes_of
from nvsync.simulator.memory import Buffer, round_up

_COARSEST, _PAGE, _MOST_OBSERVERS = 16, 4096, 64
_MOST_RACES = 4  # of one access with one list; more would only repeat them


class Kind(NamedTuple):
    """Accesses of one kind conflict with the same others."""

    writes: bool
    proxy: str
    is_async: bool
    reach: Domain | None  # the widest that its scope spans, if it is strong
    element: int
    commutes: str


class Link(NamedTuple):
    access: Access
    earlier: Link | None
    other_cta: Link | None  # the newest earlier one from another CTA
    bits: int  # the threads of all accesses down to that one


class History:
    __slots__ = ("links", "overwritten")

    def __init__(self, links: dict[Kind, Link], overwritten: int) -> None:
        self.links, self.overwritten = links, overwritten  # the stamp of the last weak write

    def followed_by(self, kind: Kind, access: Access) -> History:
        earlier = self.links.get(kind)
        if earlier and not access.is_async and earlier.access.is_repeated_by(access):
            earlier = earlier.earlier
        link = Link(access, earlier, earlier, access.bits)
        if earlier and earlier.access.order is access.order:
            link = Link(access, earlier, earlier.other_cta, access.bits | earlier.bits)
        return History({**self.links, kind: link}, self.overwritten)


Views: TypeAlias = list[tuple[int, Clock]]

_UNTOUCHED = History({}, 0)
_WEAK_KINDS = {
    (writes, proxy, is_async): Kind(writes, proxy, is_async, None, 0, "")
    for writes, proxy, is_async in product((False, True), get_args(Proxy), (False, True))
}


class Shadow:
    """The histories of the used part of a buffer. Cells shrink to fit the finest access."""

    def __init__(self) -> None:
        self.cell, self.start = _COARSEST, 0
        self.histories: Array = np.empty(0, object)

    def at(self, offset: int) -> History:
        history: History = self.histories[(offset - self.start) // self.cell]
        return history

    def cells(self, buffer: Buffer, access: Access) -> slice | Array:
        offsets, size = access.offsets, access.size
        # Threads' own accesses are aligned to their size. Copies and fragments need not be.
        is_aligned = not access.is_async and access.mode.span == 1
        fit = size if is_aligned else size | int(np.bitwise_or.reduce(offsets))
        if fit % self.cell:
            self.histories = self.histories.repeat(self.cell // (fit & -fit))
            self.cell = fit & -fit
        if len(self.histories) * self.cell < len(buffer.data):
            self._cover(int(offsets.min()), int(offsets.max()) + size, len(buffer.data))
        if len(offsets) == 1:
            first = (int(offsets[0]) - self.start) // self.cell
            return slice(first, first + size // self.cell)
        firsts: Array = offsets - self.start >> self.cell.bit_length() - 1
        if size == self.cell:
            return firsts
        return np.add.outer(firsts, np.arange(size // self.cell)).ravel()

    def _cover(self, low: int, high: int, limit: int) -> None:
        covered = len(self.histories) * self.cell
        if not covered:
            self.start = low // _PAGE * _PAGE
        start, end, spare = self.start, self.start + covered, round_up(covered // 2, _PAGE)
        if low < start:
            start = max(low // _PAGE * _PAGE - spare, 0)
        if high > end:
            end = min(round_up(high, _PAGE) + spare, limit)
        if end - start > covered:
            histories = np.full((end - start) // self.cell, _UNTOUCHED, object)
            histories[(self.start - start) // self.cell :][: len(self.histories)] = self.histories
            self.start, self.histories = start, histories


class Races:
    def __init__(self, observer: Observer) -> None:
        self._observer = observer
        self.shadows: dict[Buffer, Shadow] = {}
        self.acquired_maps: set[tuple[Buffer, int]] = set()  # that some proxy fence has named
        self._is_deterministic = True

    def overwritten(self, buffer: Buffer, offset: int) -> int:
        return self.shadows[buffer].at(offset).overwritten

    def add(self, buffer: Buffer, access: Access) -> None:
        shadow = self.shadows.get(buffer) or self.shadows.setdefault(buffer, Shadow())
        cells = shadow.cells(buffer, access)
        each: list[History] = shadow.histories[cells].tolist()
        histories = each[:1] if each.count(each[0]) == len(each) else list(dict.fromkeys(each))
        kind = _kind_of(access)
        self._check(buffer, access, kind, histories)
        if kind.writes and not kind.reach:
            _join_split_store(access, kind, histories)
            shadow.histories[cells] = History(
                {kind: Link(access, None, None, access.bits)}, access.stamp
            )
        elif len(histories) == 1:
            shadow.histories[cells] = histories[0].followed_by(kind, access)
        else:
            later = {history: history.followed_by(kind, access) for history in histories}
            shadow.histories[cells] = np.fromiter(map(later.__getitem__, each), object, len(each))

    def check_own_threads(
        self, buffer: Buffer, access: Access, values: Sequence[Array], unknown: Array | None
    ) -> None:
        """Threads of one weak store may collide only within a warp, and with one value."""
        offsets = access.each_offset()
        if len(offsets) == 1 or (len(access.offsets) > 1 and (offsets[1:] > offsets[:-1]).all()):
            return
        ranked = offsets.argsort(kind="stable")
        same = np.flatnonzero(offsets[ranked[1:]] == offsets[ranked[:-1]])
        if not len(same):
            return
        access.repeats = True
        first, second = ranked[same], ranked[same + 1]
        clash = access.threads[first] // WARP != access.threads[second] // WARP
        for value in values:
            clash |= _differ(value, first, value, second)
        if clash.any():
            contested = offsets[first[clash]]
            bits = bits_of(access.threads[np.isin(offsets, contested)])
            self._observer.report(race_messages.collision(buffer, access, int(contested[0]), bits))
        elif unknown is not None and len(unknown) > 1 and unknown[np.append(first, second)].any():
            offset = int(offsets[first[0]])
            self._observer.report(race_messages.unknown_collision(buffer, access, offset))

    def _check(self, buffer: Buffer, access: Access, kind: Kind, histories: list[History]) -> None:
        seen: set[Access] = set()
        for history in histories:
            for other, link in history.links.items():
                if other.writes and kind.proxy == "read-only":
                    self._observer.report(race_messages.not_read_only(buffer, link.access, access))
                elif other.writes and kind.proxy == "tensormap" and self._skipped(buffer, access):
                    self._observer.report(race_messages.not_acquired(buffer, link.access, access))
                elif kind.writes or other.writes:
                    self._check_list(buffer, access, kind, history, other, seen)

    def _skipped(self, buffer: Buffer, use: Access) -> bool:
        return (buffer, int(use.offsets[0])) not in self.acquired_maps

    def _check_list(
        self,
        buffer: Buffer,
        access: Access,
        kind: Kind,
        history: History,
        other: Kind,
        seen: set[Access],
    ) -> None:
        link = history.links[other]
        # These are morally strong, if each one's scope includes the other's thread.
        are_alike = kind.reach and other.reach and kind.element == other.element
        are_alike = are_alike and kind.proxy == other.proxy
        # Their order then matters only for whether one schedule speaks for all.
        commute = kind.commutes and kind.commutes == other.commutes
        order_matters = self._is_deterministic and not commute
        if are_alike and kind.reach == other.reach:
            if not order_matters:
                return
            if other.writes and not other.commutes:  # they are in order, so the last speaks for all
                link = Link(link.access, None, None, link.access.bits)
        views, plane = access.order.clocks.of(access.bits), _plane(buffer, other, kind)
        races = 0
        observer = (
            _last_observer(history, access, views)
            if other.reach and other.writes and not are_alike and plane == VISIBLE
            else None
        )
        for earlier in _suspects(link, views, plane, seen):
            if observer and earlier.stamp <= observer.stamp and _span_each_other(earlier, observer):
                seen.discard(earlier)  # its other cells may have gone unobserved
                continue
            if not (are_alike and _span_each_other(earlier, access)):
                races += self._check_pair(buffer, earlier, access, views, plane)
            elif order_matters and _race(earlier, access, views, plane):
                self._is_deterministic = order_matters = False
                self._observer.depends_on_schedule(access.op, "communicates through memory")
            if races == _MOST_RACES:
                return

    def _check_pair(
        self, buffer: Buffer, earlier: Access, later: Access, views: Views, plane: int
    ) -> bool:
        if race := _race(earlier, later, views, plane):
            ordered = [on for on in (EXECUTED, VISIBLE) if not _race(earlier, later, views, on)]
            self._observer.report(race_messages.race(buffer, earlier, later, race, ordered))
        return race is not None


def _last_observer(history: History, access: Access, views: Views) -> Access | None:
    """The newest strong read before `access`. The strong writes that it saw come before it too."""
    reads = []
    for kind, link in history.links.items():
        if kind.reach and not kind.commutes and not kind.is_async:
            for read in islice(_accesses(link), _MOST_OBSERVERS):
                is_read = read.mode.observes and read.op.instruction.opcode != "st"
                if is_read and _is_behind(read, access, views):
                    reads.append(read)
                    break
    return max(reads, key=lambda read: read.stamp, default=None)


def _is_behind(read: Access, access: Access, views: Views) -> bool:
    if not read.mode.writes and read.is_repeated_by(access):
        return True  # each thread has looked for itself
    return not _race(read.last_turns(), access, views, VISIBLE)


def _accesses(link: Link | None) -> Iterator[Access]:
    while link:
        yield link.access
        link = link.earlier


def _join_split_store(access: Access, kind: Kind, histories: list[History]) -> None:
    """The part of a warp that made the same store earlier may read it back, too."""
    for history in histories if access.values else ():
        link = history.links.get(kind)
        if link and link.access.op is access.op and link.access.order is access.order:
            access.companions |= link.access.bits | link.access.companions


def _kind_of(access: Access) -> Kind:
    mode = access.mode
    if not mode.scope:
        return _WEAK_KINDS[mode.writes, mode.proxy, access.is_async]
    reach = access.order.domains[mode.scope][-1]
    return Kind(mode.writes, mode.proxy, access.is_async, reach, mode.element, mode.commutes)


def _span_each_other(first: Access, second: Access) -> bool:
    own, theirs = (access.order.domains[access.mode.scope] for access in (first, second))
    return any(domain in theirs for domain in own)


def _plane(buffer: Buffer, earlier: Kind, later: Kind) -> int:
    """A generic write reaches another proxy only through a proxy fence."""
    if not earlier.writes or earlier.proxy != "generic" or later.proxy == "generic":
        return VISIBLE
    if later.proxy == "tensormap":
        return MAP_ACQUIRED
    return ASYNC_SHARED if buffer.owner else ASYNC_GLOBAL


def _suspects(link: Link | None, views: Views, plane: int, seen: set[Access]) -> Iterator[Access]:
    """Skips a CTA's accesses all at once, if all their threads are known to be past the newest."""
    while link:
        access, bits = link.access, link.bits
        if access not in seen:
            cta, stamp = access.order.index, access.stamp
            if not access.is_async and not any(
                clocks.unknown(clock, plane, cta, bits, stamp) for _, clock in views
            ):
                link = link.other_cta
                continue
            seen.add(access)
            yield access
        link = link.earlier


def _race(earlier: Access, later: Access, views: Views, plane: int) -> race_messages.Race | None:
    own = earlier.known_to_own(plane) if earlier.order is later.order else 0
    writer = later if later.mode.writes else earlier
    has_one_writer_each = not (writer.repeats or writer.mode.scope)
    if own == earlier.bits and has_one_writer_each and earlier.is_repeated_by(later):
        return None  # each thread touches only what is its own
    pairs = None
    before = after = offset = 0
    for bits, clock in views:
        missing = earlier.unknown(clock, plane)
        if not missing or (missing == bits and bits.bit_count() == 1 and own & bits):
            continue
        if pairs is None:
            pairs = earlier.overlaps(later)
        first, second = earlier.threads[pairs[0]], later.threads[pairs[1]]
        width, span = later.order.width, earlier.mode.span
        racing = lanes_of(missing, earlier.order.width).mask[first]
        if own:
            racing &= ~(lanes_of(own, width).mask[second] & (first // span == second // span))
        if earlier.repeats or earlier.values:
            racing = _without_joint_stores(earlier, later, pairs, racing)
        racing &= lanes_of(bits & ~(earlier.companions if own else 0), width).mask[second]
        if racing.any():
            before, after = before | bits_of(first[racing]), after | bits_of(second[racing])
            at = racing.argmax()
            offset = max(earlier.each_offset()[pairs[0][at]], later.each_offset()[pairs[1][at]])
    return race_messages.Race(before, after, int(offset)) if after else None


def _without_joint_stores(
    earlier: Access, later: Access, pairs: tuple[Array, Array], racing: Array
) -> Array:
    """Lanes of a warp that store one value make one write, which is over once any of them is."""
    own, theirs = pairs
    warps = earlier.threads[own] // WARP
    writes = (earlier.each_offset()[own] * len(later.threads) + theirs) * WARP + warps
    racing = racing & ~np.isin(writes, writes[~racing])
    if earlier.op is later.op and earlier.order is later.order and later.values:
        clash = warps != later.threads[theirs] // WARP
        for first, second in zip(earlier.values, later.values, strict=False):
            clash |= _differ(first, own, second, theirs)
        racing &= clash
    return racing


def _differ(first: Array, at: Array, second: Array, other_at: Array) -> Array:
    first, second = first[at % len(first)], second[other_at % len(second)]
    differ: Array = (first.view(np.uint8) != second.view(np.uint8)).reshape(len(at), -1).any(1)
    return differ
