"""Holds a driver's tasks until the host needs them, and then runs and checks them in batches."""

from __future__ import annotations

from collections.abc import Callable
from itertools import takewhile
from typing import Any, TypeAlias

from nvsync.checker.exploring import Explorer
from nvsync.reports import Collector
from nvsync.reports.findings import MAX_FINDINGS
from nvsync.sessions.batches import can_end, is_plain, is_stuck, sequential_parts
from nvsync.sessions.callers import host_party
from nvsync.sessions.leases import Leases
from nvsync.sessions.ledger import Ledger
from nvsync.sessions.order import StreamClock, StreamOrder, includes_task
from nvsync.sessions.settings import DriverSettings
from nvsync.simulator.events import Access, Actor, TaskStart
from nvsync.simulator.machine import Limits
from nvsync.simulator.memory import Buffer, Memory, Region
from nvsync.simulator.problems import Problem
from nvsync.simulator.tasks import Grid, Task

# What kernels have printed: each text, and whether it is for stderr.
KernelOutput: TypeAlias = list[tuple[bytes, bool]]

_LONGEST_QUEUE = 256
_EAGER_BATCHES = 8  # each is remembered until the host waits for it


class PendingTasks:
    def __init__(
        self,
        settings: DriverSettings,
        memory: Memory,
        ledger: Ledger,
        show: Callable[[KernelOutput], None],
        progress: Callable[[str], None] | None,
    ) -> None:
        self._settings, self._memory, self._ledger = settings, memory, ledger
        self._show, self._progress = show, progress
        self.order, self.leases = StreamOrder(settings.gpus, self._holds_any), Leases()
        self._explorer = Explorer(memory, self._limits(1), Collector(), settings.schedules)
        self._queue: list[Task] = []
        self._longest = _LONGEST_QUEUE
        self._freed: list[tuple[int, Buffer]] = []  # each with the last task that may use it
        self._faults: dict[str, Problem] = {}

    def append(self, task: Task) -> None:
        self._queue.append(task)
        if len(self._queue) >= self._longest:
            self.run({})
            self._longest = max(_LONGEST_QUEUE, 2 * len(self._queue))

    def free(self, buffer: Buffer) -> None:
        last = self._queue[-1:]  # in one step, since a finalizer holds no lock
        self._freed.append((last[0].number if last else 0, buffer))

    def remove_freed(self) -> None:
        """The buffers that no queued task may use any more."""
        while self._freed and not (self._queue and self._queue[0].number <= self._freed[0][0]):
            self._memory.remove(self._freed.pop(0)[1])

    def take_faults(self) -> list[Problem]:
        """What has stopped threads since this was last asked."""
        faults, self._faults = self._faults, {}
        return [*faults.values()]

    def is_stuck(self, needed: StreamClock) -> bool:
        return is_stuck(self._queue, needed, self._memory, self._limits(len(self._queue)))

    def wait_for(self, needed: StreamClock) -> None:
        """The host waits. Once it has waited for all, no task so far can race with another."""
        self.run(needed)
        if self.order.host_has_seen(needed):
            self._explorer.forget()
            self._ledger.labels.forget()
            self.leases.forget()

    def run_if_plain(self) -> None:
        if len(self._explorer.past.layers) < _EAGER_BATCHES and all(map(is_plain, self._queue)):
            self.run({})

    def run(self, needed: StreamClock) -> None:
        """All that is queued, less what the host does not need and a later task must release."""
        self.remove_freed()
        if self._queue:
            limits = self._limits(sum(isinstance(task, Grid) for task in self._queue))
            try:
                for batch in sequential_parts(can_end(self._queue, needed, self._memory, limits)):
                    while batch:
                        batch = self._explore(batch, limits)
            except BaseException:  # the report says that they were not checked
                self._queue = []
                raise
            self.remove_freed()
        if not self._queue:
            self._explorer.past.drop(self.order.seen)

    def _explore(self, batch: list[Task], limits: Limits) -> list[Task]:
        """Returns the tasks that a fault in another has kept from starting."""
        explorer, collector = self._explorer, Collector(self._settings.ignore)
        started, uses = set[Task](), dict[tuple[Region, Task], Actor]()

        def note_start(event: Any) -> None:
            if type(event) is TaskStart:
                started.add(event.task)

        def note_use(event: Any) -> None:
            if type(event) is Access and event.region.space == "global":
                uses.setdefault((event.region, event.actor.roster.task), event.actor)

        explorer.limits, explorer.collector = limits, collector
        draws = self._settings.timeline and self._ledger.wants_timeline
        found = explorer.explore(batch, timeline=draws, listener=note_start, every_run=note_use)
        for (region, task), actor in uses.items():
            if problem := self.leases.use(region, task, actor.party("using it")):
                collector.add(problem)
        done = started or set(batch)  # none starts past the deadline
        self._queue = [task for task in self._queue if task not in done]
        self._ledger.enter_exploration(done, found, collector)
        if len(collector.problems) >= MAX_FINDINGS:  # a baseline could hide the rest
            message = f"findings past the first {MAX_FINDINGS} of some launches are lost"
            lost = Problem("memory-limit", message, "mend these first", [host_party()])
            self._ledger.enter_problem(lost)
        self._faults.update((fault.code, fault) for fault in found.faults)
        if found.output:
            self._show(found.output)
        return [task for task in batch if task not in done]

    def _holds_any(self, clock: StreamClock) -> bool:
        last = max(clock.values(), default=0)
        earlier = takewhile(lambda task: task.number <= last, self._queue)
        return any(includes_task(clock, task) for task in earlier)

    def _limits(self, launches: int) -> Limits:
        settings, tell = self._settings, self._progress

        def progress(steps: int) -> None:
            if tell:
                tally = self._ledger.tally
                tell(f"launch {tally.launches - tally.unchecked + 1:,}, {steps:,} steps")

        return Limits(settings.max_steps * max(launches, 1), settings.deadline, tell and progress)
