"""Runs a launch under one schedule: starts CTAs, picks who runs, and notices when nobody can."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import product
from math import inf, prod
from time import monotonic

import numpy as np

from nvsync.errors import InputError, Location
from nvsync.launches import Dim3, LaunchShape
from nvsync.ptx.model import Variable
from nvsync.simulator import memory
from nvsync.simulator.arguments import Arguments
from nvsync.simulator.cta import Cluster, Cta, Team
from nvsync.simulator.events import Observer
from nvsync.simulator.flow import NO_LIMIT, STOP, Op
from nvsync.simulator.lanes import WARP, WARPGROUP, lanes_of
from nvsync.simulator.memory import Buffer
from nvsync.simulator.problems import Fault, Problem
from nvsync.simulator.program import Program, plain_name
from nvsync.simulator.schedule import Schedule
from nvsync.simulator.stalls import Stalls
from nvsync.simulator.strand import Strand

_WORKSPACE_BYTES = 64


@dataclass(frozen=True)
class Launch:
    program: Program
    shape: LaunchShape
    arguments: Arguments
    resident: int | None
    max_steps: int
    deadline: float = inf
    progress: Callable[[int, int], None] | None = None

    @property
    def grid(self) -> Dim3:
        return self.shape.grid

    @property
    def block(self) -> Dim3:
        return self.shape.block

    @property
    def cluster(self) -> Dim3:
        return self.shape.cluster or (1, 1, 1)

    @property
    def threads(self) -> int:
        return prod(self.shape.block)

    @property
    def clusters(self) -> int:
        return prod(self.grid) // prod(self.cluster)

    def first_cta(self, cluster: int) -> Dim3:
        (columns, rows, _), (x, y, z) = self.grid, self.cluster
        rest, column = divmod(cluster, columns // x)
        layer, row = divmod(rest, rows // y)
        return column * x, row * y, layer * z


class Machine:
    def __init__(self, launch: Launch, observer: Observer, schedule: Schedule) -> None:
        self.launch: Launch = launch
        self.program: Program = launch.program
        self.observer, self.schedule = observer, schedule
        self.runnable: deque[Team] = deque()
        self.running: dict[int, Cluster] = {}
        self.steps = 0
        self.changes = 0  # to memory or to an mbarrier; a spin can end only after one
        self.stalls = Stalls(self)
        self.problems: list[Problem] = []  # those that stopped threads
        self.unstarted = launch.clusters
        # A GPU that cannot hold the whole grid starts it in order.
        order = Schedule() if launch.resident else schedule
        self._clusters: Iterator[int] = order.clusters(launch.clusters)
        self._yields = False
        self.buffers = launch.arguments.buffers()

    def run(self, *, stop_at_fault: bool) -> list[Problem]:
        """Runs until nobody can. Returns what kept threads from their end."""
        with np.errstate(all="ignore"):
            while not (stop_at_fault and self.problems):
                if self.steps > self.launch.max_steps and (self.running or self.unstarted):
                    return [*self.problems, self.stalls.out_of_steps()]
                if self.launch.progress:
                    self.launch.progress(self.steps, self.schedule.number + 1)
                if monotonic() > self.launch.deadline:
                    late = replace(self.stalls.out_of_steps(), code="time-limit")
                    late.message = "the kernel has not ended within the timeout"
                    late.cure = "give smaller inputs, or raise the timeout"
                    return [*self.problems, late]
                if self._has_room() and (not self.runnable or self.schedule.flips()):
                    self._start(self.claim_cluster())
                elif self.runnable:
                    self.runnable.rotate(-self.schedule.pick(len(self.runnable)))
                    self._run_team(self.runnable.popleft())
                elif not self.stalls.wake():
                    break
        return self.stalls.verdict(self.problems)

    def claim_cluster(self) -> int:
        self.unstarted -= 1
        return next(self._clusters)

    def buffer(self, region: int) -> Buffer | None:
        if region not in self.buffers:
            base, at = memory.region_base(region), region - memory.FIRST_VARIABLE_REGION
            if region == memory.WORKSPACE_REGION:
                self.buffers[region] = Buffer(
                    "the driver's workspace", "global", base, _WORKSPACE_BYTES
                )
            elif 0 <= at < len(self.program.variables):
                self.buffers[region] = self._initialised(base, *self.program.variables[at])
        return self.buffers.get(region)

    def pause(self, strand: Strand) -> Op | None:
        """A point after which a random schedule may let other warps run."""
        if not self.schedule.flips():
            return None
        self._yields = True
        return strand.go(strand.op.next)

    def retire(self, cta: Cta) -> None:
        self.observer.retired(cta)
        if not any(each.alive for each in cta.cluster.ctas):
            for each in self.running.pop(cta.cluster.index).ctas:
                each.release()

    def fail(self, strand: Strand, fault: Fault) -> None:
        """Stops a strand for good."""
        self.stalls.note_fault(fault)
        fault.problem.parties.insert(0, strand.party("stopped here", fault.bits))
        self.problems.append(fault.problem)

    def _initialised(self, base: int, variable: Variable, file: str) -> Buffer:
        buffer = Buffer(
            plain_name(variable.name),
            "const" if variable.space == "const" else "global",
            base,
            variable.size,
        )
        buffer.data[: len(variable.data)] = np.frombuffer(variable.data, np.uint8)
        for item in variable.relocations:
            address = self.program.address(*self.program.lookup(item.symbol.name, file))
            held = (address + item.symbol.offset >> item.shift) % 256**item.size
            buffer.data[item.offset :][: item.size] = list(held.to_bytes(item.size, "little"))
        return buffer

    def _has_room(self) -> bool:
        resident, size = self.launch.resident, prod(self.launch.cluster)
        return self.unstarted > 0 and (not resident or (len(self.running) + 1) * size <= resident)

    def _start(self, index: int) -> None:
        cluster = self.running[index] = Cluster(index)
        left, top, front = self.launch.first_cta(index)
        for z, y, x in product(*map(range, reversed(self.launch.cluster))):
            cluster.ctas.append(Cta(self, cluster, (left + x, top + y, front + z)))
        entry = self.program.entry
        span = WARPGROUP if self.schedule.number and self.program.uses_warpgroups else WARP
        for cta in cluster.ctas[:: -1 if self.schedule.number == 1 else 1]:
            cta.reserve_local(self.program.frame(entry)[1])
            self.observer.started(cta)
            for bits in self.schedule.teams(cta.threads, span):
                Strand(Team(cta), lanes_of(bits, cta.width), entry.entry).go(entry.entry)

    def _run_team(self, team: Team) -> None:
        self._yields = False
        while team.ready and not self._yields and self.steps <= self.launch.max_steps:
            strand, limit = (
                (team.ready.pop(), NO_LIMIT) if len(team.ready) == 1 else _hindmost(team)
            )
            op, steps = strand.op, 0
            try:
                while op.rank < limit:
                    strand.op = op
                    steps += 1
                    op = op.run(strand) or op.next
                if op is not STOP:
                    strand.go(op)
            except Fault as fault:
                self.fail(strand, fault)
            except (ValueError, TypeError, LookupError) as error:
                raise _malformed(strand.op) from error
            self.steps += steps
        team.queued = bool(team.ready)
        if team.ready:
            self.runnable.append(team)


def _malformed(op: Op) -> InputError:
    """No assembler has judged PTX that is given as such, so its faults show only now."""
    return InputError(
        f"{op.instruction.mnemonic} cannot have these types and operands",
        location=Location(op.routine.file, op.instruction.line),
        cure="nvsync.compile shows what the assembler says",
    )


def _hindmost(team: Team) -> tuple[Strand, int]:
    """Takes the strands that lag furthest behind, as one, with the rank at which others wait."""
    places = [([op.rank for op in strand.path], strand) for strand in team.ready]
    places.sort(key=lambda place: place[0])
    place, strand = places[0]
    joined = 1
    while joined < len(places) and places[joined][0] == place:
        strand.absorb(places[joined][1])
        joined += 1
    team.ready = [other for _, other in places[joined:]]
    if not team.ready:
        return strand, NO_LIMIT
    ahead, depth = places[joined][0], len(place) - 1
    if ahead[:depth] != place[:depth]:
        return strand, NO_LIMIT
    return strand, ahead[depth] + (len(ahead) > len(place))
