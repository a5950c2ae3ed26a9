"""Blackwell's products and tensor memory against NumPy, in the simulator only."""

import numpy as np
import pytest

import nvsync
from ir_tests.kernels import finish, start_kernel
from ir_tests.ops.matrices import (
    DEPTH,
    SIZES,
    SUMS,
    SWIZZLES,
    TYPES,
    SharedMatrix,
    element_at,
    random_matrix,
    store_all,
)
from ir_tests.ops.sync_kernels import INTS, at, cta_mbarrier, is_first, random_words
from nvsync import copy, mbarrier, sreg, tcgen05
from nvsync.ops.operands import I32
from nvsync.testing import assert_verified

SHAPES = ["32x32b", "16x64b", "16x128b", "16x256b"]


def start(*parameters):
    return start_kernel(*parameters, arch="sm_100a", block=128)


def simulate_verified(b, *arguments):
    binary = finish(b, assemble=False)
    assert_verified(binary, args=arguments, strict=True)
    nvsync.simulate(binary, *arguments)


def accesses(shape, columns, m=128):
    """The registers and the options of the loads or stores that cover `columns`."""
    if shape == "32x32b":
        return [(columns, {})]
    return [(columns // 2, {"shape": shape, "lane": lane}) for lane in (0, 16)[: m // 64]]


def multiply(types=("f16", "f16", "f32"), *, m=128, n=32, swizzle="128B", copied=0, **options):
    """What the kernel computes over four steps of K, and NumPy's A B.

    A is `copied` to tensor memory, so many columns at a time.
    """
    left_type, right_type, kind = types
    dtype, k = SUMS[kind][1], DEPTH // SIZES[left_type]
    x, y = random_matrix(m, k, left_type), random_matrix(n, k, right_type, 1)
    left = SharedMatrix(x, left_type, swizzle, options.get("transpose_left", False))
    right = SharedMatrix(y, right_type, swizzle, options.get("transpose_right", False))
    b, left_map, right_map, out = start(copy.TENSOR_MAP, copy.TENSOR_MAP, INTS)
    left.load(b, left_map)
    right.load(b, right_map)
    done, options = cta_mbarrier(b, 1), {"m": m, "n": n, "right_type": right_type} | options
    with tcgen05.alloc(b, 256) as sums:
        with b.if_then(is_first(b)):
            for step in range(4):
                first = left.descriptor(b, tcgen05, step)
                if copied:
                    source, first = first, b.add(sums, I32(128 + 8 * step))
                    for part in range(8 // copied):
                        pieces = b.add(first, I32(4 * part)), b.add(source, source.type(part))
                        tcgen05.cp(b, *pieces, columns=copied)
                operands = (sums, first, right.descriptor(b, tcgen05, step), left_type)
                tcgen05.mma(b, *operands, sums=kind, accumulate=step > 0, **options)
            tcgen05.commit(b, done)
        mbarrier.wait(b, done, parity=0)
        tcgen05.fence(b, "after_thread_sync")
        for count, how in accesses("32x32b" if m == 128 else "16x256b", n, m):
            values = tcgen05.ld(b, sums, count, I32, **how)
            store_all(b, out, tcgen05.layout(b, count, m=m, **how), values, n)
        tcgen05.wait(b, "ld")
    result = np.zeros((m, n), np.int32)
    simulate_verified(b, left.map, right.map, result)
    return result.view(dtype)[:, :: 4 // dtype().itemsize], x @ y.T


@pytest.mark.parametrize("types", TYPES, ids="-".join)
def test_each_type(types):
    np.testing.assert_array_equal(*multiply(types))


@pytest.mark.parametrize("transposed", ["neither", "left", "right"])
@pytest.mark.parametrize("swizzle", SWIZZLES)
def test_each_layout(swizzle, transposed):
    options = {f"transpose_{side}": side == transposed for side in ("left", "right")}
    np.testing.assert_array_equal(*multiply(n=128, swizzle=swizzle, **options))


def test_64_rows_fill_half_of_the_lanes():
    np.testing.assert_array_equal(*multiply(m=64))


@pytest.mark.parametrize("columns", [4, 8])
def test_a_is_copied_to_tensor_memory(columns):
    np.testing.assert_array_equal(*multiply(copied=columns))


def test_negate():
    result, product = multiply(negate=True)
    np.testing.assert_array_equal(result, -product)


@pytest.mark.parametrize("loaded", SHAPES)
@pytest.mark.parametrize("stored", SHAPES[::3])
def test_the_layouts_of_all_shapes_agree(stored, loaded):
    b, source, out = start(INTS, INTS)
    with tcgen05.alloc(b, 32) as address:
        for count, how in accesses(stored, 16):
            places = [element_at(b, source, each, 16) for each in tcgen05.layout(b, count, **how)]
            tcgen05.st(b, address, [b.load(place) for place in places], **how)
        tcgen05.wait(b, "st")
        for count, how in accesses(loaded, 16):
            values = tcgen05.ld(b, address, count, I32, **how)
            store_all(b, out, tcgen05.layout(b, count, **how), values, 16)
        tcgen05.wait(b, "ld")
    words, result = random_words(128, 16), np.zeros((128, 16), np.int32)
    simulate_verified(b, words, result)
    np.testing.assert_array_equal(result, words)


def test_unpack_spreads_halves_over_columns_and_pack_joins_them():
    b, source, out = start(INTS, INTS)
    with tcgen05.alloc(b, 32) as address:
        tcgen05.st(b, address, [b.load(at(b, source, sreg.tid(b)))], unpack=True)
        tcgen05.wait(b, "st")
        values = *tcgen05.ld(b, address, 2, I32), *tcgen05.ld(b, address, 1, I32, pack=True)
        tcgen05.wait(b, "ld")
        for row, value in enumerate(values):
            b.store(value, at(b, out, sreg.tid(b), 128 * row))
    words, result = random_words(128), np.zeros((3, 128), np.int32)
    simulate_verified(b, words, result)
    np.testing.assert_array_equal(result[:2] & 0xFFFF, [words & 0xFFFF, words >> 16])
    np.testing.assert_array_equal(result[2], words)


@pytest.mark.parametrize("constants", [[0], [0, -7]], ids=str)
def test_constants_are_stored(constants):
    b, out = start(INTS)
    with tcgen05.alloc(b, 32) as address:
        tcgen05.st(b, address, [*map(I32, constants)])
        tcgen05.wait(b, "st")
        last = tcgen05.ld(b, address, len(constants), I32)[-1]
        tcgen05.wait(b, "ld")
        b.store(last, at(b, out, sreg.tid(b)))
    result = np.ones(128, np.int32)
    nvsync.simulate(finish(b), result)  # assembled, since the simulator would take an immediate
    assert set(result) == {constants[-1]}
