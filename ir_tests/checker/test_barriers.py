"""Named barriers, warps, mbarriers and clusters: each fault beside its correct twin."""

import pytest

from ir_tests.checker.snippets import check, codes, is_proved

WRITE = "st.shared.u32 [slot], t;"
READ_WARP = "xor.b32 s, slot, 128; ld.shared.u32 v, [s];"
READ_LANE = "xor.b32 s, slot, 4; ld.shared.u32 v, [s];"
LOW = "setp.lt.u32 p, lane, 16;"
CLUSTER = "barrier.cluster.arrive; barrier.cluster.wait;"
RELAXED_CLUSTER = "barrier.cluster.arrive.relaxed; barrier.cluster.wait;"
ARRIVE = "mbarrier.arrive.shared.b64 _, [full];"
PEER = """xor.b32 r, cta, 1; mapa.shared::cluster.u32 s, slot, r; mov.u32 w, full;
    mapa.shared::cluster.u32 w, w, r;"""


def init(full, empty=1, then="bar.sync 0;"):
    return f"""@first mbarrier.init.shared.b64 [full], {full};
        @first mbarrier.init.shared.b64 [empty], {empty}; {then}"""


def ring(
    *,
    full=32,
    empty=32,
    producer="xor.b32 r, r, 1;",
    consumer="",
    release="mbarrier.arrive.shared.b64 _, [empty];",
):
    """Four rounds through one stage, from warp 0 to warp 1."""
    return f"""{init(full, empty)} mov.u32 i, 0;
        ROUND: and.b32 r, i, 1; @!leader bra CONSUME;
        {producer} WAIT empty, r; {WRITE} {ARRIVE} bra NEXT;
        CONSUME: {consumer} WAIT full, r; {READ_WARP} {release}
        NEXT: add.u32 i, i, 1; setp.lt.u32 p, i, 4; @p bra ROUND;"""


