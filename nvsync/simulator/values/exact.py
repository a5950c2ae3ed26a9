"""Arithmetic that rounds only once.

A result for a format narrower than a double is rounded "to odd": an inexact one gets its last bit
set, after which rounding again in any mode gives what rounding the exact value would (Boldo and
Melquiond, 2008). A double has no bits to spare, so the rare cases use rational numbers.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from nvsync.simulator.dtypes import U64
from nvsync.simulator.lanes import Array


def two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """The nearest double to a + b, and what it falls short by."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def odd_sum(a: Array, b: Array, mode: str = "rn") -> Any:
    if mode == "rm":  # where a sum that cancels is -0
        return -odd_sum(-a, -b)
    total, error = two_sum(a, b)
    inexact = np.abs(error) > 0
    too_far = inexact & (np.signbit(error) != np.signbit(total))
    return (total.view(U64) - too_far | inexact).view(np.float64)


def directed(nearest: Array, error: Array, mode: str) -> Any:
    """Rounds by `mode`, given the nearest double and the sign of what it falls short by."""
    if mode == "rn":
        return nearest
    upward = np.signbit(nearest) if mode == "rz" else mode == "rp"
    moves = np.where(upward, error > 0, error < 0)
    return np.where(moves, np.nextafter(nearest, np.where(upward, np.inf, -np.inf)), nearest)


def _split(value: Array) -> tuple[Array, Array]:
    scaled = value * (2.0**27 + 1)
    high = scaled - (scaled - value)
    return high, value - high


def double_fma(a: Array, b: Array, c: Array, mode: str) -> Any:
    a, b, c = np.broadcast_arrays(a, b, c)
    if mode == "rm":
        return -double_fma(-a, b, -c, "rp")
    (a1, a0), (b1, b0), product = _split(a), _split(b), a * b
    remainder = ((a1 * b1 - product) + a1 * b0 + a0 * b1) + a0 * b0
    total, error = two_sum(c, product)
    result = np.where(remainder == 0, total, total + odd_sum(error, remainder))
    finite_product = np.isfinite(a) & np.isfinite(b)
    trivial = ~finite_product | ~np.isfinite(c) | (a == 0) | (b == 0)
    result = np.where(trivial, np.where(finite_product & np.isinf(c), c, total), result)
    extreme = (np.abs([np.frexp(array)[1] for array in (a, b, c)]) > 400).any(axis=0)
    slow = ~trivial & (extreme | (mode != "rn"))
    return _rationally(lambda x, y, z: x * y + z, (a, b, c), mode, slow, result)


def double_divide(a: Array, b: Array, mode: str) -> Any:
    a, b = np.broadcast_arrays(a, b)
    ordinary = np.isfinite(a) & np.isfinite(b) & (a != 0) & (b != 0)
    return _rationally(lambda x, y: x / y, (a, b), mode, ordinary, a / b)


def double_root(a: Array, mode: str) -> Any:
    root, error = np.sqrt(a), np.zeros(a.shape)
    for lane in map(tuple, np.argwhere(np.isfinite(root))):
        error[lane] = _sign(Fraction(a[lane]) - Fraction(root[lane]) ** 2)
    return directed(root, error, mode)


def _sign(value: Fraction) -> int:
    return (value > 0) - (value < 0)


def _rationally(
    function: Callable[..., Fraction],
    inputs: tuple[Array, ...],
    mode: str,
    wanted: Array,
    result: Array,
) -> Any:
    """Replaces the `wanted` lanes of `result`, whose inputs are finite."""
    error = np.zeros(result.shape)
    for lane in map(tuple, np.argwhere(wanted)):
        exact = function(*(Fraction(array[lane]) for array in inputs))
        try:
            result[lane] = float(exact)
            error[lane] = _sign(exact - Fraction(result[lane]))
        except OverflowError:
            result[lane], error[lane] = _sign(exact) * math.inf, -_sign(exact)
    return directed(result, error, mode)
