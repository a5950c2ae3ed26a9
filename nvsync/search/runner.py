"""Checks one trial, within an allowance of effort."""

from __future__ import annotations

from dataclasses import replace

from nvsync.checker.exploring import Exploration, Explorer
from nvsync.ptx.flow import Op
from nvsync.reports import Collector
from nvsync.search.effort import STEP, Allowance, Meter, TooLong
from nvsync.search.fills import Fill
from nvsync.search.inputs import LONG, SHORT, Inputs, Trial
from nvsync.search.origins import COUNTER, THREAD, type_of
from nvsync.search.outcomes import RACES, Flaw, TrialOutcome
from nvsync.search.steering import condition_of
from nvsync.search.watching import COMPARED_TYPES, Watcher
from nvsync.simulator.operands import Decoder
from nvsync.simulator.problems import Problem
from nvsync.simulator.tasks import Grid


class Runner:
    def __init__(self, inputs: Inputs, collector: Collector, schedules: int | None) -> None:
        """`collector` only says what is ignored."""
        self.inputs, self._collector, self._schedules = inputs, collector, schedules
        steering = inputs.steering
        self._numbers = {id(op.instruction): number for number, op in enumerate(steering.ops)}
        # The conditions that an input steers, with the comparisons that make up each.
        self.conditions = {
            number: [*map(self._number, steering.tests_behind(op))]
            for number, op in enumerate(steering.ops)
            if steering.flow.of(op, condition_of(op)).origins & steering.steers - {THREAD}
        }
        self._compared = {
            self._number(each.op)
            for each in steering.comparisons
            if (each.left | each.right) & steering.steers - {THREAD, COUNTER}
            and type_of(each.op) in COMPARED_TYPES
        }

    def run(self, trial: Trial, allowance: Allowance, length: int = SHORT) -> TrialOutcome:
        """If it overruns an invented buffer of `length` elements, it runs again with long ones."""
        grid, watcher, meter = self.inputs.grid(trial, length), Watcher(), Meter(allowance)
        for op in grid.program.entry.ops:
            if (number := self._number(op)) in self._compared:
                watcher.watch_comparison(Decoder(grid.program, op), number)
            elif number in self.conditions:
                watcher.watch_condition(Decoder(grid.program, op), number)
        found, problems = self._explore(grid, meter)
        if length < LONG and any(self._overruns_fill(trial, flaw) for flaw in problems):
            return self.run(trial, allowance, LONG)
        elements = length * sum(isinstance(each, Fill) for each in trial.values())
        return TrialOutcome(
            flaws=tuple(problems),
            traps_plainly=any(fault.code == "trap" for fault in found.faults),
            ran=frozenset(map(self._number, grid.program.ran)) - {-1},
            comparisons=watcher.comparisons,
            conditions=watcher.conditions,
            length=length,
            allowance=allowance,
            untried=tuple((self._number(a), self._number(b)) for a, b in found.untried),
            schedules=found.runs,
            steps=found.steps,
            effort=meter.total(found.runs, found.steps, len(self._numbers), elements),
        )

    def problems(self, trial: Trial, outcome: TrialOutcome) -> dict[Flaw, Problem]:
        """A worker cannot hand these over, so the launch runs again."""
        return self._explore(self.inputs.grid(trial, outcome.length), Meter(outcome.allowance))[1]

    def _explore(self, grid: Grid, meter: Meter) -> tuple[Exploration, dict[Flaw, Problem]]:
        collector, limits = self._collector.emptied(), self.inputs.limits
        max_steps = int(min(limits.max_steps, meter.allowance.first_run / STEP))
        limits = replace(limits, max_steps=max_steps, progress=None)
        explorer = Explorer(grid.program.image.memory, limits, collector)
        explorer.shuffled_steps = 0  # a search spends its effort on other launches

        def hear(event: object) -> None:
            meter.hear(event, sum(collector.times[code] for code in RACES))
            explorer.schedules = self._schedules or meter.schedules

        try:
            found = explorer.explore([grid], commits=False, listener=hear)
        except TooLong as error:
            found, cure = Exploration(runs=1), "give smaller sizes or ranges, or give max_steps"
            collector.add(Problem("step-limit", error.message, cure, [grid.first_party()]))
        problems = (*collector.problems, *collector.ignored_problems)
        return found, {self._flaw(problem): problem for problem in problems}

    def _number(self, op: Op) -> int:
        return self._numbers.get(id(op.instruction), -1)

    def _flaw(self, problem: Problem) -> Flaw:
        parties = [party for party in problem.parties if party.op]
        return Flaw(
            problem.code,
            tuple(self._number(party.op) for party in parties),
            tuple(tuple(party.threads) for party in parties),
            self._collector.ignores(problem),
        )

    def _overruns_fill(self, trial: Trial, flaw: Flaw) -> bool:
        steering = self.inputs.steering
        filled = {origin.field for origin, each in trial.items() if isinstance(each, Fill)}
        return flaw.code == "out-of-bounds" and bool(
            filled & steering.buffers(steering.ops[flaw.ops[0]])
        )
