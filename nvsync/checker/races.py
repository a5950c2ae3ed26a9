"""Finds accesses that conflict and are not ordered."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import numpy as np

from nvsync.checker import clocks, collisions, race_messages
from nvsync.checker.clocks import (
    EXECUTED,
    FAR,
    MAP_ACQUIRED,
    NARROW,
    SHUFFLED,
    VISIBLE,
    Clock,
    Node,
    Plane,
)
from nvsync.checker.ordering import Order
from nvsync.checker.outcome import RunOutcome
from nvsync.checker.records import AccessRecord, IsOver, Overlap, overlap_across, overlap_in_rows
from nvsync.checker.shadow import AccessKind, History, Link
from nvsync.checker.versions import VersionedCells, Witness
from nvsync.ptx import idioms
from nvsync.ptx.effects import Scope
from nvsync.simulator.lanes import WARP, Array, bits_of, lanes_of
from nvsync.simulator.memory import Region
from nvsync.simulator.problems import Party

_MOST_RACES = 4  # of one access with one list; more would only repeat them
_MOST_RIVALS = 64  # to look at for one more pair, once a run is known not to speak for all
_MOST_COMPARISONS = 2  # of tries in one walk, since those that are unrelated are slow to compare
_FEW_VIEWS = 4
_FIRST = np.zeros(1, int)
_TOLERATED = {SHUFFLED: race_messages.by_shuffle, NARROW: race_messages.by_narrow_arrival}


class RaceCheck:
    """Holds one access against the histories of its cells."""

    def __init__(
        self,
        later: AccessRecord,
        region: Region,
        order: Order,
        cells: VersionedCells | None,
        outcome: RunOutcome,
        weak_links: Callable[[AccessRecord, AccessRecord], list[Party]],
    ) -> None:
        self._later, self._region, self._order = later, region, order
        self._cells, self._outcome, self._weak_links = cells, outcome, weak_links
        self._views = order.clocks[later.actor.rank].of(later.bits)
        self._is_global = region.rank is None
        self._visible: tuple[Plane, ...] = (VISIBLE,)
        if region.rank is not None:
            self._visible += (clocks.shared_only(region.rank),)
        self._seen: set[AccessRecord] = set()

    def against(self, kind: AccessKind, histories: Sequence[History]) -> None:
        lists = {
            link: other
            for history in histories
            for other, link in history.links.items()
            if kind.writes or other.writes
        }
        for link, other in lists.items():
            if "read-only" in (kind.proxy, other.proxy) and self._breaks_read_only(link.record):
                continue
            is_alike = (
                kind.op and other.op and (kind.element, kind.proxy) == (other.element, other.proxy)
            )
            if is_alike and _always_strong(kind, other):
                self._note_rivals(link, kind, other)
                continue
            races = 0
            planes = self._planes(other)
            if (link.record.actor.op, self._later.actor.op) in self._outcome.unfenced:
                planes = planes[:1]  # one such warning is enough
            for earlier in self._suspects(link, planes):
                if is_alike and self._are_strong(earlier):
                    self._note_rivals(Link(earlier), kind, other)
                elif earlier not in self._seen:
                    self._seen.add(earlier)
                    races += self._judge(earlier, *planes)
                if races == _MOST_RACES:
                    break

    def _planes(self, other: AccessKind) -> list[tuple[Plane, ...]]:
        """It must be ordered on one of each. What is generic reaches another proxy by a fence."""
        proxy, rank = self._later.mode.proxy, self._region.rank
        if other.is_async and not other.writes:
            return [(EXECUTED,)]  # a read that has ended cannot be disturbed
        if other.proxy != "generic" or proxy not in ("async", "tensormap"):
            return [self._visible]
        if proxy == "tensormap":
            return [self._visible, (MAP_ACQUIRED,)]
        if rank is not None:
            return [self._visible, (clocks.async_shared(rank),)]
        return [self._visible, (clocks.ASYNC_GLOBAL,)] if other.writes else [self._visible]

    def _judge(
        self, earlier: AccessRecord, planes: tuple[Plane, ...], *proxied: tuple[Plane, ...]
    ) -> bool:
        """Returns whether it is an error."""
        later, region, report = self._later, self._region, self._outcome.report
        if found := self._race(earlier, planes):
            tolerated = next(
                (each for each in _TOLERATED if not self._race(earlier, (*planes, each))), None
            )
            if not (tolerated or self._race(earlier, (*planes, *_TOLERATED))):
                tolerated = NARROW
            if not tolerated:
                if collisions.repeats_a_value(region, earlier, later, found, self._outcome):
                    return False
                is_in_time = not self._race(earlier, (EXECUTED,))
                links = self._weak_links(earlier, later) if is_in_time else None
                if links and self._is_global and _is_staged_read(earlier):
                    report(race_messages.reuse(region, earlier, later, found, links))
                    return False
                report(race_messages.race(region, earlier, later, found, links))
                return True
            report(_TOLERATED[tolerated](region, earlier, later, found))
        # Triton reuses the word that tcgen05.alloc wrote, whose reads get a warning of their own.
        is_reuse = later.mode.writes and "alloc" in earlier.actor.op.instruction.qualifiers
        if proxied and not is_reuse and (found := self._race(earlier, proxied[0])):
            report(problem := race_messages.unfenced(region, earlier, later, found))
            if earlier.mode.writes:
                return problem.code == "missing-proxy-fence"
            self._outcome.unfenced.add((earlier.actor.op, later.actor.op))
        return False

    def _breaks_read_only(self, earlier: AccessRecord) -> bool:
        """No barrier makes a write visible to the read-only cache; only a launch does."""
        task, later = earlier.task, self._later
        if task is not later.task and clocks.has_ended(self._order.start, task.stream, task.number):
            return False
        if earlier.mode.writes:
            self._outcome.report(race_messages.not_read_only(self._region, earlier, later))
        elif task is later.task and not self._race(earlier, self._visible):
            self._outcome.report(
                race_messages.written_after_read_only(self._region, earlier, later)
            )
        return earlier.mode.writes

    def _note_rivals(self, link: Link, kind: AccessKind, other: AccessKind) -> None:
        """Morally strong accesses do not race, but their order may change what happens."""
        outcome, later = self._outcome, self._later
        assert kind.op and other.op
        if (kind.commutes and kind.commutes == other.commutes) or outcome.knows(other.op, kind.op):
            return
        if other.writes and not other.commutes and not outcome.dependence:
            link = Link(link.record)  # they are in order, so the last speaks for all
        suspects = self._suspects(link, [self._visible])
        for earlier in islice(suspects, _MOST_RIVALS if outcome.dependence else None):
            if self._race(earlier, self._visible, heeds_observers=False):
                outcome.add_rivals(earlier, later, self._region)
                self._check_hand_over(earlier)
                return

    def _check_hand_over(self, earlier: AccessRecord) -> None:
        """A volatile read that is no poll takes data, and nothing makes that the new value."""
        pair = (earlier, self._later)
        for write, read in (pair, pair[::-1]):
            op = read.actor.op
            is_data = (
                "volatile" in op.instruction.qualifiers
                and not read.mode.writes
                and write.mode.writes
                and not write.mode.updates
                and not idioms.decides_a_branch(op)
            )
            if is_data and (found := self._race(earlier, self._visible)):
                self._outcome.report(
                    race_messages.volatile(self._region, earlier, self._later, found)
                )

    def _are_strong(self, earlier: AccessRecord) -> bool:
        later = self._later
        if self._is_global and min(earlier.key, later.key) < 0:
            is_wide = min(earlier.mode.scope, later.mode.scope) > Scope.CLUSTER
            if not is_wide and len(overlap_across(earlier, later, None).offsets):
                return False
            keys = [0, 0]
        else:
            keys = [earlier.key, later.key] if self._is_global else [0, 0]
        first, second = (
            Witness(key, each.step, each.mode.scope)
            for key, each in zip(keys, (earlier, later), strict=True)
        )
        return first.is_strong_with(second)

    def _suspects(self, head: Link, planes: Sequence[tuple[Plane, ...]]) -> Iterator[AccessRecord]:
        for _, clock in self._views:
            for each in planes:
                yield from self._not_known_over(head, clock, clocks.on(clock, *each))

    def _not_known_over(self, head: Link, clock: Clock, known: Node) -> Iterator[AccessRecord]:
        """Skips a CTA's accesses at once, if all their threads are known to be past the newest.

        The rest of a list is skipped if no more knowledge than this has cleared it before.
        """
        later, comparisons = self._later, _MOST_COMPARISONS
        trie = known.content.get(FAR) if self._is_global else None
        link: Link | None = head
        first_clear = None  # from where on the trie alone has covered every access
        while link:
            record = link.record
            if trie and link.cleared and (comparisons or link.cleared is trie):
                if clocks.join(link.cleared, trie) is trie:
                    break
                comparisons -= 1
            if trie and record.key >= 0 and _is_past(link, clocks.far(known, record.key)):
                first_clear, link = first_clear or link, link.other_cta
                continue
            first_clear = None
            is_near = not self._is_global or 0 <= record.key == later.key
            if _has_ended(record, later, clock) or (is_near and _is_past(link, clocks.near(known))):
                link = link.other_cta
            else:
                yield record
                link = link.earlier
        if first_clear:
            first_clear.cleared = trie

    def _race(
        self, earlier: AccessRecord, planes: tuple[Plane, ...], heeds_observers: bool = True
    ) -> Overlap | None:
        later = self._later
        own = self._known_to_own(earlier, planes)
        writer = later if later.mode.writes else earlier
        if (
            own & earlier.bits == earlier.bits
            and writer.is_distinct
            and earlier.is_repeated_by(later)
        ):
            return None  # each thread touches only what is its own
        found = []
        heeds_observers &= bool(earlier.mode.scope) and planes[0] in (VISIBLE, EXECUTED)
        for bits, clock in self._views_that_meet(earlier):
            if _has_ended(earlier, later, clock):
                continue
            for pairs in self._unordered(earlier, clocks.on(clock, *planes), own, bits, planes):
                pairs = pairs.only(
                    lanes_of(bits, later.task.width).mask[later.threads[pairs.later]]
                )
                if len(pairs.offsets) and heeds_observers:
                    pairs = self._unobserved(earlier, pairs, bits, clock)
                if len(pairs.offsets):
                    found.append(pairs)
        return Overlap.of_all(found) if found else None

    def _views_that_meet(self, earlier: AccessRecord) -> list[tuple[int, Clock]]:
        """Where each lane has acquired something else, most have no part in a given overlap."""
        later = self._later
        if len(self._views) <= _FEW_VIEWS or min(earlier.key, later.key) < 0:
            return self._views
        pairs = overlap_in_rows(earlier, later, np.arange(len(earlier.threads)), None)
        meeting = bits_of(later.threads[pairs.later])
        return [view for view in self._views if view[0] & meeting]

    def _unordered(
        self, earlier: AccessRecord, known: Node, own: int, bits: int, planes: tuple[Plane, ...]
    ) -> Iterator[Overlap]:
        later, rows = self._later, None
        if self._is_global and earlier.key != later.key and min(earlier.key, later.key) >= 0:
            if missing := earlier.unknown(clocks.far(known, earlier.key)):
                yield self._of_missing(earlier, missing, (_FIRST, _FIRST))
            return
        if self._is_global and min(earlier.key, later.key) < 0:
            yield overlap_across(earlier, later, _is_over(earlier, known))
            if earlier.keys is not later.keys:
                _, *common = np.intersect1d(earlier.keys, later.keys, True, True)
                rows = common[0], common[1]
                if not len(rows[0]):
                    return
        missing = earlier.unknown(clocks.near(known))
        if missing and not (missing == bits and bits.bit_count() == 1 and own & bits):
            yield self._without_own(
                earlier, self._of_missing(earlier, missing, rows), missing, own, planes
            )

    def _of_missing(
        self, earlier: AccessRecord, missing: int, rows: tuple[Array, Array] | None
    ) -> Overlap:
        mask = lanes_of(missing, earlier.task.width).mask[earlier.threads]
        if earlier.values or not (
            earlier.is_distinct or earlier.mode.scope or not earlier.mode.writes
        ):
            pairs = overlap_in_rows(earlier, self._later, np.arange(len(mask)), rows)
            own = (
                self._known_to_own(earlier, self._visible)
                if rows is None or rows[0] is not _FIRST
                else 0
            )
            return collisions.without_joint_stores(
                earlier, self._later, pairs, mask, own, self._outcome, self._region
            )
        return overlap_in_rows(earlier, self._later, np.flatnonzero(mask), rows)

    def _without_own(
        self,
        earlier: AccessRecord,
        pairs: Overlap,
        missing: int,
        own: int,
        planes: tuple[Plane, ...],
    ) -> Overlap:
        later, span = self._later, earlier.mode.span
        if earlier.actor.rank != later.actor.rank or not len(pairs.offsets):
            return pairs
        first, second = earlier.threads[pairs.earlier], later.threads[pairs.later]
        is_own = lanes_of(own, later.task.width).mask[second] & (first // span == second // span)
        met = self._order.last_exchanges(later.actor.rank) if SHUFFLED in planes else None
        if met is not None and not earlier.is_async:
            is_own |= (
                (first // WARP == second // WARP)
                & (met[first] == met[second])
                & (met[first] > earlier.stamp)
            )
        return pairs.only(~is_own)

    def _known_to_own(self, earlier: AccessRecord, planes: tuple[Plane, ...]) -> int:
        """The threads that know, with no help, that their own part is over."""
        later, is_base = self._later, planes[0] in (VISIBLE, EXECUTED)
        if (
            earlier.task is not later.task
            or earlier.actor.rank != later.actor.rank
            or earlier.phases
        ):
            return 0
        if is_base and not earlier.track:
            return earlier.issuers(earlier.bits) & (1 << later.task.width) - 1
        return earlier.reached(self._order.own.get(VISIBLE if is_base else planes[0]))

    def _unobserved(
        self, earlier: AccessRecord, pairs: Overlap, bits: int, clock: Clock
    ) -> Overlap:
        """A strong write also comes before all that follows a read which has observed it."""
        later, size = self._later, earlier.mode.element
        if not (self._cells and earlier.mode.writes) or earlier.is_async:
            return pairs
        observed: dict[tuple[int, int], dict[tuple[int, int], Witness]] = {}
        ends = np.minimum(
            earlier.table()[0, pairs.earlier] + earlier.size,
            later.table()[0, pairs.later] + later.size,
        )
        observers = set()
        for offset, end, first, second in zip(
            pairs.offsets.tolist(),
            ends.tolist(),
            earlier.threads[pairs.earlier].tolist(),
            later.threads[pairs.later].tolist(),
            strict=True,
        ):
            for place in range(offset // size * size, end, size):
                if (place, second) not in observed:
                    cell = self._cells.get(place, size)
                    observed[place, second] = (
                        cell.observed_by(self._order, later.actor.rank, 1 << second, clock)
                        if cell
                        else {}
                    )
                if not (observer := observed[place, second].get((earlier.stamp, first))):
                    return pairs
                observers.add(observer.step.actor.op)
        for op in observers:
            self._outcome.add_pair(earlier.actor.op, op)
        return pairs.only(_FIRST[:0])


def _always_strong(first: AccessKind, second: AccessKind) -> bool:
    if min(first.scope, second.scope) > Scope.CLUSTER:
        return first.device == second.device or first.scope == second.scope == Scope.SYS
    return first.domain == second.domain


def _is_staged_read(record: AccessRecord) -> bool:
    op = record.actor.op
    return op.instruction.opcode == "ld" and not record.mode.scope and idioms.is_staged(op)


def _has_ended(earlier: AccessRecord, later: AccessRecord, clock: Clock) -> bool:
    task = earlier.task
    return task is not later.task and clocks.has_ended(clock, task.stream, task.number)


def _is_past(link: Link, stamps: Array | None) -> bool:
    record = link.record
    if record.phases:
        return not record.unknown(stamps)
    return not link.bits & ~record.issuers(record.reached(stamps))


def _is_over(earlier: AccessRecord, known: Node) -> IsOver | None:
    def is_over(rows: Array, indices: Array) -> Array:
        distinct, inverse = np.unique(rows, return_inverse=True)
        missing = (
            earlier.unknown(clocks.far(known, key)) for key in earlier.keys[distinct].tolist()
        )
        table = np.array([lanes_of(bits, earlier.task.width).mask for bits in missing])
        over: Array = ~table[inverse, earlier.threads[indices]]
        return over

    return is_over if FAR in known.content else None
