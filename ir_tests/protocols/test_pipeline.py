"""The pipeline's shapes that the stress kernels leave out."""

import numpy as np
import pytest

import nvsync
from ir_tests.kernels import finish, start_kernel
from nvsync import cluster, copy, pipeline, shared, sreg, tiles, watchdog
from nvsync.ops.operands import I32
from nvsync.testing import assert_verified

INTS = I32.as_pointer(1)
ROWS, WIDTH = 7, 32


def start(*parameters, **bounds):
    b, *arguments = start_kernel(*parameters, arch="sm_90a", block=2 * WIDTH, **bounds)
    watchdog.enable(b.module)
    return b, *arguments


def row(b, array, index, column=0):
    return b.gep(array, [b.add(b.mul(index, I32(WIDTH)), I32(0) if column == 0 else column)])


def threads(b, first, count):
    return b.icmp_unsigned("<", b.sub(sreg.tid(b), I32(first)), I32(count))


def consume_rows(b, pipe, ring, out, count):
    with tiles.each(b, count) as index, pipeline.consume(b, pipe) as stage:
        b.store(b.load(row(b, ring, stage, sreg.laneid(b))), row(b, out, index, sreg.laneid(b)))


def table():
    return np.arange(1, 1 + ROWS * WIDTH, dtype=np.int32).reshape(ROWS, WIDTH)


@pytest.mark.parametrize("stages", [1, 2, 9])
@pytest.mark.parametrize("lanes", [5, 32])
def test_any_number_of_stages_and_threads(run, stages, lanes):
    b, source, out = start(INTS, INTS)
    ring, lane = shared.array(b, I32, stages * WIDTH), sreg.laneid(b)
    pipe = pipeline.create(b, stages, producers=lanes, consumers=lanes)
    with b.if_then(threads(b, 0, lanes)):
        with tiles.each(b, ROWS) as index, pipeline.produce(b, pipe) as stage:
            b.store(b.load(row(b, source, index, lane)), row(b, ring, stage, lane))
        pipeline.tail(b, pipe)
    with b.if_then(threads(b, WIDTH, lanes)):
        consume_rows(b, pipe, ring, out, ROWS)
    result, binary = np.zeros_like(table()), finish(b)
    run(binary, table(), result)
    np.testing.assert_array_equal(result, table() * (np.arange(WIDTH) < lanes))
    assert assert_verified(binary, strict=True).every_schedule


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_the_same_threads_prefetch_and_hold_two_stages(arch):
    b, source, out = start_kernel(INTS, INTS, arch=arch, block=WIDTH)
    ring, lane = shared.array(b, I32, 3 * WIDTH), sreg.laneid(b)
    pipe = pipeline.create(b, 3, producers=WIDTH, consumers=WIDTH, feed="cp_async")

    def fetch(index):
        with pipeline.produce(b, pipe) as stage:
            copy.cp_async(b, row(b, ring, stage, lane), row(b, source, I32(index), lane), 4)

    fetch(0)
    fetch(1)
    held = pipeline.wait(b, pipe)
    for index in range(ROWS - 1):
        if index + 2 < ROWS:
            fetch(index + 2)
        stages = held, (held := pipeline.wait(b, pipe))
        pair = [b.load(row(b, ring, stage, b.xor(lane, I32(1)))) for stage in stages]
        b.store(b.add(*pair), row(b, out, I32(index), b.xor(lane, I32(1))))
        pipeline.release(b, pipe)
    result, binary = np.zeros_like(table()[1:]), finish(b)
    nvsync.simulate(binary, table(), result)
    np.testing.assert_array_equal(result, table()[:-1] + table()[1:])
    assert assert_verified(binary, strict=True).every_schedule


