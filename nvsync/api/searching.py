"""Reports on a search over launches."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache

from nvsync.api.subject import Subject
from nvsync.printable import printable
from nvsync.reports import Collector, Repeat, Report, Search, never_ran, source_name, untried_pairs
from nvsync.search.inputs import Inputs, Trial
from nvsync.search.outcomes import Flaw
from nvsync.search.runner import Runner
from nvsync.search.searching import Searcher, SearchResults
from nvsync.search.space import dimensions
from nvsync.search.spelling import options_of, ranges_of
from nvsync.simulator.problems import Problem

_MOST_REPEATS = 4
_EXCUSES = {
    "equal-indices": (
        "if two indices in the inputs are equal or close",
        "if they never are, describe the data (--arg NAME=permutation); or else use atomics",
    ),
    "repeated-cta": (
        "once an added CTA repeats the stores of another",
        "if the grid is never so large, give it (--grid); or else let that CTA exit",
    ),
}


def search_report(
    subject: Subject,
    inputs: Inputs,
    collector: Collector,
    report_on: Callable[[Trial], Report],
    *,
    varies_grid: bool,
    varies_shared: bool,
    schedules: int | None,
    limits_steps: bool,
    budget: int | None,
    jobs: int,
    progress: Callable[[str], None] | None,
) -> Report:
    """`report_on` checks one trial."""
    varied = dimensions(inputs, grid=varies_grid, shared=varies_shared)
    runner = Runner(inputs, collector, schedules)
    searcher = Searcher(runner, varied, limits_steps=limits_steps)
    results = searcher.search(budget, jobs, progress)
    verdicts, ranges = results.verdicts, ranges_of(inputs, results.passed)
    causes = {verdict: _cause(inputs, flaw) for verdict, flaw in results.causes.items()}
    dropped, undecided = verdicts["dropped"], verdicts["undecided"]
    summary = Search(verdicts.total(), dropped, undecided, ranges, (), causes)

    if (failure := results.failure) and failure.flaw:
        report = report_on(trial := searcher.shrink(failure, failure.flaw))
        coverage = f"{report.coverage} {summary.coverage(has_failed=True)}"
        summary = replace(summary, repeats=(_repeat(inputs, failure.flaw.code, trial),))
        return replace(report, coverage=coverage, search=summary)

    repeats: list[Repeat] = []
    problems = cache(lambda judgement: runner.problems(judgement.trial, judgement.outcome))
    for judgement, flaw, code in results.warnings.values():
        problem, known = problems(judgement)[flaw], len(collector.problems)
        if code in _EXCUSES:
            condition, cure = _EXCUSES[code]
            problem = Problem(code, f"{problem.message}, {condition}", cure, problem.parties)
        collector.add(problem)
        if varied and known < len(collector.problems) and len(repeats) < _MOST_REPEATS:
            repeats.append(_repeat(inputs, code, searcher.shrink(judgement, flaw)))
    if (unfinished := results.unfinished) and unfinished.flaw and not results.passed:
        problem, results.ran = problems(unfinished)[unfinished.flaw], {*unfinished.outcome.ran}
        if unfinished.verdict == "dropped":
            message = f"no launch ran to its end: {problem.message}"
            cure = "give the arguments that the kernel's preconditions tie together, or ranges"
            problem = Problem("all-dropped", message, cure, problem.parties)
        collector.add(problem)
    elif results.is_late:
        message = "the search has not ended in the time that it was given"
        cure, grid = "lower the budget, or raise the timeout", inputs.grid(results.passed[0])
        collector.add(Problem("time-limit", message, cure, [grid.first_party()]))
    return _summed_up(subject, inputs, collector, results, replace(summary, repeats=tuple(repeats)))


def _summed_up(
    subject: Subject, inputs: Inputs, collector: Collector, results: SearchResults, summary: Search
) -> Report:
    collector.add_repairs(subject.repairs, subject.file)
    ops, shape = inputs.steering.ops, inputs.shape
    return Report(
        subject.kernel.name,
        shape.grid,
        shape.block,
        shape.cluster or (1, 1, 1),
        inputs.resident,
        collector.findings(subject.sources),
        False,
        results.schedules,
        results.steps,
        summary.coverage(has_failed=False),
        source_name=source_name(subject.kernel.name),
        ignored=collector.ignored(subject.sources),
        never_ran=never_ran(
            subject.modules, [subject.kernel], (ops[n] for n in results.ran), subject.sources
        ),
        untried=untried_pairs(((ops[a], ops[b]) for a, b in results.untried), subject.sources),
        search=summary,
    )


def _cause(inputs: Inputs, flaw: Flaw) -> str:
    ops = flaw.ops_in(inputs.steering)
    return printable(f"{flaw.code} at {ops[0].location}") if ops else flaw.code


def _repeat(inputs: Inputs, code: str, trial: Trial) -> Repeat:
    options = options_of(inputs, trial)
    keywords = (f"{name}={value!r}" for name, value in options.items() if value != {})
    return Repeat(code, options, f"nvsync.check({', '.join(['...', *keywords])})")
