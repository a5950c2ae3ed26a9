"""Whether two accesses conflict. They do unless it is proved that they do not."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nvsync.placement.algebra import conjuncts
from nvsync.placement.conditions import Conditions
from nvsync.placement.enumeration import Enumerator, OverlapQuestion, ThreadOverlap
from nvsync.placement.footprints import Footprint
from nvsync.placement.inequalities import is_paired_off, widest_conflict
from nvsync.placement.inlining import FlowLoop
from nvsync.placement.memories import MemoryObject
from nvsync.placement.steps import (
    IN_CTA,
    IN_WARP,
    INITIALISES,
    INVALIDATES,
    NOWHERE,
    OPAQUE,
    ORDERED,
    USES_MBARRIER,
    WRITE,
    AccessStep,
)
from nvsync.placement.terms import (
    LARGEST,
    PRIVATE,
    TID,
    Term,
    compute,
    is_computable,
)

MANY = 2  # turns
_EMPTY = LARGEST, -LARGEST


class Way(NamedTuple):
    """The back edges that lie between two steps."""

    loop: FlowLoop | None = None  # the outermost one, of the loops around the place in question
    turns: int = 0  # of that loop: 1 or MANY
    has_others: bool = False

    def then(self, other: Way) -> Way:
        has_others = self.has_others or other.has_others
        if self.loop is other.loop:
            return Way(self.loop, min(self.turns + other.turns, MANY), has_others)
        if not (self.loop and other.loop):
            return (self if self.loop else other)._replace(has_others=has_others)
        return (self if self.loop.depth < other.loop.depth else other)._replace(has_others=True)


STRAIGHT = Way()
ANY_TURN = Way(has_others=True)  # of the loops that only one of the two is in


def kinds_conflict(a: str, b: str) -> bool:
    if ORDERED in (a, b) or OPAQUE in (a, b):
        return True
    if USES_MBARRIER in (a, b):  # Its bytes hold data only before and after its life.
        return not {a, b}.isdisjoint((INITIALISES, INVALIDATES))
    return a != b or a == WRITE


def may_overlap(a: MemoryObject, b: MemoryObject) -> bool:
    if a is b or a.kind != b.kind:
        return a is b
    return not (a.is_apart and b.is_apart)


class Conflicts:
    def __init__(self, conditions: Conditions) -> None:
        self._conditions, self._algebra = conditions, conditions.algebra
        self._enumerator = Enumerator(self._algebra)
        self._answers: dict[tuple[Footprint, Footprint], int] = {}
        self._by_way: dict[tuple[int, int, Way], int] = {}
        self._later: dict[Term, Term] = {}
        self._gaps: dict[tuple[object, ...], int] = {}
        self._extents: dict[tuple[Term, Term], tuple[int, int]] = {}
        self.found_in_warp = False

    def reach(self, a: AccessStep, b: AccessStep, way: Way) -> int:
        """How far apart two threads may be, of which one must make `a` before the other `b`."""
        if (key := (a.bit, b.bit, way)) not in self._by_way:
            found = IN_CTA if ORDERED in (a.kind, b.kind) else NOWHERE
            for x, y in self._pairs(a, b, way) if not found else ():
                pair = self._without_data(x), self._without_data(y)
                answer = self._answers.get(pair, self._answers.get((pair[1], pair[0])))
                if answer is None:
                    answer = self._answers[pair] = self._reach(*pair)
                found = max(found, answer, IN_WARP * (a.by_warp or b.by_warp))
                if found == IN_CTA:
                    break
            self.found_in_warp |= found == IN_WARP
            self._by_way[key] = found
        return self._by_way[key]

    def certain(self, a: AccessStep, b: AccessStep, way: Way, reach: int) -> ThreadOverlap | None:
        """Two threads that are at least so far apart, and that surely meet."""
        if a.by_warp or b.by_warp or not self._algebra.threads.knows_warps:
            return None
        found = (
            OverlapQuestion(self._enumerator, *pair).certain() for pair in self._pairs(a, b, way)
        )
        return next((each for each in found if each.reach >= reach), None)

    def speculated(self, load: AccessStep) -> AccessStep | None:
        """The load as made by all threads, if its address is one that LLVM could find safe."""
        algebra, footprints = self._algebra, []
        for memory, offset, size, guard in load.footprints:
            if offset and offset.symbols & TID:
                pinned = {
                    algebra.tid(axis): self._extent(algebra.tid(axis), guard)
                    for axis in algebra.threads.axes
                }
                known = {tid: algebra.constant(lo) for tid, (lo, hi) in pinned.items() if lo == hi}
                offset = algebra.substitute(offset, known, TID) if known else None
            if offset and guard.spread and not offset.spread:
                uniform = algebra.connect(
                    "all", (each for each in conjuncts(guard) if not each.spread)
                )
                footprints.append(Footprint(memory, offset, size, uniform))
        if not footprints:
            return None
        widened = AccessStep(load.node, load.instruction, load.kind, footprints)
        widened.bit = -load.bit
        return widened

    def _pairs(
        self, a: AccessStep, b: AccessStep, way: Way
    ) -> Iterator[tuple[Footprint, Footprint]]:
        """Their footprints, restated in the turns that the way allows."""
        pairs = [(x, y) for x in a.footprints for y in b.footprints if self._may_meet(x, y)]
        if not pairs or not (a.node.loop or b.node.loop):
            yield from pairs
            return
        earlier, later, fact = self._turns(a, b, way)
        for x, y in pairs:
            x, y = self._restated(x, earlier), self._restated(y, later)
            if fact is not self._algebra.one:
                y = y._replace(guard=self._algebra.connect("all", (y.guard, fact)))
            if self._may_meet(x, y):
                yield x, y

    def _turns(
        self, a: AccessStep, b: AccessStep, way: Way
    ) -> tuple[list[tuple[Term, Term]], list[tuple[Term, Term]], Term]:
        """What replaces each turn in `a`, the same for `b`, and what is known of the new turns."""
        algebra, of = self._algebra, self._conditions.turns
        first, second = list(a.node.loops()), list(b.node.loops())
        loop, is_exact, fact = way.loop, not way.has_others, algebra.one
        later = []
        if loop in first and loop in second:
            assert loop
            turn = of(loop).turn
            following = algebra.affine(turn, 1, 1) if way.turns == 1 else self._another(turn)
            is_after = algebra.is_not_negative(algebra.subtract(following, turn, -way.turns))
            fact = algebra.connect(
                "all", (is_after, algebra.less(following, algebra.constant(turn.hi + 1)))
            )
            later.append((turn, following))
            first, second = first[: first.index(loop)], second[: second.index(loop)]
        else:
            is_exact = is_exact and not loop
            first, second = (
                [x for x in first if x not in second],
                [x for x in second if x not in first],
            )
        for each in second:
            turn = of(each).turn
            later.append((turn, algebra.zero if is_exact else self._another(turn)))
        left = [of(each) for each in first] if is_exact else []
        return [(each.turn, each.last) for each in left if not each.spread], later, fact

    def _another(self, turn: Term) -> Term:
        """Any turn of the same loop."""
        if turn not in self._later:
            self._later[turn] = self._algebra.symbol("turn", 0, turn.hi) if turn.hi else turn
        return self._later[turn]

    def _restated(self, footprint: Footprint, turns: list[tuple[Term, Term]]) -> Footprint:
        memory, offset, size, guard = footprint
        for turn, by in turns:
            guard = self._algebra.replace(guard, turn, by)
            offset = offset and self._algebra.replace(offset, turn, by)
        return Footprint(memory, offset, size, guard)

    def _without_data(self, footprint: Footprint) -> Footprint:
        """A guard on a thread's own data says nothing of an address that does not use them."""
        memory, offset, size, guard = footprint
        if not guard.symbols & PRIVATE or (offset and offset.symbols & PRIVATE):
            return footprint
        kept = [each for each in conjuncts(guard) if not each.symbols & PRIVATE]
        return Footprint(memory, offset, size, self._algebra.connect("all", kept))

    def _may_meet(self, a: Footprint, b: Footprint) -> bool:
        if not (may_overlap(a.memory, b.memory) and a.guard.hi and b.guard.hi):
            return False
        if a.memory is not b.memory or not (a.offset and b.offset):
            return True
        a_lo, a_hi = self._extent(a.offset, a.guard)
        b_lo, b_hi = self._extent(b.offset, b.guard)
        return a_lo < b_hi + b.size and b_lo < a_hi + a.size

    def _extent(self, offset: Term, guard: Term) -> tuple[int, int]:
        """Its least and largest value, among the threads that pass the guard."""
        if not guard.symbols & TID or not _is_by_thread_alone(offset):
            return offset.lo, offset.hi
        if (key := (offset, guard)) not in self._extents:
            offsets, runs = compute(offset, {}), np.ones(self._algebra.threads.count, np.int64)
            for each in filter(_is_by_thread_alone, conjuncts(guard)):
                runs &= compute(each, {})
            offsets = offsets[runs.nonzero()[0]]
            self._extents[key] = (
                (int(offsets.min()), int(offsets.max())) if len(offsets) else _EMPTY
            )
        return self._extents[key]

    def _reach(self, a: Footprint, b: Footprint) -> int:
        if a.memory is not b.memory or not (a.offset and b.offset):
            a, b = a._replace(offset=None), b._replace(offset=None)
        elif self._are_own(a.offset, b.offset, a.size, b.size):
            return NOWHERE
        question = OverlapQuestion(self._enumerator, a, b)
        if question.is_large and (
            is_paired_off(self._algebra, a, b) or is_paired_off(self._algebra, b, a)
        ):
            return NOWHERE
        reach = question.overlap().reach
        first, second = (side.dropped for side in question.sides)
        if not reach or any(not g.spread and self._algebra.negate(g) in second for g in first):
            return NOWHERE
        widths = set(map(self._algebra.ntid, self._algebra.threads.axes))
        if _may_be_refuted(question, widths):
            return min(reach, widest_conflict(self._algebra, a, b, reach))
        return reach

    def _are_own(self, a: Term, b: Term, a_size: int, b_size: int) -> bool:
        """The commonest case: both lie in one stretch of bytes for each thread."""
        parts = tuple(a.parts)
        if parts != tuple(b.parts):
            return False
        if parts not in self._gaps:
            own = self._algebra.sum({atom: factor for atom, factor in parts if atom.spread})
            self._gaps[parts] = 0
            if _is_by_thread_alone(own):
                offsets = np.sort(compute(own, {}))
                self._gaps[parts] = int((offsets[1:] - offsets[:-1]).min())
        extent = max(a.constant + a_size, b.constant + b_size) - min(a.constant, b.constant)
        return extent <= self._gaps[parts]


