"""The memory model. Each verdict follows from the PTX ISA's chapter on memory consistency."""

import pytest

from ir_tests.checker.snippets import check, codes, is_proved

RELEASE, ACQUIRE = "st.release.gpu.u32 [flag], 1;", "ld.acquire.gpu.u32 r, [flag];"
STORE, LOAD = "st.relaxed.gpu.u32 [flag], 1;", "ld.relaxed.gpu.u32 r, [flag];"
FENCE = "fence.acq_rel.gpu;"
WEAK, NARROW, RACE = {"weak-ordering"}, {"narrow-scope"}, {"data-race"}


def message_passing(send, poll, then="", *, between="", wanted=1):
    """CTA 0 writes the data and sends. CTA 1 polls and reads it. CTA 2 runs `between`."""
    return f"""
        @second bra RECEIVE; setp.eq.u32 p, cta, 2; @p bra THIRD;
        st.u32 [x], 7; {send} bra END;
        THIRD: {between} bra END;
        RECEIVE: {poll} setp.lt.u32 p, r, {wanted}; @p bra RECEIVE; {then}
        ld.u32 v, [x]; st.u32 [y], v;
    """


@pytest.mark.parametrize(
    ("send", "poll", "then", "expected"),
    [
        # "Release and Acquire Patterns": the operation itself, or a fence and a strong operation.
        (RELEASE, ACQUIRE, "", set()),
        (FENCE + STORE, LOAD, FENCE, set()),
        (FENCE + STORE, ACQUIRE, "", set()),
        (RELEASE, LOAD, FENCE, set()),
        (RELEASE, LOAD, ACQUIRE, set()),
        ("st.release.gpu.u32 [flag], 0;" + STORE, ACQUIRE, "", set()),
        ("fence.release.gpu;" + STORE, LOAD, "fence.acquire.gpu;", set()),
        (
            "membar.gl; st.volatile.u32 [flag], 1;",
            "ld.volatile.u32 r, [flag];",
            "membar.sys;",
            set(),
        ),
        ("red.release.gpu.add.u32 [flag], 1;", "atom.acquire.gpu.or.b32 r, [flag], 0;", "", set()),
        (STORE, ACQUIRE, "", WEAK),
        (RELEASE, LOAD, "", WEAK),
        (STORE + FENCE, ACQUIRE, "", WEAK),
        (RELEASE, FENCE + LOAD + "setp.eq.u32 q, r, 9; @q trap;", "", WEAK),
        ("fence.acquire.gpu;" + STORE, ACQUIRE, "", WEAK),
        (RELEASE, LOAD, "fence.release.gpu;", WEAK),
        ("st.volatile.u32 [flag], 1;", "ld.volatile.u32 r, [flag];", "", WEAK),
        # "Morally strong operations": each scope must include the other thread.
        ("fence.acq_rel.cta;" + STORE, LOAD, FENCE, WEAK),
        (FENCE + STORE, LOAD, "fence.acq_rel.cluster;", WEAK),
        ("st.release.cta.u32 [flag], 1;", ACQUIRE, "", NARROW | WEAK),
        (RELEASE, "ld.acquire.cta.u32 r, [flag];", "", NARROW | WEAK),
        (FENCE + "st.u32 [flag], 1;", LOAD, FENCE, RACE),
        (FENCE + STORE, "ld.u32 r, [flag];", FENCE, RACE),
    ],
)
def test_message_passing(send, poll, then, expected):
    assert codes(message_passing(send, poll, then), grid=2, block=1) == expected


@pytest.mark.parametrize(("cluster", "expected"), [(2, set()), (1, NARROW | WEAK)])
def test_cluster_scope_spans_one_cluster(cluster, expected):
    send, poll = (text.replace("gpu", "cluster") for text in (RELEASE, ACQUIRE))
    assert codes(message_passing(send, poll), grid=2, block=1, cluster=cluster) == expected


def test_a_write_after_the_fence_is_not_released():
    assert (
        codes(message_passing(f"{FENCE} st.u32 [x], 8; {STORE}", ACQUIRE), grid=2, block=1) == WEAK
    )


def test_the_finding_names_the_operation_that_is_too_weak():
    (finding,) = check(message_passing(STORE, ACQUIRE), grid=2, block=1).findings
    assert [site.instruction for site in finding.sites] == [
        "ld.u32 v, [x];",
        "st.u32 [x], 7;",
        STORE,
    ]


