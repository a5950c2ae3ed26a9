"""What happens in a run, as records that never change: each access and each synchronization."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

from nvsync.ptx.effects import Engine, Mode, Scope
from nvsync.ptx.flow import Op
from nvsync.simulator.lanes import Array, Lanes
from nvsync.simulator.memory import Region
from nvsync.simulator.problems import Party, Problem
from nvsync.simulator.tasks import Task

Listener: TypeAlias = Callable[[Any], None]
Bridge: TypeAlias = Literal[
    "async shared", "async shared::cluster", "async global", "map release", "map acquire", "init"
]
CLUSTER_BARRIER = "cluster barrier"
PROMISED = -1  # in place of how far back a read goes: it reads a write that is yet to come


@dataclass(frozen=True, eq=False)
class Roster:
    """Who is in a cohort: a cluster for each row. An event stands for the same in each of them."""

    task: Task
    clusters: Array
    ctas: Sequence[Array]  # for each rank, the linear index of that CTA in each row

    def place(self, region: Region, offset: int) -> str:
        return region.place(offset, None if region.rank is None else int(self.ctas[region.rank][0]))


class Actor(NamedTuple):
    """Some threads of the CTA of one rank, at one instruction."""

    op: Op
    calls: tuple[Op, ...]
    roster: Roster
    rank: int
    lanes: Lanes

    def party(self, role: str, bits: int = -1, roster: Roster | None = None) -> Party:
        """`roster` names the part of its cohort that is meant, if that has been forked since."""
        ctas = (roster or self.roster).ctas[self.rank].tolist()
        threads = dict.fromkeys(ctas, self.lanes.bits & bits)
        return Party(self.op, role, threads, self.roster.task.number, self.calls)


class MBarrierRef(NamedTuple):
    """Where an mbarrier is, and its phase at the time."""

    region: Region
    offset: int
    phase: int

    def name(self, roster: Roster) -> str:
        return f"mbarrier {roster.place(self.region, self.offset)}"


class Access(NamedTuple):
    """`size` bytes at each offset: one for each of `threads`, or one for all.

    Only offsets into global memory can have rows.
    """

    actor: Actor
    region: Region
    extent: int  # the region's size
    offsets: Array
    size: int
    mode: Mode
    values: Sequence[Array] = ()  # the elements that it writes
    unknown: Array | None = None  # their reasons
    found: Sequence[Array] = ()  # the elements that a strong access finds in memory
    turns: Array | None = None  # in which order the threads of a strong write go
    wrote: Array | None = None  # which of them did, if a compare-and-swap failed
    back: Sequence[int] = ()  # for each element, how many writes before the last it comes
    ends: Engine | Sequence[MBarrierRef] | None = None  # what completes it, if it is asynchronous
    threads: Array | None = None  # if not the actor's in order
    row: int | None = None  # if it is that of one cluster alone


class TaskStart(NamedTuple):
    task: Task


class TaskEnd(NamedTuple):
    task: Task


class Start(NamedTuple):
    roster: Roster


class Fork(NamedTuple):
    roster: Roster
    parts: Sequence[Roster]


class Exit(NamedTuple):
    actor: Actor


class End(NamedTuple):
    """The last thread of a cohort has exited."""

    roster: Roster


class Note(NamedTuple):
    """Something is wrong, but the threads can go on."""

    problem: Problem


class Timing(NamedTuple):
    """What this instruction does depends on the schedule."""

    op: Op
    why: str


class WaitStart(NamedTuple):
    """Threads begin to wait at the cluster barrier or an mbarrier, or with neither to spin."""

    actor: Actor
    name: str = ""
    phase: int | None = None


class Commit(NamedTuple):
    actor: Actor
    engine: Engine


class GroupWait(NamedTuple):
    """Each thread waits for all but its `pending` newest groups."""

    actor: Actor
    engine: Engine
    pending: int
    reads_only: bool


class Fence(NamedTuple):
    actor: Actor
    mode: Mode
    sequential: bool = False
    shared_only: bool = False  # it is restricted to shared memory


class ProxyFence(NamedTuple):
    actor: Actor
    bridge: Bridge
    maps: Sequence[tuple[Region, int]] = ()  # that an acquire names
    scope: Scope = Scope.SYS  # of a map's release


class Convergence(NamedTuple):
    """The threads of each group have waited for each other."""

    actor: Actor
    groups: Sequence[int]
    kind: Literal["barrier", "exchange", "warp", "warpgroup"]


class BarrierArrival(NamedTuple):
    actor: Actor
    number: int
    phase: int
    waits: bool


class BarrierEnd(NamedTuple):
    roster: Roster
    rank: int
    number: int
    waiting: int


class ClusterArrival(NamedTuple):
    actor: Actor
    mode: Mode
    phase: int


class ClusterEnd(NamedTuple):
    roster: Roster


class ClusterPass(NamedTuple):
    actor: Actor
    phase: int


class MBarrierInit(NamedTuple):
    actor: Actor
    mbarrier: MBarrierRef
    extent: int  # the size of its region
    repeats: bool  # an init with the same count, with no use since


class MBarrierInval(NamedTuple):
    actor: Actor
    mbarrier: MBarrierRef


class MBarrierArrival(NamedTuple):
    actor: Actor
    mbarrier: MBarrierRef
    mode: Mode
    size: int  # the bytes that it first expects
    may_complete: bool = True


class MBarrierBytes(NamedTuple):
    """Bytes are expected, or if `size` is negative they have landed."""

    actor: Actor
    mbarrier: MBarrierRef
    size: int
    is_async: bool


class MBarrierTrack(NamedTuple):
    """The phase waits for all that the threads have given an engine. `counted` is `.noinc`."""

    actor: Actor
    mbarrier: MBarrierRef
    engine: Engine
    counted: bool


class MBarrierEnd(NamedTuple):
    roster: Roster
    mbarrier: MBarrierRef


class MBarrierPass(NamedTuple):
    """A test succeeded. `waited` says that the threads would not have gone on otherwise."""

    actor: Actor
    mbarrier: MBarrierRef
    mode: Mode
    waited: bool


class TensorCells(NamedTuple):
    """Cells of the tensor memory of one CTA, as sets of lanes and of columns."""

    rank: int
    lanes: int
    columns: int
    writes: bool
    operand: str = ""  # of a product


class TensorAccess(NamedTuple):
    """One tcgen05 operation, by a warp or a thread. Products of one `chain` stay in order."""

    actor: Actor
    kind: str
    footprints: Sequence[TensorCells]
    chain: Hashable = None


class TensorOrder(NamedTuple):
    """A wait or a fence of tcgen05, by its name."""

    actor: Actor
    kind: str


class RegisterChange(NamedTuple):
    """A `setmaxnreg` has been served. `spare` is what the pool then has, in registers of a warp."""

    actor: Actor
    registers: int
    grows: bool
    spare: int


class Trigger(NamedTuple):
    """A CTA's first `griddepcontrol.launch_dependents`."""

    actor: Actor


class PrimaryEnded(NamedTuple):
    """Threads have passed `griddepcontrol.wait`."""

    actor: Actor
