"""The whole allocation behind an array of NumPy or a tensor of PyTorch, as bytes."""

from __future__ import annotations

import ctypes
import sys
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from nvsync.errors import InputError
from nvsync.launches.host_memory import HostArray


class ForeignTensorError(InputError):
    """Its memory cannot be read."""


class Allocations:
    """The memory behind the tensors of one launch. What is on a GPU or read-only is copied.

    So is all with `is_tuning`, for a launch whose results must not reach the caller. `copies`
    lasts while launches overlap, so that each allocation has one copy among them.
    """

    def __init__(self, copies: dict[int, HostArray], *, is_tuning: bool) -> None:
        self.by_address: dict[int, HostArray] = {}
        self.is_on_gpu = False
        self._copies, self._is_tuning = copies, is_tuning

    def view(self, tensor: Any) -> HostArray:
        """As bytes, from its first element on."""
        tensor = _unwrapped(tensor)
        start, end, first = bounds_of(tensor)
        if start == end:
            return np.zeros(0, np.uint8)
        if start not in self.by_address:
            self.by_address[start] = self._memory(tensor, start, end)
        return self.by_address[start][first - start :]

    def _memory(self, tensor: Any, start: int, end: int) -> HostArray:
        if getattr(tensor, "is_cuda", False):
            self.is_on_gpu, torch = True, sys.modules["torch"]
            whole = torch.empty(0, dtype=torch.uint8, device=tensor.device)
            data = whole.set_(tensor.untyped_storage()).cpu().numpy()
        else:
            data = bytes_at(start, end - start, owner=tensor)
            is_read_only = isinstance(tensor, np.ndarray) and not tensor.flags.writeable
            if not (self._is_tuning or is_read_only):
                return data
        if len(self._copies.get(start, ())) != len(data):
            self._copies[start] = np.empty_like(data)
        self._copies[start][:] = data
        return self._copies[start]


def bounds_of(tensor: Any) -> tuple[int, int, int]:
    """The start and the end of its allocation, and the address of its first element."""
    if isinstance(tensor, np.ndarray):
        return *byte_bounds(allocation_of(tensor)), tensor.ctypes.data
    storage = tensor.untyped_storage()
    return storage.data_ptr(), storage.data_ptr() + storage.nbytes(), tensor.data_ptr()


def _unwrapped(tensor: Any) -> Any:
    """Triton takes anything with `data_ptr`, such as what `triton.reinterpret` gives."""
    for each in (tensor, *getattr(tensor, "__dict__", {}).values()):
        is_known = isinstance(each, np.ndarray) or hasattr(each, "untyped_storage")
        if is_known and (each is tensor or bounds_of(each)[2] == tensor.data_ptr()):
            return each
    raise ForeignTensorError(f"a {type(tensor).__name__} as a Triton tensor is not modelled")


def bytes_at(address: int, size: int, *, owner: object = None) -> HostArray:
    """A view of this process's memory, which keeps `owner` alive."""
    raw: Any = (ctypes.c_uint8 * size).from_address(address)
    raw.owner = owner
    return np.frombuffer(raw, np.uint8)


def allocation_of(array: HostArray) -> HostArray:
    """The array that this one is a view of, or else itself."""
    whole = owner = array
    while (owner := getattr(owner, "base", None)) is not None:  # type: ignore[assignment]
        if isinstance(owner, np.ndarray) and owner.size and array.size:
            (start, end), (first, last) = byte_bounds(owner), byte_bounds(array)
            whole = owner if start <= first and last <= end else whole
    return whole
