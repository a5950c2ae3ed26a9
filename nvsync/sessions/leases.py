"""Memory that is allocated and freed in stream order may be used only between the two.

Neither call is a task, since that would end the overlap of a dependent launch with the one before.
So each use is held to them here, by stream order alone, which is all that CUDA promises.
"""

from __future__ import annotations

from bisect import bisect_left
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from nvsync.sessions.order import StreamClock, includes, includes_task
from nvsync.simulator.memory import Region
from nvsync.simulator.problems import Party, Problem
from nvsync.simulator.tasks import Task

_ORDER_THEM = "put both in one stream, or make one wait for an event after the other"


@dataclass(frozen=True)
class LeaseStart:
    last_task: int  # that was queued before the call
    call: Party
    needed: StreamClock  # what a use must come after


@dataclass(frozen=True)
class LeaseEnd:
    last_task: int
    call: Party
    ended: StreamClock  # the tasks that the free comes after


class Leases:
    """A use may be entered before or after the calls around it. A graph leases again and again."""

    def __init__(self) -> None:
        self._calls = WeakKeyDictionary[Region, list[LeaseStart | LeaseEnd]]()
        self._last_uses = WeakKeyDictionary[Region, dict[int, Party]]()  # on each stream

    def start(self, region: Region, start: LeaseStart) -> None:
        self._calls.setdefault(region, []).append(start)

    def end(self, region: Region, end: LeaseEnd) -> list[Problem]:
        calls = self._calls.setdefault(region, [])
        uses = self._last_uses.pop(region, {})
        problems = [
            _races_with_free(region, use, end)
            for stream, use in uses.items()
            if not includes(end.ended, {stream: use.launch})
        ]
        start = calls[-1] if calls else None
        if isinstance(start, LeaseStart) and not includes(end.ended, start.needed):
            message = f"the free of {region.name} races with its allocation"
            problems.append(Problem("data-race", message, _ORDER_THEM, [start.call, end.call]))
        calls.append(end)
        return problems

    def use(self, region: Region, task: Task, use: Party) -> Problem | None:
        calls = self._calls.get(region, [])
        at = bisect_left(calls, task.number, key=lambda call: call.last_task)
        before = calls[at - 1] if at else None
        if isinstance(before, LeaseEnd):
            message = f"{region.name} is used while it is not allocated"
            cure = "queue each use after the allocation, and before the free"
            return Problem("out-of-bounds", message, cure, [before.call, use])
        if before and not includes(dict(task.after), before.needed):
            message = f"a use of {region.name} races with its allocation"
            return Problem("data-race", message, _ORDER_THEM, [before.call, use])
        for later in (calls[index] for index in range(at, len(calls))):
            if isinstance(later, LeaseEnd):
                is_over = includes_task(later.ended, task)
                return None if is_over else _races_with_free(region, use, later)
        uses = self._last_uses.setdefault(region, {})
        if task.stream not in uses or uses[task.stream].launch < task.number:
            uses[task.stream] = use
        return None

    def forget(self) -> None:
        """For when every later task comes after all so far."""
        self._last_uses.clear()
        for region, calls in [*self._calls.items()]:
            if isinstance(calls[-1], LeaseEnd):
                del calls[:-1]
            else:
                del self._calls[region]


def _races_with_free(region: Region, use: Party, end: LeaseEnd) -> Problem:
    message = f"the free of {region.name} races with a use of it"
    return Problem("data-race", message, _ORDER_THEM, [use, end.call])
