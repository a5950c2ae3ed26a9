"""`cp.async` and its groups. The data moves at once; an observer learns when it is due."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from nvsync.ptx import model
from nvsync.simulator.addressing import locate
from nvsync.simulator.events import Footprint, Mode, Queue
from nvsync.simulator.flow import STORAGE, Run
from nvsync.simulator.instructions import access, bulk, mbarriers
from nvsync.simulator.lanes import Array, Lanes
from nvsync.simulator.operands import U32, Decoder
from nvsync.simulator.problems import Fault
from nvsync.simulator.strand import Strand

_READ, _WRITE = Mode(), Mode(writes=True)


def copy(d: Decoder) -> Run:
    queue: Queue = "cp.async.bulk" if d.has("bulk") else "cp.async"
    if d.has("prefetch"):
        return lambda strand: None
    if d.has("commit_group", "wait_group", "wait_all"):
        return group_control(d, queue)
    if d.has("mbarrier"):
        return mbarriers.track_copies(d)
    return bulk.copy(d) if d.has("bulk") else _copy_each(d)


def group_control(d: Decoder, queue: Queue) -> Callable[[Strand], None]:
    commits, waits = not d.has("wait_group"), not d.has("commit_group")
    pending, reads_only = 0 if commits else d.immediate(d.operands[0]), d.has("read")

    def run(strand: Strand) -> None:
        observer = strand.cta.machine.observer
        if commits:
            observer.commit(strand, queue)
        if waits:
            observer.wait_group(strand, queue, pending, reads_only)

    return run


def _copy_each(d: Decoder) -> Run:
    """`cp.async`: each thread copies a few bytes, and fills what it does not read with zeros."""
    target, source, size_operand, *rest = d.operands[: len(d.operands) - d.has("L2::cache_hint")]
    targets, sources, size = d.address(target), d.address(source), d.immediate(size_operand)
    whole, limit = STORAGE[size], rest[0] if rest else size_operand
    lengths = d.known(limit, U32, "the size of a copy")
    ignores = (
        isinstance(limit, model.Register) and d.op.routine.function.registers[limit.name] == "pred"
    )

    def run(strand: Strand) -> None:
        cta, observer = strand.cta, strand.cta.machine.observer
        pieces: list[access.Loaded] = []
        for part, (length,) in strand.lanes.by_value(lengths(strand)):
            length = size * (not length) if ignores else length
            if length > size:
                raise Fault(
                    "bad-operand", f"a copy of {size} bytes cannot read {length}", bits=part.bits
                )
            if not length:
                pieces.append((part, np.zeros(1, whole), None))
                continue
            for buffer, lanes, offsets in locate(
                cta, part, "global", sources(strand), length, size
            ):
                observer.issue(
                    strand,
                    Footprint(buffer, lanes, lanes.index, offsets, length),
                    _READ,
                    "cp.async",
                )
                values, reasons = buffer.load(offsets, whole)
                values.view(np.uint8)[:, length:] = 0
                pieces.append((lanes, values[:, 0], None if reasons is None else reasons[:, 0]))
        values, reasons = access.combined(pieces)
        for buffer, lanes, offsets in locate(cta, strand.lanes, "shared", targets(strand), size):
            at = Footprint(buffer, lanes, lanes.index, offsets, size)
            observer.issue(strand, at, _WRITE, "cp.async", [lanes.take(values)])
            buffer.write(
                np.add.outer(offsets, np.arange(size)),
                *_as_bytes(lanes, len(offsets), values, reasons),
            )
        cta.machine.changes += 1
        strand.wrote = strand.path

    return run


def _as_bytes(
    lanes: Lanes, rows: int, values: Array, reasons: Array | None
) -> tuple[Array, Array | int]:
    data = (
        np.ascontiguousarray(lanes.take(values)[:rows]).view(np.uint8).reshape(-1, values.itemsize)
    )
    return data, 0 if reasons is None else lanes.take(reasons)[:rows, None]
