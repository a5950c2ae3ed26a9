"""mbarriers count arrivals and bytes as the PTX ISA says, and carry data within a cluster."""

from itertools import product

import numpy as np
import pytest

from ir_tests.ops.sync_kernels import (
    ADDRESSING,
    DIALECTS,
    HOPPER,
    INTS,
    Table,
    as_is,
    at,
    build,
    cluster_mbarrier,
    counting,
    cta_mbarrier,
    equals,
    generic,
    grid_thread,
    is_first,
    next_rank,
    random_words,
    start,
)
from nvsync import barrier, cluster, fence, mbarrier, shared, sreg
from nvsync.ops.operands import I1, I32, I64

LANES = np.arange(4)
COUNT = 5
ARCHS = pytest.mark.parametrize("arch", ["sm_80", HOPPER])


def one_mbarrier_each(view, **options):
    """Four threads, each with an mbarrier of its own that nobody else touches."""
    b, out = start(INTS, block=4, **options)
    t = sreg.tid(b)
    return b, Table(b, out, 4), t, view(b, at(b, shared.array(b, I64, 4), t))


def scopes(arch):
    return ["cta", "cluster"] if arch == HOPPER else ["cta"]


def arrivals_left(b, bar, parity):
    """Arrives until the phase ends, or for a count too many, and returns how often it did."""
    arrived = I32(0)
    for _ in range(COUNT + 1):
        is_open = b.not_(mbarrier.test_wait(b, bar, parity=parity))
        mbarrier.arrive(b, bar, pred=is_open)
        arrived = b.add(arrived, b.zext(is_open, I32))
    return arrived


@ARCHS
@ADDRESSING
@pytest.mark.parametrize("drop", [False, True])
def test_an_arrival_counts_for_this_phase_and_a_drop_for_all(run, arch, view, drop):
    b, table, t, bar = one_mbarrier_each(view, arch=arch)
    counts = {"once": (None, 1), "3": (3, 3), "varying": (b.or_(t, I32(1)), LANES | 1)}
    preds = {"all": (None, 1), "odd": (b.trunc(t, I1), LANES % 2)}
    orderings = [{"no_complete": True}, {"token": False}]
    orderings += [{"sem": s, "scope": c} for s in ("release", "relaxed") for c in scopes(arch)]
    for index, (ordering, name) in enumerate(product(orderings, counts)):
        (count, arrivals), (pred, active) = counts[name], [*preds.values()][index % 2]
        mbarrier.init(b, bar, COUNT)
        mbarrier.arrive(b, bar, count=count, drop=drop, pred=pred, **ordering)
        made = arrivals * active
        table.expect(f"{name} {ordering}", arrivals_left(b, bar, 0), COUNT - made)
        table.expect(f"{name} {ordering}, next", arrivals_left(b, bar, 1), COUNT - made * drop)
        mbarrier.inval(b, bar)
    table.check(run)


@ARCHS
@ADDRESSING
@DIALECTS
def test_init_inval_and_pending_count(run, arch, view, dialect):
    b, table, t, bar = one_mbarrier_each(view, arch=arch, dialect=dialect)
    mbarrier.init(b, bar, b.add(t, I32(4)))
    for name, before in (("fresh", LANES + 4), ("after two", LANES + 2)):
        token = mbarrier.arrive(b, bar, count=2 if name == "fresh" else 1, no_complete=True)
        table.expect(name, mbarrier.pending_count(b, token), before)
    odd = b.trunc(t, I1)
    mbarrier.inval(b, bar, pred=odd)
    mbarrier.init(b, bar, 1, pred=odd)
    table.expect("odd ones anew", arrivals_left(b, bar, 0), np.where(LANES % 2, 1, LANES + 1))
    mbarrier.inval(b, bar)
    most = 2**20 - 1
    mbarrier.init(b, bar, most)
    mbarrier.arrive(b, bar, count=most - 2)
    table.expect("the highest count", arrivals_left(b, bar, 0), 2)
    mbarrier.arrive(b, bar, count=most)
    table.expect("a count that ends the phase", mbarrier.test_wait(b, bar, parity=1), True)
    table.check(run)


