"""Proves that each phase of a barrier is made of the same operations in every schedule.

It is, if whatever joins a phase is ordered after the end of the phase before; if nothing can end
the phase without all of it; and if each wait lies between the ends of the right two phases.
"""

from __future__ import annotations

from functools import reduce
from operator import or_

from nvsync.checker import clocks
from nvsync.checker.clocks import EXECUTED, NARROW, NOTHING, VISIBLE, Clock, join
from nvsync.checker.ordering import ANYWHERE, Order, Releases, Step, reached, restricted
from nvsync.checker.outcome import RunOutcome
from nvsync.ptx.effects import TCGEN05, Mode, Scope
from nvsync.ptx.flow import Op
from nvsync.simulator.events import MBarrierRef
from nvsync.simulator.forking import Forked
from nvsync.simulator.lanes import units, whole
from nvsync.simulator.problems import Party, Problem, count, merged


class NamedPhases(Forked):
    def __init__(self, order: Order, outcome: RunOutcome, number: int) -> None:
        self._order, self._outcome, self._number = order, outcome, number
        self._clock = NOTHING
        self._arrivals: list[Step] = []
        self._before: list[Step] = []  # the arrivals of the last phase
        self._passed = 0  # and who waited for it

    def arrive(self, step: Step) -> None:
        if self._before and (early := step.bits & ~self._passed):
            self._check_order(step, early)
        self._arrivals.append(step)
        self._clock = join(self._clock, self._order.release(step))

    def complete(self, rank: int, waiting: int) -> None:
        self._passed = waiting
        if waiting:
            self._order.clocks[rank].assign([(waiting, self._clock)])
        self._before, self._arrivals, self._clock = self._arrivals, [], NOTHING

    def _check_order(self, step: Step, early: int) -> None:
        """A warp arrives as one, so it is enough that one lane knows of one lane of each other."""
        order = self._order
        for warp in units(early):
            known = clocks.join_all(
                clocks.on(c, EXECUTED) for _, c in order.clocks[step.rank].of(warp)
            )
            for other in self._before:
                known_warps = whole(other.bits & ~order.unknown(other, known))
                if missing := other.bits & ~known_warps & ~warp:
                    problem = Problem(
                        "barrier-overrun",
                        f"nothing orders an arrival at barrier {self._number} after the end of its"
                        " previous use, so the wrong warps can meet",
                        "give each group of warps a barrier of its own,"
                        " or make them wait before they arrive again",
                        [
                            order.party(step, "can arrive early", warp),
                            order.party(other, "arriving for the previous use", missing),
                        ],
                    )
                    self._outcome.report(problem)
                    break


