"""A warp's products and matrix moves, placed by the layout helpers alone, against NumPy."""

import numpy as np
import pytest

from ir_tests.ops.matrices import (
    BYTES,
    SIZES,
    SUMS,
    SWIZZLES,
    TYPES,
    SharedMatrix,
    element_at,
    encoded,
    fragment,
    random_matrix,
    store_all,
)
from ir_tests.ops.sync_kernels import DIALECTS, INTS, at, build, start
from ir_tests.ops.threads import from_bf16, to_bf16
from nvsync import copy, mma, shared, sreg, warp
from nvsync.ops.operands import F32, I16, I32


def product(run, left, right, addends, types, **options):
    """`right` has K along its rows."""
    left_type, right_type, sums = types
    (typ, dtype), k = SUMS[sums], left.shape[1]
    b, x, y, z = start(BYTES, BYTES, typ.as_pointer(1), block=32)
    size, positions = SIZES[left_type], mma.layout(b, "sums")
    values = mma.sync(
        b,
        [b.load(element_at(b, z, each, 8)) for each in positions],
        fragment(b, x, mma.layout(b, "left", left_type, k=k), left_type, k * size),
        fragment(b, y, mma.layout(b, "right", right_type, k=k), right_type, 8 * size),
        left_type,
        right_type=right_type,
        **options,
    )
    store_all(b, z, positions, values, 8)
    result = addends.astype(dtype)
    run(build(b), encoded(left, left_type), encoded(right.T, right_type), result)
    return result


@pytest.mark.parametrize("depth", [16, 32])
@pytest.mark.parametrize("types", TYPES, ids="-".join)
def test_each_type_and_depth(run, types, depth):
    k = depth // SIZES[types[0]]
    left, right = random_matrix(16, k, types[0]), random_matrix(8, k, types[1])
    addends = random_matrix(16, 8, "s8")
    result = product(run, left, right, addends, types)
    np.testing.assert_array_equal(result, left @ right.T + addends)


def test_satfinite_clamps(run):
    left, right = random_matrix(16, 32, "u8"), random_matrix(8, 32, "u8")
    addends = np.full((16, 8), 2**31 - 500_000)
    result = product(run, left, right, addends, ("u8", "u8", "s32"), satfinite=True)
    np.testing.assert_array_equal(result, np.minimum(left @ right.T + addends, 2**31 - 1))


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("swizzle", [*SWIZZLES][1:])
def test_ldmatrix_feeds_a_product_from_swizzled_tiles(run, swizzle, transposed):
    side = SWIZZLES[swizzle] // 2
    left, right = (random_matrix(side, side, "f16", seed) for seed in range(2))
    matrices = [SharedMatrix(each, "f16", swizzle, transposed) for each in (left, right)]
    b, *maps, out = start(copy.TENSOR_MAP, copy.TENSOR_MAP, F32.as_pointer(1), block=32)
    fragments, orders = [], ["across", "down"] if transposed else ["down", "across"]
    for matrix, tensor_map, order in zip(matrices, maps, orders, strict=True):
        matrix.load(b, tensor_map)
        halves = b.bitcast(matrix.tiles, I16.as_pointer(3))
        row = shared.swizzle(b, element_at(b, halves, mma.address_layout(b, order), side), swizzle)
        fragments.append(mma.ldmatrix(b, row, trans=transposed))
    for half in range(2):
        values = mma.sync(b, [0.0] * 4, fragments[0], fragments[1][2 * half :][:2], "f16")
        store_all(b, at(b, out, 8 * half), mma.layout(b, "sums"), values, 16)
    result = np.zeros((16, 16), np.float32)
    run(build(b), *(each.map for each in matrices), result)
    np.testing.assert_array_equal(result, left[:16, :16] @ right[:16, :16].T)


@DIALECTS
@pytest.mark.parametrize("count", [1, 2, 4])
@pytest.mark.parametrize("transposing", ["neither", "ldmatrix", "stmatrix"])
def test_blocks_come_back_as_they_were_or_transposed(run, transposing, count, dialect):
    b, words = start(INTS, block=32, dialect=dialect)
    source, target = (shared.array(b, I32, 128, align=16) for _ in range(2))
    row = b.mul(sreg.laneid(b), I32(4))
    for word in range(4):
        b.store(b.load(at(b, words, row, word)), at(b, source, row, word))
        b.store(I32(0), at(b, target, row, word))
    warp.sync(b)
    registers = mma.ldmatrix(b, at(b, source, row), count, trans=transposing == "ldmatrix")
    mma.stmatrix(b, at(b, target, row), registers, trans=transposing == "stmatrix")
    warp.sync(b)
    for word in range(4):
        b.store(b.load(at(b, target, row, word)), at(b, words, row, word))
    blocks = np.arange(1, 257, dtype=np.uint16).reshape(4, 8, 8)
    expected = (blocks if transposing == "neither" else blocks.transpose(0, 2, 1)).copy()
    expected[count:] = 0
    run(build(b), blocks)
    np.testing.assert_array_equal(blocks, expected)


@pytest.mark.parametrize("element", ["f16", "bf16"])
def test_pack_rounds_to_nearest_with_the_first_value_low(run, element):
    b, floats, out = start(F32.as_pointer(1), INTS, block=32)
    first = b.mul(sreg.tid(b), I32(2))
    (register,) = mma.pack(b, [b.load(at(b, floats, first, i)) for i in range(2)], element)
    b.store(register, at(b, out, sreg.tid(b)))
    values, result = np.random.default_rng(0).normal(size=64).astype("f4"), np.zeros(64, "u2")
    run(build(b), values, result)
    if element == "f16":
        np.testing.assert_array_equal(result.view("f2"), values.astype("f2"))
    else:
        np.testing.assert_array_equal(from_bf16(result), from_bf16(to_bf16(values)))
