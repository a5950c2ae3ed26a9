"""Proposes trials: each input's candidates, and moves towards what has not happened yet.

A *move* changes one input of an earlier trial, so that a comparison comes out another way.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count, islice, product
from math import inf, isfinite
from random import Random

from nvsync.search.fills import Fill
from nvsync.search.inputs import Setting, Trial
from nvsync.search.inverses import Guess, Inverses
from nvsync.search.origins import Origin, sources_of
from nvsync.search.outcomes import TrialOutcome
from nvsync.search.runner import Runner
from nvsync.search.space import Dimension
from nvsync.search.watching import ABOVE, BELOW, EQUAL, FALSE, TRUE, Nearest

_PATIENCE = 64  # old trials that a strategy may offer before the next has its turn
_MOST_STARTS, _MOST_GUESSES = 6, 6  # for one comparison
_MOST_COMBINATIONS = 1 << 18


class Guide:
    """What it proposes depends only on the outcomes that it has been told, and on their order."""

    def __init__(self, runner: Runner, dimensions: Sequence[Dimension]) -> None:
        self._runner, self._dimensions = runner, {each.origin: each for each in dimensions}
        self._dice, self._proposed = Random(0), set[tuple[Setting, ...]]()
        self._best: Trial = {each.origin: each.candidates[0] for each in dimensions}
        self._score = (0, 0.0)  # of the best: it ran the most instructions, at the least effort
        self._kept: list[Trial] = []  # each did something that none before it had
        self._too_long: list[Trial] = []
        self._ran: set[int] = set()
        self._compared: set[int] = set()
        self._ways: dict[int, int] = {}  # that each condition has gone
        # For each condition, the orders of its comparisons from which moves have been made.
        self._starts: dict[int, set[tuple[int, ...]]] = defaultdict(set)
        self._moves: deque[tuple[int, Trial]] = deque()  # with the condition that each is to turn
        self._strategies = deque([self._together(), self._one_by_one(), self._mutations()])
        self._rest = self._every_combination()

    def propose(self, most: int) -> list[Trial]:
        """Fewer, once everything has been tried."""
        trials = [*islice(filter(self._is_new, self._open_moves()), (most + 1) // 2)]
        for _ in range(len(self._strategies) * most):
            if len(trials) < most:
                trials += islice(filter(self._is_new, islice(self._strategies[0], _PATIENCE)), 1)
                self._strategies.rotate(-1)
        for rest in (self._open_moves(), self._rest):
            trials += islice(filter(self._is_new, rest), most - len(trials))
        return trials

    def learn(self, trial: Trial, outcome: TrialOutcome, *, has_ended: bool) -> None:
        is_new = not outcome.ran <= self._ran
        self._ran |= outcome.ran
        if any(flaw.code == "step-limit" for flaw in outcome.flaws):
            self._too_long.append(trial)
        for number, ways in outcome.conditions.items():
            is_new |= bool(ways & ~self._ways.get(number, 0))
            # What only a dropped launch did is still to be done.
            self._ways[number] = self._ways.get(number, 0) | ways * has_ended
        if has_ended and (score := (len(outcome.ran), -outcome.effort)) > self._score:
            self._score, self._best = score, trial
        if has_ended and is_new:
            self._kept.append(trial)
        for number, condition in self._comparisons_to_turn(outcome).items():
            moves = self._moves_at(trial, number, outcome.comparisons[number])
            self._moves += ((condition, move) for move in moves)
        self._compared |= outcome.comparisons.keys()

    def _comparisons_to_turn(self, outcome: TrialOutcome) -> dict[int, int]:
        """Each with the open condition that it is for, or with -1 if it is only new."""
        wanted: dict[int, int] = {}
        for condition in filter(self._is_open, outcome.conditions):
            tests = [n for n in self._runner.conditions[condition] if n in outcome.comparisons]
            start = tuple(outcome.comparisons[number].orders for number in tests)
            starts = self._starts[condition]
            if start not in starts and len(starts) < _MOST_STARTS * len(tests):
                starts.add(start)
                wanted |= dict.fromkeys(tests, condition)
        for number, nearest in outcome.comparisons.items():
            if number not in self._compared and not nearest.orders & EQUAL:
                wanted.setdefault(number, -1)
        return wanted

    def _is_open(self, condition: int) -> bool:
        return self._ways.get(condition) != TRUE | FALSE

    def _open_moves(self) -> Iterator[Trial]:
        while self._moves:
            condition, trial = self._moves.popleft()
            if self._is_open(condition):
                yield trial

    def _is_new(self, trial: Trial) -> bool:
        key = tuple(trial.values())
        is_new = key not in self._proposed
        self._proposed.add(key)
        return is_new and not (self._kept and self._is_hopeless(trial))

    def _is_hopeless(self, trial: Trial) -> bool:
        """Whether it is no smaller than two that were too long. The user's ranges are all tried."""
        counts = [o for o, each in self._dimensions.items() if each.allowed and each.is_invented]

        def exceeds(other: Trial) -> bool:
            pairs = ((origin in counts, trial[origin], other[origin]) for origin in trial)
            return all(
                new == old
                or (is_count and isinstance(new, int) and isinstance(old, int) and new > old)
                for is_count, new, old in pairs
            )

        return sum(map(exceeds, self._too_long)) >= 2

    def _together(self) -> Iterator[Trial]:
        dimensions = self._dimensions.values()
        for at in range(max((len(each.candidates) for each in dimensions), default=1)):
            yield {each.origin: each.candidates[at % len(each.candidates)] for each in dimensions}

    def _one_by_one(self) -> Iterator[Trial]:
        dimensions = self._dimensions.values()
        for at in range(max((len(each.candidates) for each in dimensions), default=0)):
            for each in dimensions:
                if at < len(each.candidates):
                    yield {**self._best, each.origin: each.candidates[at]}

    def _mutations(self) -> Iterator[Trial]:
        """Early candidates are the likelier, and the smaller."""
        varied = [each for each in self._dimensions.values() if len(each.candidates) > 1]
        for turn in count() if len(varied) > 1 else ():
            kept = self._kept or [self._best]
            trial = dict(kept[self._below(len(kept))])
            for _ in range(1 + turn % 3):
                each = varied[self._below(len(varied))]
                at = self._below(1 + self._below(len(each.candidates)))
                trial[each.origin] = each.candidates[at]
            yield trial

    def _every_combination(self) -> Iterator[Trial]:
        every = product(*(each.candidates for each in self._dimensions.values()))
        for settings in islice(every, _MOST_COMBINATIONS):
            yield dict(zip(self._dimensions, settings, strict=True))

    def _below(self, limit: int) -> int:
        return int(self._dice.random() * limit)  # the one method that Python keeps the same

    def _moves_at(self, trial: Trial, number: int, nearest: Nearest) -> Iterator[Trial]:
        """Changes one input so that the comparison's sides meet, or cross."""
        inputs = self._runner.inputs
        op = inputs.steering.ops[number]
        inverses = Inverses(inputs.steering, inputs.shape.block, trial)
        values = nearest.left, nearest.right
        for side, operand in enumerate(sources_of(op)[:2]):
            for step, order in ((0, EQUAL), (1, ABOVE), (-1, BELOW)):
                if not nearest.orders & order:
                    target = values[1 - side] + (-step if side else step)
                    now, then = (inverses.guesses(op, operand, x) for x in (values[side], target))
                    for before, after in islice(zip(now, then, strict=False), _MOST_GUESSES):
                        yield from self._moved(trial, after, after.value - before.value)

    def _moved(self, trial: Trial, guess: Guess, change: float) -> Iterator[Trial]:
        origin = guess.origin._replace(kind="cta") if guess.origin.kind == "grid" else guess.origin
        dimension, current = self._dimensions.get(origin), trial.get(origin)
        settings: list[Setting | None] = []
        if dimension and isinstance(current, int | float) and len(dimension.candidates) > 1:
            values = current + change, guess.value + (guess.origin.kind == "cta")
            most = dimension.allowed[-1] if dimension.allowed else inf
            settings = [dimension.nearest(value) for value in values if value <= most]
        elif isinstance(current, Fill):
            settings = [*self._refills(origin, current, guess)]
        yield from ({**trial, origin: setting} for setting in settings if setting is not None)

    def _refills(self, origin: Origin, current: Fill, guess: Guess) -> Iterator[Fill]:
        steering = self._runner.inputs.steering
        if isfinite(guess.value) and not steering.has_structure(origin):
            patch = max(guess.offset, 0) // steering.dtype(origin).itemsize, guess.value
            yield replace(current, patches=(*current.patches, patch))
            yield Fill("choice", (guess.value,))
            yield Fill("choice", (guess.value, guess.value + 1, 0))
