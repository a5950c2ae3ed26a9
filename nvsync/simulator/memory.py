"""Buffers, and the addresses at which they lie.

A generic address is a region's number above bit 40. A shared address has the CTA's rank above
bit 24, as on the GPU. No region starts at a multiple of 2**32, so an address that is cut to
32 bits or used in the wrong state space hits nothing.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np

from nvsync.ptx.model import Variable
from nvsync.simulator.lanes import Array
from nvsync.simulator.problems import Fault

if TYPE_CHECKING:
    from nvsync.simulator.cta import Cta

Space: TypeAlias = Literal["global", "shared", "local", "const"]

REGION_SHIFT, RANK_SHIFT = 40, 24
SHARED_REGION, LOCAL_REGION, CODE_REGION, PARAMETER_REGION, WORKSPACE_REGION = range(1, 6)
FIRST_ARGUMENT_REGION, FIRST_VARIABLE_REGION = 16, 1 << 16
SHARED_WINDOW = SHARED_REGION << REGION_SHIFT | 0x8000_0000
LOCAL_WINDOW = LOCAL_REGION << REGION_SHIFT | 0xC000_0000
WIDEST_ACCESS = 32
MAX_GROWN_BYTES = 64 << 20
HALO_BYTES = 64 << 10  # before the pointer to a buffer that grows, which may point into an array
# Where cooperative groups keep the barriers of tiles that span warps. It starts as zeros.
RESERVED = Variable("reserved shared memory", "shared", "b8", 1024, 128, 0)
NEVER_WRITTEN, MBARRIER_STATE, NEVER_SET = 1, 2, 3  # the first reasons why a value is unknown


def region_base(region: int) -> int:
    return region << REGION_SHIFT | 0x4000_0000


class Buffer:
    """One variable or argument. `unknown` gives each byte's reason, once any has one."""

    __slots__ = ("base", "data", "grows", "name", "owner", "size", "space", "unknown")

    def __init__(
        self,
        name: str,
        space: Space,
        base: int,
        size: int,
        owner: Cta | None = None,
        grows: bool = False,
    ) -> None:
        self.name, self.space, self.base, self.size = name, space, base, size
        self.owner, self.grows = owner, grows
        self.data: Array = np.zeros(round_up(size, WIDEST_ACCESS), np.uint8)
        self.unknown: Array | None = None
        if space == "shared":
            self.unknown = np.full(len(self.data), NEVER_WRITTEN, np.uint8)

    @property
    def origin(self) -> int:
        """The offset that the kernel's pointer has."""
        return HALO_BYTES if self.grows else 0

    def place(self, offset: int, with_cta: bool = True) -> str:
        """Such as "tile+16 of CTA 1"."""
        offset -= self.origin
        name = f"{self.name}{offset:+}" if offset else self.name
        return f"{name} of CTA {self.owner.index}" if self.owner and with_cta else name

    def grow(self, start: int, end: int) -> None:
        """Makes room for the bytes from `start` up to `end`."""
        if start < 0 or end > MAX_GROWN_BYTES:
            raise Fault(
                "memory-limit",
                f"{self.place(start)} is too far out for a buffer that is not given",
                "give that argument as an array, and give every 64-bit integer argument",
            )
        self.size = round_up(max(end, 2 * self.size), WIDEST_ACCESS)
        self.data = extended(self.data, self.size)
        if self.unknown is not None:
            self.unknown = extended(self.unknown, self.size)

    def load(
        self, offsets: Array, dtype: np.dtype[Any], length: int = 1
    ) -> tuple[Array, Array | None]:
        """A row of `length` elements from each aligned offset, and their reasons if any."""
        size = dtype.itemsize * length
        rows = offsets >> size.bit_length() - 1
        values = self.data.view(dtype).reshape(-1, length).take(rows, 0)
        if self.unknown is not None:
            reasons = self.unknown.reshape(-1, size).take(rows, 0)
            if np.count_nonzero(reasons):
                return values, reasons.reshape(len(rows), length, -1).max(2)
        return values, None

    def store(
        self, offsets: Array, values: Sequence[Array], reasons: Sequence[Array | None]
    ) -> None:
        """Stores the elements of a vector. Where threads collide, the last one wins."""
        dtype = values[0].dtype
        cells = offsets >> dtype.itemsize.bit_length() - 1
        for at, (value, reason) in enumerate(zip(values, reasons, strict=True)):
            last = slice(-len(cells), None)
            self.data.view(dtype)[at:][cells] = value[last]
            if reason is not None:
                self.reasons().reshape(-1, dtype.itemsize)[at:][cells] = reason[last, None]
            elif self.unknown is not None:
                self.unknown.view(dtype)[at:][cells] = 0

    def read(self, where: slice | Array) -> tuple[Array, Array | int]:
        return self.data[where], 0 if self.unknown is None else self.unknown[where]

    def write(self, where: slice | Array, data: Array | int, reasons: Array | int = 0) -> None:
        self.data[where] = data
        if self.unknown is not None or np.count_nonzero(reasons):
            self.reasons()[where] = reasons

    def reasons(self) -> Array:
        if self.unknown is None:
            self.unknown = np.zeros(len(self.data), np.uint8)
        return self.unknown


def round_up(size: int, step: int) -> int:
    return -(-size // step) * step


def extended(array: Array, length: int, fill: object = 0) -> Array:
    longer = np.full(length, fill, array.dtype)
    longer[: len(array)] = array
    return longer
