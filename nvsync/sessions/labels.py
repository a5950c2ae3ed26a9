"""Which launch each task is, in eight bytes a task."""

from __future__ import annotations

from array import array
from collections.abc import Iterator, Mapping

from nvsync.errors import Location
from nvsync.reports import LaunchLabel, source_name


class Labels(Mapping[int, LaunchLabel]):
    """By the task's number. Only a launch has one."""

    def __init__(self) -> None:
        self._calls: dict[tuple[str, Location | None], int] = {}
        # For each task, an index into `_calls`, and its number among the launches or else 0.
        self._call_of, self._launch_of = array("I"), array("I")
        self._first_task, self._launches, self._forgotten = 1, 0, 0

    def add_launch(self, kernel: str, location: Location | None) -> None:
        self._launches += 1
        self._call_of.append(self._calls.setdefault((kernel, location), len(self._calls)))
        self._launch_of.append(self._launches)

    def add_other(self) -> None:
        self._call_of.append(0)
        self._launch_of.append(0)

    def forget(self) -> None:
        """For when no task so far can have a part in another finding."""
        self._first_task, self._forgotten = self._first_task + len(self._call_of), self._launches
        del self._call_of[:], self._launch_of[:]

    def __getitem__(self, task: int) -> LaunchLabel:
        at = task - self._first_task
        if not 0 <= at < len(self._launch_of) or not self._launch_of[at]:
            raise KeyError(task)
        kernel, location = [*self._calls][self._call_of[at]]
        return LaunchLabel(source_name(kernel), self._launch_of[at], location)

    def __iter__(self) -> Iterator[int]:
        return (task for task, launch in enumerate(self._launch_of, self._first_task) if launch)

    def __len__(self) -> int:
        return self._launches - self._forgotten
