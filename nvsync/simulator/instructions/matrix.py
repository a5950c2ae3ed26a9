"""Matrix instructions. Fragments move exactly, but products are unknown."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from nvsync.ptx import model
from nvsync.simulator.addressing import locate, locate_one
from nvsync.simulator.events import Footprint, Mode
from nvsync.simulator.flow import Run, flatten
from nvsync.simulator.instructions import access
from nvsync.simulator.instructions.arithmetic import joined, parts_of, unknown_results
from nvsync.simulator.instructions.copies import group_control
from nvsync.simulator.lanes import FULL_WARP, WARP, WARPGROUP, Array, units
from nvsync.simulator.meetings import meet_aligned
from nvsync.simulator.memory import RANK_SHIFT
from nvsync.simulator.operands import U32, U64, Decoder
from nvsync.simulator.problems import Fault
from nvsync.simulator.strand import KNOWN, Strand
from nvsync.simulator.tensors import swizzled

_HALF, _ROW_BYTES = np.dtype("u2"), 16
_SHAPE = re.compile(r"m(\d+)n(\d+)k(\d+)")
_SWIZZLES = (0, 128, 64, 32)
_ELEMENT_BITS = {
    "f16": 16,
    "bf16": 16,
    "tf32": 32,
    "f32": 32,
    "s32": 32,
    "f64": 64,
    "s8": 8,
    "u8": 8,
}


def in_registers(d: Decoder) -> Run:
    return _aligned(unknown_results(d))


def setmaxnreg(d: Decoder) -> Run:
    return _aligned(lambda strand: None, WARPGROUP)


def move_rows(d: Decoder) -> Run:
    """`ldmatrix` and `stmatrix`. Lane 8i + r gives the address of row r of matrix i."""
    if not d.has("m8n8"):
        raise d.unmodelled()
    loads, space, transposes = d.opcode == "ldmatrix", d.space, d.has("trans")
    registers, place = d.operands if loads else reversed(d.operands)
    fragments, address = flatten([registers]), d.address(place, space)
    addressing = (1 << 8 * len(fragments)) - 1
    writers = d.results(registers) if loads else []
    readers = [(d.source(x, U32), d.reasons(x)) for x in fragments if not loads]

    def footprints(strand: Strand) -> list[Footprint]:
        lanes = strand.lanes.only(
            sum(warp // FULL_WARP * addressing for warp in units(strand.lanes.bits))
        )
        pieces = locate(strand.cta, lanes, space, address(strand), _ROW_BYTES) if lanes.bits else []
        return [
            Footprint(buffer, part, part.index, offsets, _ROW_BYTES)
            for buffer, part, offsets in pieces
        ]

    def arranged(table: Array) -> Array:
        """From (warp, matrix, row, column) to the same as the lanes hold it, and back."""
        matrices = table.reshape(-1, 4, 8, 8)
        return matrices.swapaxes(2, 3) if transposes else matrices

    def load(strand: Strand) -> None:
        rows, unknown = np.zeros((strand.lanes.width, 8), _HALF), None
        for at in footprints(strand):
            strand.cta.machine.observer.load(strand, at, Mode(span=WARP))
            rows[at.lanes.select], reasons = at.buffer.load(at.offsets, _HALF, 8)
            if reasons is not None:
                unknown = np.zeros(rows.shape, np.uint8) if unknown is None else unknown
                unknown[at.lanes.select] = reasons
        for index, write in enumerate(writers):
            why = None if unknown is None else arranged(unknown)[:, index].reshape(-1, 2).max(1)
            write(strand, joined([*arranged(rows)[:, index].reshape(-1, 2).T], U32), why)

    def store(strand: Strand) -> None:
        width = strand.lanes.width
        held, why = (
            np.zeros((width // WARP, 4, 64), _HALF),
            np.zeros((width // WARP, 4, 64), np.uint8),
        )
        for index, (read, read_reasons) in enumerate(readers):
            reasons = read_reasons(strand)
            held[:, index] = parts_of(np.broadcast_to(read(strand), width), _HALF).T.reshape(-1, 64)
            why[:, index] = (
                np.broadcast_to(KNOWN if reasons is None else reasons, width)
                .repeat(2)
                .reshape(-1, 64)
            )
        rows, unknown = (arranged(table).reshape(width, 8) for table in (held, why))
        for at in footprints(strand):
            values, reasons = [*rows[at.lanes.select].T], unknown[at.lanes.select]
            access.require_writable(at.buffer)
            strand.cta.machine.observer.store(
                strand, at, Mode(writes=True, span=WARP), values, reasons.max(1)
            )
            at.buffer.store(at.offsets, values, [*reasons.T])
        strand.cta.machine.changes += 1

    return _aligned(load if loads else store)


def wmma(d: Decoder) -> Run:
    """A fragment's layout is opaque, so whatever passes through one becomes unknown."""
    if d.has("mma"):
        return in_registers(d)
    m, n, k = _shape(d)
    loads, space, forget = d.has("load"), d.space, unknown_results(d)
    rows, columns = (m, k) if d.has("a") else (k, n) if d.has("b") else (m, n)
    rows, columns = (columns, rows) if d.has("col") else (rows, columns)
    if d.words[-1] not in _ELEMENT_BITS:
        raise d.unmodelled()
    itemsize, reason = _ELEMENT_BITS[d.words[-1]] // 8, d.unknown_result()
    address = d.address(d.operands[loads], space)
    stride = d.known([*d.operands, model.Integer(columns)][2], U32, "a matrix's stride")

    def run(strand: Strand) -> None:
        observer, size = strand.cta.machine.observer, columns * itemsize
        for warp in units(strand.lanes.bits):
            lanes = strand.lanes.only(warp & -warp)
            start, step = (int(lanes.take(read(strand))[0]) for read in (address, stride))
            buffer, offset = locate_one(
                strand.cta, space, start, (rows - 1) * step * itemsize + size, itemsize
            )
            offsets = offset + np.arange(rows) * step * itemsize
            at = Footprint(buffer, lanes, lanes.index.repeat(rows), offsets, size)
            if loads:
                observer.load(strand, at, Mode(span=WARP))
            else:
                access.require_writable(buffer)
                observer.store(strand, at, Mode(writes=True, span=WARP), [], None)
                buffer.write(np.add.outer(offsets, np.arange(size)), 0, reason)
                strand.cta.machine.changes += 1
        forget(strand)

    return _aligned(run)


