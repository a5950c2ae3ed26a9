"""Shuffles, votes and the other exchanges among the lanes of a warp."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from nvsync.ptx.flow import STOP, Op
from nvsync.simulator.dtypes import BOOL, S32, U32, Dtype, convert
from nvsync.simulator.events import Convergence
from nvsync.simulator.lanes import WARP, Array, Lanes, lanes_of, units, whole
from nvsync.simulator.meetings import meet_masked
from nvsync.simulator.operands import Decoder, Execute, Reader, ReasonReader, Writer
from nvsync.simulator.state import Strand, choose
from nvsync.simulator.unknowns import KNOWN, worst
from nvsync.simulator.values import value_op

_LANE_BITS = np.uint32(1) << np.arange(WARP, dtype=U32)
_REDUCERS = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}


class Exchange(NamedTuple):
    """What the threads that have met bring."""

    lanes: Lanes
    members: Array  # for each thread, the lanes of its group that are here
    sources: list[Array]
    reasons: list[Array | None]


class _Operands(NamedTuple):
    readers: list[Reader]
    reasons: list[ReasonReader]
    writers: list[Writer]


# Gives the results, and their reasons. A result that the instruction has no place for is dropped.
Compute = Callable[[Exchange], tuple[Sequence[Array], Array | None]]


def sync(d: Decoder) -> Execute:
    (mask,) = d.operands
    masks, kind = d.known(mask, U32, "a warp's mask"), d.op.instruction.mnemonic

    def act(strands: list[Strand], groups: Sequence[int]) -> None:
        strands[0].cta.world.emit(Convergence(strands[0].actor(), groups, "barrier"))
        for strand in strands:
            strand.resume()

    return lambda strand: meet_masked(strand, kind, masks(strand), act)


def activemask(d: Decoder) -> Execute:
    write = d.result(d.operands[0])

    def run(strand: Strand) -> Op | None:
        """Lanes that a branch has parted need not have come together again."""
        cta, bits = strand.cta, strand.lanes.bits
        behind = bits & cta.parted & whole(bits & ~cta.parted)
        if behind or whole(bits) & cta.alive != bits:
            strand.depends_on_timing("reads the active mask of a split warp")
        if behind and d.op in cta.world.schedule.deferred:
            strand.split(behind).go(d.op)
            write(strand, _ballot(strand.lanes.mask))
            return strand.go(d.op.next)
        write(strand, _ballot(strand.lanes.mask))
        return None

    return run


def vote(d: Decoder) -> Execute:
    outcomes: dict[str, Callable[[Array, Array], Array]] = {
        "ballot": lambda votes, members: votes,
        "all": lambda votes, members: votes == members,
        "any": lambda votes, members: votes != 0,
        "uni": lambda votes, members: (votes == 0) | (votes == members),
    }
    (outcome,) = (outcomes[word] for word in d.words if word in outcomes)

    def compute(x: Exchange) -> tuple[Sequence[Array], Array | None]:
        votes = _ballot(x.sources[0] & x.lanes.mask) & x.members
        return [outcome(votes, x.members)], _group_reasons(x)

    return _exchange(d, [BOOL], compute)


def match(d: Decoder) -> Execute:
    def compute(x: Exchange) -> tuple[Sequence[Array], Array | None]:
        values = _wide(x.sources[0], x.lanes.width)
        equal = (_peers(values) == values[..., None]) @ _LANE_BITS & x.members
        agree = equal == x.members
        return [equal] if d.has("any") else [x.members * agree, agree], _group_reasons(x)

    return _exchange(d, [d.dtype], compute)


def redux(d: Decoder) -> Execute:
    (name,) = (word for word in d.words if word in _REDUCERS)
    combine, dtype = _REDUCERS[name], d.dtype
    if d.type == "f32":
        meaning = value_op(f"{name}{'.NaN' * d.has('NaN')}.f32", 2, 1)
        assert meaning
        combine, dtype = meaning.compute, np.dtype(np.float32)  # type: ignore[assignment]

    def compute(x: Exchange) -> tuple[Sequence[Array], Array | None]:
        values = _wide(abs(x.sources[0]) if d.has("abs") else x.sources[0], x.lanes.width)
        # Absent lanes bring what changes nothing: zero, or the thread's own value again.
        neutral = np.zeros(1, dtype) if name in ("add", "xor") else values[..., None]
        table = np.where(_present(x.members), _peers(values), neutral)
        while half := table.shape[-1] // 2:
            table = convert(combine(table[..., :half].copy(), table[..., half:].copy()), dtype)
        return [table[..., 0]], _group_reasons(x)

    return _exchange(d, [dtype], compute)


def elect(d: Decoder) -> Execute:
    def compute(x: Exchange) -> tuple[Sequence[Array], Array | None]:
        leader = np.bitwise_count((x.members & -x.members) - 1).astype(U32)
        return [leader, leader == _lane_numbers(x.lanes.width)], None

    return _exchange(d, [], compute)


def shuffle(d: Decoder) -> Execute:
    (kind,) = (word for word in d.words if word in ("up", "down", "bfly", "idx"))

    def compute(x: Exchange) -> tuple[Sequence[Array], Array | None]:
        values, choice, bounds = x.sources
        lane = _lane_numbers(x.lanes.width)
        step, segment = choice & 31, bounds >> 8 & 31
        start = lane & segment
        edge = start | bounds & 31 & ~segment
        if kind == "up":
            source = lane - step
        elif kind == "down":
            source = lane + step
        else:
            source = lane ^ step if kind == "bfly" else start | step & ~segment
        in_range = source >= edge if kind == "up" else source <= edge
        source = np.where(in_range, source, lane)
        thread = _warp_starts(x.lanes.width) + source
        held = x.reasons[0]
        reasons = [held if held is None else _fetch(held, thread), *x.reasons[1:]]
        absent = x.members & _LANE_BITS[source] == 0
        if x.lanes.where(absent):
            reasons.append(
                absent
                * d.reason("a shuffle from a lane that takes no part in it", "undefined-value")
            )
        return [_fetch(values, thread), in_range], worst(*reasons)

    return _exchange(d, [U32, S32, S32], compute)


def _exchange(d: Decoder, dtypes: Sequence[Dtype], compute: Compute) -> Execute:
    """Threads may meet at different instructions of one kind, each with operands of its own."""
    kind, sources = d.op.instruction.mnemonic, d.operands[1 : 1 + len(dtypes)]
    masks = d.known(d.operands[1 + len(dtypes)], U32, "a warp's mask") if d.has("sync") else None
    readers = [d.source(x, dtype) for x, dtype in zip(sources, dtypes, strict=True)]
    d.op.routine.facts[d.op] = _Operands(
        readers, [*map(d.reasons, sources)], d.results(d.operands[0])
    )

    def act(strands: list[Strand], groups: Sequence[int]) -> None:
        cta = strands[0].cta
        cta.world.emit(
            Convergence(strands[0].actor(), groups, "warp" if d.opcode == "elect" else "exchange")
        )
        lanes, members = lanes_of(sum(groups), cta.width), _members(tuple(groups), cta.width)
        results, reasons = compute(Exchange(lanes, members, *_brought(strands)))
        for strand in strands:
            for write, result in zip(_operands(strand).writers, results, strict=False):
                write(strand, result, reasons)
            strand.resume()

    def run(strand: Strand) -> Op:
        if masks:
            return meet_masked(strand, kind, masks(strand), act)
        act([strand], [warp & strand.lanes.bits for warp in units(strand.lanes.bits)])
        return STOP

    return run


def _operands(strand: Strand) -> _Operands:
    operands: _Operands = strand.op.routine.facts[strand.op]
    return operands


def _brought(strands: list[Strand]) -> tuple[list[Array], list[Array | None]]:
    first, *others = strands
    values = [read(first) for read in _operands(first).readers]
    reasons = [read(first) for read in _operands(first).reasons]
    for strand in others:
        operands, mask = _operands(strand), strand.lanes.mask
        for at, read in enumerate(operands.readers):
            values[at] = choose(mask, read(strand), values[at])
            own, rest = (
                KNOWN if r is None else r for r in (operands.reasons[at](strand), reasons[at])
            )
            reasons[at] = choose(mask, own, rest)
    return values, reasons


@lru_cache(maxsize=256)
def _members(groups: tuple[int, ...], width: int) -> Array:
    members = np.zeros(width, U32)
    for group in groups:
        lanes = lanes_of(group, width)
        members[lanes.select] = group >> lanes.first // WARP * WARP
    return members


@lru_cache(maxsize=32)
def _lane_numbers(width: int) -> Array:
    return (np.arange(width) % WARP).astype(S32)


@lru_cache(maxsize=32)
def _warp_starts(width: int) -> Array:
    return np.arange(width) // WARP * WARP


def _wide(values: Array, width: int) -> Array:
    return np.broadcast_to(values, (*values.shape[:-1], width))


def _fetch(values: Array, threads: Array) -> Array:
    if values.shape[-1] == 1:
        return values
    if values.ndim > 1 and threads.ndim > 1:
        return np.take_along_axis(values, threads, -1)
    return values.take(threads, -1)


def _ballot(flags: Array) -> Array:
    return np.packbits(flags, -1, bitorder="little").view(U32).repeat(WARP, -1)


def _peers(values: Array) -> Array:
    """For each thread, the values of its warp."""
    return values.reshape(*values.shape[:-1], -1, WARP).repeat(WARP, -2)


def _present(members: Array) -> Array:
    present: Array = members[:, None] & _LANE_BITS != 0
    return present


def _group_reasons(x: Exchange) -> Array | None:
    reasons = x.reasons[0]
    if reasons is None:
        return None
    spoilt: Array = (_peers(_wide(reasons, x.lanes.width)) * _present(x.members)).max(-1)
    return spoilt
