"""Tells whether a race needs indices that collide, rows that overlap or a CTA too many."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from math import prod

from nvsync.search.candidates import PITCHES
from nvsync.search.fills import Fill
from nvsync.search.inputs import LONG, Inputs, Trial
from nvsync.search.inverses import Inverses
from nvsync.search.origins import Origin, Origins
from nvsync.search.outcomes import Flaw, Judgement, TrialOutcome
from nvsync.search.preconditions import Preconditions
from nvsync.search.touched_memory import TouchedMemory

OVERLAP = "overlap"  # an invented stride made rows overlap, which is not worth a warning

_TRUSTED_AFTER = 3  # times that a race has had an excuse, it is not questioned again
_SHARED_PITCHES = (33, 35, 37, 39)


class Excuses:
    def __init__(
        self, inputs: Inputs, invented: Origins, run: Callable[[Trial], TrialOutcome]
    ) -> None:
        self._inputs, self._steering = inputs, inputs.steering
        self._invented, self._run = invented, run
        self._preconditions = Preconditions(inputs, invented)
        self._latest: dict[tuple[int, ...], str] = {}
        self._times: Counter[tuple[int, ...]] = Counter()

    def of(self, trial: Trial, race: Flaw) -> str | Judgement | None:
        """The code of a warning, OVERLAP, or a variant that has the race with no such excuse."""
        key = tuple(sorted(race.ops))
        if self._times[key] >= _TRUSTED_AFTER:
            return self._latest[key]
        excuse = self._find(trial, race)
        if isinstance(excuse, str):
            self._latest[key] = excuse
            self._times[key] += 1
        return excuse

    def _find(self, trial: Trial, race: Flaw) -> str | Judgement | None:
        indices, failure = self._preconditions.indices_behind(race), None
        for variant in self._spread(trial, indices, race):
            found = self._run(variant)
            same = [flaw for flaw in found.of("error") if flaw.is_race and flaw.pair == race.pair]
            broken = (self._preconditions.are_broken(variant, found, flaw) for flaw in found.flaws)
            if not same or any(broken):
                is_pitch = all(o.kind == "field" and self._steering.is_pitch(o) for o in indices)
                return OVERLAP if is_pitch else "equal-indices"
            failure = failure or Judgement("failed", variant, found, same[0])
        if self._is_of_added_cta(trial, race) and self._ctas_repeat(trial, race):
            return "repeated-cta"
        return failure if _colliding(trial, indices) else None

    def _spread(self, trial: Trial, indices: Sequence[Origin], race: Flaw) -> Iterator[Trial]:
        """Variants in which these inputs cannot make addresses meet, each in another way."""
        steering, ops = self._steering, race.ops_in(self._steering)[:2]
        is_global = any(isinstance(base, Origin) for op in ops for base in steering.buffers(op))
        least = Inverses(steering, self._inputs.shape.block, {}).least_index
        if colliding := _colliding(trial, indices):
            trial = {**trial, **{o: Fill("steps", (least(o), 1, 1)) for o in colliding}}
            yield trial
        own = {origin for op in ops for origin in steering.address(op).origins}
        data = [origin for origin in indices if origin.kind == "data" and origin in own]
        if data and (is_global or len({*ops}) == 1):
            gap = 4 * prod(self._inputs.shape.block) + 3  # more than a CTA adds to an index
            step = gap * len(data)
            apart = {
                o: Fill("steps", (least(o) + at * gap, step, step)) for at, o in enumerate(data)
            }
            yield {**trial, **apart}
        fields = [o for o in indices if o.kind == "field" and isinstance(trial[o], int)]
        fields = [field for field in fields if steering.dtype(field).itemsize > 1]
        pitches = PITCHES if is_global else _SHARED_PITCHES
        for turn, order in enumerate([fields, fields[::-1]] if fields else ()):
            wide = {o: pitches[(turn + 3 * at) % len(pitches)] for at, o in enumerate(order)}
            yield {**trial, **wide}

    def _is_of_added_cta(self, trial: Trial, race: Flaw) -> bool:
        """Whether it is between CTAs, and goes away in a grid of one cluster."""
        least = {origin: 1 for origin in self._invented if origin.kind == "cta"}
        ctas = {cta for each in race.ctas[:2] for cta in each}
        if all(trial[origin] == 1 for origin in least) or len(ctas) < 2:
            return False
        return all(flaw.pair != race.pair for flaw in self._run({**trial, **least}).flaws)

    def _ctas_repeat(self, trial: Trial, race: Flaw) -> bool:
        """Whether, of the CTAs that store to one place, one only does again what the other does."""
        inputs, steering = self._inputs, self._steering
        # Stores of zeros would all look alike.
        free = sorted(steering.pointers - steering.synchronizing)
        noise = {f.data: Fill("random", (1, 100), f.number) for f in free if not inputs.is_given(f)}
        memory = TouchedMemory(inputs.grid({**noise, **trial}, LONG), inputs.limits, by_cta=True)
        pairs = {
            (a, b, by_cta[a] == by_cta[b])  # or both values are unknown
            for by_cta in memory.stored.values()
            for a, b in pairwise(by_cta)
        }
        if not pairs:
            return False
        ops = race.ops_in(steering)[:2]
        if all(op.instruction.opcode not in ("ld", "ldu") for op in ops):
            return all(is_same for _, _, is_same in pairs)
        # An update in place stores other values the second time.
        if any(origin.kind == "cta" for op in ops for origin in steering.operands(op)):
            return False
        return all(memory.touched[a] == memory.touched[b] for a, b, _ in pairs)


def _colliding(trial: Trial, indices: Sequence[Origin]) -> list[Origin]:
    """The data among them that may hold a value twice."""
    return [
        origin
        for origin in indices
        if origin.kind == "data" and not (isinstance(x := trial[origin], Fill) and x.is_distinct)
    ]
