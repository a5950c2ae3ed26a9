"""Tensor memory: races, waits, fences, allocations and pairs."""

import numpy as np
import pytest

import nvsync
from ir_tests.checker.snippets import kernel

SYNC, CLUSTER = "bar.sync 0;", "barrier.cluster.arrive; barrier.cluster.wait;"
BEFORE, AFTER = "tcgen05.fence::before_thread_sync;", "tcgen05.fence::after_thread_sync;"
# s is the allocation's address, w that of the warp's own lanes, and d describes A and B.
START = """.reg .pred issuer, other; setp.eq.u32 issuer, t, 32; setp.eq.u32 other, t, 64;
    @first mbarrier.init.shared.b64 [full], 1; @first mbarrier.init.shared.b64 [empty], 128;
    mov.u32 r, dynamic; bfe.u32 i, r, 4, 14; cvt.u64.u32 d, i; or.b64 d, d, 0x401000080000;
    mad.lo.u32 r, t, 32, r; st.shared.v4.u32 [r], {t, t, t, t};
    st.shared.v4.u32 [r+16], {t, t, t, t}; fence.proxy.async;"""
ADDRESS = "ld.shared.u32 s, [tile]; shl.b32 w, warp, 21; add.u32 w, w, s;"
LOAD, LOADED = "tcgen05.ld.sync.aligned.32x32b.x1.b32 {v}, [w];", "tcgen05.wait::ld.sync.aligned;"
STORE, STORED = "tcgen05.st.sync.aligned.32x32b.x1.b32 [w], {t};", "tcgen05.wait::st.sync.aligned;"
COMMIT = "@issuer tcgen05.commit.GROUP.mbarrier::arrive::one.b64 [full];"
WAIT, RELAXED = "WAIT full, 0;", "WAIT.relaxed.cta full, 0;"
RELINQUISH = "@leader tcgen05.relinquish_alloc_permit.GROUP.sync.aligned;"
COPY = "@issuer tcgen05.cp.GROUP.128x256b [s+32], d;"
REFILL = "@first st.shared.u32 [r], t;"


def alloc(columns=64, who="leader"):
    return f"@{who} tcgen05.alloc.GROUP.sync.aligned.shared::cta.b32 [tile], {columns};"


def free(columns=64):
    return f"@leader tcgen05.dealloc.GROUP.sync.aligned.b32 s, {columns};"


def multiply(sums="s", left="d", m=128, n=32, who="issuer", adds=0):
    form = 1 << 4 | n // 8 << 17 | m // 16 << 24
    return f"@{who} tcgen05.mma.GROUP.kind::f16 [{sums}], {left}, d, {form}, {adds};"


def program(body, group=1):
    body = (START + body).replace("GROUP", f"cta_group::{group}")
    return kernel(body, outside=".extern .shared .align 1024 .b8 dynamic[];", arch="sm_100a")


def report_of(body, ctas=1, group=None, **options):
    ptx = program(body, group or ctas)
    return nvsync.check(ptx, block=128, grid=2 * ctas, cluster=ctas, shared=4096, **options)


def codes(body, **options):
    return {finding.code for finding in report_of(body, **options).findings}