def wgmma(d: Decoder) -> Run:
    if not d.has("mma_async"):
        return _aligned((lambda strand: None) if d.has("fence") else group_control(d, "wgmma"))
    m, n, _ = _shape(d)
    a, b, forget = d.operands[1], d.operands[2], unknown_results(d)
    operands = [(b, n, 64 if d.has("sp") else 32)]
    if not isinstance(a, model.Vector):
        operands.insert(0, (a, m, 32))
    # Only matrices of 16-bit elements may be transposed, which the last operands say.
    flags = (
        d.operands[-len(operands) :]
        if d.words[-1] in ("f16", "bf16")
        else [model.Integer(0)] * len(operands)
    )
    matrices = [
        (d.known(descriptor, U64, "a matrix descriptor"), rows, depth, bool(d.immediate(flag)))
        for (descriptor, rows, depth), flag in zip(operands, flags, strict=True)
    ]

    def run(strand: Strand) -> None:
        cta = strand.cta
        for group in units(strand.lanes.bits, WARPGROUP):
            leader = strand.lanes.only(group)
            leader = leader.only(1 << leader.first)
            for read, *layout in matrices:
                pieces = descriptor_pieces(int(leader.take(read(strand))[0]), *layout)
                first, size = int(pieces[0]), int(pieces[-1] - pieces[0]) + _ROW_BYTES
                buffer, offset = locate_one(
                    cta, "shared", first | cta.rank << RANK_SHIFT, size, _ROW_BYTES
                )
                at = Footprint(
                    buffer,
                    leader,
                    leader.index.repeat(len(pieces)),
                    pieces + (offset - first),
                    _ROW_BYTES,
                )
                cta.machine.observer.issue(strand, at, Mode(proxy="async", span=WARPGROUP), "wgmma")
        forget(strand)

    return _aligned(run, WARPGROUP)


@lru_cache(maxsize=256)
def descriptor_pieces(descriptor: int, rows: int, depth: int, transposed: bool) -> Array:
    """The shared addresses of the 16-byte pieces of a matrix of `rows` by `depth` bytes, sorted."""
    start, leading, stride = ((descriptor >> at & 0x3FFF) << 4 for at in (0, 16, 32))
    swizzle = _SWIZZLES[descriptor >> 62]
    pitch = swizzle or _ROW_BYTES
    if transposed:
        across, along = (leading, stride) if swizzle else (stride, leading)
        piece, k = np.ogrid[: rows // 8, : depth // 2]
        per_row = pitch // _ROW_BYTES
        offsets = (
            piece % per_row * _ROW_BYTES
            + piece // per_row * across
            + k % 8 * pitch
            + k // 8 * along
        )
    else:
        row, piece = np.ogrid[:rows, : depth // _ROW_BYTES]
        offsets = row % 8 * pitch + row // 8 * stride + piece * (_ROW_BYTES if swizzle else leading)
    return np.unique(swizzled(start + offsets, swizzle))


def _shape(d: Decoder) -> list[int]:
    (shape,) = filter(None, map(_SHAPE.fullmatch, d.words))
    return [*map(int, shape.groups())]


def _aligned(run: Callable[[Strand], object], span: int = WARP) -> Run:
    def act(strands: list[Strand], groups: Sequence[int]) -> None:
        (strand,) = strands
        if "mma" in strand.op.instruction.opcode and any(g.bit_count() < span for g in groups):
            message = f"fewer than {span} threads execute {strand.op.instruction.mnemonic}"
            raise Fault("divergent", message, f"launch a multiple of {span}, and let none exit")
        strand.cta.machine.observer.converge(strand, groups, False)
        run(strand)
        strand.resume()

    return lambda strand: meet_aligned(strand, act, span)
