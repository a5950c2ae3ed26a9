"""What one run shows: its problems, and what calls for further runs."""

from __future__ import annotations

from collections.abc import Callable
from itertools import islice, product
from typing import Literal, TypeAlias

from nvsync.checker.records import AccessRecord
from nvsync.ptx import idioms
from nvsync.ptx.dependence import follows_a_choice
from nvsync.ptx.flow import Op
from nvsync.simulator.events import Actor
from nvsync.simulator.lanes import units
from nvsync.simulator.memory import RESERVED, Region
from nvsync.simulator.problems import Problem
from nvsync.simulator.tasks import Task

FEW_ACCESSES = 32

JointStore: TypeAlias = tuple[Op, Literal["together", "apart"]]  # as its threads execute it
OpPair: TypeAlias = tuple[Op, Op]  # in the order in which they ran


class RunOutcome:
    def __init__(self, report: Callable[[Problem], None], has_twins: bool = False) -> None:
        self.report, self.has_twins = report, has_twins
        self.dependence: tuple[Op, str] | None = None  # why it does not speak for all runs
        self.timed: dict[Op, None] = {}  # instructions whose results depend on timing
        self.pairs: dict[OpPair, None] = {}  # of unordered strong accesses, whose order may steer
        self.in_warps: dict[Op, None] = {}  # those of them with rivals in their own warp
        self.alike: dict[JointStore, Problem | None] = {}  # with values that seem to be one
        self.unfenced: set[OpPair] = set()  # reads, and the copies that overwrite them
        self.strong: list[tuple[Task, int, int]] = []  # who made its first strong accesses
        self.crowded: dict[Op, None] = {}  # strong writes by several threads to one address
        self.refuted: dict[Op, Problem] = {}
        self._blind: dict[OpPair, Region] = {}  # writes, which steer only through a later read
        self._steering: set[Region] = set()

    def depend(self, op: Op, why: str) -> None:
        self.dependence = self.dependence or (op, why)

    def count_strong(self, actor: Actor) -> None:
        if len(self.strong) <= FEW_ACCESSES:
            ctas, threads = actor.roster.ctas[actor.rank], actor.lanes.index
            each = product([actor.roster.task], ctas.tolist(), threads.tolist())
            self.strong += islice(each, FEW_ACCESSES + 1)

    def knows(self, earlier: Op, later: Op) -> bool:
        return (earlier, later) in self.pairs or (earlier, later) in self._blind

    def add_pair(self, earlier: Op, later: Op) -> None:
        self.depend(later, "communicates through memory")
        self.pairs[earlier, later] = None

    def add_rivals(self, earlier: AccessRecord, later: AccessRecord, region: Region) -> None:
        pair = earlier.actor.op, later.actor.op
        if region.name == RESERVED.name:
            # Cooperative groups' own barriers need a warp to stay together, and are not explored.
            self.depend(later.actor.op, "communicates through memory")
            return
        if (earlier.key, earlier.actor.rank) == (later.key, later.actor.rank):
            both = earlier.bits | later.bits
            if any(
                (both & warp).bit_count() > 1 for warp in units(earlier.bits) if warp & later.bits
            ):
                self.in_warps |= dict.fromkeys(pair)
        if region in self._steering or _can_steer(earlier) or _can_steer(later):
            self.add_pair(*pair)
        else:
            self.depend(later.actor.op, "communicates through memory")
            self._blind[pair] = region

    def note_read(self, op: Op, region: Region) -> None:
        if self._blind and region not in self._steering and (not op.writes or idioms.steers(op)):
            self._steering.add(region)
            self.pairs |= {pair: None for pair, at in self._blind.items() if at is region}

    def tolerate(self, store: JointStore, warning: Problem | None, *, is_sure: bool) -> None:
        """`is_sure` says that the values are one and the same, whatever was loaded."""
        if not is_sure or follows_a_choice(store[0]):
            self.alike[store] = self.alike.get(store) or warning
        elif warning:
            self.report(warning)

    def refute(self, op: Op, error: Problem) -> None:
        self.refuted.setdefault(op, error)
        self.report(error)


def _can_steer(record: AccessRecord) -> bool:
    """With fences, even the order of two writes decides who synchronizes with whom."""
    return bool(record.task.traits.scopes) or idioms.result_is_used(record.actor.op)
