"""Rules conflicts out by linear inequalities, where sizes are only known at run time."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from math import gcd

from nvsync.placement.algebra import Algebra, conjuncts
from nvsync.placement.elimination import ONE, Row, between, combine, is_feasible
from nvsync.placement.footprints import Footprint
from nvsync.placement.steps import IN_CTA, IN_WARP, NOWHERE
from nvsync.placement.terms import PRIVATE, TID_AXES, Term
from nvsync.placement.threads import WARP_SIZE

_WIDEST_RANGE = 1 << 33


class _System:
    """Side 0 is one thread and side 1 another. They share the variables of uniform terms."""

    def __init__(self) -> None:
        self.rows: list[Row] = []
        self._variables: dict[Hashable, int] = {}

    def row(self, term: Term, side: int) -> Row:
        parts = ((self._atom(atom, side if atom.spread else 0), k) for atom, k in term.parts)
        return combine(({ONE: 1}, term.constant), *parts)

    def quotient(self, term: Term, divisor: int, side: int) -> Row:
        if (key := (term, divisor, side)) not in self._variables:
            quotient = {self._variables.setdefault(key, len(self._variables) + 1): 1}
            remainder = combine((self.row(term, side), 1), (quotient, -divisor))
            self.rows += between(remainder, 0, divisor - 1)
        return {self._variables[key]: 1}

    def _atom(self, atom: Term, side: int) -> Row:
        if atom.op in ("mod", "div"):
            inner = side if atom.args[0].spread else 0
            quotient = self.quotient(atom.args[0], atom.data, inner)
            if atom.op == "div":
                return quotient
            return combine((self.row(atom.args[0], side), 1), (quotient, -atom.data))
        if (key := (atom, side)) not in self._variables:
            own = {self._variables.setdefault(key, len(self._variables) + 1): 1}
            if atom.hi - atom.lo < _WIDEST_RANGE:
                self.rows += between(own, atom.lo, atom.hi)
            elif not atom.lo:
                self.rows.append(own)
            if atom.op in ("min", "max"):
                sign = 1 if atom.op == "max" else -1
                self.rows += [combine((own, sign), (self.row(x, side), -sign)) for x in atom.args]
            elif atom.op == "rem" and atom.args[1].lo > 0:
                self.rows.append(
                    combine((self.row(atom.args[1], side), 1), (own, -1), ({ONE: 1}, -1))
                )
        return {self._variables[key]: 1}

    def assume(self, guard: Term, side: int) -> None:
        for each in conjuncts(guard):
            if each.op == "ge":
                self.rows.append(self.row(each.args[0], side))
            elif each.op == "eq":
                self.rows += between(self.row(each.args[0], side), 0, 0)
            elif not each.hi:
                self.rows.append({ONE: -1})


def widest_conflict(algebra: Algebra, a: Footprint, b: Footprint, most: int) -> int:
    """How far apart two threads may be that touch one byte, if that is less than `most`."""
    system, cases = _System(), [list[Row]()]
    system.assume(a.guard, 0)
    system.assume(b.guard, 1)
    if a.offset and b.offset:
        gap = combine((system.row(a.offset, 0), 1), (system.row(b.offset, 1), -1))
        system.rows += between(gap, 1 - a.size, b.size - 1)
        cases = _product_cases(system, a.offset, b.offset) or cases
    threads = algebra.threads
    ids = [[system.row(algebra.tid(axis), side) for side in (0, 1)] for axis in threads.axes]
    for axis, pair in zip(threads.axes, ids, strict=True):
        limit = system.row(algebra.ntid(axis), 0)
        system.rows += [combine((limit, 1), (each, -1), ({ONE: 1}, -1)) for each in pair]

    def may_differ(pairs: Sequence[Sequence[Row]]) -> bool:
        return any(
            is_feasible([*system.rows, *case, combine((x, sign), (y, -sign), ({ONE: 1}, -1))])
            for case in cases
            for x, y in pairs
            for sign in (1, -1)
        )

    if not may_differ(ids):
        return NOWHERE
    number = algebra.thread_number()
    if most == IN_CTA and number:
        warps = [system.quotient(number, WARP_SIZE, side) for side in (0, 1)]
        return IN_CTA if may_differ([warps]) else IN_WARP
    return most


def _product_cases(system: _System, a: Term, b: Term) -> list[list[Row]]:
    """In `width * row + column`, the rows are either the same or a whole width apart."""
    signed = [(atom, factor, 0) for atom, factor in a.parts]
    signed += [(atom, -factor, 1) for atom, factor in b.parts]
    factors = (x for atom, _, _ in signed if atom.op == "mul" for x in atom.args)
    width = next((x for x in factors if not x.spread and x.op != "turn"), None)
    if not width:
        return []
    products, counts = [], []
    for atom, factor, side in signed:
        if atom is width or (atom.op == "mul" and width in atom.args):
            other = (
                {ONE: 1} if atom is width else system.row(atom.args[atom.args[0] is width], side)
            )
            products.append((system.row(atom, side), factor))
            counts.append((other, factor))
    product, count, unit = combine(*products), combine(*counts), system.row(width, 0)
    step = gcd(*count.values()) or 1
    apart = [
        [
            unit,
            combine((count, sign), ({ONE: 1}, -step)),
            combine((product, sign), (unit, -step)),
        ]
        for sign in (1, -1)
    ]
    is_negative = [combine((unit, -1), ({ONE: 1}, -1))]
    return [*apart, between(count, 0, 0) + between(product, 0, 0), is_negative]


def is_paired_off(algebra: Algebra, a: Footprint, b: Footprint) -> bool:
    """With `tid ^ distance`, the one thread that can meet another is known, as in a sort."""
    if not (a.offset and b.offset) or algebra.threads.axes != [0]:
        return False
    tid, own = algebra.tid(0), [(atom, factor) for atom, factor in a.offset.parts if atom.spread]
    if len(own) != 1 or (factor := own[0][1]) < max(a.size, b.size):
        return False
    atom = own[0][0]
    scaled = algebra.combine(((b.offset, 1), (a.offset, -1), (atom, factor)))
    if scaled.stride % factor or not any(x.op == "xor" for x in (atom, *scaled.args)):
        return False
    partner = algebra.div(scaled, factor)
    if (
        atom.op == "xor"
        and tid in atom.args
        and not (mask := atom.args[atom.args[0] is tid]).spread
    ):
        partner = algebra.bitwise("xor", partner, mask)
    elif atom is not tid:
        return False
    system, replacements = _System(), {tid: partner}
    system.assume(b.guard, 1)
    for guard in conjuncts(a.guard):
        if not guard.symbols & PRIVATE:
            system.assume(algebra.substitute(guard, replacements, TID_AXES[0]), 1)
    return partner is tid or not is_feasible(system.rows)
