"""A CTA's tensor memory: its cells, and which columns are allocated."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from nvsync.simulator.events import Actor, TensorCells
from nvsync.simulator.lanes import Array, bits_of
from nvsync.simulator.problems import Fault, Problem, count, merged
from nvsync.simulator.products import Matrix
from nvsync.simulator.state import Cta, Obstacle, Strand
from nvsync.simulator.unknowns import TENSOR_NEVER_WRITTEN

LANES, COLUMNS = 128, 512
ALL_LANES = np.arange(LANES)
_LANE_SHIFT = 16


class CellBlock(NamedTuple):
    """Some lanes, in an array of any shape, and a run of columns in each."""

    lanes: Array
    first: int
    width: int

    def footprint(self, rank: int, operand: str, *, writes: bool) -> TensorCells:
        columns = (1 << self.width) - 1 << self.first
        return TensorCells(rank, bits_of(self.lanes.ravel()), columns, writes, operand)


class TensorMemory(Obstacle):
    """Freed columns keep their values, so that a late access can go on and be judged."""

    def __init__(self, cta: Cta) -> None:
        self._bytes = cta.cohort.filled(LANES * COLUMNS * 4, 0)
        self._unknown = cta.cohort.filled(LANES * COLUMNS, TENSOR_NEVER_WRITTEN)
        self.allocations: dict[int, tuple[int, Actor]] = {}  # the width from each first column
        self.last: tuple[int, Actor] | None = None  # the same, of the last that was made
        self.relinquished: Actor | None = None
        self.waiting: list[tuple[Strand, tuple[int, ...]]] = []  # the width comes first
        self.collectors: dict[str, bool] = {}  # whether each buffer is filled

    @property
    def cells(self) -> Matrix:
        """By lane and column."""
        shape = *self._unknown.shape[:-1], LANES, COLUMNS
        return Matrix(self._bytes.view(np.uint32).reshape(shape), self._unknown.reshape(shape))

    def read(self, block: CellBlock) -> Matrix:
        index = ..., block.lanes, slice(block.first, block.first + block.width)
        words, unknown = self.cells.map(lambda cells: cells[index])
        assert unknown is not None
        return Matrix(np.ascontiguousarray(words), unknown if unknown.any() else None)

    def write(self, block: CellBlock, words: Array | int, unknown: Array | int | None) -> None:
        index = ..., block.lanes, slice(block.first, block.first + block.width)
        cells, reasons = self.cells
        assert reasons is not None
        cells[index], reasons[index] = words, 0 if unknown is None else unknown

    def room_for(self, width: int) -> int | None:
        taken = sum((1 << own) - 1 << at for at, (own, _) in self.allocations.items())
        free = (at for at in range(0, COLUMNS, width) if not taken >> at & (1 << width) - 1)
        return next(free, None)

    def explain(self, waiting: list[Strand]) -> Problem:
        cta, held = waiting[0].cta, self.allocations.values()
        message = (
            f"tcgen05.alloc waits for ever for {count(self.waiting[0][1][0], 'column')},"
            f" as the CTA holds {sum(width for width, _ in held)} of the {COLUMNS}"
        )
        parties = [strand.party("waiting for tensor memory") for strand in waiting]
        parties += (cta.party(actor, f"allocating {width} columns") for width, actor in held)
        return Problem("deadlock", message, "ask for fewer, or free some first", merged(parties))


def block_at(address: int, lanes: Array, width: int) -> CellBlock:
    """`lanes` count from the address's own."""
    lane, first = divmod(address, 1 << _LANE_SHIFT)
    if lane + lanes.max() >= LANES or first + width > COLUMNS:
        raise Fault(
            "out-of-bounds",
            f"lanes {lane}-{lane + lanes.max()}, columns {first}-{first + width - 1} are outside"
            f" tensor memory, which has {LANES} lanes of {COLUMNS} columns",
        )
    return CellBlock(lanes + lane, first, width)


def lane_of(address: int) -> int:
    return address >> _LANE_SHIFT