class MBarrierPhases(Forked):
    def __init__(
        self, order: Order, outcome: RunOutcome, mbarrier: MBarrierRef, init: Step
    ) -> None:
        self._order, self._outcome, self._mbarrier = order, outcome, mbarrier
        self._rank, self.column, self._phase = init.rank, order.columns, 0
        order.columns += 1
        self.inits = [init]
        self._uses: dict[object, Step] = {}  # the last of each
        self._async_use: tuple[Step, int] | None = None  # the last, and its phase
        self._sees_init = [0] * order.ranks
        self._releases: Releases = {}
        self._ended: Releases = {}  # as of the end of the last phase
        self._arrivals: list[Step] = []
        self._before: list[Step] = []  # the arrivals of the last phase
        self._bytes_with_arrivals = 0
        self._failed_tests: dict[tuple[Op, int], int] = {}  # the threads of each rank
        self._expects: list[tuple[Step, int]] = []
        self._landed: list[tuple[Clock, int]] = []
        self._unfinished: list[Step] = []  # .noComplete arrivals that no other is known to follow
        self._waits: list[Step] = []  # that saw the last phase end

    @property
    def _name(self) -> str:
        return self._mbarrier.name(self._order.roster)

    def arrive(self, step: Step, mode: Mode, size: int, may_complete: bool) -> None:
        order = self._order
        self._join_phase(step, "an arrival at")
        order.publish(self._releases, step, mode, reach=mode.scope)
        if step.rank != self._rank and mode.scope == Scope.CTA and mode.releases:
            (own,), clock = order.domains(self._rank, Scope.CTA), order.release(step)
            clock = clocks.join_all(
                restricted(clock, rank, NARROW) for rank in {step.rank, self._rank}
            )
            self._releases[own.name] = join(self._releases.get(own.name), clock)
        if self._unfinished:
            known = clocks.on(order.release(step), EXECUTED)
            self._unfinished = [each for each in self._unfinished if order.unknown(each, known)]
        self._unfinished += [step] * (not may_complete)
        self._arrivals.append(step)
        self._bytes_with_arrivals += size

    def transact(self, step: Step, size: int, is_async: bool) -> None:
        """Relaxed: bytes that land make their own data visible, and nothing else."""
        self._join_phase(step, "bytes for")
        if is_async:
            self._async_use = step, self._phase
        if size >= 0:
            self._expects.append((step, size))
        else:
            self._landed.append((clocks.on(self._order.release(step), EXECUTED), -size))

    def track(self, step: Step, completion: Clock, counted: bool) -> None:
        """The phase waits for copies. Whoever sees it end, at any scope, knows that they have."""
        (own,) = self._order.domains(self._rank, Scope.CTA)
        self._releases[own.name] = join(self._releases.get(own.name), completion)
        timing = clocks.of_planes([EXECUTED], clocks.on(completion, EXECUTED))
        self._releases[ANYWHERE] = join(self._releases.get(ANYWHERE), timing)
        self._async_use = step, self._phase
        if not counted:
            self.transact(step, 0, False)

    def complete(self) -> None:
        order, releases = self._order, self._releases
        everything = clocks.on(releases.get(ANYWHERE, NOTHING), EXECUTED)
        self._check_expects(everything)
        everything = clocks.join_all([everything, *(known for known, _ in self._landed)])
        self._check_late_waits(everything)
        for step in self._unfinished:
            message = f"a .noComplete arrival can be the last of a phase of {self._name}"
            cure = "order another arrival after it, or drop .noComplete"
            self._outcome.report(
                Problem("count-mismatch", message, cure, [order.party(step, "arriving")])
            )
        self._phase += 1
        (own,) = order.domains(self._rank, Scope.CTA)
        released = releases.get(own.name, NOTHING)
        releases[own.name] = ended = order.with_phases(released, self.column, self._phase)
        if everything is not clocks.on(released, EXECUTED):
            timing = clocks.of_planes([EXECUTED], everything)
            ended = order.with_phases(timing, self.column, self._phase, [EXECUTED])
        releases[ANYWHERE] = clocks.of_planes([EXECUTED], clocks.on(ended, EXECUTED))
        self._ended, self._before, self._arrivals = dict(releases), self._arrivals, []
        self._expects, self._landed, self._waits, self._unfinished = [], [], [], []
        self._bytes_with_arrivals, self._failed_tests = 0, {}

    def passes(self, step: Step, mode: Mode, waited: bool) -> None:
        self._use(step)
        phase = self._phase
        if waited:
            if early := self._unaware(step, phase - 1):
                self._report(
                    f"a wait for phase {phase - 1} of {self._name} can come so early "
                    f"that it passes on phase {phase - 3}, which has the same parity",
                    "wait for every phase in turn, flipping the parity each time",
                    self._order.party(step, "can pass too early", early),
                )
            self._waits.append(step)
        self._order.observe(self._ended, step, mode, reach=mode.scope)

    def can_be_missed(self, step: Step, *, again: bool = False) -> bool:
        """Whether a test can come before the last phase's end. By default, each does so once."""
        failed = self._failed_tests.get(key := (step.actor.op, step.rank), 0)
        self._failed_tests[key] = failed | step.bits
        if (failed & step.bits and not again) or self._unaware(step, self._phase) != step.bits:
            return False
        had_copies = self._async_use is not None and self._async_use[1] >= self._phase - 1
        return had_copies or any(
            self._order.not_after(each, step) == step.bits for each in self._before
        )

    def retire(self, step: Step) -> None:
        order = self._order
        users = [(use, "using it") for use in self._uses.values() if order.not_after(use, step)]
        if self._async_use and self._unaware(step, self._async_use[1] + 1):
            signal = self._async_use[0]
            if not self._follows_commit(signal, step):
                users.append((signal, "signalling it asynchronously"))
        for use, role in users:
            problem = Problem(
                "mbarrier-in-use",
                f"{self._name} can be ended or overwritten while in use",
                "wait for its last phase, and put a barrier between its last use and this",
                [order.party(step, "ending it"), order.party(use, role)],
            )
            self._outcome.report(problem)

    def overwrite(self, step: Step) -> None:
        self.retire(step)
        message = f"{self._name} is overwritten while it is valid, which the ISA leaves undefined"
        parties = [self._order.party(step, "overwriting it")]
        self._outcome.report(
            Problem("missing-inval", message, "end its use with mbarrier.inval first", parties)
        )

    def _follows_commit(self, commit: Step, step: Step) -> bool:
        """A thread's `tcgen05.commit`s arrive in order, so seeing a later one is enough."""
        order = self._order
        if commit.actor.op.instruction.opcode != "tcgen05":
            return False
        where = order.task, commit.rank, commit.stamp, order.tracks.index(TCGEN05.writes)
        known = (clocks.near(clocks.on(clock, EXECUTED)) for _, clock in order.views(step))
        return all(reached(stamps, *where) & commit.bits for stamps in known)

    def _use(self, step: Step) -> None:
        order, rank = self._order, step.rank
        self._uses[step.actor.op, rank, step.bits] = step
        order.unconverged[rank] |= step.bits
        order.ungathered[rank] |= step.bits
        if not step.bits & ~self._sees_init[rank]:
            return
        self._sees_init[rank] |= step.bits
        planes = VISIBLE, clocks.INITS, clocks.shared_only(self._rank)
        for init in self.inits:
            if blind := order.not_after(init, step, *planes, in_full=False):
                cure = "put a barrier between the init and the first use"
                if rank != self._rank:
                    cure = "follow the init with fence.mbarrier_init and a cluster barrier"
                message = f"{self._name} can be used before its init is visible"
                parties = [
                    order.party(step, "using it", blind),
                    order.party(init, "initialising it"),
                ]
                # CUTLASS's Blackwell kernels rely on a relaxed cluster barrier alone.
                is_shipped = order.task.traits.is_blackwell and rank != self._rank
                is_shipped = is_shipped and not order.not_after(init, step, in_full=False)
                code = "unfenced-init" if is_shipped else "mbarrier-uninitialized"
                self._outcome.report(Problem(code, message, cure, parties))

    def _unaware(self, step: Step, phases: int) -> int:
        """The threads that do not know that so many phases have ended."""
        unaware = 0
        for bits, clock in self._order.views(step) if phases > 0 else ():
            stamps = clocks.near(clocks.on(clock, EXECUTED))
            if stamps is None or self.column >= len(stamps) or stamps[self.column] < phases:
                unaware |= bits
        return unaware

    def _join_phase(self, step: Step, what: str) -> None:
        self._use(step)
        phase, party = self._phase, self._order.party
        if early := self._unaware(step, phase):
            self._report(
                f"{what} phase {phase} of {self._name} can come "
                f"before phase {phase - 1} has ended, and count there",
                "check the count of its init and the bytes expected; "
                "between two phases some thread must wait, and the arrivals must follow that",
                party(step, "can come early", early),
                *(party(last, "arriving for the phase before") for last in self._before[-1:]),
            )

    def _check_expects(self, arrived: clocks.Node) -> None:
        """Bytes that are expected after the last arrival come too late, unless others still are."""
        order = self._order
        late = [(step, size) for step, size in self._expects if order.unknown(step, arrived)]
        owed = self._bytes_with_arrivals + sum(size for _, size in self._expects)
        owed -= sum(size for _, size in late)
        for step, size in late:
            without = sum(
                landed for known, landed in self._landed if order.unknown(step, known) == step.bits
            )
            if without >= owed:
                self._report(
                    f"phase {self._phase} of {self._name} can end "
                    f"before it is told to wait for {count(size, 'byte') if size else 'copies'}",
                    "announce copies before the thread's own arrival, or use arrive.expect_tx",
                    order.party(step, "can come too late", order.unknown(step, arrived)),
                    *(order.party(last, "arriving") for last in self._arrivals[-1:]),
                )
            owed += size

    def _check_late_waits(self, ended: clocks.Node) -> None:
        order, phase = self._order, self._phase
        unknown = [(wait, order.unknown(wait, ended)) for wait in self._waits]
        for wait, late in filter(lambda pair: pair[1], unknown):
            awaited = f"phase {phase - 1}" if phase else "the parity before the first phase"
            message = (
                f"phase {phase} of {self._name} can end before a wait for {awaited} begins, "
                "which then waits for ever or for the wrong phase"
            )
            parties = [order.party(wait, "can miss the phase", late)]
            parties += (order.party(last, "ending the next phase") for last in self._arrivals[-1:])
            # Lanes that wait beside a lane in time are late only if their warp stays split.
            beside = (w.bits & ~bits for w, bits in unknown if w.actor.op is wait.actor.op)
            if late & ~whole(reduce(or_, beside)):
                cure = "check the wait's parity, and make the next phase depend on all who wait"
                self._report(message, cure, *parties)
            else:
                cure = "put a warp barrier after the wait, or let only one lane wait"
                self._outcome.report(Problem("lanes-can-lag", message, cure, parties))
                self._outcome.depend(wait.actor.op, "relies on its warp staying together")
                self._outcome.timed[wait.actor.op] = None

    def _report(self, message: str, cure: str, *parties: Party) -> None:
        self._outcome.report(Problem("barrier-overrun", message, cure, merged(parties)))
