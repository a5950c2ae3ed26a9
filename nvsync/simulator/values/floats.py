"""Floating-point arithmetic. An approximate instruction gives the correctly rounded result."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from nvsync.simulator.lanes import Array
from nvsync.simulator.values import exact
from nvsync.simulator.values.formats import (
    ARITHMETIC_TYPES,
    F32,
    F64,
    IEEE_ROUNDINGS,
    FloatType,
    clamp_to_unit,
    rectify,
)
from nvsync.simulator.values.spelling import Builders, Spelling, ValueOp, of_one_type, require

_Formula = Callable[..., Any]

# With no modifier but .rn, NumPy's own result on an f16, f32 or f64 is the GPU's.
_NATIVE: dict[str, _Formula] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "rcp": np.reciprocal,
    "sqrt": np.sqrt,
}
# For each instruction, its operand count and its meaning in a narrow format and in a double.
_ROUNDED: dict[str, tuple[int, _Formula, _Formula]] = {
    "add": (2, exact.odd_sum, lambda a, b, mode: exact.double_fma(a, np.ones(1), b, mode)),
    "sub": (
        2,
        lambda a, b, mode: exact.odd_sum(a, -b, mode),
        lambda a, b, mode: exact.double_fma(a, np.ones(1), -b, mode),
    ),
    "mul": (
        2,
        lambda a, b, mode: a * b,
        lambda a, b, mode: exact.double_fma(a, b, np.copysign(0.0, a * b), mode),
    ),
    **dict.fromkeys(
        ("fma", "mad"), (3, lambda a, b, c, mode: exact.odd_sum(a * b, c, mode), exact.double_fma)
    ),
    "div": (2, lambda a, b, mode: a / b, exact.double_divide),
    "rcp": (1, lambda a, mode: 1 / a, partial(exact.double_divide, np.ones(1))),
    "sqrt": (1, lambda a, mode: np.sqrt(a), exact.double_root),
}
_APPROXIMATE: dict[str, _Formula] = {
    "rsqrt": lambda a: 1 / np.sqrt(a),
    "sin": np.sin,
    "cos": np.cos,
    "lg2": np.log2,
    "ex2": np.exp2,
    "tanh": np.tanh,
}


def _type(spelling: Spelling) -> FloatType:
    return FloatType(spelling.typed(ARITHMETIC_TYPES)[0])


def _elementwise(spelling: Spelling, count: int, function: _Formula, mode: str = "rn") -> ValueOp:
    """Applies `function` to doubles, with the modifiers that any float instruction may have."""
    kind = _type(spelling)
    flush, saturate, relu = (spelling.flag(word) for word in ("ftz", "sat", "relu"))

    def finish(value: Array) -> Any:
        value = kind.format.round(value, mode, flush=flush)
        return clamp_to_unit(value) if saturate else rectify(value) if relu else value

    def compute(*inputs: Array) -> Any:
        elements = zip(*(kind.unpack(array, flush=flush) for array in inputs), strict=True)
        return kind.pack([finish(function(*values)) for values in elements])

    return of_one_type(kind.dtype, count, compute)


def _rounded(spelling: Spelling) -> ValueOp:
    kind, name = _type(spelling), spelling.name
    count, narrow, double = _ROUNDED[name]
    if name == "div" and spelling.flag("approx"):  # a * (1/b), where a subnormal 1/b is zero
        return _elementwise(spelling, 2, lambda a, b: a * F32.flush(1 / b))
    if name in ("div", "rcp", "sqrt"):
        spelling.choice("approx", "full", default="")
    mode = spelling.choice(*IEEE_ROUNDINGS, default="rn")
    if mode == "rn" and kind.is_native and not spelling.unused:
        if name in _NATIVE:
            return of_one_type(kind.dtype, count, _NATIVE[name])
        if kind.format is F32:
            return of_one_type(kind.dtype, count, _single_fma)
    function = partial(double if kind.format is F64 else narrow, mode=mode)
    return _elementwise(spelling, count, function, mode)


def _single_fma(a: Array, b: Array, c: Array) -> Any:
    return exact.odd_sum(a.astype(np.float64) * b, c).astype(np.float32)


def _approximate(spelling: Spelling) -> ValueOp:
    require(spelling.flag("approx"))
    return _elementwise(spelling, 1, _APPROXIMATE[spelling.name])


def _sign(spelling: Spelling) -> ValueOp:
    kind, function = _type(spelling), np.abs if spelling.name == "abs" else np.negative
    if kind.is_native and not spelling.unused:
        return of_one_type(kind.dtype, 1, function)
    return _elementwise(spelling, 1, function)


def _extreme(spelling: Spelling) -> ValueOp:
    is_min, keeps_nan = spelling.name == "min", spelling.flag("NaN")
    xor_sign, magnitudes = spelling.flag("xorsign"), spelling.flag("abs")
    require(spelling.sources in (2, 3))

    def pick(a: Array, b: Array) -> Any:
        tied = (a == b) & (np.signbit(a) == is_min)  # -0 is less than +0
        first = (a < b if is_min else a > b) | tied | np.isnan(a if keeps_nan else b)
        return np.where(first, a, b)

    def function(*values: Array) -> Any:
        result = reduce(pick, map(np.abs, values) if magnitudes else values)
        if xor_sign:
            return np.where(np.signbit(values[0]) ^ np.signbit(values[1]), -result, result)
        return result

    kind = _type(spelling)
    if kind.is_native and not spelling.unused:
        return of_one_type(kind.dtype, spelling.sources, function)
    return _elementwise(spelling, spelling.sources, function)


def _copy_sign(spelling: Spelling) -> ValueOp:
    kind = FloatType(spelling.typed(["f32", "f64"])[0])
    return of_one_type(kind.dtype, 2, lambda sign, magnitude: np.copysign(magnitude, sign))


BUILDERS: Builders = {
    **dict.fromkeys(_ROUNDED, _rounded),
    **dict.fromkeys(_APPROXIMATE, _approximate),
    **dict.fromkeys(("abs", "neg"), _sign),
    **dict.fromkeys(("min", "max"), _extreme),
    "copysign": _copy_sign,
}