@ARCHS
@ADDRESSING
def test_a_poll_passes_once_the_phase_has_ended(run, arch, view):
    b, table, t, bar = one_mbarrier_each(view, arch=arch)
    polls = [(mbarrier.test_wait, {}), (mbarrier.try_wait, {})]
    polls += [(mbarrier.try_wait, {"suspend_ns": ns}) for ns in (1000, t)]

    def poll_all(name, expected, **phase):
        for index, (poll, hint) in enumerate(polls):
            for sem, scope in product(("acquire", "relaxed"), scopes(arch)):
                passed = poll(b, bar, sem=sem, scope=scope, **phase, **hint)
                table.expect(f"{name}: poll {index} {sem} {scope}", passed, expected)

    mbarrier.init(b, bar, 2)
    token, odd = mbarrier.arrive(b, bar), b.trunc(t, I1)
    poll_all("early by token", False, token=token)
    poll_all("early by parity", LANES % 2, parity=odd)
    mbarrier.arrive(b, bar, pred=b.icmp_unsigned("<", t, I32(2)))
    poll_all("late by token", LANES < 2, token=token)
    poll_all("late by parity", LANES < 2, parity=0)
    table.check(run)


@ADDRESSING
@pytest.mark.parametrize("drop", [False, True])
def test_a_phase_waits_for_its_bytes(run, view, drop):
    b, table, t, bar = one_mbarrier_each(view)
    size, odd = b.mul(b.add(t, I32(1)), I32(16)), b.trunc(t, I1)
    for sem, scope in product(("release", "relaxed"), scopes(HOPPER)):
        name = f"{sem} {scope}"
        mbarrier.init(b, bar, 2)
        mbarrier.expect_tx(b, bar, 32, scope=scope, pred=odd)
        token = mbarrier.arrive(b, bar, expect_tx=size, sem=sem, scope=scope, drop=drop)
        mbarrier.arrive(b, bar, expect_tx=4096, token=False)
        mbarrier.complete_tx(b, bar, 4096, scope=scope)
        table.expect(f"{name}: some bytes", mbarrier.test_wait(b, bar, token=token), False)
        mbarrier.complete_tx(b, bar, size, scope=scope)
        table.expect(f"{name}: more", mbarrier.test_wait(b, bar, token=token), 1 - LANES % 2)
        mbarrier.complete_tx(b, bar, 32, pred=odd)
        table.expect(f"{name}: all", mbarrier.test_wait(b, bar, token=token), True)
        table.expect(f"{name}: next phase", arrivals_left(b, bar, 1), 2 - drop)
        mbarrier.inval(b, bar)
    table.check(run)


@pytest.mark.parametrize("by", ["parity", "token"])
@pytest.mark.parametrize(
    ("arch", "dialect", "view", "relaxed", "options"),
    [
        ("sm_80", "llvm22", as_is, False, {}),
        ("sm_80", "libnvvm", generic, True, {"suspend_ns": 100}),
        (HOPPER, "llvm22", as_is, False, {}),
        (HOPPER, "libnvvm", generic, False, {"suspend_ns": 10_000_000}),
        (HOPPER, "llvm22", generic, True, {"label": "ring"}),
        (HOPPER, "llvm22", as_is, False, {"scope": "cluster"}),
        (HOPPER, "libnvvm", as_is, True, {"scope": "cluster", "suspend_ns": 100}),
    ],
)
def test_wait_carries_data_round_a_ring_of_warps(run, by, arch, dialect, view, relaxed, options):
    b, data, rounds = start(INTS, I32, block=128, arch=arch, dialect=dialect)
    t, tile = sreg.tid(b), shared.array(b, I32, 256)
    bar = view(b, cta_mbarrier(b, 128))
    with counting(b, rounds) as turn:
        parity = b.and_(turn, I32(1))
        half = at(b, tile, b.mul(parity, I32(128)))
        b.store(b.load(at(b, data, t)), at(b, half, t))
        if relaxed:
            fence.thread(b, sem="release", scope="cta")
        token = mbarrier.arrive(b, bar, sem="relaxed" if relaxed else "release")
        phase = {"parity": parity} if by == "parity" else {"token": token}
        mbarrier.wait(b, bar, sem="relaxed" if relaxed else "acquire", **phase, **options)
        if relaxed:
            fence.thread(b, sem="acquire", scope="cta")
        b.store(b.load(at(b, half, b.and_(b.add(t, I32(33)), I32(127)))), at(b, data, t))
    words = random_words(128)
    expected = np.roll(words, -33 * 21)
    run(build(b), words, 21)
    np.testing.assert_array_equal(words, expected)


