"""Logic, shifts and bit fields. NumPy's shifts by the width or more clamp, as PTX's do."""

from __future__ import annotations

from typing import Any

import numpy as np

from nvsync.simulator.dtypes import BOOL, S32, U8, U32, U64, Dtype, dtype_of, unsigned
from nvsync.simulator.lanes import Array
from nvsync.simulator.values.spelling import (
    BIT_TYPES,
    INTEGER_TYPES,
    Builders,
    Spelling,
    ValueOp,
    field,
    of_one_type,
)

_LOGIC = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "not": np.invert}
_LONG_BITS = ("b32", "b64")
_LONG_INTEGERS = ("u32", "s32", "u64", "s64")
_REVERSED_BYTES = np.array([int(f"{byte:08b}"[::-1], 2) for byte in range(256)], U8)
# For each mode of prmt, the plain selector that each value of the low two bits stands for.
_PERMUTE_MODES = {
    "f4e": (0x3210, 0x4321, 0x5432, 0x6543),
    "b4e": (0x5670, 0x6701, 0x7012, 0x0123),
    "rc8": (0x0000, 0x1111, 0x2222, 0x3333),
    "ecl": (0x3210, 0x3211, 0x3222, 0x3333),
    "ecr": (0x0000, 0x1110, 0x2210, 0x3210),
    "rc16": (0x1010, 0x3232, 0x1010, 0x3232),
}


def _low_ones(count: Array, dtype: Dtype) -> Any:
    return (dtype.type(1) << count.astype(dtype)) - 1


def _bit_length(array: Array) -> Any:
    for step in range((8 * array.itemsize).bit_length() - 1):
        array = array | array >> (1 << step)
    return np.bitwise_count(array).astype(U32)


def _logic(spelling: Spelling) -> ValueOp:
    (name,) = spelling.typed(BIT_TYPES | {"pred"})
    function = _LOGIC[spelling.name]
    return of_one_type(BOOL if name == "pred" else dtype_of(name), function.nin, function)


def _logical_not(spelling: Spelling) -> ValueOp:
    dtype = dtype_of(spelling.typed(BIT_TYPES)[0])
    return of_one_type(dtype, 1, lambda a: (a == 0).astype(dtype))


def _look_up_table(spelling: Spelling) -> ValueOp:
    spelling.typed(["b32"])

    def compute(a: Array, b: Array, c: Array, table: Array) -> Any:
        rows = [-(table >> row & 1) for row in range(8)]
        for array in (c, b, a):
            rows = [off ^ (off ^ on) & array for off, on in zip(rows[::2], rows[1::2], strict=True)]
        return rows[0]

    join = _LOGIC.get(spelling.choice("and", "or", default=""))
    if join is None:
        return of_one_type(U32, 4, compute)

    def with_predicate(*inputs: Array) -> Any:
        result = compute(*inputs[:4])
        return result, join(result != 0, inputs[4])

    return ValueOp((U32, U32, U32, U32, BOOL), (U32, BOOL), with_predicate)


def _shift(spelling: Spelling) -> ValueOp:
    dtype = dtype_of(spelling.typed(BIT_TYPES | INTEGER_TYPES)[0])
    function = np.left_shift if spelling.name == "shl" else np.right_shift
    if dtype.itemsize == 4:  # a count that reads as negative is out of range too
        return of_one_type(dtype, 2, function)
    return ValueOp(
        (dtype, U32), (dtype,), lambda a, b: function(a, np.minimum(b, 64).astype(dtype))
    )


def _clamps(spelling: Spelling) -> bool:
    return spelling.choice("clamp", "wrap") == "clamp"


def _count(array: Array, clamp: bool) -> Any:
    return np.minimum(array, 32) if clamp else array & 31


def _funnel_shift(spelling: Spelling) -> ValueOp:
    spelling.typed(["b32"])
    left, clamp = spelling.choice("l", "r") == "l", _clamps(spelling)

    def compute(low: Array, high: Array, by: Array) -> Any:
        by = _count(by, clamp)
        return high << by | low >> 32 - by if left else high << 32 - by | low >> by

    return of_one_type(U32, 3, compute)


def _mask(spelling: Spelling) -> ValueOp:
    spelling.typed(["b32"])
    clamp = _clamps(spelling)
    return of_one_type(
        U32, 2, lambda at, size: _low_ones(_count(size, clamp), U32) << _count(at, clamp)
    )


