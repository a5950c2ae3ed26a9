"""Schedules come from the races seen, so a fault that needs one order is found at any size."""

import pytest

from ir_tests.checker.snippets import check, codes
from ir_tests.checker.test_litmus import ACQUIRE, LOAD, RELEASE, STORE
from nvsync.checker import exploring

OWN_CELL = "mov.u32 i, %ntid.x; mad.lo.u32 i, cta, i, t; mad.wide.u32 d, i, 4, x;"


@pytest.mark.parametrize("grid", [1, 50])
@pytest.mark.parametrize(("writer", "reader"), [(0, 1), (1, 0), (0, 32), (32, 0)])
@pytest.mark.parametrize("reader_first", [False, True])
def test_a_flag_that_is_read_once_is_seen_both_ways(grid, writer, reader, reader_first):
    send = f"setp.ne.u32 q, t, {writer}; @q bra A; st.u32 [flag+4], 7; {STORE} A:"
    use = f"""setp.ne.u32 q, t, {reader}; @q bra B; {LOAD} setp.ne.u32 p, r, 0;
        @p ld.u32 v, [flag+4]; B:"""
    body = "mad.wide.u32 flag, cta, 8, flag;" + (use + send if reader_first else send + use)
    assert codes(body, grid=grid) == {"weak-ordering"}


@pytest.mark.parametrize("poll", [ACQUIRE, "atom.acquire.gpu.or.b32 r, [flag], 0;"])
@pytest.mark.parametrize(("grid", "block"), [(2, 64), (20, 1)])
@pytest.mark.parametrize("missing", [0, 1])
def test_a_wait_for_too_few_arrivals(poll, grid, block, missing):
    if "atom" in poll and block > 1:
        block, grid = 1, 6
    total = (grid - 1) * block
    body = f"""setp.eq.u32 p, cta, {grid - 1}; @p bra GATHER;
        {OWN_CELL} st.u32 [d], t; red.release.gpu.add.u32 [flag], 1; ret;
        GATHER: @!first ret; L0: {poll} setp.lt.u32 p, r, {total - missing}; @p bra L0;
        mov.u32 i, 0; L1: mad.wide.u32 d, i, 4, x; ld.u32 v, [d]; add.u32 i, i, 1;
        setp.lt.u32 p, i, {total}; @p bra L1;"""
    assert check(body, grid=grid, block=block).ok == (not missing)


@pytest.mark.parametrize("wanted", [1, 31, 40, 63, 64])
def test_a_poll_sees_the_values_between_the_lanes_of_one_atomic(wanted):
    body = f"""@second bra L0; st.u32 [own], t; membar.gl; red.add.u32 [flag], 1; ret;
        L0: {LOAD} setp.lt.u32 p, r, {wanted}; @p bra L0; membar.gl; ld.u32 v, [own];"""
    assert check(body, grid=2).ok == (wanted == 64)


def test_a_long_walk_through_old_values_is_no_deadlock():
    body = f"""setp.eq.u32 p, cta, 2; @p bra L0; red.release.gpu.add.u32 [flag], 1; ret;
        L0: {ACQUIRE} setp.lt.u32 p, r, 192; @p bra L0;"""
    assert check(body, grid=3, block=96).ok


@pytest.mark.parametrize(("grid", "block"), [(8, 1), (1, 32)])
def test_a_ticket_that_only_feeds_an_address_is_turned_round(grid, block):
    body = f"""atom.global.add.u32 r, [flag], 1; mad.wide.u32 e, r, 4, x; st.global.u32 [e], 1;
        {OWN_CELL} st.global.u32 [d], 2;"""
    assert codes(body, grid=grid, block=block) == {"data-race"}


@pytest.mark.parametrize(
    "patience",
    ["add.u32 i, i, 1; setp.lt.u32 q, i, 500;", "mov.u64 d, %globaltimer; setp.lt.u64 q, d, e;"],
)
@pytest.mark.parametrize("then", ["bra GO", "trap"])
def test_a_wait_that_can_give_up_does(patience, then):
    body = f"""@second bra START; setp.gt.u32 p, cta, 1; @p ret; st.u32 [x], 7; {RELEASE} ret;
        START: mov.u32 i, 0; mov.u64 e, %globaltimer; add.u64 e, e, 1000000000;
        L0: {patience} @!q {then}; {ACQUIRE} setp.eq.u32 p, r, 0; @p bra L0; GO: ld.u32 v, [x];"""
    assert check(body, grid=8, block=1).ok == (then == "trap")


def test_a_count_does_not_say_which_slots_of_a_queue_are_full():
    body = f"""setp.eq.u32 p, cta, 8; @p bra L0; atom.add.u32 r, [y], 1; mad.wide.u32 d, r, 4, x;
        st.u32 [d], cta; red.release.gpu.add.u32 [flag], 1; ret;
        L0: {ACQUIRE} setp.eq.u32 p, r, 0; @p bra L0; ld.u32 v, [x];"""
    assert not check(body, grid=9, block=1).ok


def test_a_spin_on_a_weak_load_is_soon_a_deadlock():
    report = check("L0: ld.u32 r, [flag]; setp.eq.u32 p, r, 0; @p bra L0;", max_steps=2000)
    assert [finding.code for finding in report.findings] == ["deadlock"]


def test_an_acquire_after_a_relaxed_poll_can_find_the_same_value():
    body = f"""setp.eq.u32 p, cta, 7; @p bra L0;
        {OWN_CELL} st.u32 [d], t; red.release.gpu.add.u32 [flag], 1; ret;
        L0: {LOAD} setp.lt.u32 p, r, 4; @p bra L0; {ACQUIRE} ld.u32 v, [x+24]; ld.u32 v, [x];"""
    assert not check(body, grid=8, block=1).ok