def _is_by_thread_alone(term: Term) -> bool:
    is_pure = bool(term.symbols) and not term.symbols & ~TID
    return is_pure and (term.op == "tid" or is_computable(term))


def _may_be_refuted(question: OverlapQuestion, widths: set[Term]) -> bool:
    """Whether inequalities could use something that was left out, such as `tid < ntid`."""
    if any(atom.op not in ("unknown", "turn") or atom in widths for atom, _ in question.slack):
        return True
    if any(not widths.isdisjoint(side.unknowns) for side in question.sides):
        return True
    guards = [dict(_bounds(guard)) for side in question.sides for guard in side.dropped]
    slack = {atom for atom, _ in question.slack}
    # A guard holds if an unknown that nothing else bounds, such as a size, is large enough.
    while True:
        signs: dict[Term, set[int]] = {}
        for atom, sign in (each for guard in guards for each in guard.items()):
            signs.setdefault(atom, set()).add(sign)
        free = {x for x, s in signs.items() if x.op == "unknown" and s in ({1}, {-1})} - slack
        bound = [guard for guard in guards if guard and free.isdisjoint(guard)]
        if len(bound) == len(guards):
            return any(
                x in slack or (not x.spread and len(s) > 1) or 0 in s for x, s in signs.items()
            )
        guards = bound


def _bounds(guard: Term) -> Iterator[tuple[Term, int]]:
    """The atoms of a linear guard, each with the direction that helps it hold; 0 for neither."""
    pending = [(guard.args[0], int(guard.op == "ge"))] if guard.op in ("ge", "eq") else []
    while pending:
        term, direction = pending.pop()
        for atom, factor in term.parts:
            sign = direction if factor > 0 else -direction
            if atom.op in ("mod", "div"):
                pending.append((atom.args[0], sign))
            yield atom, sign
