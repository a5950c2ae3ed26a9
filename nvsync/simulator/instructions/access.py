"""Loads and stores."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeAlias

from nvsync.simulator import idioms
from nvsync.simulator.addressing import locate
from nvsync.simulator.events import Footprint, Mode, Scope
from nvsync.simulator.flow import Op, Run, flatten
from nvsync.simulator.lanes import Array, Lanes
from nvsync.simulator.memory import WIDEST_ACCESS, Buffer
from nvsync.simulator.operands import Decoder, Dtype, worst
from nvsync.simulator.problems import Fault
from nvsync.simulator.strand import KNOWN, Strand, choose

Loaded: TypeAlias = tuple[Lanes, Array, Array | None]  # who got which values, and their reasons

OBSERVED = ("global", "shared")  # the spaces that several threads can write


def mode_of(d: Decoder, *, writes: bool, scope: Scope = Scope.WEAK, commutes: str = "") -> Mode:
    # Before sm_70, a load that bypasses the L1 cache was the way to poll.
    is_strong = d.has("volatile", "mmio") or (d.program.sm < 70 and d.has("cg", "cv"))
    return Mode(
        writes,
        d.scope(Scope.GPU if is_strong else scope),
        acquires=d.has("acquire", "acq_rel"),
        releases=d.has("release", "acq_rel"),
        observes=d.opcode != "red",
        proxy="read-only" if d.has("nc") or d.opcode == "ldu" else "generic",
        commutes=commutes,
        element=d.dtype.itemsize,
    )


def load(d: Decoder) -> Run:
    op, space, dtype = d.op, d.space, d.dtype
    writers, address = d.results(d.operands[0]), d.address(d.operands[1], space)
    size, mode = vector_bytes(dtype, len(writers)), mode_of(d, writes=False)
    if not mode.scope and space not in ("param", "local") and (cas := idioms.seeded_cas(op)):
        mode = replace(mode, scope=Decoder(d.program, cas).scope(Scope.GPU))

    def run(strand: Strand) -> Op | None:
        cta = strand.cta
        loaded = []
        for buffer, lanes, offsets in locate(cta, strand.lanes, space, address(strand), size):
            values, reasons = buffer.load(offsets, dtype, len(writers))
            if buffer.space in OBSERVED:
                touched = Footprint(buffer, lanes, lanes.index, offsets, size)
                older = cta.machine.observer.load(strand, touched, mode)
                if older is not None:
                    values = older.view(dtype).reshape(1, -1)
                    cta.machine.changes += 1
                if mode.scope:
                    cta.note_poll(strand, buffer, offsets, values[:, 0])
            loaded.append((lanes, values, reasons))
        for at, write in enumerate(writers):
            column = [(who, v[:, at], r if r is None else r[:, at]) for who, v, r in loaded]
            write(strand, *combined(column))
        return cta.machine.pause(strand) if mode.scope else None

    return run


def store(d: Decoder) -> Run:
    if d.has("bulk"):
        raise d.unmodelled()
    space, dtype, sources = d.space, d.dtype, flatten(d.operands[1:2])
    address, size = d.address(d.operands[0], space), vector_bytes(dtype, len(sources))
    readers, reason_readers = [d.source(x, dtype) for x in sources], [*map(d.reasons, sources)]
    mode = mode_of(d, writes=True)

    def run(strand: Strand) -> Op | None:
        machine = strand.cta.machine
        for buffer, lanes, offsets in locate(
            strand.cta, strand.lanes, space, address(strand), size
        ):
            values = [lanes.take(read(strand)) for read in readers]
            reasons = [taken(lanes, read(strand)) for read in reason_readers]
            require_writable(buffer)
            if buffer.space in OBSERVED:
                at = Footprint(buffer, lanes, lanes.index, offsets, size)
                machine.observer.store(strand, at, mode, values, worst(reasons))
                # A spin loop may store the same flag on every lap, or tell its CTA what it saw.
                may_spin = mode.scope or (strand.has_polled and buffer.owner)
                machine.changes += not may_spin or not _holds(buffer, offsets, values)
                machine.stalls.note_write(strand, buffer, offsets)
                strand.wrote = strand.path
            buffer.store(offsets, values, reasons)
        return machine.pause(strand) if mode.scope else None

    return run


def _holds(buffer: Buffer, offsets: Array, values: Sequence[Array]) -> bool:
    held, reasons = buffer.load(offsets, values[0].dtype, len(values))
    return reasons is None and all((a == b).all() for a, b in zip(held.T, values, strict=True))


def vector_bytes(dtype: Dtype, length: int) -> int:
    if length.bit_count() != 1 or dtype.itemsize * length > WIDEST_ACCESS:
        raise ValueError(length)
    return dtype.itemsize * length


def taken(lanes: Lanes, reasons: Array | None) -> Array | None:
    return None if reasons is None or not lanes.where(reasons) else lanes.take(reasons)


def require_writable(buffer: Buffer) -> None:
    if buffer.space == "const":
        raise Fault("wrong-space", f"{buffer.name} cannot be written")


def combined(pieces: Sequence[Loaded]) -> tuple[Array, Array | None]:
    """A register and its reasons, from what each set of threads got."""
    lanes, values, reasons = pieces[0]
    register, unknown = lanes.spread(values), None if reasons is None else lanes.spread(reasons)
    for lanes, values, reasons in pieces[1:]:
        register = choose(lanes.mask, lanes.spread(values), register)
        if reasons is not None or unknown is not None:
            own = KNOWN if reasons is None else lanes.spread(reasons)
            unknown = choose(lanes.mask, own, KNOWN if unknown is None else unknown)
    return register, unknown
