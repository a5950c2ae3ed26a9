"""Finds the scalars that say how many to wait for, and ties them to the launch's shape."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod

from nvsync.search.inputs import Inputs, Trial
from nvsync.search.origins import Origin, Origins
from nvsync.search.outcomes import Flaw, TrialOutcome


class TiedCounts:
    def __init__(
        self, inputs: Inputs, invented: Origins, run: Callable[[Trial], TrialOutcome]
    ) -> None:
        self._inputs, self._invented, self._run = inputs, invented, run
        self._ties: dict[Origin, int] = {}  # which of `_counts` a field must be

    def tied(self, trial: Trial) -> Trial:
        """With each count that has to match the launch's shape doing so."""
        counts = self._counts(trial)
        return {**trial, **{field: counts[at] for field, at in self._ties.items()}}

    def is_one_wrong(self, trial: Trial, errors: Sequence[Flaw]) -> bool:
        """Whether such a field has one right value, and is not it. It is then tied to that."""
        steering, counts = self._inputs.steering, self._counts(trial)
        fields = (o for o in self._invented if o.kind == "field" and isinstance(trial[o], int))
        for field in sorted(filter(steering.is_count, fields)):
            if field in self._ties:
                if trial[field] != counts[self._ties[field]]:
                    return True
                continue
            for at, count in enumerate(counts):
                neighbours = ({**trial, field: n} for n in (count + 1, count - 1) if n >= 0)
                if self._passes({**trial, field: count}) and not all(map(self._passes, neighbours)):
                    self._ties[field] = at
                    return True
            if field not in steering.in_branches and not all(flaw.is_race for flaw in errors):
                return True
        return False

    def _counts(self, trial: Trial) -> list[int]:
        """The CTAs, the other CTAs, all threads, and a CTA's threads and warps."""
        ctas, threads = prod(self._inputs.shape_of(trial).grid), prod(self._inputs.shape.block)
        return [ctas, ctas - 1, ctas * threads, threads, -(-threads // 32)]

    def _passes(self, trial: Trial) -> bool:
        outcome = self._run(trial)
        return not outcome.of("error") and not outcome.of("undecided")
