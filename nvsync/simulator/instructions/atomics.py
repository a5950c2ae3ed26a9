"""`atom` and `red`: the threads of one instruction take turns, in the schedule's order."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from nvsync.simulator import idioms
from nvsync.simulator.addressing import locate
from nvsync.simulator.events import Footprint, Mode, Scope
from nvsync.simulator.flow import Op, Run, flatten
from nvsync.simulator.instructions import access
from nvsync.simulator.lanes import Array
from nvsync.simulator.memory import Buffer
from nvsync.simulator.operands import Decoder, Dtype, convert, dtype_of
from nvsync.simulator.problems import Fault
from nvsync.simulator.strand import Strand
from nvsync.simulator.values import value_op

_ON_INTEGERS: dict[str, Callable[..., int]] = {
    "add": operator.add,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "min": min,
    "max": max,
    "inc": lambda old, limit: 0 if old >= limit else old + 1,
    "dec": lambda old, limit: limit if old == 0 or old > limit else old - 1,
    "exch": lambda old, new: new,
    "cas": lambda old, expected, new: new if old == expected else old,
}
_COMMUTING = ("add", "and", "or", "xor", "min", "max")


class Update:
    """The operation of an atomic instruction or a reducing copy, on elements of one type."""

    def __init__(self, d: Decoder, type_name: str) -> None:
        (self.name,) = (word for word in d.words if word in _ON_INTEGERS)
        self.dtype, self._floats = dtype_of(type_name), None
        if "f" in type_name:
            rounding = ".rn" * (self.name == "add")
            # The GPU flushes subnormal singles in global memory only.
            flushes = ".ftz" * (type_name == "f32")
            self._floats = {
                space: value_op(f"{self.name}{rounding}{ftz}.{type_name}", 2, 1)
                for space, ftz in (("global", flushes), ("shared", ""))
            }
            if not all(self._floats.values()):
                raise d.unmodelled()
        is_exact = self.name in _COMMUTING and not self._floats
        self.commutes = (
            f"{self.name}.{type_name[1:] if self.name == 'add' else type_name}" if is_exact else ""
        )

    def mode(self, write: Mode, scope: Scope) -> Mode:
        return replace(write, scope=scope, commutes=self.commutes, element=self.dtype.itemsize)

    def plan(
        self, buffer: Buffer, offsets: Array, operands: Sequence[Array]
    ) -> tuple[Array, Array]:
        """What each turn finds and what it leaves. Memory stays as it is."""
        held = buffer.load(offsets, self.dtype)[0][:, 0]
        if self._floats:
            return self._in_rounds(buffer, offsets, held, operands[0])
        function = _ON_INTEGERS[self.name]
        current: dict[int, int] = {}
        found, left = [], []
        for cell, first, *given in zip(
            offsets.tolist(), *map(_integers, (held, *operands)), strict=True
        ):
            found.append(current.get(cell, first))
            current[cell] = function(found[-1], *given)
            left.append(current[cell])
        return _array(found, self.dtype), _array(left, self.dtype)

    def carry_out(
        self, buffer: Buffer, offsets: Array, left: Array, unknown: Array | None
    ) -> Array | None:
        """An unknown operand spoils its cell for every turn. Returns the results' reasons."""
        if unknown is not None:
            cells = buffer.reasons().reshape(-1, self.dtype.itemsize)
            np.maximum.at(cells, offsets // self.dtype.itemsize, unknown[:, None])
        reasons = buffer.load(offsets, self.dtype)[1]
        spoilt = None if reasons is None else reasons[:, 0]
        buffer.store(offsets, [left], [unknown if self.name == "exch" else spoilt])
        return spoilt

    def _in_rounds(
        self, buffer: Buffer, offsets: Array, held: Array, given: Array
    ) -> tuple[Array, Array]:
        assert self._floats
        meaning = self._floats["shared" if buffer.owner else "global"]
        assert meaning
        found, left = held.copy(), held.copy()
        by_cell = np.argsort(offsets, kind="stable")
        follows = np.append(offsets[by_cell[1:]] == offsets[by_cell[:-1]], False)
        turn = np.flatnonzero(~np.roll(follows, 1))
        while len(turn):
            now = by_cell[turn]
            left[now] = convert(
                meaning.compute(*map(convert, (found[now], given[now]), meaning.inputs)), self.dtype
            )
            turn = turn[follows[turn]]
            found[by_cell[turn + 1]] = left[by_cell[turn]]
            turn += 1
        return found, left


def atomic(d: Decoder) -> Run:
    space, dtype, update = d.space, d.dtype, Update(d, d.type)
    returns = d.opcode == "atom"
    writers = d.results(d.operands[0]) if returns else []
    place, *given = d.operands[returns:]
    # For each element of a vector, its operands.
    elements = [*zip(*(flatten([x]) for x in given[: 1 + (update.name == "cas")]), strict=True)]
    readers = [[d.source(x, dtype) for x in operands] for operands in elements]
    reason_readers = [d.reasons(*operands) for operands in elements]
    address, size = d.address(place, space), access.vector_bytes(dtype, len(elements))
    commutes = "" if idioms.result_is_used(d.op) else update.commutes
    mode = access.mode_of(d, writes=True, scope=Scope.GPU, commutes=commutes)

    def take_turns(strand: Strand, at: Footprint, element: int, order: Array) -> access.Loaded:
        machine, buffer, lanes, back = strand.cta.machine, at.buffer, at.lanes, np.argsort(order)
        cells = np.broadcast_to(at.offsets, lanes.count)[order] + element * dtype.itemsize
        operands = [lanes.each(read(strand))[order] for read in readers[element]]
        unknown = reason_readers[element](strand)
        found, left = update.plan(buffer, cells, operands)
        if element == 0:
            wrote = np.ones(lanes.count, bool)
            if update.name == "cas" and unknown is None and buffer.load(cells, dtype)[1] is None:
                wrote = _same(found, operands[0])[back]
            machine.observer.update(strand, at, mode, order, wrote)
            strand.cta.note_poll(strand, buffer, cells, found)
        unknown = None if unknown is None else lanes.each(unknown)[order]
        reasons = update.carry_out(buffer, cells, left, unknown)
        if found.tobytes() != left.tobytes():
            machine.changes += 1
            machine.stalls.note_write(strand, buffer, cells)
        return lanes, found[back], None if reasons is None else reasons[back]

    def run(strand: Strand) -> Op | None:
        cta = strand.cta
        results: list[list[access.Loaded]] = [[] for _ in elements]
        for buffer, lanes, offsets in locate(cta, strand.lanes, space, address(strand), size):
            if buffer.space not in access.OBSERVED:
                raise Fault(
                    "wrong-space", f"an atomic cannot update {buffer.name}", bits=lanes.bits
                )
            at = Footprint(buffer, lanes, lanes.index, offsets, size)
            order = cta.machine.schedule.order(lanes.count)
            for element, pieces in enumerate(results):
                pieces.append(take_turns(strand, at, element, order))
        for write, pieces in zip(writers, results, strict=False):
            write(strand, *access.combined(pieces))
        strand.wrote = strand.path
        return cta.machine.pause(strand)

    return run


def _same(first: Array, second: Array) -> Array:
    return np.array([a == b for a, b in zip(_integers(first), _integers(second), strict=True)])


def _integers(values: Array) -> list[int]:
    if values.itemsize < 16:
        listed: list[int] = values.tolist()
        return listed
    return [int.from_bytes(value.tobytes(), "little") for value in values]


def _array(values: list[int], dtype: Dtype) -> Array:
    if dtype.itemsize == 16:
        return np.frombuffer(b"".join(value.to_bytes(16, "little") for value in values), dtype)
    return np.array([value % (1 << 64) for value in values], np.uint64).astype(dtype)
