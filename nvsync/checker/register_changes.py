"""Checks that the warps of a warpgroup make each `setmaxnreg` together."""

from __future__ import annotations

from collections.abc import Iterator

from nvsync.checker.ordering import Order, Step
from nvsync.checker.outcome import RunOutcome
from nvsync.simulator.events import RegisterChange
from nvsync.simulator.forking import Forked
from nvsync.simulator.lanes import units, whole
from nvsync.simulator.problems import Problem, merged
from nvsync.target import WARPGROUP


class RegisterChanges(Forked):
    """Those of one CTA. Its warps may get to equal counts by different instructions."""

    def __init__(self, order: Order, outcome: RunOutcome) -> None:
        self._order, self._outcome = order, outcome
        self._made: dict[int, list[tuple[Step, int]]] = {}  # by each warp, with the new count
        self._peaks: dict[int, tuple[Step, int]] = {}  # the last increase of each warp

    def change(self, step: Step, event: RegisterChange) -> None:
        for warp in units(step.bits):
            own = Step(step.actor._replace(lanes=step.actor.lanes.only(warp)), step.stamp)
            made = self._made.setdefault(warp, [])
            if made and made[-1][1] != event.registers:
                self._check_turn(own, len(made) - 1)
            made.append((own, event.registers))
        if event.grows:
            self._check_rivals(step, event.spare)
            self._peaks |= {x: self._made[x][-1] for x in units(step.bits)}

    def problems(self) -> Iterator[Problem]:
        """To ask once the CTA has exited."""
        for group in units(sum(self._made), WARPGROUP):
            each = [self._made.get(warp, []) for warp in units(group)]
            longest = max(each, key=len)
            for at, (_, count) in enumerate(longest):
                others = [made[at] for made in each if at < len(made)]
                if len(others) < len(each) or any(theirs != count for _, theirs in others):
                    message = f"only part of a warpgroup sets its registers to {count}"
                    cure = (
                        "let all four warps, from a multiple of four, execute the same setmaxnreg"
                    )
                    parties = [self._order.party(x, f"setting them to {n}") for x, n in others]
                    yield Problem("divergent", message, cure, merged(parties))
                    break

    def _check_turn(self, step: Step, last: int) -> None:
        for warp in units(whole(step.bits, WARPGROUP) & ~step.bits):
            made = self._made.get(warp, [])
            if len(made) <= last or not self._follows(made[last][0], step):
                message = "a warpgroup does not synchronize between one setmaxnreg and the next"
                parties = [
                    self._order.party(step, "setting its registers again"),
                    self._order.party(self._made[step.bits][last][0], "setting them before"),
                ]
                cure = "put a barrier of the warpgroup between them"
                self._outcome.report(Problem("setmaxnreg-overlap", message, cure, parties))
                return

    def _check_rivals(self, step: Step, spare: int) -> None:
        """Had these warps come first, one that has since given registers back might have waited."""
        rivals = [
            (earlier, peak - self._made[warp][-1][1])
            for warp, (earlier, peak) in self._peaks.items()
            if not warp & step.bits and not self._follows(earlier, step)
        ]
        for earlier, _ in rivals if sum(returned for _, returned in rivals) > spare else ():
            self._outcome.depend(earlier.actor.op, "competes for registers")
            self._outcome.timed[earlier.actor.op] = None

    def _follows(self, earlier: Step, later: Step) -> bool:
        return self._order.not_after(earlier, later, in_full=False) != later.bits
