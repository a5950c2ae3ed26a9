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
    if "wgmma" in form.mnemonic and BITS[form.types[1]] == 8:
        return 2.0**-7
    return 2.0 ** {"f16": -9, "f32": -20, "f64": -49}[form.types[0]]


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


@pytest.mark.parametrize(("mode", "width"), [(1, 128), (2, 64), (3, 32)])
def test_the_base_offset_says_where_the_swizzle_starts(run, mode, width):
    # Each piece of 16 bytes holds its own number, and B picks out the two of each row of A.
    body = """mov.u32 s, dynamic; mov.u32 i, t;
        FILL: mad.wide.u32 d, i, 4, y; ld.u32 v, [d]; mad.lo.u32 r, i, 4, s; st.shared.u32 [r], v;
        add.u32 i, i, 128; setp.lt.u32 p, i, 8192; @p bra FILL; fence.proxy.async; bar.sync 0;
        bfe.u32 r, s, 4, 14; cvt.u64.u32 d, r; ld.v2.u64 {e, own}, [flag];
        add.u64 e, e, d; add.u64 d, own, d; wgmma.fence.sync.aligned;
        wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {i, s, v, w}, e, d, 0, 1, 1, 0, 0;
        wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;
        mad.wide.u32 d, t, 16, x; st.v4.u32 [d], {i, s, v, w};"""
    binary = assembled(body, outside=".extern .shared .align 1024 .b8 dynamic[];")
    memory, out = np.arange(2048).repeat(8).reshape(-1, 8).astype("f2"), np.zeros((128, 4), "f4")
    memory[2032:] = 0
    memory[[2032, 2041], 0] = 1
    base, start, (row, piece) = 3, 416, np.ogrid[:64, :2]
    descriptors = [mode << 62 | base << 49 | 64 << 32 | 1 << 16 | start // 16, 2032 | 8 << 16]
    run(binary, out, memory, np.array(descriptors, "u8"), block=128, shared=32768)
    at = start + row // 8 * 1024 + row % 8 * width + 16 * piece
    pieces = out[::4].reshape(4, 8, 2, 2).swapaxes(1, 2).reshape(64, 2)
    np.testing.assert_array_equal(pieces, at >> 4 ^ (at >> 7) - base & width // 16 - 1)
