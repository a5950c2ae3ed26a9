"""A warpgroup's products against NumPy, and the order in which their results are used."""

import re

import numpy as np
import pytest

import nvsync
from ir_tests.ops.matrices import (
    BYTES,
    DEPTH,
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
from ir_tests.ops.sync_kernels import DIALECTS, INTS, at, build, counting, start
from nvsync import barrier, copy, fence, mma, shared, sreg, wgmma
from nvsync.ops.operands import F32, I32, I64

MULTIPLY = "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {$0,$1,$2,$3}, $4, $5, 1, 1, 1, 0, 0;"
A_WORDS, B_WORDS = 64 * 16 // 2, 8 * 16 // 2


def descriptor(b, matrix):
    """For blocks of 8 x 8 halves: 128 bytes to the next along k, 256 to the next 8 rows."""
    address = b.and_(b.lshr(b.ptrtoint(matrix, I64), I64(4)), I64(0x3FFF))
    return b.or_(address, I64((128 >> 4) << 16 | (256 >> 4) << 32))


def in_blocks(matrix):
    return matrix.reshape(-1, 8, 2, 8).transpose(0, 2, 1, 3).copy()


def two_products(dialect):
    """Two groups in flight. The first one's result is used while the second still runs."""
    b, out, source = start(F32.as_pointer(1), INTS, block=128, dialect=dialect)
    t, tile = sreg.tid(b), shared.array(b, I32, A_WORDS + 2 * B_WORDS, align=128)
    with counting(b, I32(5)) as row:
        index = b.add(b.mul(row, I32(128)), t)
        b.store(b.load(at(b, source, index)), at(b, tile, index))
    fence.proxy_async(b, space="shared::cta")
    barrier.sync(b)
    ready = wgmma.fence(b, [b.uitofp(t, F32)] * 8)
    groups, fma = [], b.module.declare_intrinsic("llvm.fma", [F32] * 3)
    for half in range(2):
        matrices = (descriptor(b, tile), descriptor(b, at(b, tile, A_WORDS + half * B_WORDS)))
        groups.append(nvsync.asm(b, MULTIPLY, *matrices, inout=ready[4 * half :][:4]))
        wgmma.commit_group(b)
    for half, group in enumerate(groups):
        for register, value in enumerate(wgmma.wait_group(b, 1 - half, group)):
            b.store(
                b.call(fma, [value, F32(3), F32(1)]), at(b, out, t, (4 * half + register) * 128)
            )
    return build(b)


@DIALECTS
def test_products_in_raw_asm(run, dialect):
    left, right = np.split(np.random.default_rng(0).integers(-8, 8, (80, 16)), [64])
    result = np.zeros((2, 4, 128), np.float32)
    run(two_products(dialect), result, in_blocks(np.float16([*left, *right])))
    half, register, t = np.indices(result.shape)
    rows = t // 32 * 16 + t % 32 // 4 + register // 2 * 8
    columns = half * 8 + t % 4 * 2 + register % 2
    np.testing.assert_array_equal(result, 3 * ((left @ right.T)[rows, columns] + t) + 1)


@DIALECTS
def test_each_result_is_used_only_after_its_wait(dialect):
    binary = two_products(dialect)
    assert not binary.warnings  # the assembler reports a pipeline that it had to serialize
    order = re.findall(r"mma_async|wait_group|fma", binary.ptx)
    assert order == ["mma_async"] * 2 + ["wait_group", *["fma"] * 4] * 2


def multiply(
    run,
    types=("f16", "f16", "f32"),
    *,
    n=64,
    swizzle="128B",
    in_registers=False,
    addends=None,
    dialect="llvm22",
    **options,
):
    """What the kernel computes over four steps of K, and NumPy's A B."""
    left_type, right_type, kind = types
    (typ, dtype), k = SUMS[kind], DEPTH // SIZES[left_type]
    x, y = random_matrix(64, k, left_type), random_matrix(n, k, right_type, 1)
    left = SharedMatrix(x, left_type, swizzle, options.get("transpose_left", False))
    right = SharedMatrix(y, right_type, swizzle, options.get("transpose_right", False))
    parameters = (copy.TENSOR_MAP, copy.TENSOR_MAP, BYTES, typ.as_pointer(1))
    b, left_map, right_map, rows, out = start(*parameters, block=128, dialect=dialect)
    left.load(b, left_map)
    right.load(b, right_map)
    sums, positions = wgmma.accumulator(b, n, kind), wgmma.layout(b, n)
    if addends is not None:
        wgmma.assign(b, sums, [b.load(element_at(b, out, each, n)) for each in positions])
    registers = []
    for step in range(4 * in_registers):
        corner = at(b, rows, b.mul(sreg.warp_index(b), I32(16 * DEPTH)), 32 * step)
        registers += fragment(b, corner, mma.layout(b, "left", left_type), left_type, DEPTH)
    _, *registers = wgmma.fence(b, [sums, *registers])
    adds = options.pop("accumulate", lambda b: True)(b)
    lefts = [registers[4 * i :][:4] or left.descriptor(b, wgmma, i) for i in range(4)]
    rights = [right.descriptor(b, wgmma, i) for i in range(4)]
    options["right_type"] = right_type
    wgmma.mma_async(b, sums, lefts[:3], rights[:3], left_type, accumulate=adds, **options)
    wgmma.mma_async(b, sums, lefts[3], rights[3], left_type, **options)
    wgmma.commit_group(b)
    store_all(b, out, positions, wgmma.wait_group(b, 0, sums), n)
    binary, result = build(b), np.full((64, n), 7 if addends is None else addends, dtype)
    assert not binary.warnings
    run(binary, left.map, right.map, encoded(x, left_type), result)
    return result, x @ y.T


@pytest.mark.parametrize("in_registers", [False, True])
@pytest.mark.parametrize("types", TYPES, ids="-".join)
def test_each_type(run, types, in_registers):
    np.testing.assert_array_equal(*multiply(run, types, n=16, in_registers=in_registers))


@DIALECTS
@pytest.mark.parametrize("n", [8, 40, 256])
def test_widths(run, n, dialect):
    np.testing.assert_array_equal(*multiply(run, n=n, dialect=dialect))


@pytest.mark.parametrize("transposed", ["neither", "left", "right"])
@pytest.mark.parametrize("swizzle", SWIZZLES)
def test_each_layout(run, swizzle, transposed):
    options = {f"transpose_{side}": side == transposed for side in ("left", "right")}
    np.testing.assert_array_equal(*multiply(run, n=128, swizzle=swizzle, **options))


def test_registers_times_a_transposed_matrix(run):
    np.testing.assert_array_equal(*multiply(run, in_registers=True, transpose_right=True))


@pytest.mark.parametrize("sums", ["f32", "f16"])
def test_a_product_is_subtracted_from_assigned_values(run, sums):
    addends = random_matrix(64, 16, "s8")
    result, product = multiply(run, ("f16", "f16", sums), n=16, addends=addends, negate=True)
    np.testing.assert_array_equal(result, addends - product)


@pytest.mark.parametrize("adds", [False, True])
def test_accumulate_may_be_chosen_at_run_time(run, adds):
    def flag(b):
        return b.icmp_unsigned("==", sreg.nctaid(b), I32(int(adds)))

    result, product = multiply(run, n=16, addends=100, accumulate=flag)
    np.testing.assert_array_equal(result, product + 100 * adds)


def test_satfinite_clamps(run):
    nearly = 2**31 - 2_000_000
    result, product = multiply(run, ("u8", "u8", "s32"), n=16, addends=nearly, satfinite=True)
    np.testing.assert_array_equal(result, np.minimum(product + nearly, 2**31 - 1))