ROUTES = {
    "rank": lambda b, bar, rank: (bar, {"rank": rank}),
    "generic rank": lambda b, bar, rank: (generic(b, bar), {"rank": rank}),
    "mapa": lambda b, bar, rank: (cluster.mapa(b, bar, rank), {}),
    "generic mapa": lambda b, bar, rank: (cluster.mapa(b, generic(b, bar), rank), {}),
}


def each_thread(b, bar, **remote):
    mbarrier.arrive(b, bar, **remote)


def one_for_all(b, bar, **remote):
    barrier.sync(b)
    mbarrier.arrive(b, bar, count=64, pred=is_first(b), **remote)


def after_a_fence(b, bar, **remote):
    fence.thread(b, sem="release", scope="cluster")
    mbarrier.arrive(b, bar, sem="relaxed", drop=True, **remote)


def with_bytes(b, bar, **remote):
    mbarrier.expect_tx(b, bar, 16, pred=equals(b, sreg.tid(b), 3), **remote)
    mbarrier.arrive(b, bar, expect_tx=32, **remote)
    mbarrier.complete_tx(b, bar, 32, **remote)
    mbarrier.complete_tx(b, bar, 16, pred=equals(b, sreg.tid(b), 3), **remote)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("signal", [each_thread, one_for_all, after_a_fence, with_bytes])
def test_a_remote_arrival_publishes_to_the_next_cta(run, route, signal):
    b, data = start(INTS, block=64, cluster=4)
    t, tile, full = sreg.tid(b), shared.array(b, I32, 64), cluster_mbarrier(b, 64)
    own = at(b, data, grid_thread(b))
    b.store(b.load(own), at(b, cluster.mapa(b, tile, next_rank(b)), t))
    remote, options = ROUTES[route](b, full, next_rank(b))
    signal(b, remote, **options)
    mbarrier.wait(b, full, parity=0, scope="cluster")
    b.store(b.load(at(b, tile, b.sub(I32(63), t))), own)
    cluster.sync(b)
    words = random_words(2, 4, 64)
    expected = np.roll(words, 1, axis=1)[..., ::-1]
    run(build(b), words, grid=8)
    np.testing.assert_array_equal(words, expected)


@DIALECTS
@pytest.mark.parametrize("scope", ["cta", "cluster"])
@pytest.mark.parametrize("sem", ["release", "relaxed"])
def test_remote_arrivals_count_as_local_ones_do(run, dialect, scope, sem):
    b, out = start(INTS, block=1, cluster=2, dialect=dialect)
    table, bar = Table(b, out, 2), cluster_mbarrier(b, COUNT)
    dropped = b.add(sreg.cluster_ctarank(b), I32(1))
    remote = {"rank": next_rank(b), "scope": scope}
    mbarrier.expect_tx(b, bar, 16, **remote)
    mbarrier.arrive(b, bar, count=dropped, drop=True, sem=sem, **remote)
    mbarrier.arrive(b, bar, expect_tx=32, drop=True, sem=sem, **remote)
    hidden = generic(b, cluster.mapa(b, generic(b, bar), next_rank(b)))
    rest = b.sub(I32(COUNT - 1), dropped)
    mbarrier.arrive(b, hidden, count=rest, token=False, sem=sem, scope=scope)
    mbarrier.complete_tx(b, bar, 48, **remote)
    mbarrier.wait(b, bar, parity=0, scope="cluster")
    table.expect("left", arrivals_left(b, bar, 1), [COUNT - 3, COUNT - 2])
    cluster.sync(b)
    table.check(run, grid=2)
