"""Buffers, and the addresses at which they lie.

A shared address has the CTA's rank above bit 24, as on the GPU. No window or buffer starts at a
multiple of 2**32, so an address that is cut to 32 bits or used in the wrong space hits nothing.
"""

from __future__ import annotations

from bisect import bisect_right, insort
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from nvsync.ptx.model import Variable
from nvsync.simulator.dtypes import STORAGE, Dtype
from nvsync.simulator.forking import Forked
from nvsync.simulator.lanes import Array
from nvsync.simulator.problems import Fault
from nvsync.simulator.twins import Twins
from nvsync.simulator.unknowns import Reasons

RegionSpace: TypeAlias = Literal["global", "shared", "local", "const", "param"]

WINDOW_SHIFT, RANK_SHIFT = 40, 24
RANK_FIELD = 0x3F << RANK_SHIFT
SHARED_WINDOW = 1 << WINDOW_SHIFT | 0x8000_0000
LOCAL_WINDOW = 2 << WINDOW_SHIFT | 0xC000_0000
CODE_WINDOW = 3 << WINDOW_SHIFT | 0x4000_0000
PARAMETER_WINDOW = 4 << WINDOW_SHIFT | 0x4000_0000
FIRST_PARAMETER = 0x2000_0000  # a function's parameters are on the stack, below it
WIDEST_ACCESS = 32
MAX_GROWN_BYTES = 64 << 20
HALO_BYTES = 64 << 10  # before the pointer to a buffer that grows, which may point into an array
# Where cooperative groups keep the barriers of tiles that span warps. It starts as zeros.
RESERVED = Variable("reserved shared memory", "shared", "b8", 1024, 128, 0)

_GAP = 1 << 30
_FIRST_ADDRESS, _HOST_ADDRESSES = 16 << WINDOW_SHIFT, range(0x50 << 40, 0x80 << 40)


@dataclass(frozen=True, eq=False)
class Region:
    """Which variable or allocation an access is to. All of a kernel's CTAs of one rank share it."""

    name: str
    space: RegionSpace
    rank: int | None = None  # of the CTA, if it is in shared memory
    origin: int = 0  # the offset that the kernel's pointer has
    device: int | None = None  # None if every device can use it

    def place(self, offset: int, cta: int | None = None) -> str:
        """Such as "tile+16 of CTA 1"."""
        offset -= self.origin
        name = f"{self.name}{offset:+}" if offset else self.name
        return name if cta is None else f"{name} of CTA {cta}"


