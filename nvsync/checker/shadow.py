"""Remembers who has touched each cell of a region since its last weak write.

A cell holds the number of its history. Cells with the same past share one, so an instruction costs
about the same however many threads execute it. Reads are entered only when a write comes.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from nvsync.checker.clocks import Node
from nvsync.checker.ordering import domain_name
from nvsync.checker.records import AccessRecord
from nvsync.ptx.effects import Scope
from nvsync.ptx.flow import Op
from nvsync.simulator.forking import Forked
from nvsync.simulator.lanes import Array

_COARSEST, _MOST_PENDING, _FEW = 16, 2048, 256


class AccessKind(NamedTuple):
    """Accesses of one kind conflict with the same others."""

    writes: bool
    proxy: str
    is_async: bool
    op: Op | None = None  # this and the rest, if it is strong
    scope: Scope = Scope.WEAK
    domain: Hashable = None
    device: int = 0
    element: int = 0
    commutes: str = ""


class Link:
    """A list of the accesses of one kind, the newest first."""

    __slots__ = ("bits", "cleared", "earlier", "other_cta", "record")
    record: AccessRecord
    earlier: Link | None

    def __init__(self, record: AccessRecord, earlier: Link | None = None) -> None:
        if (
            earlier
            and earlier.record.is_repeated_by(record)
            and _ends_before(earlier.record, record)
        ):
            earlier = earlier.earlier
        self.record, self.earlier = record, earlier
        self.cleared: Node | None = None  # knowledge of other clusters that covers the whole list
        self.other_cta, self.bits = earlier, record.bits  # and the threads of all down to that
        if earlier and _in_one_cta(earlier.record, record):
            self.other_cta, self.bits = earlier.other_cta, record.bits | earlier.bits


class History:
    __slots__ = ("links",)

    def __init__(self, links: dict[AccessKind, Link]) -> None:
        self.links = links


_UNTOUCHED = History({})


class Shadow(Forked):
    """Cells shrink to fit the finest access."""

    def __init__(self, is_global: bool) -> None:
        self._is_global = is_global
        self._cell, self._numbers = _COARSEST, np.zeros(0, np.int32)
        self._histories, self._most = [_UNTOUCHED], _FEW
        self._pending: list[AccessRecord] = []
        self._extent = 0
        self.is_written = self.is_borrowed = False

    def read(self, record: AccessRecord, extent: int) -> None:
        self._extent = max(self._extent, extent)
        self._pending.append(record)
        if len(self._pending) > _MOST_PENDING:
            self._enter_reads()

    def look(self, record: AccessRecord, extent: int) -> tuple[slice | Array, list[History]]:
        """Its cells, and their histories as far as they can conflict with it."""
        self._extent = max(self._extent, extent)
        if record.mode.writes:
            self._enter_reads()
        cells = self._cells(record)
        return cells, [self._histories[number] for number in _distinct(self._numbers[cells])]

    def write(self, record: AccessRecord, cells: slice | Array) -> None:
        self.is_written = True
        if record.mode.scope:
            self._extend(record, cells)
        else:
            self._histories.append(History({self.kind_of(record): Link(record)}))
            self._set(cells, len(self._histories) - 1)

    def kind_of(self, record: AccessRecord) -> AccessKind:
        mode, task = record.mode, record.task
        if not mode.scope:
            return AccessKind(mode.writes, mode.proxy, record.is_async)
        scope = mode.scope if self._is_global else min(mode.scope, Scope.CLUSTER)
        key = (record.key if record.key >= 0 else -record.stamp) * self._is_global
        domain = domain_name(task, key, record.actor.rank, scope)
        return AccessKind(
            mode.writes,
            mode.proxy,
            record.is_async,
            record.actor.op,
            scope,
            domain,
            task.device,
            mode.element,
            mode.commutes,
        )

    def _enter_reads(self) -> None:
        pending, self._pending = self._pending, []
        for record in pending:
            self._extend(record, self._cells(record))

    def _extend(self, record: AccessRecord, cells: slice | Array) -> None:
        numbers, kind, histories = self._numbers[cells], self.kind_of(record), self._histories
        olds, first = _distinct(numbers), len(histories)
        made: dict[Link | None, Link] = {}
        for links in [histories[number].links for number in olds]:
            earlier = links.get(kind)
            link = made.get(earlier) or made.setdefault(earlier, Link(record, earlier))
            histories.append(History({**links, kind: link}))
        self._set(cells, first if len(olds) == 1 else first + np.searchsorted(olds, numbers))

    def _set(self, cells: slice | Array, numbers: int | Array) -> None:
        if self.is_borrowed:
            self._numbers, self.is_borrowed = self._numbers.copy(), False
        self._numbers[cells] = numbers
        if len(self._histories) > self._most + len(self._numbers) // 64:
            is_used = np.zeros(len(self._histories), bool)
            is_used[0] = is_used[self._numbers] = True
            self._numbers = (is_used.cumsum(dtype=np.int32) - 1)[self._numbers]
            self._histories = [self._histories[at] for at in np.flatnonzero(is_used).tolist()]
            self._most = 2 * len(self._histories) + _FEW

    def _cells(self, record: AccessRecord) -> slice | Array:
        offsets, size = record.stretches()
        # Threads' own accesses are aligned to their size. Copies and fragments need not be.
        is_aligned = not record.is_async and record.mode.span == 1 and len(offsets) > 1
        fit = (
            size
            if is_aligned
            else size | int(offsets[0] if len(offsets) == 1 else np.bitwise_or.reduce(offsets))
        )
        if fit % self._cell:
            self._numbers = self._numbers.repeat(self._cell // (fit & -fit))
            self._cell = fit & -fit
        if len(self._numbers) * self._cell < self._extent:
            numbers = np.zeros(-(-self._extent // self._cell), np.int32)
            numbers[: len(self._numbers)] = self._numbers
            self._numbers = numbers
        if len(offsets) == 1:
            first = int(offsets[0]) // self._cell
            return slice(first, first + size // self._cell)
        firsts: Array = offsets >> self._cell.bit_length() - 1
        if size == self._cell:
            return firsts
        return np.add.outer(firsts, np.arange(size // self._cell)).ravel()


def _distinct(numbers: Array) -> list[int]:
    if numbers.tobytes() == numbers[:1].tobytes() * len(numbers):
        return [int(numbers[0])]
    if len(numbers) <= _FEW:
        return sorted(set(numbers.tolist()))
    is_there = np.zeros(numbers.max() + 1, bool)
    is_there[numbers] = True
    found: list[int] = np.flatnonzero(is_there).tolist()
    return found


def _in_one_cta(first: AccessRecord, second: AccessRecord) -> bool:
    return (
        first.key == second.key
        and (first.key >= 0 or first.keys is second.keys)
        and first.actor.rank == second.actor.rank
        and _ends_before(first, second)
    )


def _ends_before(first: AccessRecord, second: AccessRecord) -> bool:
    """Whether a thread's earlier access is over whenever its later one is."""
    return (
        first.track == second.track
        and not (first.phases or second.phases)
        and first.mode.span == second.mode.span
    )
