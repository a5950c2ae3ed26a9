"""What the simulator tells an observer: each access to memory and each synchronization."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

if TYPE_CHECKING:
    from nvsync.simulator.cta import Cta
    from nvsync.simulator.flow import Op
    from nvsync.simulator.instructions.barriers import ClusterBarrier, NamedBarrier
    from nvsync.simulator.instructions.mbarriers import MBarrier
    from nvsync.simulator.lanes import Array, Lanes
    from nvsync.simulator.memory import Buffer
    from nvsync.simulator.problems import Problem
    from nvsync.simulator.strand import Strand

Proxy: TypeAlias = Literal["generic", "async", "tensormap", "read-only"]
# The kinds of asynchronous operation that a thread commits in groups.
Queue: TypeAlias = Literal["cp.async", "cp.async.bulk", "wgmma"]
ProxyFence: TypeAlias = Literal[
    "async shared", "async global", "tensormap release", "tensormap acquire"
]


class Scope(IntEnum):
    """A weak operation has none. With one GPU and no host, `.sys` is `.gpu`."""

    WEAK = 0
    CTA = 1
    CLUSTER = 2
    GPU = 3


@dataclass(frozen=True)
class Mode:
    """How an instruction accesses or orders memory."""

    writes: bool = False
    scope: Scope = Scope.WEAK
    acquires: bool = False
    releases: bool = False
    observes: bool = True  # false for `red`, whose read can start no acquire
    proxy: Proxy = "generic"
    commutes: str = ""  # the operation, if nobody sees its result and its order does not matter
    element: int = 0  # the bytes that are atomic as one, if it is strong
    span: int = 1  # how many threads make the access as one, such as a warp's 32


class Footprint(NamedTuple):
    """`size` bytes at each offset. There is a thread for each offset, or one offset for all."""

    buffer: Buffer
    lanes: Lanes
    threads: Array
    offsets: Array
    size: int


class Observer:
    """Ignores everything. A strand's `op` is the instruction concerned."""

    def report(self, problem: Problem) -> None:
        """Something is wrong, but the threads can go on."""

    def depends_on_schedule(self, op: Op, why: str) -> None: ...

    def started(self, cta: Cta) -> None: ...

    def exited(self, strand: Strand) -> None: ...

    def retired(self, cta: Cta) -> None:
        """Its last thread has exited."""

    def spins(self, strand: Strand) -> None: ...

    def load(self, strand: Strand, at: Footprint, mode: Mode) -> Array | None:
        """May return the bytes of an older value, which the threads then read instead."""
        return None

    def store(
        self,
        strand: Strand,
        at: Footprint,
        mode: Mode,
        values: Sequence[Array],
        unknown: Array | None,
    ) -> None:
        """Comes before memory changes."""

    def update(self, strand: Strand, at: Footprint, mode: Mode, order: Array, wrote: Array) -> None:
        """Comes before an atomic changes memory. `order` and `wrote` index the threads of `at`."""

    def issue(
        self,
        strand: Strand,
        at: Footprint,
        mode: Mode,
        ends: Queue | Sequence[MBarrier],
        values: Sequence[Array] = (),
    ) -> None:
        """An asynchronous access begins. A group's wait ends it, or the barriers' present phase."""

    def commit(self, strand: Strand, queue: Queue) -> None: ...

    def wait_group(self, strand: Strand, queue: Queue, pending: int, reads_only: bool) -> None: ...

    def fence(self, strand: Strand, mode: Mode, sequential: bool) -> None: ...

    def proxy_fence(self, strand: Strand, kind: ProxyFence) -> None: ...

    def acquires_maps(self, buffer: Buffer, offsets: Array) -> None:
        """Which tensor maps the next proxy fence names."""

    def init_fence(self, strand: Strand) -> None: ...

    def converge(self, strand: Strand, groups: Sequence[int], orders_memory: bool) -> None:
        """The threads of each group have waited for each other."""

    def barrier_arrive(self, strand: Strand, barrier: NamedBarrier, waits: bool) -> None: ...

    def barrier_complete(self, barrier: NamedBarrier) -> None: ...

    def cluster_arrive(self, strand: Strand, barrier: ClusterBarrier, mode: Mode) -> None: ...

    def cluster_complete(self, barrier: ClusterBarrier) -> None: ...

    def cluster_pass(self, strand: Strand, barrier: ClusterBarrier) -> None: ...

    def blocks(self, strand: Strand, barrier: ClusterBarrier | MBarrier) -> None: ...

    def mbarrier_init(self, strand: Strand, lanes: Lanes, barrier: MBarrier) -> None: ...

    def mbarrier_inval(self, strand: Strand, lanes: Lanes, barrier: MBarrier) -> None: ...

    def mbarrier_arrive(
        self, strand: Strand, lanes: Lanes, barrier: MBarrier, mode: Mode, size: int
    ) -> None:
        """An arrival that first expects `size` bytes."""

    def mbarrier_bytes(self, strand: Strand, lanes: Lanes, barrier: MBarrier, size: int) -> None:
        """Bytes are expected, or if `size` is negative they have landed."""

    def mbarrier_track(
        self, strand: Strand, lanes: Lanes, barrier: MBarrier, counted: bool
    ) -> None:
        """The phase waits for the threads' earlier `cp.async`. `counted` is `.noinc`."""

    def copies_are_late(self, strand: Strand, barrier: MBarrier) -> bool:
        """Whether a test is to fail, as if the copies of the last phase were still under way."""
        return False

    def mbarrier_complete(self, barrier: MBarrier) -> None:
        """Comes before `barrier.phase` goes up."""

    def mbarrier_pass(
        self, strand: Strand, lanes: Lanes, barrier: MBarrier, mode: Mode, waited: bool
    ) -> None:
        """A test succeeded. `waited` says that the threads would not have gone on otherwise."""