class Buffer(Forked):
    """The bytes of a region, in a row for each cluster if those differ.

    `unknown` gives each byte's reason, once any has one. A run never changes `original`.
    """

    def __init__(self, region: Region, base: int, data: Array, *, grows: bool = False) -> None:
        self.region, self.base, self.grows = region, base, grows
        self.data, self.size = data, data.shape[-1]
        self.unknown: Array | None = None
        self.original: tuple[Array, Array | None] | None = None
        self.watchers: dict[int, Any] = {}  # the sleepers on each eight bytes
        self._twins: Twins | None = None

    def grow(self, start: int, end: int) -> None:
        """Makes room for the bytes from `start` up to `end`."""
        if start < 0 or end > MAX_GROWN_BYTES:
            raise Fault(
                "memory-limit",
                f"{self.region.place(start)} is too far out for a buffer that is not given",
                "give that argument as an array, and give every 64-bit integer argument",
            )
        old, self.size = self.size, round_up(max(end, 2 * self.size), WIDEST_ACCESS)
        self.data = extended(self.data, self.size)
        if self._twins and self.data.ndim > 1:
            self.data[:, old:] = self._twins.of(self.data[0, old:], self.base + old)
        if self.unknown is not None:
            self.unknown = extended(self.unknown, self.size)

    def load(self, offsets: Array, dtype: Dtype, length: int = 1) -> tuple[Array, Array | None]:
        """`length` elements from each aligned offset, on a last axis, and their reasons if any."""
        size = dtype.itemsize * length
        cells = offsets >> size.bit_length() - 1
        values = _gather(self.data, cells, dtype, length)
        if self.unknown is not None:
            word = STORAGE[min(size, 8)]
            reasons = _gather(self.unknown, cells, word, size // word.itemsize)
            if np.count_nonzero(reasons):
                return values, reasons.view(np.uint8).reshape(*values.shape, -1).max(-1)
        return values, None

    def store(
        self, offsets: Array, values: Sequence[Array], reasons: Sequence[Array | None]
    ) -> None:
        """Stores the elements of a vector. Where threads collide, the last one wins."""
        self.prepare_to_write()
        dtype = values[0].dtype
        first = offsets >> dtype.itemsize.bit_length() - 1
        for at, (value, reason) in enumerate(zip(values, reasons, strict=True)):
            cells = first + at if at else first
            _scatter(self.data, cells, value)
            if reason is not None:
                each = np.ascontiguousarray(reason).repeat(dtype.itemsize, -1).view(dtype)
                _scatter(self.reasons(), cells, each)
            elif self.unknown is not None:
                _scatter(self.unknown, cells, np.zeros(1, dtype))

    def read(self, where: slice | Array, row: int | None = None) -> tuple[Array, Array | int]:
        """Bytes and their reasons, from one row or from all."""
        index = (..., where) if row is None or self.data.ndim == 1 else (row, where)
        return self.data[index], 0 if self.unknown is None else self.unknown[index]

    def write(
        self,
        where: slice | Array,
        data: Array | int,
        reasons: Array | int = 0,
        row: int | None = None,
    ) -> None:
        self.prepare_to_write()
        index = (..., where) if row is None or self.data.ndim == 1 else (row, where)
        self.data[index] = data
        if self.unknown is not None or np.count_nonzero(reasons):
            self.reasons()[index] = reasons

    def row(self, row: int | None) -> Buffer:
        """One row as a buffer over the same bytes."""
        if row is None or self.data.ndim == 1:
            return self
        part = Buffer(self.region, self.base, self.data[row])
        part.unknown = self.reasons()[row]
        return part

    def reasons(self) -> Array:
        if self.unknown is None:
            self.unknown = np.zeros(self.data.shape, np.uint8)
        return self.unknown

    def prepare_to_write(self) -> None:
        if self.original and self.data is self.original[0]:
            self.data = self.data.copy()
            self.unknown = None if self.unknown is None else self.unknown.copy()

    def make_twins(self, twins: Twins) -> None:
        self.data, self._twins = twins.of(self.data, self.base, self.region.origin), twins
        if self.unknown is not None:
            self.unknown = np.tile(self.unknown, (twins.rows, 1))


# What a run has left in the buffers that it changed.
RunResults: TypeAlias = dict[Buffer, tuple[Array, Array | None]]


class Memory:
    """The global and constant memory of all devices, and the host's that they can reach."""

    def __init__(self, devices: int = 1) -> None:
        self.devices, self.reasons = devices, Reasons()
        self.peers: set[tuple[int, int]] | None = None  # who may use whose memory; None for all
        self.twins: Twins | None = None
        self._buffers: dict[int, Buffer] = {}
        self._bases: list[int] = []
        self.constants: list[Buffer] = []
        self._used: set[Buffer] = set()
        self._next = _FIRST_ADDRESS

    def add(
        self,
        name: str,
        data: Array | None,
        *,
        space: RegionSpace = "global",
        device: int | None = None,
        address: int | None = None,
        unknown: Array | None = None,
        start: bytes = b"",
    ) -> Buffer:
        """Over the bytes `data`. With None it holds `start`, and grows by zeros as it is used."""
        grows = data is None
        if data is None:
            data = np.zeros(HALO_BYTES + round_up(len(start) + 1, 4096), np.uint8)
            data[HALO_BYTES:][: len(start)] = np.frombuffer(start, np.uint8)
        if address is None:
            address = self._next + _GAP
            self._next = round_up(address + len(data) + 2 * _GAP, 4 * _GAP)
            self._next = _HOST_ADDRESSES.stop if self._next in _HOST_ADDRESSES else self._next
        region = Region(name, space, origin=HALO_BYTES * grows, device=device)
        buffer = self._buffers[address] = Buffer(region, address, data, grows=grows)
        buffer.unknown, buffer.original = unknown, (data, unknown)
        insort(self._bases, address)
        self.constants += [buffer] * (space == "const")
        return buffer

    def remove(self, buffer: Buffer) -> None:
        del self._buffers[buffer.base], self._bases[bisect_right(self._bases, buffer.base) - 1]
        self._used.discard(buffer)

    def near(self, address: int) -> Buffer | None:
        """The buffer that holds `address`, or that it has run off."""
        at = bisect_right(self._bases, address)
        found = self._buffers[self._bases[at - 1]] if at else None
        if found is None or address - found.base > found.size + _GAP:
            if at == len(self._bases) or self._bases[at] - address > _GAP:
                return None
            found = self._buffers[self._bases[at]]
        if found not in self._used:
            self._used.add(found)
            if self.twins:
                found.make_twins(self.twins)
        return found

    def holds(self, address: int) -> bool:
        at = bisect_right(self._bases, address)
        return at > 0 and address - self._bases[at - 1] <= self._buffers[self._bases[at - 1]].size

    def rewind(self) -> RunResults:
        """Takes back all that has been written since the last commit, and returns it."""
        results = {}
        for buffer in self._used:
            assert buffer.original
            if buffer.data is not buffer.original[0]:
                results[buffer] = buffer.data, buffer.unknown
            buffer.data, buffer.unknown = buffer.original
            buffer.size, buffer.watchers = len(buffer.data), {}
        self._used.clear()
        return results

    def commit(self, results: RunResults) -> None:
        """Writes what `rewind` gave into the arrays that the buffers were made over."""
        for buffer, (data, unknown) in results.items():
            if buffer.grows:
                buffer.data, buffer.size = data, len(data)
            else:
                np.copyto(buffer.data, data)
            buffer.unknown = unknown if unknown is not None and unknown.any() else None
            buffer.original = buffer.data, buffer.unknown


def round_up(size: int, step: int) -> int:
    return -(-size // step) * step


def extended(array: Array, length: int, fill: int = 0) -> Array:
    shape = (*array.shape[:-1], length)
    longer = np.full(shape, fill, array.dtype) if fill else np.zeros(shape, array.dtype)
    longer[..., : array.shape[-1]] = array
    return longer


def _cells(data: Array, dtype: Dtype, length: int) -> Array:
    size = dtype.itemsize * length
    if data.shape[-1] % size:
        data = data[..., : data.shape[-1] // size * size]
    return data.view(dtype)


def _gather(data: Array, cells: Array, dtype: Dtype, length: int) -> Array:
    table = _cells(data, dtype, length)
    if data.ndim == 1:
        return table.reshape(-1, length).take(cells, 0)
    table = table.reshape(len(data), -1, length)
    if cells.ndim == 1:
        return table.take(cells, 1)
    return table[np.arange(len(data))[:, None], cells]


def _scatter(data: Array, cells: Array, values: Array) -> None:
    table = _cells(data, values.dtype, 1)
    if values.shape[-1] > cells.shape[-1]:
        values = values[..., -1:]
    if data.ndim == 1:
        table[cells] = values[-1] if values.ndim > cells.ndim else values
    elif cells.ndim == 1:
        table[:, cells] = values
    else:
        table[np.arange(len(data))[:, None], cells] = values
