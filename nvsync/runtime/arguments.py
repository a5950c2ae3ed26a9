"""A launch's arguments as the bytes that the driver takes."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from nvsync.launches import Argument, TensorMap, host_spans, write_back
from nvsync.launches.host_memory import HostArray
from nvsync.launches.tensor_map import ArrayLayout, array_layout
from nvsync.runtime.device import LEGACY_STREAM, call
from nvsync.runtime.tensor_maps import PlacedMap


class DeviceArguments:
    """Arrays in host memory are copied to the GPU, where they live as long as this object."""

    def __init__(self, arguments: Sequence[Argument], device: Any, stream: int) -> None:
        from cuda.bindings import driver
        from cuda.core import LEGACY_DEFAULT_STREAM, Stream

        self._stream = stream
        arrays = [each.array if isinstance(each, TensorMap) else each for each in arguments]
        self.host_arrays = [array for array in arrays if isinstance(array, np.ndarray)]
        self._copies = {}
        for start, end in host_spans(self.host_arrays):
            owner = LEGACY_DEFAULT_STREAM if stream == LEGACY_STREAM else Stream.from_handle(stream)
            # `device.allocate` refuses a context that another library has made current.
            copy = device.memory_resource.allocate(end - start, stream=owner)
            self._copies[start, end] = copy
            call(driver.cuMemcpyHtoDAsync, int(copy.handle), start, end - start, stream)
        self.values = [*map(self._bytes, arguments)]

    def copy_back(self) -> None:
        """Updates the writable host arrays. The kernel must have ended."""
        from cuda.bindings import driver

        writable = [array for array in self.host_arrays if array.flags.writeable]
        for (start, end), copy in self._copies.items():
            if inside := [array for array in writable if start <= array.ctypes.data < end]:
                result = np.empty(end - start, np.uint8)
                call(driver.cuMemcpyDtoH, result.ctypes.data, int(copy.handle), end - start)
                for array in inside:
                    write_back(array, result, array.ctypes.data - start)

    def _bytes(self, argument: Argument) -> bytes:
        if isinstance(argument, bytes):
            return argument
        if isinstance(argument, TensorMap):
            return bytes(_encode(argument, self._view(argument.array)))
        on_host = isinstance(argument, np.ndarray)
        address = self._copy_of(argument) if on_host else self._view(argument).ptr
        return int(address).to_bytes(8, "little")

    def _copy_of(self, array: HostArray) -> int:
        address = array.ctypes.data
        for (start, end), copy in self._copies.items():
            if array.size and start <= address < end:
                return int(copy.handle) + address - start
        return 0

    def _view(self, array: Any) -> Any:
        from cuda.core.utils import StridedMemoryView

        if isinstance(array, np.ndarray):
            array = _DeviceCopy(array, self._copy_of(array))
        # The producer orders its own work before our stream.
        return StridedMemoryView.from_any_interface(array, self._stream)


class _DeviceCopy:
    def __init__(self, array: HostArray, address: int) -> None:
        # Types that the interface cannot name, such as bfloat16, go as integers of their size.
        typestr = array.dtype.str if array.dtype.kind in "fi" else f"<u{array.itemsize}"
        self.__cuda_array_interface__ = {
            "version": 3,
            "data": (address, False),
            "shape": array.shape,
            "strides": array.strides,
            "typestr": typestr,
        }


def _encode(description: TensorMap, view: Any) -> PlacedMap:
    return PlacedMap(description, view.ptr, array_layout(description.array) or _layout_of(view))


def _layout_of(view: Any) -> ArrayLayout:
    shape, dtype = tuple(view.shape), view.dtype
    elements = view.strides or [prod(shape[axis + 1 :]) for axis in range(len(shape))]
    strides = tuple(stride * dtype.itemsize for stride in elements)
    return ArrayLayout(shape, strides, dtype.itemsize, dtype.name)
