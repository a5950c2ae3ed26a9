"""Arrays in host memory, which a launch copies in and back."""

from __future__ import annotations

from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.array_utils import byte_bounds

from nvsync.errors import InputError

HostArray: TypeAlias = np.ndarray[Any, Any]

_DLPACK_CPU = 1


def host_as_numpy(array: Any) -> Any:
    """A NumPy view of an array in host memory. An array on a GPU stays as it is."""
    if isinstance(array, np.ndarray):
        if array.dtype.hasobject:
            raise InputError("takes an array of numbers, not of Python objects")
        if not array.dtype.isnative:
            raise InputError("takes a little-endian array", cure="convert it with astype")
        return array
    if not hasattr(array, "__dlpack_device__") or array.__dlpack_device__()[0] != _DLPACK_CPU:
        return array
    try:
        view = np.from_dlpack(array)
    except (BufferError, RuntimeError, TypeError) as error:
        raise InputError(
            f"cannot view this {type(array).__name__}: {error}", cure="pass a NumPy array"
        ) from None
    if view.flags.writeable or _says_read_only(array):
        return view
    interface = view.__array_interface__ | {"data": (view.ctypes.data, False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=view))


def _says_read_only(array: Any) -> bool:
    """Before version 1.0 DLPack has no such flag, and NumPy takes every tensor for read-only."""
    try:
        return "dltensor_versioned" in repr(array.__dlpack__(max_version=(1, 0)))
    except TypeError:
        return False


def host_spans(arrays: Iterable[HostArray]) -> list[tuple[int, int]]:
    """The stretches of addresses that the arrays cover. Arrays that overlap stay one memory."""
    spans: list[tuple[int, int]] = []
    for start, end in sorted(byte_bounds(array) for array in arrays if array.size):
        if spans and start < spans[-1][1]:
            spans[-1] = spans[-1][0], max(spans[-1][1], end)
        else:
            spans.append((start, end))
    return spans


def write_back(array: HostArray, copy: HostArray, offset: int) -> None:
    """Updates a writable array from the bytes `copy`, where its first element is at `offset`.

    An array that has not changed is left alone: an old DLPack tensor may hide that it is read-only.
    """
    if array.size and array.flags.writeable:
        size = array.itemsize
        bits = array.view(f"u{size}" if size in (1, 2, 4, 8) else f"V{size}", np.ndarray)
        result: HostArray = np.ndarray(bits.shape, bits.dtype, copy, offset, bits.strides)
        if not np.array_equal(bits, result):
            bits[...] = result
