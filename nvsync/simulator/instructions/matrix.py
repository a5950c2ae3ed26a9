"""Matrix instructions. Fragments move exactly, but products are unknown."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from nvsync.ptx import model
from nvsync.ptx.effects import WGMMA, Mode
from nvsync.ptx.flow import Op, flatten
from nvsync.simulator.addressing import Piece, locate, locate_one
from nvsync.simulator.events import Convergence
from nvsync.simulator.instructions import access
from nvsync.simulator.instructions.arithmetic import unknown_results
from nvsync.simulator.instructions.copies import group_control
from nvsync.simulator.lanes import FULL_WARP, WARP, WARPGROUP, Array, units
from nvsync.simulator.meetings import meet_aligned
from nvsync.simulator.memory import RANK_SHIFT
from nvsync.simulator.operands import U32, U64, Decoder, Reader, Run
from nvsync.simulator.problems import Fault
from nvsync.simulator.state import Strand
from nvsync.simulator.tensors import swizzled
from nvsync.simulator.unknowns import KNOWN

_WARP_READ, _WARP_WRITE = Mode(span=WARP), Mode(writes=True, span=WARP)
_PRODUCT_READ = Mode(proxy="async", span=WARPGROUP)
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

    def pieces(strand: Strand) -> list[Piece]:
        givers = sum(warp // FULL_WARP * addressing for warp in units(strand.lanes.bits))
        return locate(strand.cta, strand.lanes.only(givers), space, address(strand), _ROW_BYTES)

    def arranged(table: Array) -> Array:
        """From (warp, matrix, row, column) to the same as the lanes hold it, and back."""
        matrices = table.reshape(*table.shape[:-2], -1, 4, 8, 8)
        return matrices.swapaxes(-1, -2) if transposes else matrices

    def fragment(table: Array, index: int) -> Array:
        """The two halves of each lane's register."""
        return arranged(table)[..., index, :, :].reshape(*table.shape[:-1], 2)

    def load(strand: Strand) -> None:
        shape = (*strand.cta.local.data.shape[:-1], strand.lanes.width, 8)
        rows, unknown = np.zeros(shape, _HALF), None
        for buffer, lanes, offsets in pieces(strand):
            strand.cta.world.emit(
                access.describe(strand, buffer, lanes, offsets, _ROW_BYTES, _WARP_READ)
            )
            rows[..., lanes.select, :], reasons = buffer.load(offsets, _HALF, 8)
            if reasons is not None:
                unknown = np.zeros(shape, np.uint8) if unknown is None else unknown
                unknown[..., lanes.select, :] = reasons
        for index, write in enumerate(writers):
            why = None if unknown is None else fragment(unknown, index).max(-1)
            write(strand, np.ascontiguousarray(fragment(rows, index)).view(U32)[..., 0], why)

    def store(strand: Strand) -> None:
        lead, width = strand.cta.local.data.shape[:-1], strand.lanes.width
        held, why = (np.zeros((*lead, width // WARP, 4, WARP), kind) for kind in (U32, np.uint8))
        for index, (read, read_reasons) in enumerate(readers):
            reasons = read_reasons(strand)
            for table, given in (
                (held, read(strand)),
                (why, KNOWN if reasons is None else reasons),
            ):
                table[..., index, :] = np.broadcast_to(given, (*lead, width)).reshape(
                    *lead, -1, WARP
                )
        rows, unknown = (
            arranged(table.reshape(*lead, width, 8)).reshape(*lead, width, 8)
            for table in (held.view(_HALF), why.repeat(2, -1))
        )
        for buffer, lanes, offsets in pieces(strand):
            values, reasons = (
                access.columns(rows[..., lanes.select, :]),
                unknown[..., lanes.select, :],
            )
            access.require_writable(buffer)
            worst = reasons.max(-1) if reasons.any() else None
            strand.cta.world.emit(
                access.describe(
                    strand, buffer, lanes, offsets, _ROW_BYTES, _WARP_WRITE, values, worst
                )
            )
            buffer.store(offsets, values, [None] * 8 if worst is None else access.columns(reasons))
            access.note_write(strand, buffer, offsets, _ROW_BYTES)

    return _aligned(load if loads else store, WARP, address)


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
        size = columns * itemsize
        for warp in units(strand.lanes.bits):
            lanes = strand.lanes.only(warp & -warp)
            start, step = (
                _uniform(strand, warp, read, "address and stride") for read in (address, stride)
            )
            if step * itemsize % _ROW_BYTES:
                message = f"a matrix's stride must be a multiple of 16 bytes, not {step * itemsize}"
                raise Fault("misaligned", message, bits=warp)
            reach = (rows - 1) * step * itemsize + size
            buffer, offset = locate_one(strand.cta, space, start, reach, _ROW_BYTES, warp)
            offsets, mode = (
                offset + np.arange(rows) * step * itemsize,
                _WARP_READ if loads else _WARP_WRITE,
            )
            threads = lanes.index.repeat(rows)
            strand.cta.world.emit(
                access.describe(strand, buffer, lanes, offsets, size, mode, threads=threads)
            )
            if not loads:
                access.require_writable(buffer)
                buffer.write(np.add.outer(offsets, np.arange(size)), 0, reason)
                access.note_write(strand, buffer, offsets, size)
        forget(strand)

    return _aligned(run, WARP, address, stride)


def wgmma(d: Decoder) -> Run:
    if not d.has("mma_async"):
        return _aligned((lambda strand: None) if d.has("fence") else group_control(d, WGMMA))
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
                pieces = descriptor_pieces(_uniform(strand, group, read, "descriptors"), *layout)
                first, size = int(pieces[0]), int(pieces[-1] - pieces[0]) + _ROW_BYTES
                buffer, offset = locate_one(
                    cta, "shared", first | cta.rank << RANK_SHIFT, size, _ROW_BYTES
                )
                offsets, threads = pieces + (offset - first), leader.index.repeat(len(pieces))
                cta.world.emit(
                    access.describe(
                        strand,
                        buffer,
                        leader,
                        offsets,
                        _ROW_BYTES,
                        _PRODUCT_READ,
                        ends=WGMMA,
                        threads=threads,
                    )
                )
        forget(strand)

    return _aligned(run, WARPGROUP, *(matrix[0] for matrix in matrices))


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


def _uniform(strand: Strand, group: int, read: Reader, what: str) -> int:
    (_, (value,)), *others = strand.lanes.only(group).by_value(read(strand))
    if others:
        message = f"the threads of {strand.op.instruction.mnemonic} must all give the same {what}"
        raise Fault("bad-operand", message, bits=group)
    return value


def _aligned(run: Callable[[Strand], object], span: int = WARP, *deciding: Reader) -> Run:
    def act(strands: list[Strand], groups: Sequence[int]) -> None:
        (strand,) = strands
        if strand.op.instruction.opcode != "setmaxnreg" and any(
            g.bit_count() < span for g in groups
        ):
            message = f"fewer than {span} threads execute {strand.op.instruction.mnemonic}"
            raise Fault("divergent", message, f"launch a multiple of {span}, and let none exit")
        strand.cta.world.emit(
            Convergence(strand.actor(), groups, "warp" if span == WARP else "warpgroup")
        )
        run(strand)
        strand.resume()

    def meet(strand: Strand) -> Op:
        for read in deciding:
            read(strand)
        return meet_aligned(strand, act, span)

    return meet
