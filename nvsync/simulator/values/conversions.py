"""`cvt`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from nvsync.simulator.dtypes import S32, U16, U32, Dtype, dtype_of
from nvsync.simulator.lanes import Array
from nvsync.simulator.values import exact
from nvsync.simulator.values.formats import (
    F32,
    F64,
    IEEE_ROUNDINGS,
    ROUNDINGS,
    FloatType,
    clamp_to_unit,
    rectify,
)
from nvsync.simulator.values.spelling import INTEGER_TYPES, Spelling, ValueOp, field, require

_INTEGERS = INTEGER_TYPES | {"u8", "s8"}
_TO_INTEGRAL = {f"{mode}i": ROUNDINGS[mode] for mode in IEEE_ROUNDINGS}
_PACKED = [f"{kind}{width}" for kind in "us" for width in (2, 4, 8, 16)]


def convert(spelling: Spelling) -> ValueOp:
    if spelling.flag("pack"):
        return _pack(spelling)
    require(len(spelling.types) == 2)
    result, source = spelling.types
    if result in _INTEGERS:
        if source in _INTEGERS:
            return _resize(spelling, dtype_of(result), dtype_of(source))
        return _float_to_integer(spelling, dtype_of(result), FloatType(source))
    if source in _INTEGERS:
        return _integer_to_float(spelling, FloatType(result), dtype_of(source))
    if source in ("ue8m0x2", "s2f6x2"):
        return _from_scaled(spelling, FloatType(result), source)
    return _float_to_float(spelling, FloatType(result), FloatType(source))


def _resize(spelling: Spelling, result: Dtype, source: Dtype) -> ValueOp:
    if not spelling.flag("sat"):
        return ValueOp((source,), (result,), lambda a: a.astype(result))
    ranges = np.iinfo(result), np.iinfo(source)
    low, high = max(each.min for each in ranges), min(each.max for each in ranges)
    return ValueOp((source,), (result,), lambda a: a.clip(low, high).astype(result))


def _float_to_integer(spelling: Spelling, result: Dtype, source: FloatType) -> ValueOp:
    require(source.count == 1)
    integral = _TO_INTEGRAL[spelling.choice(*_TO_INTEGRAL)]
    flush, limits = spelling.flag("ftz") and source.format is F32, np.iinfo(result)
    spelling.flag("sat")  # it always saturates
    is_long = source.format is F64 or limits.bits == 64
    for_nan = np.array(is_long << limits.bits - 1).astype(result)

    def compute(a: Array) -> Any:
        value = integral(source.unpack(a, flush=flush)[0])
        inside = np.maximum(value, limits.min).astype(result)
        clamped = np.where(value >= limits.max, result.type(limits.max), inside)
        return np.where(np.isnan(value), for_nan, clamped)

    return ValueOp((source.dtype,), (result,), compute)


def _finisher(spelling: Spelling, result: FloatType, mode: str, flush: bool) -> Callable[..., Any]:
    """Rounds, clamps and packs one double for each element of `result`."""
    saturate, relu, finite = (spelling.flag(word) for word in ("sat", "relu", "satfinite"))
    largest = result.format.largest

    def finish(value: Array) -> Any:
        value = result.format.round(value, mode, flush=flush and result.format is F32)
        if finite:
            value = value.clip(-largest, largest)
        return clamp_to_unit(value) if saturate else rectify(value) if relu else value

    return lambda values: result.pack([finish(value) for value in values])


def _integer_to_float(spelling: Spelling, result: FloatType, source: Dtype) -> ValueOp:
    require(result.count == 1)
    mode, flush = spelling.choice(*IEEE_ROUNDINGS), spelling.flag("ftz")
    if mode == "rn" and result.format in (F32, F64) and not spelling.unused:
        return ValueOp((source,), (result.dtype,), lambda a: a.astype(result.dtype))
    finish = _finisher(spelling, result, mode, flush)

    def compute(a: Array) -> Any:
        high, low = (a >> 16 << 16).astype(np.float64), field(a, 0, 16).astype(np.float64)
        if source.itemsize < 8:
            return finish([a.astype(np.float64)])
        if result.format is F64:
            return finish([exact.directed(*exact.two_sum(high, low), mode)])
        return finish([exact.odd_sum(high, low)])

    return ValueOp((source,), (result.dtype,), compute)


def _float_to_float(spelling: Spelling, result: FloatType, source: FloatType) -> ValueOp:
    require(result.count >= source.count)
    mode = spelling.choice(*ROUNDINGS, default="rn")
    if mode == "rn" and result.is_native and source.is_native and not spelling.unused:
        return ValueOp((source.dtype,), (result.dtype,), lambda a: a.astype(result.dtype))
    integral = _TO_INTEGRAL.get(spelling.choice(*_TO_INTEGRAL, default=""), np.positive)
    flush = spelling.flag("ftz")
    finish = _finisher(spelling, result, mode, flush)
    # Whatever the ISA says, an H100 does not flush the source of a conversion to f16.
    flush = flush and source.format is F32 and result.dtype != np.float16

    def compute(*inputs: Array) -> Any:  # of two sources, the first is the upper element
        return finish([integral(v) for a in inputs[::-1] for v in source.unpack(a, flush=flush)])

    return ValueOp((source.dtype,) * (result.count // source.count), (result.dtype,), compute)


def _power_of_two(array: Array, start: int) -> Any:
    """The value of a ue8m0 byte."""
    code = field(array, start, 8)
    return np.where(code == 0xFF, np.nan, np.exp2(code - 127.0))


def _from_scaled(spelling: Spelling, result: FloatType, source: str) -> ValueOp:
    """From a pair of powers of two, or of bytes that count 64ths and may have such scales."""
    require(result.count == 2)
    scaled = source == "s2f6x2" and spelling.flag("scaled::n2::ue8m0")
    finish = _finisher(spelling, result, spelling.choice("rn"), flush=False)

    def element(start: int, pair: Array, scales: Array | None = None) -> Any:
        if source == "ue8m0x2":
            return _power_of_two(pair, start)
        value = field(pair, start, 8, signed=True) / 64
        return value if scales is None else value * _power_of_two(scales, start)

    return ValueOp(
        (U16,) * (1 + scaled),
        (result.dtype,),
        lambda *inputs: finish([element(start, *inputs) for start in (0, 8)]),
    )


def _pack(spelling: Spelling) -> ValueOp:
    require(spelling.flag("sat") and spelling.types[1:] in (["s32"], ["s32", "b32"]))
    name = spelling.types[0]
    require(name in _PACKED)
    width = int(name[1:])
    least = -(1 << width - 1) if name[0] == "s" else 0

    def compute(a: Array, b: Array, *rest: Array) -> Any:
        high, low = (field(x.clip(least, least + (1 << width) - 1), 0, width) for x in (a, b))
        return (high << width | low | (rest[0] << 2 * width if rest else 0)).astype(U32)

    return ValueOp((S32, S32) if width == 16 else (S32, S32, U32), (U32,), compute)
