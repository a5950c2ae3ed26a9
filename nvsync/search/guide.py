"""Proposes trials: each input's candidates, and moves towards what has not happened yet."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count, islice, product
from math import inf, isfinite
from random import Random

from nvsync.search.fills import Fill
from nvsync.search.inputs import Setting, Trial
from nvsync.search.inverses import Guess, Inverses
from nvsync.search.origins import Origin, sources_of
from nvsync.search.outcomes import ABOVE, BELOW, EQUAL, FALSE, TRUE, Nearest, Runner, TrialOutcome
from nvsync.search.space import Dimension

_PATIENCE, _MOST_LEADS, _MOST_COMBINATIONS = 64, 6, 1 << 18


class Guide:
    """What it proposes depends only on the outcomes that it has been told, and on their order."""

    def __init__(self, runner: Runner, dimensions: Sequence[Dimension]) -> None:
        self._runner, self._dimensions = runner, {each.origin: each for each in dimensions}
        self._dice, self._proposed = Random(0), set[tuple[Setting, ...]]()
        self._best: Trial = {each.origin: each.candidates[0] for each in dimensions}
        self._score = (0, 0.0)
        self._kept: list[Trial] = []  # each did something that none before it had
        self._too_long: list[Trial] = []
        self._ran: set[int] = set()
        self._orders: dict[int, int] = {}
        self._ways: dict[int, int] = {}
        self._leads: dict[int, set[tuple[int, ...]]] = {}  # for a condition, by its comparisons
        self._moves: deque[tuple[int, Trial]] = deque()  # with the condition that each is to turn
        self._streams = deque([self._together(), self._one_by_one(), self._mutations()])
        self._rest = self._every_combination()

    def propose(self, most: int) -> list[Trial]:
        """Fewer, once everything has been tried."""
        trials = [*islice(filter(self._is_new, self._open_moves()), (most + 1) // 2)]
        for _ in range(len(self._streams) * most):
            if len(trials) < most:
                trials += islice(filter(self._is_new, islice(self._streams[0], _PATIENCE)), 1)
                self._streams.rotate(-1)
        for rest in (self._open_moves(), self._rest):
            trials += islice(filter(self._is_new, rest), most - len(trials))
        return trials

    def learn(self, trial: Trial, outcome: TrialOutcome, *, has_ended: bool) -> None:
        is_new = not outcome.ran <= self._ran
        self._ran |= outcome.ran
        self._too_long += [trial] * any(flaw.code == "step-limit" for flaw in outcome.flaws)
        for number, ways in outcome.conditions.items():
            is_new |= bool(ways & ~self._ways.get(number, 0))
            # What only a dropped launch did is still to be done.
            self._ways[number] = self._ways.get(number, 0) | ways * has_ended
        if has_ended:
            score = len(outcome.ran), -outcome.effort
            self._score, self._best = max(
                (self._score, self._best), (score, trial), key=lambda x: x[0]
            )
            self._kept += [trial] * is_new
        wanted: dict[int, int] = {}
        for number in outcome.conditions:
            tests = [
                each for each in self._runner.conditions[number] if each in outcome.comparisons
            ]
            lead = tuple(outcome.comparisons[each].orders for each in tests)
            leads = self._leads.setdefault(number, set())
            if (
                self._is_open(number)
                and lead not in leads
                and len(leads) < _MOST_LEADS * len(tests)
            ):
                leads.add(lead)
                wanted |= dict.fromkeys(tests, number)
        for number, nearest in outcome.comparisons.items():
            if number not in self._orders and not nearest.orders & EQUAL:
                wanted.setdefault(number, -1)
            self._orders[number] = self._orders.get(number, 0) | nearest.orders
        for number, condition in wanted.items():
            moves = self._moves_at(trial, number, outcome.comparisons[number])
            self._moves += ((condition, move) for move in moves)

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
                trial[each.origin] = each.candidates[
                    self._below(1 + self._below(len(each.candidates)))
                ]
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
        op, inverses = (
            inputs.steering.ops[number],
            Inverses(inputs.steering, inputs.shape.block, trial),
        )
        values = nearest.left, nearest.right
        for side, operand in enumerate(sources_of(op)[:2]):
            for step, order in ((0, EQUAL), (1, ABOVE), (-1, BELOW)):
                if not nearest.orders & order:
                    target = values[1 - side] + (-step if side else step)
                    now, then = (inverses.guesses(op, operand, x) for x in (values[side], target))
                    for before, after in islice(zip(now, then, strict=False), _MOST_LEADS):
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
        if isfinite(guess.value) and not steering.is_offsets(origin):
            patch = max(guess.offset, 0) // steering.dtype(origin).itemsize, guess.value
            yield replace(current, patches=(*current.patches, patch))
            yield Fill("choice", (guess.value,))
            yield Fill("choice", (guess.value, guess.value + 1, 0))
