"""`atom` and `red`: the threads of one instruction take turns, in the schedule's order."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from nvsync.ptx import idioms
from nvsync.ptx.effects import Mode, Scope, mode_of
from nvsync.ptx.flow import Op, flatten
from nvsync.ptx.model import TYPE_BYTES
from nvsync.simulator.addressing import Piece, locate
from nvsync.simulator.dtypes import Dtype, convert, dtype_of
from nvsync.simulator.events import PROMISED
from nvsync.simulator.instructions import access
from nvsync.simulator.lanes import Array
from nvsync.simulator.memory import Buffer
from nvsync.simulator.operands import Decoder, Execute
from nvsync.simulator.problems import Fault
from nvsync.simulator.sleeping import hold
from nvsync.simulator.state import Poll, Strand
from nvsync.simulator.unknowns import worst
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
        self._element = TYPE_BYTES[type_name.removesuffix("x2")]

    def mode(self, write: Mode, scope: Scope) -> Mode:
        return replace(write, scope=scope, commutes=self.commutes, element=self._element)

    def plan(
        self, buffer: Buffer, offsets: Array, operands: Sequence[Array], held: Array | None = None
    ) -> tuple[Array, Array]:
        """What each turn finds and what it leaves, row by row. Memory stays as it is."""
        held = buffer.load(offsets, self.dtype)[0][..., 0] if held is None else held
        if buffer.data.ndim > 1:
            offsets = offsets + np.arange(len(buffer.data))[:, None] * buffer.data.shape[1]
        shape = np.broadcast_shapes(offsets.shape, *(each.shape for each in operands))
        cells, held, *given = (
            np.broadcast_to(x, shape).ravel() for x in (offsets, held, *operands)
        )
        if self._floats:
            found, left = self._in_rounds(buffer.region.space, cells, held, given[0])
        else:
            found, left = self._in_turn(cells, held, given)
        return found.reshape(shape), left.reshape(shape)

    def carry_out(
        self, buffer: Buffer, offsets: Array, left: Array, unknown: Array | None
    ) -> Array | None:
        """An unknown operand spoils all cells for every turn. Returns the results' reasons."""
        reasons = buffer.load(offsets, self.dtype)[1]
        found = None if reasons is None else reasons[..., 0]
        if unknown is not None:
            unknown = np.broadcast_to(unknown, left.shape)
            spoilt = np.isin(offsets, np.broadcast_to(offsets, left.shape)[unknown != 0])
            found = worst(found, spoilt * unknown.max())
        buffer.store(offsets, [left], [unknown if self.name == "exch" else found])
        return found

    def _in_turn(self, cells: Array, held: Array, operands: Sequence[Array]) -> tuple[Array, Array]:
        function = _ON_INTEGERS[self.name]
        current: dict[int, int] = {}
        found, left = [], []
        for cell, first, *given in zip(
            cells.tolist(), *map(_integers, (held, *operands)), strict=True
        ):
            found.append(current.get(cell, first))
            current[cell] = function(found[-1], *given)
            left.append(current[cell])
        return _array(found, self.dtype), _array(left, self.dtype)

    def _in_rounds(
        self, space: str, cells: Array, held: Array, given: Array
    ) -> tuple[Array, Array]:
        assert self._floats
        meaning = self._floats[space]
        assert meaning
        found, left = held.copy(), held.copy()
        by_cell = np.argsort(cells, kind="stable")
        follows = np.append(cells[by_cell[1:]] == cells[by_cell[:-1]], False)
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