OPEN, CLOSE = alloc() + SYNC + ADDRESS, SYNC + free()
MMA, DONE, READ = multiply(), COMMIT + WAIT, LOAD + LOADED
SIGNAL = "mbarrier.arrive.relaxed.cta.shared.b64 _, [empty]; WAIT.relaxed.cta empty, 0;"
METADATA = "mov.u32 v, 0x44444444;" + STORE.replace("[w], {t}", "[w+32], {v}")
SPARSE = "@issuer tcgen05.mma.sp.GROUP.kind::f16 [s], d, d, [s+32], 0x8080014, 0;"
SHIFT = "@issuer tcgen05.shift.GROUP.down [s+32];"
EARLY, UNFENCED = {"missing-wait"}, {"missing-tensor-fence"}


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (MMA + multiply(adds=1) + DONE + READ, set()),
        (MMA + COMMIT + SYNC + READ + WAIT, EARLY),
        (COMMIT + MMA + WAIT + READ, EARLY | {"freed-in-use", "exit-while-in-use"}),
        (MMA + multiply(n=16) + DONE, EARLY),
        (MMA + multiply("s+32") + DONE, set()),
        (MMA + multiply("s+32", left="[s]") + DONE, EARLY),
        (COPY + multiply(left="[s+32]") + COPY + DONE, set()),
        (COPY + COPY + DONE, EARLY),
        (COPY + multiply(left="[s+32]") + multiply("s+32") + DONE, set()),
        (MMA + COMMIT + SYNC + REFILL + WAIT, EARLY),
        (MMA + DONE + REFILL, set()),
        (REFILL + SYNC + MMA + DONE, {"missing-proxy-fence"}),
        (STORE + STORED + SYNC + MMA + DONE, set()),
        (STORE + SYNC + MMA + DONE, EARLY),
        (STORE + LOADED + SYNC + MMA + DONE, EARLY),
        (STORE + STORED + MMA + DONE, {"data-race"}),
        (STORE + READ + STORE + STORED, set()),
        (LOAD + SYNC + MMA + DONE, EARLY),
        (READ + SYNC + MMA + DONE, set()),
        (MMA + COMMIT + RELAXED + AFTER + READ, set()),
        (MMA + COMMIT + RELAXED + READ, UNFENCED),
        (MMA + COMMIT + AFTER + RELAXED + READ, UNFENCED),
        (READ + BEFORE + SIGNAL + AFTER + MMA + DONE, set()),
        (READ + SIGNAL + AFTER + MMA + DONE, UNFENCED),
        (READ + BEFORE + SIGNAL + MMA + DONE, UNFENCED),
        (LOAD + BEFORE + SIGNAL + AFTER + MMA + DONE, EARLY),
        (MMA + DONE + LOAD.replace("[w]", "[s]") + LOADED, {"out-of-bounds"}),
        (multiply("s+40") + DONE, {"unallocated"}),
        (multiply("s+496") + DONE, {"out-of-bounds"}),
        (multiply("s+0x100000") + DONE, {"misaligned"}),
        (multiply(m=96) + DONE, {"bad-operand"}),
        ("xor.b64 d, d, 0x400000000000;" + MMA + DONE, {"bad-operand"}),
        ("or.b64 d, d, 0x2000000000000000;" + MMA + DONE, {"unmodelled"}),
        (MMA.replace("f16", "f16.collector::a::use") + DONE, {"bad-operand"}),
        (multiply(adds=1) + DONE + READ + "@!second st.u32 [own], v;", {"uninitialized"}),
        (METADATA + STORED + SYNC + SPARSE + DONE, set()),
        (METADATA + SYNC + SPARSE + DONE + STORED, EARLY),
        (METADATA.replace("0x44", "0x40") + STORED + SYNC + SPARSE + DONE, {"sparse-metadata"}),
        (COPY + SHIFT + DONE, EARLY),
        (SHIFT + multiply(left="[s+32]") + DONE, set()),
        (MMA.replace("GROUP", "cta_group::2") + DONE, {"cta-pair"}),
    ],
)
def test_accesses(body, expected):
    assert codes(OPEN + body + CLOSE) == expected


def test_products_of_two_warps_need_a_commit_between_them():
    second = multiply(who="other", adds=1) + COMMIT.replace("issuer", "other")
    commit = COMMIT.replace("full", "empty")
    start = OPEN.replace(SYNC, "@first mbarrier.init.shared.b64 [tile+8], 1;" + SYNC) + MMA
    start += commit.replace("empty", "tile+8")
    end = WAIT + "mov.u32 i, tile; add.u32 i, i, 8; WAIT i, 0;" + CLOSE
    assert codes(start + SYNC + second + end) == EARLY
    assert codes(start + BEFORE + SYNC + AFTER + second + end) == {"pipelined-across-warps"}


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (OPEN + RELINQUISH + CLOSE, set()),
        (OPEN + CLOSE + SYNC + OPEN + READ + CLOSE, set()),
        (OPEN, {"never-freed"}),
        (ADDRESS + READ, {"unallocated"}),
        (OPEN + free(32), {"bad-allocation"}),
        (OPEN + CLOSE + free(), {"bad-allocation"}),
        (RELINQUISH + OPEN + CLOSE, {"bad-allocation"}),
        (alloc() + RELINQUISH.replace("@", "@!") + SYNC + ADDRESS + CLOSE, {"bad-allocation"}),
        (OPEN + CLOSE + alloc(128) + SYNC + free(128), {"bad-allocation"}),
        (alloc(48), {"bad-operand"}),
        (alloc(512) + alloc(32), {"deadlock"}),
        (alloc(who="first") + SYNC, {"divergent"}),
        (alloc() + ADDRESS + CLOSE, {"data-race"}),
        ("mov.u32 s, 0; shl.b32 w, warp, 21;" + alloc() + READ + CLOSE, {"unallocated"}),
        (OPEN + CLOSE + SYNC + READ, {"unallocated"}),
        (OPEN + READ + free(), {"unordered-dealloc"}),
        (OPEN + STORE + STORED + free(), {"unordered-dealloc"}),
        (OPEN + STORE + CLOSE, EARLY),
        (OPEN + MMA + COMMIT + CLOSE + WAIT, {"freed-in-use"}),
        (OPEN + MMA + COMMIT + free() + WAIT, {"freed-in-use"}),
    ],
)
def test_allocations(body, expected):
    assert codes(body) == expected


