"""An instruction's dotted name, taken apart, and what a builder makes of it."""

from __future__ import annotations

import re
from collections.abc import Callable, Container
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from nvsync.simulator.dtypes import Dtype
from nvsync.simulator.lanes import Array

INTEGER_TYPES = frozenset(f"{kind}{width}" for kind in "us" for width in (16, 32, 64))
BIT_TYPES = frozenset(("b16", "b32", "b64"))

_TYPE = re.compile(r"pred|(?:[bus]|[bt]?f|u?e[0-9]m|s2f)[0-9]{1,3}(?:x2)?")


@dataclass(frozen=True)
class ValueOp:
    """`compute` maps arrays of the `inputs` types to one of each of the `outputs` types.

    The arrays broadcast together and are never written to. Several results come as a tuple.
    The carry flag is a last input or output. Idle lanes hold anything, so no value may raise.
    """

    inputs: tuple[Dtype, ...]
    outputs: tuple[Dtype, ...]
    compute: Callable[..., Any]
    carry_in: bool = False
    carry_out: bool = False


class UnmodelledError(Exception):
    """The instruction has a type or lacks a modifier such that its meaning is not known."""


class Spelling:
    """A builder takes the modifiers that it honours. One left `unused` voids its work."""

    def __init__(self, opcode: str, sources: int, results: int) -> None:
        self.name, *words = opcode.split(".")
        self.types = [word for word in words if _TYPE.fullmatch(word)]
        self.unused = [word for word in words if word not in self.types]
        self.sources = sources
        self.results = results

    def flag(self, word: str) -> bool:
        return bool(self.choice(word, default=""))

    def choice(self, *words: str, default: str | None = None) -> str:
        for word in words:
            if word in self.unused:
                self.unused.remove(word)
                return word
        require(default is not None)
        return default or ""

    def typed(self, *allowed: Container[str]) -> list[str]:
        """The types, which must be one from each of `allowed`."""
        require(len(self.types) == len(allowed))
        require(all(name in names for name, names in zip(self.types, allowed, strict=True)))
        return self.types


Builders: TypeAlias = dict[str, Callable[[Spelling], ValueOp]]


def require(condition: object) -> None:
    if not condition:
        raise UnmodelledError


def of_one_type(dtype: Dtype, count: int, compute: Callable[..., Any]) -> ValueOp:
    """An operation whose `count` inputs and one output have the same type."""
    return ValueOp((dtype,) * count, (dtype,), compute)


def field(array: Array, start: int, width: int, *, signed: bool = False) -> Array:
    """`width` bits from bit `start` up, as int64."""
    value = array.astype(np.int64) >> start & (1 << width) - 1
    result: Array = value - (value >> width - 1 << width) if signed else value
    return result
