"""Runs tasks once if that proves every schedule, and otherwise as often as their races call for."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

from nvsync.checker.exhaustive import Exhaustive, Tree
from nvsync.checker.monitor import Monitor
from nvsync.checker.outcome import FEW_ACCESSES, Outcome, Pair, Store
from nvsync.checker.past import Past
from nvsync.checker.policies import Defer, Late, Policy, Reverse, Stale, Stubborn, Trickle
from nvsync.checker.timeline import Timeline
from nvsync.ptx import idioms
from nvsync.ptx.flow import Op
from nvsync.reports import Collector, Event
from nvsync.simulator import events
from nvsync.simulator.codes import CLASSES
from nvsync.simulator.lanes import WARP
from nvsync.simulator.machine import Limits, Machine
from nvsync.simulator.memory import Memory, RunResults
from nvsync.simulator.problems import Problem, count
from nvsync.simulator.schedule import Infeasible
from nvsync.simulator.tasks import Task

MOST_POLICIES = 64
# Within these, every execution is tried, for as many steps as the last allows.
_FEW_THREADS, _FEW_STEPS, _EXHAUSTIVE_STEPS = 4, 400, 50_000
_UNFAIR_STEPS = 20_000  # that a schedule may take, beyond ten times the plain one's


@dataclass
class Exploration:
    runs: int = 0
    steps: int = 0
    is_clean: bool = True  # no error was found, and nothing is undecided
    has_waived_error: bool = False
    dependence: tuple[Op, str] | None = None  # why one run does not speak for all
    is_exhaustive: bool = False
    untried: list[Pair] = field(default_factory=list)
    faults: list[Problem] = field(default_factory=list)  # that stopped threads in the plain run
    output: list[tuple[bytes, bool]] = field(default_factory=list)  # of the plain run
    timeline: tuple[Event, ...] = ()

    @property
    def is_proof(self) -> bool:
        is_covered = self.is_exhaustive or not self.dependence
        return self.is_clean and is_covered and not self.has_waived_error

    def coverage(self, what: str) -> str:
        if not self.is_clean:
            return f"Ran {what} under {count(self.runs, 'schedule')}."
        if self.is_proof:
            tried = ": the orders of its strong accesses are few, and all were tried"
            return f"This holds for {what}, under every schedule{tried * self.is_exhaustive}."
        why = "an error is ignored"
        if self.dependence:
            why = f"{self.dependence[0].location} {self.dependence[1]}"
        return f"This holds for {what}, under {count(self.runs, 'explored schedule')}: {why}."


class Explorer:
    """Checks batch after batch. `schedules` caps the runs of each."""

    def __init__(
        self, memory: Memory, limits: Limits, collector: Collector, schedules: int | None = None
    ) -> None:
        self.memory, self.limits, self.collector = memory, limits, collector
        self.schedules, self.past = schedules, Past()

    def explore(
        self,
        tasks: Sequence[Task],
        *,
        timeline: bool = False,
        commits: bool = True,
        listener: events.Listener | None = None,
    ) -> Exploration:
        """Memory then holds the plain run's results, if it `commits`. `listener` hears that run."""
        batch = _Batch(self, tasks, timeline)
        results, self.past = batch.explore(listener)
        if commits:
            self.memory.commit(results)
        return batch.found

    def forget(self) -> None:
        """For when every later task comes after all so far."""
        self.past = Past()


class _Settled(Infeasible):
    """A run has shown all that it was for."""