def test_a_warp_feeds_tensor_copies_through_one_lane(run):
    b, tensor_map, out = start(copy.TENSOR_MAP, INTS)
    ring = shared.array(b, I32, 2 * WIDTH, align=128)
    pipe = pipeline.create(b, 2, producers=WIDTH, consumers=WIDTH, feed="bulk")
    with b.if_else(threads(b, 0, WIDTH)) as (producers, consumers):
        with producers, tiles.each(b, ROWS) as index, pipeline.produce(b, pipe) as stage:
            one = nvsync.warp.elect(b)
            full = pipeline.expect(b, pipe, 4 * WIDTH, pred=one)
            copy.tensor_load(
                b, row(b, ring, stage), tensor_map, [0, index], mbarrier=full, pred=one
            )
        with consumers:
            consume_rows(b, pipe, ring, out, ROWS)
    arguments = nvsync.TensorMap(table(), box=(1, WIDTH)), np.zeros_like(table())
    run(binary := finish(b), *arguments)
    np.testing.assert_array_equal(arguments[1], table())
    assert_verified(binary, args=arguments, strict=True)


def from_one_cta(feed, ranks, tail=True):
    b, source, out, count = start(INTS, INTS, I32, cluster=3)
    ring, rank = shared.array(b, I32, 2 * WIDTH, align=16), sreg.cluster_ctarank(b)
    producers = 1 if feed == "bulk" else WIDTH
    pipe = pipeline.create(
        b,
        2,
        producers=producers,
        consumers=WIDTH,
        feed=feed,
        producer_ranks=[0],
        consumer_ranks=ranks,
    )
    with b.if_then(b.and_(b.icmp_unsigned("==", rank, I32(0)), threads(b, 0, producers))):
        with tiles.each(b, count) as index, pipeline.produce(b, pipe) as stage:
            dst, src = row(b, ring, stage, sreg.laneid(b)), row(b, source, index, sreg.laneid(b))
            if feed == "bulk":
                pipeline.bulk_load(b, pipe, dst, src, 4 * WIDTH)
            for each in ranks if feed == "threads" else ():
                b.store(b.load(src), cluster.mapa(b, dst, each))
        if tail:
            pipeline.tail(b, pipe)
    with b.if_then(b.and_(b.icmp_unsigned(">=", rank, I32(ranks[0])), threads(b, WIDTH, WIDTH))):
        consume_rows(b, pipe, ring, row(b, out, b.mul(rank, I32(ROWS))), count)
    return finish(b)


@pytest.mark.parametrize("feed", ["threads", "bulk"])
@pytest.mark.parametrize("ranks", [[2], [1, 2]], ids=str)
@pytest.mark.parametrize("count", [0, 1, ROWS])
def test_one_cta_feeds_others(run, feed, ranks, count):
    result, expected = np.zeros((2, 3, ROWS, WIDTH), np.int32)
    expected[ranks, :count] = table()[:count]
    run(binary := from_one_cta(feed, ranks), table(), result, count, grid=3)
    np.testing.assert_array_equal(result, expected)
    assert_verified(binary, args={2: np.int32(count)}, strict=True)


def test_without_the_tail_a_producer_exits_too_early():
    report = nvsync.check(from_one_cta("bulk", [2], tail=False), args={2: np.int32(ROWS)})
    assert report.verdict == "failed"
    assert "exit" in str(report)


@pytest.mark.parametrize("lanes", [5, 32])
def test_a_release_under_a_predicate_lags_one_stage_behind(run, lanes):
    b, source, out = start(INTS, INTS)
    ring, lane = shared.array(b, I32, 2 * WIDTH), sreg.laneid(b)
    pipe = pipeline.create(b, 2, producers=lanes, consumers=lanes)
    with b.if_then(threads(b, 0, lanes)):
        with tiles.each(b, ROWS) as index, pipeline.produce(b, pipe) as stage:
            b.store(b.load(row(b, source, index, lane)), row(b, ring, stage, lane))
        pipeline.tail(b, pipe)
    with b.if_then(threads(b, WIDTH, lanes)):
        with tiles.each(b, ROWS) as index:
            stage = pipeline.wait(b, pipe)
            pipeline.release(b, pipe, pred=b.icmp_unsigned(">", index, I32(0)))
            b.store(b.load(row(b, ring, stage, lane)), row(b, out, index, lane))
        pipeline.release(b, pipe)
    result, binary = np.zeros_like(table()), finish(b)
    assert assert_verified(binary, strict=True).every_schedule
    run(binary, table(), result)
    np.testing.assert_array_equal(result, table() * (np.arange(WIDTH) < lanes))
