"""Every form of product, in the simulator against a GPU and against NumPy."""

import re

import numpy as np
import pytest

import nvsync
from ir_tests.checker.snippets import assembled
from ir_tests.products.forms import FORMS, mixed_magnitudes, small_integers
from nvsync.simulator.products import BITS, numbers


def each(forms):
    return pytest.mark.parametrize("form", forms, ids=lambda form: form.mnemonic)


def bound(form):
    """Of one instruction's error, over the sum of its terms' magnitudes."""
    if form.types[0] == "f16":
        return 2.0**-9
    if "wgmma" in form.mnemonic and BITS[form.types[1]] == 8:
        return 2.0**-10
    return 2.0**-49 if form.types[0] == "f64" else 2.0**-20


@pytest.mark.gpu
@each(FORMS)
def test_small_integers_give_the_gpus_result(form):
    binary, operands = form.binary(), form.operands(small_integers)
    expected = form.result(nvsync.launch, binary, operands)
    assert expected.any()
    np.testing.assert_array_equal(form.result(nvsync.simulate, binary, operands), expected)


@pytest.mark.gpu
@each([form for form in FORMS if form.types[0] != "s32"])
def test_other_numbers_stay_within_the_bound(form):
    binary, operands = form.binary(), form.operands(mixed_magnitudes)
    ours, theirs = (form.result(x, binary, operands) for x in (nvsync.simulate, nvsync.launch))
    error = (np.abs(ours - theirs) / np.maximum(form.magnitudes(operands), 1e-30)).max()
    print(f"{form.mnemonic}: 2^{np.log2(error + 1e-30):.1f}")
    assert error <= bound(form)


@each([form for form in FORMS if "wmma" in form.mnemonic])
def test_wmma_gives_numpys_product(form):
    operands, (m, n, k) = form.operands(small_integers), form.shape
    first, second = (layout == "col" for layout in re.findall("row|col", form.mnemonic))

    def last_warps(words, kind, rows, columns, by_columns):
        matrix = numbers(words[-2048:], kind).astype("f8").reshape(-1, 32)
        return matrix[:columns, :rows].T if by_columns else matrix[:rows, :columns]

    a = last_warps(operands[0], form.types[1], m, k, first)
    b = last_warps(operands[1], form.types[2], k, n, second)
    c = last_warps(operands[2], form.types[3], m, n, second)
    result = form.result(nvsync.simulate, form.binary(), operands)
    result = result[-len(result) // 32 :].reshape(-1, 32)
    np.testing.assert_array_equal(result[:n, :m].T if first else result[:m, :n], a @ b + c)


def test_movmatrix_transposes(run):
    halves = np.arange(128, dtype=np.uint16).reshape(2, 8, 8)
    expected = halves.swapaxes(1, 2).copy()
    body = "ld.b32 v, [own]; movmatrix.sync.aligned.m8n8.trans.b16 w, v; st.b32 [own], w;"
    run(assembled(body), halves, None, None, block=64)
    np.testing.assert_array_equal(halves, expected)
