"""Gives the simulator NumPy views of other libraries' tensors, wherever an argument holds one."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from nvsync.launches import TensorMap
from nvsync.launches.host_memory import host_as_numpy
from nvsync.simulator.aggregates import MAX_DEPTH
from nvsync.simulator.arguments import GivenFields


def host_views(value: Any, depth: int = 0) -> Any:
    """What cannot be viewed stays as it is, for the simulator to refuse by its parameter's name."""
    if depth > MAX_DEPTH or isinstance(value, np.ndarray):
        return value
    if isinstance(value, TensorMap):
        array = host_views(value.array, depth)
        return value if array is value.array else replace(value, array=array)
    if isinstance(value, Mapping):
        members = {key: host_views(member, depth + 1) for key, member in value.items()}
        return GivenFields(members) if isinstance(value, GivenFields) else members
    if isinstance(value, list | tuple):
        items = [host_views(member, depth + 1) for member in value]
        return items if isinstance(value, list) else tuple(items)
    return host_as_numpy(value)
