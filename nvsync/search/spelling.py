"""Spells trials for the user: one as the keywords of `check`, and many as ranges."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from nvsync.search.descriptions import Listed
from nvsync.search.fills import ZEROS
from nvsync.search.inputs import Inputs, Trial
from nvsync.search.origins import SHARED_SIZE, Origin
from nvsync.simulator.problems import count


def options_of(inputs: Inputs, trial: Trial) -> dict[str, Any]:
    """The keywords of `check` that give the launch of a shrunk trial."""
    options: dict[str, Any] = {}
    if any(origin.kind == "cta" for origin in trial):
        grid = list(inputs.shape_of(trial).grid)
        while len(grid) > 1 and grid[-1] == 1:
            grid.pop()
        options["grid"] = grid
    if SHARED_SIZE in trial:
        options["shared"] = trial[SHARED_SIZE]
    options["args"] = {}
    for origin in sorted(trial, key=lambda origin: (origin.number, origin.offset)):
        setting = trial[origin]
        is_zeros = setting == ZEROS or (isinstance(setting, Listed) and not any(setting.data))
        is_default = is_zeros and not inputs.is_given(origin)
        if origin.kind in ("field", "data") and not is_default:
            is_number = isinstance(setting, int | float)
            options["args"][inputs.key(origin)] = setting if is_number else str(setting)
    return options


def ranges_of(inputs: Inputs, trials: Sequence[Trial]) -> dict[str, str]:
    ranges = {}
    for origin in trials[0] if trials else ():
        settings: set[Any] = {trial[origin] for trial in trials}
        if origin.kind == "cta":
            settings = {inputs.shape_of(trial).grid[origin.number] for trial in trials}
        if origin.kind == "data":
            text = f"with {count(len(settings), 'kind')} of data"
        elif origin == SHARED_SIZE and origin not in inputs.steering.steers:
            text = "as needed"
        elif len(settings) > 1:
            text = f"{min(settings)}..{max(settings)} ({len(settings)} values)"
        else:
            text = str(min(settings))
        ranges[_name(inputs, origin)] = text
    return ranges


def _name(inputs: Inputs, origin: Origin) -> str:
    if origin.kind == "cta":
        return f"grid.{'xyz'[origin.number]}"
    return "dynamic shared memory" if origin == SHARED_SIZE else inputs.label(origin)
