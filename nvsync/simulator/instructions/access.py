"""Loads and stores."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from nvsync.ptx import idioms
from nvsync.ptx.effects import Mode, mode_of
from nvsync.ptx.flow import Op, flatten, register_names
from nvsync.simulator.addressing import Piece, locate
from nvsync.simulator.dtypes import Dtype
from nvsync.simulator.events import Access
from nvsync.simulator.lanes import Array, Lanes
from nvsync.simulator.memory import WIDEST_ACCESS, Buffer
from nvsync.simulator.operands import Decoder, Execute
from nvsync.simulator.problems import Fault
from nvsync.simulator.sleeping import hold, stir
from nvsync.simulator.state import Poll, Strand, choose
from nvsync.simulator.twins import marked
from nvsync.simulator.unknowns import KNOWN, worst

Loaded: TypeAlias = tuple[Lanes, Array, Array | None]  # who got which values, and their reasons

COMMON_SPACES = ("global", "shared")  # those that several threads can write


def load(d: Decoder) -> Execute:
    op, space, dtype, sm = d.op, d.space, d.dtype, d.program.image.sm
    writers, address = d.results(d.operands[0]), d.address(d.operands[1], space, by_row=True)
    size, mode = vector_bytes(dtype, len(writers)), mode_of(op.instruction, sm)
    if not mode.scope and space not in ("param", "local") and (cas := idioms.seeded_cas(op)):
        mode = replace(mode, scope=mode_of(cas.instruction, sm).scope)

    base = [op.routine.slots[name] for name in register_names(d.operands[1:2])]

    def run(strand: Strand) -> Op | None:
        world, loaded = strand.cta.world, []
        pieces = locate(strand.cta, strand.lanes, space, address(strand), size)
        is_chosen = mode.observes and world.schedule.chooses_at(op)
        if mode.scope:
            communicate(strand, pieces)
        for buffer, lanes, offsets in by_offset(pieces) if is_chosen else pieces:
            values, reasons = buffer.load(offsets, dtype, len(writers))
            if buffer.region.space in COMMON_SPACES:
                event = describe(strand, buffer, lanes, offsets, size, mode)
                if mode.scope and reasons is None:
                    event = event._replace(found=columns(values))
                if is_chosen and reasons is None:
                    if (choices := world.schedule.choose(event, None)) is None:
                        return hold(strand)
                    if any(choice.back for choice in choices):
                        values = np.frombuffer(b"".join(c.data for c in choices), dtype)[None]
                        event = event._replace(back=[choice.back for choice in choices])
                        strand.cta.note_change()  # since the next look may find a newer value
                world.emit(event)
                if mode.observes:
                    strand.poll(Poll(op, buffer, offsets, values))
            loaded.append((lanes, values, reasons))
        addresses = [strand.registers[slot] for slot in base] if world.memory.twins else ()
        for at, write in enumerate(writers):
            column = [(who, v[..., at], r if r is None else r[..., at]) for who, v, r in loaded]
            register, unknown = combined(column)
            for twin_addresses in addresses:
                register = marked(register, twin_addresses)
            write(strand, register, unknown)
        return None

    return run


def store(d: Decoder) -> Execute:
    if d.has("bulk"):
        raise d.unmodelled()
    op, space, dtype, sources = d.op, d.space, d.dtype, flatten(d.operands[1:2])
    address, size = d.address(d.operands[0], space, by_row=True), vector_bytes(dtype, len(sources))
    readers, reason_readers = [d.source(x, dtype) for x in sources], [*map(d.reasons, sources)]
    mode = mode_of(op.instruction, d.program.image.sm)

    def run(strand: Strand) -> Op | None:
        pieces = locate(strand.cta, strand.lanes, space, address(strand), size)
        if mode.scope:
            communicate(strand, pieces)
        for buffer, lanes, offsets in pieces:
            values = [lanes.take(read(strand)) for read in readers]
            reasons = [taken(lanes, read(strand)) for read in reason_readers]
            if buffer.region.space not in COMMON_SPACES:
                require_writable(buffer)
                buffer.store(offsets, values, reasons)
                continue
            event = describe(strand, buffer, lanes, offsets, size, mode, values, worst(*reasons))
            # A spin loop may store the same flag on every lap, or tell its CTA what it saw.
            if mode.scope or (strand.polls and buffer.region.space == "shared"):
                if not _store_signal(strand, buffer, event, reasons):
                    return hold(strand)
            else:
                strand.cta.world.emit(event)
                buffer.store(offsets, values, reasons)
                note_write(strand, buffer, offsets, size, event.unknown)
        return None

    return run


def _store_signal(
    strand: Strand, buffer: Buffer, event: Access, reasons: Sequence[Array | None]
) -> bool:
    """Returns False if the thread is to wait instead."""
    world, offsets, values = strand.cta.world, event.offsets, event.values
    held, unknown = buffer.load(offsets, values[0].dtype, len(values))
    if unknown is None:
        event = event._replace(found=columns(held))
    if event.mode.scope and world.schedule.goes_singly and event.found and event.unknown is None:
        if (choices := world.schedule.choose(event, None)) is None:
            return False
        event = event._replace(back=[choice.back for choice in choices])
        if choices:  # a write that is not the last leaves memory as it is
            values = [
                b if c.back else a for a, b, c in zip(values, event.found, choices, strict=True)
            ]
    if event.mode.scope and world.schedule.reverses and event.actor.lanes.count > 1:
        event = event._replace(turns=np.arange(event.actor.lanes.count)[::-1])
        offsets, values = offsets[..., ::-1], [each[..., ::-1] for each in values]
        reasons = [each if each is None else each[..., ::-1] for each in reasons]
    buffer.store(offsets, values, reasons)
    world.emit(event)
    is_same = unknown is None and _holds(buffer, event.offsets, held)
    if not is_same or event.back:
        note_write(strand, buffer, event.offsets, event.size, event.unknown)
    strand.note_store()
    return True


def describe(
    strand: Strand,
    buffer: Buffer,
    lanes: Lanes,
    offsets: Array,
    size: int,
    mode: Mode,
    *more: Any,
    **named: Any,
) -> Access:
    return Access(
        strand.actor(lanes), buffer.region, buffer.size, offsets, size, mode, *more, **named
    )


def announce(strand: Strand, *access: Any, **named: Any) -> None:
    """Emits what `describe` makes of the same arguments."""
    strand.cta.world.emit(describe(strand, *access, **named))


def note_write(
    strand: Strand, buffer: Buffer, offsets: Array, size: int, reasons: Array | int | None = None
) -> None:
    stir(strand, buffer, offsets, size)
    strand.note_store()
    if reasons is None or buffer.region.space != "global":
        return
    for number in np.unique(reasons).tolist():
        if number and (reason := strand.cta.program.reasons[number]).code:
            message = f"{reason.text} reaches {buffer.region.name}"
            strand.warn(reason.code, message, reason.cure, "writing it")


def communicate(strand: Strand, pieces: Sequence[Piece]) -> None:
    """Through global memory each cluster can learn something else. So it can by a choice."""
    world, is_global = strand.cta.world, any(piece[0].region.rank is None for piece in pieces)
    if world.schedule.chooses or (world.listens and is_global):
        strand.cta.cohort.dissolve()


def columns(values: Array) -> list[Array]:
    return [values[..., at] for at in range(values.shape[-1])]


def vector_bytes(dtype: Dtype, length: int) -> int:
    if length.bit_count() != 1 or dtype.itemsize * length > WIDEST_ACCESS:
        raise ValueError(length)
    return dtype.itemsize * length


def taken(lanes: Lanes, reasons: Array | None) -> Array | None:
    return None if reasons is None or not lanes.where(reasons) else lanes.take(reasons)


def require_writable(buffer: Buffer) -> None:
    if buffer.region.space in ("const", "param"):
        raise Fault("wrong-space", f"{buffer.region.name} cannot be written")


def combined(pieces: Sequence[Loaded]) -> tuple[Array, Array | None]:
    """A register and its reasons, from what each set of threads got."""
    lanes, values, reasons = pieces[0]
    register, unknown = lanes.spread(values), None if reasons is None else lanes.spread(reasons)
    for lanes, values, reasons in pieces[1:]:
        register = choose(lanes.mask, lanes.spread(values), register)
        if reasons is not None or unknown is not None:
            own = KNOWN if reasons is None else lanes.spread(reasons)
            unknown = choose(lanes.mask, own, KNOWN if unknown is None else unknown)
    return np.ascontiguousarray(register), unknown


def by_offset(pieces: Sequence[Piece]) -> list[Piece]:
    return [
        (buffer, part, np.array(offset))
        for buffer, lanes, offsets in pieces
        for part, offset in lanes.by_value(lanes.spread(offsets))
    ]


def _holds(buffer: Buffer, offsets: Array, values: Array) -> bool:
    now, reasons = buffer.load(offsets, values.dtype, values.shape[-1])
    return reasons is None and now.tobytes() == values.tobytes()
