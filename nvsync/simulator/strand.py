"""Threads of one CTA that stand at the same instruction, and so run together."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from nvsync.simulator.flow import STOP, Op
from nvsync.simulator.lanes import Array, Lanes, lanes_of
from nvsync.simulator.memory import NEVER_SET
from nvsync.simulator.problems import Party, Problem

if TYPE_CHECKING:
    from nvsync.simulator.cta import Cta, Team

# For each thread 0, or the number of the reason why its value is unknown.
KNOWN = np.zeros(1, np.uint8)
_UNSET = np.array([NEVER_SET], np.uint8)


class Obstacle(Protocol):
    """Something that threads wait for."""

    def explain(self, waiting: list[Strand]) -> Problem:
        """Why these threads will wait for ever."""


class Frame(NamedTuple):
    """A caller's state."""

    call: Op
    registers: list[Array]
    unknown: dict[int, Array]
    stack: int


class Strand:
    """Its registers are its own and mean nothing in other threads, so no write needs a mask."""

    __slots__ = (
        "cta", "frames", "has_polled", "lanes", "lap", "laps", "op", "registers", "stack", "team",
        "unknown", "wrote",
    )  # fmt: skip

    def __init__(self, team: Team, lanes: Lanes, op: Op) -> None:
        self.team, self.lanes, self.op = team, lanes, op
        self.cta: Cta = team.cta
        self.registers = op.routine.registers.copy()
        self.unknown = unset_registers(op)
        self.frames: tuple[Frame, ...] = ()
        self.stack = 0  # where its function's local memory starts
        self.has_polled = False  # memory, an mbarrier or a clock, since its last latch
        self.laps = 0  # of loops, since it last let others run
        self.lap: tuple[Op, int] | None = None  # its last latch, and the changes to memory by then
        self.wrote: tuple[Op, ...] = ()  # the path of its last store, unless a lap ago

    @property
    def path(self) -> tuple[Op, ...]:
        """The calls that it is in, and its instruction."""
        return (*[frame.call for frame in self.frames], self.op) if self.frames else (self.op,)

    def party(self, role: str, bits: int = -1) -> Party:
        return Party(self.op, role, {self.cta.index: self.lanes.bits & bits}, 0, self.path[:-1])

    def copy(self) -> Strand:
        other = Strand.__new__(Strand)
        other.team, other.cta, other.lanes, other.op = self.team, self.cta, self.lanes, self.op
        other.registers, other.unknown = self.registers.copy(), self.unknown.copy()
        other.frames, other.stack = self.frames, self.stack
        other.laps, other.lap, other.wrote = self.laps, self.lap, self.wrote
        other.has_polled = self.has_polled
        return other

    def split(self, bits: int) -> Strand:
        """Moves the threads in `bits` to a new strand. If they are all, returns this one."""
        if not self.lanes.bits & ~bits:
            return self
        other = self.copy()
        other.lanes, self.lanes = self.lanes.only(bits), self.lanes.only(~bits)
        return other

    def absorb(self, other: Strand) -> None:
        """Takes in the threads of a strand with the same path."""
        mine = self.lanes.mask
        live = self.op.routine.live(self.op)
        _blend(mine, live, self.registers, self.unknown, other.registers, other.unknown)
        if self.frames is not other.frames:
            frames = []
            for own, theirs in zip(self.frames, other.frames, strict=True):
                both = Frame(own.call, own.registers.copy(), own.unknown.copy(), own.stack)
                live = own.call.routine.live(own.call.next)
                _blend(mine, live, both.registers, both.unknown, theirs.registers, theirs.unknown)
                frames.append(both)
            self.frames = tuple(frames)
        self.lanes = lanes_of(self.lanes.bits | other.lanes.bits, self.lanes.width)
        self.has_polled |= other.has_polled
        self.laps, self.wrote = max(self.laps, other.laps), self.wrote or other.wrote

    def restore(self, bits: int, registers: dict[int, Array], unknown: dict[int, Array]) -> None:
        """Gives the threads outside `bits` their earlier values in some slots back."""
        mask = self.lanes.only(bits).mask
        _blend(mask, registers, self.registers, self.unknown, registers, unknown)

    def go(self, op: Op) -> Op:
        """Queues it to run from `op`."""
        self.op = op
        self.team.add(self)
        return STOP

    def wait(self, obstacle: Obstacle) -> Op:
        self.cta.waiting[self] = obstacle
        return STOP

    def resume(self, op: Op | None = None) -> Op:
        self.cta.waiting.pop(self, None)
        return self.go(op or self.op.next)


def unset_registers(entry: Op) -> dict[int, Array]:
    """The reasons of the registers that a function may read before it writes them."""
    return dict.fromkeys(entry.routine.live(entry), _UNSET)


def _blend(
    mask: Array,
    slots: Iterable[int],
    registers: list[Array],
    unknown: dict[int, Array],
    other_registers: list[Array] | dict[int, Array],
    other_unknown: dict[int, Array],
) -> None:
    for slot in slots:
        registers[slot] = choose(mask, registers[slot], other_registers[slot])
        if slot in unknown or slot in other_unknown:
            unknown[slot] = choose(mask, unknown.get(slot, KNOWN), other_unknown.get(slot, KNOWN))


def choose(mask: Array, first: Array, second: Array) -> Array:
    if first is second or (len(first) == len(second) == 1 and first.tobytes() == second.tobytes()):
        return first
    return np.where(mask, first, second)