ONE_RELEASES = "setp.eq.u32 q, lane, 0; @q mbarrier.arrive.shared.b64 _, [empty];"
CORRECT = {
    "barrier": f"{WRITE} bar.sync 0; {READ_WARP}",
    "warps at two instructions": f"""{WRITE} @leader bar.sync 0; @!leader bar.sync 0, 64;
        {READ_WARP}""",
    "lanes at two unaligned ones": f"""{WRITE} {LOW} @p barrier.sync 0; @!p barrier.sync 0;
        {READ_WARP}""",
    "arrive": f"""@leader {WRITE} @leader bar.arrive 1, 64; @leader bra END; bar.sync 1, 64;
        {READ_WARP}""",
    "a whole warp exits": f"@!leader bra END; {WRITE} bar.sync 0; {READ_LANE}",
    "warp barrier": f"{WRITE} bar.warp.sync -1; {READ_LANE}",
    "warp barrier in both arms": f"""{WRITE} {LOW} @p bar.warp.sync -1; @!p bar.warp.sync -1;
        {READ_LANE}""",
    "half warps": f"{WRITE} {LOW} selp.b32 r, 0xffff, 0xffff0000, p; bar.warp.sync r; {READ_LANE}",
    "masked shuffle": f"{LOW} @p shfl.sync.bfly.b32 v, t, 1, 31, 0xffff; st.u32 [own], v;",
    "one value in one instruction": """mad.wide.u32 d, warp, 4, x; st.u32 [d], warp;
        ld.u32 v, [d]; bar.warp.sync -1; st.u32 [d], 5;""",
    "uneven loops meet again": """mov.u32 i, 0; L0: add.u32 i, i, 1; setp.lt.u32 p, i, lane;
        @p bra L0;
        mad.wide.u32 d, warp, 4, x; st.u32 [d], 1; bar.sync 0;""",
    "mbarrier": f"{init(64)} {WRITE} {ARRIVE} WAIT full, 0; {READ_WARP}",
    "token": f"""{init(64)} {WRITE} mbarrier.arrive.shared.b64 d, [full];
        L0: mbarrier.test_wait.shared.b64 p, [full], d; @p bra L1; nanosleep.u32 9; bra L0;
        L1: {READ_WARP}""",
    "relaxed with fences": f"""{init(64)} {WRITE} fence.acq_rel.cta;
        mbarrier.arrive.relaxed.cta.shared.b64 _, [full];
        WAIT.relaxed.cta full, 0; fence.acq_rel.cta; {READ_WARP}""",
    "a lane lags by a lap": f"""{init(1)} mov.u32 i, 0; L0: bar.sync 0; and.b32 r, i, 1;
        setp.eq.u32 q, t, 32; @q {ARRIVE} @!first bra L1; WAIT full, r;
        L1: add.u32 i, i, 1; setp.lt.u32 p, i, 3; @p bra L0;""",
    "a halo before the pointer": "ld.u32 v, [own+-256]; bar.sync 0; st.u32 [own+-4], v;",
    "ring": ring(),
    "one lane releases": ring(empty=1, release="bar.warp.sync -1;" + ONE_RELEASES),
    "drop": f"""{init(64)} @leader mbarrier.arrive_drop.shared.b64 _, [full]; @leader bra END;
        {ARRIVE} WAIT full, 0; bar.warp.sync -1; {ARRIVE} WAIT full, 1;""",
    "init again": f"""{init(64)} {ARRIVE} WAIT full, 0; bar.sync 0;
        @first mbarrier.inval.shared.b64 [full]; @first mbarrier.inval.shared.b64 [empty];
        {init(64)} {ARRIVE}""",
}
FAULTY = {
    "no barrier": (WRITE + READ_WARP, "data-race"),
    "lanes are not in step": (WRITE + READ_LANE, "data-race"),
    "a shuffle of other lanes": (
        f"""{WRITE} {LOW} selp.b32 r, 0xffff, 0xffff0000, p; shfl.sync.bfly.b32 v, t, 1, 31, r;
        xor.b32 s, slot, 64; ld.shared.u32 v, [s];""",
        "data-race",
    ),
    "write after read": (f"{WRITE} bar.sync 0; {READ_WARP} {WRITE}", "data-race"),
    "arrive does not acquire": (
        f"{WRITE} @leader bar.arrive 1, 64; @!leader bar.sync 1, 64; {READ_WARP}",
        "data-race",
    ),
    "an exit releases nothing": (f"{WRITE} @!leader bra END; bar.sync 0; {READ_WARP}", "data-race"),
    "two values from two warps": ("st.u32 [x], warp;", "data-race"),
    "two values from one warp": ("@leader st.u32 [x], t;", "data-race"),
    "one value in two instructions": (
        "@first st.u32 [x], 1; setp.eq.u32 p, t, 1; @p st.u32 [x], 1;",
        "data-race",
    ),
    "two values on two laps": (
        """mov.u32 i, 0; L0: setp.eq.u32 p, t, i; @p st.u32 [x], i; add.u32 i, i, 1;
        setp.lt.u32 p, i, 2; @p bra L0;""",
        "data-race",
    ),
    "read-only cache": ("st.u32 [own], t; bar.sync 0; ld.global.nc.u32 v, [own];", "data-race"),
    "count too high": ("bar.sync 1, 96;", "deadlock"),
    "counted warp exits": ("@leader bar.sync 1, 64;", "deadlock"),
    "crossed ids": ("bar.sync warp;", "deadlock"),
    "counts disagree": ("@leader bar.sync 1, 64; @!leader bar.sync 1, 96;", "count-mismatch"),
    "sync meets red": (
        "@leader bar.sync 1; @!leader bar.red.or.pred p, 1, first;",
        "count-mismatch",
    ),
    "count too low": ("bar.sync 1, 32;", "barrier-overrun"),
    "arrives twice": (
        """@leader bar.arrive 1, 64; @leader bar.arrive 1, 64; @!leader bar.sync 1, 64;
        @!leader bar.sync 1, 64;""",
        "barrier-overrun",
    ),
    "id 16": ("add.u32 r, cta, 16; bar.sync r;", "bad-operand"),
    "count 33": ("add.u32 r, cta, 33; bar.sync 1, r;", "bad-operand"),
    "both arms": (f"{LOW} @p bar.sync 0; @!p bar.sync 0;", "divergent"),
    "skipped": (f"{LOW} @p bar.sync 0; st.u32 [own], t;", "divergent"),
    "on different laps": (
        """mov.u32 i, 0; L0: xor.b32 r, i, t; and.b32 r, r, 1; setp.eq.u32 p, r, 0; @p bar.sync 0;
        add.u32 i, i, 1; setp.lt.u32 p, i, 2; @p bra L0;""",
        "divergent",
    ),
    "id by lane": ("and.b32 r, t, 1; bar.sync r;", "divergent"),
    "mask leaves the lane out": ("bar.warp.sync 0xffff;", "wrong-mask"),
    "mask names absent lanes": (
        f"{LOW} @p shfl.sync.bfly.b32 v, t, 1, 31, -1; st.u32 [own], v;",
        "wrong-mask",
    ),
    "masks differ": (
        f"{LOW} selp.b32 r, -1, 0xffffff00, p; vote.sync.any.pred q, p, r;",
        "wrong-mask",
    ),
    "init is not visible": (f"{init(64, then='')} {ARRIVE}", "mbarrier-uninitialized"),
    "no init": (ARRIVE, "mbarrier-uninitialized"),
    "after inval": (
        f"{init(1)} @!first bra END; mbarrier.inval.shared.b64 [full]; {ARRIVE}",
        "mbarrier-uninitialized",
    ),
    "overwritten": (
        f"{init(64)} @first st.shared.u32 [full], 0; bar.sync 0; {ARRIVE}",
        "mbarrier-uninitialized",
    ),
    "early inval": (
        f"{init(64)} {ARRIVE} WAIT full, 0; @first mbarrier.inval.shared.b64 [full];",
        "mbarrier-in-use",
    ),
    "overwritten too early": (
        f"{init(64)} {ARRIVE} WAIT full, 0; @first st.shared.u32 [full], 0;",
        "mbarrier-in-use",
    ),
    "another's token": (
        f"""{init(64, 64)} mbarrier.arrive.shared.b64 d, [empty];
        mbarrier.test_wait.shared.b64 p, [full], d;""",
        "bad-operand",
    ),
    "arrival with no count": ("bar.arrive 1, cta;", "bad-operand"),
    "atomic on the stack": (
        ".local .u32 a; cvta.local.u64 d, a; red.add.u32 [d], 1;",
        "wrong-space",
    ),
    "count 0": (init("cta"), "bad-operand"),
    "too many at once": (
        f"{init(1)} @first mbarrier.arrive.shared.b64 _, [full], 2;",
        "count-mismatch",
    ),
    "relaxed arrival": (
        f"""{init(64)} {WRITE} mbarrier.arrive.relaxed.cta.shared.b64 _, [full]; WAIT full, 0;
        {READ_WARP}""",
        "weak-ordering",
    ),
    "relaxed wait": (
        f"{init(64)} {WRITE} {ARRIVE} WAIT.relaxed.cta full, 0; {READ_WARP}",
        "weak-ordering",
    ),
    "ring: count too high": (ring(full=33), "deadlock"),
    "ring: first wait blocks": (ring(producer=""), "deadlock"),
    "ring: count too low": (ring(empty=16), "barrier-overrun"),
    "ring: consumer's parity": (ring(consumer="xor.b32 r, r, 1;"), "deadlock"),
    "ring: no warp barrier": (ring(empty=1, release=ONE_RELEASES), "data-race"),
    "out of bounds": ("st.shared.u32 [slot+772], t;", "out-of-bounds"),
    "below": ("st.shared.u32 [slot+-4], t;", "out-of-bounds"),
    "misaligned": ("ld.shared.u64 d, [slot];", "misaligned"),
    "shared as generic": ("cvt.u64.u32 d, slot; st.u32 [d], t;", "wrong-space"),
    "generic cut to 32 bits": (
        "cvta.shared.u64 d, tile; cvt.u32.u64 r, d; ld.shared.u32 v, [r];",
        "wrong-space",
    ),
}
REMOTE_READ = f"{PEER} ld.shared::cluster.u32 v, [s];"


