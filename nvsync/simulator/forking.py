"""Copies the state of a cohort for some of its rows, when they go different ways."""

from __future__ import annotations

from typing import Any, TypeAlias, TypeVar

import numpy as np

from nvsync.simulator.lanes import Array, Lanes

Rows: TypeAlias = int | slice | Array | None
_State = TypeVar("_State")


class Forked:
    """Mutable state that each part of a cohort needs a copy of. All else is shared."""


class Asymmetry(Exception):
    """Rows with different keys cannot go on together. It is raised before anything has changed."""

    def __init__(self, keys: list[Any]) -> None:
        self.keys = keys


def fork(state: _State, rows: Rows = None) -> _State:
    """A copy in which each array of two axes has only `rows`. Other arrays never change."""
    copies: dict[int, Any] = {}

    def copied(value: Any) -> Any:
        kind = type(value)
        if kind is np.ndarray:
            return value if value.ndim == 1 or rows is None else value[rows]
        if kind is list:
            return [*map(copied, value)]
        if kind is tuple:
            return tuple(map(copied, value))
        if kind is dict:
            return {copied(key): copied(each) for key, each in value.items()}
        if not isinstance(value, Forked):
            return value
        if id(value) not in copies:
            copy = copies[id(value)] = object.__new__(kind)
            vars(copy).update({name: copied(each) for name, each in vars(value).items()})
        return copies[id(value)]

    result: _State = copied(state)
    return result


def alike(lanes: Lanes, register: Array) -> Array:
    """The one row of a register on which the clusters must agree to go on together."""
    held = lanes.take(register)
    if not (held == held[0]).all():
        raise Asymmetry([row.tobytes() for row in held])
    first: Array = register[0]
    return first
