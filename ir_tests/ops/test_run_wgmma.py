"""A real warpgroup multiplication between wgmma's fence, commit and waits."""

import re

import numpy as np
import pytest

import nvsync
from ir_tests.ops.sync_kernels import DIALECTS, INTS, at, build, counting, start
from nvsync import barrier, fence, shared, sreg, wgmma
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


@pytest.mark.gpu  # the simulator does not compute matrix products
@DIALECTS
def test_the_products_match_numpy(dialect):
    left, right = np.split(np.random.default_rng(0).integers(-8, 8, (80, 16)), [64])
    result = np.zeros((2, 4, 128), np.float32)
    nvsync.launch(two_products(dialect), result, in_blocks(np.float16([*left, *right])))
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
