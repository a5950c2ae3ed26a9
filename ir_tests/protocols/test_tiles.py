"""The loops visit each tile once, whatever the grid."""

from functools import partial

import numpy as np
import pytest

import nvsync
from ir_tests.kernels import finish, start_kernel
from ir_tests.readers import compile_with
from nvsync import atomic, named, sreg, tiles
from nvsync.ops.operands import I32
from nvsync.testing import assert_verified

INTS = I32.as_pointer(1)
THREADS = 40


@pytest.mark.parametrize(
    "bounds",
    [(0, 5, 1), (3, 20, 7), (4, 4, 1), (0, -3, 1), (2**31 - 9, 2**31 - 1, 2**31 - 1)],
    ids=str,
)
def test_each_is_a_range(run, bounds):
    b, out, start, stop, step = start_kernel(INTS, I32, I32, I32, block=1)
    with tiles.each(b, stop, start=start, step=step) as index:
        b.store(index, b.gep(out, [b.add(atomic.atom(b, "add", out, 1), I32(1))]))
    visited = np.zeros(8, np.int32)
    run(finish(b), visited, *bounds)
    assert [*visited[1 : 1 + visited[0]]] == [*range(*bounds)]


def test_a_body_may_return(run):
    b, out = start_kernel(INTS, block=1)
    with tiles.each(b, 9, start=4) as index:
        b.store(index, out)
        b.ret_void()
    first = np.zeros(1, np.int32)
    run(finish(b), first)
    assert first == 4


def visiting(arch="sm_90", cluster=None, dialect="llvm22", **options):
    b, visits, count, counter = start_kernel(
        INTS, I32, INTS, arch=arch, block=THREADS, cluster=cluster, dialect=dialect
    )
    with tiles.persistent(b, count, counter, **options) as tile:
        atomic.red(b, "add", b.gep(visits, [tile]), 1)
    b.ret_void()
    return b.module


def assert_each_visited_once(run, binary, grid, threads):
    counter = np.zeros(1, np.int32)
    for count in (23, 0, 1, 5):
        visits = np.zeros(64, np.int32)
        run(binary, visits, count, counter, grid=grid)
        assert [*visits] == [threads] * count + [0] * (64 - count)
        assert counter == 0


SHAPES = pytest.mark.parametrize(
    ("scope", "cluster", "grid", "threads"),
    [
        ("cta", None, 1, THREADS),
        ("cta", None, (2, 3, 2), THREADS),
        ("cta", 2, 4, THREADS),
        ("cluster", (1, 2, 1), (2, 4, 2), 2 * THREADS),
    ],
    ids=str,
)


@SHAPES
def test_on_a_counter(run, scope, cluster, grid, threads):
    binary = nvsync.compile(visiting(cluster=cluster, scope=scope), "sm_90")
    assert_each_visited_once(run, binary, grid, threads)


@SHAPES
@pytest.mark.parametrize("resident", [2, 4])
def test_on_launch_control(scope, cluster, grid, threads, resident):
    binary = nvsync.compile(visiting("sm_100", cluster, scope=scope), "sm_100")
    assert ("try_cancel" in binary.ptx) == (scope == "cluster" or cluster is None)
    assert_each_visited_once(partial(nvsync.simulate, resident=resident), binary, grid, threads)
    assert_verified(binary, grid=grid, resident=resident, args={1: np.int32(23)}, strict=True)


@pytest.mark.parametrize(("arch", "wanted"), [("sm_100", False), (None, True)])
def test_launch_control_needs_the_target_and_the_option(arch, wanted):
    assert "try_cancel" not in str(visiting(arch, launch_control=wanted))


@pytest.mark.parametrize("dialect", ["libnvvm", "llvm20", "llvm21"])
def test_launch_control_assembles_in_each_dialect(dialect):
    ptx = compile_with(dialect, str(visiting("sm_100", 2, dialect, scope="cluster")), "sm_100")
    assert "clusterlaunchcontrol.try_cancel" in nvsync.compile(ptx, "sm_100").ptx


@pytest.mark.parametrize("arch", ["sm_90", "sm_100"])
def test_a_group_of_warps_takes_tiles_while_the_others_have_left(arch):
    b, visits, count, counter = start_kernel(INTS, I32, INTS, arch=arch, block=128)
    group = named.Group("workers", first=32, count=64)
    with (
        b.if_then(b.icmp_unsigned("<", b.sub(sreg.tid(b), I32(32)), I32(64))),
        tiles.persistent(b, count, counter, group=group) as tile,
    ):
        atomic.red(b, "add", b.gep(visits, [tile]), 1)
    binary = finish(b)
    assert ("try_cancel" in binary.ptx) == (arch == "sm_100")
    assert_each_visited_once(partial(nvsync.simulate, resident=2), binary, 4, 64)
    assert_verified(binary, grid=4, resident=2, args={1: np.int32(9)}, strict=True)


def test_no_cta_is_cancelled_that_a_grid_barrier_waits_for():
    b, state, counter = start_kernel(INTS, INTS, arch="sm_100", block=32)
    everyone = nvsync.grid.create(b, state)
    with tiles.persistent(b, 4, counter):
        pass
    nvsync.grid.sync(b, everyone)
    assert_verified(finish(b), grid=4)
