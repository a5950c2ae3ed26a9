"""What the ISA leaves undefined, and what shipped code relies on: each beside its correct twin."""

import numpy as np
import pytest

import nvsync
from ir_tests.checker.snippets import check, codes, is_proved, kernel
from ir_tests.checker.test_barriers import (
    ARRIVE,
    CLUSTER,
    LOW,
    PEER,
    READ_LANE,
    READ_WARP,
    RELAXED_CLUSTER,
    WRITE,
    init,
    mailbox,
)
from ir_tests.checker.test_copies import (
    COPY,
    LOAD,
    PROXY,
    READ,
    STORE,
    SYNC,
    TRACK,
    WAIT,
    expect,
)
from nvsync.simulator.instructions import table

INVAL = "@first mbarrier.inval.shared.b64 [full];"
NO_COMPLETE = "mbarrier.arrive.noComplete.shared.b64 d, [full], 1;"
SHUFFLE = "shfl.sync.bfly.b32 v, t, 1, 31, -1;"
COUNTED = TRACK.replace(".shared", ".noinc.shared")
ADD = "ld.shared.u32 v, [slot]; add.u32 v, v, t; st.u32 [own], v;"
VOLATILE_SWAP = (
    "st.volatile.shared.u32 [slot], t; {} xor.b32 s, slot, 4; ld.volatile.shared.u32 v, [s];"
)