SEEN = "SEE: {} setp.eq.u32 p, r, 0; @p bra SEE;"


@pytest.mark.parametrize(
    ("between", "races"),
    [
        # "Observation order" runs through atomics, even relaxed ones, and not through a store.
        (SEEN.format(LOAD) + "atom.relaxed.gpu.add.u32 r, [flag], 1;", False),
        (SEEN.format(LOAD) + "red.relaxed.gpu.add.u32 [flag], 1;", False),
        (SEEN.format(LOAD) + "st.relaxed.gpu.u32 [flag], 2;", True),
        # "Causality order" is transitive.
        (SEEN.format(ACQUIRE) + "st.release.gpu.u32 [flag], 2;", False),
        (SEEN.format(LOAD) + FENCE + "st.relaxed.gpu.u32 [flag], 2;", False),
        (SEEN.format(LOAD) + "st.release.gpu.u32 [flag], 2;", True),
        (SEEN.format(ACQUIRE) + "st.relaxed.gpu.u32 [flag], 2;", True),
    ],
)
def test_release_sequences_and_cumulativity(between, races):
    body = message_passing(RELEASE, LOAD, ACQUIRE, between=between, wanted=2)
    assert codes(body, grid=3, block=1) == (WEAK if races else set())


def test_a_reduction_starts_no_acquire_pattern():
    # The second flag only keeps the order in time: it is sent before the data is released.
    body = f"""
        @second bra RECEIVE; st.u32 [x], 7; {RELEASE} st.relaxed.gpu.u32 [flag+4], 1; bra END;
        RECEIVE: ld.relaxed.gpu.u32 r, [flag+4]; setp.eq.u32 p, r, 0; @p bra RECEIVE;
        red.relaxed.gpu.add.u32 [flag], 1; {FENCE} ld.u32 v, [x];
    """
    assert codes(body, grid=2, block=1) == WEAK


@pytest.mark.parametrize(("before", "after"), [(1, 1), (0, 1), (1, 0)])
def test_a_barrier_makes_one_thread_speak_for_its_cta(before, after):
    body = f"""
        @second bra RECEIVE; st.u32 [own], t; {"bar.sync 0;" * before} @first {RELEASE} bra END;
        RECEIVE: @!first bra MEET; {SEEN.format(ACQUIRE)}
        MEET: {"bar.sync 0;" * after} ld.u32 v, [own];
    """
    assert codes(body, grid=2) == (set() if before and after else RACE)


def store_buffering(fence, store="st.relaxed.gpu", load="ld.relaxed.gpu"):
    """Each CTA raises its flag, and writes the data if it sees the other's down."""
    return f"""
        mad.wide.u32 d, cta, 4, flag; xor.b64 e, d, 4;
        {store}.u32 [d], 1; {fence} {load}.u32 r, [e];
        setp.eq.u32 p, r, 0; @p st.u32 [x], cta;
    """


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        # "Litmus Test: Store Buffering": only morally strong fence.sc forbids that both see 0.
        (store_buffering("fence.sc.gpu;"), set()),
        (store_buffering("membar.gl;"), set()),
        (store_buffering(""), RACE),
        (store_buffering(FENCE), RACE),
        (store_buffering("fence.sc.cta;"), RACE),
        (store_buffering("", "st.release.gpu", "ld.acquire.gpu"), RACE),
    ],
)
def test_store_buffering(body, expected):
    assert codes(body, grid=2, block=1) == expected


def test_reads_of_one_location_never_go_back():
    # "Litmus Test: CoRR".
    body = f"""
        @second bra READ; {STORE} bra END;
        READ: {LOAD} ld.relaxed.gpu.u32 s, [flag]; setp.gt.u32 p, r, s; @p trap;
    """
    assert codes(body, grid=2, block=1, schedules=32) == set()


