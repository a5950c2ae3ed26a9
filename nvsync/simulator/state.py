"""The state of a run, from all its devices down to one thread's registers.

Clusters that have done the same so far are a *cohort*, and run as one: each has a row in the
registers and in shared memory, and all else is kept once. The threads of a CTA that stand at the
same instruction are a *strand*, and execute it together.

In a run with *twins* a cohort is one cluster, and its rows hold other inputs instead. The first
row has the real ones, and decides every branch and address.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from nvsync.ptx.flow import STOP, Op
from nvsync.simulator import memory
from nvsync.simulator.events import Actor, Listener, Note, Roster, Timing
from nvsync.simulator.forking import Asymmetry, Forked, alike
from nvsync.simulator.lanes import Array, Lanes, lanes_of
from nvsync.simulator.memory import Buffer, Memory, Region, extended
from nvsync.simulator.problems import Fault, Party, Problem
from nvsync.simulator.schedule import Schedule
from nvsync.simulator.tasks import Grid
from nvsync.simulator.unknowns import KNOWN, LOCAL_NEVER_WRITTEN, NEVER_SET, SHARED_NEVER_WRITTEN

_Part = TypeVar("_Part")

_UNSET = np.array([NEVER_SET], np.uint8)
_LOCAL, _PARAMETERS = Region("local memory", "local"), Region("the kernel's parameters", "param")


class Obstacle(Forked):
    """Something that threads wait for."""

    def settle(self, cta: Cta) -> None:
        """Threads have exited, which may be all that it waits for."""

    def explain(self, waiting: list[Strand]) -> Problem | None:
        """Why these threads will wait for ever."""


class World:
    """What all the threads of a run share."""

    def __init__(
        self,
        memory: Memory,
        schedule: Schedule,
        listener: Listener | None,
        decode: Callable[[Strand], Op | None],
    ) -> None:
        self.memory, self.schedule = memory, schedule
        self.decode = decode  # runs an instruction for the first time
        self.emit: Listener = listener or (lambda event: None)
        self.listens = False  # whether any thread can learn from another through memory
        self.runnable: deque[Cta] = deque()
        self.problems: list[Problem] = []  # those that stopped threads
        self.output: list[tuple[bytes, bool]] = []  # printed, and whether to stderr
        self.changes = 0  # to memory or to an mbarrier; a spin can end only after one
        self.time, self.time_was_read = 1 << 20, False
        # The sleeps of those who have stepped aside, in the order of their claim to run again.
        self.paused: deque[Any] = deque()  # in a long loop of work
        self.stirred: deque[deque[Any]] = deque()  # what they poll has been written
        self.beside: deque[Any] = deque()  # the rest of their warps wait for them
        self.held: deque[Any] = deque()  # by the schedule
        self.restless: deque[Any] = deque()  # their next lap may differ from their last


class GridProgress:
    """How far a grid has come."""

    def __init__(self, grid: Grid, world: World) -> None:
        self.grid = grid
        self.unstarted = range(grid.clusters)
        if world.schedule.reverses and not grid.resident:  # or else it starts in order
            self.unstarted = self.unstarted[::-1]
        self.cohorts: dict[Cohort, None] = {}
        self.running = 0  # clusters
        self.untriggered = grid.clusters * grid.ranks  # CTAs that hold a dependent grid back
        self.awaits_primary = False
        self.parameters = Buffer(_PARAMETERS, memory.FIRST_PARAMETER, grid.parameters)
        self.parameters.unknown = grid.unknown
        if world.memory.twins:
            self.parameters.make_twins(world.memory.twins)
            # A twin that moved every buffer would mark every load.
            for at in range(0, len(grid.parameters) - 7, 8):
                if world.memory.holds(int(grid.parameters[at : at + 8].view("u8")[0])):
                    self.parameters.data[:, at : at + 8] = grid.parameters[at : at + 8]

    def claim(self, count: int) -> Array:
        taken, self.unstarted = self.unstarted[:count], self.unstarted[count:]
        return np.arange(taken.start, taken.stop, taken.step)


class Cohort(Forked):
    def __init__(self, world: World, progress: GridProgress, clusters: Array) -> None:
        self.world, self.progress, self.grid = world, progress, progress.grid
        self.enrol(clusters)
        self.ctas = [Cta(self, rank) for rank in range(self.grid.ranks)]
        self.barrier: Obstacle | None = None

    def enrol(self, clusters: Array) -> None:
        grid = self.grid
        ctas = [grid.indices(clusters, rank) for rank in range(grid.ranks)]
        self.roster, self.is_single = Roster(grid, clusters, ctas), len(clusters) == 1
        twins = self.world.memory.twins
        self.rows = twins.rows if twins else len(clusters)

    def dissolve(self) -> None:
        """For what clusters cannot do as one, such as talking to each other."""
        if not self.is_single:
            raise Asymmetry([*range(self.rows)])

    @property
    def row_axis(self) -> tuple[int, ...]:
        """The start of the shape of an array with a row for each. One row needs no axis."""
        return (self.rows,) if self.rows > 1 else ()

    def filled(self, size: int, value: int) -> Array:
        return np.full((*self.row_axis, size), value, np.uint8)


class Cta(Forked):
    """The CTA of one rank, in each cluster of a cohort."""

    def __init__(self, cohort: Cohort, rank: int) -> None:
        self.cohort, self.rank, self.world = cohort, rank, cohort.world
        self.program, self.width = cohort.grid.program, cohort.grid.width
        self.threads = self.alive = (1 << cohort.grid.threads) - 1
        self.ready: list[Strand] = []
        self.is_queued = self.has_triggered = False
        self.waiting: dict[Strand, Obstacle] = {}
        self.obstacles: dict[object, Obstacle] = {}  # such as meetings and named barriers
        self.mbarriers: dict[tuple[Region, int], Any] = {}
        self.exits: list[tuple[Actor, tuple[Op, ...]]] = []  # with the path of their last store
        self.parted = 0  # in each warp, one side of the last branch that split it, until it meets
        self.changes = 0
        self.specials: dict[str, Array] = {}
        self.split_laps: dict[Op, Array] = {}  # how often threads passed a latch in a split warp
        self.has_seen_cancel_fail = False
        self._parts: dict[object, Any] = {}
        self.shared: dict[int, Buffer] = {}
        self.local = Buffer(_LOCAL, 0, cohort.filled(0, 0))
        self.local_bytes = 0  # of each thread

    def add(self, strand: Strand) -> None:
        self.ready.append(strand)
        if not self.is_queued:
            self.is_queued = True
            self.world.runnable.append(self)

    def part(self, kind: Callable[[Cta], _Part]) -> _Part:
        """State that few kernels need, such as tensor memory. It is made at its first use."""
        if kind not in self._parts:
            self._parts[kind] = kind(self)
        found: _Part = self._parts[kind]
        return found

    def free(self) -> None:
        """After its end. It is part of a cycle, which would keep its arrays for long."""
        self.shared, self.mbarriers, self.specials, self._parts = {}, {}, {}, {}
        del self.local

    def note_change(self) -> None:
        self.changes += 1
        self.world.changes += 1

    def trigger(self) -> None:
        """Lets a dependent grid start, as far as this CTA is concerned."""
        if not self.has_triggered:
            self.has_triggered = True
            self.cohort.progress.untriggered -= len(self.cohort.roster.clusters)

    def shared_near(self, offset: int) -> Buffer:
        variable = self.program.shared_near(offset)
        if variable.start not in self.shared:
            region = self.program.region(variable, self.rank)
            data = self.cohort.filled(memory.round_up(variable.size, memory.WIDEST_ACCESS), 0)
            buffer = self.shared[variable.start] = Buffer(region, variable.start, data)
            buffer.size = variable.size
            if variable.name != memory.RESERVED.name:
                buffer.unknown = np.full_like(data, SHARED_NEVER_WRITTEN)
        return self.shared[variable.start]

    def reserve_local(self, size: int) -> None:
        if size > self.local_bytes:
            self.local_bytes, local = size, self.local
            local.unknown = extended(local.reasons(), size * self.width, LOCAL_NEVER_WRITTEN)
            local.data = extended(local.data, size * self.width)

    def party(self, actor: Actor, role: str, bits: int = -1) -> Party:
        return actor.party(role, bits, self.cohort.roster)

    def departed(self, among: int = -1) -> list[Party]:
        actors = (actor for actor, _ in self.exits if actor.lanes.bits & among)
        return [self.party(actor, "already exited", among) for actor in actors]


@dataclass(eq=False)
class Frame(Forked):
    """A caller's state."""

    call: Op
    registers: list[Array]
    unknown: dict[int, Array]
    stack: int


