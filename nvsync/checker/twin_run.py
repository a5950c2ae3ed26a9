"""Tells stores of one value by construction from those that are equal only through the inputs.

The launch runs once more, with made-up inputs beside its own: its twins.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from nvsync.checker.monitor import Monitor
from nvsync.checker.outcome import JointStore, RunOutcome
from nvsync.checker.past import Past
from nvsync.ptx.dependence import compared_constants
from nvsync.simulator import events
from nvsync.simulator.machine import Limits, Machine
from nvsync.simulator.memory import Memory
from nvsync.simulator.problems import Problem
from nvsync.simulator.tasks import Task
from nvsync.simulator.twins import Twins


class _AllJudged(Exception):
    """The run has shown all that it was for."""


class TwinRun:
    """`alike` has the stores in question, each with the warning that it gets if it holds."""

    def __init__(self, tasks: Sequence[Task], alike: Mapping[JointStore, Problem | None]) -> None:
        self._tasks, self._alike = tasks, alike
        self._outcome = RunOutcome(lambda problem: None, has_twins=True)
        self._monitor = Monitor(tasks, Past(), self._outcome)

    def run(self, memory: Memory, limits: Limits) -> list[Problem]:
        """Returns the faults that stopped threads."""
        routines = dict.fromkeys(op.routine for op, _ in self._alike)
        memory.twins = Twins(each for routine in routines for each in compared_constants(routine))
        try:
            with suppress(_AllJudged):
                return Machine(memory, self._tasks, limits, listener=self._follow).run()
            return []
        finally:
            memory.twins = None
            memory.rewind()

    def problems(self) -> Iterator[Problem]:
        for (op, _), warning in self._alike.items():
            if error := self._outcome.refuted.get(op):
                message = f"{error.message}: they are equal only for these inputs"
                yield replace(error, message=message)
            elif warning:
                yield warning

    def _follow(self, event: Any) -> None:
        self._monitor(event)
        seen, refuted = self._outcome.alike, self._outcome.refuted
        if isinstance(event, events.End) and all(x in seen or x[0] in refuted for x in self._alike):
            raise _AllJudged
