"""Allocates and frees the columns of tensor memory. The lowest free ones are given first."""

from __future__ import annotations

import numpy as np

from nvsync.ptx.effects import Mode
from nvsync.ptx.flow import Op
from nvsync.simulator.addressing import locate_one
from nvsync.simulator.dtypes import U32
from nvsync.simulator.events import Note, TensorAccess
from nvsync.simulator.instructions import access, pairs
from nvsync.simulator.instructions.collective import collective, uniform
from nvsync.simulator.lanes import WARP
from nvsync.simulator.operands import Decoder, Execute, Reader
from nvsync.simulator.problems import Fault, Problem
from nvsync.simulator.state import Strand
from nvsync.simulator.tensor_memory import ALL_LANES, COLUMNS, CellBlock, TensorMemory
from nvsync.simulator.unknowns import TENSOR_NEVER_WRITTEN

_WRITE = Mode(writes=True, span=WARP)
_LEAST = 32


def alloc(d: Decoder) -> Execute:
    address = d.address(d.operands[0], d.space)
    width = d.known(d.operands[1], U32, "the number of columns")

    def run(strand: Strand) -> Op:
        def operands(warp: int) -> tuple[int, ...]:
            place = uniform(strand, warp, address, "address")
            buffer, offset = locate_one(strand.cta, d.space, place, 4, 4, warp)
            if buffer.region.rank != strand.cta.rank:
                message = "tcgen05.alloc must write the address to its own CTA's shared memory"
                raise Fault("wrong-space", message, bits=warp)
            return _width(strand, warp, width), buffer.base + offset

        return pairs.together(d, strand, operands, _request)

    return collective(run, address, width)


def dealloc(d: Decoder) -> Execute:
    address, width = (d.known(x, U32, "what is freed") for x in d.operands)

    def run(strand: Strand) -> Op:
        def operands(warp: int) -> tuple[int, ...]:
            return _width(strand, warp, width), uniform(strand, warp, address, "address")

        return pairs.together(d, strand, operands, _free)

    return collective(run, address, width)


def relinquish(d: Decoder) -> Execute:
    def act(warp: Strand, _: object) -> None:
        warp.cta.part(TensorMemory).relinquished = warp.actor()
        warp.cta.world.emit(TensorAccess(warp.actor(), "relinquish", ()))
        warp.resume()

    return collective(lambda strand: pairs.together(d, strand, lambda warp: (), act))


def _width(strand: Strand, warp: int, read: Reader) -> int:
    width = uniform(strand, warp, read, "number of columns")
    if width.bit_count() != 1 or not _LEAST <= width <= COLUMNS:
        message = f"{width} columns are no power of two from {_LEAST} to {COLUMNS}"
        raise Fault("bad-operand", message, bits=warp)
    return width


def _request(warp: Strand, operands: tuple[int, ...]) -> None:
    cta, memory, (width, _) = warp.cta, warp.cta.part(TensorMemory), operands
    if memory.relinquished:
        parties = [warp.party("allocating"), cta.party(memory.relinquished, "giving up the right")]
        message = "tensor memory is allocated after the CTA has given up the right to"
        cure = "put tcgen05.relinquish_alloc_permit after the last allocation"
        cta.world.emit(Note(Problem("bad-allocation", message, cure, parties)))
    if memory.last and width > memory.last[0]:
        parties = [warp.party("allocating"), cta.party(memory.last[1], "allocating before")]
        message = f"an allocation of {width} columns follows a smaller one, of {memory.last[0]}"
        cta.world.emit(Note(Problem("bad-allocation", message, "put the larger first", parties)))
    _allocate(warp, operands)


def _allocate(warp: Strand, operands: tuple[int, ...]) -> None:
    cta, memory, (width, place) = warp.cta, warp.cta.part(TensorMemory), operands
    if (first := memory.room_for(width)) is None:
        memory.waiting.append((warp, operands))
        warp.wait(memory)
        return
    block = CellBlock(ALL_LANES, first, width)
    memory.allocations[first] = memory.last = width, warp.actor()
    memory.write(block, 0, TENSOR_NEVER_WRITTEN)
    cta.world.emit(
        TensorAccess(warp.actor(), "alloc", [block.footprint(cta.rank, "", writes=True)])
    )
    buffer, leader = cta.shared_near(place), warp.lanes.only(1 << warp.lanes.first)
    offsets, values = np.array([place - buffer.base]), [np.array([first], U32)]
    access.announce(warp, buffer, leader, offsets, 4, _WRITE, values)
    buffer.store(offsets, values, [None])
    access.note_write(warp, buffer, offsets, 4)
    warp.resume()


def _free(warp: Strand, operands: tuple[int, ...]) -> None:
    cta, memory, (width, first) = warp.cta, warp.cta.part(TensorMemory), operands
    if memory.allocations.get(first, (0,))[0] != width:
        held = memory.allocations.values()
        message = f"the {width} columns at {first:#x} that are freed are no allocation"
        cure = "free each allocation once, with its own address and number of columns"
        parties = (cta.party(actor, f"allocating {own} columns") for own, actor in held)
        warp.fail(Fault("bad-allocation", message, cure, *parties))
        return
    del memory.allocations[first]
    is_paired = "cta_group::2" in warp.op.instruction.qualifiers
    block, ranks = CellBlock(ALL_LANES, first, width), (cta.rank, cta.rank ^ 1)[: 1 + is_paired]
    footprints = [block.footprint(rank, "", writes=True) for rank in ranks]
    cta.world.emit(TensorAccess(warp.actor(), "dealloc", footprints))
    warp.resume()
    waiting, memory.waiting = memory.waiting, []
    for each in waiting:
        _allocate(*each)
