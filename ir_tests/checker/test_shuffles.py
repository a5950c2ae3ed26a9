"""Faults that need several choices at once, among too many threads to try every order."""

from dataclasses import replace

import pytest

from ir_tests.checker.snippets import check, codes
from ir_tests.checker.test_litmus import ACQUIRE, LOAD
from ir_tests.oracle.comparison import compare
from ir_tests.oracle.faults import find_fault
from ir_tests.oracle.generator import generate
from ir_tests.oracle.programs import Atomic, If, Load, Until
from nvsync.checker import exploring

OTHERS = "setp.ne.u32 p, cta, 0; @p bra OTHERS;"
TAKE = "L{0}: atom.{1}.gpu.cas.b32 r, [flag], 0, 1; setp.ne.u32 p, r, 0; @p bra L{0};"
COUNT = "ld.u32 v, [x]; add.u32 v, v, 1; st.u32 [x], v;"
UNLOCK = "st.release.gpu.u32 [flag], 0;"

# Each has a hole, what is right in it, and what is wrong.
CASES = {
    "a busy state taken for ready": (
        f"""{OTHERS} st.release.gpu.u32 [flag], 1; st.u32 [x], 1; st.release.gpu.u32 [flag], 2; ret;
        OTHERS: {ACQUIRE} setp.ge.u32 p, r, HOLE; @p ld.u32 v, [x];""",
        "2",
        "1",
    ),
    "a writer that walks in among readers": (
        f"""{OTHERS} L0: atom.acquire.gpu.cas.b32 r, [flag], 0, -1; setp.HOLE.s32 p, r, 0;
        @p bra L0; {COUNT} {UNLOCK} ret;
        OTHERS: {LOAD} setp.lt.s32 p, r, 0; @p bra OTHERS; add.u32 s, r, 1;
        atom.acquire.gpu.cas.b32 s, [flag], r, s; setp.ne.u32 p, r, s; @p bra OTHERS;
        ld.u32 v, [x]; red.release.gpu.add.s32 [flag], -1;""",
        "ne",
        "lt",
    ),
    "a seqlock that is never odd": (
        f"""{OTHERS} st.relaxed.gpu.u32 [flag], HOLE; membar.gl; st.relaxed.gpu.u32 [x], 1;
        st.relaxed.gpu.u32 [x+4], 1; st.release.gpu.u32 [flag], 2; ret;
        OTHERS: ld.acquire.gpu.u32 s, [flag]; ld.relaxed.gpu.u32 v, [x];
        ld.relaxed.gpu.u32 w, [x+4]; membar.gl;
        {LOAD} and.b32 s, s, -2; setp.ne.u32 p, r, s; @p bra OTHERS;
        setp.ne.u32 p, v, w; @p trap;""",
        "1",
        "0",
    ),
    "a second entry with no acquire": (
        TAKE.format(0, "acquire") + COUNT + UNLOCK + TAKE.format(1, "HOLE") + COUNT + UNLOCK,
        "acquire",
        "relaxed",
    ),
    "an unlock by one who failed to lock": (
        f"""atom.acquire.gpu.cas.b32 r, [flag], 0, 1; setp.ne.u32 p, r, 0; @p bra HOLE; {COUNT}
        GIVE: {UNLOCK}""",
        "END",
        "GIVE",
    ),
    "the last CTA's stale sum": (
        """red.gpu.add.u32 [x], 1; HOLE atom.gpu.add.u32 r, [flag], 1; setp.ne.u32 p, r, 5; @p ret;
        membar.gl; ld.relaxed.gpu.u32 v, [x]; setp.ne.u32 p, v, 6; @p trap;""",
        "membar.gl;",
        "",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_fault_is_found_and_its_mended_form_passes(name):
    body, right, wrong = CASES[name]
    assert check(body.replace("HOLE", right), grid=6, block=1).ok
    assert check(body.replace("HOLE", wrong), grid=6, block=1).verdict == "failed"


# As CUB's look-back keeps a status beside a prefix.
TILE_STATE = f"""{OTHERS} mov.b64 d, 1; mov.b64 e, 7; st.relaxed.gpu.v2.b64 [x], {{d, e}}; ret;
    OTHERS: ld.relaxed.gpu.v2.b64 {{d, e}}, [x]; setp.eq.u64 p, d, 0; @p bra OTHERS;
    setp.ne.u64 p, e, 7; @p trap;"""
NARROW_STATE = f"""{OTHERS} mov.b32 v, 1; mov.b32 w, 7; st.relaxed.gpu.v2.b32 [x], {{v, w}}; ret;
    OTHERS: ld.relaxed.gpu.v2.b32 {{v, w}}, [x]; setp.eq.u32 p, v, 0; @p bra OTHERS;
    setp.ne.u32 p, w, 7; @p trap;"""


@pytest.mark.parametrize("body", [TILE_STATE, NARROW_STATE], ids=["16 bytes", "8 bytes"])
def test_a_fault_behind_a_torn_vector_is_a_warning(body):
    report = check(body, grid=6, block=1)
    (finding,) = report.findings
    assert report.ok and finding.code == "torn-vector"
    instructions = [site.instruction for site in finding.sites]
    assert all(map(str.__contains__, instructions, ["ld.relaxed", "st.relaxed", "trap"]))


def test_a_scalar_is_never_torn():
    body = NARROW_STATE.replace("v2.b32 [x], {v, w}", "b64 [x], 0x700000001")
    body = body.replace("v2.b32 {v, w}, [x];", "b64 d, [x]; mov.b64 {v, w}, d;")
    assert codes(body, grid=6, block=1) == set()


def test_halves_that_are_stored_apart_are_no_torn_vector():
    apart = "st.relaxed.gpu.b64 [x+8], e; st.relaxed.gpu.b64 [x], d;"
    body = TILE_STATE.replace("st.relaxed.gpu.v2.b64 [x], {d, e};", apart)
    assert codes(body, grid=6, block=1) == {"trap"}


def test_a_torn_vector_hides_no_other_fault():
    body, right, wrong = CASES["the last CTA's stale sum"]
    both = TILE_STATE.replace("[x]", "[y]").replace("ret;", "bra SUM;") + "SUM:" + body
    assert codes(both.replace("HOLE", right), grid=6, block=1) == {"torn-vector"}
    assert "trap" in codes(both.replace("HOLE", wrong), grid=6, block=1)


ATOMIC_READS = ["add.u32 v, [AT], 0", "or.b32 v, [AT], w", "cas.b32 v, [AT], 77, 77"]


@pytest.mark.parametrize("read", ATOMIC_READS)
@pytest.mark.parametrize("grid", [6, 40])
@pytest.mark.parametrize("fence", ["", "membar.gl;"])
def test_an_atomic_that_only_reads_can_find_a_stale_sum(read, grid, fence):
    body = f"""mov.u32 w, 0; red.gpu.add.u32 [x], 1; {fence} atom.gpu.add.u32 r, [flag], 1;
        setp.ne.u32 p, r, {grid - 1}; @p ret; {fence} atom.gpu.{read.replace("AT", "x")};
        setp.ne.u32 p, v, {grid}; @p trap;"""
    assert codes(body, grid=grid, block=1) == (set() if fence else {"trap"})


@pytest.mark.parametrize("read", ATOMIC_READS)
@pytest.mark.parametrize("order", ["relaxed", "acq_rel"])
def test_two_ctas_can_miss_each_others_atomic_unless_it_orders(read, order):
    body = f"""mov.u32 w, 0; mov.u64 d, flag; mov.u64 e, y; @second mov.u64 d, y;
        @second mov.u64 e, flag; mad.wide.u32 d, t, 4, d; mad.wide.u32 e, t, 4, e;
        atom.{order}.gpu.exch.b32 r, [d], 1; atom.{order}.gpu.{read.replace("AT", "e")};
        setp.eq.u32 p, v, 0; @p st.u32 [own], cta;"""
    assert check(body, grid=2, block=32).ok == (order == "acq_rel")


def test_a_poll_by_an_atomic_gets_past_its_stale_values():
    body = """red.gpu.add.u32 [flag], 1;
        L0: atom.gpu.add.u32 r, [flag], 0; setp.lt.u32 p, r, 24; @p bra L0;"""
    assert codes(body, grid=8, block=3) == set()


def test_the_tickets_of_a_warp_are_not_contiguous():
    body = """atom.global.add.u32 r, [flag], 1; redux.sync.min.u32 r, r, -1; add.u32 r, r, lane;
        mad.wide.u32 d, r, 4, x; st.global.u32 [d], t;"""
    assert codes(body, block=96) == {"data-race"}


@pytest.mark.parametrize("tests", [1, 2, 3])
def test_every_test_of_an_mbarrier_can_fail(tests):
    test = "mbarrier.try_wait.parity.shared.b64 p, [full], 0; @p bra READ;"
    body = f"""@first mbarrier.init.shared.b64 [full], 1; bar.sync 0;
        @first st.shared.u32 [tile], 1; @first mbarrier.arrive.shared.b64 _, [full]; @leader ret;
        {test * tests} READ: ld.shared.u32 v, [tile];"""
    assert codes(body) == {"data-race"}


def test_lanes_trust_a_shuffle_to_show_them_what_one_of_them_wrote():
    body = f"""@second bra CLEAR; @first atom.relaxed.gpu.or.b32 r, [flag], 1;
        shfl.sync.idx.b32 r, r, 0, 31, -1;
        L0: {ACQUIRE} setp.ne.u32 p, r, 0; @p bra L0; ld.u32 v, [x]; ret;
        CLEAR: @!first ret; {LOAD} setp.eq.u32 p, r, 0; @p bra CLEAR;
        st.u32 [x], 1; {UNLOCK}"""
    assert check(body, grid=2, block=32).ok


def test_the_same_check_makes_the_same_runs():
    body, right, _ = CASES["a seqlock that is never odd"]
    first, second = (check(body.replace("HOLE", right), grid=6, block=1) for _ in range(2))
    assert first.steps == second.steps and first.schedules > 10


def with_atomic_reads(case):
    def rewritten(statement):
        if isinstance(statement, If | Until):
            return replace(statement, body=tuple(map(rewritten, statement.body)))
        match statement:
            case Load((register,), cell, "relaxed" | "acquire" as order, scope):
                return Atomic(register, cell, "add", 0, order, scope)
        return statement

    threads = [replace(x, body=tuple(map(rewritten, x.body))) for x in case.program.threads]
    program = replace(case.program, threads=tuple(threads))
    return replace(case, program=program, fault=find_fault(program))


@pytest.mark.parametrize("variant", [replace, with_atomic_reads], ids=["loads", "atomic reads"])
def test_a_shuffled_run_is_an_execution_that_the_oracle_allows(monkeypatch, variant):
    monkeypatch.setattr(exploring, "_FEW_THREADS", 0)
    monkeypatch.setattr(exploring, "SHUFFLED_STEPS", 600)
    outcomes = [compare(variant(generate(1, index))) for index in range(120)]
    assert not [str(outcome) for outcome in outcomes if outcome.result == "false error"]
