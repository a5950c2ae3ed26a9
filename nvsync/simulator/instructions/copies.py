"""`cp.async` and its groups. The data moves at once; the checker learns when it is due."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from nvsync.ptx import model
from nvsync.ptx.effects import BULK, COPY, Engine, Mode
from nvsync.simulator import events
from nvsync.simulator.addressing import locate
from nvsync.simulator.dtypes import STORAGE, U32
from nvsync.simulator.instructions import access, bulk, mbarriers
from nvsync.simulator.memory import extended
from nvsync.simulator.operands import Decoder, Execute
from nvsync.simulator.problems import Fault
from nvsync.simulator.state import Strand

_READ, _WRITE = Mode(), Mode(writes=True)


def copy(d: Decoder) -> Execute:
    if d.has("prefetch"):
        return lambda strand: None
    if d.has("commit_group", "wait_group", "wait_all"):
        return group_control(d, BULK if d.has("bulk") else COPY)
    if d.has("mbarrier"):
        return mbarriers.arrive_after_copies(d)
    return bulk.copy(d) if d.has("bulk") else _copy_each(d)


def group_control(d: Decoder, engine: Engine) -> Callable[[Strand], None]:
    commits, waits = not d.has("wait_group"), not d.has("commit_group")
    pending, reads_only = 0 if commits else d.immediate(d.operands[0]), d.has("read")

    def run(strand: Strand) -> None:
        if commits:
            strand.cta.world.emit(events.Commit(strand.actor(), engine))
        if waits:
            strand.cta.world.emit(events.GroupWait(strand.actor(), engine, pending, reads_only))

    return run


def _copy_each(d: Decoder) -> Execute:
    """`cp.async`: each thread copies a few bytes, and fills what it does not read with zeros."""
    target, source, size_operand, *rest = d.operands[: len(d.operands) - d.has("L2::cache_hint")]
    targets, sources = d.address(target), d.address(source, by_row=True)
    size, limit = d.immediate(size_operand), rest[0] if rest else size_operand
    whole, lengths = STORAGE[size], d.known(limit, U32, "the size of a copy")
    ignores = (
        isinstance(limit, model.Register) and d.op.routine.function.registers[limit.name] == "pred"
    )

    def run(strand: Strand) -> None:
        cta, reads = strand.cta, []
        pieces: list[access.Loaded] = []
        for part, (length,) in strand.lanes.by_value(lengths(strand)):
            length = size * (not length) if ignores else length
            if length > size:
                message = f"a copy of {size} bytes cannot read {length}"
                raise Fault("bad-operand", message, bits=part.bits)
            if length:
                reads += [
                    (*x, length) for x in locate(cta, part, "global", sources(strand), length, size)
                ]
            else:
                pieces.append((part, np.zeros(1, whole), None))
        writes = locate(cta, strand.lanes, "shared", targets(strand), size)
        for buffer, lanes, offsets, length in reads:
            access.announce(strand, buffer, lanes, offsets, length, _READ, ends=COPY)
            if length == size:
                loaded, why = buffer.load(offsets, whole)
                pieces.append((lanes, loaded[..., 0], None if why is None else why[..., 0]))
                continue
            data, unknown = buffer.read(np.add.outer(offsets, np.arange(length)))
            padded = extended(data, size).view(whole)[..., 0]
            pieces.append((lanes, padded, None if isinstance(unknown, int) else unknown.max(-1)))
        values, reasons = access.combined(pieces)
        for buffer, lanes, offsets in writes:
            stored, why = [lanes.take(values)], access.taken(lanes, reasons)
            access.announce(strand, buffer, lanes, offsets, size, _WRITE, stored, why, ends=COPY)
            buffer.store(offsets, stored, [why])
            access.note_write(strand, buffer, offsets, size)

    return run