EVEN = "mov.u32 i, %cluster_ctarank; setp.eq.u32 q, i, 0; and.pred issuer, issuer, q;"
PAIR = CLUSTER + alloc() + CLUSTER + ADDRESS
PAIR_MMA = multiply(m=256)
BOTH = "@issuer tcgen05.commit.GROUP.mbarrier::arrive::one.multicast::cluster.b64 [full], 3;"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (PAIR + EVEN + PAIR_MMA + BOTH + WAIT + READ + CLUSTER + free(), set()),
        (PAIR + EVEN + PAIR_MMA + BOTH + WAIT + READ + SYNC + free(), {"unordered-dealloc"}),
        (PAIR + EVEN + PAIR_MMA + COMMIT + WAIT + CLUSTER + free(), {"deadlock"}),
        (PAIR + PAIR_MMA + COMMIT + WAIT + CLUSTER + free(), EARLY),
        (PAIR + EVEN + "@q bra L; " + free() + "L:" + CLUSTER + "@!q ret;" + free(), {"deadlock"}),
        (PAIR + EVEN + "@q ret;" + free(), {"deadlock"}),
        (CLUSTER + EVEN + "selp.u32 v, 32, 64, q;" + alloc("v"), {"cta-pair"}),
        (alloc() + CLUSTER + ADDRESS + free(), {"cta-pair"}),
        (PAIR + EVEN + COMMIT + CLUSTER + free(), set()),
        (PAIR + EVEN + COMMIT + free(), {"cta-pair"}),
        (PAIR + EVEN + CLUSTER + free() + COMMIT, {"cta-pair"}),
        (EVEN + SYNC + COMMIT + CLUSTER, {"cta-pair"}),
        (PAIR + EVEN + PAIR_MMA + BOTH + WAIT + CLUSTER + free(), set()),
        (PAIR + EVEN + BOTH + WAIT + free(), set()),
        (PAIR + EVEN + BOTH + CLUSTER + free(), {"exit-while-in-use"}),
    ],
)
def test_pairs(body, expected):
    assert codes(body, ctas=2) == expected


def test_a_pair_needs_a_cluster():
    assert codes(OPEN + CLOSE, group=2) == {"cta-pair"}


def test_the_timeline_shows_a_product_as_one():
    report = report_of(OPEN + COPY + MMA + DONE + CLOSE, timeline=True)
    kinds = [each.kind for each in report.timeline if each.cta == 0 and each.warps == (1,)]
    assert kinds == ["copy", "product", "arrive"]


ONES = "mov.u32 v, 0x3c003c00; st.shared.v4.u32 [r], {v, v, v, v};"
ONES += "st.shared.v4.u32 [r+16], {v, v, v, v}; fence.proxy.async;"
T = np.arange(128)


def loaded(body, load=LOAD):
    result = np.zeros(128, np.float32)
    ptx = program(ONES + OPEN + body + load + LOADED + "st.u32 [own], v;" + CLOSE)
    nvsync.simulate(ptx, result, None, None, block=128, shared=4096)
    return result


def test_masked_lanes_keep_their_sums_and_the_others_are_halved_first():
    again = multiply(adds="{0, 5, 0, 0}, 1, 1")
    expected = np.where(np.isin(T, (32, 34)), 16, 16 + 8)
    np.testing.assert_array_equal(loaded(MMA + again + DONE), expected)


@pytest.mark.parametrize("m", [32, 64])
def test_fewer_rows_share_out_the_columns_over_all_lanes(m):
    np.testing.assert_array_equal(loaded(multiply(m=m, n=64).replace("mma", "mma.ws") + DONE), 16)


def test_a_load_in_two_halves_and_one_that_reduces():
    fill = "cvt.rn.f32.u32 v, t; neg.f32 i, v; tcgen05.st.sync.aligned.32x32b.x2.b32 [w], {v, i};"
    halves = "tcgen05.ld.sync.aligned.16x32bx2.x1.b32 {v}, [w], 1;"
    np.testing.assert_array_equal(loaded(fill, halves), np.where(T & 16, 16 - T, T))
    least = "tcgen05.ld.red.sync.aligned.32x32b.x2.min.f32 {i, r}, v, [w];"
    np.testing.assert_array_equal(loaded(fill, least), -T)


def test_matrices_of_bytes_move_as_unknown_values():
    move = "stmatrix.sync.aligned.m16n8.x1.trans.shared.b8 [r], {t};"
    assert codes(move + SYNC + "ld.shared.u32 v, [dynamic];") == set()
    assert codes(move + "ld.shared.u32 v, [dynamic];") == {"data-race"}
    load = "ldmatrix.sync.aligned.m16n16.x1.trans.shared.b8 {v, w}, [r];"
    assert codes(SYNC + load + "setp.eq.u32 p, w, 0; @p bra END;" + SYNC) == {"unknown-value"}
