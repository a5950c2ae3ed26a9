"""Bulk and tensor copies, and the other operations that signal an mbarrier with their bytes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nvsync.ptx.effects import BULK, Mode, Scope
from nvsync.ptx.flow import flatten
from nvsync.simulator import tensors
from nvsync.simulator.addressing import locate_one
from nvsync.simulator.dtypes import S32
from nvsync.simulator.instructions import access
from nvsync.simulator.instructions.arithmetic import joined
from nvsync.simulator.instructions.atomics import Update
from nvsync.simulator.instructions.one_by_one import BufferOffset, OneByOne, value_of
from nvsync.simulator.lanes import WARP, Array, Lanes
from nvsync.simulator.mbarrier_state import MBarrier
from nvsync.simulator.memory import Buffer
from nvsync.simulator.operands import Decoder, Execute, unknown_fault
from nvsync.simulator.problems import Fault
from nvsync.simulator.state import Strand

CHUNK, _TILE_ALIGNMENT = 16, 128
ASYNC_WRITE = Mode(writes=True, proxy="async")
_WRITE, _ASYNC_READ, _MAP_READ = Mode(writes=True), Mode(proxy="async"), Mode(proxy="tensormap")
_NAN_FILL = 0x7FF7


class _Side(NamedTuple):
    """One end of a bulk copy: its bytes in the order of the copy, and the rows that they form."""

    buffer: Buffer
    where: slice | Array
    rows: Array
    row_bytes: int


class _Move(NamedTuple):
    source: _Side
    targets: list[_Side]
    size: int  # that the barriers are told of
    tensor_map: _Side | None = None
    element: str = ""
    padding: tuple[Array, Array] | None = None  # the bytes outside the tensor, and their value


class _Bulk(OneByOne):
    """Its side in global memory may differ from cluster to cluster."""

    def __init__(self, d: Decoder) -> None:
        target, source, *rest = d.operands
        self._is_tensor, self._stores = d.has("tensor"), d.spaces[0] == "global"
        self._source_space = d.spaces[1]
        is_outside = self._source_space == "global"
        self._target = d.address(target, by_row=self._stores and not self._is_tensor)
        self._source = d.address(source, by_row=is_outside and not self._is_tensor)
        described = target if self._stores else source
        numbers = flatten(getattr(described, "extra", ())) if self._is_tensor else [rest.pop(0)]
        use = "a copy's size or coordinates"
        self._numbers = [d.known(x, S32, use, by_row=self._is_tensor) for x in numbers]
        multicast = rest[1] if d.has("multicast::cluster") else None
        super().__init__(d, None if self._stores else rest[0], multicast)

    def prepare(self, strand: Strand) -> None:
        for read in (self._target, self._source, *self._numbers):
            read(strand)

    def issuers(self, strand: Strand) -> list[Lanes]:
        """CUTLASS has a whole warp issue one tensor store. Its first lane stands for the others."""
        threads = super().issuers(strand)
        if len(threads) == 1 or not (self._stores and self._is_tensor) or self.d.has("reduce"):
            return threads
        operands = [read(strand) for read in (self._target, self._source, *self._numbers)]
        first: dict[object, Lanes] = {}
        for thread in threads:
            given = (thread.take(each).tobytes() for each in operands)
            first.setdefault((thread.first // WARP, *given), thread)
        if len(first) < len(threads):
            message = "several lanes issue the same tensor store, which the ISA counts as a race"
            strand.warn("same-value-store", message, "let one lane issue it", "copying")
        return [*first.values()]

    def issue(self, strand: Strand, thread: Lanes, barriers: Sequence[MBarrier]) -> int:
        given = [thread.take(read(strand)) for read in (self._target, self._source, *self._numbers)]
        cohort, planned = strand.cta.cohort, {}
        plan = self._tensor if self._is_tensor else self._stretch
        for row in [None] if cohort.is_single else range(cohort.rows):
            operands = tuple(int(each[0] if each.ndim == 1 else each[row, 0]) for each in given)
            if operands not in planned:
                planned[operands] = plan(strand, thread, barriers, *operands)
            self._move(strand, thread, planned[operands], barriers, row)
        return planned[operands].size

    def _stretch(
        self, strand: Strand, thread: Lanes, barriers: Sequence[MBarrier], *operands: int
    ) -> _Move:
        (target, source, size), cta = operands, strand.cta
        if size < 0 or size % CHUNK:
            message = f"a bulk copy's size must be a multiple of 16, not {size}"
            raise Fault("bad-operand", message, bits=thread.bits)
        origin = locate_one(cta, self._source_space, source, size, CHUNK, thread.bits)
        if self._stores:
            places = [locate_one(cta, "global", target, size, CHUNK, thread.bits)]
        else:
            places = self.shared_targets(strand, thread, target, size, CHUNK, barriers)
        if origin[0].region.rank == places[0][0].region.rank:
            message = "a bulk copy from shared memory must go to another CTA's"
            strand.warn("wrong-space", message, "copy with ld and st", "copying", thread.bits)
        return _Move(_run_of(origin, size), [_run_of(place, size) for place in places], size)

    def _tensor(
        self, strand: Strand, thread: Lanes, barriers: Sequence[MBarrier], *operands: int
    ) -> _Move:
        (target, source, *at), cta, bits = operands, strand.cta, thread.bits
        fields, home = _read_tensor_map(strand, thread, target if self._stores else source, len(at))
        tile = tensors.Tile(fields, at)
        if tile.first_byte % CHUNK:
            raise Fault(
                "misaligned",
                f"the innermost coordinate {at[0]} is {tile.first_byte} bytes into its row,"
                " which is no multiple of 16",
                bits=bits,
            )
        if self._stores and min(at) < 0:
            raise Fault("bad-operand", f"a tensor store's coordinate is {min(at)}", bits=bits)
        length, size = tile.right - tile.left, tile.shared_bytes
        tensor, start = locate_one(cta, "global", int(fields["address"]), 0, 1, bits)
        rows = tile.starts + start
        if len(rows):
            locate_one(cta, "global", tensor.base + int(rows.max()), length, 1, bits)
        outside = _Side(tensor, np.add.outer(rows, np.arange(length)), rows, length)
        if self._stores:
            places = [locate_one(cta, "shared", source, size, _TILE_ALIGNMENT, bits)]
        else:
            places = self.shared_targets(strand, thread, target, size, _TILE_ALIGNMENT, barriers)
        offsets = tile.shared_offsets(source if self._stores else target) + places[0][1]
        inside = (offsets if tile.inside.all() else offsets[tile.inside])[:, tile.left : tile.right]
        sides = [_Side(buffer, inside, np.array([at]), size) for buffer, at in places]
        if self._stores:
            return _Move(sides[0], [outside], 0, home, _element_type(fields))
        fill = np.array([_NAN_FILL * int(fields["nan"])], "u2").view(np.uint8)
        padding = (offsets, np.resize(fill, tile.row_bytes)) if inside.size < offsets.size else None
        return _Move(outside, sides, tile.size, home, padding=padding)

    def _move(
        self,
        strand: Strand,
        thread: Lanes,
        move: _Move,
        barriers: Sequence[MBarrier],
        row: int | None,
    ) -> None:
        update = Update(self.d, move.element or self.d.type) if self.d.has("reduce") else None
        mode = update.mode(ASYNC_WRITE, Scope.GPU) if update else ASYNC_WRITE
        data, reasons = move.source.buffer.read(move.source.where, row)
        if move.tensor_map:
            _announce(strand, thread, move.tensor_map, _MAP_READ, barriers, row)
        _announce(strand, thread, move.source, _ASYNC_READ, barriers, row)
        for at, target in enumerate(move.targets):
            access.require_writable(target.buffer)
            _announce(strand, thread, target, mode, barriers[at : at + 1], row)
            if move.padding:
                target.buffer.write(*move.padding, row=row)
            if update:
                _reduce(update, target.buffer.row(row), target.where, data, reasons)
            else:
                target.buffer.write(target.where, data, reasons, row)
            access.note_write(strand, target.buffer, target.rows, target.row_bytes, reasons)


class _RemoteStore(OneByOne):
    """`st.async` and `red.async`, into the shared memory of any CTA of the cluster."""

    def __init__(self, d: Decoder) -> None:
        if len(d.operands) != 3:
            raise d.unmodelled()
        target, value, barrier = d.operands
        super().__init__(d, barrier)
        self._target, self._reasons = d.address(target, self.space), d.reasons(value)
        self._values = [d.source(x, d.dtype) for x in flatten([value])]
        self._update = Update(d, d.type) if d.opcode == "red" else None
        self._mode = self._update.mode(_WRITE, Scope.CLUSTER) if self._update else _WRITE

    def prepare(self, strand: Strand) -> None:
        self._target(strand)
        if len(strand.cta.cohort.ctas) == 1:
            message = f"{self.d.opcode}.async is undefined in a cluster of one CTA"
            strand.warn("bad-operand", message, "launch clusters of two or more", "storing")

    def issue(self, strand: Strand, thread: Lanes, barriers: Sequence[MBarrier]) -> int:
        values = [thread.take(read(strand)) for read in self._values]
        size, why = len(values) * values[0].itemsize, self._reasons(strand)
        data = joined(values, np.dtype(f"V{size}")).view(np.uint8)
        reasons = 0 if why is None else thread.take(why).repeat(size, -1)
        address = value_of(self._target, strand, thread)
        (place,) = self.shared_targets(strand, thread, address, size, size, barriers)
        deliver(strand, thread, place, self._mode, barriers[0], data, reasons, self._update)
        return size


def copy(d: Decoder) -> Execute:
    return _Bulk(d).run


def remote_store(d: Decoder) -> Execute:
    return _RemoteStore(d).run


def deliver(
    strand: Strand,
    thread: Lanes,
    place: BufferOffset,
    mode: Mode,
    barrier: MBarrier,
    data: Array,
    reasons: Array | int = 0,
    update: Update | None = None,
) -> None:
    side = _run_of(place, data.shape[-1])
    _announce(strand, thread, side, mode, [barrier], None)
    if update:
        _reduce(update, side.buffer, side.where, data, reasons)
    else:
        side.buffer.write(side.where, data, reasons)
    access.note_write(strand, side.buffer, side.rows, side.row_bytes)


def _read_tensor_map(
    strand: Strand, thread: Lanes, address: int, rank: int
) -> tuple[np.void, _Side]:
    buffer, offset = locate_one(strand.cta, "", address, tensors.BYTES, 1, thread.bits)
    data, reasons = buffer.read(slice(offset, offset + tensors.BYTES), 0)
    if np.count_nonzero(reasons):
        raise unknown_fault(strand, int(np.max(reasons)), "a tensor map", thread.bits)
    fields: np.void = data.view(tensors.LAYOUT)[0]
    if buffer.region.space in ("local", "shared") or fields["mark"] != tensors.MARK:
        message = f"{buffer.region.place(offset)} holds no tensor map that a copy can use"
        cure = "pass an nvsync.TensorMap, to a grid_constant parameter or a pointer"
        raise Fault("bad-operand", message, cure, bits=thread.bits)
    if fields["rank"] != rank:
        message = f"the copy has {rank} coordinates, but the tensor map {fields['rank']} dimensions"
        raise Fault("bad-operand", message, bits=thread.bits)
    return fields, _run_of((buffer, offset), tensors.BYTES)


def _element_type(fields: np.void) -> str:
    kind = {b"i": "s", b"u": "u", b"f": "f", b"b": "bf"}[fields["kind"]]
    return f"{kind}{8 * int(fields['itemsize'])}"


def _run_of(place: BufferOffset, size: int) -> _Side:
    buffer, offset = place
    return _Side(buffer, slice(offset, offset + size), np.array([offset]), size)


def _announce(
    strand: Strand,
    thread: Lanes,
    side: _Side,
    mode: Mode,
    barriers: Sequence[MBarrier],
    row: int | None,
) -> None:
    """All clusters use the same shared bytes, so the first speaks for them."""
    space = side.buffer.region.space
    if len(side.rows) and side.row_bytes and (space == "global" or (space == "shared" and not row)):
        access.announce(
            strand,
            side.buffer,
            thread,
            side.rows,
            side.row_bytes,
            mode,
            ends=[each.ref for each in barriers] or BULK,
            threads=thread.index.repeat(len(side.rows)),
            row=row if space == "global" else None,
        )


def _reduce(
    update: Update, buffer: Buffer, where: slice | Array, data: Array, reasons: Array | int
) -> None:
    size = update.dtype.itemsize
    cells = np.arange(where.start, where.stop) if isinstance(where, slice) else where
    lead = data.shape[: data.ndim - cells.ndim]
    given = np.ascontiguousarray(data).reshape(*lead, -1).view(update.dtype)
    cells = cells.ravel()[::size]
    _, left = update.plan(buffer, cells, [given])
    unknown = None
    if not isinstance(reasons, int):
        unknown = reasons.reshape(*reasons.shape[: len(lead)], -1, size).max(-1, initial=0)
    update.carry_out(buffer, cells, left, unknown)
