"""What `check` accepts, what it says that it covers, and how its findings read."""

import json

import numpy as np
import pytest
from llvmlite import ir

import nvsync
from ir_tests.checker.snippets import check, codes, is_proved, kernel
from ir_tests.checker.test_barriers import READ_WARP, WRITE, ring
from nvsync.simulator.program import plain_name

COUNT = {"parameters": ", .param .u32 n"}
N = "ld.param.u32 r, [n];"
BRANCH = "setp.eq.u32 p, r, 0; @p bra END; st.u32 [own], t;"


@pytest.mark.parametrize(
    "body",
    [
        N + BRANCH,
        N + "mad.wide.u32 d, r, 4, x; ld.u32 v, [d];",
        N + "bar.sync r;",
        N + "bar.warp.sync r;",
        N + "st.shared.u32 [slot], r; bar.sync 0; ld.shared.u32 r, [tile];" + BRANCH,
        N + "red.add.u32 [y], r; bar.sync 0; ld.u32 r, [y];" + BRANCH,
        N + "selp.u32 r, r, 0, first; shfl.sync.idx.b32 r, r, 0, 31, -1; @first ret;" + BRANCH,
        N + "setp.eq.u32 q, r, 0; mov.u32 r, 0; @q mov.u32 r, 1;" + BRANCH,
        N + "setp.eq.u32 q, r, 0; bar.red.popc.u32 r, 0, q;" + BRANCH,
        N + "selp.u32 r, r, 0, first; @leader st.u32 [x], r;",
        "ld.shared.u32 r, [slot];" + BRANCH,
        "vabsdiff.u32.u32.u32 r, t, 3;" + BRANCH,
        "mov.u32 r, %pm0;" + BRANCH,
        "multimem.st.relaxed.gpu.b32 [own], t;",
    ],
)
def test_what_is_unknown_or_skipped_never_passes(body):
    report = check(body, **COUNT)
    assert report.verdict == "undecided"
    assert not report.every_schedule
    assert report.findings[0].location.line == 13


@pytest.mark.parametrize(
    "body",
    [
        N + "st.u32 [own], r;",
        N + "selp.u32 r, r, 0, first; @first ret;" + BRANCH,
        N + "@!first mov.u32 r, 1; shfl.sync.idx.b32 r, r, 1, 31, -1;" + BRANCH,
        N + "st.shared.u32 [slot], r; st.shared.u32 [slot], t; ld.shared.u32 r, [slot];" + BRANCH,
        "setp.gt.u32 p, t, 64; @p multimem.st.relaxed.gpu.b32 [own], t; @p trap;",
    ],
)
def test_values_are_unknown_lane_by_lane_and_harmless_as_data(body):
    assert is_proved(body, **COUNT)


@pytest.mark.parametrize(
    "body",
    [
        "st.glboal.u32 [own], t;",
        "fence.proxy.fabric::generic.release.sys;",
        "movmatrix.sync.aligned.m8n8.trans.later.b16 r, t;",
        "mma.sync.aligned.m8n8k16.row.col.later.s32.s8.s8.s32 {r, s}, {t}, {t}, {t, t};",
        "wmma.store.d.sync.aligned.row.m8n8k32.later.s32 [x], {t, t};",
        "tensormap.replace.tile.rank.later.b1024.b32 [x], 1;",
        "@leader wgmma.commit_group.later.sync.aligned;",
    ],
)
def test_a_modifier_that_is_not_modelled_is_not_passed_over(body):
    assert [f.code for f in nvsync.check(kernel(body), block=64).findings] == ["unmodelled"]


STACK = ".local .u32 stack[2];"


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        ("", {"unknown-value"}),
        ("@first mov.u32 r, 1;", {"unknown-value"}),
        ("@first mov.u32 r, 1; @!first mov.u32 r, 0;", set()),
        (f"{STACK} st.local.u32 [stack], t; ld.local.u32 r, [stack+4];", {"unknown-value"}),
        (f"{STACK} st.local.u32 [stack], t; ld.local.u32 r, [stack];", set()),
    ],
)
def test_what_nothing_has_written_is_unknown(start, expected):
    assert codes(f"{start} {BRANCH}") == expected


