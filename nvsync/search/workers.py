"""Runs batches of trials, in this process or in several."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from multiprocessing import get_context

from nvsync.search.effort import Allowance
from nvsync.search.inputs import Trial
from nvsync.search.outcomes import TrialOutcome
from nvsync.search.runner import Runner

_adopted: list[Runner] = []  # in a worker


@contextmanager
def batch_runner(
    runner: Runner, jobs: int
) -> Iterator[Callable[[Sequence[Trial], Allowance], Iterator[TrialOutcome]]]:
    """Workers are forked, so they have the kernel and its arguments without a copy."""
    if jobs == 1:
        yield lambda trials, allowance: (runner.run(trial, allowance) for trial in trials)
        return
    pool = ProcessPoolExecutor(jobs, get_context("fork"), _adopted.append, (runner,))
    try:
        yield lambda trials, allowance: pool.map(partial(_run_adopted, allowance), trials)
    finally:
        pool.shutdown(cancel_futures=True)


def _run_adopted(allowance: Allowance, trial: Trial) -> TrialOutcome:
    return _adopted[0].run(trial, allowance)