def _extend(spelling: Spelling) -> ValueOp:
    dtype, clamp = dtype_of(spelling.typed(["u32", "s32"])[0]), _clamps(spelling)

    def compute(a: Array, width: Array) -> Any:
        spare = (32 - _count(width, clamp)).astype(dtype)
        return a << spare >> spare

    return ValueOp((dtype, U32), (dtype,), compute)


def _count_bits(spelling: Spelling) -> ValueOp:
    dtype = dtype_of(spelling.typed(_LONG_BITS)[0])
    if spelling.name == "popc":
        return ValueOp((dtype,), (U32,), lambda a: np.bitwise_count(a).astype(U32))
    return ValueOp((dtype,), (U32,), lambda a: 8 * dtype.itemsize - _bit_length(a))


def _find_highest(spelling: Spelling) -> ValueOp:
    dtype, as_shift = dtype_of(spelling.typed(_LONG_INTEGERS)[0]), spelling.flag("shiftamt")

    def compute(a: Array) -> Any:
        length = _bit_length(np.where(a < 0, ~a, a))
        return (
            np.where(length == 0, 0xFFFFFFFF, 8 * a.itemsize - length) if as_shift else length - 1
        )

    return ValueOp((dtype,), (U32,), compute)


def _find_nth(spelling: Spelling) -> ValueOp:
    spelling.typed(["b32"])

    def compute(*inputs: Array) -> Any:
        mask, base, offset = (array.astype(np.int64)[..., None] for array in inputs)
        steps = np.arange(32)
        positions: Any = base + np.sign(offset) * steps
        is_set = (positions >= 0) & (positions < 32) & (mask >> (positions & 31) & 1 == 1)
        found = is_set & (is_set.cumsum(axis=-1) == np.maximum(abs(offset), 1))
        return ((found * (positions + 1)).sum(axis=-1) - 1).astype(U32)

    return ValueOp((U32, U32, S32), (U32,), compute)


def _reverse(spelling: Spelling) -> ValueOp:
    dtype = dtype_of(spelling.typed(_LONG_BITS)[0])
    return of_one_type(
        dtype, 1, lambda a: _REVERSED_BYTES[a.byteswap().copy("C").view(U8)].view(dtype)
    )


def _extract(spelling: Spelling) -> ValueOp:
    dtype = dtype_of(spelling.typed(_LONG_INTEGERS)[0])
    width = 8 * dtype.itemsize

    def compute(a: Array, at: Array, size: Array) -> Any:
        spare = (width - np.minimum(size & 0xFF, width)).astype(dtype)
        return a >> (at & 0xFF).astype(dtype) << spare >> spare

    return ValueOp((dtype, U32, U32), (dtype,), compute)


def _insert(spelling: Spelling) -> ValueOp:
    dtype = unsigned(dtype_of(spelling.typed(_LONG_BITS)[0]))

    def compute(value: Array, into: Array, at: Array, size: Array) -> Any:
        mask = _low_ones(size & 0xFF, dtype) << (at & 0xFF)
        return into & ~mask | value << (at & 0xFF) & mask

    return ValueOp((dtype, dtype, U32, U32), (dtype,), compute)


def _permute(spelling: Spelling) -> ValueOp:
    spelling.typed(["b32"])
    mode = _PERMUTE_MODES.get(spelling.choice(*_PERMUTE_MODES, default=""))

    def compute(a: Array, b: Array, selector: Array) -> Any:
        if mode:
            selector = np.array(mode, U32)[selector & 3]
        pair, result = b.astype(U64) << 32 | a, np.zeros(1, np.int64)
        for index in range(4):
            nibble = selector >> 4 * index
            byte = field(pair >> 8 * (nibble & 7), 0, 8, signed=True)
            result = result | (np.where(nibble & 8, byte >> 7, byte) & 0xFF) << 8 * index
        return result.astype(U32)

    return of_one_type(U32, 3, compute)


BUILDERS: Builders = {
    **dict.fromkeys(_LOGIC, _logic),
    **dict.fromkeys(("shl", "shr"), _shift),
    **dict.fromkeys(("popc", "clz"), _count_bits),
    "cnot": _logical_not,
    "lop3": _look_up_table,
    "shf": _funnel_shift,
    "bmsk": _mask,
    "szext": _extend,
    "bfind": _find_highest,
    "fns": _find_nth,
    "brev": _reverse,
    "bfe": _extract,
    "bfi": _insert,
    "prmt": _permute,
}
