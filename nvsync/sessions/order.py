"""What comes before what, by the rules of CUDA's streams and stream events."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from typing import Any, TypeAlias

from nvsync.simulator.tasks import Task

StreamClock: TypeAlias = dict[int, int]  # each stream's last task that is known to have ended

# A host that gets this far ahead of a stream is made to wait, as a real queue is finite too.
QUEUE_DEPTH = 1024


def includes(clock: StreamClock, other: StreamClock) -> bool:
    return all(number <= clock.get(stream, 0) for stream, number in other.items())


def includes_task(clock: StreamClock, task: Task) -> bool:
    return task.number <= clock.get(task.stream, 0)


@dataclass(frozen=True, eq=False)
class Mark:
    """A stream event: all that its stream had been given when it was recorded."""

    clock: StreamClock


@dataclass(eq=False)
class Stream:
    number: int
    device: int
    is_blocking: bool
    clock: StreamClock = field(default_factory=dict)  # all that it has been given or must wait for
    before_last: StreamClock = field(
        default_factory=dict
    )  # what a dependent launch still waits for
    last_grid: int | None = None  # if its last task is one
    backlog: deque[StreamClock] = field(default_factory=lambda: deque(maxlen=QUEUE_DEPTH))


class StreamOrder:
    def __init__(self, devices: int, is_queued: Callable[[StreamClock], bool]) -> None:
        self._is_queued = is_queued
        self._numbers = count()
        self.legacy = [self.stream(device, is_blocking=False) for device in range(devices)]
        # For each device, the join of its blocking streams' clocks, and of all its streams'.
        self._blocking: list[StreamClock] = [{} for _ in range(devices)]
        self._all: list[StreamClock] = [{} for _ in range(devices)]
        self.seen: StreamClock = {}  # by the host
        self.last_task = 0
        self._settled = 0  # the host has waited for all tasks up to this one

    def stream(self, device: int, *, is_blocking: bool) -> Stream:
        return Stream(next(self._numbers), device, is_blocking)

    def place(self, stream: Stream, *, is_grid: bool, dependent: bool = False) -> dict[str, Any]:
        """Appends a task to the stream, and gives the keywords of `Task`."""
        if len(stream.backlog) == QUEUE_DEPTH and not self._is_queued(stream.backlog[0]):
            self.seen = self._joined(self.seen, stream.backlog[0])
        own = stream.before_last if dependent and stream.last_grid else stream.clock
        after = self._joined(own, self.seen, self._implied(stream))
        primary = stream.last_grid if dependent else None
        if primary and primary <= max(after.get(stream.number, 0), self._settled):
            primary = None
        self.last_task += 1
        stream.clock = self._joined(stream.clock, after, {stream.number: self.last_task})
        stream.before_last, stream.last_grid = after, self.last_task if is_grid else None
        stream.backlog.append(stream.clock)
        self._publish(stream)
        return {
            "number": self.last_task,
            "stream": stream.number,
            "device": stream.device,
            "after": tuple(after.items()),
            "primary": primary,
        }

    def place_allocation(self, stream: Stream) -> StreamClock:
        """Numbers it like a task, but on a side of the stream where it holds up no real one."""
        self.last_task += 1
        own = {~stream.number: self.last_task}
        self.wait(stream, Mark(self._joined(own, self._implied(stream))))
        return own

    def record(self, stream: Stream) -> Mark:
        self.wait(stream, Mark(self._implied(stream)))
        return Mark(stream.clock)

    def wait(self, stream: Stream, mark: Mark) -> None:
        stream.clock = self._joined(stream.clock, mark.clock)
        stream.before_last = self._joined(stream.before_last, mark.clock)
        self._publish(stream)

    def end_of(self, what: Stream | Mark | None, device: int | None = None) -> StreamClock:
        """What the host waits for. None stands for all streams, or for those of `device`."""
        if isinstance(what, Stream):
            is_legacy = what is self.legacy[what.device]
            return self._joined(what.clock, self._implied(what) if is_legacy else {})
        if what:
            return self._joined(what.clock)
        return self._joined(*(self._all if device is None else [self._all[device]]))

    def host_has_seen(self, clock: StreamClock) -> bool:
        """Orders all later tasks after these. Tells whether that leaves none unordered."""
        self.seen = self._joined(self.seen, clock)
        if self.seen != self.end_of(None):
            return False
        self._settled, self.seen = self.last_task, {}
        return True

    def is_seen(self, clock: StreamClock) -> bool:
        return self._joined(self.seen, clock) == self.seen

    def ended_before(self, stream: Stream) -> StreamClock:
        """What its next task would come after."""
        return self._joined(stream.clock, self.seen, self._implied(stream))

    def _implied(self, stream: Stream) -> StreamClock:
        """The legacy stream and the blocking streams of a device wait for each other."""
        legacy = self.legacy[stream.device]
        if stream is legacy:
            return self._blocking[stream.device]
        return legacy.clock if stream.is_blocking else {}

    def _publish(self, stream: Stream) -> None:
        device = stream.device
        self._all[device] = self._joined(self._all[device], stream.clock)
        if stream.is_blocking:
            self._blocking[device] = self._joined(self._blocking[device], stream.clock)

    def _joined(self, *clocks: StreamClock) -> StreamClock:
        """Settled tasks are left out, so that clocks stay small."""
        joined: StreamClock = {}
        for clock in clocks:
            for stream, task in clock.items():
                if task > joined.get(stream, self._settled):
                    joined[stream] = task
        return joined
