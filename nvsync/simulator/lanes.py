"""Sets of a CTA's threads. A set is an integer with one bit for each thread."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

# A register has an element for each thread of the CTA, or a single one if all threads agree.
# Where the clusters of a cohort differ, it has a first axis too, with a row for each.
Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]

WARP = 32
FULL_WARP = (1 << WARP) - 1


class Lanes:
    """A set of threads, in the forms that NumPy indexes with. Make one with `lanes_of`."""

    __slots__ = ("bits", "count", "first", "index", "mask", "select", "width")

    def __init__(self, bits: int, width: int) -> None:
        self.bits, self.width = bits, width
        self.count = bits.bit_count()
        self.first = (bits & -bits).bit_length() - 1
        packed = np.frombuffer(bits.to_bytes(width // 8, "little"), np.uint8)
        self.mask: Array = np.unpackbits(packed, bitorder="little").view(bool)
        self.index: Array = self.mask.nonzero()[0]
        is_run = bits.bit_length() == self.first + self.count
        self.select = slice(self.first, self.first + self.count) if is_run else self.index

    def only(self, bits: int) -> Lanes:
        return lanes_of(self.bits & bits, self.width)

    def singly(self) -> list[Lanes]:
        return [lanes_of(1 << thread, self.width) for thread in self.index.tolist()]

    def take(self, register: Array) -> Array:
        """These threads' values in order, or the single value that all share."""
        if register.ndim == 1:
            return register if len(register) == 1 else register[self.select]
        return register if register.shape[1] == 1 else register[:, self.select]

    def each(self, register: Array) -> Array:
        """One value for each of these threads."""
        return register.repeat(self.count, -1) if register.shape[-1] == 1 else self.take(register)

    def spread(self, values: Array) -> Array:
        """The register that `take` would give `values` of."""
        if values.shape[-1] in (1, self.width):
            return values
        register = np.zeros((*values.shape[:-1], self.width), values.dtype)
        register[..., self.select] = values
        return register

    def where(self, register: Array) -> int:
        """Those of these threads in which `register` is not zero, in any row."""
        if register.ndim > 1:
            register = np.logical_or.reduce(register)
        if len(register) == 1:
            return self.bits if register[0] else 0
        return pack(register) & self.bits

    def by_value(self, *registers: Array) -> list[tuple[Lanes, tuple[int, ...]]]:
        """The threads grouped by what they hold in `registers`, which have no rows."""
        groups: list[tuple[Lanes, tuple[int, ...]]] = []
        rest = self
        while True:
            bits, values = rest.bits, []
            for register in registers:
                value = register[rest.first if len(register) > 1 else 0]
                values.append(int(value))
                if len(register) > 1 and rest.count > 1:
                    bits &= pack(register == value)
            if bits == rest.bits:
                return [*groups, (rest, tuple(values))]
            groups.append((rest.only(bits), tuple(values)))
            rest = rest.only(~bits)


@lru_cache(maxsize=2048)
def lanes_of(bits: int, width: int) -> Lanes:
    return Lanes(bits, width)


def pack(flags: Array) -> int:
    return int.from_bytes(np.packbits(flags, bitorder="little").tobytes(), "little")


def bits_of(threads: Array) -> int:
    return sum(1 << thread for thread in set(threads.tolist()))


@lru_cache(maxsize=4096)
def units(bits: int, span: int = WARP) -> tuple[int, ...]:
    """The whole warps, or runs of `span` threads, that have a thread in `bits`."""
    unit = (1 << span) - 1
    return tuple(unit << at for at in range(0, bits.bit_length(), span) if bits >> at & unit)


def whole(bits: int, span: int = WARP) -> int:
    return sum(units(bits, span))


def runs(bits: int) -> Iterator[tuple[int, int]]:
    """The first and last position of each run of set bits."""
    while bits:
        lowest = bits & -bits
        beyond = (bits + lowest) & ~bits
        yield lowest.bit_length() - 1, beyond.bit_length() - 2
        bits &= -beyond
