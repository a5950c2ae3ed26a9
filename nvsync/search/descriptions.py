"""Arguments that are described in words: ranges, kinds of data, and arrays that are spelled out."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

from nvsync.errors import InputError
from nvsync.simulator.lanes import Array

KINDS = ("random", "sorted", "permutation")
MAX_LISTED = 1 << 22
_DEFAULT_HIGH = 255
_NUMBER = (
    r"\s*([-+]?(?:0[xX][0-9a-fA-F]{1,16}|[0-9]{1,20}(?:\.[0-9]{1,20})?(?:e[-+]?[0-9]{1,3})?))\s*"
)
_BOUNDS = re.compile(rf"{_NUMBER}\.\.{_NUMBER}(?:/{_NUMBER})?")
_DTYPE = re.compile(r"u?int(?:8|16|32|64)|float(?:16|32|64)")
_CURE = (
    "write a range such as 4..64 or 16..4096/16, data such as random, random:0..63, sorted:0..63"
    " or permutation, or an array such as int32:3,1,7*4"
)


@dataclass(frozen=True)
class Description:
    """Data of any length. The kernel's loads give its type."""

    kind: str  # random, sorted or permutation
    low: float | None = None
    high: float | None = None
    seed: int = 0

    def __str__(self) -> str:
        return self.kind if self.low is None else f"{self.kind}:{self.low}..{self.high}"

    def array(self, dtype: np.dtype[Any], used: int, length: int) -> Array:
        """It has its form within the first `used` elements, and keeps it up to `length`."""
        if self.kind == "permutation":
            _check_fit(used - 1, dtype)
            mixed = noise(used, self.seed).argsort(kind="stable")
            return np.append(mixed, np.arange(used, length)).astype(dtype)
        low: float
        high: float
        if self.low is not None and self.high is not None:
            low, high = self.low, self.high
            _check_fit(low, dtype)
            _check_fit(high, dtype)
        elif dtype.kind == "f":
            low, high = -1, 1
        else:
            low, high = 0, _DEFAULT_HIGH
        values = between(low, high, noise(length, self.seed), dtype)
        if self.kind == "sorted":
            is_unsigned = dtype.kind == "i" and low >= 0
            ordered = values.view(f"u{dtype.itemsize}") if is_unsigned else values
            ordered[:used].sort()
            values[used:] = values[used - 1]
        return values


@dataclass(frozen=True)
class Listed:
    """The start of a buffer that goes on with zeros, as far as it is used."""

    dtype: str
    data: bytes

    @property
    def array(self) -> Array:
        return np.frombuffer(self.data, self.dtype)

    def __str__(self) -> str:
        runs = ((text, len([*run])) for text, run in groupby(map(str, self.array)))
        return f"{self.dtype}:" + ",".join(f"{text}*{n}" if n > 1 else text for text, n in runs)


def listed(array: Array) -> Listed:
    """Without its last zeros."""
    end = 1 + max(np.flatnonzero(array.view(f"u{array.itemsize}"))[-1:], default=0)
    return Listed(array.dtype.name, array[:end].tobytes())


def read_description(text: str) -> range | Description | Listed:
    kind, colon, rest = (part.strip() for part in text.partition(":"))
    bounds = _BOUNDS.fullmatch(rest if colon else kind)
    if kind in KINDS and not colon:
        return Description(kind)
    if _DTYPE.fullmatch(kind):
        return read_array(np.dtype(kind), rest.split(","))
    if not bounds or (colon and (kind not in ("random", "sorted") or bounds[3])):
        raise InputError(f"{text!r:.60} is no value", cure=_CURE)
    low, high, step = (_number(each or "1") for each in bounds.groups())
    if low > high:
        raise InputError(f"{text!r:.60} is empty", cure="put the smaller bound first")
    if colon:
        return Description(kind, low, high)
    if not (isinstance(low, int) and isinstance(high, int) and isinstance(step, int) and step > 0):
        raise InputError(f"the range {text!r:.60} needs integers, and a step of at least 1")
    return range(low, high + 1, step)


def noise(length: int, seed: int) -> Array:
    """SplitMix64, which unlike NumPy's generators is the same in every release."""
    bits = (np.arange(1, length + 1, dtype=np.uint64) + np.uint64(seed << 32)) * 0x9E3779B97F4A7C15
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB
    mixed: Array = bits ^ bits >> 31
    return mixed


def between(low: float, high: float, bits: Array, dtype: np.dtype[Any]) -> Array:
    """Both bounds are included. Whole bounds give a float any value between them."""
    if dtype.kind == "f":
        share = (bits >> 11) / (1 << 53)
        return np.array((1 - share) * low + share * high, dtype)
    span = min(int(high) - int(low) + 1, (1 << 64) - 1)
    return np.asarray(bits % span + int(low) % (1 << 64)).astype(dtype)


def _number(text: str) -> float:
    try:
        return int(text, 16 if "x" in text.lower() else 10)
    except ValueError:
        return float(text)


def _check_fit(value: float, dtype: np.dtype[Any]) -> None:
    """An integer may be meant with either sign."""
    bits = 8 * dtype.itemsize
    if dtype.kind == "f":
        fits = not float(np.finfo(dtype).max) < abs(value) < np.inf
    else:
        fits = isinstance(value, int) and -(1 << bits - 1) <= value < 1 << bits
    if not fits:
        raise InputError(f"elements of {dtype.name} cannot hold {value}")


def read_array(dtype: np.dtype[Any], items: Sequence[str]) -> Listed:
    values, repeats = [], []
    for item in items:
        text, star, times = item.partition("*")
        try:
            value, repeat = _number(text[:400]), int(times[:20]) if star else 1
        except ValueError:
            repeat = 0
        if repeat < 1:
            raise InputError(f"{item!r:.40} is no element of an array", cure=_CURE)
        _check_fit(value, dtype)
        values.append(value if dtype.kind == "f" else value % (1 << 64))
        repeats.append(repeat)
    if sum(repeats) > MAX_LISTED:
        raise InputError(f"an array lists at most {MAX_LISTED:,} elements", cure="use a .npy file")
    array = np.array(values, np.float64 if dtype.kind == "f" else np.uint64).astype(dtype)
    return Listed(dtype.name, array.repeat(repeats).tobytes())
