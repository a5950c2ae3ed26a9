"""Estimates what a launch costs from what happens in it, so that all machines agree on it.

A unit is about a microsecond. The weights were fitted to the kernels of several compilers.
"""

from __future__ import annotations

from typing import NamedTuple

from nvsync.errors import NvsyncError
from nvsync.simulator.events import Access
from nvsync.simulator.memory import Region

STEP = 16
_LAUNCH, _INSTRUCTION, _ELEMENT = 5000, 30, 1 / 32
_ACCESS, _OTHER_EVENT, _PLAIN_LANE, _STRONG_LANE = 50, 450, 1 / 4, 5
_ASYNCHRONOUS, _BYTE, _FEWEST_SCHEDULES = 600, 1 / 400, 8
_RACE = 2500  # each time that two accesses are found to race


class Allowance(NamedTuple):
    """The effort that one launch may take: under its first schedule, and under all."""

    first_run: float
    all_runs: float


class TooLong(NvsyncError):
    """A run has used up its allowance."""


class Meter:
    """Listens to a launch's first run, which stands for the others."""

    def __init__(self, allowance: Allowance) -> None:
        self.allowance, self._effort, self._races = allowance, 0.0, 0
        self._extents: dict[Region, int] = {}

    def hear(self, event: object, races: int) -> None:
        """`races` counts those so far."""
        self._effort += _RACE * (races - self._races)
        self._races = races
        if isinstance(event, Access):
            lanes = event.actor.lanes.count * len(event.actor.roster.clusters)
            self._effort += _ACCESS + lanes * (_STRONG_LANE if event.mode.scope else _PLAIN_LANE)
            if event.extent > (known := self._extents.get(event.region, 0)):
                self._extents[event.region] = event.extent
                self._effort += _BYTE * (event.extent - known)
            self._effort += _ASYNCHRONOUS * (event.ends is not None)
        else:
            self._effort += _OTHER_EVENT
        if self._effort > self.allowance.first_run:
            raise TooLong("the launch is too long for a search")

    @property
    def schedules(self) -> int:
        """How many runs like it the allowance has room for."""
        return max(_FEWEST_SCHEDULES, int(min(self.allowance.all_runs / self._effort, 1 << 30)))

    def total(self, runs: int, steps: int, instructions: int, elements: int) -> float:
        start = _LAUNCH + _INSTRUCTION * instructions + _ELEMENT * elements
        return start + STEP * steps + runs * self._effort
