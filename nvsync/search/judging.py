"""Tells a fault of the kernel from a launch that its author never meant to allow."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from nvsync.search.counts import TiedCounts
from nvsync.search.excuses import OVERLAP, Excuses
from nvsync.search.inputs import Inputs, Trial
from nvsync.search.outcomes import Judgement, TrialOutcome
from nvsync.search.preconditions import Preconditions
from nvsync.search.space import Dimension


class Judge:
    def __init__(
        self, inputs: Inputs, dimensions: Sequence[Dimension], run: Callable[[Trial], TrialOutcome]
    ) -> None:
        """It may `run` variants of a trial, to see what a flaw needs."""
        invented = frozenset(each.origin for each in dimensions if each.is_invented)
        self.counts = TiedCounts(inputs, invented, run)
        self._preconditions = Preconditions(inputs, invented)
        self._excuses = Excuses(inputs, invented, run)

    def judge(self, trial: Trial, outcome: TrialOutcome) -> Judgement:
        for flaw in outcome.flaws:
            if not flaw.is_ignored and self._preconditions.are_broken(trial, outcome, flaw):
                return Judgement("dropped", trial, outcome, flaw)
        errors = outcome.of("error")
        if errors and self.counts.is_one_wrong(trial, errors):
            return Judgement("dropped", trial, outcome, errors[0])
        excused = []
        for race in (flaw for flaw in errors if flaw.is_race):
            excuse = self._excuses.of(trial, race)
            if not isinstance(excuse, str):
                return excuse or Judgement("failed", trial, outcome, race)
            excused.append((race, excuse))
        warnings = tuple((race, excuse) for race, excuse in excused if excuse != OVERLAP)
        others = [flaw for flaw in errors if not flaw.is_race]
        # What follows an excused race may come of it.
        if len(warnings) < len(excused) or (excused and others):
            return Judgement("dropped", trial, outcome, errors[0], warnings)
        if others:
            return Judgement("failed", trial, outcome, others[0])
        if undecided := outcome.of("undecided"):
            return Judgement("undecided", trial, outcome, undecided[0], warnings)
        return Judgement("passed", trial, outcome, None, warnings)
