"""NumPy arrays as Triton takes tensors."""

from __future__ import annotations

from typing import Any

import numpy as np

from nvsync.simulator.lanes import Array


class HostTensor(np.ndarray[Any, Any]):
    """An array with the methods of a PyTorch tensor that Triton and its autotuner call."""

    def data_ptr(self) -> int:
        return self.ctypes.data

    def stride(self, axis: int | None = None) -> Any:
        strides = tuple(stride // self.itemsize for stride in self.strides)
        return strides if axis is None else strides[axis]

    def zero_(self) -> None:
        self[...] = 0

    def clone(self) -> HostTensor:
        return self.copy()

    def copy_(self, other: Array) -> None:
        self[...] = other


def as_tensor(value: Any) -> Any:
    """Anything but an array, or a tuple that may hold one, stays as it is."""
    if isinstance(value, tuple) and any(isinstance(each, np.ndarray | tuple) for each in value):
        return getattr(value, "_make", tuple)(map(as_tensor, value))
    return value.view(HostTensor) if isinstance(value, np.ndarray) else value
