"""The arithmetic of tensor cores: exact products, summed in doubles and rounded once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from nvsync.simulator.lanes import Array
from nvsync.simulator.unknowns import worst
from nvsync.simulator.values.formats import FORMATS

BITS = {
    **dict.fromkeys(("s8", "u8", "e4m3", "e5m2", "e3m2", "e2m3", "padded e2m1", "ue8m0"), 8),
    **dict.fromkeys(("s4", "u4", "e2m1"), 4),
    **dict.fromkeys(("f16", "bf16"), 16),
    **dict.fromkeys(("tf32", "f32", "s32"), 32),
    "b1": 1,
    "f64": 64,
}
_NATIVE = {"f16": "f2", "f32": "f4", "f64": "f8", "s32": "i4", "s8": "i1", "u8": "u1"}
_TF32_BITS = np.uint32(0xFFFF_E000)  # the rest is cut off, not rounded
_S32 = np.iinfo(np.int32)


class Matrix(NamedTuple):
    """Values, and a reason for each unless all are known. Leading axes hold several matrices."""

    values: Array
    unknown: Array | None = None

    def map(self, move: Callable[[Array], Array]) -> Matrix:
        return Matrix(move(self.values), None if self.unknown is None else move(self.unknown))


def stacked(matrices: Sequence[Matrix]) -> Matrix:
    """Along a new axis before their rows."""
    values = np.stack([each.values for each in matrices], -3)
    if all(each.unknown is None for each in matrices):
        return Matrix(values)
    known = np.zeros(matrices[0].values.shape, np.uint8)
    return Matrix(values, np.stack([known if x is None else x for _, x in matrices], -3))


def numbers(data: Array, kind: str) -> Any:
    """The elements that are packed along the last axis, which must be contiguous."""
    if kind == "tf32":
        return (data.view("u4") & _TF32_BITS).view("f4")
    if kind == "bf16":
        return (data.view("u2").astype("u4") << 16).view("f4")
    if kind in _NATIVE:
        return data.view(_NATIVE[kind])
    return _of_each_byte(kind).take(data.view("u1"), 0).reshape(*data.shape[:-1], -1)


def decoded(packed: Matrix, kind: str) -> Matrix:
    """`packed` has a reason for each of its words or bytes."""
    values, unknown = numbers(packed.values, kind), packed.unknown
    if unknown is not None and unknown.shape[-1] > values.shape[-1]:
        unknown = unknown.reshape(*unknown.shape[:-1], values.shape[-1], -1).max(-1)
    elif unknown is not None:
        unknown = unknown.repeat(values.shape[-1] // unknown.shape[-1], -1)
    return Matrix(values, unknown)


def multiplied(left: Matrix, right: Matrix, sign: int = 1, *, xor: bool = False) -> Matrix:
    """Both have K along their last axis. What is unknown spoils only its own row or column."""
    a, b = left.values.astype("f8"), right.values.astype("f8").swapaxes(-1, -2)
    values = a @ (1 - b) + (1 - a) @ b if xor else (a if sign > 0 else -a) @ b
    unknown = None
    if left.unknown is not None:
        unknown = left.unknown.max(-1)[..., :, None]
    if right.unknown is not None:
        unknown = worst(unknown, right.unknown.max(-1)[..., None, :])
    if unknown is None:
        return Matrix(values)
    return Matrix(values, np.broadcast_to(unknown, np.broadcast(values, unknown).shape))


def summed(product: Matrix, addends: Matrix | None, kind: str, *, saturates: bool) -> Matrix:
    """As elements of `kind`. Integers wrap unless it `saturates`, and NaN is the GPU's."""
    total, unknown = product
    if addends:
        total, unknown = total + addends.values, worst(unknown, addends.unknown)
    if kind == "s32":
        total = (total.clip(_S32.min, _S32.max) if saturates else total).astype(np.int64)
    values = total.astype(_NATIVE[kind], order="C")
    if kind != "s32" and np.isnan(total.max()):
        values.view(f"u{values.itemsize}")[np.isnan(values)] = (1 << BITS[kind] - 1) - 1
    return Matrix(values, unknown)


def transposed(matrices: Array) -> Array:
    return matrices.swapaxes(-1, -2)


@cache
def _of_each_byte(kind: str) -> Array:
    bits = BITS[kind]
    codes = np.arange(256)[:, None] >> np.arange(0, 8, bits) & (1 << bits) - 1
    if kind == "ue8m0":
        return np.where(codes == 255, np.nan, 2.0 ** (codes - 127))
    if kind == "padded e2m1":
        kind, codes = "e2m1", codes >> 2
    table: Array = FORMATS[kind].decode(codes) if kind in FORMATS else codes.astype("f8")
    return np.where(table > 7, table - 16, table) if kind == "s4" else table
