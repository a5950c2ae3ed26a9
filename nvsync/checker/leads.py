"""What the runs so far have left to timing, and the schedules that follow it up."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from itertools import chain
from typing import NamedTuple

from nvsync.checker.outcome import OpPair, RunOutcome
from nvsync.checker.policies import Defer, Late, Policy, Reverse, Stale, Stubborn, Trickle
from nvsync.ptx import idioms
from nvsync.ptx.flow import Op


class FollowUp(NamedTuple):
    name: Hashable  # equal for schedules that would do the same
    policy: Policy
    pairs: list[OpPair]  # that stay untried without it


class Leads:
    """Each attribute gathers its namesake of `RunOutcome`."""

    def __init__(self) -> None:
        self.pairs: dict[OpPair, None] = {}
        self.in_warps: dict[Op, None] = {}
        self.timed: dict[Op, None] = {}
        self._crowded: dict[Op, None] = {}

    def add(self, outcome: RunOutcome) -> None:
        self.pairs |= outcome.pairs
        self.in_warps |= outcome.in_warps
        self.timed |= outcome.timed
        self._crowded |= outcome.crowded

    def allow_every_order(self) -> bool:
        """Some order starves any wait, and a watchdog's trap is not meant for that."""
        polls = filter(idioms.is_poll, chain(*self.pairs))
        return bool(self.pairs) and not self.timed and not any(map(idioms.has_watchdog, polls))

    @property
    def ops(self) -> tuple[Op, ...]:
        return tuple(dict.fromkeys(chain(*self.pairs, self.timed)))

    def follow_ups(self, *, has_failed: bool) -> Iterator[FollowUp]:
        polls = {op for pair in self.pairs for op in pair if idioms.is_poll(op)}
        if self.pairs or self.timed or has_failed:
            yield FollowUp(Reverse, Reverse(), [pair for pair in self.pairs if pair[0] is pair[1]])
        if any(map(idioms.is_test, self.timed)):
            yield FollowUp(Late, Late(), [])
        if self.timed:
            yield FollowUp("timed", Defer(self.timed), [])
        yield from self._turned_round()
        yield from self._trickled(polls)
        yield from self._stale(polls)

    def _turned_round(self) -> Iterator[FollowUp]:
        for first, second in self.pairs:
            is_ticket = first is second and idioms.result_is_used(first)
            if is_ticket or (second, first) not in self.pairs:
                policy = Defer([first], splits_warps=first in self.in_warps)
                yield FollowUp((Defer, first), policy, [(first, second)])

    def _trickled(self, polls: set[Op]) -> Iterator[FollowUp]:
        """What a poll waits for comes bit by bit, so it ends at the first value that passes."""
        polled = (pair for pair in self.pairs if polls.intersection(pair))
        awaited = {op: pair for pair in polled for op in pair if op not in polls}
        if awaited:
            yield FollowUp((Defer, *awaited), Defer(awaited), [*awaited.values()])
        if crowded := [op for op in awaited if op in self._crowded]:
            yield FollowUp((Trickle, *crowded), Trickle(crowded), [awaited[op] for op in crowded])

    def _stale(self, polls: set[Op]) -> Iterator[FollowUp]:
        """Loads find old values: beside waits that give up, then one by one, then all at once."""
        reads = {op: pair for pair in self.pairs for op in pair if idioms.only_reads(op)}
        # A polling atomic adds a version with each look, so it would never get to a newer one.
        loads = {
            op: pair
            for op, pair in reads.items()
            if op.instruction.opcode == "ld" or op not in polls
        }
        waits = [op for op in (*self.timed, *polls) if op.instruction.opcode in ("ld", "mbarrier")]
        if impatient := set(filter(idioms.can_give_up, waits)):
            yield FollowUp((Stubborn, len(impatient), len(loads)), Stubborn(impatient, loads), [])
        for op, pair in loads.items():
            if op not in polls and idioms.result_is_used(op):
                yield FollowUp((Stale, op), Stale([op]), [pair])
        if loads:
            yield FollowUp((Stale, *loads), Stale(loads), [*loads.values()])
