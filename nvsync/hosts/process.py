"""What the hosts in one Python process share: the driver, its streams and the host's arrays."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from nvsync.sessions import Driver, HostArrays, Stream
from nvsync.sessions.callers import caller
from nvsync.simulator.lanes import Array

_LEGACY_HANDLES = (0, 1)
_ARRAYS_KEPT = 256  # along a chain of dependent launches


class PythonProcess:
    def __init__(self, driver: Driver) -> None:
        self.driver, self.arrays = driver, HostArrays(driver)
        self.loaded: dict[object, Any] = {}  # each host's code, under a key of its own
        self.streams: dict[int, Stream] = {}
        self._unwaited: Stream | None = None

    def stream(self, handle: int, device: int = 0) -> Stream:
        if handle in _LEGACY_HANDLES:
            return self.driver.default_stream(device)
        if handle not in self.streams:
            self.streams[handle] = self.driver.stream(device)
        return self.streams[handle]

    @contextmanager
    def in_place(
        self,
        arrays: Mapping[str, Array],
        stream: Stream,
        *,
        dependent: bool,
        at: Mapping[int, int] | None = None,
    ) -> Iterator[HostArrays]:
        """Around a launch on arrays of the host, which has no call by which to wait for them.

        So it runs at once. Only a dependent launch that comes next is not ordered after it.
        """
        with self.driver.lock:
            if not dependent or stream is not self._unwaited:
                self.catch_up()
            self.arrays.add(arrays, at)
            yield self.arrays
            if arrays or self._unwaited:
                self._unwaited = stream
                self.driver.flush(stream)
                self.arrays.hand_over(caller())
                self.arrays.release(keep=_ARRAYS_KEPT)
            else:
                self.driver.advance()

    def catch_up(self) -> None:
        """Waits for the last launch that ran in place."""
        with self.driver.lock:
            if self._unwaited:
                self.driver.synchronize(self._unwaited)
                self._unwaited = None
            self.arrays.release()

    def holds(self, address: int) -> bool:
        """Whether it is null or in simulated memory, and so is none of a real GPU."""
        buffer = self.driver.memory.near(address)
        return not address or bool(buffer and 0 <= address - buffer.base <= buffer.size)

    def unmodelled(self, what: str, cure: str | None = None) -> None:
        self.driver.note("unmodelled", f"{what} is not modelled", cure, caller())