@pytest.mark.parametrize(
    ("logic", "expected"),
    [
        ("and.pred p, p, first;", set()),
        ("or.pred p, !first, p;", set()),
        ("or.pred p, p, first;", {"unknown-value"}),
        ("and.pred p, p, !first;", {"unknown-value"}),
    ],
)
def test_a_known_predicate_can_settle_an_unknown_one(logic, expected):
    body = f"@first mov.u32 r, 1; setp.eq.u32 p, r, 0; {logic} @p bra END; st.u32 [own], t;"
    assert codes(body) == expected


def test_a_race_outranks_what_is_undecided():
    report = check(WRITE + READ_WARP + N + BRANCH, **COUNT)
    assert [f.severity for f in report.findings] == ["error", "undecided"]
    assert report.exit_code() == 1


def test_limits_are_undecided():
    endless = "mov.u64 d, 0; L0: add.u64 d, d, 1; setp.ne.u64 p, d, 0; @p bra L0;"
    report = check(endless, max_steps=10_000)
    assert ([f.code for f in report.findings], report.exit_code()) == (["step-limit"], 3)
    assert "[step-limit]" in str(check("", grid=2**31 - 1, max_steps=1000))
    assert is_proved("", max_steps=1)
    assert codes("st.u32 [own+1000000000], t;") == {"memory-limit"}
    recursion = kernel("call f, ();", outside=".func f() { call f, (); }")
    assert [f.code for f in nvsync.check(recursion, block=1).findings] == ["memory-limit"]


def test_arguments_by_position_index_or_name():
    body = f"{N} ld.u32 v, [y]; setp.eq.u32 p, r, v; {WRITE} @p bar.sync 0; {READ_WARP}"
    given = np.array([5], np.uint32)
    assert is_proved(body, args=[None, given, None, 5], **COUNT)
    assert is_proved(body, args={"py": given.tobytes(), 3: np.uint32(5)}, **COUNT)
    assert codes(body, args={"n": 5}, **COUNT) == {"data-race"}


def test_arguments_by_their_names_in_the_ir():
    function = nvsync.kernel(ir.Module(), "k", {"threads": ir.IntType(32)}, block=64)
    b = ir.IRBuilder(function.append_basic_block())
    nvsync.barrier.sync(b, 1, count=function.args[0])
    b.ret_void()
    assert nvsync.check(b.module, args={"threads": 64}).ok
    assert not nvsync.check(b.module, args={"k_param_0": 96}).ok


def test_histories_survive_as_the_used_part_of_a_buffer_widens():
    body = "st.u32 [own+500000], t; st.u8 [own], t; st.u32 [own+3000000], t; ld.u32 v, [own+{}];"
    assert is_proved(body.format(500000))
    assert codes(body.format(500004)) == {"data-race"}


