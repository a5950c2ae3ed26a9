"""The memory that a process's GPUs can reach, and how the part that is the host's is shared."""

from __future__ import annotations

import contextlib
import mmap
import os
from bisect import bisect_right, insort
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from nvsync.hosts.cuda.wire import Wire
from nvsync.simulator.lanes import Array
from nvsync.simulator.memory import Buffer, round_up

MemoryKind = Literal["device", "variable", "managed", "pinned", "registered"]

_SLAB_BYTES = 4 << 30  # of addresses: only the pages that are used take memory


@dataclass(eq=False)
class Allocation:
    buffer: Buffer
    data: Array
    kind: MemoryKind
    device: int  # that was current when it was made
    flags: int = 0
    is_from_pool: bool = False
    seen: Array | None = None  # what the program's own copy holds, if it is registered

    @property
    def is_on_device(self) -> bool:
        return self.kind in ("device", "variable")


@dataclass
class _Slab:
    """A file that both processes map."""

    pages: mmap.mmap
    base: int  # in the program
    used: int = 0


class Heap:
    def __init__(self) -> None:
        self.made = 0  # how many have been named
        self.used = Counter[int]()  # the bytes on each device
        self.of_host: set[Allocation] = set()
        self._at: dict[int, Allocation] = {}
        self._bases: list[int] = []
        self._registered: set[Allocation] = set()
        self._slabs: list[_Slab] = []

    def __iter__(self) -> Iterator[Allocation]:
        return iter([*self._at.values()])

    def add(self, allocation: Allocation) -> None:
        self._at[allocation.buffer.base] = allocation
        insort(self._bases, allocation.buffer.base)
        if allocation.is_on_device:
            self.used[allocation.device] += len(allocation.data)
        else:
            self.of_host.add(allocation)
        if allocation.kind == "registered":
            self._registered.add(allocation)

    def remove(self, allocation: Allocation) -> None:
        base = allocation.buffer.base
        del self._at[base], self._bases[bisect_right(self._bases, base) - 1]
        self.used[allocation.device] -= len(allocation.data) * allocation.is_on_device
        self.of_host.discard(allocation)
        self._registered.discard(allocation)
        for slab in self._slabs:
            if slab.base <= base < slab.base + len(slab.pages) and len(allocation.data):
                with contextlib.suppress(OSError):
                    slab.pages.madvise(mmap.MADV_REMOVE, base - slab.base, len(allocation.data))

    def starting_at(self, address: int) -> Allocation | None:
        return self._at.get(address)

    def holding(self, address: int, size: int = 1) -> Allocation | None:
        """One that holds any of these bytes."""
        for last in (address, address + max(size, 1) - 1):
            if at := bisect_right(self._bases, last):
                found = self._at[self._bases[at - 1]]
                if address < found.buffer.base + len(found.data):
                    return found
        return None

    def is_shared(self, address: int) -> bool:
        return any(slab.base <= address < slab.base + slab.used for slab in self._slabs)

    def shared_bytes(self, wire: Wire, size: int) -> tuple[Array, int]:
        """New bytes, and their address in the program. No address is given out twice."""
        room = round_up(size, mmap.PAGESIZE) + mmap.PAGESIZE
        if not self._slabs or self._slabs[-1].used + room > len(self._slabs[-1].pages):
            self._slabs.append(_new_slab(wire, max(room, _SLAB_BYTES)))
        slab = self._slabs[-1]
        start, slab.used = slab.used, slab.used + room
        return np.frombuffer(slab.pages, np.uint8, size, start), slab.base + start

    def pull(self, wire: Wire) -> None:
        """Registered memory was mapped before we met it, so we keep a copy in step."""
        for each in self._registered:
            theirs = np.frombuffer(wire.read(each.buffer.base, len(each.data)), np.uint8)
            np.copyto(each.data, theirs, where=each.seen is None or theirs != each.seen)
            each.seen = theirs

    def push(self, wire: Wire) -> None:
        for each in self._registered:
            if each.seen is not None and len(changed := np.flatnonzero(each.data != each.seen)):
                span = slice(changed[0], changed[-1] + 1)
                each.seen[span] = each.data[span]
                wire.write(each.buffer.base + int(changed[0]), each.data[span].data)


def _new_slab(wire: Wire, size: int) -> _Slab:
    with os.fdopen(os.memfd_create("nvsync"), "r+b") as file:
        try:
            file.truncate(size)
            pages = mmap.mmap(file.fileno(), size)
        except OSError:
            raise MemoryError from None
        if not (base := wire.map(file.fileno(), size)):
            raise MemoryError
        return _Slab(pages, base)