class _Batch:
    def __init__(self, explorer: Explorer, tasks: Sequence[Task], draws: bool) -> None:
        self._explorer, self._tasks, self._draws = explorer, tasks, draws
        self.found = Exploration()
        self._limits = explorer.limits
        self._pairs: dict[Pair, None] = {}
        self._in_warps: dict[Op, None] = {}
        self._timed: dict[Op, None] = {}
        self._crowded: dict[Op, None] = {}
        self._alike: dict[Store, Problem | None] = {}
        self._is_settled = False  # by an error that other schedules need not explain

    def explore(self, listener: events.Listener | None) -> tuple[RunResults, Past]:
        found, plain = self.found, Policy()
        machine, results = self._run(plain, listener)
        found.output = machine.world.output
        self._limits = replace(
            self._limits, max_steps=min(self._limits.max_steps, 10 * found.steps + _UNFAIR_STEPS)
        )
        strong = plain.monitor.outcome.strong
        is_tiny = (
            found.steps <= _FEW_STEPS
            and len(strong) <= FEW_ACCESSES
            and len(set(strong)) <= _FEW_THREADS
        )
        self._turn_pairs_round()
        # Some order starves any wait, and a watchdog's trap is not meant for that.
        is_watched = any(_is_poll(op) and idioms.has_watchdog(op) for op in chain(*self._pairs))
        if is_tiny and self._pairs and not self._timed and not is_watched and self._may_run():
            self._try_all(strong)
        self._compare_twins()
        return results, plain.monitor.close(self._tasks)

    def _turn_pairs_round(self) -> None:
        done: set[object] = set()
        cap = self._explorer.schedules or MOST_POLICIES
        while wanted := [each for each in self._wanted() if each[0] not in done]:
            if self._is_settled or self.found.runs >= cap:
                left = (pair for _, _, pairs in wanted for pair in pairs)
                self.found.untried = (
                    [] if self._is_settled else [*{frozenset(pair): pair for pair in left}.values()]
                )
                return
            name, policy, _ = wanted[0]
            done.add(name)
            self._run(policy)

    def _wanted(self) -> Iterator[tuple[object, Policy, list[Pair]]]:
        """Each schedule that what has been seen calls for, and the pairs that need it."""
        pairs = self._pairs
        if pairs or self._timed or not self.found.is_clean:
            yield Reverse, Reverse(), [pair for pair in pairs if pair[0] is pair[1]]
        if any(map(idioms.is_test, self._timed)):
            yield Late, Late(), []
        if self._timed:
            yield "timed", Defer(self._timed), []
        for first, second in pairs:
            if (second, first) not in pairs or (first is second and idioms.result_is_used(first)):
                yield (Defer, first), Defer([first], first in self._in_warps), [(first, second)]
        polls = {op for pair in pairs for op in pair if _is_poll(op)}
        awaited = {op: pair for pair in pairs for op in pair if polls & {*pair} and op not in polls}
        if awaited:  # they come one at a time, so a poll ends at the first value that passes
            yield (Defer, *awaited), Defer(awaited), [*awaited.values()]
        if crowded := [op for op in awaited if op in self._crowded]:
            yield (Trickle, *crowded), Trickle(crowded), [awaited[op] for op in crowded]
        loads = {op: pair for pair in pairs for op in pair if op.instruction.opcode == "ld"}
        waits = [op for op in (*self._timed, *polls) if op.instruction.opcode in ("ld", "mbarrier")]
        if impatient := {op for op in waits if idioms.can_give_up(op)}:
            yield (Stubborn, len(impatient), len(loads)), Stubborn(impatient, loads), []
        alone = [[op] for op in loads if op not in polls and idioms.result_is_used(op)]
        for ops in alone + [[*loads]] * (len(loads) > 1 or bool(loads and not alone)):
            yield (Stale, *ops), Stale(ops), [loads[op] for op in ops]

    def _try_all(self, strong: list[tuple[Task, int, int]]) -> None:
        tree, found = Tree(), self.found
        warps = {(task, cta, thread // WARP) for task, cta, thread in strong}
        splits_warps = len(warps) < len(set(strong)) or bool(self._in_warps)
        budget = found.steps + 2 * _EXHAUSTIVE_STEPS
        while self._may_run() and found.steps < budget:
            machine, _ = self._run(Exhaustive(tree, splits_warps))
            if tree.expected_runs * machine.steps > _EXHAUSTIVE_STEPS:
                return
            if not tree.advance():
                # The tasks of an earlier batch cannot be turned round with these.
                found.is_exhaustive = not (self._timed or self._explorer.past.layers)
                found.untried = [] if found.is_exhaustive else found.untried
                return

    def _compare_twins(self) -> None:
        """Stores of one value stay one under other inputs, if they are so by construction."""
        alike, memory = self._alike, self._explorer.memory
        outcome = Outcome(lambda problem: None, has_twins=True)
        monitor = Monitor(self._tasks, Past(), outcome)

        def follow(event: Any) -> None:
            monitor(event)
            if isinstance(event, events.End) and all(
                x in outcome.alike or x[0] in outcome.refuted for x in alike
            ):
                raise _Settled

        if alike:
            memory.has_twins = True
            try:
                with suppress(_Settled):
                    faults = Machine(
                        memory, self._tasks, self._explorer.limits, listener=follow
                    ).run()
                    for fault in faults if self.found.is_clean else ():
                        self._report(fault, stops=True)
            finally:
                memory.has_twins = False
                memory.rewind()
        for (op, _), warning in alike.items():
            if error := outcome.refuted.get(op):
                self._report(
                    replace(error, message=f"{error.message}: they are equal only for these inputs")
                )
            elif warning:
                self._report(warning)

    def _may_run(self) -> bool:
        cap = self._explorer.schedules
        return self.found.is_clean and (cap is None or self.found.runs < cap)

    def _run(
        self, policy: Policy, *listeners: events.Listener | None
    ) -> tuple[Machine, RunResults]:
        explorer, found, is_first = self._explorer, self.found, not self.found.runs
        problems: list[Problem] = []
        outcome = Outcome(problems.append if isinstance(policy, Exhaustive) else self._report)
        policy.monitor = Monitor(self._tasks, explorer.past, outcome, policy.chooses)
        timeline = Timeline() if self._draws and found.is_clean else None
        sinks = [each for each in (timeline, *listeners) if each]
        follow = policy.follow if isinstance(policy, Exhaustive) else policy.monitor
        machine = Machine(
            explorer.memory, self._tasks, self._limits, policy, _to_all([follow, *sinks])
        )
        faults: list[Problem] = []
        try:
            with suppress(Infeasible):
                faults = machine.run()
        finally:
            results = explorer.memory.rewind()
        if policy.hurries:  # a watchdog may then bite
            faults = [fault for fault in faults if fault.code not in ("trap", "deadlock")]
        if not (isinstance(policy, Exhaustive) and policy.has_promises):
            for problem in problems:
                self._report(problem)
            for fault in faults:
                # An unfair schedule can starve a thread, which the GPU need not.
                if is_first or fault.code != "step-limit":
                    self._report(fault, stops=True)
                else:
                    self._timed.setdefault(fault.parties[0].op)
        if timeline and (is_first or not found.is_clean):
            found.timeline = tuple(timeline.events)
        found.faults = faults if is_first else found.faults
        found.dependence = found.dependence or outcome.dependence
        found.runs, found.steps = found.runs + 1, found.steps + machine.steps
        self._pairs |= outcome.pairs
        self._in_warps |= outcome.in_warps
        self._crowded |= outcome.crowded
        self._timed |= outcome.timed
        self._alike |= {
            store: warning or self._alike.get(store)
            for store, warning in outcome.alike.items()
            if store[0] not in outcome.refuted
        }
        return machine, results

    def _report(self, problem: Problem, *, stops: bool = False) -> None:
        """An overrun says that another schedule differs, so that shows what comes of it."""
        collector, severity = self._explorer.collector, CLASSES[problem.code][1]
        collector.add(problem, stops=stops)
        if severity != "warning" and (stops or not collector.ignores(problem)):
            self.found.is_clean = False
            self._is_settled |= problem.code != "barrier-overrun"
        elif severity == "error":
            self.found.has_waived_error = True


def _is_poll(op: Op) -> bool:
    return op.in_loop and idioms.decides_a_branch(op)


def _to_all(sinks: Sequence[events.Listener]) -> events.Listener:
    def tell(event: Any) -> None:
        for sink in sinks:
            sink(event)

    return sinks[0] if len(sinks) == 1 else tell
