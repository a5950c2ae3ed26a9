"""Runs trials until one fails or the budget is spent, and sums them up."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from math import inf
from time import monotonic

from nvsync.search.effort import Allowance
from nvsync.search.guide import Guide
from nvsync.search.inputs import SHORT, Trial
from nvsync.search.judging import Judge
from nvsync.search.outcomes import Flaw, Judgement, TrialOutcome
from nvsync.search.runner import Runner
from nvsync.search.shrinking import shrunk
from nvsync.search.space import Dimension
from nvsync.search.workers import batch_runner

DEFAULT_BUDGET = 256
_EFFORT_OF_SEARCHING, _EFFORT_OF_SHRINKING = 5e6, 4e6
_FIRST_LAUNCH, _LATER_LAUNCH = Allowance(1.5e6, 3e6), Allowance(1e6, 2e5)
_LAUNCH_THAT_POLLS = Allowance(3e5, 2e5)
_BATCH, _MOST_SHRINKS = 8, 96


@dataclass
class SearchResults:
    """`warnings` has the first launch that showed each, with the code to give it."""

    verdicts: Counter[str] = field(default_factory=Counter)
    failure: Judgement | None = None
    unfinished: Judgement | None = None  # the launch that came furthest, of those that did not end
    warnings: dict[object, tuple[Judgement, Flaw, str]] = field(default_factory=dict)
    causes: dict[str, Flaw] = field(default_factory=dict)  # of the first dropped, and undecided
    passed: list[Trial] = field(default_factory=list)
    ran: set[int] = field(default_factory=set)
    untried: dict[tuple[int, int], None] = field(default_factory=dict)
    schedules: int = 0
    steps: int = 0
    is_late: bool = False  # the timeout has ended the search

    def add(self, judgement: Judgement) -> None:
        outcome = judgement.outcome
        self.verdicts[judgement.verdict] += 1
        self.schedules, self.steps = self.schedules + outcome.schedules, self.steps + outcome.steps
        warnings = [*judgement.excused]
        if judgement.verdict == "failed":
            self.failure = judgement
        elif judgement.verdict == "passed":
            self.passed.append(judgement.trial)
            # A pair stays untried unless some launch ran both, and tried both orders.
            kept = (p for p in self.untried if p in outcome.untried or not outcome.ran >= {*p})
            new = (pair for pair in outcome.untried if not self.ran >= {*pair})
            self.untried = dict.fromkeys([*kept, *new])
            self.ran |= outcome.ran
            warnings += ((flaw, flaw.code) for flaw in outcome.of("warning"))
        else:
            if not self.unfinished or len(outcome.ran) > len(self.unfinished.outcome.ran):
                self.unfinished = judgement
            if judgement.flaw:
                self.causes.setdefault(judgement.verdict, judgement.flaw)
        for flaw, code in warnings:
            self.warnings.setdefault((code, frozenset(flaw.ops)), (judgement, flaw, code))


class Searcher:
    def __init__(
        self, runner: Runner, dimensions: Sequence[Dimension], *, limits_steps: bool
    ) -> None:
        """With `limits_steps`, a launch that the search has made too large is given up early."""
        self._runner, self._dimensions, self._inputs = runner, dimensions, runner.inputs
        # Threads that poll need several schedules, so each run must be shorter.
        self._allowance = _LAUNCH_THAT_POLLS if self._inputs.steering.has_polls else _LATER_LAUNCH
        self._first = _FIRST_LAUNCH
        if not limits_steps:
            self._allowance = self._allowance._replace(first_run=inf)
        # Unless the search can have made it long, or endless, the first launch is the user's own.
        exits = self._inputs.steering.in_loop_exits
        varied = {each.origin for each in dimensions}
        may_be_long = any(o.kind == "field" or (o.kind == "data" and o in exits) for o in varied)
        if not limits_steps or not may_be_long:
            self._first = _FIRST_LAUNCH._replace(first_run=inf)
        if all(len(each.candidates) == 1 for each in dimensions):
            self._first = self._first._replace(all_runs=inf)
        self._judge = Judge(self._inputs, dimensions, self._run)
        self._effort = 0.0
        self._effort_of_search = 0.0  # without that of shrinking

    def search(
        self, budget: int | None, jobs: int, progress: Callable[[str], None] | None
    ) -> SearchResults:
        guide, results, launches = Guide(self._runner, self._dimensions), SearchResults(), 0
        most, most_effort = (budget, inf) if budget else (DEFAULT_BUDGET, _EFFORT_OF_SEARCHING)
        with batch_runner(self._runner, min(jobs, _BATCH)) as run_batch:
            # The first launch goes alone, as it shows how long one takes.
            while trials := guide.propose(min(_BATCH if launches else 1, most - launches)):
                trials = [*map(self._judge.counts.tied, trials)]
                outcomes = run_batch(trials, self._allowance if launches else self._first)
                for trial, outcome in zip(trials, outcomes, strict=True):
                    launches, self._effort = launches + 1, self._effort + outcome.effort
                    judgement = self._judge.judge(trial, outcome)
                    results.add(judgement)
                    self._effort_of_search = self._effort
                    guide.learn(trial, outcome, has_ended=judgement.verdict == "passed")
                    if progress:
                        progress(f"launch {launches:,} of at most {most:,}")
                    results.is_late = monotonic() > (self._inputs.limits.deadline or inf)
                    is_spent = self._effort > most_effort * (1 if results.passed else 2)
                    if results.failure or results.is_late or is_spent:
                        return results
                # What the user has given may be large by itself.
                if launches == 1 and results.passed:
                    self._allow(2 * outcome.effort / outcome.schedules)
                elif launches > 1 and not results.passed:
                    self._allow(4 * self._allowance.first_run)
        return results

    def shrink(self, judgement: Judgement, flaw: Flaw) -> Trial:
        """An error must stay one. A race that was excused may come of any inputs."""
        is_error, length = judgement.verdict == "failed", judgement.outcome.length
        most_effort, tries = self._effort_of_search + _EFFORT_OF_SHRINKING, 0

        def fails(trial: Trial, is_needed: bool) -> bool:
            nonlocal tries
            tries += 1
            if not is_needed and (self._effort > most_effort or tries > _MOST_SHRINKS):
                return False
            outcome = self._run(trial, length, judgement.outcome.allowance)
            if not any(self._place(each) == self._place(flaw) for each in outcome.flaws):
                return False
            if is_needed or not is_error:
                return True
            judged = self._judge.judge(trial, outcome)
            return judged.verdict == "failed" and judged.trial is trial

        return shrunk(judgement.trial, length, self._inputs, self._dimensions, fails)

    def _allow(self, first_run: float) -> None:
        self._allowance = max(self._allowance, self._allowance._replace(first_run=first_run))

    def _place(self, flaw: Flaw) -> object:
        """Unrolling gives a line several instructions."""
        ops = self._inputs.steering.ops
        return flaw.code, frozenset(ops[number].location for number in flaw.ops[:2] if number >= 0)

    def _run(
        self, trial: Trial, length: int = SHORT, allowance: Allowance | None = None
    ) -> TrialOutcome:
        outcome = self._runner.run(trial, allowance or self._allowance, length)
        self._effort += outcome.effort
        return outcome
