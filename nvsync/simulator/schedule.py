"""The choices that the GPU leaves open. This makes the plainest; the checker has others."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from nvsync.ptx.flow import Op
from nvsync.simulator.events import Access, Actor, MBarrierRef
from nvsync.simulator.lanes import units


class Choice(NamedTuple):
    """Where one element of a strong access falls: `back` writes before the last, finding `data`."""

    back: int = 0
    data: bytes = b""


class Infeasible(Exception):
    """The choices made so far belong to no execution, or to none that another run lacks."""


class Schedule:
    """Everything runs in order for as long as it can, and each read finds the last write."""

    reverses = False  # clusters start, and the lanes of an instruction go, from the last
    deferred: frozenset[Op] = frozenset()  # threads stop before these until nobody else can run
    splits_warps = False  # whether lanes run on while others of their warp are held
    single_lanes = 1  # how many of those that are held then go alone
    hurries = False  # whether time races
    chooses = False  # whether a read may find an older value
    goes_singly = False  # whether lanes take the instructions that it chooses at one by one

    @property
    def is_plain(self) -> bool:
        return not (self.reverses or self.deferred or self.goes_singly)

    def chooses_at(self, op: Op) -> bool:
        return False

    def may_hold(self, op: Op) -> bool:
        return self.goes_singly or op in self.deferred

    def splits_warps_at(self, op: Op) -> bool:
        return self.splits_warps

    def next_held(self, count: int, op_of: Callable[[int], Op]) -> int:
        """Which of those who are held goes: neither in the order that they came, nor in reverse."""
        return count // 2

    def next_part(self, op: Op, bits: int, turn: int) -> int:
        """Which of its threads go, from the last: single lanes, two warps, and then all others."""
        single = self.single_lanes * self.splits_warps
        if turn < single or bits.bit_count() <= single:
            return 1 << bits.bit_length() - 1
        return bits & units(bits)[-1] if turn < single + 2 or single > 1 else bits

    def choose(self, access: Access, expected: bytes | None) -> Sequence[Choice] | None:
        """For threads at one address. None makes them wait. `expected` is a compare-and-swap's."""
        return ()

    def owes(self, data: bytes, store: Callable[[], None]) -> None:
        """An atomic that was promised a value leaves `data`, once that value has been written."""

    def admits_fence(self, actor: Actor) -> bool:
        """Whether a `fence.sc` is to be the next in their order."""
        return True

    def is_late(self, actor: Actor, mbarrier: MBarrierRef) -> bool:
        """Whether a test is to fail as if the last phase had not ended yet."""
        return False

    def failed_a_lap(self, actor: Actor) -> None:
        """Threads go round a loop that does nothing but wait."""
