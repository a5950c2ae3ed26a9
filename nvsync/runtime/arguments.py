"""Turns Python objects into a kernel's arguments, checked against its parameters."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from nvsync.launches import TensorMap
from nvsync.runtime.device import call

_SCALAR_CARRIERS = {1: np.uint8, 2: np.uint16, 4: np.uint32, 8: np.uint64, 16: np.complex128}


@dataclass
class _Span:
    """A stretch of host memory that one or more overlapping arrays cover, and its device copy."""

    start: int
    end: int
    buffer: Any = None


class DeviceArguments:
    """The arguments as cuda.core takes them. Arrays in host memory are copied to the GPU."""

    def __init__(self, checked: Sequence[Any], device: Any, stream: Any) -> None:
        from cuda.bindings import driver

        self._device, self._stream = device, stream
        arrays = [value.array if isinstance(value, TensorMap) else value for value in checked]
        self.host_arrays = [array for array in arrays if isinstance(array, np.ndarray)]
        self._spans = _merge(sorted(byte_bounds(array) for array in self.host_arrays if array.size))
        for span in self._spans:
            size = span.end - span.start
            span.buffer = device.allocate(size, stream=stream)
            call(driver.cuMemcpyHtoDAsync, int(span.buffer.handle), span.start, size, stream.handle)
        self.values = [self._convert(value) for value in checked]

    def copy_back(self) -> None:
        """Updates the writable host arrays. The kernel must have ended."""
        from cuda.bindings import driver

        for array in self.host_arrays:
            if array.size and array.flags.writeable:
                start, end = byte_bounds(array)
                call(driver.cuMemcpyDtoH, start, self._copy_of(start), end - start)

    def _convert(self, value: Any) -> Any:
        if isinstance(value, bytes):
            return np.frombuffer(value, _SCALAR_CARRIERS[len(value)])[0]
        if isinstance(value, TensorMap):
            return _encode(value, self._view(value.array))
        if isinstance(value, np.ndarray):
            return np.uint64(self._copy_of(value.ctypes.data) if value.size else 0)
        return np.uint64(self._view(value).ptr)

    def _copy_of(self, address: int) -> int:
        span = next(span for span in self._spans if span.start <= address < span.end)
        return int(span.buffer.handle) + address - span.start

    def _view(self, array: Any) -> Any:
        from cuda.core.utils import StridedMemoryView

        if isinstance(array, np.ndarray):
            array = _DeviceCopy(array, self._copy_of(array.ctypes.data))
        # The producer orders its own work before our stream; DLPack calls the default stream 1.
        return StridedMemoryView.from_any_interface(array, int(self._stream.handle) or 1)


class _DeviceCopy:
    def __init__(self, array: np.ndarray[Any, Any], address: int) -> None:
        # Types that the interface cannot name, such as bfloat16, move as integers of their size.
        typestr = array.dtype.str if array.dtype.kind in "fi" else f"<u{array.itemsize}"
        self.__cuda_array_interface__ = {
            "version": 3,
            "data": (address, False),
            "shape": array.shape,
            "strides": array.strides,
            "typestr": typestr,
        }


def _merge(bounds: Sequence[tuple[int, int]]) -> list[_Span]:
    spans: list[_Span] = []
    for start, end in bounds:
        if spans and start < spans[-1].end:
            spans[-1].end = max(spans[-1].end, end)
        else:
            spans.append(_Span(start, end))
    return spans


def _encode(description: TensorMap, view: Any) -> Any:
    from cuda.core import TensorMapDescriptorOptions as Options

    # cuda.core does not export these enums, but its defaults are members of them.
    swizzle, promotion, fill = map(type, (Options.swizzle, Options.l2_promotion, Options.oob_fill))
    options = Options(
        box_dim=tuple(description.box),
        swizzle=getattr(swizzle, f"SWIZZLE_{description.swizzle}", Options.swizzle),
        l2_promotion=getattr(promotion, f"L2_{description.l2_promotion}", Options.l2_promotion),
        oob_fill=getattr(fill, "NAN_REQUEST_ZERO_FMA" if description.fill == "nan" else "NONE"),
    )
    return view.as_tensor_map(options=options)
