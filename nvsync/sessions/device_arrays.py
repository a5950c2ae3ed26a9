"""Arrays in the memory of a simulated GPU."""

from __future__ import annotations

from typing import Any

import numpy as np

from nvsync.errors import InputError
from nvsync.sessions.driver import Driver
from nvsync.simulator.lanes import Array
from nvsync.simulator.memory import Buffer


class OwnedBuffer:
    """A buffer that is freed with its last view. It keeps alive what its contents point to."""

    def __init__(self, driver: Driver, buffer: Buffer) -> None:
        self.driver, self.buffer, self.start = driver, buffer, buffer.data.ctypes.data
        self.targets: dict[int, object] = {}


class DeviceArray:
    """Memory of a simulated GPU. It is sliced like a NumPy array, and lives while a view does."""

    def __init__(self, allocation: OwnedBuffer, view: Array) -> None:
        self._allocation, self._view = allocation, view
        self.shape, self.dtype, self.strides = view.shape, view.dtype, view.strides
        self.ndim, self.itemsize = view.ndim, view.itemsize

    @property
    def address(self) -> int:
        """As a kernel sees it."""
        return self._address(self._view.ctypes.data)

    @property
    def device(self) -> int:
        return self._allocation.buffer.region.device or 0

    def __getitem__(self, index: Any) -> DeviceArray:
        parts = index if isinstance(index, tuple) else (index,)
        if not all(isinstance(part, int | np.integer | slice) for part in parts):
            raise InputError("a DeviceArray takes integers and slices as indices")
        return DeviceArray(self._allocation, self._view[*parts, ...])

    def __repr__(self) -> str:
        name = self._allocation.buffer.region.name
        return f"<DeviceArray {name} on device {self.device}: {self.shape} of {self.dtype}>"

    def _address(self, host_address: int) -> int:
        return self._allocation.buffer.base + host_address - self._allocation.start
