"""Whether linear inequalities have a solution in integers, by Fourier-Motzkin elimination."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import gcd
from typing import TypeAlias

Row: TypeAlias = dict[int, int]  # factors by variable, of a sum that is not negative
ONE = 0  # the variable that stands for 1
_MOST_ROWS = 120


def combine(*rows: tuple[Row, int]) -> Row:
    total: Row = {}
    for row, weight in rows:
        for variable, factor in row.items():
            total[variable] = total.get(variable, 0) + factor * weight
    return {variable: factor for variable, factor in total.items() if factor}


def between(row: Row, lo: int, hi: int) -> list[Row]:
    return [combine((row, 1), ({ONE: 1}, -lo)), combine((row, -1), ({ONE: 1}, hi))]


_Factors: TypeAlias = tuple[tuple[int, int], ...]


def _tightened(rows: Sequence[Row], into: dict[_Factors, int]) -> bool:
    """Adds each row in lowest terms, which integers allow. False if one cannot hold."""
    for row in rows:
        constant = row.get(ONE, 0)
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


def is_feasible(rows: Sequence[Row]) -> bool:
    """False is a proof. True may only mean that none was found."""
    system: dict[_Factors, int] = {}
    while _tightened(rows, system):
        if not system or len(system) > _MOST_ROWS:
            return True
        variable, equation = next(_equations(system), None) or (_cheapest(system), None)
        touched = [key for key in system if any(x == variable for x, _ in key)]
        bounds = [{ONE: system.pop(key), **dict(key)} for key in touched]
        if equation:
            rows = [combine((row, 1), (equation, -row[variable])) for row in bounds]
            continue
        lower = [row for row in bounds if row[variable] > 0]
        upper = [row for row in bounds if row[variable] < 0]
        rows = [combine((x, -y[variable]), (y, x[variable])) for x in lower for y in upper]
    return False


def _equations(system: dict[_Factors, int]) -> Iterator[tuple[int, Row]]:
    """Each with a variable whose factor is 1."""
    for key, constant in system.items():
        if system.get(tuple([(x, -k) for x, k in key])) == -constant:
            for variable, factor in key:
                if factor == 1:
                    yield variable, {ONE: constant, **dict(key)}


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
