"""Finds conflicts by trying every thread, and every value of the unknowns that have few."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from math import gcd, prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nvsync.placement.algebra import Algebra, conjuncts
from nvsync.placement.footprints import Footprint
from nvsync.placement.steps import IN_CTA, IN_WARP, NOWHERE
from nvsync.placement.terms import TID, Term, compute, is_computable, weighted_range
from nvsync.placement.threads import Numbers

_MOST_VALUES = 1024  # of one unknown
_FEW_CASES = 64
_MOST_ELEMENTS = 1 << 18  # cases times threads
_FEW_ELEMENTS = 2048
_FAR = 1 << 40  # no offset that is tried is further from 0
_CASE = 1 << 43  # what sets the offsets of one case apart from those of the next
_NONE: frozenset[Term] = frozenset()


Picker: TypeAlias = Callable[[Term], Sequence[int]]  # the values to try, of an unknown


class ThreadOverlap(NamedTuple):
    reach: int  # how far apart two threads that touch one byte may be
    threads: tuple[int, int] = (0, 0)  # two that are so far apart


class _Touches(NamedTuple):
    """An element for each access of one side, by any thread in any case that is tried."""

    offsets: Numbers
    threads: Numbers
    cases: Numbers | int  # a multiple of `_CASE` for each case of the unknowns that both share


class _GuardedSum:
    """The part of one footprint that can be tried: a sum of atoms, under some guards."""

    def __init__(self) -> None:
        self.parts: dict[Term, int] = {}
        self.guards: list[Term] = []
        self.dropped: list[Term] = []  # guards that are taken to hold
        self.unknowns: frozenset[Term] = _NONE


class Enumerator:
    def __init__(self, algebra: Algebra) -> None:
        self.algebra = algebra
        self._unknowns: dict[Term, frozenset[Term] | None] = {}

    def unknowns(self, term: Term) -> frozenset[Term] | None:
        """The terms whose values, with the thread, give its value. None if there are too many."""
        if not term.symbols & ~TID:
            return _NONE if term.values is not None or is_computable(term) else None
        if term not in self._unknowns:
            found = None
            if term.args and is_computable(term):
                parts = [self.unknowns(arg) for arg in term.args]
                found = None if None in parts else _NONE.union(*filter(None, parts))
            size, cases = term.hi - term.lo + 1, _cases(found or ())
            is_simpler = cases > max(size, _MOST_VALUES if term.symbols & TID else _FEW_CASES)
            if size <= _MOST_VALUES and term.op != "sum" and (found is None or is_simpler):
                found = frozenset([term]) if term.lo > -_FAR and term.hi < _FAR else None
            self._unknowns[term] = found
        return self._unknowns[term]


class OverlapQuestion:
    """Whether two footprints in one memory overlap. A uniform term is the same in both.

    What cannot be tried is `slack`: it only widens a footprint, or repeats it.
    """

    def __init__(self, enumerator: Enumerator, a: Footprint, b: Footprint) -> None:
        self._enumerator, self._threads = enumerator, enumerator.algebra.threads
        self._sizes = a.size, b.size
        self.sides = _GuardedSum(), _GuardedSum()
        self.slack: list[tuple[Term, int]] = []
        self._period = 0 if a.offset and b.offset else 1
        self._constant = 0
        if a.offset and b.offset:
            self._split(a.offset, b.offset)
        guards = [conjuncts(a.guard), conjuncts(b.guard)]
        for side, own, others in zip(self.sides, guards, guards[::-1], strict=True):
            self._add_guards(side, own, others)
        if self.sides[0].unknowns or self.sides[1].unknowns:  # Some guards matter only now.
            for side, others in zip(self.sides, guards[::-1], strict=True):
                dropped, side.dropped = side.dropped, []
                self._add_guards(side, dropped, others)

    def _split(self, a: Term, b: Term) -> None:
        enumerator = self._enumerator
        offsets = [a, b]
        for index, offset in enumerate(offsets):
            if any(x.op == "mod" and enumerator.unknowns(x) is None for x, _ in offset.parts):
                offsets[index] = enumerator.algebra.without_wraps(offset, 1 << 32)
                self._period = self._period if offsets[index] is offset else 1 << 32
        a, b = offsets
        first = dict(a.parts)
        for atom, factor in b.parts:
            if not atom.spread and atom in first:
                first[atom] -= factor
        second = {x: factor for x, factor in b.parts if x.spread or x not in first}
        self._constant = a.constant - b.constant
        if abs(self._constant) >= _FAR // 2:
            self._constant, self._period = 0, 1
        for side, parts, sign in zip(self.sides, (first, second), (1, -1), strict=True):
            for atom, factor in parts.items():
                is_near = max(atom.hi, -atom.lo) * abs(factor) * len(parts) < _FAR // 2
                if factor and is_near and self._admit(side, enumerator.unknowns(atom)):
                    side.parts[atom] = factor
                elif factor:
                    self.slack.append((atom, sign * factor))

    def _admit(self, side: _GuardedSum, unknowns: frozenset[Term] | None) -> bool:
        if unknowns is None:
            return False
        if not unknowns <= side.unknowns:
            if _cases(side.unknowns | unknowns) * self._threads.count > _MOST_ELEMENTS:
                return False
            side.unknowns |= unknowns
        return True

    def _add_guards(self, side: _GuardedSum, own: Sequence[Term], others: Sequence[Term]) -> None:
        of = self._enumerator.unknowns
        for guard in own:
            unknowns = of(guard)
            matters = unknowns is not None and (
                (guard.symbols & TID and guard not in unknowns)
                or any(not unknowns.isdisjoint(each.unknowns) for each in self.sides)
                or (
                    guard not in others
                    and any(not unknowns.isdisjoint(of(other) or ()) for other in others)
                )
            )
            (side.guards if matters and self._admit(side, unknowns) else side.dropped).append(guard)

    @property
    def is_large(self) -> bool:
        elements = max(_cases(side.unknowns) for side in self.sides) * self._threads.count
        return bool(self.slack) or elements > _FEW_ELEMENTS

    def overlap(self) -> ThreadOverlap:
        """A sample shows most conflicts that exist. Only a proof needs every case."""
        if self.is_large and any(_cases(side.unknowns) > 4 for side in self.sides):
            sample = self._overlap(_ends)
            if sample.reach == IN_CTA:
                return sample
        return self._overlap(_all)

    def certain(self) -> ThreadOverlap:
        """A conflict that happens in the first turns whenever the code runs, on any input."""
        first, second = self.sides
        unknowns = first.unknowns | second.unknowns
        turns = sum(each.data for each in unknowns if each.op == "turn")
        dropped = set(first.dropped), set(second.dropped)
        is_exact = (
            not (self.slack or self._period)
            and all(each.op == "turn" for each in unknowns)
            and not any(g.spread or g.symbols & turns for g in (*first.dropped, *second.dropped))
            and (dropped[0] <= dropped[1] or dropped[0] >= dropped[1])
        )
        return self._overlap(_first_two) if is_exact else ThreadOverlap(NOWHERE)

    def _overlap(self, tried: Picker) -> ThreadOverlap:
        first, second = self.sides
        common = [each for each in first.unknowns & second.unknowns if not each.spread]
        left, right = (self._touches(side, common, tried) for side in self.sides)
        found = ThreadOverlap(IN_CTA + 1)
        if not (len(left.offsets) and len(right.offsets)):
            return ThreadOverlap(NOWHERE)
        for period, lo, hi in self._relaxations():
            below, above = 1 - self._sizes[0] - hi, self._sizes[1] - 1 - lo
            window = below - self._constant, above - self._constant
            found = min(found, self._search(left, right, window, period))
            if not found.reach:
                break
        return found

    def _relaxations(self) -> Iterator[tuple[int, int, int]]:
        """The slack as a multiple of a period, plus a range: the finest atoms make the range."""
        slack = sorted(self.slack, key=lambda part: abs(part[1]))
        for count in range(len(slack) + 1):
            if count in (0, len(slack)) or abs(slack[count][1]) != abs(slack[count - 1][1]):
                lo, hi = weighted_range(slack[:count])
                period = gcd(self._period, *(factor for _, factor in slack[count:]))
                if count and max(hi, -lo) >= _FAR:
                    return
                yield period if period < _FAR else 1, lo, hi

    def _touches(self, side: _GuardedSum, common: Sequence[Term], tried: Picker) -> _Touches:
        given: dict[Term, Any] = {}
        shape = [self._threads.count]
        case: Any = 0
        for unknown in (*common, *side.unknowns.difference(common)):
            count = len(values := tried(unknown))
            given[unknown] = np.array(values).reshape(count, *[1] * len(shape))
            if unknown in common:
                case = case * count + np.arange(count).reshape(given[unknown].shape)
            shape.insert(0, count)
        offsets = np.zeros(shape, np.int64)
        for atom, factor in side.parts.items():
            offsets += compute(atom, given) * factor
        if not (side.guards or side.unknowns):
            return _Touches(offsets, self._threads.numbers, 0)
        runs = np.ones(shape, np.int64)
        for guard in side.guards:
            runs &= compute(guard, given)
        where = runs.ravel().nonzero()[0]
        rows, threads = np.divmod(where, self._threads.count)
        cases = (np.zeros((*shape[:-1], 1), np.int64) + case * _CASE).ravel()[rows] if common else 0
        return _Touches(offsets.ravel()[where], threads, cases)

    def _search(
        self, left: _Touches, right: _Touches, window: tuple[int, int], period: int
    ) -> ThreadOverlap:
        """Looks for a left offset that exceeds a right one by something within the window."""
        keys, owners, cases = left
        starts, width = right.offsets + window[0], window[1] - window[0]
        if period:
            keys = keys % period + cases
            keys, owners = np.concatenate((keys, keys + period)), np.concatenate((owners, owners))
            starts, width = starts % period, min(max(width, 0), period - 1)
        else:
            keys = keys + cases
        starts = starts + right.cases
        order = keys.argsort(kind="stable")  # which is quick on runs that are in order
        keys, owners = keys[order], owners[order]
        first, end = keys.searchsorted(starts), keys.searchsorted(starts + width, "right")
        hits = (first < end).nonzero()[0]
        if not len(hits):
            return ThreadOverlap(NOWHERE)
        first, last, asking = first[hits], end[hits] - 1, right.threads[hits]
        warps = self._threads.warps
        for reach, held, own in ((IN_CTA, warps[owners], warps[asking]), (IN_WARP, owners, asking)):
            differs = held[first] != own
            if not differs[hit := differs.argmax()]:
                changes = np.concatenate(([0], (held[1:] != held[:-1]).cumsum()))
                differs = changes[first] != changes[last]
            if differs[hit := differs.argmax()]:
                place = first[hit] + (held[first[hit] : last[hit] + 1] != own[hit]).argmax()
                return ThreadOverlap(reach, (int(owners[place]), int(asking[hit])))
        return ThreadOverlap(NOWHERE)


def _all(unknown: Term) -> Sequence[int]:
    return range(unknown.lo, unknown.hi + 1)


def _first_two(unknown: Term) -> Sequence[int]:
    return _all(unknown)[:2]


def _ends(unknown: Term) -> Sequence[int]:
    """The very last turn of a loop often only tests whether to leave."""
    return sorted({*_first_two(unknown), unknown.hi - 1})


def _cases(unknowns: Iterable[Term]) -> int:
    return prod(each.hi - each.lo + 1 for each in unknowns)
