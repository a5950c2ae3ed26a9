"""Tells whether a flaw only shows that an invented input has broken a kernel's precondition."""

from __future__ import annotations

from collections.abc import Iterator
from math import prod

from nvsync.ptx.effects import is_contested
from nvsync.ptx.flow import Op
from nvsync.search.fills import ZEROS
from nvsync.search.inputs import Inputs, Trial
from nvsync.search.origins import POLL, SHARED_SIZE, WRITTEN, Origin, Origins, is_strong
from nvsync.search.outcomes import Flaw, TrialOutcome
from nvsync.simulator.machine import Machine
from nvsync.simulator.schedule import Infeasible, Schedule

_MOST_DEFERRED, _MODERN_SM = 6, 70


class Preconditions:
    def __init__(self, inputs: Inputs, invented: Origins) -> None:
        self._inputs, self._steering, self._invented = inputs, inputs.steering, invented

    def are_broken(self, trial: Trial, outcome: TrialOutcome, flaw: Flaw) -> bool:
        steering = self._steering
        if not (ops := flaw.ops_in(steering)):
            return False
        op = ops[0]
        match flaw.code:
            case "memory-limit":
                return True
            case "trap":
                return not (steering.ends_wait(op) or self._depends_on_schedule(trial, outcome, op))
            case "out-of-bounds":
                return self._explains_overrun(trial, op)
            case "deadlock":
                probes = filter(is_strong, ops)  # as of a hash table that is full
                is_full = any(map(self._follows_invented_data, probes))
                return is_full or self._exceeds_resident(trial)
            case "misaligned" | "bad-operand" | "wrong-space":
                used = steering.address(op).origins | steering.operands(op)
                return any(origin.kind != "cta" for origin in used & self._invented)
        return False

    def indices_behind(self, race: Flaw) -> list[Origin]:
        """The invented inputs that can be blamed for its two addresses being equal."""
        steering = self._steering

        def is_index(origin: Origin) -> bool:
            if origin.kind == "field":
                return origin not in steering.in_branches or steering.is_pitch(origin)
            return origin.kind == "data"

        sides = [
            {*filter(is_index, steering.indices(op) & self._invented)}
            for op in race.ops_in(steering)[:2]
        ]
        return sorted(set().union(*sides)) if all(sides) else []

    def _exceeds_resident(self, trial: Trial) -> bool:
        """Each axis of an invented grid fits, but their product may not."""
        is_invented = any(origin.kind == "cta" for origin in self._invented)
        ctas = prod(self._inputs.shape_of(trial).grid)
        return is_invented and ctas > (self._inputs.resident or ctas)

    def _follows_invented_data(self, op: Op) -> bool:
        origins = self._steering.address(op).origins
        return any(origin.kind == "data" for origin in origins & self._invented)

    def _explains_overrun(self, trial: Trial, op: Op) -> bool:
        steering = self._steering
        buffers = steering.buffers(op)
        fields = [base for base in buffers if isinstance(base, Origin)]
        if not buffers or not all(map(self._inputs.is_given, fields)):
            return True
        # The size of a given buffer, or of dynamic shared memory, goes with the other arguments.
        if fields:
            return self._departs_from_plain_check(trial)
        if buffers & steering.dynamic_shared:
            return SHARED_SIZE in trial or self._departs_from_plain_check(trial)
        return self._follows_invented_data(op)

    def _departs_from_plain_check(self, trial: Trial) -> bool:
        """Without a search, buffers hold zeros and the grid is one cluster."""
        return any(
            trial[origin] != ZEROS and (origin.kind, trial[origin]) != ("cta", 1)
            for origin in self._invented
            if origin != SHARED_SIZE or origin in self._steering.steers
        )

    def _depends_on_schedule(self, trial: Trial, outcome: TrialOutcome, trap: Op) -> bool:
        steering = self._steering
        if not outcome.traps_plainly:
            return True
        if not any(steering.condition(op) & {POLL, WRITTEN} for op in steering.deciders(trap)):
            return False
        if any(flaw.is_race and not self.indices_behind(flaw) for flaw in outcome.flaws):
            return True
        for machine in self._in_other_orders(trial, outcome.length):
            try:
                if not machine.run():
                    return True
            except Infeasible:
                continue
        return False

    def _in_other_orders(self, trial: Trial, length: int) -> Iterator[Machine]:
        """Forwards, backwards, and with each of the first contested instructions put off."""
        contested = [
            op.instruction
            for op in self._steering.addresses
            if is_contested(op.instruction, _MODERN_SM)
        ]
        orders = [(False, None), (True, None), *((False, x) for x in contested[:_MOST_DEFERRED])]
        for reverses, deferred in orders:
            grid, schedule = self._inputs.grid(trial, length), Schedule()
            schedule.reverses, schedule.splits_warps = reverses, True
            ops = grid.program.entry.ops
            schedule.deferred = frozenset(op for op in ops if op.instruction is deferred)
            yield Machine(grid.program.image.memory, [grid], self._inputs.limits, schedule)
