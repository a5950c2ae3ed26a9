"""A wrong call is refused at the caller's line, and leaves the module as it was."""

import pytest

import nvsync
from ir_tests.kernels import start_kernel
from nvsync import collective, flags, grid, named, pipeline, semaphore, shared, tiles, watchdog
from nvsync.ops.operands import F32, I32

INTS = I32.as_pointer(1)
OUTSIDE = named.Group("outside", first=64, count=64)


def pipe(b, stages=2, **options):
    return pipeline.create(b, stages, **{"producers": 32, "consumers": 32} | options)


MISUSES = {
    "flags must point to global memory, not shared": lambda b, p, s: flags.wait_eq(b, s, 0),
    "flags must be a pointer": lambda b, p, s: flags.arrive_inc(b, 0, 0),
    "the index must be from 0": lambda b, p, s: flags.wait_lt(b, p, -1, 1),
    "value must be an integer, not float": lambda b, p, s: flags.wait_eq_reset(b, p, 0, 1.0),
    "count must be from 0": lambda b, p, s: flags.arrive_range_inc(b, p, 0, -1),
    "ends at thread 127, but the block has 96": lambda b, p, s: flags.wait_eq(
        b, p, 0, group=OUTSIDE
    ),
    "group must be a named.Group": lambda b, p, s: flags.arrive_inc(b, p, 0, group="left"),
    "label must be a string": lambda b, p, s: flags.wait_eq(b, p, 0, label=3),
    "turn must be from 0 to 3, not 4": lambda b, p, s: semaphore.take_turn(b, p, 0, 4, 4),
    "state must point to global memory": lambda b, p, s: grid.create(b, s),
    "must be what grid.create returned": lambda b, p, s: grid.sync(b, p),
    "barrier's label must be a string": lambda b, p, s: named.sync(b, 1),
    "index must be from 0 to 1, not 2": lambda b, p, s: named.sync(b, "x", size=2, index=2),
    "exceeds the block of 96": lambda b, p, s: named.warpgroup_sync(b),
    "stages must be from 1 to 64, not 0": lambda b, p, s: pipe(b, 0),
    "consumers must be from 1 to 96, not 128": lambda b, p, s: pipe(b, consumers=128),
    "feed cannot be 'tma'": lambda b, p, s: pipe(b, feed="tma"),
    "a bulk copy needs sm_90": lambda b, p, s: pipe(b, feed="bulk"),
    "needs producer_ranks and consumer_ranks": lambda b, p, s: pipe(b, producer_ranks=[0]),
    "must be a sequence of ranks": lambda b, p, s: pipe(b, producer_ranks=0),
    "across a cluster needs sm_90": lambda b, p, s: pipe(b, producer_ranks=[0], consumer_ranks=[1]),
    "cp.async cannot write to another CTA": lambda b, p, s: pipe(
        b, feed="cp_async", producer_ranks=[0], consumer_ranks=[1]
    ),
    "must be what pipeline.create returned": lambda b, p, s: pipeline.release(b, s),
    "value must be an ir.Value": lambda b, p, s: collective.reduce(b, "add", 1),
    "xor does not apply to the type float": lambda b, p, s: collective.reduce(b, "xor", F32(1)),
    "thread must be from 0 to 95": lambda b, p, s: collective.broadcast(b, I32(1), thread=96),
    "with no clusters, must be from 0 to 0": lambda b, p, s: collective.cluster_broadcast(
        b, I32(1), rank=1
    ),
    "step must be from 1": lambda b, p, s: tiles.each(b, 4, step=0),
    "scope cannot be 'gpu'": lambda b, p, s: tiles.persistent(b, 4, p, scope="gpu"),
    "deadline must be of type i64": lambda b, p, s: watchdog.check(b, I32(0), label="x"),
}


@pytest.mark.parametrize("message", MISUSES)
def test_misuse(message):
    b, words = start_kernel(INTS, arch="sm_80", block=96)
    slots = shared.array(b, I32)
    b.store(I32(0), words)
    before = str(b.module)
    with pytest.raises(nvsync.BuilderError, match=message) as caught:
        MISUSES[message](b, words, slots)
    assert caught.value.location.file == __file__
    assert str(b.module) == before


def test_one_name_has_one_count():
    (b,) = start_kernel(block=128)
    named.arrive(b, "full", count=64)
    with pytest.raises(nvsync.BuilderError, match="counts 96 threads here, but 64 before"):
        named.sync(b, "full", count=96)


def test_only_a_bulk_pipeline_expects_bytes():
    (b,) = start_kernel(block=64)
    with pytest.raises(nvsync.BuilderError, match="fed by threads"):
        pipeline.expect(b, pipe(b), 16)


def test_a_loop_cannot_start_inside_a_block():
    (b,) = start_kernel()
    b.position_before(b.ret_void())
    with pytest.raises(nvsync.BuilderError, match="adds basic blocks"):
        tiles.each(b, 4)


def test_a_kernel_has_one_loop_on_launch_control():
    b, counter = start_kernel(INTS, arch="sm_100")
    with tiles.persistent(b, 4, counter):
        pass
    with pytest.raises(nvsync.BuilderError, match=r"test_misuse\.py:\d+ cancels CTAs"):
        tiles.persistent(b, 4, counter)
