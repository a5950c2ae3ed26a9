"""Solves a loop: each phi as a function of the turn, and how many turns there can be."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from nvsync.ir.cfg import closure
from nvsync.placement.algebra import Algebra, conjuncts
from nvsync.placement.terms import LARGEST, STAND_IN, Term, Unknown

_LONGEST_PERIOD = 8
_LONGEST_TABLE = 34  # one more than the shifts that empty an i32
_PROBED_TURNS = 1 << 16
_LONGEST_STEP = 1 << 20  # of a counter. One that leaps further is taken for a hash, which wraps.


class Recurrence(NamedTuple):
    tag: Hashable
    bits: int  # 0 for what is no integer
    first: Term
    following: Term  # in terms of the stand-ins


class Turns(NamedTuple):
    turn: Term  # counts from 0 each time that the loop is entered
    last: Term  # the turn in which it is left
    alive: Term  # holds in each turn that a thread begins
    spread: int  # among which threads the number of turns may differ


class LoopSolver:
    """`around` are the turns of the loops around this one."""

    def __init__(
        self, algebra: Algebra, phis: dict[Term, Recurrence], turn: Term, around: Sequence[Term]
    ) -> None:
        self._algebra, self._phis, self._turn, self._around = algebra, phis, turn, around
        self._bits = sum(stand_in.data for stand_in in phis)
        self.solved: dict[Term, Term] = {}
        self._counters: dict[Term, Term] = {}  # the steps of those that are taken not to overflow
        self._is_linear = True

    def _resolved(self, term: Term) -> Term:
        return self._algebra.substitute(term, dict(self.solved), self._bits)

    def _needs(self, term: Term) -> list[Term]:
        return [each for each in self._algebra.symbols_in(term) if each in self._phis]

    def solve(self, counts: bool = False) -> dict[Term, Term]:
        """With `counts`, the phis decide when the loop ends."""
        pending = list(self._phis)[::-1]
        for _ in range(3):
            for stand_in in pending:
                if stand_in not in self.solved and (closed := self._closed(stand_in, counts)):
                    self.solved[stand_in] = closed
        for stand_in in pending:
            if stand_in not in self.solved and not self._tabulate(stand_in):
                self.solved[stand_in] = self._opaque(stand_in)
        return self.solved

    def _closed(self, phi: Term, counts: bool) -> Term | None:
        algebra, turn = self._algebra, self._turn
        _, bits, first, following = self._phis[phi]
        following = self._resolved(following)
        if not (needs := self._needs(following)):
            before = algebra.replace(following, turn, algebra.affine(turn, 1, -1))
            return algebra.select(algebra.is_zero(turn), first, before)
        if needs != [phi]:
            return None
        is_exact = following.factor(phi) == 1
        plain = following if is_exact or not bits else algebra.without_wraps(following, 1 << bits)
        step = algebra.subtract(plain, phi)
        if not step.symbols & (self._bits | (turn.data if turn.symbols else 0)):
            closed = algebra.add(first, algebra.multiply(step, turn))
            is_counter = counts and bits >= 32 and max(step.hi, -step.lo) <= _LONGEST_STEP
            if is_counter or (is_exact and bits):
                self._counters[phi] = step
            return closed if is_exact or is_counter or not bits else algebra.wrap(closed, bits)
        factor = plain.factor(phi)
        if bits and factor > 1 and factor.bit_count() == 1 and plain is algebra.affine(phi, factor):
            self._is_linear = False
            growth = algebra.pow2(algebra.affine(turn, factor.bit_length() - 1))
            return algebra.wrap(algebra.multiply(first, growth), bits)
        same = algebra.symbol("stand-in", 0, max(first.hi, 1)) if first.lo >= 0 else phi
        halved = algebra.replace(following, phi, same)
        if halved.op == "div" and halved.args[0] is same and halved.data.bit_count() == 1:
            self._is_linear = False
            return algebra.shr(first, algebra.affine(turn, halved.data.bit_length() - 1))
        return None

    def _group(self, phi: Term) -> list[Term]:
        group = closure([phi], lambda each: self._needs(self._phis[each].following))
        return sorted(group, key=lambda each: each.number)

    def _tabulate(self, phi: Term) -> bool:
        """Runs the first turns, until the values repeat as those of swapped buffers do."""
        algebra, turn, group = self._algebra, self._turn, self._group(phi)
        steps = [self._phis[each].following for each in group]
        if any(turn in algebra.symbols_in(step) for step in steps):
            return False
        states = [tuple(self._phis[each].first for each in group)]
        while True:
            given = dict(zip(group, states[-1], strict=True))
            state = tuple(algebra.substitute(step, given, self._bits) for step in steps)
            if state in states:
                start = states.index(state)
                cycle = algebra.mod(algebra.affine(turn, 1, -start), len(states) - start)
                is_early = algebra.less(turn, algebra.constant(start))
                index = algebra.select(is_early, turn, algebra.affine(cycle, 1, start))
                break
            is_table = all(value.is_constant for value in state)
            if len(states) >= (_LONGEST_TABLE if is_table else _LONGEST_PERIOD):
                if not is_table:
                    return False
                index = turn
                states.append(tuple(map(self._opaque, group)))
                break
            states.append(state)
        self._is_linear = False
        for each, options in zip(group, zip(*states, strict=True), strict=True):
            self.solved.setdefault(each, algebra.choose(index, *options))
        return True

    def _opaque(self, phi: Term) -> Term:
        algebra = self._algebra
        tag, _, first, following = self._phis[phi]
        sources = [term for each in self._group(phi) for term in self._phis[each][2:]]
        lo, hi = phi.lo, phi.hi
        if 0 <= first.lo <= first.hi < hi:
            shrunk = algebra.replace(following, phi, algebra.symbol("stand-in", 0, first.hi + 1))
            if 0 <= shrunk.lo <= shrunk.hi <= first.hi + 1:
                lo, hi = 0, first.hi + 1
        memories = frozenset(memory for term in sources for memory in term.memories())
        data = Unknown(tag, lo, hi, max(term.spread for term in sources), memories)
        return algebra.unknown(data, [self._turn, *self._outside(sources)])

    def _outside(self, terms: Iterable[Term]) -> list[Term]:
        """What the loops around give to these terms."""
        found = (s for term in terms for s in self._algebra.symbols_in(term))
        stand_ins = (s for s in found if s.symbols & STAND_IN and s not in self._phis)
        return [*self._around, *dict.fromkeys(stand_ins)]

    def count(self, tag: Hashable, goes_on: Term, entered: Term) -> Turns:
        """After `solve`, whose answers it restates in the turn that it returns."""
        algebra, unbounded = self._algebra, self._turn
        given, most = dict(self.solved), LARGEST
        for phi, step in self._counters.items():
            _, bits, first, following = self._phis[phi]
            if following.op == "sum" and following.data == (1,) and following.args[0].op == "mod":
                stepped = algebra.add(self.solved[phi], step)
                given[following.args[0]] = algebra.affine(stepped, 1, -following.constant)
            if step.lo > 0 or step.hi < 0:
                room = (1 << bits - 1) - (first.lo if step.lo > 0 else -first.hi - 1) - 1
                most = min(most, room // min(abs(step.lo), abs(step.hi)))
        goes_on = algebra.substitute(goes_on, given, self._bits)
        bounded = algebra.symbol("turn", 0, max(most, 1))
        goes_on = self._as_bound(algebra.replace(goes_on, unbounded, bounded), bounded)
        found = (self._first_failure(each, bounded) for each in conjuncts(goes_on))
        most = min([most, *found])
        turn = algebra.symbol("turn", 0, most) if most else algebra.zero
        self.solved = {phi: algebra.replace(t, unbounded, turn) for phi, t in self.solved.items()}
        early = algebra.symbol("turn", 0, most - 1) if most > 1 else algebra.zero
        if not most or (most < bounded.hi and algebra.replace(goes_on, bounded, early).lo):
            return Turns(turn, turn if not most else algebra.constant(most), algebra.one, 0)
        goes_on = algebra.replace(goes_on, bounded, turn)
        if linear := self._linear(goes_on, turn):
            last = algebra.extreme("max", algebra.affine(algebra.div(*linear), 1, 1), algebra.zero)
        else:
            data = Unknown(tag, 0, most, goes_on.spread, frozenset())
            last = algebra.unknown(data, self._outside([goes_on]))
        alive = algebra.replace(goes_on, turn, algebra.affine(turn, 1, -1))
        at_first = algebra.replace(alive, turn, algebra.zero)
        if not set(conjuncts(at_first)) <= set(conjuncts(entered)):
            alive = algebra.connect("any", (algebra.is_zero(turn), alive))
        return Turns(turn, last, alive, goes_on.spread)

    def _as_bound(self, goes_on: Term, turn: Term) -> Term:
        """A counter that does not overflow meets its only end, so it is short of it until then."""
        if goes_on.op != "ne" or not self._counters:
            return goes_on
        algebra, gap = self._algebra, goes_on.args[0]
        if not (factor := gap.factor(turn)) or self._rest(gap, turn) is None:
            return goes_on
        return algebra.is_not_negative(algebra.affine(gap, -1 if factor > 0 else 1, -1))

    def _rest(self, term: Term, turn: Term) -> Term | None:
        rest = self._algebra.combine(((term, 1), (turn, -term.factor(turn))))
        return None if rest.symbols & turn.data else rest

    def _linear(self, condition: Term, turn: Term) -> tuple[Term, int] | None:
        """The room and the step, if the condition is `room - step * turn >= 0`."""
        if condition.op != "ge" or (factor := condition.args[0].factor(turn)) >= 0:
            return None
        room = self._rest(condition.args[0], turn)
        return (room, -factor) if room else None

    def _first_failure(self, condition: Term, turn: Term) -> int:
        """A turn in which it holds for no thread; or else the largest."""
        algebra = self._algebra
        if not condition.symbols & turn.data:
            return turn.hi if condition.hi else 0
        probe = algebra.symbol("turn", 0, _PROBED_TURNS)
        probed = algebra.replace(condition, turn, probe)
        failure = turn.hi
        if linear := self._linear(probed, probe):
            failure = max(linear[0].hi // linear[1] + 1, 0)
        elif probed.op == "ne" and abs(factor := probed.args[0].factor(probe)) == 1:
            rest = self._rest(probed.args[0], probe)
            if rest and rest.is_constant and rest.lo * factor <= 0:
                failure = abs(rest.lo)
        elif not probed.hi:
            failure = 0
        elif not self._is_linear:
            turns = map(algebra.constant, range(_LONGEST_TABLE))
            failure = next(
                (n.lo for n in turns if not algebra.replace(condition, turn, n).hi), failure
            )
        return failure if failure <= _PROBED_TURNS else turn.hi
