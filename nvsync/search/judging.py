"""Tells a fault of the kernel from a launch that its author never meant to allow."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import prod
from typing import Literal

from nvsync.ptx.effects import is_contested
from nvsync.ptx.flow import Op
from nvsync.search.candidates import PITCHES
from nvsync.search.fills import ZEROS, Fill
from nvsync.search.footprints import TouchedMemory
from nvsync.search.inputs import LONG, Trial
from nvsync.search.origins import POLL, SHARED_SIZE, WRITTEN, Origin, is_strong
from nvsync.search.outcomes import Flaw, Runner, TrialOutcome
from nvsync.search.space import Dimension
from nvsync.simulator.machine import Machine
from nvsync.simulator.schedule import Infeasible, Schedule

_RETRIES, _MOST_DEFERRED, _MODERN_SM = 3, 6, 70


@dataclass(frozen=True)
class Judgement:
    """`flaw` is the reason for the verdict. `trial` may be a variant of the one judged."""

    verdict: Literal["passed", "failed", "dropped", "undecided"]
    trial: Trial
    outcome: TrialOutcome
    flaw: Flaw | None = None
    excused: tuple[tuple[Flaw, str], ...] = ()  # races, with the code of the warning for each


class Judge:
    def __init__(
        self, runner: Runner, dimensions: Sequence[Dimension], run: Callable[[Trial], TrialOutcome]
    ) -> None:
        self._runner, self._run = runner, run
        self._inputs, self._steering = runner.inputs, runner.inputs.steering
        self._invented = {each.origin for each in dimensions if each.is_invented}
        self._excuses: dict[tuple[int, ...], str] = {}
        self._retries: Counter[tuple[int, ...]] = Counter()
        self._ties: dict[Origin, int] = {}  # which of `_counts` a field must be

    def tied(self, trial: Trial) -> Trial:
        """With each count that has to match the launch's shape doing so."""
        counts = self._counts(trial)
        return {**trial, **{field: counts[at] for field, at in self._ties.items()}}

    def judge(self, trial: Trial, outcome: TrialOutcome) -> Judgement:
        for flaw in outcome.flaws:
            if not flaw.is_ignored and self._breaks_precondition(trial, outcome, flaw):
                return Judgement("dropped", trial, outcome, flaw)
        errors = outcome.of("error")
        if errors and self._has_wrong_count(trial, errors):
            return Judgement("dropped", trial, outcome, errors[0])
        excused, others = [], []
        for flaw in errors:
            excuse = self._excuse(trial, outcome, flaw) if flaw.is_race else None
            if isinstance(excuse, Judgement):
                return excuse
            if excuse:
                excused.append((flaw, excuse))
            elif flaw.is_race:
                return Judgement("failed", trial, outcome, flaw)
            else:
                others.append(flaw)
        # What follows an excused race may come of it.
        if any(excuse == "overlap" for _, excuse in excused) or (excused and others):
            kept = tuple(each for each in excused if each[1] != "overlap")
            return Judgement("dropped", trial, outcome, errors[0], kept)
        if others:
            return Judgement("failed", trial, outcome, others[0])
        if undecided := outcome.of("undecided"):
            return Judgement("undecided", trial, outcome, undecided[0], tuple(excused))
        return Judgement("passed", trial, outcome, None, tuple(excused))

    def _ops(self, flaw: Flaw) -> list[Op]:
        return [self._steering.ops[number] for number in flaw.ops if number >= 0]

    def _breaks_precondition(self, trial: Trial, outcome: TrialOutcome, flaw: Flaw) -> bool:
        steering, ops = self._steering, self._ops(flaw)
        if not ops or flaw.code == "memory-limit":
            return bool(ops)
        active = {
            o for o in self._invented if trial[o] != ZEROS and (o.kind, trial[o]) != ("cta", 1)
        }
        active -= set() if SHARED_SIZE in steering.steers else {SHARED_SIZE}
        address, operands = steering.address(ops[0]).origins, steering.operands(ops[0])
        if flaw.code == "trap":
            return not steering.ends_wait(ops[0]) and not self._depends_on_schedule(
                trial, outcome, ops[0]
            )
        if flaw.code == "out-of-bounds":
            buffers = steering.buffers(ops[0])
            fields = [base for base in buffers if isinstance(base, Origin)]
            if not buffers or not all(map(self._inputs.is_given, fields)):
                return True
            if (
                fields or buffers & steering.dynamic_shared
            ):  # its size goes with the other arguments
                return bool(active) or (SHARED_SIZE in trial and not fields)
            return any(origin.kind == "data" for origin in address & self._invented)
        if flaw.code == "deadlock":  # as when a hash table is full
            probes = (steering.address(op).origins & self._invented for op in ops if is_strong(op))
            return any(origin.kind == "data" for origins in probes for origin in origins)
        is_invalid = flaw.code in ("misaligned", "bad-operand", "wrong-space")
        return is_invalid and any(o.kind != "cta" for o in (address | operands) & self._invented)

    def _depends_on_schedule(self, trial: Trial, outcome: TrialOutcome, trap: Op) -> bool:
        steering = self._steering
        if not outcome.traps_plainly:
            return True
        if not any(steering.condition(op) & {POLL, WRITTEN} for op in steering.deciders(trap)):
            return False
        if any(flaw.is_race and not self._shared_origins(flaw) for flaw in outcome.flaws):
            return True
        strong = [op for op in steering.addresses if is_contested(op.instruction, _MODERN_SM)]
        for choice in (False, True, *strong[:_MOST_DEFERRED]):
            grid, schedule = self._inputs.grid(trial, outcome.length), Schedule()
            schedule.reverses, schedule.splits_warps = choice is True, True
            if isinstance(choice, Op):
                same = (op for op in grid.program.entry.ops if op.instruction is choice.instruction)
                schedule.deferred = frozenset(same)
            try:
                if not Machine(
                    grid.program.image.memory, [grid], self._inputs.limits, schedule
                ).run():
                    return True
            except Infeasible:
                continue
        return False

    def _counts(self, trial: Trial) -> list[int]:
        ctas, threads = prod(self._inputs.shape_of(trial).grid), prod(self._inputs.shape.block)
        return [ctas, ctas - 1, ctas * threads, threads, -(-threads // 32)]

    def _has_wrong_count(self, trial: Trial, errors: Sequence[Flaw]) -> bool:
        """Whether a field that says how many to wait for has one right value, and is not it."""
        steering = self._steering
        for field in sorted(self._invented):
            if (
                not isinstance(trial[field], int)
                or field.kind != "field"
                or not steering.is_count(field)
            ):
                continue
            counts = self._counts(trial)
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

    def _passes(self, trial: Trial) -> bool:
        outcome = self._run(trial)
        return not outcome.of("error") and not outcome.of("undecided")

    def _shared_origins(self, race: Flaw) -> list[Origin]:
        """The invented inputs that can be blamed for two addresses being equal."""
        steering = self._steering

        def is_index(origin: Origin) -> bool:
            is_plain = origin.kind == "field" and origin not in steering.in_branches
            return (
                origin.kind == "data"
                or is_plain
                or (origin.kind == "field" and steering.is_pitch(origin))
            )

        sides = [steering.address(op).origins & self._invented for op in self._ops(race)[:2]]
        blamed = [{*filter(is_index, side)} for side in sides]
        return sorted(set().union(*blamed)) if all(blamed) else []

    def _excuse(self, trial: Trial, outcome: TrialOutcome, race: Flaw) -> str | Judgement | None:
        """The code of a warning, `overlap`, or a variant that has the race with no such excuse."""
        key = tuple(sorted(race.ops))
        if self._retries[key] >= _RETRIES:
            return self._excuses[key]
        excuse = self._fresh_excuse(trial, outcome, race)
        if isinstance(excuse, str):
            self._excuses[key] = excuse
            self._retries[key] += 1
        return excuse

    def _fresh_excuse(
        self, trial: Trial, outcome: TrialOutcome, race: Flaw
    ) -> str | Judgement | None:
        origins, failure = self._shared_origins(race), None
        for variant in self._spread(trial, origins, race):
            found = self._run(variant)
            same = [f for f in found.of("error") if f.is_race and {*f.ops[:2]} == {*race.ops[:2]}]
            if not same or any(self._breaks_precondition(variant, found, f) for f in found.flaws):
                is_pitch = all(o.kind == "field" and self._steering.is_pitch(o) for o in origins)
                return "overlap" if is_pitch else "equal-indices"
            failure = failure or Judgement("failed", variant, found, same[0])
        if self._repeats(trial, outcome, race):
            return "repeated-cta"
        return (
            failure
            if any(o.kind == "data" and not _is_distinct(trial[o]) for o in origins)
            else None
        )

    def _spread(self, trial: Trial, origins: Sequence[Origin], race: Flaw) -> Iterator[Trial]:
        """Variants in which these inputs cannot make addresses meet, each in another way."""
        data = [origin for origin in origins if origin.kind == "data"]
        fields = [
            o
            for o in origins
            if o.kind == "field"
            and isinstance(trial[o], int)
            and self._steering.dtype(o).itemsize > 1
        ]
        ops = self._ops(race)[:2]
        is_global = any(isinstance(b, Origin) for op in ops for b in self._steering.buffers(op))
        gap = 4 * prod(self._inputs.shape.block) + 3
        if not all(_is_distinct(trial[origin]) for origin in data):
            yield {
                **trial,
                **{o: Fill("steps", (0, 1, 1)) for o in data if not _is_distinct(trial[o])},
            }
        if data and (is_global or len({*ops}) == 1):
            step = gap * len(data)
            yield {
                **trial,
                **{o: Fill("steps", (at * gap, step, step)) for at, o in enumerate(data)},
            }
        pitches = PITCHES if is_global else (33, 35, 37, 39)
        for turn in range(2 if fields else 0):
            order = fields[:: 1 - 2 * turn]
            yield {
                **trial,
                **{o: pitches[(turn + 3 * at) % len(pitches)] for at, o in enumerate(order)},
            }

    def _repeats(self, trial: Trial, outcome: TrialOutcome, race: Flaw) -> bool:
        """Whether the race is between CTAs of which one only does again what the other does."""
        if not any(o.kind == "cta" and trial[o] != 1 for o in self._invented):
            return False
        axes = {origin: 1 for origin in self._invented if origin.kind == "cta"}
        if len({cta for ctas in race.ctas[:2] for cta in ctas}) < 2:
            return False
        if any({*flaw.ops[:2]} == {*race.ops[:2]} for flaw in self._run({**trial, **axes}).flaws):
            return False
        steering = self._steering
        # Stores of zeros would all look alike.
        free = sorted(steering.pointers - steering.synchronizing)
        noise = {
            f.data: Fill("random", (1, 100), f.number) for f in free if not self._inputs.is_given(f)
        }
        grid = self._inputs.grid(noise | dict(trial), LONG)
        found = TouchedMemory(grid, self._inputs.limits, by_cta=True)
        clashes = [by_cta for by_cta in found.stored.values() if len(by_cta) > 1]

        pairs = {(a, b, by_cta[a] == by_cta[b]) for by_cta in clashes for a, b in pairwise(by_cta)}
        ops = self._ops(race)[:2]
        if all(op.instruction.opcode not in ("ld", "ldu") for op in ops):
            return bool(pairs) and all(is_same for _, _, is_same in pairs)  # or both are unknown
        # An update in place stores other values the second time.
        if any(origin.kind == "cta" for op in ops for origin in steering.operands(op)):
            return False
        return bool(pairs) and all(found.touched[a] == found.touched[b] for a, b, _ in pairs)


def _is_distinct(setting: object) -> bool:
    return isinstance(setting, Fill) and setting.is_distinct
