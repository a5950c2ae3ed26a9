"""What the instructions have in common that each thread issues by itself, such as bulk copies."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from nvsync.ptx.flow import STOP, Op
from nvsync.ptx.model import Operand
from nvsync.simulator.addressing import in_rank, locate_one
from nvsync.simulator.dtypes import STORAGE
from nvsync.simulator.instructions.pairs import ctas_of
from nvsync.simulator.lanes import Lanes
from nvsync.simulator.mbarrier_state import MBarrier, mbarrier_at, usable
from nvsync.simulator.memory import RANK_SHIFT, Buffer
from nvsync.simulator.operands import Decoder, Reader
from nvsync.simulator.problems import Fault
from nvsync.simulator.state import Strand

BufferOffset: TypeAlias = tuple[Buffer, int]


class OneByOne:
    """An instruction that each thread issues by itself, and that may signal mbarriers."""

    def __init__(
        self, d: Decoder, barrier: Operand | None, multicast: Operand | None = None
    ) -> None:
        self.d, self.space = d, "shared::cluster" if d.space == "global" else d.space
        self._is_paired = d.opcode == "cp" and d.has("cta_group::2")
        self._barrier = barrier and d.address(barrier, self.space)
        self._multicast = multicast and d.known(multicast, STORAGE[2], "a multicast mask")

    def run(self, strand: Strand) -> Op | None:
        self.prepare(strand)
        threads = self.issuers(strand)
        signalled = [self._barriers(strand, thread) for thread in threads]
        if not usable(strand, [barrier for each in signalled for barrier in each]):
            return STOP
        for thread, barriers in zip(threads, signalled, strict=True):
            size = self.issue(strand, thread, barriers)
            for barrier in barriers:
                barrier.transact(strand, thread, -size, is_async=True)
        return None

    def prepare(self, strand: Strand) -> None:
        """Forks the cohort, if its clusters cannot issue it as one."""

    def issuers(self, strand: Strand) -> list[Lanes]:
        return strand.lanes.singly()

    def issue(self, strand: Strand, thread: Lanes, barriers: Sequence[MBarrier]) -> int:
        """Returns how many bytes each barrier is told of."""
        raise NotImplementedError

    def ranks(self, strand: Strand, thread: Lanes) -> list[int]:
        """Where a multicast goes."""
        if not self._multicast:
            return []
        mask = value_of(self._multicast, strand, thread)
        if not 0 < mask < 1 << len(strand.cta.cohort.ctas):
            message = f"the multicast mask {mask:#x} does not fit the cluster"
            raise Fault("bad-operand", message, bits=thread.bits)
        return [rank for rank in range(mask.bit_length()) if mask >> rank & 1]

    def shared_targets(
        self,
        strand: Strand,
        thread: Lanes,
        address: int,
        size: int,
        align: int,
        barriers: Sequence[MBarrier],
    ) -> list[BufferOffset]:
        """Where the data goes: into the CTA of each barrier."""
        addresses = [in_rank(address, rank) for rank in self.ranks(strand, thread)] or [address]
        found = [
            locate_one(strand.cta, self.space, each, size, align, thread.bits) for each in addresses
        ]
        for (buffer, offset), barrier in zip(found, barriers, strict=True):
            if buffer.region.rank not in (barrier.cta.rank, barrier.cta.rank ^ self._is_paired):
                place = strand.cta.cohort.roster.place(buffer.region, offset)
                message = f"the data goes to {place}, but signals {barrier.name}"
                cure = "map both addresses to the same CTA"
                raise Fault("wrong-space", message, cure, bits=thread.bits)
        return found

    def _barriers(self, strand: Strand, thread: Lanes) -> list[MBarrier]:
        if not self._barrier:
            return []
        address = value_of(self._barrier, strand, thread)
        ranks, space = self.ranks(strand, thread), self.space
        if self._is_paired:  # each signals that CTA of its pair which has the barrier's parity
            ctas_of(self.d, strand)
            ranks, space = [x & ~1 | address >> RANK_SHIFT & 1 for x in ranks], "shared::cluster"
        addresses = [in_rank(address, rank) for rank in ranks] or [address]
        return [mbarrier_at(strand, thread, space, each) for each in addresses]


def value_of(read: Reader, strand: Strand, thread: Lanes) -> int:
    return int(thread.take(read(strand))[0])
