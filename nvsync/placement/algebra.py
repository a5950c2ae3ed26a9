"""Builds terms in one normal form, and folds what their ranges decide."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from math import gcd
from operator import and_, attrgetter, or_, xor
from typing import Any

from nvsync.placement.terms import (
    ADDRESS,
    BY_THREAD,
    BY_WARP,
    FIRST_FREE_BIT,
    LARGEST,
    PRIVATE,
    STAND_IN,
    TID,
    TID_AXES,
    UNIFORM,
    UNKNOWN,
    WIDEST_SHIFT,
    Term,
    Unknown,
    compute,
    is_computable,
    weighted_range,
)
from nvsync.placement.threads import Numbers, ThreadIds

_DEEPEST = 40  # A deeper term becomes an unknown, which bounds every recursion over terms.
_MOST_RESIDUES = 1024
_BITWISE = {"and": and_, "or": or_, "xor": xor}
_NUMBER = attrgetter("number")


class Algebra:
    def __init__(self, threads: ThreadIds) -> None:
        self.threads = threads
        self._terms: dict[Hashable, Term] = {}
        self._free_bit = FIRST_FREE_BIT
        self._symbols: dict[int, Term] = {}  # by their own bit
        self.zero, self.one = self.constant(0), self.constant(1)

    def _add(self, key: Hashable, term: Term) -> Term:
        term.number = len(self._terms)
        self._terms[key] = term
        return term

    def constant(self, value: int) -> Term:
        return self._terms.get(value) or self._add(value, Term("sum", (), (), value, value, value))

    def tid(self, axis: int) -> Term:
        if (key := ("tid", axis)) not in self._terms:
            term = Term("tid", (), axis, 0, 0, 0)
            term.symbols, term.values = TID_AXES[axis], self.threads.ids[axis]
            self._add(key, self._measured(term, term.values))
        return self._terms[key]

    def ntid(self, axis: int) -> Term:
        if block := self.threads.block:
            return self.constant(block[axis])
        return self.unknown(Unknown(("ntid", axis), 1, self.tid(axis).hi + 1, UNIFORM))

    def thread_number(self) -> Term | None:
        """Its place in the order that makes warps, if that is known."""
        x, y, _ = self.threads.block or (0, 0, 0)
        places = zip(map(self.tid, range(3)), (1, x, x * y), strict=True)
        return self.combine(places) if self.threads.knows_warps else None

    def variable(self, memory: Hashable) -> Term:
        """The address at which a memory starts."""
        if (key := ("variable", memory)) not in self._terms:
            self._add(key, Term("variable", (), memory, 0, 0, LARGEST)).symbols = ADDRESS | UNKNOWN
        return self._terms[key]

    def symbol(self, op: str, lo: int, hi: int) -> Term:
        """A new turn or stand-in, which `substitute` can replace."""
        term = Term(op, (), self._free_bit, 0, lo, hi)
        term.symbols = self._free_bit | (STAND_IN if op == "stand-in" else 0)
        self._symbols[self._free_bit] = term
        self._free_bit <<= 1
        return self._add((op, term.data), term)

    def symbols_in(self, term: Term) -> list[Term]:
        found, bits = [], term.symbols & -FIRST_FREE_BIT
        while bits:
            found.append(self._symbols[bits & -bits])
            bits &= bits - 1
        return found

    def unknown(self, data: Unknown, args: Iterable[Term] = ()) -> Term:
        if data.lo == data.hi:
            return self.constant(data.lo)
        args = tuple(args)
        if (key := ("unknown", args, data)) not in self._terms:
            term = Term("unknown", args, data, 0, data.lo, data.hi)
            term.spread = max(term.spread, data.spread)
            term.symbols |= UNKNOWN | PRIVATE * bool(term.spread)
            if data.memories is not None:
                term.symbols = term.symbols & ~ADDRESS | ADDRESS * bool(data.memories)
            self._add(key, self._shallow(term))
        return self._terms[key]

    def _shallow(self, term: Term) -> Term:
        if term.depth <= _DEEPEST:
            return term
        data = Unknown(term, term.lo, term.hi, term.spread, frozenset(term.memories()))
        return self.unknown(data, self.symbols_in(term))

    def _atom(self, op: str, args: tuple[Term, ...], lo: int, hi: int, data: Any = None) -> Term:
        if lo == hi:
            return self.constant(lo)
        key = (op, args, data)
        if known := self._terms.get(key):
            return known
        term = Term(op, args, data, 0, lo, hi)
        if op in ("ge", "eq", "ne"):
            term.symbols &= ~ADDRESS
        if not term.symbols & ~TID:
            if all(map(is_computable, (term, *(a for a in args if a.op == "sum")))):
                term = self._measured(term, compute(term, {}))
            else:
                term.symbols |= UNKNOWN
        if term.is_constant:
            self._terms[key] = term
            return term
        return self._add(key, self._shallow(term))

    def _measured(self, term: Term, values: Numbers) -> Term:
        """What depends on the thread alone has an exact range and spread."""
        term.lo, term.hi = int(values.min()), int(values.max())
        if term.lo == term.hi:
            return self.constant(term.lo)
        threads = self.threads
        is_by_warp = threads.knows_warps and values.tobytes() == values[threads.leaders].tobytes()
        term.spread = BY_WARP if is_by_warp else BY_THREAD
        return term

    def sum(self, parts: Mapping[Term, int], constant: int = 0) -> Term:
        """Of atoms, by their factors."""
        atoms = [atom for atom in parts if parts[atom]]
        if not atoms:
            return self.constant(constant)
        atoms.sort(key=_NUMBER)
        return self._sum(tuple(atoms), tuple([parts[atom] for atom in atoms]), constant)

    def _sum(self, atoms: tuple[Term, ...], factors: tuple[int, ...], constant: int) -> Term:
        if factors == (1,) and not constant:
            return atoms[0]
        if known := self._terms.get(key := (atoms, factors, constant)):
            return known
        lo, hi = weighted_range(zip(atoms, factors, strict=True))
        return self._add(key, Term("sum", atoms, factors, constant, lo + constant, hi + constant))

    def combine(self, terms: Iterable[tuple[Term, int]], constant: int = 0) -> Term:
        """Of any terms, by their factors."""
        parts: dict[Term, int] = {}
        for term, weight in terms:
            if term.op == "sum":
                constant += weight * term.constant
                for atom, factor in zip(term.args, term.data, strict=True):
                    parts[atom] = parts.get(atom, 0) + weight * factor
            else:
                parts[term] = parts.get(term, 0) + weight
        return self.sum(parts, constant)

    def add(self, a: Term, b: Term) -> Term:
        return self.combine(((a, 1), (b, 1)))

    def subtract(self, a: Term, b: Term, constant: int = 0) -> Term:
        return self.combine(((a, 1), (b, -1)), constant)

    def affine(self, term: Term, factor: int, constant: int = 0) -> Term:
        if not factor or term.is_constant:
            return self.constant(factor * term.lo + constant)
        if term.op != "sum":
            return self._sum((term,), (factor,), constant)
        factors = term.data if factor == 1 else tuple([each * factor for each in term.data])
        return self._sum(term.args, factors, term.constant * factor + constant)

    def multiply(self, a: Term, b: Term) -> Term:
        if a.is_constant or b.is_constant:
            return self.affine(b, a.lo) if a.is_constant else self.affine(a, b.lo)
        if len(a.args) * len(b.args) > 16:
            return self._product(a, b)
        terms = [(self._product(x, y), j * k) for x, j in a.parts for y, k in b.parts]
        terms += [(a, b.constant), (b, a.constant)]
        return self.combine(terms, -a.constant * b.constant)

    def _product(self, a: Term, b: Term) -> Term:
        corners = [x * y for x in (a.lo, a.hi) for y in (b.lo, b.hi)]
        args = (a, b) if a.number < b.number else (b, a)
        return self._atom("mul", args, min(corners), max(corners))

    def without_wraps(self, term: Term, modulus: int) -> Term:
        """A term that is congruent to it, in which no `mod` is left that does not matter."""
        while any(a.op == "mod" and not a.data * k % modulus for a, k in term.parts):
            terms = [
                (a.args[0] if a.op == "mod" and not a.data * k % modulus else a, k)
                for a, k in term.parts
            ]
            term = self.combine(terms, term.constant)
        half = modulus // 2
        factors = {atom: half - (half - factor) % modulus for atom, factor in term.parts}
        return self.sum(factors, half - (half - term.constant) % modulus)

    def mod(self, x: Term, modulus: int) -> Term:
        if x.lo // modulus != x.hi // modulus:
            x = self.without_wraps(x, modulus)
        if (turns := x.lo // modulus) == x.hi // modulus:
            return self.affine(x, 1, -turns * modulus) if turns else x
        if x.op == "sum":
            if (common := gcd(modulus, *x.data)) > 1:
                reduced = self.sum({a: k // common for a, k in x.parts}, x.constant // common)
                return self.affine(
                    self.mod(reduced, modulus // common), common, x.constant % common
                )
            if modulus <= _MOST_RESIDUES:  # so that `k % 2` and `(k + 1) % 2` share their unknown
                residues = [
                    (self.mod(a, modulus) if a.hi - a.lo > modulus and a.symbols & ~TID else a, k)
                    for a, k in x.parts
                ]
                x = self.combine(residues, x.constant)
        return self._atom("mod", (x,), 0, modulus - 1, modulus)

    def div(self, x: Term, divisor: int) -> Term:
        if divisor == 1 or x.is_constant:
            return x if divisor == 1 else self.constant(x.lo // divisor)
        whole = {atom: factor // divisor for atom, factor in x.parts if not factor % divisor}
        rest = self.sum({a: k for a, k in x.parts if a not in whole}, x.constant % divisor)
        part = self._atom("div", (rest,), rest.lo // divisor, rest.hi // divisor, divisor)
        return self.combine(((part, 1), *whole.items()), x.constant // divisor)

    def wrap(self, x: Term, bits: int) -> Term:
        """As a signed integer of that width; but one bit is 0 or 1."""
        half = 1 << bits - 1 if bits > 1 else 0
        if -half <= x.lo and x.hi < (half or 2):
            return x
        return self.affine(self.mod(self.affine(x, 1, half), 1 << bits), 1, -half)

    def unsigned(self, x: Term, bits: int) -> Term:
        return x if x.lo >= 0 else self.mod(x, 1 << bits)

    def divide(self, op: str, a: Term, b: Term) -> Term:
        """`op` is quot or rem. `a` is not negative, and a `b` below 1 counts as 1."""
        if b.is_constant:
            return (self.div if op == "quot" else self.mod)(a, max(b.lo, 1))
        if op == "rem":
            return a if 0 <= a.lo <= a.hi < b.lo else self._atom(op, (a, b), 0, max(b.hi - 1, 0))
        return self._atom(op, (a, b), min(a.lo, 0), max(a.hi, 0) // max(b.lo, 1))

    def pow2(self, x: Term) -> Term:
        lo, hi = (1 << min(max(end, 0), WIDEST_SHIFT) for end in (x.lo, x.hi))
        return self._atom("pow2", (x,), lo, hi)

    def shr(self, a: Term, b: Term) -> Term:
        least, most = (min(max(end, 0), 2 * WIDEST_SHIFT) for end in (b.lo, b.hi))
        if least == most:
            return self.div(a, 1 << least)
        corners = [x >> count for x in (a.lo, a.hi) for count in (least, most)]
        return self._atom("shr", (a, b), min(corners), max(corners))

    def bitwise(self, op: str, a: Term, b: Term) -> Term:
        if a.is_constant and b.is_constant:
            return self.constant(_BITWISE[op](a.lo, b.lo))
        if a.is_constant or (a.number > b.number and not b.is_constant):
            a, b = b, a
        if a is b:
            return self.zero if op == "xor" else a
        if _share_no_bit(a, b) or _share_no_bit(b, a):
            return self.zero if op == "and" else self.add(a, b)
        if op == "and" and b.is_constant and (masked := self._masked(a, b.lo)):
            return masked
        if op == "xor":
            if b.is_constant and not b.lo & b.lo + 1 and (b.lo < 0 or 0 <= a.lo <= a.hi <= b.lo):
                return self.subtract(b, a)
            for outer, other in ((a, b), (b, a)):
                if outer.op == "xor" and other in outer.args:
                    return outer.args[outer.args[0] is other]
        if op == "and" and max(a.lo, b.lo) >= 0:
            return self._atom(op, (a, b), 0, min(x.hi for x in (a, b) if x.lo >= 0))
        limit = 1 << max(end.bit_length() for end in (a.lo, a.hi, b.lo, b.hi))
        return self._atom(op, (a, b), 0 if min(a.lo, b.lo) >= 0 else -limit, limit - 1)

    def _masked(self, x: Term, mask: int) -> Term | None:
        """If the mask is one run of ones."""
        low = mask & -mask
        high = mask + low
        if not high and x.symbols & ADDRESS:  # An aligned address is still the address, less a bit.
            return self.subtract(x, self.mod(x, low))
        if high < 0 or high & high - 1:
            return None
        shifted = self.div(x, low)
        return self.affine(self.mod(shifted, high // low) if high else shifted, low)

    def extreme(self, op: str, a: Term, b: Term) -> Term:
        """`op` is min or max."""
        difference = self.subtract(a, b)
        if difference.lo >= 0 or difference.hi <= 0:
            return a if (difference.lo >= 0) == (op == "max") else b
        pick = min if op == "min" else max
        return self._atom(op, (a, b), pick(a.lo, b.lo), pick(a.hi, b.hi))

    def is_not_negative(self, x: Term) -> Term:
        if x.lo >= 0 or x.hi < 0:
            return self.one if x.lo >= 0 else self.zero
        if x.op == "sum" and (common := gcd(*x.data)) > 1:
            x = self.sum({a: k // common for a, k in x.parts}, x.constant // common)
        if (
            x.op == "sum"
            and x.spread
            and (step := gcd(*(k for a, k in x.parts if not a.spread))) > 1
        ):
            coarse = self.div(x, step)  # All of 128 threads agree on `tid + 128 * turn < 1024`.
            if coarse.spread < x.spread:
                return self.is_not_negative(coarse)
        return self._atom("ge", (x,), 0, 1)

    def less(self, a: Term, b: Term) -> Term:
        return self.is_not_negative(self.subtract(b, a, -1))

    def is_zero(self, x: Term) -> Term:
        if x.lo > 0 or x.hi < 0 or x.is_constant:
            return self.one if x.lo == x.hi == 0 else self.zero
        if x.op == "sum":
            common = gcd(*x.data) * (1 if x.data[0] > 0 else -1)
            if x.constant % common:
                return self.zero
            x = self.sum({a: k // common for a, k in x.parts}, x.constant // common)
        if x.op in ("ge", "eq", "ne", "all", "any"):
            return self.negate(x)
        if not x.lo or not x.hi:
            return self.is_not_negative(self.affine(x, -1) if x.hi else x)
        return self._atom("eq", (x,), 0, 1)

    def negate(self, condition: Term) -> Term:
        op, args = condition.op, condition.args
        if op == "ge":
            return self.is_not_negative(self.affine(args[0], -1, -1))
        if op in ("eq", "ne"):
            return self._atom("ne" if op == "eq" else "eq", args, 0, 1)
        if op in ("all", "any"):
            return self.connect("any" if op == "all" else "all", map(self.negate, args))
        return self.is_not_negative(self.affine(condition, -1))

    def connect(self, op: str, conditions: Iterable[Term]) -> Term:
        """`op` is all or any."""
        neutral, decisive = (self.one, self.zero) if op == "all" else (self.zero, self.one)
        found = {c for each in conditions for c in (each.args if each.op == op else (each,))}
        found.discard(neutral)
        if decisive in found or len(found) < 2:
            return decisive if decisive in found else next(iter(found), neutral)
        return self._atom(op, tuple(sorted(found, key=_NUMBER)), 0, 1)

    def choose(self, index: Term, *options: Term) -> Term:
        """An index out of range picks the nearest option."""
        first, last = (min(max(end, 0), len(options) - 1) for end in (index.lo, index.hi))
        possible = options[first : last + 1]
        if len(set(possible)) == 1:
            return possible[0]
        if len(options) == 2 and 0 <= index.lo <= index.hi <= 1:
            step = self.subtract(options[1], options[0])
            if step.is_constant:
                return self.combine(((options[0], 1), (index, step.lo)))
        lo, hi = min(each.lo for each in possible), max(each.hi for each in possible)
        return self._atom("choose", (index, *options[: last + 1]), lo, hi)

    def select(self, condition: Term, then: Term, otherwise: Term) -> Term:
        return self.choose(condition, otherwise, then)

    def substitute(self, term: Term, replacements: dict[Term, Term], bits: int) -> Term:
        """`bits` are those of the symbols to replace. `replacements` keeps what is found."""
        if not term.symbols & bits:
            return term
        if term not in replacements:
            args = [self.substitute(arg, replacements, bits) for arg in term.args]
            replacements[term] = self._rebuild(term, args) if args else term
        return replacements[term]

    def replace(self, term: Term, symbol: Term, by: Term) -> Term:
        return self.substitute(term, {symbol: by}, symbol.data) if symbol.symbols else term

    def _rebuild(self, term: Term, args: list[Term]) -> Term:
        match term.op:
            case "sum":
                return self.combine(zip(args, term.data, strict=True), term.constant)
            case "unknown":
                return self.unknown(term.data, args)
            case "mod" | "div":
                return (self.mod if term.op == "mod" else self.div)(args[0], term.data)
            case "ge":
                return self.is_not_negative(args[0])
            case "eq":
                return self.is_zero(args[0])
            case "ne":
                return self.negate(self.is_zero(args[0]))
            case "all" | "any":
                return self.connect(term.op, args)
            case "choose":
                return self.choose(*args)
            case "mul":
                return self.multiply(*args)
            case "quot" | "rem":
                return self.divide(term.op, *args)
            case "shr":
                return self.shr(*args)
            case "pow2":
                return self.pow2(*args)
            case "min" | "max":
                return self.extreme(term.op, *args)
        return self.bitwise(term.op, *args)


def conjuncts(condition: Term) -> tuple[Term, ...]:
    if condition.op == "all":
        return condition.args
    return () if condition.lo == 1 else (condition,)


def _share_no_bit(small: Term, coarse: Term) -> bool:
    if coarse.is_constant and small.lo >= 0:
        low = small.stride & -small.stride
        return not coarse.lo & (1 << small.hi.bit_length()) - low
    stride = coarse.stride
    return not stride or 0 <= small.lo <= small.hi < stride & -stride
