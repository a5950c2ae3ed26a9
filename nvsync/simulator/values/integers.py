"""Integer arithmetic."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from nvsync.simulator.dtypes import BOOL, S32, U32, U64, Dtype, dtype_of, unsigned
from nvsync.simulator.lanes import Array
from nvsync.simulator.values.spelling import (
    INTEGER_TYPES,
    Builders,
    Spelling,
    ValueOp,
    field,
    of_one_type,
    require,
)

_WORDS = ("u32", "s32")
_PAIRS = ("u16x2", "s16x2")


def _dtype(spelling: Spelling) -> Dtype:
    return dtype_of(spelling.typed(INTEGER_TYPES)[0])


def _saturate(value: Array) -> Array:
    return value.clip(-(1 << 31), (1 << 31) - 1).astype(S32)


def _on_halves(name: str, function: Callable[[Array, Array], Array]) -> ValueOp:
    def compute(*pair: Array) -> Any:
        low, high = (
            function(*(field(array, start, 16, signed=name[0] == "s") for array in pair))
            for start in (0, 16)
        )
        return (high << 16 | low & 0xFFFF).astype(U32)

    return of_one_type(U32, 2, compute)


def _add(spelling: Spelling) -> ValueOp:
    subtract = spelling.name.startswith("sub")
    function = np.subtract if subtract else np.add
    (name,) = spelling.typed(INTEGER_TYPES.union(_PAIRS))
    if name in _PAIRS:
        return _on_halves(name, function)
    if name == "s32" and spelling.flag("sat"):
        return of_one_type(S32, 2, lambda a, b: _saturate(function(a, b, dtype=np.int64)))
    return _with_carry(spelling, of_one_type(unsigned(dtype_of(name)), 2, function), subtract)


def _with_carry(spelling: Spelling, op: ValueOp, subtract: bool = False) -> ValueOp:
    """Extends `op`, which adds its last input to something, or subtracts it."""
    carry_in, carry_out = spelling.name.endswith("c"), spelling.flag("cc")
    if not (carry_in or carry_out):
        return op
    count = len(op.inputs)

    # The flag is the adder's own carry, so after a subtraction it is set unless that borrowed.
    def compute(*inputs: Array) -> Any:
        last, result = inputs[count - 1], op.compute(*inputs[:count])
        carried = inputs[0] < last if subtract else result < last
        if carry_in:
            before, extra = result, inputs[count] ^ subtract
            result = before - extra if subtract else before + extra
            carried = carried | (result > before if subtract else result < before)
        return (result, carried ^ subtract) if carry_out else result

    inputs, outputs = op.inputs + (BOOL,) * carry_in, op.outputs + (BOOL,) * carry_out
    return ValueOp(inputs, outputs, compute, carry_in, carry_out)


def _high_64(a: Array, b: Array) -> Any:
    x, y = a.astype(U64), b.astype(U64)
    x0, x1, y0, y1 = x & 0xFFFFFFFF, x >> 32, y & 0xFFFFFFFF, y >> 32
    middle = x1 * y0 + (x0 * y0 >> 32)
    high = x1 * y1 + (middle >> 32) + ((middle & 0xFFFFFFFF) + x0 * y1 >> 32)
    return high - y * (a < 0) - x * (b < 0)


def _multiply(spelling: Spelling) -> ValueOp:
    dtype, part = _dtype(spelling), spelling.choice("lo", "hi", "wide")
    result, width = unsigned(dtype), 8 * dtype.itemsize
    if spelling.name.endswith("24"):
        require(width == 32 and part != "wide")
        signed, shift = dtype.kind == "i", 16 if part == "hi" else 0

        def multiply_24(a: Array, b: Array) -> Any:
            product = field(a, 0, 24, signed=signed) * field(b, 0, 24, signed=signed)
            return (product >> shift).astype(U32)

        return of_one_type(U32, 2, multiply_24)
    if part == "lo":
        return of_one_type(result, 2, np.multiply)
    if width == 64:
        require(part == "hi")
        return ValueOp((dtype, dtype), (U64,), _high_64)
    wide = np.dtype(f"{dtype.kind}{2 * dtype.itemsize}")
    if part == "wide":
        result = unsigned(wide)
        return ValueOp((dtype, dtype), (result,), lambda a, b: (a.astype(wide) * b).view(result))
    return ValueOp(
        (dtype, dtype), (result,), lambda a, b: (a.astype(wide) * b >> width).astype(result)
    )


def _multiply_add(spelling: Spelling) -> ValueOp:
    saturates = spelling.types == ["s32"] and "hi" in spelling.unused and spelling.flag("sat")
    product = _multiply(spelling)
    multiply = product.compute
    if saturates:
        return ValueOp(
            (*product.inputs, S32),
            (S32,),
            lambda a, b, c: _saturate(multiply(a, b).view(S32) + c.astype(np.int64)),
        )
    inputs = product.inputs + product.outputs
    return _with_carry(
        spelling, ValueOp(inputs, product.outputs, lambda a, b, c: multiply(a, b) + c)
    )


def _divide(spelling: Spelling) -> ValueOp:
    """Rounds towards zero. The ISA leaves division by zero open; here it gives all ones."""
    dtype, is_remainder = _dtype(spelling), spelling.name == "rem"
    ones = ~dtype.type(0)

    def compute(a: Array, b: Array) -> Any:
        remainder = np.fmod(a, b)
        return np.where(b == 0, ones, remainder if is_remainder else (a - remainder) // b)

    return of_one_type(dtype, 2, compute)


def _extreme(spelling: Spelling) -> ValueOp:
    (name,) = spelling.typed(INTEGER_TYPES.union(_PAIRS))
    pick: Callable[[Array, Array], Array] = np.minimum if spelling.name == "min" else np.maximum
    function = (lambda a, b: np.maximum(pick(a, b), 0)) if spelling.flag("relu") else pick
    return (
        _on_halves(name, function) if name in _PAIRS else of_one_type(dtype_of(name), 2, function)
    )


def _dot(spelling: Spelling) -> ValueOp:
    a_signed, b_signed = (name == "s32" for name in spelling.typed(_WORDS, _WORDS))
    count = 4 if spelling.name == "dp4a" else 2
    first = 2 if count == 2 and spelling.choice("lo", "hi") == "hi" else 0
    width = 32 // count

    def compute(a: Array, b: Array, c: Array) -> Any:
        products = (
            field(a, width * i, width, signed=a_signed)
            * field(b, 8 * (first + i), 8, signed=b_signed)
            for i in range(count)
        )
        return sum(products, c).astype(U32)

    return of_one_type(U32, 3, compute)


BUILDERS: Builders = {
    **dict.fromkeys(("add", "addc", "sub", "subc"), _add),
    **dict.fromkeys(("mul", "mul24"), _multiply),
    **dict.fromkeys(("mad", "madc", "mad24"), _multiply_add),
    **dict.fromkeys(("div", "rem"), _divide),
    **dict.fromkeys(("min", "max"), _extreme),
    **dict.fromkeys(("dp4a", "dp2a"), _dot),
    "abs": lambda spelling: of_one_type(_dtype(spelling), 1, np.abs),
    "neg": lambda spelling: of_one_type(_dtype(spelling), 1, np.negative),
    "sad": lambda spelling: of_one_type(
        _dtype(spelling), 3, lambda a, b, c: np.maximum(a, b) - np.minimum(a, b) + c
    ),
}
