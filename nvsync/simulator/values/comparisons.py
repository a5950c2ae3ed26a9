"""Comparisons and selections."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from nvsync.simulator.dtypes import BOOL, S32, Dtype, dtype_of, unsigned
from nvsync.simulator.lanes import Array
from nvsync.simulator.values.formats import ARITHMETIC_TYPES, FloatType
from nvsync.simulator.values.spelling import (
    BIT_TYPES,
    INTEGER_TYPES,
    Builders,
    Spelling,
    ValueOp,
    require,
)

_Test = Callable[[Array, Array], Any]

_ORDERS: dict[str, _Test] = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
_UNSIGNED = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}
_FLOAT_TESTS: dict[str, _Test] = {
    **_ORDERS,
    "ne": lambda a, b: (a < b) | (a > b),
    "equ": lambda a, b: ~((a < b) | (a > b)),
    "neu": np.not_equal,
    "ltu": lambda a, b: ~(a >= b),
    "leu": lambda a, b: ~(a > b),
    "gtu": lambda a, b: ~(a <= b),
    "geu": lambda a, b: ~(a < b),
    "num": lambda a, b: ~(np.isnan(a) | np.isnan(b)),
    "nan": lambda a, b: np.isnan(a) | np.isnan(b),
}
_JOINS = {"and": np.logical_and, "or": np.logical_or, "xor": np.logical_xor}
_CLASSES: dict[str, Callable[[Array], Any]] = {
    "finite": np.isfinite,
    "infinite": np.isinf,
    "number": lambda a: ~np.isnan(a),
    "notanumber": np.isnan,
    "normal": lambda a: np.isfinite(a) & ~_is_subnormal(a),  # PTX counts zero as normal
    "subnormal": lambda a: _is_subnormal(a),
}
_SCALARS = INTEGER_TYPES | BIT_TYPES | {"f32", "f64"}
_COMPARED = _SCALARS | ARITHMETIC_TYPES - {"f32x2"}


def _is_subnormal(a: Array) -> Any:
    return (a != 0) & (np.abs(a) < np.finfo(a.dtype).smallest_normal)


def _comparison(spelling: Spelling, name: str) -> tuple[Dtype, int, _Test]:
    """The operands' type, their number of elements, and a test that gives a result for each."""
    if name not in ARITHMETIC_TYPES:
        dtype, order = dtype_of(name), spelling.choice(*_ORDERS, *_UNSIGNED)
        if order in _UNSIGNED:
            return unsigned(dtype), 1, _ORDERS[_UNSIGNED[order]]
        return dtype, 1, _ORDERS[order]
    kind, flush = FloatType(name), spelling.flag("ftz")
    test = _FLOAT_TESTS[spelling.choice(*_FLOAT_TESTS)]
    if kind.is_native and not flush:
        return kind.dtype, 1, test

    def on_elements(a: Array, b: Array) -> Any:
        results = tuple(map(test, kind.unpack(a, flush=flush), kind.unpack(b, flush=flush)))
        return results if kind.count == 2 else results[0]

    return kind.dtype, kind.count, on_elements


def _predicates(spelling: Spelling, name: str, results: int) -> ValueOp:
    """A second result is that of the second element, or else the first's negation."""
    dtype, count, test = _comparison(spelling, name)
    require(count <= results <= 2)
    join = _JOINS.get(spelling.choice(*_JOINS, default=""))
    if join is None and results == count:
        return ValueOp((dtype, dtype), (BOOL,) * results, test)

    def compute(a: Array, b: Array, *other: Array) -> Any:
        outcome = test(a, b)
        outcomes = outcome if count == 2 else (outcome, ~outcome)
        if join:
            outcomes = tuple(join(each, *other) for each in outcomes)
        return outcomes if results == 2 else outcomes[0]

    return ValueOp((dtype, dtype, BOOL) if join else (dtype, dtype), (BOOL,) * results, compute)


def _set_predicate(spelling: Spelling) -> ValueOp:
    return _predicates(spelling, spelling.typed(_COMPARED)[0], spelling.results)


def _set(spelling: Spelling) -> ValueOp:
    """True is 1.0 in a float, and all ones in an integer."""
    result, source = spelling.typed(_COMPARED, _COMPARED)
    count = 2 if source.endswith("x2") else 1
    test = _predicates(spelling, source, count)
    if result in ARITHMETIC_TYPES:
        kind = FloatType(result)
        require(kind.count == count)
        dtype, true = unsigned(kind.dtype), int(kind.format.encode(np.ones(1))[0])
    else:
        dtype = unsigned(dtype_of(result))
        true = (1 << 8 * dtype.itemsize // count) - 1

    def compute(*inputs: Array) -> Any:
        if count == 1:
            return test.compute(*inputs) * dtype.type(true)
        low, high = test.compute(*inputs)
        return low * dtype.type(true) | high * dtype.type(true) << 4 * dtype.itemsize

    return ValueOp(test.inputs, (dtype,), compute)


def _selected_dtype(name: str) -> Dtype:
    return FloatType(name).dtype if name[0] == "f" else unsigned(dtype_of(name))


def _select(spelling: Spelling) -> ValueOp:
    dtype = _selected_dtype(spelling.typed(_SCALARS)[0])
    return ValueOp((dtype, dtype, BOOL), (dtype,), lambda a, b, first: np.where(first, a, b))


def _select_by_sign(spelling: Spelling) -> ValueOp:
    name, selector = spelling.typed(_SCALARS, ["s32", "f32"])
    dtype, flush = _selected_dtype(name), selector == "f32" and spelling.flag("ftz")

    def compute(a: Array, b: Array, c: Array) -> Any:
        return np.where((c >= 0) | (flush and _is_subnormal(c)), a, b)

    return ValueOp((dtype, dtype, S32 if selector == "s32" else np.dtype("f4")), (dtype,), compute)


def _test_class(spelling: Spelling) -> ValueOp:
    kind = FloatType(spelling.typed(["f32", "f64"])[0])
    return ValueOp((kind.dtype,), (BOOL,), _CLASSES[spelling.choice(*_CLASSES)])


BUILDERS: Builders = {
    "setp": _set_predicate,
    "set": _set,
    "selp": _select,
    "slct": _select_by_sign,
    "testp": _test_class,
}
