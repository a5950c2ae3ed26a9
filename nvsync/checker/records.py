"""One instruction's access, as the checker keeps it, and where two such accesses meet."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple, TypeAlias

import numpy as np

from nvsync.checker.ordering import Order, Step, reached
from nvsync.ptx.effects import Engine
from nvsync.simulator.events import Access
from nvsync.simulator.lanes import Array, bits_of, whole
from nvsync.simulator.problems import Party

IsOver: TypeAlias = Callable[[Array, Array], Array]  # for rows, and indices into the threads

_ROW_SHIFT = 44  # above any offset
_MOST_PAIRS, _LEAST_PARTNERS = 1 << 19, 64
_WORTH_FOLDING = 2048
_NOBODY = np.zeros(0, int)


class AccessRecord:
    """It is over at its stamp on its track, or else with any of `phases`: a column and a count."""

    __slots__ = (
        "_columns", "_rows", "_sorted", "actor", "bits", "companions", "engine", "is_async",
        "is_distinct", "key", "keys", "mode", "phases", "row", "scalars", "size", "stamp", "task",
        "threads", "track", "values",
    )  # fmt: skip

    def __init__(
        self, event: Access, order: Order, stamp: int, phases: Sequence[tuple[int, int]] = ()
    ) -> None:
        actor, mode, ends, offsets = event.actor, event.mode, event.ends, event.offsets
        self.actor, self.mode, self.size, self.stamp = actor, mode, event.size, stamp
        self.task, self.bits, self.phases = order.task, actor.lanes.bits, phases
        self.row = event.row
        self.threads = actor.lanes.index if event.threads is None else event.threads
        self.keys, self.key = order.keys, order.key  # of its clusters; the second if there is one
        if event.row is not None:
            self.keys, self.key = order.keys[event.row :][:1], int(order.keys[event.row])
        self.engine = ends if isinstance(ends, Engine) else None
        self.is_async, self.track = ends is not None, 0
        if self.engine:
            self.track = order.tracks.index(
                self.engine.writes if mode.writes else self.engine.reads
            )
        self.is_distinct = False  # whether no two of its threads touch one address
        self.companions = 0  # threads that made the same store apart from it
        self.values: Sequence[Array] = ()  # what it stored, if others may store the same
        self.scalars: Sequence[Array] = ()  # the same, if all threads of a CTA stored one value
        self._sorted: tuple[Array, Array] | None = None
        self._columns, self._rows = offsets, None
        if offsets.size >= _WORTH_FOLDING and offsets.ndim > 1:
            rows = offsets[:, :1] - offsets[0, 0]
            if (offsets[0] + rows == offsets).all():  # as it mostly is, which saves much memory
                self._columns, self._rows = offsets[0].copy(), rows

    @property
    def offsets(self) -> Array:
        return self._columns if self._rows is None else self._columns + self._rows

    def stretches(self) -> tuple[Array, int]:
        """The offsets of the bytes that it touches, and how many follow each."""
        columns, rows, size = self._columns, self._rows, self.size
        width = len(columns) * size
        if rows is not None and _goes_up_by(columns, size) and _goes_up_by(rows, width):
            return columns[:1], len(rows) * width
        return self.offsets.ravel(), size

    @property
    def step(self) -> Step:
        return Step(self.actor, self.stamp)

    def party(self, role: str, bits: int = -1, rows: Array | None = None) -> Party:
        actor, bits = self.actor, self.bits & bits
        ctas = actor.roster.ctas[actor.rank]
        if self.row is not None:
            ctas = ctas[[self.row]]
        elif rows is not None:
            ctas = ctas[np.unique(rows)]
        threads = dict.fromkeys(ctas.tolist(), self.issuers(bits))
        return Party(actor.op, role, threads, self.task.number, actor.calls)

    def issuers(self, bits: int) -> int:
        """With all who make the access together with these threads."""
        return bits if self.mode.span == 1 else whole(bits, self.mode.span)

    def unknown(self, stamps: Array | None) -> int:
        """The threads whose part is not over, by what is known of their cluster."""
        if stamps is None:
            return self.bits
        if self.phases:
            is_over = any(at < len(stamps) and stamps[at] >= ended for at, ended in self.phases)
            return 0 if is_over else self.bits
        return self.bits & ~self.issuers(self.reached(stamps))

    def reached(self, stamps: Array | None) -> int:
        return reached(stamps, self.task, self.actor.rank, self.stamp, self.track)

    def is_repeated_by(self, other: AccessRecord) -> bool:
        """Whether each thread touches the same bytes in both."""
        return (
            (self.bits, self.size, self.key, self.actor.rank)
            == (other.bits, other.size, other.key, other.actor.rank)
            and (self.key >= 0 or self.keys is other.keys)
            and _same(self._columns, other._columns)
            and _same(self._rows, other._rows)
        )

    def has_distinct_offsets(self, in_rows: bool) -> bool:
        """`in_rows` says that its clusters share the memory."""
        columns, rows = self._columns, self._rows
        if columns.shape[-1] < len(self.threads) or (
            in_rows and self.key < 0 and columns.ndim == 1 and rows is None
        ):
            return False
        if rows is not None:
            return _are_distinct((columns - columns[0]).tobytes(), rows.tobytes())
        flat = columns.ravel()
        if len(flat) == 1 or (flat[1:] > flat[:-1]).all():
            return True
        flat = np.sort(flat)
        return bool((flat[1:] > flat[:-1]).all())

    def table(self, rows: Array | None = None) -> Array:
        """An offset for each thread, in a row for each of some clusters, or in one for all."""
        offsets = self._columns
        if self._rows is not None:
            offsets = offsets + (self._rows if rows is None else self._rows[rows])
        elif offsets.ndim == 1:
            offsets = offsets[None]
        elif rows is not None:
            offsets = offsets[rows]
        return offsets if offsets.shape[1] > 1 else offsets.repeat(len(self.threads), 1)

    def in_order(self) -> tuple[Array, Array]:
        """The offsets of all threads of all clusters, sorted, and the index of each."""
        if self._sorted is None:
            flat = np.broadcast_to(self.table(), (len(self.keys), len(self.threads))).ravel()
            ranked = flat.argsort(kind="stable")
            self._sorted = flat[ranked], ranked
        return self._sorted


class Overlap(NamedTuple):
    """Pairs that touch the same bytes: where, and for each side the index into its threads.

    Rows are None where the pairs stand for every cluster of the later access.
    """

    offsets: Array
    earlier: Array
    later: Array
    earlier_rows: Array | None = None
    later_rows: Array | None = None

    @staticmethod
    def of_all(parts: Sequence[Overlap]) -> Overlap:
        """Of those that have rows if the first has."""
        alike = [x for x in parts if (x.later_rows is None) == (parts[0].later_rows is None)]
        return Overlap(*(np.concatenate(x) for x in zip(*alike, strict=True) if x[0] is not None))

    def only(self, chosen: Array) -> Overlap:
        return Overlap(*(each[chosen] for each in self if each is not None))

    def parties(
        self, earlier: AccessRecord, later: AccessRecord, roles: tuple[str, str]
    ) -> list[Party]:
        """The later access comes first."""
        first = later.party(roles[1], bits_of(later.threads[self.later]), self.later_rows)
        second = earlier.party(roles[0], bits_of(earlier.threads[self.earlier]), self.earlier_rows)
        if self.earlier_rows is None:
            ctas = later.actor.roster.ctas[earlier.actor.rank].tolist()
            second.threads = dict.fromkeys(ctas, next(iter(second.threads.values())))
        return [first, second]


def overlap_in_rows(
    earlier: AccessRecord, later: AccessRecord, chosen: Array, rows: tuple[Array, Array] | None
) -> Overlap:
    """Of the earlier access's `chosen` threads with the later, in pairs of `rows` or in all."""
    own, theirs = earlier.table(rows and rows[0])[:, chosen], later.table(rows and rows[1])
    if len(own) > 1 or len(theirs) > 1:
        apart = np.arange(max(len(own), len(theirs)))[:, None] << _ROW_SHIFT
        own, theirs = own + apart, theirs + apart
    flat, others = own.ravel(), theirs.ravel()
    ranked = flat.argsort(kind="stable")
    first, end = _ranges(flat[ranked], earlier.size, others, later.size)
    counts = np.minimum(end - first, max(_LEAST_PARTNERS, _MOST_PAIRS // len(others)))
    second = np.arange(len(others)).repeat(counts)
    found = ranked[first[second] + np.arange(len(second)) - (counts.cumsum() - counts)[second]]
    offsets = np.maximum(flat[found], others[second]) % (1 << _ROW_SHIFT)
    row, column = np.divmod(second, theirs.shape[1])
    pairs = Overlap(offsets, chosen[found % len(chosen)], column)
    if rows is None:
        return pairs._replace(earlier_rows=row, later_rows=row) if len(own) > 1 else pairs
    return pairs._replace(earlier_rows=rows[0][row], later_rows=rows[1][row])


def overlap_across(earlier: AccessRecord, later: AccessRecord, is_over: IsOver | None) -> Overlap:
    """For each thread of the later access, one of another cluster that is not known to be over."""
    (offsets, ranked), width = earlier.in_order(), len(earlier.threads)
    others = np.broadcast_to(later.table(), (len(later.keys), len(later.threads))).ravel()
    first, end = _ranges(offsets, earlier.size, others, later.size)
    second = np.flatnonzero(first < end)
    if not len(second):
        return Overlap(*[_NOBODY] * 5)
    first, end = first[second], end[second]
    low = int(first.min())
    ranked, offsets = ranked[low : end.max()], offsets[low : end.max()]
    first, end = first - low, end - low
    if is_over:
        touched = np.zeros(len(ranked) + 1, int)
        np.add.at(touched, first, 1)
        np.add.at(touched, end, -1)
        kept = touched.cumsum()[:-1] > 0
        kept[kept] = ~is_over(*np.divmod(ranked[kept], width))
        before = np.append(0, kept.cumsum())
        ranked, offsets, first, end = ranked[kept], offsets[kept], before[first], before[end]
    keys = np.append(earlier.keys[ranked // width], -1)
    changes = np.append(np.flatnonzero(keys[1:] != keys[:-1]) + 1, len(keys))
    is_own = keys[first] == later.keys[second // len(later.threads)]
    found = np.where(is_own, changes[changes.searchsorted(first, "right")], first)
    found, second = found[found < end], second[found < end]
    own_rows, own = np.divmod(ranked[found], width)
    rows, theirs = np.divmod(second, len(later.threads))
    return Overlap(np.maximum(offsets[found], others[second]), own, theirs, own_rows, rows)


def _ranges(ranked: Array, size: int, others: Array, other_size: int) -> tuple[Array, Array]:
    return ranked.searchsorted(others - size, "right"), ranked.searchsorted(others + other_size)


@lru_cache(maxsize=64)
def _are_distinct(columns: bytes, rows: bytes) -> bool:
    flat = np.sort(np.add.outer(np.frombuffer(rows, int), np.frombuffer(columns, int)), None)
    return bool((flat[1:] > flat[:-1]).all())


def _goes_up_by(values: Array, step: int) -> bool:
    return bool((values[1:] - values[:-1] == step).all())


def _same(first: Array | None, second: Array | None) -> bool:
    if first is None or second is None:
        return first is second
    return first.shape == second.shape and first.tobytes() == second.tobytes()
