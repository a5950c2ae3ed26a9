"""What a search varies, excuses and reports."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import nvsync
from nvsync.testing import assert_verified
from nvsync_cli.main import main

LAPS = """mov.u32 v, tile; mad.lo.u32 own, t, 4, v; xor.b32 i, t, 32; mad.lo.u32 other, i, 4, v;
mov.u32 i, 0;
L: st.shared.u32 [own], t; bar.sync 0; ld.shared.u32 v, [other];
setp.ne.u32 p, i, 3; @p bar.sync 0;
add.u32 i, i, 1; setp.lt.u32 p, i, size; @p bra L;"""
INDEX = "mad.wide.u32 a, t, 4, from; ld.global.u32 i, [a];"
SCATTER = f"{INDEX} mad.wide.u32 a, i, 4, to; st.global.u32 [a], t;"
RACE = "st.global.u32 [to], t;"
CTA = "mov.u32 i, %ctaid.x;"


def kernel(body):
    return f""".version 8.0\n.target sm_90\n.address_size 64
.extern .shared .align 4 .b8 dynamic[];
.entry k(.param .u64 in, .param .u64 out, .param .u32 n) .reqntid 64 {{
.reg .pred p; .reg .b64 a, from, to; .reg .b32 t, i, v, own, other, size; .shared .b32 tile[64];
ld.param.u64 from, [in]; ld.param.u64 to, [out]; ld.param.u32 size, [n]; mov.u32 t, %tid.x;
{body}
ret; }}
"""


def search(body, **options):
    return nvsync.check(kernel(body), search=True, **{"budget": 24, **options})


def codes(report):
    return report.verdict, *sorted({finding.code for finding in report.findings})


def run(*arguments):
    return CliRunner().invoke(main, [*arguments], catch_exceptions=False)


def test_the_printed_command_repeats_the_failure(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("my k.ptx").write_text(kernel(f"{INDEX} setp.ne.u32 p, i, 77; @p ret; {LAPS}"))
    found = run("check", "my k.ptx", "--search", "--arg", "2=2..9", "--json", "--grid", "1")
    (repeat,) = json.loads(found.stdout)["search"]["repeats"]
    assert found.exit_code == 1
    assert repeat["command"].startswith("nvsync check 'my k.ptx' --grid 1 --arg 'in=int32:")
    assert repeat["command"].endswith("--arg n=5")
    again = run(*shlex.split(repeat["command"])[1:], "--json")
    assert json.loads(again.stdout)["findings"] == json.loads(found.stdout)["findings"]


def test_what_is_given_stays():
    assert search(LAPS, args={"n": 4}).search.launches == 1
    assert search(LAPS, args={"n": 4}).ok
    report = assert_verified(kernel(LAPS), search=True, args={"n": range(1, 5)})
    assert "Searched 4 launches over n 1..4 (4 values); 0 dropped" in str(report)
    assert "not proved" in report.coverage and not report.every_schedule
    assert search(LAPS, args={"n": "16..4096/16"}).search.repeats[0].options["args"] == {"n": 16}


def test_the_search_is_the_same_at_any_jobs():
    for body in (LAPS, SCATTER):
        assert search(body, jobs=3).to_dict() == search(body).to_dict()


def test_a_pass_lists_what_never_ran():
    report = search(f"setp.gt.u32 p, size, 9;\n@p {RACE}", args={"n": "0..9"})
    assert [site.role for site in report.never_ran] == ["store"]


OUT = "mad.wide.u32 a, i, 4, to;"
COUNT = "mov.u32 v, tile; mad.lo.u32 v, i, 4, v; red.shared.add.u32 [v], 1;"
FLAG = """setp.eq.u32 p, t, 32; @p st.relaxed.gpu.u32 [to], 1; setp.ne.u32 p, t, 0; @p ret;
ld.relaxed.gpu.u32 v, [to];"""
STORE = "st.global.u32 [a], t;"
UPDATE = "ld.global.u32 v, [a]; add.u32 v, v, 1; st.global.u32 [a], v;"
WAIT = "W: ld.acquire.gpu.u32 v, [from]; setp.ne.u32 p, v, 0; @p bra W;"
LOOK_UP = "mad.wide.s32 a, i, 4, to; ld.global.u32 i, [a];"
SLOT = "mov.u32 v, tile; mad.lo.u32 v, i, 4, v; st.shared.u32 [v], t;"
CASES = {
    "scatter": (SCATTER, "verified equal-indices"),
    "scatter through a table": (f"{INDEX} {LOOK_UP} {SLOT}", "verified equal-indices"),
    "overlapping rows": (f"{INDEX} add.u32 i, i, t; {OUT} {STORE}", "verified equal-indices"),
    "too few bins": (f"{INDEX} and.b32 i, i, 7; {OUT} {STORE}", "failed data-race"),
    "stride": (f"{CTA} mad.lo.u32 i, i, size, t; {OUT} st.global.u32 [a], t;", "verified"),
    "surplus CTA": (
        f"{CTA} and.b32 i, i, 1; mad.lo.u32 i, i, 64, t; {OUT} {UPDATE}",
        "verified repeated-cta",
    ),
    "distinct CTAs": (f"{CTA} mad.wide.u32 a, t, 4, to; st.global.u32 [a], i;", "failed data-race"),
    "assertion": (f"setp.gt.u32 p, size, 4; @p trap; {LAPS}", "verified"),
    "assertion after a wait": (f"{WAIT} setp.gt.u32 p, size, 4; @p trap;", "verified"),
    "wild index": (f"{INDEX} {COUNT}", "verified"),
    "static overrun": (f"rem.u32 i, size, 65; {COUNT}", "failed out-of-bounds"),
    "only a trap": ("trap;", "undecided all-dropped"),
    "trap if early": (f"{FLAG} setp.eq.u32 p, v, 0; @p trap;", "failed trap"),
    "trap if late": (f"{FLAG} setp.eq.u32 p, v, 1; @p trap;", "failed trap"),
    "capacity": ("atom.global.add.u32 v, [to], 1; setp.ge.u32 p, v, size; @p trap;", "verified"),
}


@pytest.mark.parametrize(("body", "expected"), CASES.values(), ids=CASES)
def test_only_faults_are_errors(body, expected):
    assert " ".join(codes(search(body))) == expected


def test_an_index_into_a_given_table_may_be_equal_to_another():
    report = search(f"{INDEX} {LOOK_UP} {SLOT}", args={"out": np.arange(64, dtype=np.int32)})
    assert codes(report) == ("verified", "equal-indices")


@pytest.mark.parametrize("less_one", ["add.s32 i, i, -1; {} [a];", "{} [a + -4];"])
def test_indices_may_count_from_one(less_one):
    load = less_one.format("mad.wide.s32 a, i, 4, to; ld.global.u32 v,")
    report = search(f"{INDEX} {load}", args={"out": np.zeros(64, np.int32)}, budget=2)
    assert report.ok and not report.search.dropped


FIND = "mov.u32 i, 0; L: mad.wide.u32 a, i, 4, from; ld.global.u32 v, [a]; setp.ne.u32 p, v, 77;"
HOP = "mov.u32 v, t; L: mov.u32 i, v; mad.wide.s32 a, i, 4, from; ld.global.u32 v, [a];"


@pytest.mark.parametrize("goes_on", ["ne.s32 p, v, -1", "ge.s32 p, v, 0", "ne.s32 p, v, i"])
def test_links_lead_to_an_end(goes_on):
    walk = f"{HOP} setp.{goes_on}; @p bra L;"
    report = search(f"{walk} mad.wide.u32 a, t, 4, to; st.global.u32 [a], i;")
    assert report.ok and report.search.launches > 2
    assert not (report.search.dropped or report.search.undecided)
    in_place = search(f"{walk} mad.wide.u32 a, t, 4, from; st.global.u32 [a], v;", budget=2)
    assert codes(in_place) == ("failed", "data-race")


def test_the_first_launch_is_given_up_if_invented_data_makes_it_endless():
    report = search(f"{FIND} add.u32 i, i, 1; and.b32 i, i, 7; @p bra L;", budget=2)
    assert report.ok and report.search.undecided == 1 and report.steps < 100_000


def test_a_launch_full_of_races_is_cut_short():
    laps = """mov.u32 own, t; L: mad.wide.u32 a, own, 4, from; ld.global.u32 i, [a];"""
    body = f"{laps} {OUT} {UPDATE} add.u32 own, own, 64; setp.lt.u32 p, own, 8192; @p bra L;"
    report = search(body, budget=2, ignore="equal-indices")
    assert (report.ok, report.ignored_count, report.search.undecided) == (True, 1, 1)


def test_a_grid_barrier_needs_no_more_than_the_resident_ctas():
    body = """mov.u32 i, %ctaid.y; mov.u32 v, %nctaid.x; mov.u32 own, %ctaid.x;
    mad.lo.u32 i, i, v, own; mov.u32 other, %nctaid.y; mul.lo.u32 other, other, v;
    setp.ne.u32 p, t, 0; @p ret; mad.wide.u32 a, i, 4, to; st.global.u32 [a], t;
    red.release.gpu.add.u32 [from], 1;
    W: ld.acquire.gpu.u32 v, [from]; setp.lt.u32 p, v, other; @p bra W;"""
    report = search(body, resident=2, cooperative=True)
    assert report.ok and report.search.dropped == 1
    assert codes(search(body, resident=2, grid=(2, 2))) == ("failed", "deadlock")


def test_a_warning_has_its_launch():
    (repeat,) = search(SCATTER).search.repeats
    assert repeat.code == "equal-indices"
    assert codes(nvsync.check(kernel(SCATTER), **repeat.options)) == ("failed", "data-race")


def test_described_data_is_no_precondition():
    assert codes(search(SCATTER, args=["permutation"])) == ("verified",)
    assert codes(search(SCATTER, args=["random:0..63"])) == ("failed", "data-race")


def test_a_given_buffer_bounds_what_is_invented():
    body = "mad.wide.u32 a, size, 4, from; ld.global.u32 v, [a];"
    report = search(body, args=[np.zeros(4, np.int32)])
    assert report.ok and report.search.dropped
    assert codes(search(body, args=[np.zeros(4, np.int32), None, "0..4"])) == (
        "failed",
        "out-of-bounds",
    )


def test_a_count_follows_the_grid():
    body = f"""{CTA} mad.lo.u32 own, i, 64, t; mad.wide.u32 a, own, 4, to; st.global.u32 [a], t;
    bar.sync 0; setp.eq.u32 p, t, 0; @p red.release.gpu.add.u32 [from], 1; @!p ret;
    W: ld.acquire.gpu.u32 v, [from]; setp.lt.u32 p, v, size; @p bra W; ld.global.u32 v, [to];"""
    assert codes(search(body, budget=12)) == ("verified",)


def test_dynamic_shared_memory_is_inferred():
    report = search(LAPS.replace("tile", "dynamic"))
    assert report.search.repeats[0].options == {"shared": 256, "args": {"n": 5}}


def test_findings_can_be_ignored():
    report = search(LAPS, ignore="data-race")
    assert (report.verdict, report.ignored_count) == ("verified", 1)
    assert codes(search(SCATTER, ignore="equal-indices")) == ("verified",)


def test_the_timeout_ends_a_search():
    body = LAPS.replace("@p bar", "bar")
    assert codes(search(body, budget=10**6, timeout=0.3, args={"n": "1..4000"})) == (
        "undecided",
        "time-limit",
    )


def test_descriptions_need_no_search():
    rises = f"{INDEX} ld.global.u32 v, [a + 4]; setp.lt.u32 p, v, i; @p trap;"
    bounded = f"{INDEX} sub.u32 i, i, 5; setp.gt.u32 p, i, 58; @p trap;"
    within = f"{INDEX} setp.gt.u32 p, i, 63; @p trap; {SCATTER}"
    for body, good, bad in [
        (rises, "sorted:0..999", "random:0..999"),
        (bounded, "random:5..63", "random"),
        (within, "permutation", "sorted:0..63"),
        (bounded, "int32:5,63,9*62", "int32:5,63,9*61"),
    ]:
        assert [nvsync.check(kernel(body), args=[data]).ok for data in (good, bad)] == [True, False]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"args": {"n": "4..8"}}, "only a search"),
        ({"args": {"n": "8..4"}, "search": True}, "empty"),
        ({"args": {"n": "0..8/0"}, "search": True}, "step"),
        ({"args": {"n": f"0..{1 << 40}"}, "search": True}, "cannot hold"),
        ({"args": {"n": "random"}}, "no pointer"),
        ({"args": {"in": "0..4"}, "search": True}, "is a pointer"),
        ({"args": {"in": "random:0.5..2"}}, "cannot hold"),
        ({"args": {"in": "int8:300"}}, "cannot hold"),
        ({"args": {"in": "int8:1*99999999999"}}, "at most"),
        ({"args": {"in": "shuffled"}}, "no value"),
        ({"args": {"in+8": 1}}, "no struct"),
        ({"budget": 3}, "for a search"),
        ({"jobs": 0, "search": True}, "jobs"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(nvsync.InputError, match=message):
        nvsync.check(kernel(SCATTER), **options)


def test_a_table_of_pointers_and_the_names_of_its_buffers():
    body = "ld.global.u64 a, [from + 8]; mad.wide.u32 a, t, 4, a; st.global.u32 [a], t;"
    rows = [np.zeros(64, np.int32), np.zeros(63, np.int32)]
    assert "outside in[1]" in nvsync.check(kernel(body), args=[rows]).errors[0].message
    assert nvsync.check(kernel(body), args=[rows[::-1]]).ok


def test_a_pass_names_what_dropped_a_launch():
    body = "setp.eq.u32 p, size, 3;\n@p trap;"
    line = kernel(body).split("\n").index("@p trap;") + 1
    report = search(body, args={"n": range(1, 5)})
    assert report.ok and report.search.causes == {"dropped": f"trap at <text>:{line}"}
    assert f"First dropped: trap at <text>:{line}." in str(report)


def test_random_bytes_reach_255():
    body = """mov.u32 i, 0; L: mad.lo.u32 own, i, 64, t; mad.wide.u32 a, own, 1, from;
        ld.global.u8 v, [a]; setp.eq.u32 p, v, 255; @p trap;
        add.u32 i, i, 1; setp.lt.u32 p, i, 64; @p bra L;"""
    assert codes(nvsync.check(kernel(body), args={"in": "random"})) == ("failed", "trap")
