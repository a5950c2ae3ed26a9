"""The choices that the GPU leaves open, made in one particular way."""

from __future__ import annotations

from collections.abc import Iterator
from random import Random

import numpy as np

from nvsync.simulator.lanes import Array, units

_MOST_TEAMS = 4
_SHUFFLED_CLUSTERS = 1024  # at a time


class Schedule:
    """Number 0 runs everything in order for as long as it can, and number 1 in reverse.

    The others are random, and the same on every run.
    """

    def __init__(self, number: int = 0) -> None:
        self.number = number
        self._random = Random(number)
        self._is_random = number > 1

    def flips(self) -> bool:
        """A coin, which only the random schedules toss."""
        return self._is_random and self._random.random() < 0.5

    def clusters(self, count: int) -> Iterator[int]:
        if self.number == 1:
            yield from reversed(range(count))
            return
        for start in range(0, count, _SHUFFLED_CLUSTERS):
            batch = list(range(start, min(count, start + _SHUFFLED_CLUSTERS)))
            if self._is_random:
                self._random.shuffle(batch)
            yield from batch

    def teams(self, threads: int, span: int) -> list[int]:
        """Deals a CTA's warps, or warpgroups, out. The first team runs first."""
        if not self.number:
            return [threads]
        dealt = list(reversed(units(threads, span)))
        if self._is_random:
            self._random.shuffle(dealt)
        count = min(len(dealt), _MOST_TEAMS)
        return [sum(dealt[team::count]) & threads for team in range(count)]

    def pick(self, count: int) -> int:
        return self._random.randrange(count) if self._is_random else 0

    def order(self, count: int) -> Array:
        """In which the threads of one atomic instruction take their turns."""
        if self._is_random:
            return np.array(self._random.sample(range(count), count))
        return np.arange(count)[:: -1 if self.number else 1]
