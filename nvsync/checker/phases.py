"""Proves that each phase of a barrier is made of the same operations in every schedule.

It is, if whatever joins a phase is ordered after the end of the phase before; if nothing can end
the phase without all of it; and if each wait lies between the ends of the right two phases.
"""

from __future__ import annotations

from functools import reduce
from operator import or_
from typing import NamedTuple

from nvsync.checker import clocks
from nvsync.checker.clocks import EXECUTED, VISIBLE, Clock, join
from nvsync.checker.ordering import ANYWHERE, Order, Releases
from nvsync.simulator.events import Mode, Observer, Scope
from nvsync.simulator.flow import Op
from nvsync.simulator.instructions.barriers import NamedBarrier
from nvsync.simulator.instructions.mbarriers import MBarrier
from nvsync.simulator.lanes import units, whole
from nvsync.simulator.problems import Party, Problem, count, merged

_FENCES_KEPT = 8


class Step(NamedTuple):
    """Some threads at one instruction."""

    op: Op
    order: Order
    bits: int
    stamp: int

    def party(self, role: str, bits: int = -1) -> Party:
        return Party(self.op, role, {self.order.index: self.bits & bits})

    def unknown_to(self, clock: Clock, plane: int = EXECUTED) -> int:
        return clocks.unknown(clock, plane, self.order.index, self.bits, self.stamp)

    def not_before(self, later: Step, plane: int = EXECUTED, *, in_full: bool = True) -> int:
        """The threads of `later` that do not know of all of these, or of any."""
        late = 0
        for bits, clock in later.order.clocks.of(later.bits):
            missing = self.unknown_to(clock, plane)
            own = bits & missing if later.order is self.order else 0
            if in_full and missing:
                late |= bits & ~own if missing.bit_count() == 1 else bits
            elif missing == self.bits:
                late |= bits & ~own
        return late


class NamedPhases:
    def __init__(self, observer: Observer) -> None:
        self._observer = observer
        self._clock: Clock = {}
        self._arrivals: list[Step] = []
        self._before: list[Step] = []  # the arrivals of the last phase
        self._passed = 0  # and who waited for it

    def arrive(self, barrier: NamedBarrier, step: Step) -> None:
        if early := step.bits & ~self._passed:
            self._check_order(barrier, step, early)
        self._arrivals.append(step)
        self._clock = join(self._clock, step.order.release(step.bits, step.stamp))

    def complete(self, barrier: NamedBarrier) -> None:
        self._passed = sum(strand.lanes.bits for strand in barrier.waiting)
        if self._passed:
            self._arrivals[0].order.clocks.assign([(self._passed, self._clock)])
        self._before, self._arrivals, self._clock = self._arrivals, [], {}

    def _check_order(self, barrier: NamedBarrier, step: Step, early: int) -> None:
        """A warp arrives as one, so it is enough that one lane knows of one lane of each other."""
        for warp in units(early) if self._before else ():
            known = clocks.join_all(clock for _, clock in step.order.clocks.of(warp))
            for other in self._before:
                missing = other.bits & ~whole(other.bits & ~other.unknown_to(known)) & ~warp
                if missing:
                    self._observer.report(_mixed_phases(barrier, step, warp, other, missing))
                    break


def _mixed_phases(
    barrier: NamedBarrier, step: Step, bits: int, other: Step, missing: int
) -> Problem:
    return Problem(
        "barrier-overrun",
        f"nothing orders an arrival at {barrier.name} after the end of its previous use, "
        "so the wrong warps can meet",
        "give each group of warps a barrier of its own, or make them wait before they arrive again",
        [
            step.party("can arrive early", bits),
            other.party("arriving for the previous use", missing),
        ],
    )


