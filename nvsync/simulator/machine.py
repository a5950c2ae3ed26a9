"""Runs tasks under one schedule: starts them and their clusters, and picks who runs."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from nvsync.errors import NvsyncError
from nvsync.ptx.flow import NO_LIMIT, STOP
from nvsync.simulator import events
from nvsync.simulator.forking import Asymmetry, Rows, fork
from nvsync.simulator.instructions.table import decode
from nvsync.simulator.lanes import lanes_of
from nvsync.simulator.memory import Memory
from nvsync.simulator.problems import Fault, Problem, count, merged
from nvsync.simulator.schedule import Infeasible, Schedule
from nvsync.simulator.sleeping import Sleep
from nvsync.simulator.stalls import Stalls
from nvsync.simulator.state import Cohort, Cta, GridProgress, Strand, World
from nvsync.simulator.tasks import Grid, Task, Transfer
from nvsync.simulator.transfers import carry_out

# A cohort's arrays should stay in the processor's cache, and its state should stay small.
_MOST_ROWS, _MOST_THREADS, _MOST_BYTES = 512, 32768, 48 << 20
_STEPS_AT_A_TIME = 256


@dataclass(frozen=True)
class Limits:
    """`deadline` is a `time.monotonic`. `progress` is told the steps."""

    max_steps: int
    deadline: float | None = None
    progress: Callable[[int], None] | None = None


class Machine:
    """Tasks that are not in the list have ended. Memory keeps the results until it is rewound."""

    def __init__(
        self,
        memory: Memory,
        tasks: Sequence[Task],
        limits: Limits,
        schedule: Schedule | None = None,
        listener: events.Listener | None = None,
    ) -> None:
        self.world = World(memory, schedule or Schedule(), listener, decode)
        self.world.listens = any(task.traits.listens for task in tasks)
        self.steps = 0
        self._limits = limits
        self._queued = list(tasks)
        self._unended = {(task.stream, task.number) for task in tasks}
        self._running: dict[tuple[int, int], GridProgress] = {}
        self._stalls = Stalls(self.world, self._running.values)

    def run(self, *, stop_at_fault: bool = False) -> list[Problem]:
        """Runs until nobody can. Returns what kept threads from their end."""
        world = self.world
        with np.errstate(all="ignore"):
            while self._unended and not (stop_at_fault and world.problems):
                if problem := self._past_a_limit():
                    return [*world.problems, problem]
                if world.runnable:
                    self._run(world.runnable.popleft())
                elif world.paused:
                    world.paused.popleft().end()
                elif not (self._start_clusters() or self._start_task() or self._stalls.wake()):
                    break
        return self._stalls.verdict()

    def _past_a_limit(self) -> Problem | None:
        limits = self._limits
        if limits.progress:
            limits.progress(self.steps)
        if self.steps > limits.max_steps:
            code = "step-limit"
            message = f"the kernel has not ended after {count(limits.max_steps, 'step')}"
            cure = "give smaller inputs and every 64-bit integer argument, or raise max_steps"
        elif limits.deadline is not None and time.monotonic() > limits.deadline:
            code, message = "time-limit", "the check has not ended in the time that it was given"
            cure = "give smaller inputs and every 64-bit integer argument, or raise the timeout"
        else:
            return None
        strands = [s for cta in self._stalls.ctas() for s in (*cta.ready, *cta.waiting)]
        parties = merged(strand.party("still running") for strand in strands)
        grids = [*(each.grid for each in self._running.values()), *self._queued]
        return Problem(code, message, cure, parties or [grids[0].first_party()])

    def _start_task(self) -> bool:
        for task in self._queued[:: -1 if self.world.schedule.reverses else 1]:
            primary = task.stream, task.primary or 0
            is_held = primary in self._unended and (
                primary not in self._running or self._running[primary].untriggered
            )
            if is_held or not self._unended.isdisjoint(task.after):
                continue
            self._queued.remove(task)
            self.world.emit(events.TaskStart(task))
            if isinstance(task, Grid):
                progress = self._running[task.stream, task.number] = GridProgress(task, self.world)
                progress.awaits_primary = primary in self._unended
            else:
                assert isinstance(task, Transfer)
                carry_out(task, self.world)
                self._end(task)
            return True
        return False

    def _start_clusters(self) -> bool:
        for progress in self._running.values():
            grid = progress.grid
            room = grid.resident // grid.ranks - progress.running if grid.resident else _MOST_ROWS
            if progress.unstarted and room > 0:
                cohort = Cohort(self.world, progress, progress.claim(min(room, self._rows(grid))))
                progress.cohorts[cohort] = None
                progress.running += len(cohort.roster.clusters)
                self.world.emit(events.Start(cohort.roster))
                entry = grid.program.entry
                for cta in cohort.ctas[:: -1 if self.world.schedule.reverses else 1]:
                    cta.reserve_local(grid.program.frame(entry)[1])
                    Strand(cta, lanes_of(cta.threads, cta.width), entry.entry).go(entry.entry)
                return True
        return False

    def _rows(self, grid: Grid) -> int:
        if self.world.memory.twins or grid.traits.cancels:
            return 1
        program, threads = grid.program, grid.width * grid.ranks
        each = 4 * len(program.entry.slots) + 2 * program.frame(program.entry)[1]
        size = threads * each + 2 * program.shared_bytes * grid.ranks
        return max(1, min(_MOST_ROWS, _MOST_THREADS // threads, _MOST_BYTES // size))

    def _run(self, cta: Cta) -> None:
        budget = min(self.steps + _STEPS_AT_A_TIME, self._limits.max_steps)
        while cta.ready and self.steps <= budget:
            strand, limit = (cta.ready.pop(), NO_LIMIT) if len(cta.ready) == 1 else _hindmost(cta)
            op, steps = strand.op, 0
            try:
                while op.rank < limit and steps < _STEPS_AT_A_TIME:
                    strand.op = op
                    steps += 1
                    op = (op.run or decode)(strand) or op.next
                if op is not STOP:
                    strand.go(op)
            except Asymmetry as asymmetry:
                self.steps += steps - 1
                strand.go(strand.op)
                self._fork(cta.cohort, asymmetry.keys)
                return
            except Fault as fault:
                strand.fail(fault)
            except (Infeasible, NvsyncError, MemoryError):
                raise
            except Exception as error:
                strand.fail(_internal(strand, error))
            self.steps += steps
        cta.is_queued = bool(cta.ready)
        if cta.ready:
            self.world.runnable.appendleft(cta)
        elif not any(each.alive for each in cta.cohort.ctas):
            self._retire(cta.cohort)

    def _fork(self, cohort: Cohort, keys: list[object]) -> None:
        world, groups = self.world, dict[object, list[int]]()
        for row, key in enumerate(keys):
            groups.setdefault(key, []).append(row)
        for cta in cohort.ctas:  # the world knows sleepers by what they were before
            for obstacle in [*cta.waiting.values()]:
                if isinstance(obstacle, Sleep):
                    obstacle.end()
            for strand in (*cta.ready, *cta.waiting):
                strand.polls, strand.last_laps = {}, {}
            for buffer in cta.shared.values():
                buffer.watchers = {}
        for cta in cohort.ctas:
            if cta in world.runnable:
                world.runnable.remove(cta)
        parts = []
        for rows in groups.values():
            parts.append(fork(cohort, _as_index(rows)))
            parts[-1].enrol(cohort.roster.clusters[rows])
        del cohort.progress.cohorts[cohort]
        cohort.progress.cohorts.update(dict.fromkeys(parts))
        world.emit(events.Fork(cohort.roster, [part.roster for part in parts]))
        ctas = [cta for part in parts for cta in part.ctas]
        for cta in ctas:
            cta.is_queued = bool(cta.ready)
        world.runnable.extendleft(cta for cta in reversed(ctas) if cta.ready)

    def _retire(self, cohort: Cohort) -> None:
        progress = cohort.progress
        if cohort in progress.cohorts:
            del progress.cohorts[cohort]
            progress.running -= len(cohort.roster.clusters)
            self.world.emit(events.End(cohort.roster))
            for cta in cohort.ctas:
                cta.free()
            self._end_if_done(progress)

    def _end_if_done(self, progress: GridProgress) -> None:
        if not (progress.cohorts or progress.unstarted or progress.awaits_primary):
            del self._running[progress.grid.stream, progress.grid.number]
            self._end(progress.grid)

    def _end(self, task: Task) -> None:
        self._unended.remove((task.stream, task.number))
        self.world.emit(events.TaskEnd(task))
        for progress in [*self._running.values()]:
            if (progress.grid.stream, progress.grid.primary) == (task.stream, task.number):
                progress.awaits_primary = False
                for cta in (cta for cohort in progress.cohorts for cta in cohort.ctas):
                    for obstacle in [*cta.obstacles.values()]:
                        obstacle.settle(cta)
                self._end_if_done(progress)


def _as_index(rows: list[int]) -> Rows:
    """One row gives arrays without that axis, and a run of them gives views."""
    if len(rows) == 1:
        return rows[0]
    return slice(rows[0], rows[-1] + 1) if rows[-1] - rows[0] < len(rows) else np.array(rows)


def _internal(strand: Strand, error: Exception) -> Fault:
    return Fault(
        "internal-error",
        f"nvsync itself failed at {strand.op.instruction.mnemonic}: {error!r}",
        "if nvsync compile accepts this PTX, the fault is nvsync's: please report it",
    )


def _hindmost(cta: Cta) -> tuple[Strand, int]:
    """Takes the strands that lag furthest behind, as one, with the rank at which others wait."""
    places = [([op.rank for op in strand.path], strand) for strand in cta.ready]
    places.sort(key=lambda place: place[0])
    place, strand = places[0]
    joined = 1
    while joined < len(places) and places[joined][0] == place:
        strand.absorb(places[joined][1])
        joined += 1
    cta.ready = [other for _, other in places[joined:]]
    if not cta.ready:
        return strand, NO_LIMIT
    ahead, depth = places[joined][0], len(place) - 1
    if ahead[:depth] != place[:depth]:
        return strand, NO_LIMIT
    return strand, ahead[depth] + (len(ahead) > len(place))
