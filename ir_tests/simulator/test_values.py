"""The value instructions give what NumPy, Python's integers and an H100 give.

h100_values.txt holds a checksum of each case's results on that GPU, in the order of value_cases.
After changing the cases, record it again there: python -m ir_tests.simulator.test_values
"""

import zlib
from collections import defaultdict
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

import nvsync
from ir_tests.simulator.value_cases import FAMILIES, Sweep, without_nan_payloads
from nvsync.simulator.values import value_op

RECORD = Path(__file__).with_name("h100_values.txt")


def checksums(family, run):
    sweep, sums = Sweep(FAMILIES[family]), defaultdict(int)
    outputs = sweep.outputs()
    run(sweep.ptx, sweep.inputs, outputs, grid=2, block=1024)
    for (case, name), row in zip(sweep.results, outputs, strict=True):
        sums[case] = zlib.crc32(without_nan_payloads(row, name), sums[case])
    return {case: f"{value:08x}" for case, value in sums.items()}


def launch(ptx, *args, **shape):
    nvsync.launch(nvsync.compile(ptx), *args, **shape)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("run", [nvsync.simulate, pytest.param(launch, marks=pytest.mark.gpu)])
def test_results_are_the_h100s(family, run):
    recorded = dict(line.split(" ", 1)[::-1] for line in RECORD.read_text().splitlines())
    assert [case for case, value in checksums(family, run).items() if recorded[case] != value] == []


def compute(opcode, *inputs):
    op = value_op(opcode, len(inputs), 1)
    with np.errstate(all="ignore"):
        result = op.compute(*(a.view(dtype) for a, dtype in zip(inputs, op.inputs, strict=True)))
    assert result.dtype == op.outputs[0]
    return result


def numbers(dtype, seed):
    rng = np.random.default_rng(seed)
    if np.dtype(dtype).kind == "f":
        return rng.uniform(0.01, 9, 300).astype(dtype)
    return np.frombuffer(rng.bytes(2400), dtype)[:300] >> rng.integers(0, 30, 300).astype(dtype)


@pytest.mark.parametrize(
    ("opcode", "dtype", "exact"),
    [
        ("mul.hi.s64", "i8", lambda a, b: a * b >> 64),
        ("mul.hi.u64", "u8", lambda a, b: a * b >> 64),
        ("div.s64", "i8", lambda a, b: int(Fraction(a, b))),
        ("rem.s64", "i8", lambda a, b: a - b * int(Fraction(a, b))),
        ("add.sat.s32", "i4", lambda a, b: max(min(a + b, 2**31 - 1), -(2**31))),
    ],
)
def test_integers_against_pythons(opcode, dtype, exact):
    a, b = numbers(dtype, 1), numbers(dtype, 2) | 1
    assert compute(opcode, a, b).view(dtype).tolist() == list(map(exact, a.tolist(), b.tolist()))


@pytest.mark.parametrize(
    ("opcode", "function"),
    [
        ("ex2.approx.ftz.f32", np.exp2),
        ("lg2.approx.f32", np.log2),
        ("sin.approx.f32", np.sin),
        ("cos.approx.f32", np.cos),
        ("tanh.approx.f32", np.tanh),
        ("rcp.approx.ftz.f32", np.reciprocal),
        ("sqrt.approx.f32", np.sqrt),
        ("rsqrt.approx.f32", lambda a: a**-0.5),
    ],
)
def test_an_approximate_instruction_gives_the_nearest_float(opcode, function):
    a = numbers("f4", 3)
    np.testing.assert_array_equal(compute(opcode, a), function(a.astype("f8")).astype("f4"))


def test_blackwells_packed_floats_against_numpy():
    a, b = numbers("f4", 4), numbers("f4", 5)
    np.testing.assert_array_equal(compute("add.rn.f32x2", a, b).view("f4"), a + b)
    np.testing.assert_array_equal(compute("mul.rn.f32x2", a, b).view("f4"), a * b)
    np.testing.assert_array_equal(compute("max.f32", a, b, a[::-1]), np.max([a, b, a[::-1]], 0))


def test_blackwells_fp4_against_its_table():
    magnitudes = [0, 0.5, 1, 1.5, 2, 3, 4, 6]
    table, codes = np.float32(magnitudes + [-m for m in magnitudes]), np.arange(256, dtype="u1")
    table[8] = -0.0
    halves = compute("cvt.rn.f16x2.e2m1x2", codes).view("f2").reshape(256, 2)
    np.testing.assert_array_equal(halves, table[np.stack([codes & 15, codes >> 4], 1)])
    packed = compute("cvt.rn.satfinite.e2m1x2.f32", table[codes >> 4], table[codes & 15])
    np.testing.assert_array_equal(packed, codes)
    ties = np.float32([0.25, 0.75, 2.5, 5, 100])
    assert compute("cvt.rn.satfinite.e2m1x2.f32", 0 * ties, ties).tolist() == [0, 2, 4, 6, 7]


@pytest.mark.parametrize(
    ("opcode", "sources"),
    [
        ("vadd.u32.u32.u32", 2),
        ("add.novel.s32", 2),
        ("add.s32", 3),
        ("add.s128", 2),
        ("mul.s32", 2),
        ("cvt.rs.f16x2.f32", 3),
        ("cvt.s32.f32", 1),
        ("setp.f32", 2),
    ],
)
def test_what_is_not_modelled_is_never_guessed(opcode, sources):
    assert value_op(opcode, sources, 1) is None


if __name__ == "__main__":
    results = [checksums(family, launch) for family in FAMILIES]
    RECORD.write_text("".join(f"{v} {case}\n" for each in results for case, v in each.items()))