class _Atomic:
    def __init__(self, d: Decoder) -> None:
        self._space, self._dtype, self._update = d.space, d.dtype, Update(d, d.type)
        returns, self._compares = d.opcode == "atom", self._update.name == "cas"
        place, *given = d.operands[returns:]
        # For each element of a vector, its operands.
        elements = [*zip(*(flatten([x]) for x in given[: 1 + self._compares]), strict=True)]
        self._readers = [[d.source(x, d.dtype) for x in operands] for operands in elements]
        self._reasons = [d.reasons(*operands) for operands in elements]
        self._address = d.address(place, d.space, by_row=True)
        self._size = access.vector_bytes(d.dtype, len(elements))
        self._writers = d.results(d.operands[0]) if idioms.result_is_used(d.op) else []
        # Even with its result unused, an atom can begin an acquire.
        is_blind = not (self._writers or (returns and d.program.traits.scopes))
        mode = mode_of(d.op.instruction, d.program.image.sm)
        self._mode = replace(mode, commutes=self._update.commutes if is_blind else "")

    def run(self, strand: Strand) -> Op | None:
        pieces = locate(strand.cta, strand.lanes, self._space, self._address(strand), self._size)
        access.communicate(strand, pieces)
        if self._compares:
            strand.cta.cohort.dissolve()
        results, is_chosen = [], strand.cta.world.schedule.chooses_at(strand.op)
        for piece in access.by_offset(pieces) if is_chosen else pieces:
            if piece[0].region.space not in access.COMMON_SPACES:
                message = f"an atomic cannot update {piece[0].region.name}"
                raise Fault("wrong-space", message, bits=piece[1].bits)
            if (result := self._take_turns(strand, piece, is_chosen)) is None:
                return hold(strand)
            results.append(result)
        for write, loaded in zip(self._writers, zip(*results, strict=True), strict=False):
            write(strand, *access.combined(loaded))
        strand.note_store()
        return None

    def _take_turns(
        self, strand: Strand, piece: Piece, is_chosen: bool
    ) -> list[access.Loaded] | None:
        (buffer, lanes, offsets), world, dtype = piece, strand.cta.world, self._dtype
        order = np.s_[..., :: -1 if world.schedule.reverses else 1]
        operands = [[lanes.each(read(strand))[order] for read in each] for each in self._readers]
        unknowns = [access.taken(lanes, read(strand)) for read in self._reasons]
        held, spoilt = buffer.load(offsets, dtype, len(operands))
        is_known = spoilt is None and worst(*unknowns) is None
        event = access.describe(strand, buffer, lanes, offsets, self._size, self._mode)
        event = event._replace(found=access.columns(held) if is_known else ())
        choices = None
        if is_chosen and is_known:
            expected = operands[0][0].tobytes() if self._compares else None
            if (choices := world.schedule.choose(event, expected)) is None:
                return None
        shape = (*offsets.shape[:-1], lanes.count)
        if not strand.cta.cohort.is_single and buffer.data.ndim == 1:
            shape = (strand.cta.cohort.rows, lanes.count)
        results, written, wrote = [], [], None
        for at, (given, unknown) in enumerate(zip(operands, unknowns, strict=True)):
            cells = np.broadcast_to(offsets, shape)[order] + at * dtype.itemsize
            older = np.frombuffer(choices[at].data, dtype) if choices and choices[at].back else None
            found, left = self._update.plan(buffer, cells, given, older)
            if self._compares and is_known:
                wrote = _same(*(each.reshape(-1, lanes.count)[0] for each in (found, given[0])))
            reasons = None
            if older is None:
                unknown = None if unknown is None else unknown[order]
                reasons = self._update.carry_out(buffer, cells, left, unknown)
            elif choices and choices[at].back == PROMISED:
                world.schedule.owes(left.tobytes(), partial(buffer.store, cells, [left], [None]))
            # After an old value, the next look may find a newer one.
            is_stale = older is not None and older.tobytes() != event.found[at].tobytes()
            is_news = is_stale or (choices and world.schedule.goes_singly)
            if found.tobytes() != left.tobytes() or unknown is not None or is_news:
                access.note_write(strand, buffer, cells, dtype.itemsize, unknown)
            written.append(left[order])
            results.append((lanes, found[order], None if reasons is None else reasons[order]))
        world.emit(
            event._replace(
                values=written,
                turns=np.arange(lanes.count)[order],
                wrote=None if wrote is None else wrote[order],
                back=[choice.back for choice in choices or ()],
            )
        )
        if self._writers:
            strand.poll(
                Poll(strand.op, buffer, offsets, buffer.load(offsets, dtype, len(written))[0])
            )
        return results


def atomic(d: Decoder) -> Execute:
    return _Atomic(d).run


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
