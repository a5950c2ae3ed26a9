"""Pipelines into and out of Blackwell's tensor cores, within one CTA and in the simulator only."""

import numpy as np
import pytest
from llvmlite import ir

import nvsync
from ir_tests.kernels import finish, start_kernel
from ir_tests.ops.matrices import random_matrix, store_all
from ir_tests.ops.sync_kernels import at, equals
from nvsync import copy, pipeline, shared, sreg, tcgen05, tiles, warp
from nvsync.ops.operands import F32, I32
from nvsync.testing import assert_verified

TURNS, N = 5, 16
ROW = ir.VectorType(I32, 4)  # eight halves; a tile is 128 of them for each half of K


def gram_matrices(feed, issuers):
    """Each turn multiplies a tile of 128 x 16 by its own first rows. Each role has its warps."""
    b, source, out = start_kernel(ROW.as_pointer(1), F32.as_pointer(1), arch="sm_100a", block=192)
    ring, role, lane = shared.array(b, ROW, 2 * 256, align=128), sreg.warp_index(b), sreg.laneid(b)
    operands = pipeline.create(b, 2, producers=32, consumers=issuers, feed=feed, drain="tcgen05")
    sums = pipeline.create(b, 2, producers=issuers, consumers=128, feed="tcgen05")

    def nth(array, index, size):
        return at(b, array, b.mul(index, I32(size)))

    with tcgen05.alloc(b, 2 * N) as memory:
        with b.if_then(equals(b, role, 4)):
            with tiles.each(b, TURNS) as turn, pipeline.produce(b, operands) as stage:
                dst, src = nth(ring, stage, 256), nth(source, turn, 256)
                if feed == "bulk":
                    pipeline.bulk_load(b, operands, dst, src, 4096, pred=warp.elect(b))
                for first in range(0, 256, 32) if feed != "bulk" else ():
                    if feed == "cp_async":
                        copy.cp_async(b, at(b, dst, lane, first), at(b, src, lane, first), 16)
                    else:
                        b.store(b.load(at(b, src, lane, first)), at(b, dst, lane, first))
            pipeline.tail(b, operands)
        with (
            b.if_then(b.and_(equals(b, role, 5), b.icmp_unsigned("<", lane, I32(issuers)))),
            tiles.each(b, TURNS),
            pipeline.produce(b, sums) as buffer,
            pipeline.consume(b, operands) as stage,
        ):
            tile = tcgen05.descriptor(b, nth(ring, stage, 256), "none", leading=2048, stride=128)
            address, one = b.add(memory, b.mul(buffer, I32(N))), issuers == 1 or warp.elect(b)
            tcgen05.mma(b, address, tile, tile, "f16", m=128, n=N, accumulate=False, pred=one)
        with (
            b.if_then(b.icmp_unsigned("<", role, I32(4))),
            tiles.each(b, TURNS) as turn,
            pipeline.consume(b, sums) as buffer,
        ):
            values = tcgen05.ld(b, b.add(memory, b.mul(buffer, I32(N))), N)
            store_all(b, nth(out, turn, 128 * N), tcgen05.layout(b, N), values, N)
    return finish(b)


@pytest.mark.parametrize("issuers", [1, 32])
@pytest.mark.parametrize("feed", ["threads", "cp_async", "bulk"])
def test_the_pipelines_make_every_wait_and_fence(feed, issuers):
    matrices = random_matrix(TURNS * 128, 16, "f16").reshape(TURNS, 128, 16)
    stored = matrices.reshape(TURNS, 128, 2, 8).transpose(0, 2, 1, 3).astype("f2", order="C")
    binary, result = gram_matrices(feed, issuers), np.zeros((TURNS, 128, N), "f4")
    assert_verified(binary, args=[stored, result], strict=True)
    nvsync.simulate(binary, stored, result)
    np.testing.assert_array_equal(result, matrices @ matrices[:, :N].transpose(0, 2, 1))