@pytest.mark.parametrize(("fence", "expected"), [(FENCE, set()), ("", {"trap"})])
def test_message_passing_of_strong_data_can_be_stale(fence, expected):
    body = f"""
        @second bra SEE; st.relaxed.gpu.u32 [x], 7; {fence} {STORE} bra END;
        {SEEN.format(LOAD)} {fence} ld.relaxed.gpu.u32 v, [x]; setp.ne.u32 p, v, 7; @p trap;
    """
    assert codes(body, grid=2, block=1) == expected


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        # "Litmus Test: Atomicity": morally strong updates of the very same bytes.
        ("atom.sys.inc.u32 r, [x], 9;", "atom.gpu.inc.u32 r, [x], 9;", set()),
        ("atom.cta.inc.u32 r, [x], 9;", "atom.gpu.inc.u32 r, [x], 9;", NARROW),
        ("red.gpu.add.u32 [x], 1;", "red.gpu.add.u64 [x], 1;", RACE),
        ("red.gpu.add.u32 [x+4], 1;", "ld.volatile.v2.u32 {r, s}, [x];", set()),
        ("red.gpu.add.u32 [x], 1;", "ld.u32 r, [x];", RACE),
        ("atom.gpu.cas.b32 r, [x], 5, 6;", "ld.u32 r, [x];", set()),
        ("st.u8 [x], 1;", "st.u8 [x+1], 1;", set()),
        ("st.u8 [x+3], 1;", "ld.u32 r, [x];", RACE),
        ("st.u32 [x], 1;", "st.u32 [x], 1;", RACE),
    ],
)
def test_what_conflicts(one, other, expected):
    assert codes(f"@!second {one} @second {other}", grid=2, block=1) == expected


@pytest.mark.parametrize(
    ("take", "give", "races"),
    [("acquire", "release", 0), ("relaxed", "release", 1), ("acquire", "relaxed", 1)],
)
def test_a_lock_among_warps_and_ctas(take, give, races):
    body = f"""
        setp.ne.u32 p, lane, 0; @p ret;
        LOCK: atom.{take}.gpu.cas.b32 r, [flag], 0, 1; setp.ne.u32 p, r, 0; @p bra LOCK;
        ld.u32 v, [x]; add.u32 v, v, 1; st.u32 [x], v; st.{give}.gpu.u32 [flag], 0;
    """
    assert codes(body, grid=2, block=64) == (WEAK if races else set())


@pytest.mark.parametrize(("ticket", "expected"), [(2, set()), (1, RACE)])
def test_a_write_that_was_observed_needs_no_release(ticket, expected):
    # "Causality order" begins with observation order: only the last has seen all the others.
    body = (
        f"atom.relaxed.gpu.add.u32 r, [flag], 1; setp.eq.u32 p, r, {ticket}; @p st.u32 [flag], 9;"
    )
    assert codes(body, grid=3, block=1) == expected
    assert codes("atom.add.u32 r, [flag], 1; @second ld.u32 v, [flag];", grid=2, block=1) == RACE


@pytest.mark.parametrize(("ticket", "races"), [(127, False), (126, True), (63, True)])
def test_only_the_last_lane_has_observed_all_tickets(ticket, races):
    body = f"atom.add.u32 r, [flag], 1; setp.eq.u32 p, r, {ticket}; @p st.u32 [flag], 0;"
    assert bool(codes(body, grid=2)) == races


def test_threads_that_all_saw_a_flag_may_read_it_again_weakly():
    poll = f"L0: {LOAD} setp.eq.u32 p, r, 0; @p bra L0; ld.u32 r, [flag];"
    assert codes(f"@second bra L0; @first {STORE} bra END; {poll}", grid=2) == set()


def test_only_what_cannot_depend_on_the_schedule_is_proved():
    assert is_proved("red.add.u32 [x], t; atom.max.u32 r, [y], t;", grid=2)
    assert is_proved("atom.add.u32 r, [own], 1; mad.wide.u32 d, t, 4, y; st.u32 [d], r;")
    assert not is_proved("atom.add.u32 r, [x], 1; mad.wide.u32 d, r, 4, y; st.u32 [d], t;")
    assert not is_proved("red.add.u32 [x], t; red.max.u32 [x], t;")
    assert "all were tried" in check(message_passing(RELEASE, ACQUIRE), grid=2, block=1).coverage
    assert not is_proved(message_passing(RELEASE, ACQUIRE), grid=2, block=1, schedules=2)


def test_another_schedule_finds_a_race_behind_a_ticket():
    body = "atom.add.u32 r, [flag], 1; setp.ne.u32 p, r, cta; @p st.u32 [x], r;"
    assert codes(body, grid=2, block=1, schedules=1) == set()
    assert codes(body, grid=2, block=1) == RACE