@pytest.mark.parametrize("grid", [2, 30])
def test_fences_round_an_atomic_wait_for_nobody(grid):
    body = f"""{OWN_CELL} st.u32 [d], t; membar.gl; atom.add.u32 r, [flag], 1; membar.gl;
        @second ld.u32 v, [x];"""
    assert not check(body, grid=grid, block=1).ok


@pytest.mark.parametrize(("after", "is_right"), [("membar.gl;", True), ("", False)])
def test_reading_a_flag_forces_the_order_of_fence_sc(after, is_right):
    body = f"""@second bra L0; st.u32 [own], t; membar.gl; bar.sync 0; @first {STORE} ret;
        L0: {LOAD} setp.eq.u32 p, r, 0; @p bra L0; {after} ld.u32 v, [own];"""
    assert check(body, grid=2).ok == is_right


def test_each_lane_releases_only_its_own_past():
    body = f"""@second bra L0; st.u32 [own], t; {{}} {RELEASE} ret;
        L0: {ACQUIRE} setp.eq.u32 p, r, 0; @p bra L0; ld.u32 v, [own];"""
    assert not check(body.format(""), grid=2).ok
    assert check(body.format("bar.sync 0;"), grid=2).ok


def test_each_element_of_a_vector_is_observed():
    body = """@second bra L0; st.u32 [x], 7; st.release.gpu.u32 [flag+4], 1; ret;
        L0: ld.acquire.gpu.v2.u32 {s, r}, [flag]; setp.eq.u32 p, r, 0; @p bra L0; ld.u32 v, [x];"""
    assert check(body, grid=2, block=1).every_schedule


@pytest.mark.parametrize(("stored", "expected"), [("1", {"data-race"}), ("r", set())])
def test_load_buffering_needs_independent_stores(stored, expected):
    body = f"""mad.wide.u32 d, cta, 4, flag; xor.b64 e, d, 4;
        ld.relaxed.gpu.u32 r, [d]; st.relaxed.gpu.u32 [e], {stored};
        setp.eq.u32 p, r, 1; @p st.u32 [x], cta;"""
    assert codes(body, grid=2, block=1) == expected


@pytest.mark.parametrize(("scope", "expected"), [("cta", {"trap"}), ("gpu", set())])
def test_a_flag_can_overtake_an_atomic(scope, expected):
    body = f"""@second bra L0; atom.add.u32 r, [x], 1; fence.sc.{scope}; {STORE} ret;
        L0: {LOAD} setp.eq.u32 p, r, 0; @p bra L0; fence.sc.{scope};
        atom.add.u32 r, [x], 0; setp.eq.u32 p, r, 0; @p trap;"""
    assert codes(body, grid=2, block=1) == expected


def test_a_cap_names_the_pairs_that_are_left():
    body = f"@second {STORE} @second ret;\n{LOAD} setp.eq.u32 p, r, 5; @p trap;"
    report = check(body, grid=2, block=1, schedules=1)
    assert [[site.location.line for site in pair] for pair in report.untried] == [[14, 13]]
    assert not check(body, grid=2, block=1).untried


def test_a_livelock_of_an_unfair_schedule_does_not_end_the_search():
    """CTA 0 counts for as long as CTA 1 lets it. A race needs CTA 1's second flag seen."""
    body = f"""@second bra SEND;
        L0: red.add.u32 [y], 1; {LOAD} setp.eq.u32 p, r, 0; @p bra L0;
        ld.relaxed.gpu.u32 r, [flag+4]; setp.eq.u32 p, r, 0; @p st.u32 [x], 1; ret;
        SEND: st.u32 [x], 2; st.relaxed.gpu.u32 [flag+4], 1; {STORE}"""
    report = check(body, grid=2, block=1)
    assert report.verdict == "failed" and report.schedules > 2


@pytest.mark.parametrize(
    "body",
    [
        f"""mad.wide.u32 flag, cta, 8, flag; setp.eq.u32 p, cta, 0; @p bra L1;
        L0: ld.acquire.gpu.u32 r, [flag+-8]; setp.eq.u32 p, r, 0; @p bra L0; ld.u32 v, [flag+-4];
        L1: st.u32 [flag+4], 1; {RELEASE}""",
        """L0: atom.acquire.gpu.cas.b32 r, [flag], 0, 1; setp.ne.u32 p, r, 0; @p bra L0;
        st.u32 [x], cta; st.release.gpu.u32 [flag], 0;""",
        f"""red.release.gpu.add.u32 [flag], 1; mov.u32 s, %nctaid.x;
        L0: {ACQUIRE} setp.lt.u32 p, r, s; @p bra L0;""",
    ],
    ids=["chain", "lock", "barrier"],
)
def test_steps_grow_with_the_grid_and_runs_do_not(monkeypatch, body):
    monkeypatch.setattr(exploring, "SHUFFLED_STEPS", 0)  # which a small launch would use up
    small, large = (check(body, grid=grid, block=1) for grid in (10, 50))
    assert small.ok and large.ok and large.schedules == small.schedules
    assert large.steps < 6 * small.steps


@pytest.mark.parametrize("start", [0, 4, 16])
@pytest.mark.parametrize(("cell", "races"), [(-1, False), (0, True), (4095, True), (4096, False)])
def test_a_grid_that_stores_one_stretch_races_up_to_its_ends(start, cell, races):
    body = f"""{OWN_CELL} st.u32 [d+{16 + start}], t;
        setp.eq.u32 p, i, 2000; @p ld.u32 v, [x+{16 + start + 4 * cell}];"""
    assert codes(body, grid=32, block=128) == ({"data-race"} if races else set())
