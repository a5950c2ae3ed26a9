"""Terms: what an integer or a pointer is, as a function of the thread and of each loop's turn.

A term is an unbounded integer, so wrapping is spelt out with `mod`. A condition is 0 or 1.

    op                          arguments           data
    sum                         atoms               their factors; `constant` is added
    tid, turn, variable, stand-in                   what it is of
    unknown                     what it depends on  an `Unknown`
    mod, div                    x                   the divisor; both round down
    ge, eq, ne                  x, compared with 0
    all, any                    conditions
    choose                      an index, then the terms that it picks from
    mul, quot, rem, and, or, xor, shr, min, max     two terms
    pow2                        x
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import reduce
from math import gcd
from typing import Any, NamedTuple

import numpy as np

from nvsync.placement.threads import Numbers

# A spread says among which threads a value may differ.
UNIFORM, BY_WARP, BY_THREAD = 0, 1, 2

# The bits of `Term.symbols`. Each turn and each stand-in has one more, of its own.
TID_AXES = (1, 2, 4)
TID = 7
UNKNOWN = 8
PRIVATE = 16  # an unknown that differs between threads
ADDRESS = 32  # it may point into some memory
STAND_IN = 64  # for a loop's phi, while the loop is being solved
FIRST_FREE_BIT = 128

LARGEST = 1 << 62  # what NumPy can compute with
WIDEST_SHIFT = 64


class Unknown(NamedTuple):
    """A value that is equal to itself and no other, as long as its arguments are the same."""

    tag: Hashable
    lo: int
    hi: int
    spread: int
    memories: frozenset[Any] | None = None  # that it may point into; by default, its arguments'


class Term:
    """Equal terms are one object. `lo` and `hi` bound it, and `values` has one for each thread."""

    __slots__ = (
        *("args", "constant", "data", "depth", "hi", "lo", "number", "op", "spread", "symbols"),
        "values",
    )
    spread: int
    symbols: int
    depth: int

    def __init__(
        self, op: str, args: tuple[Term, ...], data: Any, constant: int, lo: int, hi: int
    ) -> None:
        self.op, self.args, self.data, self.constant = op, args, data, constant
        self.lo, self.hi = lo, hi
        self.number = 0
        self.values: Numbers | None = None
        spread = symbols = depth = 0
        for arg in args:
            symbols |= arg.symbols
            if arg.spread > spread:
                spread = arg.spread
            if arg.depth > depth:
                depth = arg.depth
        self.spread, self.symbols, self.depth = spread, symbols, depth + 1

    def __repr__(self) -> str:
        if self.op == "sum":
            return f"({' + '.join([*(f'{k}*{a}' for a, k in self.parts), str(self.constant)])})"
        data = self.data if self.op in ("mod", "div", "tid") else f"#{self.number}"
        return f"{self.op}{[*self.args, data]}"

    @property
    def is_constant(self) -> bool:
        return self.lo == self.hi

    @property
    def parts(self) -> Iterator[tuple[Term, int]]:
        """Its atoms, each with its factor."""
        return zip(self.args, self.data, strict=True) if self.op == "sum" else iter(((self, 1),))

    @property
    def stride(self) -> int:
        """What it is always a multiple of."""
        return gcd(self.constant, *self.data) if self.op == "sum" else 1

    def factor(self, atom: Term) -> int:
        return next((factor for each, factor in self.parts if each is atom), 0)

    def memories(self) -> set[Any]:
        """Those whose address it is made from."""
        found: set[Any] = set()
        seen, pending = set(), [self]
        while pending:
            term = pending.pop()
            if term.symbols & ADDRESS and term not in seen:
                seen.add(term)
                if term.op == "variable":
                    found.add(term.data)
                elif term.op == "unknown" and term.data.memories is not None:
                    found |= term.data.memories
                else:
                    pending += term.args[term.op == "choose" :]
        return found


def _choose(index: Numbers, *options: Numbers) -> Numbers:
    result = options[0]
    for position, option in enumerate(options[1:], 1):
        result = np.where(index >= position, option, result)
    return result


def _condition(test: Callable[[Numbers], Any]) -> Callable[[Numbers], Numbers]:
    return lambda x: np.asarray(test(x)).astype(np.int64)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "ge": _condition(lambda x: x >= 0),
    "eq": _condition(lambda x: x == 0),
    "ne": _condition(lambda x: x != 0),
    "all": lambda *xs: reduce(np.minimum, xs),
    "any": lambda *xs: reduce(np.maximum, xs),
    "choose": _choose,
    "mul": np.multiply,
    "quot": lambda a, b: a // np.maximum(b, 1),
    "rem": lambda a, b: a % np.maximum(b, 1),
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "shr": lambda a, b: a >> np.minimum(np.maximum(b, 0), 63),
    "pow2": lambda x: 1 << np.maximum(x, 0),
    "min": np.minimum,
    "max": np.maximum,
}


def is_computable(term: Term) -> bool:
    """Whether `_apply` can find it from the values of its arguments."""
    if term.lo <= -LARGEST or term.hi >= LARGEST:
        return False
    if term.op == "sum":
        return -LARGEST < term.constant < LARGEST and all(abs(k) < LARGEST for k in term.data)
    return term.data < LARGEST if term.op in ("mod", "div") else term.op in _FUNCTIONS


def _apply(term: Term, args: Sequence[Any]) -> Any:
    if term.op == "sum":
        total = term.constant
        for arg, factor in zip(args, term.data, strict=True):
            total = total + (arg if factor == 1 else arg * factor)
        return total
    if term.op == "mod":
        return args[0] % term.data if term.data & term.data - 1 else args[0] & term.data - 1
    return args[0] // term.data if term.op == "div" else _FUNCTIONS[term.op](*args)


def compute(term: Term, given: dict[Term, Any]) -> Any:
    """Its values, with the threads along the last axis. `given` keeps what is found on the way."""
    if term.values is not None:
        return term.values
    if term not in given:
        result = _apply(term, [compute(arg, given) for arg in term.args])
        if term.symbols and not term.symbols & ~TID:
            term.values = result
        given[term] = result
    return given[term]


def weighted_range(parts: Iterable[tuple[Term, int]]) -> tuple[int, int]:
    lo = hi = 0
    for atom, factor in parts:
        if factor > 0:
            lo, hi = lo + factor * atom.lo, hi + factor * atom.hi
        else:
            lo, hi = lo + factor * atom.hi, hi + factor * atom.lo
    return lo, hi
