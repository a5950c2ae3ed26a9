"""The PTX of each protocol, which the arguments in docs/protocols/ are about."""

from pathlib import Path

import pytest

from ir_tests.kernels import finish, start_kernel
from nvsync import collective, flags, grid, pipeline, semaphore, shared, tiles, watchdog
from nvsync.ops.operands import I32
from nvsync.testing import GoldenPTX


def flag_calls(b, words, n):
    flags.arrive_inc(b, words, 0)
    flags.arrive_range_inc(b, words, 1, n)
    flags.wait_lt(b, words, 0, n)
    flags.wait_eq_reset(b, words, 1)


def turn(b, words, n):
    with semaphore.take_turn(b, words, 0, n, 4):
        b.store(n, b.gep(words, [I32(1)]))


def grid_sync(b, words, n):
    grid.sync(b, grid.create(b, words))


def multicast(b, words, n):
    ranks = {"producer_ranks": [0], "consumer_ranks": [0, 1]}
    pipe = pipeline.create(b, 1, producers=1, consumers=32, feed="bulk", **ranks)
    with pipeline.produce(b, pipe):
        pipeline.bulk_load(b, pipe, shared.array(b, I32, 4, align=16), words, 16)
    pipeline.wait(b, pipe)
    pipeline.release(b, pipe)
    pipeline.tail(b, pipe)


def cluster_sum(b, words, n):
    b.store(collective.cluster_reduce(b, "add", n), words)


def tile_loop(b, words, n):
    with tiles.persistent(b, n, words) as tile:
        b.store(tile, b.gep(words, [I32(1)]))


@pytest.mark.parametrize(
    ("body", "arch", "cluster"),
    [
        *((flag_calls, arch, None) for arch in ("sm_60", "sm_80", "sm_90")),
        (turn, "sm_90", None),
        (grid_sync, "sm_90", None),
        (multicast, "sm_90a", 2),
        (cluster_sum, "sm_90", 2),
        *((tile_loop, arch, None) for arch in ("sm_90", "sm_100")),
    ],
)
def test_matches_its_golden_file(request, body, arch, cluster):
    b, words, n = start_kernel(I32.as_pointer(1), I32, arch=arch, block=64, cluster=cluster)
    watchdog.enable(b.module, None)
    body(b, words, n)
    update = request.config.getoption("--update-golden-ptx")
    golden = GoldenPTX(Path(__file__).with_name("golden"), f"{body.__name__}-{arch}", update=update)
    golden(finish(b, assemble=arch != "sm_60"))
