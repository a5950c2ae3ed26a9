"""Whether two accesses conflict. They do unless it is proved that they do not."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nvsync.placement.algebra import conjuncts
from nvsync.placement.conditions import Conditions
from nvsync.placement.enumeration import Enumerator, Overlap, Question
from nvsync.placement.footprints import Footprint
from nvsync.placement.inequalities import widest_conflict
from nvsync.placement.inlining import Cycle
from nvsync.placement.memories import Memory
from nvsync.placement.steps import (
    IN_CTA,
    IN_WARP,
    INITIALISES,
    NOWHERE,
    ORDERED,
    UNREAD,
    USES_MBARRIER,
    WRITE,
    Access,
)
from nvsync.placement.terms import FIRST_FREE_BIT, TID, Term, compute, is_computable

MANY = 2  # turns


class Way(NamedTuple):
    """The back edges that lie between two steps."""

    loop: Cycle | None = None  # the outermost one, of the loops around the place in question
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
    if ORDERED in (a, b) or UNREAD in (a, b):
        return True
    if a in (INITIALISES, USES_MBARRIER) or b in (INITIALISES, USES_MBARRIER):
        return {a, b} == {INITIALISES, USES_MBARRIER}
    return a != b or a == WRITE


def may_overlap(a: Memory, b: Memory) -> bool:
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
        self.found_in_warp = False

    def reach(self, a: Access, b: Access, way: Way) -> int:
        """How far apart two threads may be, of which one must make `a` before the other `b`."""
        if (key := (a.bit, b.bit, way)) not in self._by_way:
            found = IN_CTA if ORDERED in (a.kind, b.kind) else NOWHERE
            for pair in self._pairs(a, b, way) if not found else ():
                if pair not in self._answers:
                    self._answers[pair] = self._reach(*pair)
                found = max(found, self._answers[pair], IN_WARP * (a.by_warp or b.by_warp))
                if found == IN_CTA:
                    break
            self.found_in_warp |= found == IN_WARP
            self._by_way[key] = found
        return self._by_way[key]

    def certain(self, a: Access, b: Access, way: Way, reach: int) -> Overlap | None:
        """Two threads that are at least so far apart, and that surely meet."""
        if a.by_warp or b.by_warp or not self._algebra.threads.knows_warps:
            return None
        found = (Question(self._enumerator, *pair).certain() for pair in self._pairs(a, b, way))
        return next((each for each in found if each.reach >= reach), None)

    def _pairs(self, a: Access, b: Access, way: Way) -> Iterator[tuple[Footprint, Footprint]]:
        """Their footprints, restated in the turns that the way allows."""
        pairs = [(x, y) for x in a.footprints for y in b.footprints if _may_meet(x, y)]
        if not pairs or not (a.node.loop or b.node.loop):
            yield from pairs
            return
        earlier, later, fact = self._turns(a, b, way)
        for x, y in pairs:
            x, y = self._restated(x, earlier), self._restated(y, later)
            if fact is not self._algebra.one:
                y = y._replace(guard=self._algebra.connect("all", (y.guard, fact)))
            if _may_meet(x, y):
                yield x, y

    def _turns(
        self, a: Access, b: Access, way: Way
    ) -> tuple[list[tuple[Term, Term]], list[tuple[Term, Term]], Term]:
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
        if turn not in self._later:
            self._later[turn] = self._algebra.symbol("turn", 0, turn.hi) if turn.hi else turn
        return self._later[turn]

    def _restated(self, footprint: Footprint, turns: list[tuple[Term, Term]]) -> Footprint:
        memory, offset, size, guard = footprint
        for turn, by in turns:
            if guard.symbols >= FIRST_FREE_BIT:
                guard = self._algebra.replace(guard, turn, by)
            if offset and offset.symbols >= FIRST_FREE_BIT:
                offset = self._algebra.replace(offset, turn, by)
        return Footprint(memory, offset, size, guard)

    def _reach(self, a: Footprint, b: Footprint) -> int:
        if a.memory is not b.memory or not (a.offset and b.offset):
            a, b = a._replace(offset=None), b._replace(offset=None)
        elif self._are_own(a.offset, b.offset, a.size, b.size):
            return NOWHERE
        question = Question(self._enumerator, a, b)
        reach = question.overlap().reach
        first, second = (side.dropped for side in question.sides)
        if not reach or any(not g.spread and self._algebra.negate(g) in second for g in first):
            return NOWHERE
        if _may_be_refuted(question):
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
            if own.symbols and not own.symbols & ~TID and is_computable(own):
                offsets = np.sort(compute(own, {}))
                self._gaps[parts] = int((offsets[1:] - offsets[:-1]).min())
        extent = max(a.constant + a_size, b.constant + b_size) - min(a.constant, b.constant)
        return extent <= self._gaps[parts]


def _may_meet(a: Footprint, b: Footprint) -> bool:
    if not (may_overlap(a.memory, b.memory) and a.guard.hi and b.guard.hi):
        return False
    if a.memory is not b.memory or not (a.offset and b.offset):
        return True
    return a.offset.lo < b.offset.hi + b.size and b.offset.lo < a.offset.hi + a.size


def _may_be_refuted(question: Question) -> bool:
    """Whether inequalities could use something that was left out."""
    if any(atom.op not in ("unknown", "turn") for atom, _ in question.slack):
        return True
    first, second = ({x for g in side.dropped for x in _atoms(g)} for side in question.sides)
    if any(atom in first or atom in second for atom, _ in question.slack):
        return True
    differing = set(question.sides[0].dropped) ^ set(question.sides[1].dropped)
    has_threads = any(guard.symbols & TID for side in question.sides for guard in side.dropped)
    shared = {x for x in first & second if not x.spread}
    return bool(shared) and (
        has_threads or any(not shared.isdisjoint(_atoms(g)) for g in differing)
    )


def _atoms(guard: Term) -> Iterator[Term]:
    """Those that a linear guard says something of."""
    pending = [each.args[0] for each in conjuncts(guard) if each.op in ("ge", "eq")]
    while pending:
        for atom, _ in pending.pop().parts:
            yield atom
            pending += atom.args if atom.op in ("mod", "div") else ()
