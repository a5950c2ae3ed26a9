"""Rounded arithmetic against exact fractions, and approximations against their stated error."""

from fractions import Fraction
from functools import cache
from itertools import product

import numpy as np
import pytest

from ir_tests.ops.threads import (
    assert_same,
    every_pair,
    float_extreme,
    flushed,
    in_threads,
    random_bits,
    special_floats,
)
from nvsync import fastmath

EXACT = {
    "add": lambda x, y, _: x + y,
    "sub": lambda x, y, _: x - y,
    "mul": lambda x, y, _: x * y,
    "fma": lambda x, y, z: x * y + z,
}
ROUNDINGS = {"rn": round, "rz": int, "rm": Fraction.__floor__, "rp": Fraction.__ceil__, None: round}
# Three operands for 64 pairs. A quarter are near the subnormals.
OPERANDS = np.random.default_rng(0).normal(size=(3, 64, 2)).astype(np.float32)
OPERANDS[:, :8] *= 2.0**-126
OPERANDS[::2, 8:16] *= 2.0**-126


@cache
def rounded(op, rnd, ftz):
    def one(*operands):
        exact = EXACT[op](*map(Fraction, operands))
        unit = Fraction(2) ** max(int(np.frexp(float(exact))[1]) - 24, -149)
        return float(ROUNDINGS[rnd](exact / unit) * unit)

    operands = flushed(OPERANDS) if ftz else OPERANDS
    results = np.vectorize(one)(*operands.astype(np.float64)).astype(np.float32)
    return flushed(results) if ftz else results


@pytest.mark.parametrize("arch", ["sm_90", "sm_100"])
@pytest.mark.parametrize("op", EXACT)
def test_arithmetic_in_every_rounding(run, arch, op):
    def body(b, x, y, z):
        operands = (x, y, z) if op == "fma" else (x, y)
        options = product([rnd for rnd in ROUNDINGS if rnd or op != "fma"], (False, True))
        return {(r, f): getattr(fastmath, op)(b, *operands, rnd=r, ftz=f) for r, f in options}

    for key, result in in_threads(run, body, *OPERANDS, arch=arch).items():
        np.testing.assert_array_equal(result, rounded(op, *key), str(key))


def test_a_python_number_stands_for_every_element(run):
    def body(b, pair, scalar):
        return {"pair": fastmath.sub(b, 1.5, pair), "scalar": fastmath.mul(b, scalar, 3)}

    got = in_threads(run, body, OPERANDS[1], OPERANDS[1, :, 0])
    assert_same(got["pair"], 1.5 - OPERANDS[1])
    assert_same(got["scalar"], OPERANDS[1, :, 0] * 3)


@pytest.mark.parametrize("arch", ["sm_90", "sm_75"])
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_min_and_max(run, arch, dtype):
    def body(b, x, y):
        options = product(("min", "max"), (False, True))
        return {(op, nan): getattr(fastmath, op)(b, x, y, nan=nan) for op, nan in options}

    x, y = every_pair(special_floats(dtype))
    for (op, nan), result in in_threads(run, body, x, y, arch=arch).items():
        poisoned = nan & (np.isnan(x) | np.isnan(y))
        assert_same(result, np.where(poisoned, np.nan, float_extreme(op, x, y)), (op, nan))


@pytest.mark.parametrize("ftz", [True, False])
@pytest.mark.parametrize(
    ("name", "reference", "ulps"),
    [
        ("rcp", np.reciprocal, lambda _: 1),
        ("ex2", np.exp2, lambda _: 2),
        ("exp", np.exp, lambda x: 2 + 1.2 * abs(x)),
    ],
)
def test_approximations_keep_their_stated_error(run, name, reference, ulps, ftz):
    x = np.random.default_rng(0).uniform(-1, 1, (4, 512)) * [[1], [10], [150], [2.0**-124]]
    x = np.concatenate([special_floats(np.float32), x.ravel()[16:]], dtype="f4").reshape(-1, 2)
    result = in_threads(run, lambda b, x: {0: getattr(fastmath, name)(b, x, ftz=ftz)}, x)[0]
    with np.errstate(all="ignore"):
        expected = reference((flushed(x) if ftz else x).astype(np.float64)).astype(np.float32)
        expected = flushed(expected) if ftz else expected
        close = abs(result - expected) <= ulps(x) * np.spacing(abs(expected))
    assert_same(result[~close], expected[~close])


def test_popc_and_log2(run):
    def body(b, word, *values):
        counts = {i: fastmath.popc(b, value) for i, value in enumerate(values)}
        return counts | {"log2": fastmath.log2(b, word)}

    values = [random_bits(f"u{size}", 128) for size in (1, 2, 4, 8)]
    shifts = np.arange(128) % 33
    odd = np.where(np.arange(128) < 33, 1, random_bits(np.uint32, 128) | 1).astype(np.int64)
    got = in_threads(run, body, (odd << shifts).astype(np.uint32), *values)
    assert_same(got.pop("log2"), np.where(shifts < 32, shifts, -1))
    for i, result in got.items():
        assert_same(result, np.bitwise_count(values[i]), i)


def test_prmt(run):
    def body(b, x, y, selector):
        return {
            "run time": fastmath.prmt(b, x, y, selector),
            0xF841: fastmath.prmt(b, x, y, 0xF841),
        }

    source, selectors = random_bits(np.int8, 256, 8), random_bits(np.uint16, 256, seed=1)
    choices = np.concatenate([source, source >> 7], 1)
    for key, result in in_threads(run, body, *source.view(np.uint32).T, selectors).items():
        selector = selectors if key == "run time" else np.full(256, key)
        nibbles = selector[:, None] >> np.arange(0, 16, 4) & 15
        assert_same(result, np.take_along_axis(choices, nibbles, 1).view(np.uint32)[:, 0], key)
