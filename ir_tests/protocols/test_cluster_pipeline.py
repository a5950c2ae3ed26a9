"""Tensor copies through a pipeline across a cluster: where their bytes go, and what that costs."""

import numpy as np
import pytest
from llvmlite import ir

import nvsync
from ir_tests.assembler import machine_code
from ir_tests.kernels import finish, start_kernel
from ir_tests.ops.sync_kernels import INTS, at, equals, start
from nvsync import atomic, cluster, copy, pipeline, shared, sreg, tiles
from nvsync.ops.operands import F16, I32
from nvsync.testing import assert_verified

ROWS, WIDTH = 5, 64
ROW, HALF = ir.ArrayType(I32, WIDTH), ir.ArrayType(I32, WIDTH // 2)
BOTH = {"producer_ranks": (0, 1), "consumer_ranks": (0, 1)}


def own_times_common(route, half_bytes=2 * WIDTH):
    """Each CTA loads a row of its own, and half of a row for both."""
    b, own_map, common_map, out = start(*[copy.TENSOR_MAP] * 2, INTS, block=WIDTH + 32, cluster=2)
    own, common = (shared.array(b, ROW, 2, align=128) for _ in range(2))
    thread, rank = sreg.tid(b), sreg.cluster_ctarank(b)
    pipe = pipeline.create(b, 2, producers=1, consumers=WIDTH, feed="bulk", **BOTH)
    with b.if_then(equals(b, thread, WIDTH)):
        with tiles.each(b, ROWS) as index, pipeline.produce(b, pipe) as stage:
            row, column = b.add(b.mul(rank, I32(ROWS)), index), b.mul(rank, I32(WIDTH // 2))
            to = "self" if route == "by name" else b.shl(I32(1), rank)
            pipeline.tensor_load(b, pipe, at(b, own, stage), own_map, [0, row], to=to)
            half = b.gep(common, [stage, column])
            to = "consumers" if route == "by name" else 0b11
            pipeline.tensor_load(b, pipe, half, common_map, [column, index], size=half_bytes, to=to)
        pipeline.tail(b, pipe)
    with b.if_then(b.icmp_unsigned("<", thread, I32(WIDTH))), tiles.each(b, ROWS) as index:
        stage = pipeline.wait(b, pipe)
        product = b.mul(*(b.load(b.gep(ring, [stage, thread])) for ring in (own, common)))
        row = b.add(b.mul(rank, I32(ROWS)), index)
        b.store(product, at(b, out, b.add(b.mul(row, I32(WIDTH)), thread)))
        pipeline.release(b, pipe)
    return finish(b)


@pytest.mark.filterwarnings("ignore:.*Advisory.*multicast")
@pytest.mark.parametrize("route", ["by name", "by mask"])
def test_local_and_multicast_bytes_are_counted(run, route):
    own, common = np.split(np.arange(3 * ROWS * WIDTH, dtype="i4").reshape(-1, WIDTH), [2 * ROWS])
    maps = nvsync.TensorMap(own, box=(1, WIDTH)), nvsync.TensorMap(common, box=(1, WIDTH // 2))
    binary, result = own_times_common(route), np.zeros_like(own)
    assert_verified(binary, args=[*maps, result], strict=True)
    run(binary, *maps, result, grid=2)
    np.testing.assert_array_equal(result, own * np.tile(common, (2, 1)))


@pytest.mark.filterwarnings("ignore:.*Advisory.*multicast")
def test_too_many_bytes_are_blamed_on_the_full_barrier():
    rows = np.zeros((2 * ROWS, WIDTH), "i4")
    maps = [nvsync.TensorMap(rows, box=(1, width)) for width in (WIDTH, WIDTH // 2)]
    report = nvsync.check(own_times_common("by name", 4 * WIDTH), args=[*maps, rows.copy()])
    (error,) = report.errors
    assert "expects 768 bytes, and gets 512" in error.message


def test_only_the_set_up_has_a_device_wide_fence():
    (code,) = machine_code(own_times_common("by name").cubin).values()
    assert "MEMBAR.ALL.GPU" not in code[code.index("UCGABAR_WAIT") :]


@pytest.mark.parametrize("place", ["own", "peer", "global"])
def test_a_commit_still_releases_what_its_thread_stored(run, place):
    b, notes, out = start(INTS, INTS, block=33, cluster=2)
    ring, rank = shared.array(b, I32, 2), sreg.cluster_ctarank(b)
    pipe = pipeline.create(b, 2, producers=1, consumers=1, feed="bulk", **BOTH)

    def note(stage, index, owner):
        if place == "global":
            return at(b, notes, b.add(b.mul(owner, I32(ROWS)), index))
        return at(b, ring, stage)

    peer = b.xor(rank, I32(1))
    with b.if_then(equals(b, sreg.tid(b), 32)):
        with tiles.each(b, ROWS) as index, pipeline.produce(b, pipe) as stage:
            where = note(stage, index, peer)
            b.store(
                b.add(index, I32(1)), cluster.mapa(b, where, peer) if place == "peer" else where
            )
        pipeline.tail(b, pipe)
    with b.if_then(equals(b, sreg.tid(b), 0)), tiles.each(b, ROWS) as index:
        with pipeline.consume(b, pipe) as stage:
            value = b.load(note(stage, index, rank))
        b.store(value, at(b, out, b.add(b.mul(rank, I32(ROWS)), index)))
    binary, (scratch, result) = finish(b), np.zeros((2, 2, ROWS), np.int32)
    assert_verified(binary, strict=True)
    run(binary, scratch, result, grid=2)
    assert result.tolist() == [[*range(1, ROWS + 1)]] * 2


def publisher(produce):
    """Each CTA's producer leaves the other's consumer a note in global memory for each stage."""
    b, notes, out = start_kernel(INTS, INTS, arch="sm_90a", block=33, cluster=2)
    pipe = pipeline.create(b, 2, producers=1, consumers=1, feed="bulk", **BOTH)
    rank = sreg.cluster_ctarank(b)

    def note(index, owner):
        return at(b, notes, b.add(b.mul(owner, I32(ROWS)), index))

    with b.if_then(equals(b, sreg.tid(b), 32)):
        produce(b, pipe, lambda index: note(index, b.xor(rank, I32(1))))
        pipeline.tail(b, pipe)
    with b.if_then(equals(b, sreg.tid(b), 0)), tiles.each(b, ROWS) as index:
        with pipeline.consume(b, pipe):
            value = b.load(note(index, rank))
        b.store(value, at(b, out, b.add(b.mul(rank, I32(ROWS)), index)))
    return finish(b)


@pytest.mark.parametrize(
    "write",
    [
        lambda b, note: nvsync.asm(b, ".reg .b32 x; mov.b32 x, 1;\nst.global.b32 [$0], x;", note),
        lambda b, note: atomic.red(b, "max", b.bitcast(note, F16.as_pointer(1)), F16(1)),
    ],
    ids=["asm", "a loop of swaps"],
)
def test_a_commit_releases_a_store_on_any_line_of_an_asm(write):
    def produce(b, pipe, note):
        with tiles.each(b, ROWS) as index, pipeline.produce(b, pipe):
            write(b, note(index))

    assert_verified(publisher(produce), strict=True)


def test_a_commit_releases_a_store_that_is_built_after_it():
    def produce(b, pipe, note):
        pipeline.acquire(b, pipe)
        with tiles.each(b, ROWS + 1) as index:
            with b.if_then(b.icmp_unsigned(">", index, I32(0))):
                pipeline.commit(b, pipe)
                pipeline.acquire(b, pipe)
            with b.if_then(b.icmp_unsigned("<", index, I32(ROWS))):
                b.store(I32(1), note(index))

    assert_verified(publisher(produce), strict=True)


MISUSES = {
    "size of the box is unknown": lambda b, ring: (b.bitcast(ring, I32.as_pointer(3)), {}),
    r"among the consumer ranks of pipeline: \[1\]": lambda b, ring: (ring, {"to": 0b01}),
    "no producer of pipeline is one of its consumers": lambda b, ring: (ring, {"to": "self"}),
    '"consumers", "self" or a mask': lambda b, ring: (ring, {"to": "all"}),
}


@pytest.mark.parametrize("message", MISUSES)
def test_misuse(message):
    b, tensor_map = start(copy.TENSOR_MAP, block=32, cluster=2)
    ranks = {"producer_ranks": [0], "consumer_ranks": [1]}
    pipe = pipeline.create(b, 2, producers=1, consumers=1, feed="bulk", **ranks)
    dst, options = MISUSES[message](b, shared.array(b, HALF, align=128))
    with pytest.raises(nvsync.BuilderError, match=message):
        pipeline.tensor_load(b, pipe, dst, tensor_map, [0], **options)
