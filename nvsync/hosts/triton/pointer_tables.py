"""Finds the tensors that a kernel reaches only through a table of their `data_ptr()`."""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from nvsync.launches.allocations import Allocations, bounds_of

_LOWEST_ADDRESS, _ADDRESS_LIMIT = 1 << 20, 1 << 48


def follow_pointers(values: Sequence[Any], allocations: Allocations) -> set[int]:
    """Adds the allocations that any 64-bit value points into, and gives their addresses."""
    words = np.concatenate([np.zeros(0, np.int64), *_words(values, allocations)])
    words = np.unique(words[(words >= _heap_start()) & (words < _ADDRESS_LIMIT)])
    targets = set()
    for tensor in _live_tensors() if len(words) else ():
        start, end, _ = bounds_of(tensor)
        if np.searchsorted(words, start) < np.searchsorted(words, end):
            allocations.view(tensor)
            targets.add(start)
    return targets


def _words(values: Sequence[Any], allocations: Allocations) -> Iterator[Any]:
    for value in values:
        if isinstance(value, tuple):
            yield from _words(value, allocations)
        elif isinstance(value, int) and 0 < value < _ADDRESS_LIMIT:
            yield [value]
        elif hasattr(value, "data_ptr") and "int64" in str(value.dtype):
            table = allocations.view(value)
            yield table[: len(table) & -8].view(np.int64)


def _heap_start() -> int:
    """Numbers below Python's own objects are indices, which need no search."""
    return max(min(id(None), np.empty(1).ctypes.data) >> 1, _LOWEST_ADDRESS)


def _live_tensors() -> Iterator[Any]:
    """The collector does not track an array, but it tracks most of what holds one."""
    tracked = gc.get_objects()
    torch: Any = sys.modules.get("torch")
    torch_types = (torch.Tensor, torch.nn.Parameter) if torch else ()
    frames = [f.f_locals for f in _frames()]
    held = gc.get_referents(*tracked, *frames)
    held += gc.get_referents(*(each for each in held if type(each) in (dict, tuple)))
    for each in {id(each): each for each in (*held, *tracked)}.values():
        if issubclass(type(each), np.ndarray) or (
            type(each) in torch_types and each.layout is torch.strided and not each.is_meta
        ):
            yield each


def _frames() -> Iterator[Any]:
    frame: Any = sys._getframe()
    while frame := frame.f_back:
        yield frame
