"""Checks one trial, and notes how near its comparisons came to going another way."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nvsync.checker.exploring import Exploration, Explorer
from nvsync.ptx.flow import Op
from nvsync.reports import Collector
from nvsync.search.effort import STEP, Allowance, Meter, TooLong
from nvsync.search.fills import Fill
from nvsync.search.inputs import LONG, SHORT, Inputs, Trial
from nvsync.search.inverses import Number
from nvsync.search.origins import COUNTER, THREAD, sources_of, type_of
from nvsync.search.steering import condition_of
from nvsync.simulator.codes import CLASSES
from nvsync.simulator.dtypes import BOOL, dtype_of
from nvsync.simulator.operands import Decoder, Reader
from nvsync.simulator.problems import Problem
from nvsync.simulator.state import Strand
from nvsync.simulator.tasks import Grid

BELOW, EQUAL, ABOVE = 1, 2, 4
FALSE, TRUE = 1, 2

_MOST_LOOKS = 48  # at one instruction in one launch


class Flaw(NamedTuple):
    """A problem, in a form that can leave a worker. Instructions go by their numbers."""

    code: str
    ops: tuple[int, ...]
    ctas: tuple[tuple[int, ...], ...]  # of each party
    is_ignored: bool

    @property
    def severity(self) -> str:
        return "warning" if self.is_ignored else CLASSES[self.code][1]

    @property
    def is_race(self) -> bool:
        return self.code in ("data-race", "weak-ordering", "narrow-scope", "missing-wait")


class Nearest(NamedTuple):
    """How the sides of a comparison have stood, and their values when they differed least."""

    orders: int
    left: Number = 0
    right: Number = 0


@dataclass(frozen=True)
class TrialOutcome:
    flaws: tuple[Flaw, ...]
    traps_plainly: bool  # under the first schedule
    ran: frozenset[int]
    comparisons: dict[int, Nearest]
    conditions: dict[int, int]
    length: int  # of the invented buffers
    allowance: Allowance
    untried: tuple[tuple[int, int], ...]
    schedules: int
    steps: int
    effort: float

    def of(self, severity: str) -> list[Flaw]:
        return [flaw for flaw in self.flaws if flaw.severity == severity]


class Runner:
    def __init__(self, inputs: Inputs, collector: Collector, schedules: int | None) -> None:
        """`collector` only says what is ignored."""
        self.inputs, self._collector, self._schedules = inputs, collector, schedules
        steering = inputs.steering
        self.numbers = {id(op.instruction): number for number, op in enumerate(steering.ops)}
        self.conditions: dict[int, list[int]] = {}  # with the comparisons that make up each
        for number, op in enumerate(steering.ops):
            if steering.flow.of(op, condition_of(op)).origins & steering.steers - {THREAD}:
                self.conditions[number] = [*map(self.number, steering.tests_behind(op))]
        self._compared = {
            self.number(each.op)
            for each in steering.comparisons
            if (each.left | each.right) & steering.steers - {THREAD, COUNTER}
            and type_of(each.op) in _COMPARED_TYPES
        }

    def number(self, op: Op) -> int:
        """-1 for an instruction that the PTX does not spell out."""
        return self.numbers.get(id(op.instruction), -1)

    def run(self, trial: Trial, allowance: Allowance, length: int = SHORT) -> TrialOutcome:
        grid, watch = self.inputs.grid(trial, length), _Watch()
        for op in grid.program.entry.ops:
            if self.number(op) in self._compared:
                watch.compare(Decoder(grid.program, op), self.number(op))
            elif self.number(op) in self.conditions:
                watch.decide(Decoder(grid.program, op), self.number(op))
        found, problems = self.explore(grid, meter := Meter(allowance))
        flaws = tuple(problems)
        if length < LONG and any(self._overruns_fill(trial, flaw) for flaw in flaws):
            return self.run(trial, allowance, LONG)
        ran = frozenset(map(self.number, grid.program.ran)) - {-1}
        elements = length * sum(isinstance(each, Fill) for each in trial.values())
        return TrialOutcome(
            flaws=flaws,
            traps_plainly=any(fault.code == "trap" for fault in found.faults),
            ran=ran,
            comparisons=watch.comparisons,
            conditions=watch.conditions,
            length=length,
            allowance=allowance,
            untried=tuple((self.number(a), self.number(b)) for a, b in found.untried),
            schedules=found.runs,
            steps=found.steps,
            effort=meter.total(found.runs, found.steps, len(self.numbers), elements),
        )

    def explore(self, grid: Grid, meter: Meter) -> tuple[Exploration, dict[Flaw, Problem]]:
        collector, limits = self._collector.emptied(), self.inputs.limits
        max_steps = int(min(limits.max_steps, meter.allowance.first_run / STEP))
        limits = replace(limits, max_steps=max_steps, progress=None)
        explorer = Explorer(grid.program.image.memory, limits, collector)

        def hear(event: object) -> None:
            meter.hear(event)
            explorer.schedules = self._schedules or meter.schedules

        try:
            found = explorer.explore([grid], commits=False, listener=hear)
        except TooLong as error:
            found, cure = Exploration(runs=1), "give smaller sizes or ranges, or give max_steps"
            collector.add(Problem("step-limit", error.message, cure, [grid.first_party()]))
        problems = (*collector.problems, *collector.ignored_problems)
        return found, {self._flaw(problem): problem for problem in problems}

    def _flaw(self, problem: Problem) -> Flaw:
        parties = [party for party in problem.parties if party.op]
        return Flaw(
            problem.code,
            tuple(self.number(party.op) for party in parties),
            tuple(tuple(party.threads) for party in parties),
            self._collector.ignores(problem),
        )

    def _overruns_fill(self, trial: Trial, flaw: Flaw) -> bool:
        steering = self.inputs.steering
        filled = {origin.field for origin, each in trial.items() if isinstance(each, Fill)}
        return flaw.code == "out-of-bounds" and bool(
            filled & steering.buffers(steering.ops[flaw.ops[0]])
        )


_COMPARED_TYPES = {f"{kind}{bits}" for kind in "bsu" for bits in (16, 32, 64)} | {"f32", "f64"}


class _Watch:
    def __init__(self) -> None:
        self.comparisons: dict[int, Nearest] = {}
        self.conditions: dict[int, int] = {}

    def compare(self, d: Decoder, number: int) -> None:
        kind = type_of(d.op)
        dtype = np.dtype(f"f{dtype_of(kind).itemsize}") if kind[0] == "f" else dtype_of(kind)
        readers: list[Reader] = []

        def look(strand: Strand) -> bool:
            readers[:] = readers or (d.source(x, dtype) for x in sources_of(d.op)[:2])
            left, right = np.broadcast_arrays(*(strand.lanes.take(r(strand)) for r in readers))
            gaps = (left.astype(float) - right.astype(float)).ravel()
            orders = BELOW * (gaps.min() < 0) + EQUAL * (not gaps.all()) + ABOVE * (gaps.max() > 0)
            at = np.abs(gaps).argmin()
            now = Nearest(int(orders), left.flat[at].item(), right.flat[at].item())
            before = self.comparisons.get(number, now)
            best = min(before, now, key=lambda each: abs(each.left - each.right))
            self.comparisons[number] = best._replace(orders=before.orders | now.orders)
            return before.orders | now.orders != BELOW | EQUAL | ABOVE

        _before(d.op, look)

    def decide(self, d: Decoder, number: int) -> None:
        condition = condition_of(d.op)
        assert condition
        read = d.source(condition, BOOL)

        def look(strand: Strand) -> bool:
            values = strand.lanes.take(read(strand))
            ways = (
                self.conditions.get(number, 0)
                | TRUE * bool(values.any())
                | FALSE * (not values.all())
            )
            self.conditions[number] = ways
            return ways != TRUE | FALSE

        _before(d.op, look, 16 * _MOST_LOOKS)


def _before(op: Op, look: Callable[[Strand], bool], most: int = _MOST_LOOKS) -> None:
    """Has `look` see the threads that reach `op`, until it returns False."""
    inner, looks = op.run, 0

    def run(strand: Strand) -> Op | None:
        nonlocal inner, looks
        looks += 1
        goes_on = look(strand) and looks < most
        op.run = inner
        try:
            return (inner or strand.cta.world.decode)(strand)
        finally:
            inner = op.run  # an instruction replaces it as it is decoded
            op.run = run if goes_on else inner

    op.run = run
