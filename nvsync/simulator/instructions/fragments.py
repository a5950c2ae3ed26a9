"""Matrices that are spread over the registers of a warp's lanes."""

from __future__ import annotations

import re
from functools import cache

import numpy as np

from nvsync.ptx import model
from nvsync.ptx.flow import flatten
from nvsync.ptx.model import Operand
from nvsync.simulator import products
from nvsync.simulator.dtypes import STORAGE
from nvsync.simulator.lanes import WARP, Array, Lanes
from nvsync.simulator.operands import Decoder
from nvsync.simulator.products import BITS, Matrix
from nvsync.simulator.state import Strand
from nvsync.simulator.unknowns import KNOWN

_SHAPE = re.compile(r"m(\d+)n(\d+)k(\d+)")


class RegisterVector:
    """A vector operand of whole warps. Its words go by warp, and then by register and lane."""

    def __init__(self, d: Decoder, operand: Operand, size: int = 4, *, is_result: bool = False):
        items, slots = flatten([operand]), d.op.routine.slots
        self.count, self.dtype = len(items), STORAGE[size]
        self._slots = {slots[x.name] for x in items if isinstance(x, model.Register)}
        self._writers = d.results(operand) if is_result else []
        sources = [x for x in items if not isinstance(x, model.Sink)]
        self._readers = [d.source(x, self.dtype) for x in sources]
        self._reasons = [*map(d.reasons, sources)]

    def read(self, strand: Strand) -> Matrix:
        words = _gathered(strand.lanes, [read(strand) for read in self._readers])
        if self._slots.isdisjoint(strand.unknown):
            return Matrix(words)
        each = (read(strand) for read in self._reasons)
        unknown = _gathered(strand.lanes, [KNOWN if x is None else x for x in each])
        return Matrix(words, unknown if unknown.any() else None)

    def write(self, strand: Strand, elements: Matrix) -> None:
        words, unknown = np.ascontiguousarray(elements.values).view(self.dtype), elements.unknown
        registers = _scattered(strand.lanes, words)
        if unknown is None or not unknown.any():
            for write, register in zip(self._writers, registers, strict=True):
                write(strand, register)
            return
        unknown = unknown.reshape(*unknown.shape[:-1], words.shape[-1], -1).max(-1)
        reasons = _scattered(strand.lanes, unknown)
        for write, register, why in zip(self._writers, registers, reasons, strict=True):
            write(strand, register, why)


class Fragment:
    """Registers that hold a matrix of `shape`, K last. `places` is each element's index in it."""

    def __init__(
        self,
        d: Decoder,
        operand: Operand,
        kind: str,
        shape: tuple[int, ...],
        *,
        is_sums: bool = False,
        is_result: bool = False,
    ) -> None:
        self.registers = RegisterVector(d, operand, max(BITS[kind] // 8, 4), is_result=is_result)
        self.kind, self.shape = kind, shape
        self.per_word = 8 * self.registers.dtype.itemsize // BITS[kind]
        run = 2 if is_sums else self.per_word
        self.place(_tiled(*shape[-2:], run, self.registers.count, self.per_word))

    def place(self, places: Array) -> None:
        self.places, self._sources = places, np.unique(places, return_index=True)[1]

    def elements(self, strand: Strand) -> Matrix:
        """In the order of the registers."""
        return products.decoded(self.registers.read(strand), self.kind)

    def matrix(self, strand: Strand) -> Matrix:
        return self.arranged(self.elements(strand))

    def arranged(self, elements: Matrix) -> Matrix:
        return elements.map(lambda x: x.take(self._sources, -1).reshape(*x.shape[:-1], *self.shape))

    def dealt(self, matrix: Matrix) -> Matrix:
        """Its elements in the order of the registers."""
        axes = len(self.shape)
        return matrix.map(lambda x: x.reshape(*x.shape[:-axes], -1).take(self.places, -1))


def shape_of(d: Decoder) -> list[int]:
    (shape,) = filter(None, map(_SHAPE.fullmatch, d.words))
    return [*map(int, shape.groups())]


def lanes_and_elements(registers: int, per_word: int) -> tuple[Array, Array]:
    """For each element of a fragment, its lane and its number among that lane's."""
    register, lane, part = np.indices((registers, WARP, per_word)).reshape(3, -1)
    return lane, register * per_word + part


@cache
def _tiled(rows: int, columns: int, run: int, registers: int, per_word: int) -> Array:
    """Tiles of 8 rows go down and then across. In each row, four lanes hold `run` elements each.

    A fragment with room for more holds the matrix again.
    """
    lane, element = lanes_and_elements(registers, per_word)
    across, down = np.divmod(element // run, rows // 8)
    column = ((4 * across + lane % 4) * run + element % run) % columns
    places: Array = (8 * down + lane // 4) * columns + column
    return places


def _gathered(lanes: Lanes, registers: list[Array]) -> Array:
    lead = max((each.shape[:-1] for each in registers), key=len)
    table = np.empty((len(registers), *lead, lanes.count), registers[0].dtype)
    for at, register in enumerate(registers):
        table[at] = lanes.take(register)
    by_warp = table.reshape(len(registers), -1, WARP).swapaxes(0, 1)
    return np.ascontiguousarray(by_warp).reshape(*lead, lanes.count // WARP, -1)


def _scattered(lanes: Lanes, words: Array) -> Array:
    by_register = words.reshape(-1, words.shape[-1] // WARP, WARP).swapaxes(0, 1)
    return lanes.spread(by_register.reshape(-1, *words.shape[:-2], lanes.count))