# The faulty kernel, its finding, and its twin.
CASES = {
    "noComplete can be last": (
        f"{init(64)} @leader {NO_COMPLETE} @!leader {ARRIVE}",
        "count-mismatch",
        f"{init(64)} @leader {NO_COMPLETE} {SYNC} @!leader {ARRIVE}",
    ),
    "a warp arrives twice": (
        "@leader bar.arrive 1, 64; @leader bar.sync 1, 64;",
        "barrier-overrun",
        "@leader bar.arrive 1, 64; @!leader bar.sync 1, 64;",
    ),
    "inval before an asynchronous arrival": (
        f"{init(64)} {COPY} {COUNTED} {SYNC} {INVAL} cp.async.wait_all;",
        "mbarrier-in-use",
        f"{init(64)} {COPY} {COUNTED} {WAIT} {SYNC} {INVAL}",
    ),
    "all threads init": (
        f"mbarrier.init.shared.b64 [full], 64; {SYNC} {ARRIVE}",
        "repeated-init",
        f"{init(64)} {ARRIVE}",
    ),
    "init of a valid mbarrier": (
        f"{init(64)} {ARRIVE} {WAIT} {SYNC} @first mbarrier.init.shared.b64 [full], 1;",
        "missing-inval",
        f"{init(64)} {ARRIVE} {WAIT} {SYNC} {INVAL} @first mbarrier.init.shared.b64 [full], 1;",
    ),
    "a use between two inits": (
        f"mbarrier.init.shared.b64 [full], 64; bar.warp.sync -1; {ARRIVE}",
        "mbarrier-uninitialized",
        f"{init(64)} {ARRIVE}",
    ),
    "a cluster barrier holds its warp": (
        f"""{init(1)} @!first bra L0; barrier.cluster.arrive; {ARRIVE} bra L1;
        L0: {WAIT} barrier.cluster.arrive; L1: barrier.cluster.wait;""",
        "deadlock",
        f"{init(1)} @first {ARRIVE} {WAIT} {CLUSTER}",
    ),
    "bra.uni": (f"{LOW} @p bra.uni END;", "divergent", "@leader bra.uni END;"),
    "a refill with no proxy fence": (
        READ + init(1) + expect(256) + LOAD + WAIT,
        "refill-without-fence",
        READ + PROXY + init(1) + expect(256) + LOAD + WAIT,
    ),
    "a sum that is never zeroed": (ADD, "uninitialized", WRITE + ADD),
    "a hand-over by shuffle": (
        WRITE + SHUFFLE + READ_LANE,
        "shuffle-hand-over",
        WRITE + "bar.warp.sync -1;" + READ_LANE,
    ),
    "a shuffle before one lane arrives": (
        f"""{init(2)} {WRITE} {SHUFFLE} setp.eq.u32 q, lane, 0; @q {ARRIVE} {WAIT} {READ_WARP}""",
        "shuffle-hand-over",
        f"""{init(2)} {WRITE} bar.warp.sync -1; setp.eq.u32 q, lane, 0; @q {ARRIVE} {WAIT}
        {READ_WARP}""",
    ),
    "one value from two warps": ("st.u32 [x], 1;", "same-value-store", "@leader st.u32 [x], 1;"),
    "one value that each warp computes": (
        "ld.u32 v, [y]; add.u32 v, v, t; sub.u32 v, v, t; st.u32 [x], v;",
        "same-value-store",
        "ld.u32 v, [y]; add.u32 v, v, t; sub.u32 v, v, t; @leader st.u32 [x], v;",
    ),
    "values that are equal through the inputs": (
        "ld.u32 v, [own]; @leader st.u32 [y], v;",
        "data-race",
        "ld.u32 v, [own]; @first st.u32 [y], v;",
    ),
    "volatile lanes in step": (
        VOLATILE_SWAP.format(""),
        "volatile-hand-over",
        VOLATILE_SWAP.format("bar.warp.sync -1;"),
    ),
    "a write after ld.global.nc": (
        "ld.global.nc.u32 v, [own]; st.u32 [own], t;",
        "write-after-read-only",
        "ld.global.u32 v, [own]; st.u32 [own], t;",
    ),
    "a valid mbarrier is overwritten": (
        f"{init(64)} @first st.shared.u32 [full], 0;",
        "missing-inval",
        f"{init(64)} {INVAL} @first st.shared.u32 [full], 0;",
    ),
    "a shuffle from an absent lane": (
        f"{LOW} @!p bra END; shfl.sync.down.b32 v, t, 4, 31, 0xffff; st.u32 [own], v;",
        "undefined-value",
        f"{LOW} @!p bra END; shfl.sync.bfly.b32 v, t, 4, 31, 0xffff; st.u32 [own], v;",
    ),
    "a division by zero": (
        "div.u32 r, 64, t; mad.wide.u32 d, r, 4, x; ld.u32 v, [d];",
        "unknown-value",
        "@first ret; div.u32 r, 64, t; mad.wide.u32 d, r, 4, x; ld.u32 v, [d];",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_rule(name):
    faulty, code, twin = CASES[name]
    assert code in codes(faulty)
    assert is_proved(twin)


@pytest.mark.parametrize("apart", ["", "atom.add.u32 r, [flag], 0; mad.wide.u32 y, r, 4, y;"])
@pytest.mark.parametrize(
    ("store", "code"),
    [
        ("st.u32 [y], 1;", "same-value-store"),
        ("ld.u32 v, [x]; @first st.u32 [y], v;", "same-value-store"),
        ("mad.wide.u32 d, cta, 4, x; ld.u32 v, [d]; @first st.u32 [y], v;", "data-race"),
        ("@first st.u32 [y], cta;", "data-race"),
        ("st.u32 [own], t;", "data-race"),
    ],
)
def test_ctas_may_raise_one_flag(apart, store, code):
    assert codes(apart + store, grid=3) == {code}


@pytest.mark.parametrize("arch", ["sm_90a", "sm_100a"])
def test_what_only_blackwell_libraries_rely_on(arch):
    start = "tcgen05.fence::after_thread_sync;" * (arch == "sm_100a")
    store = f"mad.wide.u32 y, cta, 256, y; {WRITE} {PROXY} {SYNC} {STORE}"
    found = codes(
        start + store + mailbox(start=SYNC + RELAXED_CLUSTER).replace("[s]", "[s+512]"),
        cluster=2,
        arch=arch,
    )
    warnings, errors = (
        {"exit-during-store", "unfenced-init"},
        {"exit-while-in-use", "mbarrier-uninitialized"},
    )
    assert found == (warnings if start else errors)


TO_PEER = f"{init(1, then=CLUSTER)} {PEER} {expect(256)}"
PEER_COPY = "@first cp.async.bulk.shared::{}.shared::cta.mbarrier::complete_tx::bytes"


@pytest.mark.parametrize(
    ("body", "cluster", "code"),
    [
        (
            f"{TO_PEER} {PEER_COPY.format('cluster')} [tile], [tile+256], 256, [full];",
            2,
            "wrong-space",
        ),
        (
            f"{TO_PEER} {LOAD.replace('cluster', 'cta').replace('tile', 's').replace('full', 'w')}",
            2,
            "wrong-space",
        ),
        (
            f"""{TO_PEER} cvt.u64.u32 e, w; cvta.shared::cluster.u64 e, e;
            @first mbarrier.arrive.b64 d, [e];""",
            2,
            "wrong-space",
        ),
        (
            f"""{init(1)} {expect(256)} mov.u32 w, full; st.async.weak.shared::cluster
            .mbarrier::complete_tx::bytes.u32 [slot], t, [w]; {WAIT}""".replace(
                "\n            .", "."
            ),
            1,
            "bad-operand",
        ),
    ],
)
def test_what_must_be_in_a_peer_or_must_not(body, cluster, code):
    assert code in {finding.code for finding in check(body, cluster=cluster).errors}


@pytest.mark.parametrize(
    ("space", "expected"), [("cta", {"missing-proxy-fence"}), ("cluster", set())]
)
def test_a_proxy_fence_covers_its_own_space(space, expected):
    body = f"""{CLUSTER} {PEER} st.shared::cluster.u32 [s], t; fence.proxy.async.shared::{space};
        {CLUSTER} mad.wide.u32 d, cta, 256, y;
        @first cp.async.bulk.global.shared::cta.bulk_group [d], [tile], 256;
        cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"""
    assert codes(body, cluster=2) == expected


@pytest.mark.parametrize(("data", "expected"), [("shared", set()), ("global", {"weak-ordering"})])
def test_a_restricted_fence_orders_shared_memory_alone(data, expected):
    write, read = WRITE, "ld.shared::cluster.u32 v, [s];"
    if data == "global":
        write = "mad.wide.u32 d, cta, 256, own; st.u32 [d], t;"
        read = "mad.wide.u32 d, r, 256, own; ld.u32 v, [d];"
    body = f"""{init(64, then=CLUSTER)} {PEER} {write}
        fence.release.sync_restrict::shared::cta.cluster;
        mbarrier.arrive.relaxed.cluster.shared::cluster.b64 _, [w];
        WAIT.acquire.cluster full, 0; {read} {CLUSTER}"""
    assert codes(body, cluster=2) == expected


def test_a_call_finds_nothing_that_an_earlier_one_left_on_the_stack():
    outside = """.func put() { .local .u32 a; st.local.u32 [a], 0; ret; }
        .func get() { .local .u32 a; .reg .b32 r; ld.local.u32 r, [a]; bar.sync r; ret; }"""
    assert codes("call put, (); call get, ();", outside=outside) == {"unknown-value"}


def test_a_failure_of_ours_is_not_blamed_on_the_ptx(monkeypatch):
    monkeypatch.setitem(table._PREPARE, "st", lambda d: 1 / 0)
    report = nvsync.check(kernel("st.u32 [own], t;"), block=64)
    assert ([f.code for f in report.findings], report.verdict) == (["internal-error"], "undecided")


def test_a_forgotten_size_of_shared_memory_is_given():
    body = "mov.u32 s, dynamic; mad.lo.u32 s, t, 4, s; st.shared.u32 [s], t;"
    (finding,) = check(body, outside=".extern .shared .align 4 .b8 dynamic[];").findings
    assert "--shared 256" in finding.cure


@pytest.mark.parametrize("seed", range(6))
def test_ctas_that_run_as_one_are_judged_as_if_apart(seed):
    """Each thread writes one cell and reads another. Python says whether two threads conflict."""
    rng, ctas, width = np.random.default_rng(seed), 40, 64
    writes = rng.permutation(ctas * width).astype(np.uint32)
    by_cta = writes.reshape(ctas, width)
    reads = rng.permuted(by_cta, axis=1).ravel()
    if seed % 3:
        (writes if seed % 3 == 1 else reads)[rng.integers(width)] = by_cta[rng.integers(1, ctas), 0]
    owner = dict(zip(writes.tolist(), np.arange(len(writes)) // width, strict=True))
    conflicts = len(owner) < len(writes) or any(
        owner.get(cell, at // width) != at // width for at, cell in enumerate(reads.tolist())
    )
    body = """mad.lo.u32 i, cta, 64, t; mad.wide.u32 d, i, 4, y; ld.u32 r, [d];
        mad.wide.u32 d, r, 4, x; st.u32 [d], i; bar.sync 0;
        mad.wide.u32 d, i, 4, flag; ld.u32 r, [d]; mad.wide.u32 d, r, 4, x; ld.u32 v, [d];"""
    assert conflicts == bool(seed % 3)
    assert codes(body, grid=ctas, args=[None, writes, reads]) == (
        {"data-race"} if conflicts else set()
    )


@pytest.mark.parametrize(
    ("barrier", "expected"),
    [("bar.sync 0;", {"split-barrier"}), ("barrier.sync 0;", set()), ("bar.sync 1, 64;", set())],
)
def test_warps_that_meet_through_different_barriers(barrier, expected):
    assert codes(f"@leader bra OTHER; {barrier} ret; OTHER: {barrier}") == expected


@pytest.mark.parametrize(("join", "expected"), [("", {"data-race"}), ("bar.warp.sync -1;", set())])
def test_the_active_mask_after_a_branch_need_not_be_the_whole_warp(join, expected):
    body = f"""and.b32 r, t, 1; setp.eq.u32 p, r, 0; @p bra JOIN; st.u32 [own], t; JOIN: {join}
        st.shared.u32 [slot], t; activemask.b32 r; bar.warp.sync r;
        xor.b32 s, slot, 4; ld.shared.u32 v, [s];"""
    assert codes(body, block=32) == expected


# CTA 0 reads a tile and raises a flag. CTA 1 then overwrites the tile, as in compaction in place.
IN_PLACE = """@second bra LATER; {read} @first st.{release}.gpu.u32 [flag], 1; ret;
    LATER: ld.{acquire}.gpu.u32 r, [flag]; setp.eq.u32 p, r, 0; @p bra LATER; st.u32 [own], t;"""
STAGED = "ld.u32 v, [own]; st.shared.u32 [slot], v; bar.sync 0;"


@pytest.mark.parametrize(
    ("read", "expected"),
    [
        (STAGED, "relaxed-reuse"),
        ("ld.u32 v, [own]; bar.sync 0; st.shared.u32 [slot], v;", "weak-ordering"),
        ("ld.u32 v, [own]; @first st.shared.u32 [slot], v; bar.sync 0;", "weak-ordering"),
        ("ld.u32 v, [own]; mov.u32 v, 0; st.shared.u32 [slot], v; bar.sync 0;", "weak-ordering"),
        ("st.u32 [own], t; st.shared.u32 [slot], t; bar.sync 0;", "weak-ordering"),
    ],
)
def test_a_relaxed_flag_frees_only_what_was_copied_to_shared_memory(read, expected):
    assert codes(IN_PLACE.format(read=read, release="relaxed", acquire="relaxed"), grid=2) == {
        expected
    }
    assert not codes(IN_PLACE.format(read=read, release="release", acquire="acquire"), grid=2)


def test_a_copy_to_shared_memory_with_no_barrier_frees_nothing():
    read = STAGED.removesuffix("bar.sync 0;")
    body = IN_PLACE.format(read=read, release="relaxed", acquire="relaxed")
    assert codes(body, grid=2, block=1) == {"weak-ordering"}


@pytest.mark.parametrize(
    ("fence", "expected"), [("fence", set()), ("fence.proxy.async::generic", {"weak-ordering"})]
)
def test_a_proxy_fence_acquires_nothing_for_a_plain_load(fence, expected):
    body = f"""@first mbarrier.init.shared.b64 [full], 1; bar.sync 0; @!first bra READ;
        st.shared.u32 [tile], 1; mbarrier.arrive.release.cluster.shared.b64 _, [full]; ret;
        READ: WAIT.relaxed.cluster full, 0;
        {fence}.acquire.sync_restrict::shared::cluster.cluster; ld.shared.u32 v, [tile];"""
    assert codes(body) == expected
