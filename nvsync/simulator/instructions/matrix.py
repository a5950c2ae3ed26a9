"""Moves of 8 x 8 matrices of halves, between a warp's registers and shared memory."""

from __future__ import annotations

import numpy as np

from nvsync.ptx.effects import Mode
from nvsync.ptx.flow import flatten
from nvsync.simulator.addressing import Piece, locate
from nvsync.simulator.dtypes import U16, U32
from nvsync.simulator.instructions import access
from nvsync.simulator.instructions.collective import collective
from nvsync.simulator.instructions.fragments import Fragment
from nvsync.simulator.lanes import FULL_WARP, WARP, Array, units
from nvsync.simulator.operands import Decoder, Execute
from nvsync.simulator.problems import Fault
from nvsync.simulator.products import transposed
from nvsync.simulator.state import Strand
from nvsync.simulator.unknowns import KNOWN, worst

_WARP_READ, _WARP_WRITE = Mode(span=WARP), Mode(writes=True, span=WARP)
_ROW_BYTES = 16


def movmatrix(d: Decoder) -> Execute:
    result = Fragment(d, d.operands[0], "f16", (8, 8), is_result=True)
    source = Fragment(d, d.operands[1], "f16", (8, 8))

    def run(strand: Strand) -> None:
        result.registers.write(strand, result.dealt(source.matrix(strand).map(transposed)))

    return collective(run)


def move_rows(d: Decoder) -> Execute:
    """`ldmatrix` and `stmatrix`. Lane 8i + r gives the address of row r of matrix i.

    Matrices of bytes have the same rows, but the ISA shows only in figures which lane gets what.
    """
    opaque = None if d.has("m8n8") else d.unknown_result()
    loads, space, transposes = d.opcode == "ldmatrix", d.space, d.has("trans")
    registers, place = d.operands if loads else reversed(d.operands)
    fragments, address = flatten([registers]), d.address(place, space)
    addressing = (1 << 8 * len(fragments)) - 1
    writers = d.results(registers) if loads else []
    readers = [(d.source(x, U32), d.reasons(x)) for x in fragments if not loads]

    def pieces(strand: Strand) -> list[Piece]:
        givers = sum(warp // FULL_WARP * addressing for warp in units(strand.lanes.bits))
        found = locate(strand.cta, strand.lanes.only(givers), space, address(strand), _ROW_BYTES)
        for buffer, lanes, _ in found:
            if buffer.region.rank != strand.cta.rank:
                message = f"{d.opcode} needs its own CTA's shared memory, not {buffer.region.name}"
                raise Fault("wrong-space", message, bits=lanes.bits)
        return found

    def arranged(table: Array) -> Array:
        """From (warp, matrix, row, column) to the same as the lanes hold it, and back."""
        matrices = table.reshape(*table.shape[:-2], -1, 4, 8, 8)
        return matrices.swapaxes(-1, -2) if transposes else matrices

    def fragment(table: Array, index: int) -> Array:
        """The two halves of each lane's register."""
        return arranged(table)[..., index, :, :].reshape(*table.shape[:-1], 2)

    def load(strand: Strand) -> None:
        shape = (*strand.cta.cohort.row_axis, strand.lanes.width, 8)
        rows, unknown = np.zeros(shape, U16), None
        for buffer, lanes, offsets in pieces(strand):
            access.announce(strand, buffer, lanes, offsets, _ROW_BYTES, _WARP_READ)
            rows[..., lanes.select, :], reasons = buffer.load(offsets, U16, 8)
            if reasons is not None:
                unknown = np.zeros(shape, np.uint8) if unknown is None else unknown
                unknown[..., lanes.select, :] = reasons
        for index, write in enumerate(writers):
            why = worst(opaque, None if unknown is None else fragment(unknown, index).max(-1))
            write(strand, np.ascontiguousarray(fragment(rows, index)).view(U32)[..., 0], why)

    def store(strand: Strand) -> None:
        lead, width = strand.cta.cohort.row_axis, strand.lanes.width
        held, why = (np.zeros((*lead, width // WARP, 4, WARP), kind) for kind in (U32, np.uint8))
        for index, (read, read_reasons) in enumerate(readers):
            reasons = worst(opaque, read_reasons(strand))
            for table, given in (
                (held, read(strand)),
                (why, KNOWN if reasons is None else reasons),
            ):
                table[..., index, :] = np.broadcast_to(given, (*lead, width)).reshape(
                    *lead, -1, WARP
                )
        rows, unknown = (
            arranged(table.reshape(*lead, width, 8)).reshape(*lead, width, 8)
            for table in (held.view(U16), why.repeat(2, -1))
        )
        for buffer, lanes, offsets in pieces(strand):
            values, reasons = (
                access.columns(rows[..., lanes.select, :]),
                unknown[..., lanes.select, :],
            )
            access.require_writable(buffer)
            spoilt = reasons.max(-1) if reasons.any() else None
            access.announce(strand, buffer, lanes, offsets, _ROW_BYTES, _WARP_WRITE, values, spoilt)
            buffer.store(offsets, values, [None] * 8 if spoilt is None else access.columns(reasons))
            access.note_write(strand, buffer, offsets, _ROW_BYTES)

    return collective(load if loads else store, address)