class MBarrierPhases:
    def __init__(self, observer: Observer, barrier: MBarrier, init: Step) -> None:
        self._observer, self._barrier, self._init = observer, barrier, init
        self.owner, self.column = init.order, init.order.columns
        self.owner.columns += 1
        self._uses: dict[tuple[Op, int, int], Step] = {}  # the last of each
        self._init_fences: list[Step] = []
        self._sees_init: dict[int, int] = {}
        self._releases: Releases = {}
        self._ended: Releases = {}  # as of the end of the last phase
        self._last: Step | None = None  # the last arrival of the last phase
        self._arrival: Step | None = None
        self._bytes_with_arrivals = 0
        self.has_copies = False
        self._failed_tests: dict[Order, int] | None = None  # None if the last phase had no copies
        self._expects: list[tuple[Step, int]] = []
        self._landed: list[tuple[Clock, int]] = []
        self._waits: list[Step] = []  # that saw the last phase end

    def init_fence(self, step: Step) -> None:
        if fenced := step.bits & ~self._init.not_before(step, VISIBLE, in_full=False):
            self._init_fences = [*self._init_fences[: _FENCES_KEPT - 1], step._replace(bits=fenced)]

    def arrive(self, step: Step, mode: Mode, size: int) -> None:
        self._join_phase(step, "an arrival at")
        mode = Mode(scope=min(mode.scope, Scope.CLUSTER), releases=mode.releases)
        step.order.publish(self._releases, step.bits, mode, step.stamp)
        self._arrival = step
        self._bytes_with_arrivals += size

    def transact(self, step: Step, size: int) -> None:
        """Relaxed: bytes that land make their own data visible, and nothing else."""
        self._join_phase(step, "bytes for")
        if size >= 0:
            self._expects.append((step, size))
        else:
            self.has_copies = True
            self._landed.append((step.order.release(step.bits, step.stamp), -size))

    def complete(self) -> None:
        everything = self._releases.get(ANYWHERE, {})
        self._check_expects(everything)
        for clock, _ in self._landed:
            everything = join(everything, clock)
        self._check_late_waits(everything)
        own, phases = self.owner.domain, self._barrier.phase + 1
        ended = self.owner.with_phases(everything, self.column, phases)
        released = self._releases.get(own)
        self._releases[own] = (
            ended
            if released is everything
            else self.owner.with_phases(released, self.column, phases)
        )
        self._releases[ANYWHERE] = ended
        self._failed_tests, self.has_copies = {} if self.has_copies else None, False
        self._ended, self._last = dict(self._releases), self._arrival
        self._expects, self._landed, self._waits, self._bytes_with_arrivals = [], [], [], 0

    def passes(self, step: Step, mode: Mode, waited: bool) -> None:
        self._use(step)
        phase = self._barrier.phase
        if waited:
            if early := self._unaware(step, phase - 1):
                self._report(
                    f"a wait for phase {phase - 1} of {self._barrier.name} can come so early "
                    f"that it passes on phase {phase - 3}, which has the same parity",
                    "wait for every phase in turn, flipping the parity each time",
                    step.party("can pass too early", early),
                )
            self._waits.append(step)
        step.order.observe(self._ended, step.bits, mode)

    def can_miss_copies(self, step: Step) -> bool:
        """Once for each thread, unless it knows that the last phase has ended."""
        failed = self._failed_tests
        if failed is None or step.bits & failed.get(step.order, 0):
            return False
        failed[step.order] = failed.get(step.order, 0) | step.bits
        return self._unaware(step, self._barrier.phase) == step.bits

    def retire(self, step: Step) -> None:
        for use in self._uses.values():
            if use.not_before(step):
                self._observer.report(
                    Problem(
                        "mbarrier-in-use",
                        f"{self._barrier.name} can be ended or overwritten while in use",
                        "put a barrier between its last use and this",
                        [step.party("ending it"), use.party("using it")],
                    )
                )

    def _use(self, step: Step) -> None:
        index = step.order.index
        self._uses[step.op, index, step.bits] = step
        step.order.unconverged |= step.bits
        if not step.bits & ~self._sees_init.get(index, 0):
            return
        blind = self._init.not_before(step, VISIBLE, in_full=False)
        for fence in self._init_fences:
            blind &= blind and fence.not_before(step, in_full=False)
        self._sees_init[index] = self._sees_init.get(index, 0) | step.bits
        if blind:
            cure = "put a barrier between the init and the first use"
            if step.order is not self.owner:
                cure = "follow the init with fence.mbarrier_init and a cluster barrier"
            message = f"{self._barrier.name} can be used before its init is visible"
            parties = [step.party("using it", blind), self._init.party("initialising it")]
            self._observer.report(Problem("mbarrier-uninitialized", message, cure, parties))

    def _unaware(self, step: Step, phases: int) -> int:
        """The threads that do not know that so many phases have ended."""
        views = step.order.clocks.of(step.bits) if phases > 0 else ()
        return sum(
            bits
            for bits, clock in views
            if clocks.phases_known(clock, EXECUTED, self.owner.index, self.column) < phases
        )

    def _join_phase(self, step: Step, what: str) -> None:
        self._use(step)
        phase = self._barrier.phase
        if early := self._unaware(step, phase):
            self._report(
                f"{what} phase {phase} of {self._barrier.name} can come "
                f"before phase {phase - 1} has ended, and count there",
                "check the count of its init and the bytes expected; "
                "between two phases some thread must wait, and the arrivals must follow that",
                step.party("can come early", early),
                *([self._last.party("arriving for the phase before")] if self._last else []),
            )

    def _check_expects(self, arrived: Clock) -> None:
        """Bytes that are expected after the last arrival come too late, unless others still are."""
        late = [(step, size) for step, size in self._expects if step.unknown_to(arrived)]
        owed = self._bytes_with_arrivals + sum(size for _, size in self._expects)
        owed -= sum(size for _, size in late)
        for step, size in late:
            without = sum(
                landed for clock, landed in self._landed if step.unknown_to(clock) == step.bits
            )
            if without >= owed:
                self._report(
                    f"phase {self._barrier.phase} of {self._barrier.name} can end "
                    f"before it is told to wait for {count(size, 'byte') if size else 'copies'}",
                    "announce copies before the thread's own arrival, or use arrive.expect_tx",
                    step.party("can come too late", step.unknown_to(arrived)),
                    *([self._arrival.party("arriving")] if self._arrival else []),
                )
            owed += size

    def _check_late_waits(self, ended: Clock) -> None:
        phase, name = self._barrier.phase, self._barrier.name
        awaited = f"phase {phase - 1}" if phase else "the parity before the first phase"
        message = (
            f"phase {phase} of {name} can end before a wait for {awaited} begins, "
            "which then waits for ever or for the wrong phase"
        )
        unknown = [(wait, wait.unknown_to(ended)) for wait in self._waits]
        for wait, late in filter(lambda pair: pair[1], unknown):
            parties = [wait.party("can miss the phase", late)]
            parties += [self._arrival.party("ending the next phase")] if self._arrival else []
            # Lanes that wait beside a lane in time are late only if their warp stays split.
            beside = (
                w.bits & ~bits for w, bits in unknown if (w.op, w.order) == (wait.op, wait.order)
            )
            if late & ~whole(reduce(or_, beside)):
                cure = "check the wait's parity, and make the next phase depend on all who wait"
                self._report(message, cure, *parties)
            else:
                cure = "put a warp barrier after the wait, or let only one lane wait"
                self._observer.report(Problem("lanes-can-lag", message, cure, parties))
                self._observer.depends_on_schedule(wait.op, "relies on its warp staying together")

    def _report(self, message: str, cure: str, *parties: Party) -> None:
        self._observer.report(Problem("barrier-overrun", message, cure, merged(parties)))
