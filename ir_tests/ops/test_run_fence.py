"""Thread fences on the two classic litmus tests. The copies' tests run the other proxy fences."""

from ctypes import c_void_p
from functools import partial

import numpy as np
import pytest

import nvsync
from ir_tests.ops.sync_kernels import (
    HOPPER,
    INTS,
    Table,
    at,
    build,
    equals,
    grid_thread,
    random_words,
    start,
)
from nvsync import fence, memory, sreg, watchdog
from nvsync.ops.operands import I32
from nvsync.runtime.device import call, current_device

SCOPES = ("cta", "cluster", "gpu", "sys")
ARCHS = ("sm_60", "sm_80", HOPPER)
PAIRS = 128


def two_sides(arch, scope):
    """A kernel of paired threads, as far apart as `scope` allows, and the options to launch it."""
    block = 2 * PAIRS if scope == "cta" else PAIRS
    cluster = 2 if (scope, arch) == ("cluster", HOPPER) else None  # older targets widen the scope
    options = {"grid": 2 * PAIRS // block, "cluster": cluster}
    b, *arrays = start(INTS, INTS, INTS, arch=arch, block=block)
    thread = grid_thread(b)
    return b, b.udiv(thread, I32(PAIRS)), b.urem(thread, I32(PAIRS)), arrays, options


def await_flag(b, flag, scope):
    deadline = watchdog.start(b)
    again, seen = b.append_basic_block("again"), b.append_basic_block("seen")
    b.branch(again)
    b.position_at_end(again)
    watchdog.check(b, deadline, label="the flag")
    b.cbranch(equals(b, memory.ld(b, flag, sem="relaxed", scope=scope), 0), again, seen)
    b.position_at_end(seen)


def pass_a_message(run, arch, scope, release, acquire):
    b, side, pair, (data, box, flags), options = two_sides(arch, scope)
    with b.if_else(equals(b, side, 0)) as (sender, receiver):
        with sender:
            b.store(b.load(at(b, data, pair)), at(b, box, pair))
            release(b)
            memory.st(b, at(b, flags, pair), I32(1), sem="relaxed", scope=scope)
        with receiver:
            await_flag(b, at(b, flags, pair), scope)
            acquire(b)
            b.store(b.load(at(b, box, pair)), at(b, data, pair, PAIRS))
    words = random_words(2, PAIRS)
    sent = words[0].copy()
    run(build(b), words, *np.zeros((2, PAIRS), np.int32), **options)
    np.testing.assert_array_equal(words[1], sent)


@pytest.mark.parametrize("arch", ARCHS)
@pytest.mark.parametrize("scope", SCOPES)
@pytest.mark.parametrize("sems", [("release", "acquire"), ("acq_rel", "acq_rel")], ids="-".join)
def test_a_message_arrives_before_its_flag(run, arch, scope, sems):
    pass_a_message(run, arch, scope, *(partial(fence.thread, sem=s, scope=scope) for s in sems))


@pytest.mark.parametrize("scope", ["cta", "gpu", "sys"])
def test_membar_passes_a_message(run, scope):
    membar = partial(fence.membar, scope=scope)
    pass_a_message(run, HOPPER, scope, membar, membar)


@pytest.mark.parametrize("arch", ARCHS)
@pytest.mark.parametrize("scope", SCOPES)
def test_after_sc_fences_one_side_sees_the_other_s_store(run, arch, scope):
    b, side, pair, (seen, left, right), options = two_sides(arch, scope)
    is_left = equals(b, side, 0)
    mine, theirs = b.select(is_left, left, right), b.select(is_left, right, left)
    memory.st(b, at(b, mine, pair), I32(1), sem="relaxed", scope=scope)
    fence.thread(b, sem="sc", scope=scope)
    other = memory.ld(b, at(b, theirs, pair), sem="relaxed", scope=scope)
    b.store(other, at(b, seen, grid_thread(b)))
    result = np.zeros((2, PAIRS), np.int32)
    run(build(b), result, *np.zeros((2, PAIRS), np.int32), **options)
    np.testing.assert_array_equal(result.max(axis=0), 1)


@pytest.fixture
def aliases():
    """Two virtual addresses of the same device memory."""
    from cuda.bindings import driver

    where = driver.CUmemLocation()
    where.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    where.id = current_device().device_id
    kind, access = driver.CUmemAllocationProp(), driver.CUmemAccessDesc()
    kind.type, kind.location = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED, where
    access.flags = driver.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
    access.location = where
    size = 2 << 20  # the granularity of a mapping
    handle = call(driver.cuMemCreate, size, kind, 0)
    base = int(call(driver.cuMemAddressReserve, 2 * size, 0, 0, 0))
    for address in (base, base + size):
        call(driver.cuMemMap, address, size, 0, handle, 0)
    call(driver.cuMemSetAccess, base, 2 * size, [access], 1)
    yield c_void_p(base), c_void_p(base + size)
    driver.cuMemUnmap(base, 2 * size)
    driver.cuMemAddressFree(base, 2 * size)
    driver.cuMemRelease(handle)


@pytest.mark.gpu
@pytest.mark.parametrize("arch", ["sm_60", HOPPER])
def test_the_alias_fence_shows_a_store_at_another_address(arch, aliases):
    b, out, written, read = start(INTS, INTS, INTS, arch=arch, block=32)
    table, t = Table(b, out, 32), sreg.tid(b)
    for turn in (100, 200):  # the second turn finds the old value in the cache
        b.store(b.add(t, I32(turn)), at(b, written, t))
        fence.proxy_alias(b)
        table.expect(turn, b.load(at(b, read, t)), np.arange(32) + turn)
        fence.proxy_alias(b)
    table.check(nvsync.launch, *aliases)