def mailbox(
    arrive=".release.cluster",
    wait=".acquire.cluster",
    start="fence.mbarrier_init.release.cluster;" + RELAXED_CLUSTER,
):
    return f"""{init(64, then=start)} {PEER} st.shared::cluster.u32 [s], t;
        mbarrier.arrive{arrive}.shared::cluster.b64 _, [w]; WAIT{wait} full, 0; {READ_WARP}"""


CLUSTERS = {
    "exchange": (WRITE + CLUSTER + REMOTE_READ + RELAXED_CLUSTER, set()),
    "mailbox": (mailbox(), set()),
    "relaxed": (WRITE + RELAXED_CLUSTER + REMOTE_READ + CLUSTER, {"weak-ordering"}),
    "early exit": (WRITE + CLUSTER + REMOTE_READ, {"exit-while-in-use"}),
    "arrive alone does not hold the exit": (
        WRITE + CLUSTER + REMOTE_READ + "barrier.cluster.arrive;",
        {"exit-while-in-use"},
    ),
    "before the start": (f"{PEER} st.shared::cluster.u32 [s], t; {CLUSTER}", {"peer-not-started"}),
    "narrow arrival": (mailbox(arrive=""), {"narrow-arrival"}),
    "narrow wait": (mailbox(wait=""), {"weak-ordering"}),
    "no init fence": (mailbox(start=RELAXED_CLUSTER), {"mbarrier-uninitialized"}),
    "arrives twice": ("barrier.cluster.arrive;" + CLUSTER, {"barrier-overrun"}),
    "never arrives": ("@!second barrier.cluster.arrive; barrier.cluster.wait;", {"deadlock"}),
    "peer's address as its own": (f"{CLUSTER} {PEER} ld.shared.u32 v, [s];", {"wrong-space"}),
    "no such rank": (
        "mapa.shared::cluster.u32 s, slot, 2; ld.shared::cluster.u32 v, [s];",
        {"out-of-bounds"},
    ),
}


