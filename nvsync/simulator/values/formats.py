"""Floating-point formats. A double holds any of their values, so all work is done in doubles."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from nvsync.simulator.dtypes import Dtype, unsigned
from nvsync.simulator.lanes import Array
from nvsync.simulator.values.spelling import require

ROUNDINGS: dict[str, Callable[[Array], Any]] = {
    "rn": np.rint,
    "rz": np.trunc,
    "rm": np.floor,
    "rp": np.ceil,
    "rna": lambda value: np.trunc(value + np.copysign(0.5, value)),
}
IEEE_ROUNDINGS = ("rn", "rz", "rm", "rp")


@dataclass(frozen=True)
class Format:
    """A binary format that is stored as a NumPy float, or as the upper bits of one."""

    width: int  # of its place in a register
    fraction: int
    least_exponent: int  # of a normal number
    largest: float

    @property
    def _native(self) -> Dtype:
        return np.dtype("f4" if self.least_exponent == -126 else f"f{self.width // 8}")

    def decode(self, bits: Array) -> Any:
        native = self._native
        spare = 8 * native.itemsize - self.width
        return (bits.astype(unsigned(native)) << spare).view(native).astype(np.float64)

    def encode(self, value: Array) -> Any:
        """The bits of `value`, which the format holds exactly. NaN is the GPU's, all ones."""
        native = self._native
        bits = value.astype(native).view(unsigned(native)) >> 8 * native.itemsize - self.width
        return np.where(np.isnan(value), (1 << self.width - 1) - 1, bits)

    def round(self, value: Array, mode: str, *, flush: bool = False) -> Any:
        """Rounds to this format, keeping the result in a double."""
        exponent = np.frexp(value)[1] - 1
        if not flush:
            exponent = np.maximum(exponent, self.least_exponent)
        scale = exponent - self.fraction
        rounded = np.ldexp(ROUNDINGS[mode](np.ldexp(value, -scale)), scale)
        low = -self.largest if mode in ("rz", "rp") else -np.inf
        high = self.largest if mode in ("rz", "rm") else np.inf
        overflowed = np.isfinite(value) & (np.abs(rounded) > self.largest)
        rounded = np.where(overflowed, np.where(value < 0, low, high), rounded)
        return self.flush(rounded) if flush else rounded

    def flush(self, value: Array) -> Any:
        """Subnormal numbers become zeros of their sign."""
        return np.where(np.abs(value) < 2.0**self.least_exponent, value * 0, value)


@dataclass(frozen=True)
class SmallFormat(Format):
    """A format of at most eight bits, which a table of its magnitudes describes."""

    sign_bit: int = 7
    has_infinity: bool = False

    @cached_property
    def _magnitudes(self) -> Array:
        exponent, fraction = np.divmod(np.arange(1 << self.sign_bit), 1 << self.fraction)
        significand = (exponent > 0) + fraction / (1 << self.fraction)
        table = np.ldexp(significand, np.maximum(exponent, 1) - 1 + self.least_exponent)
        beyond = np.where((fraction == 0) & self.has_infinity, np.inf, np.nan)
        return np.where(table > self.largest, beyond, table)

    def decode(self, bits: Array) -> Any:
        magnitude = self._magnitudes[bits & (1 << self.sign_bit) - 1]
        return np.where(bits >> self.sign_bit & 1, -magnitude, magnitude)

    def encode(self, value: Array) -> Any:
        bits = self._magnitudes.searchsorted(np.abs(value)) | np.signbit(value) << self.sign_bit
        return np.where(np.isnan(value), (1 << self.sign_bit) - 1, bits)


F32 = Format(32, 23, -126, float(np.finfo(np.float32).max))
F64 = Format(64, 52, -1022, float(np.finfo(np.float64).max))
FORMATS: dict[str, Format] = {
    "f16": Format(16, 10, -14, 65504.0),
    "bf16": Format(16, 7, -126, (2 - 2**-7) * 2.0**127),
    "tf32": Format(32, 10, -126, (2 - 2**-10) * 2.0**127),
    "f32": F32,
    "f64": F64,
    "e4m3": SmallFormat(8, 3, -6, 448.0),
    "e5m2": SmallFormat(8, 2, -14, 57344.0, has_infinity=True),
    "e2m3": SmallFormat(8, 3, 0, 7.5, sign_bit=5),
    "e3m2": SmallFormat(8, 2, -2, 28.0, sign_bit=5),
    "e2m1": SmallFormat(4, 1, 0, 6.0, sign_bit=3),
}
ARITHMETIC_TYPES = frozenset(("f16", "f16x2", "bf16", "bf16x2", "f32", "f32x2", "f64"))


class FloatType:
    """A PTX type of one or two numbers. Element 0 has the lowest bits."""

    def __init__(self, name: str) -> None:
        require(name.removesuffix("x2") in FORMATS)
        self.format = FORMATS[name.removesuffix("x2")]
        self.count = 2 if name.endswith("x2") else 1
        size = self.count * self.format.width // 8
        require(size in (1, 2, 4, 8))
        self.is_native = name in ("f16", "f32", "f64")
        self.dtype: Dtype = np.dtype(f"{'f' if self.is_native else 'u'}{size}")

    def unpack(self, array: Array, *, flush: bool = False) -> list[Array]:
        if self.is_native:
            values = [array.astype(np.float64)]
        else:
            values = [self.format.decode(array >> i * self.format.width) for i in range(self.count)]
        return [self.format.flush(value) for value in values] if flush else values

    def pack(self, values: Sequence[Array]) -> Any:
        bits = unsigned(self.dtype)
        low, *rest = (self.format.encode(value).astype(bits) for value in values)
        return (low | rest[0] << self.format.width if rest else low).view(self.dtype)


def clamp_to_unit(value: Array) -> Any:
    """`.sat`, which turns NaN into zero."""
    return np.where(value > 0, np.minimum(value, 1.0), 0.0)


def rectify(value: Array) -> Any:
    """`.relu`, which keeps NaN."""
    return np.where(value <= 0, 0.0, value)
