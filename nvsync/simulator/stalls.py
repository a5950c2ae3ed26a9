"""Who runs when nobody is ready to, and the proof that a run can never end.

If the whole machine comes back to a state that it has been in, with memory unchanged and all
sleepers given a turn, it will do so for ever. Time stands still until then.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

from nvsync.simulator.problems import Problem, count, merged
from nvsync.simulator.schedule import Infeasible
from nvsync.simulator.sleeping import Sleep, state_of
from nvsync.simulator.state import Cta, GridProgress, Obstacle, Strand, World

_FIRST_TICK_NS, _LAST_TICK_NS = 1 << 10, 1 << 48
_STATES_KEPT, _TURNS_BEFORE_ALL = 4096, 256


class Stalls:
    def __init__(self, world: World, running: Callable[[], Iterable[GridProgress]]) -> None:
        self._world, self._running = world, running
        self._changes, self._tick = -1, _FIRST_TICK_NS
        self._states: set[int] = set()
        self._before_timeout: list[Problem] = []
        self._woken_at, self._from_the_end = -1, False
        self._turns = self._refusals = 0

    def wake(self) -> bool:
        """Lets somebody run, unless that is sure to change nothing."""
        # One who has woken in vain speaks for the others, or else each arrival would wake all.
        is_in_vain = self._woken_at == self._world.changes and self._world.schedule.deferred
        return (
            bool(is_in_vain and self._admit())
            or self._wake_stirred()
            or (bool(self._world.schedule.deferred) and self._admit())
            or self._release_mates()
            or self._admit()
            or self._wake_restless()
            or self._wake_all()
        )

    def verdict(self) -> list[Problem]:
        """Threads that wait for one that was stopped are no deadlock.

        A trap that only the passing of time brought on is a watchdog's, so the wait is named.
        """
        faults = self._world.problems
        if faults and faults[0].code == "trap" and self._before_timeout:
            return self._before_timeout
        return faults or self._deadlocks()

    def ctas(self) -> list[Cta]:
        return [cta for grid in self._running() for cohort in grid.cohorts for cta in cohort.ctas]

    def _wake_stirred(self) -> bool:
        world = self._world
        # CTAs that wait for their turn lie in order, one way or the other.
        self._from_the_end ^= self._woken_at == world.changes
        self._woken_at = world.changes
        while world.stirred:
            sleeps = world.stirred[0]
            while sleeps:
                if (sleeps.pop() if self._from_the_end else sleeps.popleft()).end():
                    return True
            world.stirred.popleft()
        self._woken_at, self._from_the_end = -1, False
        return False

    def _release_mates(self) -> bool:
        beside = self._world.beside
        while beside:
            if beside.popleft().release_mates():
                return True
        return False

    def _admit(self) -> bool:
        world, held = self._world, self._world.held
        if world.schedule.goes_singly:  # each may be told to wait again
            self._refusals = self._refusals + 1 if self._changes == world.changes else 0
            self._note_changes()
            return self._refusals <= len(held) and bool(held) and held.popleft().end()
        while held:
            at = world.schedule.next_held(len(held), lambda at: held[at].resumes_at)
            sleep = held[at]
            del held[at]
            if strand := sleep.strand:
                first = world.schedule.next_part(strand.op, strand.lanes.bits, sleep.turn)
                if first != strand.lanes.bits:
                    rest = Sleep(strand.split(~first), [], strand.op)
                    rest.turn = sleep.turn + 1
                    rest.take_mates(sleep)
                    held.insert((len(held) + 1) // 2, rest)
                strand.is_admitted = True
                return bool(sleep.end())
        return False

    def _wake_restless(self) -> bool:
        restless = self._world.restless
        self._turns += 1
        if restless and self._turns > _TURNS_BEFORE_ALL + 4 * len(restless):
            return self._wake_each()
        while restless:
            if restless.popleft().end():
                return True
        return False

    def _wake_all(self) -> bool:
        if self._world.held:
            raise Infeasible  # they were told to wait for what has not come
        if not self._sleeps():
            return False
        if not self._note_changes():
            if (state := self._state()) not in self._states:
                if len(self._states) == _STATES_KEPT:
                    self._states.clear()
                self._states.add(state)
            elif not self._let_time_pass():
                return False
        self._world.time_was_read = False
        return self._wake_each()

    def _wake_each(self) -> bool:
        self._turns = 0
        held = set(self._world.held)
        for sleep in self._sleeps():
            if sleep not in held:
                sleep.end()
        return True

    def _note_changes(self) -> bool:
        if self._changes == self._world.changes:
            return False
        self._changes, self._tick = self._world.changes, _FIRST_TICK_NS
        self._states.clear()
        if not self._world.problems:
            self._before_timeout = []
        return True

    def _let_time_pass(self) -> bool:
        world = self._world
        if world.problems or not world.time_was_read or self._tick > _LAST_TICK_NS:
            return False
        self._before_timeout = self._before_timeout or self._deadlocks()
        world.time += self._tick
        self._tick *= 3
        self._states.clear()
        return True

    def _sleeps(self) -> list[Sleep]:
        obstacles = (obstacle for cta in self.ctas() for obstacle in cta.waiting.values())
        return [*dict.fromkeys(each for each in obstacles if isinstance(each, Sleep))]

    def _state(self) -> int:
        ctas = self.ctas()
        strands = ((id(cta), *state_of(strand)) for cta in ctas for strand in cta.waiting)
        return hash((frozenset(strands), *(cta.local.data.tobytes() for cta in ctas)))

    def _deadlocks(self) -> list[Problem]:
        stuck: dict[Obstacle, list[Strand]] = {}
        for cta in self.ctas():
            for strand, obstacle in cta.waiting.items():
                stuck.setdefault(obstacle, []).append(strand)
        problems = [*filter(None, (each.explain(strands) for each, strands in stuck.items()))]
        if sleeps := self._sleeps():
            problems.insert(0, self._spinning(sleeps))
        # A misuse explains the waits behind it. Otherwise all waits are one knot.
        causes = [problem for problem in problems if problem.code != "deadlock"]
        if causes or not problems:
            return causes
        problems.sort(key=lambda problem: problem.doubt)
        parties = merged(party for problem in problems for party in problem.parties)
        return [Problem("deadlock", problems[0].message, problems[0].cure, parties)]

    def _spinning(self, sleeps: list[Sleep]) -> Problem:
        message = "threads spin for ever, since nobody is left to change what they poll"
        cure = "check the value that they wait for, and that some thread stores it before it waits"
        for progress in self._running():
            if progress.unstarted and progress.grid.resident:
                absent = count(len(progress.unstarted) * progress.grid.ranks, "CTA")
                message = (
                    f"resident CTAs spin for ever, while {absent} cannot start until they exit"
                )
                cure = f"launch at most {count(progress.grid.resident, 'CTA')}, cooperatively"
        return Problem("deadlock", message, cure, [sleep.party() for sleep in sleeps])