def test_arrays_are_never_changed_and_aliases_race():
    data = np.zeros(65, np.uint32)
    body = "st.u32 [own], 1; mad.wide.u32 d, t, 4, y; ld.u32 v, [d];"
    assert is_proved(body, args=[data, data])
    assert codes(body, args=[data, data[1:]]) == {"data-race"}
    assert not data.any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"args": {4: 1}}, "has 4 parameters, and none is 4"),
        ({"args": {"m": 1}}, "none is 'm'"),
        ({"args": {"n": 1, 3: 2}}, "given twice"),
        ({"args": {3: 0.5}}, "parameter 3 of k takes an integer"),
        ({"args": {3: np.zeros(4)}}, "parameter 3 of k takes an integer"),
        ({"args": {0: np.array([None])}}, "array of numbers"),
        ({"args": np.zeros(4)}, "must be a list or a dict"),
        ({"shared": 1 << 20}, "shared must be an integer from 0"),
        ({"resident": 1, "cluster": 2}, "resident must be an integer of at least 2"),
        ({"schedules": 0}, "schedules must be"),
        ({"max_steps": 1.5}, "max_steps must be"),
        ({"arch": "sm_91"}, "sm_91"),
        ({"kernel": "other"}, "no kernel 'other'"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises((nvsync.InputError, nvsync.TargetError), match=message):
        nvsync.check(kernel("", **COUNT), block=64, **options)


@pytest.mark.parametrize(
    "body", ["ld.u32 v;", "st.u32 [x], {r, s, v};", "mov.b32 {r, s, v}, t;", "bra.uni;"]
)
def test_ptx_that_no_assembler_would_take_gets_its_line(body):
    with pytest.raises(nvsync.InputError, match="<text>:13"):
        nvsync.check(kernel(body), block=64)


def test_a_finding_reads_like_a_compiler_s():
    report = nvsync.check(kernel(f"{WRITE}\n{READ_WARP}"), grid=3, block=64)
    assert str(report).splitlines()[:4] == [
        "<text>:14: error: a read of tile+128 of CTA 0 races with a write [data-race]",
        "  <text>:14: threads 0-63 of CTAs 0-2: reading",
        f"    | {READ_WARP}",
        "    | ld.shared.u32 v, [s];",
    ]
    stored = json.loads(json.dumps(report.to_dict()))
    assert (stored["version"], stored["verdict"], stored["grid"]) == (1, "failed", [3, 1, 1])
    assert stored["findings"][0]["sites"][1]["threads"] == [
        {"ctas": [[0, 2]], "threads": [[0, 63]]}
    ]


def test_a_builder_s_kernel_is_blamed_at_its_python_line():
    function = nvsync.kernel(ir.Module(), "k", {}, block=64)
    b = ir.IRBuilder(function.append_basic_block())
    nvsync.record_lines(b)
    with b.if_then(b.icmp_unsigned("<", nvsync.sreg.tid(b), ir.IntType(32)(32))):
        nvsync.barrier.sync(b, 1, count=64)
    b.ret_void()
    site = nvsync.check(b.module).findings[0].sites[0]
    assert (site.location.file, site.source) == (__file__, "nvsync.barrier.sync(b, 1, count=64)")


def test_an_inlined_header_is_blamed_at_its_caller():
    outside = '.file 1 "user.cu"\n.file 2 "/cuda/include/barrier"\n'
    body = ".loc 1 7 3\n.loc 2 99 1, function_name name, inlined_at 1 7 3\ntrap;"
    text = kernel(body, outside=outside) + ".section .debug_str { name: .b8 0 }"
    assert str(nvsync.check(text, block=1).findings[0].location) == "user.cu:7:3"


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("_ZZ14barrier_rotateE5slots", "slots"),
        ("_ZZ1kILi128EEvPiE4buf2_0", "buf2"),
        ("tile_$_0", "tile"),
        ("_Z", "_Z"),
    ],
)
def test_variables_have_their_source_names(symbol, name):
    assert plain_name(symbol) == name


def test_the_coverage_says_which_schedules():
    assert (
        check(ring(), grid=2).coverage
        == "This holds for grid 2, block 64 and these inputs, under every schedule."
    )
    report = check("atom.add.u32 r, [y], 1; st.u32 [own], r;", schedules=3)
    assert "under 3 explored schedules: <ptx>:13" in report.coverage


def test_the_timeline_leaves_a_wait_open_that_never_ends():
    events = check("bar.sync 0; @leader bar.sync 1, 64;", timeline=True).timeline
    assert [(e.kind, e.object, e.warps, e.end is None) for e in events] == [
        ("sync", "barrier 0", (0, 1), False),
        ("sync", "barrier 1", (0,), True),
        ("exit", "", (1,), False),
    ]


def test_a_warp_meets_again_after_a_long_loop_or_a_spin():
    body = """mov.u32 w, 0; AGAIN: @second bra SEND; @!first bra MEET;
        mov.u32 i, 0; L0: add.u32 i, i, 1; setp.lt.u32 p, i, 1500; @p bra L0;
        L1: ld.acquire.gpu.u32 r, [flag]; setp.eq.u32 p, r, 0; @p bra L1;
        MEET: st.u32 [x], w; add.u32 w, w, 1; setp.lt.u32 p, w, 2; @p bra AGAIN; ret;
        SEND: @first st.release.gpu.u32 [flag], 1;"""
    assert codes(body, grid=2, block=32, schedules=3) == set()


def test_a_grid_barrier_over_many_ctas():
    body = """mad.wide.u32 d, cta, 4, x; st.u32 [d], cta; red.release.gpu.add.u32 [flag], 1;
        L0: ld.acquire.gpu.u32 r, [flag]; setp.lt.u32 p, r, {}; @p bra L0;
        sub.u32 r, 299, cta; mad.wide.u32 d, r, 4, x; ld.u32 v, [d];"""
    launch = {"grid": 300, "block": 1, "schedules": 3}
    assert codes(body.format(300), **launch) == set()
    assert codes(body.format(299), **launch) == {"data-race"}
    assert codes(body.format(300), resident=299, **launch) == {"deadlock"}
