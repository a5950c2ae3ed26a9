"""Stands in for the CUDA driver. It queues work, and runs and checks it when the host waits."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import numpy as np

from nvsync.checker.exploring import Explorer
from nvsync.errors import InputError, Location, NvsyncWarning
from nvsync.launches import LaunchShape
from nvsync.launches.shape import is_count
from nvsync.ptx.model import Function
from nvsync.reports import Collector
from nvsync.reports.findings import MAX_FINDINGS
from nvsync.reports.sites import HOST
from nvsync.sessions.batches import can_end, is_plain, is_stuck, stages
from nvsync.sessions.leases import LeaseEnd, Leases, LeaseStart
from nvsync.sessions.ledger import Ledger
from nvsync.sessions.library import Library
from nvsync.sessions.order import Mark, Stream, StreamClock, StreamOrder
from nvsync.sessions.report import ProcessOutcome, Tally
from nvsync.simulator.events import Access, Actor, TaskStart
from nvsync.simulator.lanes import Array
from nvsync.simulator.machine import Limits
from nvsync.simulator.memory import Buffer, Memory, Region
from nvsync.simulator.problems import Party, Problem, count
from nvsync.simulator.tasks import Grid, Task, Transfer, host_call
from nvsync.target import Target

# Few, so that a persistent kernel has a small grid and goes round its loops.
MULTIPROCESSORS = 8
MAX_GPUS = 64
_LONGEST_QUEUE = 256
_EAGER_BATCHES = 8  # each is remembered until the host waits for it
Output = list[tuple[bytes, bool]]  # each text, and whether it is for stderr


@dataclass(frozen=True)
class DriverSettings:
    """`max_steps` is for each launch. `deadline` is on the clock of `time.monotonic`."""

    arch: Target
    gpus: int = 1
    schedules: int | None = None
    max_steps: int = 100_000_000
    deadline: float | None = None
    ignore: tuple[str, ...] = ()
    timeline: bool = False


class Driver:
    """Any thread may call it. `journal` is told the tally at each change, with any new findings."""

    def __init__(
        self,
        settings: DriverSettings,
        *,
        journal: Callable[[Tally, ProcessOutcome | None], None] | None = None,
        progress: Callable[[str], None] | None = None,
    ) -> None:
        self.settings, self.arch, self.gpus = settings, settings.arch, settings.gpus
        self.memory, self.lock = Memory(self.gpus), threading.RLock()
        self.show: Callable[[Output], None] = _print  # is given what kernels print
        self._journal, self._progress = journal, progress
        self._order, self._ledger = StreamOrder(self.gpus, self._is_queued), Ledger(settings.ignore)
        self._explorer = Explorer(self.memory, self._limits(1), Collector(), settings.schedules)
        self._queue: list[Task] = []
        self._longest = _LONGEST_QUEUE
        self._leases = Leases()
        self._freed: list[tuple[int, Buffer]] = []  # each with the last task that may use it
        self._unseen: dict[str, Problem] = {}
        self._is_stopped = False
        self._process = os.getpid()

    def load(self, texts: Mapping[str, str], repairs: Iterable[NvsyncWarning] = ()) -> Library:
        with self.lock:
            named = {self._ledger.unique_name(name, text): text for name, text in texts.items()}
            self._ledger.enter_repairs(repairs, next(iter(named)))
            return Library(named, self.memory)

    def variable(self, library: Library, name: str, device: int = 0) -> Buffer:
        with self.lock:
            return library.variable(name, self._checked(device))

    def allocate(
        self, name: str, data: Array, *, device: int | None = 0, address: int | None = None
    ) -> Buffer:
        """Over the bytes `data`, which get the results. With no device it is the host's memory."""
        with self.lock:
            owner = None if device is None else self._checked(device)
            self._release()
            return self.memory.add(name, data, device=owner, address=address)

    def free(self, buffer: Buffer) -> None:
        """Takes effect once the tasks that are queued have run. A finalizer may call it."""
        self._freed.append((max((task.number for task in self._queue[-1:]), default=0), buffer))

    def start_lease(
        self, buffer: Buffer, *, stream: Stream, call: str, location: Location | None
    ) -> None:
        """Allocates in stream order: each use must come after this point of the stream."""
        with self.lock:
            needed = self._order.place_allocation(stream)
            self._ledger.labels.add_other()
            party = _host_party(call, location, "allocating it")
            self._leases.start(buffer.region, LeaseStart(self._order.last_task, party, needed))

    def end_lease(
        self, buffer: Buffer, *, stream: Stream, call: str, location: Location | None
    ) -> None:
        """Frees in stream order: each use must come before this point of the stream."""
        with self.lock:
            party = _host_party(call, location)
            end = LeaseEnd(self._order.last_task, party, self._order.ended_before(stream))
            for problem in self._leases.end(buffer.region, end):
                self._enter(problem)

    def default_stream(self, device: int = 0) -> Stream:
        return self._order.legacy[self._checked(device)]

    def stream(self, device: int = 0, *, blocking: bool = True) -> Stream:
        return self._order.stream(self._checked(device), is_blocking=blocking)

    def launch(
        self,
        library: Library,
        kernel: Function,
        shape: LaunchShape,
        parameters: bytes,
        *,
        shared: int = 0,
        stream: Stream,
        dependent: bool = False,
        resident: int | None = None,
        cooperative: bool = True,
        location: Location | None = None,
    ) -> None:
        with self.lock:
            program = library.program(kernel, shared, stream.device)
            data = np.frombuffer(parameters, np.uint8)
            place = self._order.place(stream, is_grid=True, dependent=dependent)
            self._leave_parent()
            self._ledger.enter_launch(library, kernel, location)
            self._append(
                Grid(program, shape, data, resident=resident, is_cooperative=cooperative, **place)
            )
            self._publish()

    def copy(
        self,
        target: int,
        source: int,
        size: int,
        *,
        stream: Stream,
        call: str = "copy",
        location: Location | None = None,
    ) -> None:
        self._transfer(stream, call, location, target, size, source=source)

    def write(
        self,
        target: int,
        data: bytes | Array,
        size: int | None = None,
        *,
        stream: Stream,
        call: str = "write",
        location: Location | None = None,
    ) -> None:
        """`data` is read at once. It repeats to fill `size` bytes."""
        own = np.frombuffer(bytes(data), np.uint8)
        self._transfer(stream, call, location, target, len(own) if size is None else size, data=own)

    def read(
        self,
        source: int,
        size: int,
        *,
        stream: Stream,
        call: str = "read",
        location: Location | None = None,
    ) -> Array:
        """Waits for the stream."""
        data = np.zeros(size, np.uint8)
        with self.lock:
            staging = self.allocate("the host's memory", data, device=None)
            self.copy(staging.base, source, size, stream=stream, call=call, location=location)
            self.free(staging)
            self._wait_for(self._order.end_of(stream))
            self.hand_over(staging, location)
        return data

    def hand_over(self, buffer: Buffer, location: Location | None) -> None:
        """The host is about to use these bytes, so none may be a value that we made up."""
        with self.lock:
            numbers, buffer.unknown = buffer.unknown, None
            buffer.original = buffer.data, None
            for number in () if numbers is None else np.unique(numbers[numbers > 0]).tolist():
                reason = self.memory.reasons[number]
                if reason.op:  # else it is memory that nothing wrote, which holds junk on a GPU too
                    message = f"the program gets a value that depends on {reason.text}"
                    parties = [Party(reason.op, "computed here", {}, 0), _host_party("", location)]
                    self._enter(Problem("unknown-value", message, reason.cure, parties))

    def record(self, stream: Stream) -> Mark:
        with self.lock:
            return self._order.record(stream)

    def wait(self, stream: Stream, mark: Mark | None) -> None:
        with self.lock:
            self._order.wait(stream, mark or Mark({}))

    def synchronize(
        self, what: Stream | Mark | None = None, *, device: int | None = None
    ) -> list[Problem]:
        """None stands for all streams, or all of `device`. Gives what has stopped threads."""
        with self.lock:
            self._wait_for(self._order.end_of(what, device))
            unseen, self._unseen = self._unseen, {}
            return [*unseen.values()]

    def has_waited_for(self, what: Stream | Mark | None) -> bool:
        with self.lock:
            return self._order.is_seen(self._order.end_of(what))

    def is_stuck(self, what: Stream | Mark | None, *, device: int | None = None) -> bool:
        """Whether `synchronize` would find a deadlock, which a later launch might yet resolve."""
        with self.lock:
            needed = self._order.end_of(what, device)
            return is_stuck(self._queue, needed, self.memory, self._limits(len(self._queue)))

    def flush(self, stream: Stream) -> None:
        """Runs the stream's tasks. The host has not waited, so later ones may still race them."""
        with self.lock:
            self._run(self._order.end_of(stream))

    def advance(self) -> None:
        """Runs what is queued if no later task can change its course, lest a crash lose it."""
        with self.lock:
            if len(self._explorer.past.layers) < _EAGER_BATCHES and all(map(is_plain, self._queue)):
                self._run({})

    def note(
        self,
        code: str,
        message: str,
        cure: str | None = None,
        location: Location | None = None,
        call: str = "",
    ) -> None:
        """A finding at a call of the host."""
        self._enter(Problem(code, message, cure, [_host_party(call, location)]))

    def _enter(self, problem: Problem) -> None:
        with self.lock:
            self._leave_parent()
            collector = Collector(self.settings.ignore)
            collector.add(problem)
            self._ledger.enter_findings(collector)
            self._publish()

    def finish(self) -> ProcessOutcome:
        """Runs all that is queued, unless it has been told to `stop`."""
        with self.lock:
            self._leave_parent()
            if not self._is_stopped:
                self.synchronize()
            outcome = self._ledger.outcome(with_gaps=True)
            if self._journal:
                self._journal(outcome.tally, outcome)
            return outcome

    def stop(self) -> None:
        """`finish` will check nothing more."""
        self._is_stopped = True

    def start_anew(self) -> None:
        """Drops the findings, and keeps memory and streams."""
        with self.lock:
            self._ledger.start_anew()

    def _checked(self, device: int) -> int:
        if not is_count(device) or not 0 <= device < self.gpus:
            raise InputError(
                f"there is no device {device!r} among {count(self.gpus, 'GPU')}",
                cure="count from 0, and ask for more with gpus= or --gpus",
            )
        return int(device)

    def _transfer(
        self,
        stream: Stream,
        call: str,
        location: Location | None,
        target: int,
        size: int,
        **what: Any,
    ) -> None:
        with self.lock:
            place = self._order.place(stream, is_grid=False)
            self._ledger.labels.add_other()
            self._append(Transfer(host_call(call, location or HOST), target, size, **what, **place))

    def _append(self, task: Task) -> None:
        self._queue.append(task)
        if len(self._queue) >= self._longest:
            self._run({})
            self._longest = max(_LONGEST_QUEUE, 2 * len(self._queue))

    def _wait_for(self, clock: StreamClock) -> None:
        self._run(clock)
        if self._order.host_has_seen(clock):
            self._explorer.forget()
            self._ledger.labels.forget()
            self._leases.forget()

    def _run(self, needed: StreamClock) -> None:
        """All that is queued, less what the host does not need and a later task must release."""
        self._release()
        if self._queue:
            self._leave_parent()
            limits = self._limits(sum(isinstance(task, Grid) for task in self._queue))
            try:
                for batch in stages(can_end(self._queue, needed, self.memory, limits)):
                    while batch:
                        batch = self._explore(batch, limits)
            except BaseException:  # the report says that they were not checked
                self._queue = []
                raise
            self._release()
        if not self._queue:
            self._explorer.past.drop(self._order.seen)

    def _explore(self, batch: list[Task], limits: Limits) -> list[Task]:
        """Returns the tasks that a fault in another has kept from starting."""
        explorer, started, uses = self._explorer, set[Task](), dict[tuple[Region, Task], Actor]()

        def listen(event: Any) -> None:
            if type(event) is TaskStart:
                started.add(event.task)
            elif type(event) is Access and event.region.space == "global":
                uses.setdefault((event.region, event.actor.roster.task), event.actor)

        explorer.limits, explorer.collector = limits, Collector(self.settings.ignore)
        draws = self.settings.timeline and self._ledger.wants_timeline
        found = explorer.explore(batch, timeline=draws, listener=listen)
        for (region, task), actor in uses.items():
            if problem := self._leases.use(region, task, actor.party("using it")):
                explorer.collector.add(problem)
        done = started or set(batch)  # none starts past the deadline
        self._queue = [task for task in self._queue if task not in done]
        self._ledger.enter_exploration(done, found, explorer.collector)
        if len(explorer.collector.problems) >= MAX_FINDINGS:  # a baseline could hide the rest
            self.note(
                "memory-limit",
                f"findings past the first {MAX_FINDINGS} of some launches are lost",
                "mend these first",
            )
        self._unseen.update((fault.code, fault) for fault in found.faults)
        self._publish()
        if found.output:
            self.show(found.output)
        return [task for task in batch if task not in done]

    def _is_queued(self, clock: StreamClock) -> bool:
        last = max(clock.values(), default=0)
        earlier = takewhile(lambda task: task.number <= last, self._queue)
        return any(task.number <= clock.get(task.stream, 0) for task in earlier)

    def _limits(self, launches: int) -> Limits:
        settings, tell = self.settings, self._progress

        def progress(steps: int) -> None:
            if tell:
                tally = self._ledger.tally
                tell(f"launch {tally.launches - tally.unchecked + 1:,}, {steps:,} steps")

        return Limits(settings.max_steps * max(launches, 1), settings.deadline, tell and progress)

    def _release(self) -> None:
        oldest = self._queue[0].number if self._queue else None
        while self._freed and (oldest is None or self._freed[0][0] < oldest):
            self.memory.remove(self._freed.pop(0)[1])

    def _leave_parent(self) -> None:
        """After a fork, what came before is the parent's to report."""
        if self._process != os.getpid():
            self._process = os.getpid()
            self._ledger.start_anew()

    def _publish(self) -> None:
        if self._journal:
            ledger = self._ledger
            self._journal(
                ledger.tally, ledger.outcome(with_gaps=False) if ledger.has_news else None
            )


def _host_party(call: str, location: Location | None, role: str = "called here") -> Party:
    return Party(host_call(call, location or HOST), role, {}, 0)


def _print(output: Output) -> None:
    for text, is_error in output:
        print(end=text.decode(errors="replace"), file=sys.stderr if is_error else None, flush=True)
