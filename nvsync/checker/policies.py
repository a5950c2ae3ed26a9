"""Schedules that each turn some pairs of instructions round, at any size of grid."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from nvsync.checker.monitor import Monitor
from nvsync.checker.ordering import Step
from nvsync.checker.versions import VersionedCell
from nvsync.ptx.effects import is_sequential
from nvsync.ptx.flow import Op
from nvsync.simulator.events import Access, Actor, MBarrierRef
from nvsync.simulator.lanes import WARP
from nvsync.simulator.problems import Party
from nvsync.simulator.schedule import Choice, Schedule


class Policy(Schedule):
    """A schedule that can look at what the threads know."""

    monitor: Monitor
    tear: list[Party] | None = None  # the first load that found part of a vector, and its store

    def cells(self, access: Access) -> Iterator[VersionedCell]:
        """Of each element, for threads at one address."""
        held, size = b"".join(each[0].tobytes() for each in access.found), access.mode.element
        cells, offset = self.monitor.cells_of(access), int(access.offsets[0])
        for at in range(0, access.size, size):
            cell = cells.at(offset + at, size)
            cell.versions[-1].data = held[at : at + size]
            yield cell

    def oldest(self, access: Access, cell: VersionedCell) -> int:
        return cell.oldest_for(self.monitor.order(access.actor), Step(access.actor, 0))

    def oldest_to_read(self, access: Access, cell: VersionedCell) -> int:
        """An atomic that releases cannot go before updates that have run: they would acquire."""
        if access.mode.writes and self.monitor.may_release(access):
            return len(cell.versions) - 1
        return self.oldest(access, cell)


class Reverse(Policy):
    """Tasks and clusters start from the last, and so do the lanes of an atomic."""

    reverses = True


class Defer(Policy):
    """Threads stop before some instructions until nobody else can run, and then go in parts."""

    def __init__(self, ops: Iterable[Op], splits_warps: bool = False) -> None:
        self.deferred, self.splits_warps = frozenset(ops), splits_warps


class Trickle(Defer):
    """The lanes of the first warp and of the last go one by one."""

    single_lanes = WARP

    def __init__(self, ops: Iterable[Op]) -> None:
        super().__init__(ops, splits_warps=True)


class Late(Policy):
    """Each test of an mbarrier fails once, unless its thread knows that the phase has ended."""

    def is_late(self, actor: Actor, mbarrier: MBarrierRef) -> bool:
        return self.monitor.phases(actor.roster, mbarrier).can_be_missed(Step(actor, 0))


class Stale(Policy):
    """Some loads find the oldest value that they may. A poll then sees each newer one in turn."""

    chooses = True

    def __init__(self, ops: Iterable[Op]) -> None:
        self._ops = frozenset(ops)
        self._last: dict[object, int] = {}  # the version that threads found
        self._in_vain: dict[object, int] = {}  # the newest that did not end a poll

    def chooses_at(self, op: Op) -> bool:
        return op in self._ops or is_sequential(op.instruction)

    def choose(self, access: Access, expected: bytes | None) -> Sequence[Choice]:
        actor, choices = access.actor, []
        for cell in self.cells(access):
            poll, last = (actor.op, cell), len(cell.versions) - 1
            reader = poll, actor.roster, actor.rank, actor.lanes.first
            passed = self._in_vain[poll] = max(
                self._in_vain.get(poll, -1), self._last.get(reader, -1)
            )
            at = self._last[reader] = (
                last if passed + 1 >= last else max(passed + 1, self.oldest_to_read(access, cell))
            )
            choices.append(Choice(last - at, cell.versions[at].data or b""))
        return choices


class Stubborn(Stale):
    """Waits that can give up see nothing new for as long as they may, and the clocks race."""

    hurries = True

    def __init__(self, waits: Iterable[Op], loads: Iterable[Op]) -> None:
        super().__init__(loads)
        self._waits = frozenset(waits)

    def is_late(self, actor: Actor, mbarrier: MBarrierRef) -> bool:
        phases = self.monitor.phases(actor.roster, mbarrier)
        return actor.op in self._waits and phases.can_be_missed(Step(actor, 0), again=True)

    def choose(self, access: Access, expected: bytes | None) -> Sequence[Choice]:
        if access.actor.op in self._waits:
            self._last.clear()
        return super().choose(access, expected)
