"""Runs tasks once if that proves every schedule, and otherwise as often as their races call for."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from nvsync.checker.exhaustive import ChoiceTree, Exhaustive
from nvsync.checker.leads import Leads
from nvsync.checker.monitor import Monitor
from nvsync.checker.outcome import FEW_ACCESSES, JointStore, OpPair, RunOutcome
from nvsync.checker.past import Past
from nvsync.checker.policies import Policy
from nvsync.checker.shuffling import Shuffle, torn_vector
from nvsync.checker.timeline import Event, Timeline
from nvsync.checker.twin_run import TwinRun
from nvsync.ptx.flow import Op
from nvsync.simulator import events
from nvsync.simulator.codes import CLASSES
from nvsync.simulator.lanes import WARP
from nvsync.simulator.machine import Limits, Machine
from nvsync.simulator.memory import Memory, RunResults
from nvsync.simulator.problems import Party, Problem, count
from nvsync.simulator.schedule import Infeasible
from nvsync.simulator.tasks import Task

MOST_POLICIES = 64
# Within these, every execution is tried, for as many steps as the last allows.
_FEW_THREADS, _FEW_STEPS, _EXHAUSTIVE_STEPS = 4, 400, 50_000
# Shuffled runs share so many steps, of which starting one costs some.
SHUFFLED_STEPS, _STEPS_TO_START, _FEWEST_SHUFFLES = 6_000, 40, 2
_UNFAIR_STEPS = 20_000  # that a schedule may take, beyond ten times the plain one's


class ProblemLog(Protocol):
    def add(self, problem: Problem, *, stops: bool = False) -> None: ...
    def ignores(self, problem: Problem) -> bool: ...


@dataclass
class Exploration:
    runs: int = 0
    steps: int = 0
    is_clean: bool = True  # no error was found, and nothing is undecided
    has_waived_error: bool = False
    dependence: tuple[Op, str] | None = None  # why one run does not speak for all
    is_exhaustive: bool = False
    untried: list[OpPair] = field(default_factory=list)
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
        self, memory: Memory, limits: Limits, collector: ProblemLog, schedules: int | None = None
    ) -> None:
        self.memory, self.limits, self.collector = memory, limits, collector
        self.schedules, self.past = schedules, Past()
        self.shuffled_steps = SHUFFLED_STEPS
        self.shuffled: set[object] = set()  # the instructions and sizes of earlier batches

    def explore(
        self,
        tasks: Sequence[Task],
        *,
        timeline: bool = False,
        commits: bool = True,
        listener: events.Listener | None = None,
        every_run: events.Listener | None = None,
    ) -> Exploration:
        """Memory then holds the plain run's results, if it `commits`. `listener` hears that run."""
        batch = _BatchRuns(self, tasks, timeline, every_run)
        results, self.past = batch.explore(listener)
        if commits:
            self.memory.commit(results)
        return batch.found

    def forget(self) -> None:
        """For when every later task comes after all so far."""
        self.past = Past()


