"""The cluster barrier and mapa, against NumPy."""

import numpy as np
import pytest

from ir_tests.ops.sync_kernels import (
    ADDRESSING,
    DIALECTS,
    INTS,
    Table,
    at,
    build,
    counting,
    grid_thread,
    next_rank,
    random_words,
    start,
)
from nvsync import cluster, fence, shared, sreg
from nvsync.ops.operands import I1, I32


def whole(b, **options):
    cluster.sync(b, **options)


def split(b, *, sem, aligned):
    cluster.arrive(b, sem=sem, aligned=aligned)
    cluster.wait(b, aligned=aligned)


@DIALECTS
@pytest.mark.parametrize("meet", [whole, split])
@pytest.mark.parametrize("sem", ["release", "relaxed"])
@pytest.mark.parametrize("aligned", [True, False])
def test_the_barrier_carries_data_round_the_cluster(run, dialect, meet, sem, aligned):
    b, data, rounds = start(INTS, I32, block=64, cluster=4, dialect=dialect)
    t, tile, own = sreg.tid(b), shared.array(b, I32, 128), at(b, data, grid_thread(b))
    with counting(b, rounds) as turn:
        half = at(b, tile, b.mul(b.and_(turn, I32(1)), I32(64)))
        b.store(b.load(own), at(b, half, t))
        if sem == "relaxed":
            fence.thread(b, sem="release", scope="cluster")
        meet(b, sem=sem, aligned=aligned)
        b.store(b.load(at(b, cluster.mapa(b, half, next_rank(b)), b.sub(I32(63), t))), own)
    cluster.sync(b)
    words = random_words(2, 4, 64)
    expected = np.roll(words, -7, axis=1)[..., ::-1]
    run(build(b), words, 7, grid=8)
    np.testing.assert_array_equal(words, expected)


def test_lanes_of_one_warp_may_reach_an_unaligned_barrier_apart(run):
    b, out = start(INTS, block=32, cluster=2)
    table, t, tile = Table(b, out, 64), sreg.tid(b), shared.array(b, I32, 32)
    with b.if_else(b.trunc(t, I1)) as (odd, even):
        with odd:
            b.store(grid_thread(b), at(b, tile, t))
            cluster.sync(b, aligned=False)
        with even:
            b.store(b.neg(grid_thread(b)), at(b, tile, t))
            split(b, sem="release", aligned=False)
            b.store(I32(0), at(b, out, grid_thread(b)))  # keeps the two arms apart
    source = np.arange(64) ^ 33
    theirs = b.load(at(b, cluster.mapa(b, tile, next_rank(b)), b.xor(t, I32(1))))
    table.expect("the peer's neighbour", theirs, np.where(source % 2, source, -source))
    cluster.sync(b, aligned=False)
    table.check(run, grid=2)


@ADDRESSING
@pytest.mark.parametrize("dialect", ["llvm22", "llvm21", "llvm20", "libnvvm"])
def test_mapa_reaches_every_rank_and_aliases_its_own(run, view, dialect):
    b, out = start(INTS, block=8, cluster=(2, 2, 2), dialect=dialect)
    t, rank, tile = sreg.tid(b), sreg.cluster_ctarank(b), shared.array(b, I32, 8)
    row = at(b, out, b.mul(b.add(b.mul(rank, I32(8)), t), I32(3)))
    slot = at(b, tile, t)
    b.store(I32(1), slot)
    b.store(I32(2), cluster.mapa(b, view(b, slot), rank))
    b.store(b.load(slot), row)
    cluster.sync(b)
    first = cluster.mapa(b, view(b, tile), 0)
    b.store(b.add(b.mul(rank, I32(10)), t), at(b, cluster.mapa(b, first, t), rank))
    cluster.sync(b)
    b.store(b.load(slot), at(b, row, 1))
    b.store(b.load(at(b, first, t)), at(b, row, 2))
    cluster.sync(b)
    result = np.zeros((8, 8, 3), np.int32)
    run(build(b), result, grid=(2, 2, 2))
    ranks, threads = np.indices((8, 8))
    expected = [np.full((8, 8), 2), 10 * threads + ranks, 10 * threads]
    np.testing.assert_array_equal(result, np.stack(expected, axis=2))
