"""Checks the options that `check`, `simulate` and a session share."""

from __future__ import annotations

from collections.abc import Callable
from math import inf
from numbers import Integral, Real
from time import monotonic

from nvsync.errors import InputError
from nvsync.simulator.machine import Limits

DEFAULT_ARCH = "sm_90a"


def require_integer(name: str, value: object, least: int, most: int | None = None) -> None:
    if not isinstance(value, Integral) or not least <= int(value) <= (most or int(value)):
        bounds = f"from {least} to {most}" if most else f"of at least {least}"
        raise InputError(f"{name} must be an integer {bounds}, not {value!r}")


def require_efforts(schedules: int | None, search: bool, budget: int | None, jobs: int) -> None:
    for name, value in (("schedules", schedules), ("budget", budget)):
        if value is not None:
            require_integer(name, value, 1)
    require_integer("jobs", jobs, 1)
    if not search and (budget or jobs > 1):
        raise InputError("a budget and jobs are for a search", cure="add search=True (--search)")


def deadline_of(timeout: float | None) -> float:
    """On the clock of `time.monotonic`."""
    if timeout is not None and not (isinstance(timeout, Real) and timeout > 0):
        raise InputError(f"timeout must be a positive number of seconds, not {timeout!r}")
    return monotonic() + (timeout or inf)


def limits_of(max_steps: int, deadline: float, progress: Callable[[str], None] | None) -> Limits:
    require_integer("max_steps", max_steps, 1)
    return Limits(max_steps, deadline, progress and (lambda steps: progress(f"{steps:,} steps")))