class _BatchRuns:
    def __init__(
        self,
        explorer: Explorer,
        tasks: Sequence[Task],
        draws: bool,
        every_run: events.Listener | None,
    ) -> None:
        self._explorer, self._tasks, self._draws = explorer, tasks, draws
        self._every_run = every_run
        self.found, self._leads = Exploration(), Leads()
        self._limits = explorer.limits
        self._followed: set[object] = set()
        self._alike: dict[JointStore, Problem | None] = {}
        self._is_settled = False  # by an error that other schedules need not explain
        self._may_tear = True  # until that has led to a fault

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
        self._follow_leads()
        if is_tiny and self._may_run() and self._leads.allow_every_order():
            self._try_all(strong)
        self._shuffle()
        if self._alike:
            self._compare_twins()
        return results, plain.monitor.close(self._tasks)

    def _follow_leads(self) -> None:
        found, done = self.found, self._followed
        while not self._is_settled:
            follow_ups = self._leads.follow_ups(has_failed=not found.is_clean)
            wanted = [each for each in follow_ups if each.name not in done]
            if not wanted or not self._may_follow():
                left = {frozenset(pair): pair for each in wanted for pair in each.pairs}
                found.untried = [*left.values()]
                return
            done.add(wanted[0].name)
            self._run(wanted[0].policy)

    def _shuffle(self) -> None:
        """What comes again in a later batch, as in a loop of launches, is not shuffled again."""
        found, leads, shuffled = self.found, self._leads, self._explorer.shuffled
        key = leads.ops, frozenset((task.clusters, task.threads) for task in self._tasks)
        if found.is_exhaustive or not leads.ops or key in shuffled:
            return
        shuffled.add(key)
        seed, budget = 0, found.steps + self._explorer.shuffled_steps
        while self._may_run() and (seed < _FEWEST_SHUFFLES or found.steps < budget):
            may_tear = self._may_tear
            self._run(Shuffle(seed, leads.ops, leads.in_warps, may_tear=may_tear))
            if may_tear == self._may_tear:  # or else the same lots are drawn with whole vectors
                seed, budget = seed + 1, budget - _STEPS_TO_START
        self._follow_leads()

    def _try_all(self, strong: list[tuple[Task, int, int]]) -> None:
        tree, found = ChoiceTree(), self.found
        warps = {(task, cta, thread // WARP) for task, cta, thread in strong}
        splits_warps = len(warps) < len(set(strong)) or bool(self._leads.in_warps)
        budget = found.steps + 2 * _EXHAUSTIVE_STEPS
        while self._may_run() and found.steps < budget:
            machine, _ = self._run(Exhaustive(tree, splits_warps))
            if tree.expected_runs * machine.steps > _EXHAUSTIVE_STEPS:
                return
            if not tree.advance():
                # The tasks of an earlier batch cannot be turned round with these.
                found.is_exhaustive = not (self._leads.timed or self._explorer.past.layers)
                found.untried = [] if found.is_exhaustive else found.untried
                return

    def _compare_twins(self) -> None:
        twins = TwinRun(self._tasks, self._alike)
        faults = twins.run(self._explorer.memory, self._explorer.limits)
        for fault in faults if self.found.is_clean else ():
            self._report(fault, stops=True)
        for problem in twins.problems():
            self._report(problem)

    def _may_follow(self) -> bool:
        is_capped = self._explorer.schedules is not None
        return self._is_under_cap() if is_capped else len(self._followed) < MOST_POLICIES

    def _may_run(self) -> bool:
        return self.found.is_clean and self._is_under_cap()

    def _is_under_cap(self) -> bool:
        cap = self._explorer.schedules
        return cap is None or self.found.runs < cap

    def _run(
        self, policy: Policy, listener: events.Listener | None = None
    ) -> tuple[Machine, RunResults]:
        explorer, found, is_first = self._explorer, self.found, not self.found.runs
        problems: list[Problem] = []

        def report(problem: Problem) -> None:
            is_held = policy.tear or isinstance(policy, Exhaustive)
            (problems.append if is_held else self._report)(problem)

        outcome = RunOutcome(report)
        policy.monitor = Monitor(self._tasks, explorer.past, outcome, policy.chooses)
        timeline = Timeline() if self._draws and found.is_clean else None
        follow = policy.follow if isinstance(policy, Exhaustive) else policy.monitor
        everybody = _to_all([x for x in (follow, timeline, listener, self._every_run) if x])
        machine = Machine(explorer.memory, self._tasks, self._limits, policy, everybody)
        faults: list[Problem] = []
        try:
            with suppress(Infeasible):
                faults = machine.run()
        finally:
            results = explorer.memory.rewind()
        if policy.hurries:  # a watchdog may then bite
            faults = [fault for fault in faults if fault.code not in ("trap", "deadlock")]
        found.runs, found.steps = found.runs + 1, found.steps + machine.steps
        if policy.tear and self._blames_tear(policy.tear, problems + faults):
            return machine, results
        if not (isinstance(policy, Exhaustive) and policy.has_promises):
            for problem in problems:
                self._report(problem)
            for fault in faults:
                # An unfair schedule can starve a thread, which the GPU need not.
                if is_first or fault.code != "step-limit":
                    self._report(fault, stops=True)
                else:
                    self._leads.timed.setdefault(fault.parties[0].op)
        if timeline and (is_first or not found.is_clean):
            found.timeline = tuple(timeline.events)
        found.faults = faults if is_first else found.faults
        found.dependence = found.dependence or outcome.dependence
        self._leads.add(outcome)
        self._alike |= {
            store: warning or self._alike.get(store)
            for store, warning in outcome.alike.items()
            if store[0] not in outcome.refuted
        }
        return machine, results

    def _blames_tear(self, tear: list[Party], problems: list[Problem]) -> bool:
        """Shipped code takes a vector for one access, so what follows a torn one is a warning."""
        for problem in problems:
            if CLASSES[problem.code][1] != "warning" and problem.code != "step-limit":
                self._report(torn_vector(tear, problem))
                self._may_tear = False
                return True
        return False

    def _report(self, problem: Problem, *, stops: bool = False) -> None:
        """An overrun says that another schedule differs, so that shows what comes of it."""
        collector, severity = self._explorer.collector, CLASSES[problem.code][1]
        collector.add(problem, stops=stops)
        if severity != "warning" and (stops or not collector.ignores(problem)):
            self.found.is_clean = False
            self._is_settled |= problem.code != "barrier-overrun"
        elif severity == "error":
            self.found.has_waived_error = True


def _to_all(listeners: Sequence[events.Listener]) -> events.Listener:
    def tell(event: Any) -> None:
        for listener in listeners:
            listener(event)

    return listeners[0] if len(listeners) == 1 else tell
