"""Arrays of the host that stand for device memory, and get the results in place."""

from __future__ import annotations

from bisect import bisect_right, insort
from collections.abc import Mapping

from nvsync.errors import Location
from nvsync.launches import host_spans
from nvsync.launches.allocations import bytes_at
from nvsync.sessions.driver import Driver
from nvsync.simulator.lanes import Array
from nvsync.simulator.memory import Buffer


class HostArrays:
    """An array stays one buffer until `release`, so that launches can race on it."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._starts: list[int] = []  # the keys below, sorted: each buffer's address on the host
        self._buffers: dict[int, Buffer] = {}

    def add(self, arrays: Mapping[str, Array], at: Mapping[int, int] | None = None) -> None:
        """Each gets a buffer of its name. `at` gives some their address, by their first byte's."""
        missing = [span for span in host_spans(arrays.values()) if not self._holds(*span)]
        if any(self._overlaps(*span) for span in missing):
            self._driver.synchronize()
            self.release()
            missing = host_spans(arrays.values())
        for start, end in missing:
            inside = {n: a for n, a in arrays.items() if a.size and start <= a.ctypes.data < end}
            data = bytes_at(start, end - start, owner=inside)
            if not any(array.flags.writeable for array in inside.values()):
                data = data.copy()
            address = (at or {}).get(start)
            name = next(iter(inside))
            self._buffers[start] = self._driver.allocate(name, data, device=None, address=address)
            insort(self._starts, start)
        for start in (self._start_below(a.ctypes.data) for a in arrays.values() if a.size):
            self._buffers[start] = self._buffers.pop(start)  # the last used come last

    def address(self, array: Array) -> int:
        if not array.size:
            return 0
        start = self._start_below(array.ctypes.data)
        return self._buffers[start].base + int(array.ctypes.data) - start

    def hand_over(self, location: Location | None) -> None:
        for buffer in self._buffers.values():
            self._driver.hand_over(buffer, location)

    def release(self, keep: int = 0) -> None:
        """All but the `keep` that were last used. No task that uses them may be queued."""
        self.hand_over(None)
        for start in [*self._buffers][: max(len(self._buffers) - keep, 0)]:
            self._driver.free(self._buffers.pop(start))
        self._starts = sorted(self._buffers)

    def _start_below(self, address: int) -> int:
        at = bisect_right(self._starts, address)
        return self._starts[at - 1] if at else 0

    def _holds(self, start: int, end: int) -> bool:
        below = self._start_below(start)
        return bool(below) and end <= below + self._buffers[below].size

    def _overlaps(self, start: int, end: int) -> bool:
        below = self._start_below(end - 1)
        return bool(below) and start < below + self._buffers[below].size
