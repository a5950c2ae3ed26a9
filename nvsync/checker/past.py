"""The order among tasks, and what the tasks of earlier batches have left behind."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeAlias
from weakref import WeakKeyDictionary

from nvsync.checker import clocks
from nvsync.checker.clocks import NOTHING, Clock, join
from nvsync.checker.shadow import Shadow
from nvsync.checker.versions import VersionedCells
from nvsync.simulator.memory import Region
from nvsync.simulator.tasks import Task

TaskId: TypeAlias = tuple[int, int]  # a task's stream and number


class Layer(NamedTuple):
    """The accesses of one batch."""

    last: dict[int, int]  # the number of each stream's last task
    shadows: Mapping[Region, Shadow]


@dataclass
class Past:
    """Each run works on a copy."""

    now: int = 1
    keys: int = 0  # that clusters have taken
    starts: dict[TaskId, Clock] = field(default_factory=dict)  # what a dependent grid would know
    ends: dict[TaskId, Clock] = field(default_factory=dict)
    layers: tuple[Layer, ...] = ()
    cells: WeakKeyDictionary[Region, VersionedCells] = field(default_factory=WeakKeyDictionary)

    def copy(self) -> Past:
        return replace(
            self, starts=dict(self.starts), ends=dict(self.ends), cells=self.cells.copy()
        )

    def start(self, task: Task) -> Clock:
        """What its threads know at first."""
        known = [self.ends.get(name) or clocks.ending(*name) for name in task.after]
        clock = clocks.join_all([*known, self.starts.get((task.stream, task.primary or 0))])
        self.starts[task.stream, task.number] = clock
        self.ends[task.stream, task.number] = join(clock, clocks.ending(task.stream, task.number))
        return clock

    def learn(self, table: dict[TaskId, Clock], task: Task, clock: Clock) -> None:
        name = task.stream, task.number
        table[name] = join(table[name], clock)

    def primary_end(self, task: Task) -> Clock:
        name = task.stream, task.primary or 0
        return NOTHING if task.primary is None else self.ends.get(name) or clocks.ending(*name)

    def unordered(self, start: Clock) -> Iterator[Layer]:
        """The batches that a task with this start may overlap."""
        for layer in self.layers:
            if not all(clocks.has_ended(start, *name) for name in layer.last.items()):
                yield layer

    def close(self, tasks: Sequence[Task], shadows: Mapping[Region, Shadow]) -> None:
        last = {task.stream: task.number for task in tasks}
        self.layers += (Layer(last, WeakKeyDictionary(shadows)),)

    def drop(self, ended: Mapping[int, int]) -> None:
        """Every later task comes after each stream's task of this number."""
        self.layers = tuple(
            layer
            for layer in self.layers
            if any(number > ended.get(stream, 0) for stream, number in layer.last.items())
        )
        for table in (self.starts, self.ends):
            for name in [name for name in table if name[1] < ended.get(name[0], 0)]:
                del table[name]
