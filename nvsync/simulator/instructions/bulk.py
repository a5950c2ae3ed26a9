"""Bulk and tensor copies, and the other operations that signal an mbarrier with their bytes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nvsync.ptx.model import Operand
from nvsync.simulator import tensors
from nvsync.simulator.addressing import locate_one
from nvsync.simulator.events import Footprint, Mode, Scope
from nvsync.simulator.flow import STOP, STORAGE, Op, Run, flatten, storage
from nvsync.simulator.instructions import access, mbarriers
from nvsync.simulator.instructions.arithmetic import apply, parts_of
from nvsync.simulator.instructions.atomics import Update
from nvsync.simulator.instructions.mbarriers import MBarrier
from nvsync.simulator.lanes import Array, Lanes
from nvsync.simulator.memory import RANK_SHIFT, Buffer
from nvsync.simulator.operands import S32, U32, Decoder, Reader, unknown_fault
from nvsync.simulator.problems import Fault
from nvsync.simulator.strand import Strand

_CHUNK, _TILE_ALIGNMENT = 16, 128
_WRITE = Mode(writes=True)
_ASYNC_READ, _ASYNC_WRITE = Mode(proxy="async"), Mode(writes=True, proxy="async")
_NAN_FILL = 0x7FF7


class _Side(NamedTuple):
    """One end of a bulk copy: its bytes in the order of the copy, and the rows that they form."""

    buffer: Buffer
    where: slice | Array
    rows: Array
    row_bytes: int


class _OneByOne:
    """An instruction that each thread issues by itself, and that may signal mbarriers."""

    def __init__(
        self, d: Decoder, barrier: Operand | None, multicast: Operand | None = None
    ) -> None:
        self._d = d
        self._space = "shared::cluster" if d.space else ""
        self._barrier = barrier and d.address(barrier, self._space)
        self._multicast = multicast and d.known(multicast, STORAGE[2], "a multicast mask")

    def run(self, strand: Strand) -> Op | None:
        threads = [strand.lanes.only(1 << lane) for lane in strand.lanes.index.tolist()]
        signalled = [self._barriers(strand, thread) for thread in threads]
        if not mbarriers.usable(strand, [barrier for each in signalled for barrier in each]):
            return STOP
        for thread, barriers in zip(threads, signalled, strict=True):
            size = self.issue(strand, thread, barriers)
            for barrier in barriers:
                barrier.transact(strand, thread, -size)
        strand.cta.machine.changes += 1
        strand.wrote = strand.path
        return None

    def issue(self, strand: Strand, thread: Lanes, barriers: Sequence[MBarrier]) -> int:
        """Returns how many bytes each barrier is told of."""
        raise NotImplementedError

    def ranks(self, strand: Strand, thread: Lanes) -> list[int]:
        """Where a multicast goes."""
        if not self._multicast:
            return []
        mask = _value(self._multicast, strand, thread)
        if not 0 < mask < 1 << len(strand.cta.cluster.ctas):
            raise Fault(
                "bad-operand",
                f"the multicast mask {mask:#x} does not fit the cluster",
                bits=thread.bits,
            )
        return [rank for rank in range(mask.bit_length()) if mask >> rank & 1]

    def shared_targets(
        self,
        strand: Strand,
        thread: Lanes,
        address: int,
        size: int,
        align: int,
        barriers: Sequence[MBarrier],
    ) -> list[tuple[Buffer, int]]:
        """Where the data goes: into the CTA of each barrier."""
        addresses = [_in_rank(address, rank) for rank in self.ranks(strand, thread)] or [address]
        found = [
            locate_one(strand.cta, self._space, each, size, align, thread.bits)
            for each in addresses
        ]
        for (buffer, _), barrier in zip(found, barriers, strict=True):
            if buffer.owner is not barrier.cta:
                message = f"the data goes to {buffer.place(0)}, but signals {barrier.name}"
                raise Fault(
                    "wrong-space", message, "map both addresses to the same CTA", bits=thread.bits
                )
        return found

    def _barriers(self, strand: Strand, thread: Lanes) -> list[MBarrier]:
        if not self._barrier:
            return []
        address = _value(self._barrier, strand, thread)
        addresses = [_in_rank(address, rank) for rank in self.ranks(strand, thread)] or [address]
        return [mbarriers.find(strand, thread, self._space, each) for each in addresses]


class _Bulk(_OneByOne):
    def __init__(self, d: Decoder) -> None:
        target, source, *rest = d.operands
        self._is_tensor, self._stores = d.has("tensor"), d.spaces[0] == "global"
        self._source_space = d.spaces[1]
        self._target, self._source = d.address(target), d.address(source)
        described = target if self._stores else source
        numbers = flatten(getattr(described, "extra", ())) if self._is_tensor else [rest.pop(0)]
        self._numbers = [d.known(x, S32, "a copy's size or coordinates") for x in numbers]
        multicast = rest[1] if d.has("multicast::cluster") else None
        super().__init__(d, None if self._stores else rest[0], multicast)

    def issue(self, strand: Strand, thread: Lanes, barriers: Sequence[MBarrier]) -> int:
        target, source = _value(self._target, strand, thread), _value(self._source, strand, thread)
        numbers = [_value(read, strand, thread) for read in self._numbers]
        if self._is_tensor:
            return self._tensor(strand, thread, barriers, target, source, numbers)
        size, cta = numbers[0], strand.cta
        if size < 0 or size % _CHUNK:
            raise Fault(
                "bad-operand",
                f"a bulk copy's size must be a multiple of 16, not {size}",
                bits=thread.bits,
            )
        origin = _stretch(
            *locate_one(cta, self._source_space, source, size, _CHUNK, thread.bits), size
        )
        if self._stores:
            places = [locate_one(cta, "global", target, size, _CHUNK, thread.bits)]
        else:
            places = self.shared_targets(strand, thread, target, size, _CHUNK, barriers)
        self._move(strand, thread, origin, [_stretch(*place, size) for place in places], barriers)
        return size

    def _tensor(
        self,
        strand: Strand,
        thread: Lanes,
        barriers: Sequence[MBarrier],
        target: int,
        source: int,
        at: list[int],
    ) -> int:
        fields = _read_tensor_map(strand, thread, target if self._stores else source, len(at))
        tile, cta = tensors.Tile(fields, at), strand.cta
        if tile.first_byte % _CHUNK:
            raise Fault(
                "misaligned",
                f"the innermost coordinate {at[0]} is {tile.first_byte} bytes into its row,"
                " which is no multiple of 16",
                bits=thread.bits,
            )
        if self._stores and min(at) < 0:
            raise Fault(
                "bad-operand", f"a tensor store's coordinate is {min(at)}", bits=thread.bits
            )
        length = tile.right - tile.left
        tensor, start = locate_one(cta, "global", int(fields["address"]), 0, 1, thread.bits)
        rows = tile.starts + start
        if len(rows):
            locate_one(cta, "global", tensor.base + int(rows.max()), length, 1, thread.bits)
        outside = _Side(tensor, np.add.outer(rows, np.arange(length)), rows, length)
        if self._stores:
            places = [
                locate_one(cta, "shared", source, tile.shared_bytes, _TILE_ALIGNMENT, thread.bits)
            ]
        else:
            places = self.shared_targets(
                strand, thread, target, tile.shared_bytes, _TILE_ALIGNMENT, barriers
            )
        offsets = tile.shared_offsets(source if self._stores else target)
        inside = offsets[tile.inside, tile.left : tile.right]
        sides = [
            _Side(buffer, inside + at, np.array([at]), tile.shared_bytes) for buffer, at in places
        ]
        if self._stores:
            self._move(strand, thread, sides[0], [outside], barriers, _element_type(fields))
            return 0
        if inside.size < offsets.size:
            fill = np.resize(
                np.array([_NAN_FILL * int(fields["nan"])], "u2").view(np.uint8), tile.row_bytes
            )
            for buffer, start in places:
                buffer.write(offsets + start, fill)
        self._move(strand, thread, outside, sides, barriers)
        return tile.size

    def _move(
        self,
        strand: Strand,
        thread: Lanes,
        source: _Side,
        targets: list[_Side],
        barriers: Sequence[MBarrier],
        element: str = "",
    ) -> None:
        d, mode = self._d, _ASYNC_WRITE
        data, reasons = source.buffer.read(source.where)
        _announce(strand, thread, source, _ASYNC_READ, barriers)
        update = Update(d, element or d.type) if d.has("reduce") else None
        if update:
            mode = update.mode(mode, Scope.GPU)
        for at, target in enumerate(targets):
            access.require_writable(target.buffer)
            _announce(strand, thread, target, mode, barriers[at : at + 1])
            if update:
                _reduce(update, target, data, reasons)
            else:
                target.buffer.write(target.where, data, reasons)


class _RemoteStore(_OneByOne):
    """`st.async` and `red.async`, into the shared memory of any CTA of the cluster."""

    def __init__(self, d: Decoder) -> None:
        if len(d.operands) != 3:
            raise d.unmodelled()
        target, value, barrier = d.operands
        super().__init__(d, barrier)
        self._target, self._reasons = d.address(target, self._space), d.reasons(value)
        self._values = [d.source(x, d.dtype) for x in flatten([value])]
        self._update = Update(d, d.type) if d.opcode == "red" else None
        self._mode = self._update.mode(_WRITE, Scope.CLUSTER) if self._update else _WRITE

    def issue(self, strand: Strand, thread: Lanes, barriers: Sequence[MBarrier]) -> int:
        data = np.concatenate([thread.take(read(strand)) for read in self._values]).view(np.uint8)
        why = self._reasons(strand)
        reasons = 0 if why is None else thread.take(why).repeat(len(data))
        address = _value(self._target, strand, thread)
        (place,) = self.shared_targets(strand, thread, address, len(data), len(data), barriers)
        side = _stretch(*place, len(data))
        _announce(strand, thread, side, self._mode, barriers)
        if self._update:
            _reduce(self._update, side, data, reasons)
        else:
            side.buffer.write(side.where, data, reasons)
        return len(data)


class _TryCancel(_OneByOne):
    """The response is four words: whether a cluster was cancelled, and its first CTA."""

    def __init__(self, d: Decoder) -> None:
        response, barrier = d.operands
        super().__init__(d, barrier)
        self._response = d.address(response, self._space)

    def ranks(self, strand: Strand, thread: Lanes) -> list[int]:
        to_all = self._d.has("multicast::cluster::all")
        return [cta.rank for cta in strand.cta.cluster.ctas if to_all]

    def issue(self, strand: Strand, thread: Lanes, barriers: Sequence[MBarrier]) -> int:
        machine = strand.cta.machine
        if machine.launch.clusters > 1:
            machine.observer.depends_on_schedule(
                strand.op, "cancels clusters that have not started"
            )
        words = (
            [1, *machine.launch.first_cta(machine.claim_cluster())]
            if machine.unstarted
            else [0] * 4
        )
        address = _value(self._response, strand, thread)
        places = self.shared_targets(strand, thread, address, _CHUNK, _CHUNK, barriers)
        for place, barrier in zip(places, barriers, strict=True):
            side = _stretch(*place, _CHUNK)
            _announce(strand, thread, side, _ASYNC_WRITE, [barrier])
            side.buffer.write(side.where, np.array(words, U32).view(np.uint8))
        return _CHUNK


def copy(d: Decoder) -> Run:
    return _Bulk(d).run


def remote_store(d: Decoder) -> Run:
    return _RemoteStore(d).run


def launch_control(d: Decoder) -> Run:
    if d.has("try_cancel"):
        return _TryCancel(d).run
    result, response = d.operands
    words: int | slice = slice(1, None)
    for at, name in enumerate(("is_canceled", *(f"get_first_ctaid::{axis}" for axis in "xyz"))):
        words = at if d.has(name) else words
    writers = d.results(result)[:3]
    return apply(
        lambda held: parts_of(held, U32)[words],
        [d.source(response, storage("b128"))],
        d.reasons(response),
        writers,
    )


def _read_tensor_map(strand: Strand, thread: Lanes, address: int, rank: int) -> np.void:
    buffer, offset = locate_one(strand.cta, "", address, tensors.BYTES, 1, thread.bits)
    data, reasons = buffer.read(slice(offset, offset + tensors.BYTES))
    if np.count_nonzero(reasons):
        raise unknown_fault(strand, int(np.max(reasons)), "a tensor map", thread.bits)
    fields: np.void = data.view(tensors.LAYOUT)[0]
    if buffer.space in ("local", "shared") or fields["mark"] != tensors.MARK:
        cure = "pass an nvsync.TensorMap, to a grid_constant parameter or a pointer"
        raise Fault(
            "bad-operand",
            f"{buffer.place(offset)} holds no tensor map that a copy can use",
            cure,
            bits=thread.bits,
        )
    if fields["rank"] != rank:
        raise Fault(
            "bad-operand",
            f"the copy has {rank} coordinates, but the tensor map {fields['rank']} dimensions",
            bits=thread.bits,
        )
    if buffer.space == "global":
        at = Footprint(buffer, thread, thread.index, np.array([offset]), tensors.BYTES)
        strand.cta.machine.observer.load(strand, at, Mode(proxy="tensormap"))
    return fields


def _element_type(fields: np.void) -> str:
    return {b"i": "s", b"u": "u", b"f": "f", b"b": "bf"}[fields["kind"]] + str(
        8 * int(fields["itemsize"])
    )


def _value(read: Reader, strand: Strand, thread: Lanes) -> int:
    return int(thread.take(read(strand))[0])


def _in_rank(address: int, rank: int) -> int:
    return address & ~(0x3F << RANK_SHIFT) | rank << RANK_SHIFT


def _stretch(buffer: Buffer, offset: int, size: int) -> _Side:
    return _Side(buffer, slice(offset, offset + size), np.array([offset]), size)


def _announce(
    strand: Strand, thread: Lanes, side: _Side, mode: Mode, barriers: Sequence[MBarrier]
) -> None:
    if len(side.rows) and side.row_bytes and side.buffer.space in access.OBSERVED:
        at = Footprint(
            side.buffer, thread, thread.index.repeat(len(side.rows)), side.rows, side.row_bytes
        )
        strand.cta.machine.observer.issue(strand, at, mode, barriers or "cp.async.bulk")


def _reduce(update: Update, target: _Side, data: Array, reasons: Array | int) -> None:
    where, size = target.where, update.dtype.itemsize
    cells = (np.arange(where.start, where.stop) if isinstance(where, slice) else where.ravel())[
        ::size
    ]
    _, left = update.plan(target.buffer, cells, [data.ravel().view(update.dtype)])
    unknown = None if isinstance(reasons, int) else reasons.reshape(-1, size).max(1, initial=0)
    update.carry_out(target.buffer, cells, left, unknown)
