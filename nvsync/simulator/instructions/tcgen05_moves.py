"""Moves data between tensor memory and registers or shared memory."""

from __future__ import annotations

import numpy as np

from nvsync.ptx import model
from nvsync.ptx.effects import TCGEN05_COPY, Mode
from nvsync.simulator import products
from nvsync.simulator.descriptors import Extent, SharedMatrix
from nvsync.simulator.dtypes import U32, U64
from nvsync.simulator.events import TensorAccess, TensorCells
from nvsync.simulator.instructions.collective import collective, uniform
from nvsync.simulator.instructions.fragments import RegisterVector, lanes_and_elements
from nvsync.simulator.instructions.pairs import ctas_of
from nvsync.simulator.lanes import WARP, Array, Lanes, bits_of, units
from nvsync.simulator.operands import Decoder, Execute, Reader
from nvsync.simulator.problems import Fault
from nvsync.simulator.products import Matrix
from nvsync.simulator.state import Strand
from nvsync.simulator.tensor_memory import (
    ALL_LANES,
    COLUMNS,
    LANES,
    TensorMemory,
    block_at,
    lane_of,
)

SHARED_READ = Mode(proxy="async")
_SHIFTED_COLUMNS = 8
# The row of a copy's source that each lane gets.
_MULTICASTS = {
    "warpx4": ALL_LANES % 32,
    "warpx2::02_13": ALL_LANES % 64,
    "warpx2::01_23": ALL_LANES // 64 * 32 + ALL_LANES % 32,
}