class Poll(NamedTuple):
    """A look at what others can change: memory, an mbarrier, or with no buffer the time."""

    op: Op
    buffer: Buffer | None = None
    offsets: Array = KNOWN
    values: Array | None = None  # None for an mbarrier


class Strand(Forked):
    """Its registers are its own and mean nothing in other threads, so no write needs a mask."""

    def __init__(self, cta: Cta, lanes: Lanes, op: Op) -> None:
        self.cta, self.lanes, self.op = cta, lanes, op
        self.registers = cta.program.registers(op.routine).copy()
        self.unknown = unset_registers(op)
        self.frames: tuple[Frame, ...] = ()
        self.calls: tuple[Op, ...] = ()
        self.stack = 0  # where its function's local memory starts
        self.laps = 0  # of loops
        self.polls: dict[Op, Poll] = {}  # the last by each instruction
        self.last_laps: dict[Op, tuple[object, object]] = {}  # what each polled, and left behind
        self.wrote: tuple[Op, ...] = ()  # the path of its last store, unless a lap ago
        self.writers = 0  # the lanes that made it; others may have joined since
        self.is_admitted = False  # to the instruction that the schedule defers

    @property
    def path(self) -> tuple[Op, ...]:
        """The calls that it is in, and its instruction."""
        return (*self.calls, self.op)

    def actor(self, lanes: Lanes | None = None) -> Actor:
        cta = self.cta
        return Actor(self.op, self.calls, cta.cohort.roster, cta.rank, lanes or self.lanes)

    def party(self, role: str, bits: int = -1) -> Party:
        return self.actor().party(role, bits)

    def warn(self, code: str, message: str, cure: str | None, role: str, bits: int = -1) -> None:
        """Reports a problem that does not stop it."""
        self.cta.world.emit(Note(Problem(code, message, cure, [self.party(role, bits)])))

    def depends_on_timing(self, why: str) -> None:
        self.cta.world.emit(Timing(self.op, why))

    def fail(self, fault: Fault) -> None:
        """Stops it for good."""
        fault.problem.parties.insert(0, self.party("stopped here", fault.bits))
        self.cta.world.problems.append(fault.problem)

    def alike(self, register: Array) -> Array:
        """A register that decides what happens, without rows. Twins follow the first."""
        if register.ndim == 1:
            return register
        return register[0] if self.cta.cohort.is_single else alike(self.lanes, register)

    def poll(self, poll: Poll) -> None:
        self.polls = {**self.polls, poll.op: poll}

    def copy(self) -> Strand:
        other = Strand.__new__(Strand)
        other.__dict__ = self.__dict__.copy()
        other.registers, other.unknown = self.registers.copy(), self.unknown.copy()
        return other

    def split(self, bits: int) -> Strand:
        """Moves the threads in `bits` to a new strand. If they are all, returns this one."""
        if not self.lanes.bits & ~bits:
            return self
        other = self.copy()
        other.lanes, self.lanes = self.lanes.only(bits), self.lanes.only(~bits)
        return other

    def absorb(self, other: Strand) -> None:
        """Takes in the threads of a strand with the same path."""
        mine = self.lanes.mask
        live = self.op.routine.live(self.op)
        blend(mine, live, self.registers, self.unknown, other.registers, other.unknown)
        if self.frames is not other.frames:
            self.frames = tuple(_blended_frames(mine, self.frames, other.frames))
        self.writers = sum(each.writers & each.lanes.bits for each in (self, other) if each.wrote)
        self.lanes = lanes_of(self.lanes.bits | other.lanes.bits, self.lanes.width)
        if other.polls is not self.polls:
            self.polls = self.polls | other.polls
        self.laps, self.wrote = max(self.laps, other.laps), self.wrote or other.wrote

    def note_store(self) -> None:
        self.wrote, self.writers = self.path, self.lanes.bits

    def go(self, op: Op) -> Op:
        """Queues it to run from `op`."""
        self.op = op
        self.cta.add(self)
        return STOP

    def wait(self, obstacle: Obstacle) -> Op:
        self.cta.waiting[self] = obstacle
        return STOP

    def resume(self, op: Op | None = None) -> Op:
        self.cta.waiting.pop(self, None)
        return self.go(op or self.op.next)