@pytest.mark.parametrize("name", CORRECT)
def test_correct_code_is_proved_for_every_schedule(name):
    assert is_proved(CORRECT[name])


@pytest.mark.parametrize("name", FAULTY)
def test_fault(name):
    body, code = FAULTY[name]
    report = check(body)
    assert code in {finding.code for finding in report.errors}, report


@pytest.mark.parametrize("name", CLUSTERS)
def test_cluster(name):
    body, expected = CLUSTERS[name]
    report = check(body, cluster=2)
    assert {finding.code for finding in report.findings} == expected, report
    assert report.every_schedule == report.ok


@pytest.mark.parametrize("operation", ["bar.sync 0;", "bar.warp.sync -1;"])
@pytest.mark.parametrize("last_words", ["", "@!p st.u32 [own], 0;"])
def test_lanes_that_only_exit_are_a_warning(operation, last_words):
    report = check(f"{LOW} {last_words} @!p ret; {operation}")
    assert [finding.code for finding in report.findings] == ["exit-splits-warp"]
    assert (report.exit_code(), report.exit_code(strict=True)) == (0, 1)


@pytest.mark.parametrize(
    "work",
    [
        "st.u32 [own], t; and.b32 r, t, 1; setp.eq.u32 q, r, 0; @q bra END; ld.u32 r, [y];",
        "cp.async.ca.shared.global [slot], [own], 4; cp.async.wait_all;",
    ],
)
def test_lanes_that_skip_a_barrier_and_work_on_are_an_error(work):
    assert codes(f"{LOW} @p bra L0; bar.sync 0; L0: {work}") == {"divergent"}


def test_idle_lanes_that_wait_beside_the_working_one_are_a_warning():
    one_produces = ring(full=1).replace(f"{WRITE} {ARRIVE}", f"@first {WRITE} @first {ARRIVE}")
    report = check(one_produces)
    assert [finding.code for finding in report.findings] == ["lanes-can-lag"]
    assert (report.ok, report.every_schedule) == (True, False)
    assert is_proved(one_produces.replace(f"@first {WRITE}", f"bar.warp.sync -1; @first {WRITE}"))


def test_a_parity_beyond_one_is_a_warning():
    report = check(ring(producer="not.b32 r, i;"))
    assert ([f.code for f in report.findings], report.every_schedule) == (["wide-parity"], True)


def test_a_partial_warp_counts_as_whole():
    assert is_proved("bar.sync 1, 64; bar.sync 0; bar.warp.sync -1;", block=40)


def test_a_deadlock_says_who_waits_and_who_never_arrives():
    (finding,) = check("@!leader ret; bar.sync 1, 64;").findings
    assert [(site.role, str(site.threads[0])) for site in finding.sites] == [
        ("waiting at barrier 1, which has 32 of 64 threads", "threads 0-31 of CTA 0"),
        ("already exited", "threads 32-63 of CTA 0"),
    ]