class _Cells:
    """Those that a warp loads or stores, in the order of its registers."""

    def __init__(self, d: Decoder, registers: int) -> None:
        self.address = address_of(d, next(x for x in d.operands if isinstance(x, model.Address)))
        self.packs, self._kind = d.has("pack::16b", "unpack::16b"), d.words[0]
        lane, i = lanes_and_elements(registers, 1)
        layouts = {
            "32x32b": (lane, i),
            "16x32bx2": (lane % 16, i),
            "16x64b": (lane // 4 + lane % 2 * 8, lane // 2 % 2 + 2 * i),
            "16x128b": (lane // 4 + i % 2 * 8, lane % 4 + i // 2 * 4),
            "16x256b": (lane // 4 + i // 2 % 2 * 8, lane % 4 * 2 + i % 2 + i // 4 * 8),
        }
        ((row, column),) = (layouts[word] for word in d.words if word in layouts)
        column = np.add.outer(2 * column, np.arange(2)) if self.packs else column[:, None]
        if d.has("16x32bx2"):
            (split,) = (x.value for x in d.operands if isinstance(x, model.Integer))
            column = column + lane[:, None] // 16 * split
        self._lanes, self._width = np.unique(row), int(column.max()) + 1
        self._columns = bits_of(column.ravel())
        self._index = (row[:, None] * COLUMNS + column).ravel()

    def touch(self, strand: Strand) -> Array:
        """The index of each cell, for each warp."""
        starts = []
        for warp in units(strand.lanes.bits):
            address, lanes = uniform(strand, warp, self.address, "address"), strand.lanes.only(warp)
            block, own = block_at(address, self._lanes, self._width), lanes.first % LANES
            if block.lanes[0] < own or block.lanes[-1] >= own + WARP:
                raise Fault(
                    "out-of-bounds",
                    f"warp {lanes.first // WARP} can reach only lanes {own}-{own + WARP - 1} of"
                    f" tensor memory, not {block.lanes[0]}-{block.lanes[-1]}",
                    "add (32 * (warp % 4)) << 16 to the address",
                    bits=warp,
                )
            held, columns = bits_of(block.lanes), self._columns << block.first
            footprint = TensorCells(strand.cta.rank, held, columns, self._kind == "st")
            strand.cta.world.emit(TensorAccess(strand.actor(lanes), self._kind, [footprint]))
            starts.append(lane_of(address) * COLUMNS + block.first)
        index: Array = np.add.outer(starts, self._index)
        return index


def address_of(d: Decoder, operand: model.Operand) -> Reader:
    """An address may be unknown for want of an allocation, which is then the error."""
    read, read_reasons = d.address(operand), d.reasons(getattr(operand, "base", None) or operand)

    def read_address(strand: Strand) -> Array:
        why = read_reasons(strand)
        if why is not None and strand.lanes.where(why) and not strand.cta.part(TensorMemory).last:
            message = "tensor memory is used before the CTA has allocated any"
            raise Fault("unallocated", message, "begin with tcgen05.alloc and a barrier")
        return read(strand).astype(U32)

    return read_address


def load(d: Decoder) -> Execute:
    registers = RegisterVector(d, d.operands[0], is_result=True)
    cells = _Cells(d, registers.count)
    extreme = RegisterVector(d, d.operands[1], is_result=True) if d.has("red") else None

    def run(strand: Strand) -> None:
        index, memory = cells.touch(strand), strand.cta.part(TensorMemory)
        loaded = memory.cells.map(lambda x: x.reshape(*x.shape[:-2], -1).take(index, -1))
        if cells.packs:
            loaded = loaded._replace(values=loaded.values.astype(np.uint16))
        registers.write(strand, loaded)
        if extreme:
            extreme.write(strand, _reduced(d, loaded))

    return collective(run, cells.address)


def store(d: Decoder) -> Execute:
    registers = RegisterVector(d, d.operands[-1])
    cells = _Cells(d, registers.count)

    def run(strand: Strand) -> None:
        index, (words, why) = cells.touch(strand), registers.read(strand)
        if cells.packs:
            words, why = words.view(np.uint16), None if why is None else why.repeat(2, -1)
        data, unknown = strand.cta.part(TensorMemory).cells.map(
            lambda x: x.reshape(*x.shape[:-2], -1)
        )
        assert unknown is not None
        data[..., index], unknown[..., index] = words, 0 if why is None else why

    return collective(run, cells.address)


def copy(d: Decoder) -> Execute:
    """Where the ISA shows a layout only in figures, the cells become unknown."""
    address, source = address_of(d, d.operands[0]), d.known(d.operands[1], U64, "a descriptor")
    (shape,) = (word for word in d.words if word[0].isdigit())
    rows, bits = map(int, shape.removesuffix("b").split("x"))
    order = next((_MULTICASTS[word] for word in d.words if word in _MULTICASTS), np.arange(rows))
    kind, lanes = ("cp.4x256b", WARP * order) if rows == 4 else ("cp", ALL_LANES)
    opaque = d.unknown_result() if rows == 4 or d.has("b8x16") else None

    def run(strand: Strand) -> None:
        for thread, (target, descriptor) in each_thread(strand, address, source):
            block, footprints = block_at(target, lanes, bits // 32), []
            for cta in ctas_of(d, strand):
                matrix = SharedMatrix(cta, descriptor, Extent(rows, bits // 8))
                matrix.announce(strand, thread, matrix.offsets, SHARED_READ, TCGEN05_COPY)
                words = products.decoded(matrix.packed(), "s32").map(lambda x: x[..., order, :])
                why = words.unknown if opaque is None else opaque
                cta.part(TensorMemory).write(block, words.values.view(U32), why)
                footprints.append(block.footprint(cta.rank, "", writes=True))
            strand.cta.world.emit(TensorAccess(strand.actor(thread), kind, footprints))

    return run


def shift(d: Decoder) -> Execute:
    address, opaque = address_of(d, d.operands[0]), d.unknown_result()

    def run(strand: Strand) -> None:
        for thread, (target,) in each_thread(strand, address):
            if lane_of(target) % WARP:
                message = f"tcgen05.shift starts at lane {lane_of(target)}, no multiple of 32"
                raise Fault("misaligned", message, bits=thread.bits)
            lanes = np.arange(max(LANES - lane_of(target), 1))
            block, ctas = block_at(target, lanes, _SHIFTED_COLUMNS), ctas_of(d, strand)
            for cta in ctas:
                cta.part(TensorMemory).write(block, 0, opaque)
            footprints = [block.footprint(cta.rank, "", writes=True) for cta in ctas]
            strand.cta.world.emit(TensorAccess(strand.actor(thread), "shift", footprints))

    return run


def each_thread(strand: Strand, *readers: Reader) -> list[tuple[Lanes, list[int]]]:
    """Every thread that executes such an instruction issues one, with its own operands."""
    held = [strand.lanes.each(read(strand)).tolist() for read in readers]
    return [(thread, values) for thread, *values in zip(strand.lanes.singly(), *held, strict=True)]


def _reduced(d: Decoder, loaded: Matrix) -> Matrix:
    """The least or the greatest of each lane's registers."""
    words, unknown = loaded.map(lambda x: x.reshape(*x.shape[:-1], -1, WARP))
    values = words.view(f"{d.type[0].replace('s', 'i')}4")
    pick = (np.minimum, np.maximum) if d.has("NaN") else (np.fmin, np.fmax)
    found = pick[d.has("max")].reduce(np.abs(values) if d.has("abs") else values, -2)
    return Matrix(found, None if unknown is None else unknown.max(-2))
