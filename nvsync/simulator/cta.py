"""A running CTA, its cluster, and the teams of warps that are scheduled as one."""

from __future__ import annotations

from bisect import bisect_right
from typing import TYPE_CHECKING, NamedTuple

from nvsync.simulator.instructions.barriers import ClusterBarrier, NamedBarrier
from nvsync.simulator.lanes import WARP, Array
from nvsync.simulator.memory import NEVER_SET, RESERVED, Buffer, extended, round_up

if TYPE_CHECKING:
    from nvsync.launches import Dim3
    from nvsync.simulator.flow import Op
    from nvsync.simulator.instructions.mbarriers import MBarrier
    from nvsync.simulator.machine import Machine
    from nvsync.simulator.meetings import Meeting
    from nvsync.simulator.strand import Obstacle, Strand


class Poll(NamedTuple):
    op: Op
    bits: int  # all who have polled there
    buffer: Buffer
    offsets: Array
    values: Array | None  # None for an mbarrier

    def __str__(self) -> str:
        place = self.buffer.place(int(self.offsets[0]))
        if self.values is None:
            return f"mbarrier {place}"
        others = " and others" if (self.offsets != self.offsets[0]).any() else ""
        return f"{place} (which holds {self.values[0]}){others}"


class Cluster:
    def __init__(self, index: int) -> None:
        self.index = index
        self.ctas: list[Cta] = []
        self.barrier = ClusterBarrier(self)


class Cta:
    def __init__(self, machine: Machine, cluster: Cluster, position: Dim3) -> None:
        self.machine: Machine = machine
        self.position: Dim3 = position
        self.cluster = cluster
        (x, y, z), (columns, rows, _) = position, machine.launch.grid
        self.index: int = x + columns * (y + rows * z)
        self.rank: int = len(cluster.ctas)
        self.width: int = round_up(machine.launch.threads, WARP)
        self.threads = self.alive = (1 << machine.launch.threads) - 1
        self.exits: list[tuple[int, Op, tuple[Op, ...]]] = []  # who, where, and their last store
        self.specials: dict[str, Array] = {}
        self.waiting: dict[Strand, Obstacle] = {}
        self.polls: dict[Op, Poll] = {}  # the last by each instruction, the newest last
        self.meetings: dict[object, Meeting] = {}
        self.split_laps: dict[Op, Array] = {}  # how often threads passed a latch in a split warp
        self.barriers: dict[int, NamedBarrier] = {}
        self.mbarriers: dict[tuple[Buffer, int], MBarrier] = {}
        self.local = Buffer("local memory", "local", 0, 0)
        self.local_bytes = 0  # of each thread
        self.shared: dict[int, Buffer] = {}

    def shared_near(self, offset: int) -> Buffer:
        """The shared variable that holds `offset`, or else the nearest."""
        program = self.machine.program
        starts, variables = program.shared_starts, program.shared_variables
        at = max(bisect_right(starts, offset) - 1, 0)
        if (
            at + 1 < len(starts)
            and starts[at + 1] - offset < offset - starts[at] - variables[at][1]
        ):
            at += 1
        if at not in self.shared:
            name, size = variables[at]
            self.shared[at] = Buffer(name, "shared", starts[at], size, self)
            if name == RESERVED.name:
                self.shared[at].unknown = None
        return self.shared[at]

    def note_poll(
        self, strand: Strand, buffer: Buffer, offsets: Array, values: Array | None
    ) -> None:
        strand.has_polled = True
        earlier = self.polls.pop(strand.op, None)
        bits = strand.lanes.bits | (earlier.bits if earlier else 0)
        self.polls[strand.op] = Poll(strand.op, bits, buffer, offsets, values)

    def reserve_local(self, size: int) -> None:
        if size > self.local_bytes:
            self.local_bytes = size
            local = self.local
            local.unknown = extended(local.reasons(), size * self.width, NEVER_SET)
            local.data = extended(local.data, size * self.width)

    def release(self) -> None:
        """Frees the memory of a CTA whose whole cluster has exited."""
        self.shared.clear()
        self.specials.clear()
        self.mbarriers.clear()
        self.polls.clear()
        self.local = Buffer("local memory", "local", 0, 0)


class Team:
    """Warps whose threads run as one strand wherever they meet."""

    __slots__ = ("cta", "queued", "ready", "spinning")

    def __init__(self, cta: Cta) -> None:
        self.cta = cta
        self.ready: list[Strand] = []
        self.spinning: list[Strand] = []
        self.queued = False

    def add(self, strand: Strand) -> None:
        self.ready.append(strand)
        if not self.queued:
            self.queued = True
            self.cta.machine.runnable.append(self)
