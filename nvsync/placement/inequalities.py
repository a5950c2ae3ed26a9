"""Rules conflicts out by Fourier-Motzkin elimination, where sizes are only known at run time."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from math import gcd
from typing import TypeAlias

from nvsync.placement.algebra import Algebra, conjuncts
from nvsync.placement.footprints import Footprint
from nvsync.placement.steps import IN_CTA, IN_WARP, NOWHERE
from nvsync.placement.terms import PRIVATE, TID_AXES, Term
from nvsync.placement.threads import WARP_SIZE

Row: TypeAlias = dict[int, int]  # factors by variable, of a sum that is not negative
_ONE = 0  # the variable that stands for 1
_MOST_ROWS = 120
_WIDEST_RANGE = 1 << 33


class _System:
    """Side 0 is one thread and side 1 another. They share the variables of uniform terms."""

    def __init__(self) -> None:
        self.rows: list[Row] = []
        self._variables: dict[Hashable, int] = {}

    def row(self, term: Term, side: int) -> Row:
        parts = ((self._atom(atom, side if atom.spread else 0), k) for atom, k in term.parts)
        return _combine(({_ONE: 1}, term.constant), *parts)

    def quotient(self, term: Term, divisor: int, side: int) -> Row:
        if (key := (term, divisor, side)) not in self._variables:
            quotient = {self._variables.setdefault(key, len(self._variables) + 1): 1}
            self.between(_combine((self.row(term, side), 1), (quotient, -divisor)), 0, divisor - 1)
        return {self._variables[key]: 1}

    def _atom(self, atom: Term, side: int) -> Row:
        if atom.op in ("mod", "div"):
            inner = side if atom.args[0].spread else 0
            quotient = self.quotient(atom.args[0], atom.data, inner)
            if atom.op == "div":
                return quotient
            return _combine((self.row(atom.args[0], side), 1), (quotient, -atom.data))
        if (key := (atom, side)) not in self._variables:
            own = {self._variables.setdefault(key, len(self._variables) + 1): 1}
            if atom.hi - atom.lo < _WIDEST_RANGE:
                self.between(own, atom.lo, atom.hi)
            elif not atom.lo:
                self.rows.append(own)
            if atom.op in ("min", "max"):
                sign = 1 if atom.op == "max" else -1
                self.rows += [_combine((own, sign), (self.row(x, side), -sign)) for x in atom.args]
            elif atom.op == "rem" and atom.args[1].lo > 0:
                self.rows.append(
                    _combine((self.row(atom.args[1], side), 1), (own, -1), ({_ONE: 1}, -1))
                )
        return {self._variables[key]: 1}

    def between(self, row: Row, lo: int, hi: int) -> None:
        self.rows += _between(row, lo, hi)

    def assume(self, guard: Term, side: int) -> None:
        for each in conjuncts(guard):
            if each.op == "ge":
                self.rows.append(self.row(each.args[0], side))
            elif each.op == "eq":
                self.between(self.row(each.args[0], side), 0, 0)
            elif not each.hi:
                self.rows.append({_ONE: -1})


def widest_conflict(algebra: Algebra, a: Footprint, b: Footprint, most: int) -> int:
    """How far apart two threads may be that touch one byte, if that is less than `most`."""
    system, cases = _System(), [list[Row]()]
    system.assume(a.guard, 0)
    system.assume(b.guard, 1)
    if a.offset and b.offset:
        gap = _combine((system.row(a.offset, 0), 1), (system.row(b.offset, 1), -1))
        system.between(gap, 1 - a.size, b.size - 1)
        cases = _product_cases(system, a.offset, b.offset) or cases
    threads = algebra.threads
    ids = [[system.row(algebra.tid(axis), side) for side in (0, 1)] for axis in threads.axes]
    for axis, pair in zip(threads.axes, ids, strict=True):
        limit = system.row(algebra.ntid(axis), 0)
        system.rows += [_combine((limit, 1), (each, -1), ({_ONE: 1}, -1)) for each in pair]

    def may_differ(pairs: Sequence[Sequence[Row]]) -> bool:
        return any(
            _is_feasible([*system.rows, *case, _combine((x, sign), (y, -sign), ({_ONE: 1}, -1))])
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
                {_ONE: 1} if atom is width else system.row(atom.args[atom.args[0] is width], side)
            )
            products.append((system.row(atom, side), factor))
            counts.append((other, factor))
    product, count, unit = _combine(*products), _combine(*counts), system.row(width, 0)
    step = gcd(*count.values()) or 1
    apart = [
        [
            unit,
            _combine((count, sign), ({_ONE: 1}, -step)),
            _combine((product, sign), (unit, -step)),
        ]
        for sign in (1, -1)
    ]
    is_negative = [_combine((unit, -1), ({_ONE: 1}, -1))]
    return [*apart, _between(count, 0, 0) + _between(product, 0, 0), is_negative]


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
    return partner is tid or not _is_feasible(system.rows)


def _combine(*rows: tuple[Row, int]) -> Row:
    total: Row = {}
    for row, weight in rows:
        for variable, factor in row.items():
            total[variable] = total.get(variable, 0) + factor * weight
    return {variable: factor for variable, factor in total.items() if factor}


def _between(row: Row, lo: int, hi: int) -> list[Row]:
    return [_combine((row, 1), ({_ONE: 1}, -lo)), _combine((row, -1), ({_ONE: 1}, hi))]


_Factors: TypeAlias = tuple[tuple[int, int], ...]


def _tightened(rows: Sequence[Row], into: dict[_Factors, int]) -> bool:
    """Adds each row in lowest terms, which integers allow. False if one cannot hold."""
    for row in rows:
        constant = row.get(_ONE, 0)
        factors = sorted(item for item in row.items() if item[0])
        if not factors:
            if constant < 0:
                return False
            continue
        if (common := gcd(*[factor for _, factor in factors])) > 1:
            factors, constant = [(x, k // common) for x, k in factors], constant // common
        key = tuple(factors)
        into[key] = min(constant, into.get(key, constant))
    return True


def _is_feasible(rows: Sequence[Row]) -> bool:
    """False is a proof. True may only mean that none was found."""
    system: dict[_Factors, int] = {}
    while _tightened(rows, system):
        if not system or len(system) > _MOST_ROWS:
            return True
        variable, equation = next(_equations(system), None) or (_cheapest(system), None)
        touched = [key for key in system if any(x == variable for x, _ in key)]
        bounds = [{_ONE: system.pop(key), **dict(key)} for key in touched]
        if equation:
            rows = [_combine((row, 1), (equation, -row[variable])) for row in bounds]
            continue
        lower = [row for row in bounds if row[variable] > 0]
        upper = [row for row in bounds if row[variable] < 0]
        rows = [_combine((x, -y[variable]), (y, x[variable])) for x in lower for y in upper]
    return False


def _equations(system: dict[_Factors, int]) -> Iterator[tuple[int, Row]]:
    """Each with a variable whose factor is 1."""
    for key, constant in system.items():
        if system.get(tuple([(x, -k) for x, k in key])) == -constant:
            for variable, factor in key:
                if factor == 1:
                    yield variable, {_ONE: constant, **dict(key)}


def _cheapest(system: dict[_Factors, int]) -> int:
    """A variable with large factors goes last, since rounding on it is what proves the most."""
    counts: dict[int, list[int]] = {}
    for key in system:
        for variable, factor in key:
            count = counts.setdefault(variable, [0, 0, 0])
            count[factor > 0] += 1
            count[2] = max(count[2], abs(factor))

    def cost(variable: int) -> tuple[bool, int, int]:
        upper, lower, largest = counts[variable]
        return bool(upper and lower), largest, upper * lower

    return min(counts, key=cost)
