"""The grid barrier's state over launches of any shape, and the refusal of too large a grid."""

import re
from functools import cache
from itertools import product
from math import prod

import numpy as np
import pytest

import nvsync
from ir_tests.kernels import finish, start_kernel
from nvsync import grid, sreg, tiles, watchdog
from nvsync.ops.operands import I32
from nvsync.testing import assert_verified

INTS = I32.as_pointer(1)
ROUNDS = 3


@cache
def rotation(timeout=2):
    """In each round, every thread takes the word of its twin in the next CTA."""
    b, state, words = start_kernel(INTS, INTS)
    watchdog.enable(b.module, timeout)
    everyone, size = grid.create(b, state), sreg.thread_count(b)
    own = b.add(b.mul(sreg.cta_index(b), size), sreg.thread_index(b))
    twin = b.urem(b.add(own, size), b.mul(sreg.cta_count(b), size))
    with tiles.each(b, ROUNDS):
        word = b.load(b.gep(words, [twin]))
        grid.sync(b, everyone)
        b.store(word, b.gep(words, [own]))
        grid.arrive(b, everyone)
        grid.wait(b, everyone)
    return finish(b)


@pytest.mark.parametrize("rounds_before", [0, 2046, 4094], ids=["fresh", "sign bit", "wrap-around"])
def test_one_state_serves_launches_of_any_shape(run, rounds_before):
    state = np.full(grid.STATE_BYTES // 4, rounds_before << 20, np.uint32)
    for ctas, block in [((2, 3, 2), (4, 3, 3)), ((1,), (1,)), ((45,), (2,)), ((1, 41), (1,))]:
        words = np.arange(prod(ctas) * prod(block), dtype=np.int32)
        expected = np.roll(words, -ROUNDS * prod(block))
        run(rotation(), state, words, grid=ctas, block=block)
        np.testing.assert_array_equal(words, expected)
    assert state[0] == (rounds_before + 4 * 2 * ROUNDS) % 4096 << 20


def assert_rotates(run, binary, shapes):
    state = np.full(grid.STATE_BYTES // 4, 4094 << 20, np.uint32)
    for ctas, block in shapes:
        words = np.arange(ctas * block, dtype=np.int32)
        run(binary, state, words, grid=ctas, block=block)
        np.testing.assert_array_equal(words, np.roll(np.arange(ctas * block), -ROUNDS * block))
    assert not (state % 2**20).any()


@pytest.mark.gpu
def test_large_grids_share_a_state_with_small_ones():
    sizes = [fewest + more for fewest, *_ in grid._COUNTERS for more in (1, 3)] * 2
    assert_rotates(nvsync.launch, rotation(), product(sizes, (1, 8, 33)))


@pytest.fixture
def small_thresholds(monkeypatch):
    monkeypatch.setattr(grid, "_COUNTERS", ((0, 1, 1), (3, 2, 2), (5, 4, 8), (8, 8, 4)))


def test_grids_with_other_counters_share_a_state(run, small_thresholds):
    shapes = [(3, 8), (2, 8), (5, 9), (5, 1), (9, 8), (4, 8), (6, 8)]
    assert_rotates(run, rotation.__wrapped__(), shapes)


@pytest.mark.parametrize("ctas", [3, 5])
def test_shares_and_copies_of_the_counter_are_verified(small_thresholds, ctas):
    binary, launch = rotation.__wrapped__(None), {"grid": ctas, "block": 8, "schedules": 2}
    assert_verified(binary, strict=True, **launch)
    weakened = re.sub(r"ld\.acquire[^;]*;", "", binary.ptx)
    assert nvsync.check(weakened, **launch).verdict == "failed"


def test_it_comes_before_a_loop_that_cancels_ctas():
    b, state, counter = start_kernel(INTS, INTS, arch="sm_100", block=32)
    with tiles.persistent(b, 4, counter):
        pass
    with pytest.raises(nvsync.BuilderError, match="never reach a grid barrier"):
        grid.create(b, state)


def test_a_grid_that_is_not_resident_is_a_deadlock():
    report = nvsync.check(rotation(None), grid=3, block=32, resident=2)
    assert [finding.kind for finding in report.errors] == ["deadlock"]


@pytest.mark.gpu
def test_the_largest_grid_runs_and_a_larger_one_is_refused():
    most = nvsync.load(rotation()).max_resident_ctas(block=32)
    state, words = np.zeros(grid.STATE_BYTES, np.uint8), np.arange(32 * most, dtype=np.int32)
    with pytest.raises(nvsync.LaunchError, match=f"at most {most} CTAs"):
        nvsync.launch(rotation(), state, words, grid=most + 1, block=32)
    nvsync.launch(rotation(), state, words, grid=most, block=32)
    np.testing.assert_array_equal(words, np.roll(np.arange(32 * most), -32 * ROUNDS))
