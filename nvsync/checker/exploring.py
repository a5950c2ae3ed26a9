"""Runs a launch once if that proves every schedule, and otherwise under several."""

from __future__ import annotations

from dataclasses import dataclass

from nvsync.checker.monitor import Monitor
from nvsync.checker.timeline import RecordingMonitor
from nvsync.launches import Dim3
from nvsync.reports import Collector, Event
from nvsync.simulator.flow import Op
from nvsync.simulator.machine import Launch, Machine
from nvsync.simulator.problems import count
from nvsync.simulator.schedule import Schedule


@dataclass
class Exploration:
    launch: Launch
    collector: Collector
    runs: int = 0
    steps: int = 0
    dependence: tuple[Op, str] | None = None  # why one run does not speak for all
    timeline: tuple[Event, ...] = ()

    @property
    def is_clean(self) -> bool:
        return not self.collector.has("error", "undecided")

    @property
    def is_proof(self) -> bool:
        return self.is_clean and not self.dependence and not self.collector.has_ignored_error

    def run(self, record: bool) -> None:
        schedule, was_clean = Schedule(self.runs), self.is_clean
        monitor = (RecordingMonitor if record else Monitor)(self.collector, schedule)
        machine = Machine(self.launch, monitor, schedule)
        for problem in machine.run(stop_at_fault=False):
            self.collector.add(problem, stops=True)
        if (
            isinstance(monitor, RecordingMonitor)
            and was_clean
            and not (self.runs and self.is_clean)
        ):
            self.timeline = tuple(monitor.events)
        self.dependence = self.dependence or monitor.dependence
        self.runs, self.steps = self.runs + 1, self.steps + machine.steps

    def coverage(self) -> str:
        launch = self.launch
        shape = [f"grid {_spell(launch.grid)}", f"block {_spell(launch.block)}"]
        shape += [f"cluster {_spell(launch.cluster)}"] * bool(launch.shape.cluster)
        shape += [f"{count(launch.resident or 0, 'CTA')} resident"] * bool(launch.resident)
        what = f"{', '.join(shape)} and these inputs"
        if not self.is_clean:
            return f"Ran {what} under {count(self.runs, 'schedule')}."
        if self.is_proof:
            return f"This holds for {what}, under every schedule."
        explored = count(self.runs, "explored schedule")
        if not self.dependence:
            return f"This holds for {what}, under {explored}: an error is ignored."
        op, why = self.dependence
        return f"This holds for {what}, under {explored}: {op.location} {why}."


def explore(launch: Launch, collector: Collector, schedules: int, record: bool) -> Exploration:
    """An overrun says that another schedule differs, so those are run to show what comes of it."""
    found = Exploration(launch, collector)
    found.run(record)
    while found.runs < schedules and not found.is_proof:
        if found.collector.has("error", "undecided", ignoring="barrier-overrun"):
            break
        found.run(record)
    return found


def _spell(shape: Dim3) -> str:
    return "x".join(map(str, shape)).removesuffix("x1").removesuffix("x1")