def unset_registers(entry: Op) -> dict[int, Array]:
    """The reasons of the registers that a function may read before it writes them."""
    return dict.fromkeys(entry.routine.live(entry), _UNSET)


def blend(
    mask: Array,
    slots: Iterable[int],
    registers: list[Array],
    unknown: dict[int, Array],
    other_registers: list[Array] | dict[int, Array],
    other_unknown: dict[int, Array],
) -> None:
    """Gives the threads outside `mask` the other values, in some slots."""
    for slot in slots:
        registers[slot] = choose(mask, registers[slot], other_registers[slot])
        if slot in unknown or slot in other_unknown:
            unknown[slot] = choose(mask, unknown.get(slot, KNOWN), other_unknown.get(slot, KNOWN))


def choose(mask: Array, first: Array, second: Array) -> Array:
    if first is second or (first.size == second.size == 1 and first.tobytes() == second.tobytes()):
        return first
    return np.where(mask, first, second)


def _blended_frames(mask: Array, own: Iterable[Frame], others: Iterable[Frame]) -> Iterator[Frame]:
    for first, second in zip(own, others, strict=True):
        both = Frame(first.call, first.registers.copy(), first.unknown.copy(), first.stack)
        live = first.call.routine.live(first.call.next)
        blend(mask, live, both.registers, both.unknown, second.registers, second.unknown)
        yield both
