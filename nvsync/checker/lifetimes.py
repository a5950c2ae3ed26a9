"""Checks that a CTA's shared memory is used only while the CTA runs."""

from __future__ import annotations

from collections.abc import Iterator

from nvsync.checker import clocks
from nvsync.checker.accesses import Access
from nvsync.checker.clocks import EXECUTED, Clock, join
from nvsync.checker.ordering import Order
from nvsync.checker.phases import Step
from nvsync.simulator.problems import Party, Problem, merged


class Lifetime:
    """The memory lasts until the last thread exits, so one thread's exit must follow each use."""

    def __init__(self, order: Order) -> None:
        self._order = order
        self._known: Clock = {}
        self._exits: list[Step] = []
        self._copies: list[Access] = []
        self._visits: dict[object, Step] = {}
        self._greeted: dict[int, int] = {}  # the threads of other CTAs that know it has started

    def exit(self, step: Step) -> None:
        self._exits.append(step)
        self._known = join(self._known, step.order.release(step.bits, step.stamp))

    def copy(self, access: Access) -> None:
        self._copies.append(access)

    def visit(self, step: Step, is_over: bool = True) -> Iterator[Problem]:
        """Threads of another CTA use it."""
        index = step.order.index
        if is_over:
            self._visits[step.op, index, step.bits] = step
        if new := step.bits & ~self._greeted.get(index, 0):
            self._greeted[index] = self._greeted.get(index, 0) | new
            if early := sum(
                bits
                for bits, clock in step.order.clocks.of(new)
                if not clocks.entry_of(clock, self._order.index)
            ):
                yield Problem(
                    "peer-not-started",
                    f"CTA {self._order.index} may not have started when its shared memory is used",
                    "begin with a cluster barrier",
                    [step.party("using it", early)],
                )

    def problems(self) -> Iterator[Problem]:
        """To ask once the whole cluster has exited."""
        for step in self._visits.values():
            if late := step.unknown_to(self._known):
                yield self._too_soon(step.party("using it", late), "end with a cluster barrier")
        for access in self._copies:
            if late := access.unknown(self._known, EXECUTED):
                cure = "wait for the copy before the exit" + ", then for the cluster" * any(
                    p.cta != self._order.index for p in access.phases
                )
                yield self._too_soon(access.party("starting a copy that uses it", late), cure)

    def _too_soon(self, user: Party, cure: str) -> Problem:
        message = f"CTA {self._order.index} can exit while its shared memory is still in use"
        return Problem(
            "exit-while-in-use",
            message,
            cure,
            [user, *merged(step.party("exiting") for step in self._exits)],
        )