def test_lanes_behind_a_stuck_lane_are_not_called_divergent():
    body = f"{init(1)} @!first bra MEET; WAIT full, 0; MEET: bar.sync 0;"
    (finding,) = check(body).findings
    assert finding.code == "deadlock"
    assert "mbarrier full" in finding.message


@pytest.mark.parametrize(
    ("use", "expected"),
    [
        ("selp.u32 v, 1, 0, p; st.u32 [own], v;", set()),
        ("@!p trap;", {"trap"}),
        (f"@p bra READ; WAIT full, 0; st.u32 [own], 1; READ: {READ_WARP}", set()),
        (f"@p ret; {READ_WARP}", {"data-race"}),
    ],
)
def test_a_test_outside_a_wait_loop_is_only_explored(use, expected):
    report = check(
        f"{init(64)} {WRITE} {ARRIVE} mbarrier.test_wait.parity.shared.b64 p, [full], 0; {use}"
    )
    assert ({finding.code for finding in report.findings}, report.every_schedule) == (
        expected,
        False,
    )


def test_a_count_of_failed_polls_depends_on_the_schedule():
    loop = f"""{init(64)} {ARRIVE} mov.u32 i, 0;
        L0: add.u32 i, i, 1; mbarrier.try_wait.parity.shared.b64 p, [full], 0; @!p bra L0;"""
    assert is_proved(loop)
    assert not is_proved(loop + "st.u32 [own], i;")


POLL = "ld.acquire.gpu.u32 r, [flag]; setp.eq.u32 p, r, 0;"
WRITE_R = "st.shared.u32 [tile], r;"
READ_R = "ld.shared.u32 r, [tile]; bar.sync 0; setp.eq.u32 p, r, 0;"
TIMED = "mov.u64 e, %globaltimer; setp.lt.and.u64 p, e, d, p;"
DEADLINE = "mov.u64 d, %globaltimer; add.u64 d, d, 2000000000;"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (f"L0: {POLL} @p bra L0;", {"deadlock"}),
        (f"L0: add.u32 i, i, 1; {POLL} @p bra L0; st.global.u32 [own], i;", {"deadlock"}),
        (f"L0: {POLL} bar.red.or.pred q, 0, p; @q bra L0;", {"deadlock"}),
        (f"L0: @!first bra L1; {POLL} {WRITE_R} L1: bar.sync 0; {READ_R} @p bra L0;", {"deadlock"}),
        ("L0: bra L0;", {"deadlock"}),
        (f"{DEADLINE} L0: {POLL} @!p bra END; {TIMED} @p bra L0; trap;", {"deadlock"}),
        (f"{DEADLINE} L0: {POLL} {TIMED} @p bra L0;", set()),
        (
            f"mov.u32 i, 0; L0: add.u32 i, i, 1; {POLL} setp.lt.and.u32 p, i, 300, p; @p bra L0;",
            set(),
        ),
        (
            f"""@second bra SEND; L0: {POLL} bar.red.or.pred q, 0, p; @q bra L0;
            SEND: @first st.release.gpu.u32 [flag], 1;""",
            set(),
        ),
    ],
)
def test_spin_loops(body, expected):
    assert codes(body, grid=2 if "SEND" in body else 1) == expected


CAS_LOOP = """ld.u32 v, [x]; {}
    L0: add.u32 w, v, 1; atom.cas.b32 r, [{}], v, w; setp.ne.u32 p, r, v; mov.u32 v, r;
        @p bra L0;"""


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (CAS_LOOP.format("", "x"), set()),
        (CAS_LOOP.format("st.shared.u32 [slot], v;", "x"), {"data-race"}),
        (CAS_LOOP.format("setp.gt.u32 p, v, 99; @p bra END;", "x"), {"data-race"}),
        (CAS_LOOP.format("mov.u32 s, v;", "x") + "st.shared.u32 [slot], s;", {"data-race"}),
        (CAS_LOOP.format("", "y") + "red.add.u32 [x], 1;", {"data-race"}),
    ],
)
def test_a_weak_load_may_only_seed_a_cas_loop(body, expected):
    assert codes(body, grid=2, block=2) == expected
