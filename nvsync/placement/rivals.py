"""An index that finds the few accesses which are worth comparing with a given one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

from nvsync.placement.conflicts import kinds_conflict, may_overlap
from nvsync.placement.footprints import Footprint
from nvsync.placement.memories import MemoryObject
from nvsync.placement.steps import ORDERED, AccessStep, PathStep

_BUCKET_BITS = 7
_MOST_BUCKETS = 64


class AccessIndex:
    """Gives each access a bit, so that a set of them is an integer. Those alike share theirs."""

    def __init__(self, steps: Sequence[PathStep]) -> None:
        self._by_bit: dict[int, AccessStep] = {}
        self._by_kind: dict[str, int] = defaultdict(int)
        self._by_memory: dict[MemoryObject, int] = defaultdict(int)
        self._by_bucket: dict[tuple[MemoryObject, int | None], int] = defaultdict(int)
        self._rivals: dict[int, int] = {}
        # What a handover or an exit does for an access depends on where that stands.
        is_each_apart = any(type(step) not in (PathStep, AccessStep) for step in steps)
        bits: dict[Hashable, int] = {}
        for access in (step for step in steps if isinstance(step, AccessStep)):
            key = (access.kind, access.footprints, access.by_warp, access.node.loop)
            access.bit = bits.setdefault(access if is_each_apart else key, 1 << len(bits))
            if access.bit not in self._by_bit:
                self._file(access)
        self._overlapping = [memory for memory in self._by_memory if not memory.is_apart]
        self.shared = sum(bit for bit, access in self._by_bit.items() if access.touches_shared)

    def _file(self, access: AccessStep) -> None:
        self._by_bit[access.bit] = access
        self._by_kind[access.kind] |= access.bit
        for footprint in access.footprints:
            self._by_memory[footprint.memory] |= access.bit
            for bucket in _buckets(footprint) or [None]:
                self._by_bucket[footprint.memory, bucket] |= access.bit

    def accesses(self, bits: int) -> Iterator[AccessStep]:
        """One for each bit, from the latest back."""
        while bits:
            bit = 1 << bits.bit_length() - 1
            yield self._by_bit[bit]
            bits ^= bit

    def rivals(self, access: AccessStep) -> int:
        """The bits of the accesses that may conflict with it."""
        if access.bit not in self._rivals:
            near = -1 if access.kind == ORDERED else self._by_kind.get(ORDERED, 0)
            for footprint in access.footprints:
                near |= self._near(footprint)
            kinds = self._by_kind.items()
            conflicting = sum(bits for kind, bits in kinds if kinds_conflict(kind, access.kind))
            self._rivals[access.bit] = near & conflicting
        return self._rivals[access.bit]

    def _near(self, footprint: Footprint) -> int:
        memory, near = footprint.memory, 0
        for other in self._overlapping if memory.is_apart else self._by_memory:
            if other is not memory and may_overlap(memory, other):
                near |= self._by_memory[other]
        if not (buckets := _buckets(footprint)):
            return near | self._by_memory[memory]
        for bucket in (*buckets, None):
            near |= self._by_bucket.get((memory, bucket), 0)
        return near


def _buckets(footprint: Footprint) -> range:
    """The stretches of 128 bytes that it may touch. Empty for one that is too wide to file."""
    if not (offset := footprint.offset):
        return range(0)
    first, last = offset.lo >> _BUCKET_BITS, offset.hi + footprint.size - 1 >> _BUCKET_BITS
    return range(first, last + 1) if last - first < _MOST_BUCKETS else range(0)
