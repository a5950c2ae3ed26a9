"""Threads that spin, time, and the proof that a launch can never end.

A thread that polls in vain sleeps until nobody else can run. If the whole machine then comes back
to a state that it has been in, with memory unchanged, it will do so for ever.
"""

from __future__ import annotations

from math import prod
from typing import TYPE_CHECKING

from nvsync.simulator import idioms
from nvsync.simulator.flow import STOP, Op
from nvsync.simulator.lanes import Array, whole
from nvsync.simulator.problems import Fault, Party, Problem, count, merged
from nvsync.simulator.strand import Obstacle, Strand

if TYPE_CHECKING:
    from nvsync.simulator.cta import Cta, Poll
    from nvsync.simulator.machine import Machine
    from nvsync.simulator.memory import Buffer

_FIRST_TICK_NS, _LAST_TICK_NS = 1 << 10, 1 << 48
_STATES_KEPT, _ROUNDS_HELD = 4096, 256


class Stalls:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._sleepers: list[Strand] = []
        self._held: list[Strand] = []  # the rest of their warps, so that they can meet again
        self._rounds = 0
        self._changes = -1
        self._states: set[int] = set()
        self._time, self._tick = 1 << 20, _FIRST_TICK_NS
        self._clock_was_read = False
        self._before_timeout: list[Problem] = []
        self._timed_out: list[Problem] = []

    def sleep(self, strand: Strand, *, spins: bool) -> Op:
        if spins:
            self._machine.observer.spins(strand)
            strand.team.spinning.append(strand)
        strand.laps = 0
        self._sleepers.append(strand)
        team, warps = strand.team, whole(strand.lanes.bits)
        self._held += (other for other in team.ready if other.lanes.bits & warps)
        team.ready = [other for other in team.ready if not other.lanes.bits & warps]
        return STOP

    def read_clock(self, strand: Strand) -> int:
        """Time stands still for as long as anything else can happen."""
        if idioms.time_matters(strand):
            self._machine.observer.depends_on_schedule(strand.op, "reads a clock")
        self._clock_was_read = strand.has_polled = True
        return self._time

    def wake(self) -> bool:
        """Gives the sleepers another turn, unless that is sure to change nothing."""
        if not self._sleepers:
            return False
        self._rounds += 1
        if self._held and self._rounds % _ROUNDS_HELD == 0:
            return self._release_held()
        if self._changes != self._machine.changes:
            self._changes, self._tick = self._machine.changes, _FIRST_TICK_NS
            self._states.clear()
            self._before_timeout = []
        elif (state := self._state()) not in self._states:
            if len(self._states) == _STATES_KEPT:
                self._states.clear()
            self._states.add(state)
        elif self._held:
            return self._release_held()
        elif not self._let_time_pass():
            return False
        self._clock_was_read = False
        sleepers, self._sleepers = self._sleepers, []
        for strand in sleepers:
            strand.team.spinning.clear()
            strand.go(strand.op.next)
        return self._release_held()

    def note_write(self, strand: Strand, buffer: Buffer, offsets: Array) -> None:
        """The ISA lets a lane wait for another of its warp. The assembler does not always."""
        for spinner in strand.team.spinning:
            mates, poll = whole(spinner.lanes.bits) & strand.lanes.bits, _last_poll(spinner)
            if mates and poll and poll.buffer is buffer and {*poll.offsets} & {*offsets}:
                problem = Problem(
                    "warp-waits-for-itself",
                    "lanes spin until another lane of their warp writes, outside their loop; "
                    "that hangs if the assembler makes the warp meet again first",
                    "let one lane of each warp take part, or move the write into the loop",
                    [_spinner(spinner), strand.party("writing", mates)],
                )
                self._machine.observer.report(problem)

    def note_fault(self, fault: Fault) -> None:
        """A trap that only the passing of time brought on is a watchdog's."""
        if fault.problem.code == "trap" and not self._machine.problems:
            self._timed_out = self._before_timeout

    def verdict(self, faults: list[Problem]) -> list[Problem]:
        """Threads that wait for one that was stopped are no deadlock."""
        return self._timed_out or faults or self._deadlocks()

    def out_of_steps(self) -> Problem:
        machine = self._machine
        strands = [*self._sleepers, *(s for team in machine.runnable for s in team.ready)]
        parties = merged(strand.party("still running") for strand in strands)
        return Problem(
            "step-limit",
            f"the kernel has not ended after {count(machine.launch.max_steps, 'step')}",
            "give smaller inputs and every 64-bit integer argument, or raise max_steps",
            parties or [Party(machine.program.entry.entry, "the kernel begins here", {})],
        )

    def _release_held(self) -> bool:
        held, self._held = self._held, []
        for strand in held:
            strand.go(strand.op)
        return True

    def _let_time_pass(self) -> bool:
        if self._machine.problems or not self._clock_was_read or self._tick > _LAST_TICK_NS:
            return False
        self._before_timeout = self._before_timeout or self._deadlocks()
        self._time += self._tick
        self._tick *= 3
        self._states.clear()
        return True

    def _ctas(self) -> list[Cta]:
        return [cta for cluster in self._machine.running.values() for cta in cluster.ctas]

    def _state(self) -> int:
        strands = [
            *self._sleepers,
            *self._held,
            *(strand for cta in self._ctas() for strand in cta.waiting),
        ]
        stacks = [cta.local.data.tobytes() for cta in self._ctas()]
        return hash((frozenset(map(_state_of, strands)), *stacks))

    def _deadlocks(self) -> list[Problem]:
        held: dict[Obstacle, list[Strand]] = {}
        for cta in self._ctas():
            for strand, obstacle in cta.waiting.items():
                held.setdefault(obstacle, []).append(strand)
        problems = [obstacle.explain(strands) for obstacle, strands in held.items()]
        if self._sleepers:
            problems.insert(0, self._spinning())
        # A misuse explains the waits behind it. Otherwise all waits are one knot.
        causes = [problem for problem in problems if problem.code != "deadlock"]
        if causes or not problems:
            return causes
        problems.sort(key=lambda problem: problem.is_consequence)
        parties = merged(party for problem in problems for party in problem.parties)
        return [Problem("deadlock", problems[0].message, problems[0].cure, parties)]

    def _spinning(self) -> Problem:
        machine = self._machine
        parties = [*map(_spinner, self._sleepers)]
        message = "threads spin for ever, since nobody is left to change what they poll"
        cure = "check the value that they wait for, and that some thread stores it before it waits"
        if machine.unstarted:
            absent = count(machine.unstarted * prod(machine.launch.cluster), "CTA")
            message = f"resident CTAs spin for ever, while {absent} cannot start until they exit"
            cure = f"launch at most {count(machine.launch.resident or 0, 'CTA')}, cooperatively"
        return Problem("deadlock", message, cure, parties)


def _last_poll(strand: Strand) -> Poll | None:
    latch = strand.op
    for poll in reversed(strand.cta.polls.values()):
        in_loop = poll.op.block in latch.block.loop or poll.op.routine is not latch.routine
        if in_loop and poll.bits & strand.lanes.bits:
            return poll
    return None


def _spinner(strand: Strand) -> Party:
    poll, threads = _last_poll(strand), {strand.cta.index: strand.lanes.bits}
    if poll is None:
        return Party(strand.op.next, "spinning", threads)
    return Party(poll.op, f"spinning on {poll}", threads)


def _state_of(strand: Strand) -> tuple[object, ...]:
    frames = [(frame.call, frame.registers) for frame in strand.frames]
    values = (
        strand.lanes.each(registers[slot]).tobytes()
        for op, registers in (*frames, (strand.op, strand.registers))
        for slot in sorted(op.routine.live(op) & idioms.steering(op.routine))
    )
    return strand.cta.index, strand.lanes.bits, strand.path, *values
