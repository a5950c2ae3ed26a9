"""Checks that a CTA's shared memory is used only while the CTA runs."""

from __future__ import annotations

from collections.abc import Iterator

from nvsync.checker import clocks
from nvsync.checker.clocks import EXECUTED, NOTHING, join
from nvsync.checker.ordering import Order, Step, reached
from nvsync.checker.records import AccessRecord
from nvsync.ptx.effects import BULK, TCGEN05
from nvsync.simulator.forking import Forked
from nvsync.simulator.problems import Party, Problem, merged


class Lifetime(Forked):
    """The memory lasts until the last thread exits, so one thread's exit must follow each use."""

    def __init__(self, order: Order, rank: int) -> None:
        self._order, self._rank = order, rank
        self._known = NOTHING
        self._exits: list[Step] = []
        self._copies: dict[object, AccessRecord] = {}  # the last of each, as of the visits
        self._visits: dict[object, Step] = {}
        self._commits: dict[object, tuple[Step, bool]] = {}  # and whether it arrives here
        self._greeted = [0] * order.ranks  # the threads of other CTAs that know it has started

    def exit(self, step: Step) -> None:
        self._exits.append(step)
        self._known = join(self._known, clocks.on(self._order.release(step), EXECUTED))

    def copy(self, record: AccessRecord) -> None:
        columns = tuple(column for column, _ in record.phases)
        key = record.actor.op, record.actor.rank, record.bits, record.track, columns
        self._copies[key] = record

    def commit(self, step: Step, *, arrives: bool) -> None:
        """Another CTA's `tcgen05.commit` arrives here later, or else is one of this CTA's pair."""
        self._commits[step.actor.op, step.rank, step.bits, arrives] = step, arrives

    def visit(
        self, step: Step, is_over: bool = True, doing: str = "its shared memory is used"
    ) -> Problem | None:
        """Threads of another CTA use it."""
        order = self._order
        if is_over:
            self._visits[step.actor.op, step.rank, step.bits] = step
        new = ~self._greeted[step.rank]
        self._greeted[step.rank] |= step.bits
        early = sum(
            bits
            for bits, clock in order.views(step, new)
            if not reached(clocks.near(clocks.on(clock, EXECUTED)), order.task, self._rank, 1)
        )
        if not early:
            return None
        message = f"{self._name} may not have started when {doing}"
        parties = [order.party(step, "using it", early)]
        return Problem("peer-not-started", message, "begin with a cluster barrier", parties)

    def problems(self) -> Iterator[Problem]:
        """To ask once the whole cluster has exited."""
        order = self._order
        for step in self._visits.values():
            if late := order.unknown(step, self._known):
                yield self._too_soon(
                    order.party(step, "using it", late), "end with a cluster barrier"
                )
        yield from self._late_commits()
        for record in self._copies.values():
            if late := record.unknown(clocks.near(self._known)):
                is_remote = order.ranks > 1 and record.phases and not record.mode.writes
                noun = record.engine.noun if record.engine else "copy"
                cure = f"wait for the {noun} before the exit"
                cure += ", then for the cluster" * bool(is_remote)
                user = order.party(record.step, f"starting a {noun} that uses it", late)
                problem = self._too_soon(user, cure)
                # CUTLASS's Blackwell epilogue exits with its last stores under way.
                if record.engine is BULK and order.task.traits.is_blackwell:
                    problem.code = "exit-during-store"
                yield problem

    def _late_commits(self) -> Iterator[Problem]:
        order, known = self._order, clocks.near(self._known)
        for step, arrives in self._commits.values():
            if arrives:
                track = order.tracks.index(TCGEN05.writes)
                if late := step.bits & ~reached(known, order.task, step.rank, step.stamp, track):
                    user = order.party(step, "committing to its mbarrier", late)
                    yield self._too_soon(user, "wait for that mbarrier before the exit")
            elif late := order.unknown(step, self._known):
                message = f"{self._name} may have exited when its pair commits"
                parties = [order.party(step, "committing", late), *self._exiting()]
                yield Problem("cta-pair", message, "end with a cluster barrier", parties)

    def _exiting(self) -> list[Party]:
        return merged(self._order.party(step, "exiting") for step in self._exits)

    @property
    def _name(self) -> str:
        return f"CTA {self._order.roster.ctas[self._rank][0]}"

    def _too_soon(self, user: Party, cure: str) -> Problem:
        message = f"{self._name} can exit while its shared memory is still in use"
        return Problem("exit-while-in-use", message, cure, [user, *self._exiting()])
