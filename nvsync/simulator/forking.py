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

    def copied(thing: Any) -> Any:
        kind = type(thing)
        if kind is np.ndarray:
            return thing if thing.ndim == 1 or rows is None else thing[rows]
        if kind is list:
            return [*map(copied, thing)]
        if kind is tuple:
            return tuple(map(copied, thing))
        if kind is dict:
            return {copied(key): copied(value) for key, value in thing.items()}
        if not isinstance(thing, Forked):
            return thing
        if id(thing) not in copies:
            copy = copies[id(thing)] = object.__new__(kind)
            vars(copy).update({name: copied(value) for name, value in vars(thing).items()})
        return copies[id(thing)]

    result: _State = copied(state)
    return result


def alike(lanes: Lanes, register: Array) -> Array:
    """The one row of a register on which the clusters must agree to go on together."""
    held = lanes.take(register)
    if not (held == held[0]).all():
        raise Asymmetry([row.tobytes() for row in held])
    first: Array = register[0]
    return first
