"""The registers of wgmma, the pool of setmaxnreg, and the fragments of wmma."""

import pytest

import nvsync
from ir_tests.checker.snippets import kernel

START = """.reg .b32 a<4>, c<8>;
    mov.u32 r, dynamic; bfe.u32 r, r, 4, 14; cvt.u64.u32 d, r; or.b64 d, d, 0x1000080000;
    ld.v4.u32 {a0, a1, a2, a3}, [y]; ld.v4.u32 {c0, c1, c2, c3}, [y];
    mov.u32 r, dynamic; mad.lo.u32 r, t, 16, r; st.shared.v4.u32 [r], {t, t, t, t};"""
PUBLISH = "fence.proxy.async; bar.sync 0;"
FENCE, COMMIT = "wgmma.fence.sync.aligned;", "wgmma.commit_group.sync.aligned;"
STORE = "st.u32 [own], c0;"
SYNC = "bar.sync 0;"


def multiply(sums="c0, c1, c2, c3", left="d", adds=1):
    shape = f"m64n{2 * (sums.count(',') + 1)}k16"
    turns = "0, 0" if left == "d" else "0"
    return f"""wgmma.mma_async.sync.aligned.{shape}.f32.f16.f16
        {{{sums}}}, {left}, d, {adds}, 1, 1, {turns};"""


def wait(groups=0):
    return f"wgmma.wait_group.sync.aligned {groups};"


def report_of(body, block=128, directives=""):
    ptx = kernel(body, outside=".extern .shared .align 128 .b8 dynamic[];")
    return nvsync.check(ptx.replace(") {", f") {directives} {{", 1), block=block, shared=8192)


def codes(body, **options):
    return {finding.code for finding in report_of(body, **options).findings}


MMA, OTHER = multiply(), multiply("c4, c5, c6, c7", adds=0)
FROM_REGISTERS = multiply(left="{a0, a1, a2, a3}")
WIDER = multiply("c0, c1, c2, c3, c4, c5, c6, c7", adds=0)
DONE = COMMIT + wait()
PENDING, UNFENCED = {"pending-register"}, {"missing-wgmma-fence"}


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (FENCE + MMA + MMA + DONE + STORE, set()),
        (FENCE + MMA + COMMIT + STORE + wait(), PENDING),
        (FENCE + MMA + wait() + STORE + DONE, PENDING),
        (FENCE + MMA + COMMIT + wait(1) + STORE + wait(), PENDING),
        (FENCE + MMA + COMMIT + COMMIT + wait(1) + STORE, set()),
        (FENCE + MMA + COMMIT + OTHER + COMMIT + wait(1) + STORE + wait(), set()),
        (FENCE + MMA + COMMIT + MMA + COMMIT + wait(1) + STORE + wait(), PENDING),
        (FENCE + MMA + COMMIT + "mov.b32 c1, 0;" + wait(), PENDING),
        (FENCE + MMA + COMMIT + "mov.b32 c1, t;" + wait(), PENDING),
        (FENCE + MMA + COMMIT + "@first" + " " + STORE + wait(), PENDING),
        (FENCE + MMA + COMMIT + "@second" + " " + STORE + wait(), set()),
        (FENCE + MMA + COMMIT + "mov.b32 v, c0;" + wait() + "st.u32 [own], v;", set()),
        (FENCE + MMA + COMMIT + "mov.b32 v, c0; st.u32 [own], v;" + wait(), PENDING),
        (FENCE + FROM_REGISTERS + FROM_REGISTERS + DONE + "add.u32 a0, a0, 1;", set()),
        (FENCE + FROM_REGISTERS + COMMIT + "add.u32 a0, a0, 1;" + wait(), PENDING),
        (FENCE + FROM_REGISTERS + COMMIT + "mov.b32 a0, t;" + wait(), PENDING),
        (FENCE + OTHER + FENCE + multiply(left="{c4, c5, c6, c7}") + DONE, PENDING),
        (FENCE + MMA + FENCE + WIDER + DONE, PENDING),
        (MMA + DONE, UNFENCED),
        (FENCE + "add.u32 c0, c0, 1;" + MMA + DONE, UNFENCED),
        (FENCE + "add.u32 v, t, 1; mov.b32 a3, v;" + FROM_REGISTERS + DONE, UNFENCED),
        ("add.u32 v, t, 1;" + FENCE + "mov.b32 a3, v;" + FROM_REGISTERS + DONE, set()),
        (FENCE + MMA + DONE + STORE + MMA + DONE, UNFENCED),
        (FENCE + MMA + DONE + MMA + DONE, set()),
        (FENCE + MMA + DONE + WIDER + DONE, UNFENCED),
        (FENCE + MMA + COMMIT + "@leader " + wait() + "@!leader " + wait(), {"divergent"}),
        ("@!leader add.u64 d, d, 1;" + FENCE + MMA + DONE, {"bad-operand"}),
    ],
)
def test_registers_of_a_product(body, expected):
    assert codes(START + PUBLISH + body) == expected


def test_a_finding_names_the_access_and_the_product():
    (finding,) = report_of(START + PUBLISH + FENCE + MMA + COMMIT + STORE + wait()).findings
    assert finding.message == "an accumulator is read while its wgmma may still run"
    assert "wgmma.mma_async" in str(finding)


def test_each_warp_needs_all_of_b_but_only_its_own_rows_of_a():
    rows = "add.u32 r, r, 2048; st.shared.v4.u32 [r], {t, t, t, t}; fence.proxy.async;"
    rows += "bar.warp.sync -1; add.u64 e, d, 128;" + FENCE
    assert codes(START + PUBLISH + rows + MMA.replace("d, d", "e, d") + DONE) == set()
    assert codes(START + PUBLISH + rows + MMA.replace("d, d", "d, e") + DONE) == {"data-race"}


def roles(*bodies):
    """One for each warpgroup."""
    each = (f"setp.ne.u32 p, s, {i}; @p bra R{i}; {x} R{i}:" for i, x in enumerate(bodies))
    return "shr.u32 s, t, 7;" + "".join(each)


def dec(count):
    return f"setmaxnreg.dec.sync.aligned.u32 {count};"


def inc(count):
    return f"setmaxnreg.inc.sync.aligned.u32 {count};"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (roles(dec(24), inc(240), inc(240)), set()),
        (roles(inc(240), inc(240), dec(24)), set()),
        (roles(dec(40), inc(240), inc(240)), {"deadlock"}),
        (roles("", inc(176), ""), {"deadlock"}),
        (roles(SYNC + dec(24), inc(240) + SYNC, SYNC), {"deadlock", "split-barrier"}),
        (roles(dec(176), "", ""), {"bad-operand"}),
        (roles(inc(160), "", ""), {"bad-operand"}),
        (roles(dec(24) + inc(168), "", ""), {"setmaxnreg-overlap"}),
        (roles(dec(24) + "bar.sync 1, 128;" + inc(168), "", ""), set()),
        (roles(f"@leader {dec(24)} @!leader {dec(24)}", "", ""), set()),
        (roles(f"@leader {dec(24)} @!leader {dec(32)}", "", ""), {"divergent"}),
    ],
)
def test_register_pool(body, expected):
    assert codes(body, block=384, directives=".maxnreg 168") == expected


@pytest.mark.parametrize("turn", [1, -1])
def test_a_request_that_hangs_only_if_it_is_served_second(turn):
    borrower = inc(256) + "bar.sync 1, 128;" + dec(168) + "bar.sync 2, 256;"
    bodies = [borrower, inc(256) + "bar.sync 2, 256;"][::turn]
    assert codes(roles(dec(80), *bodies), block=384, directives=".maxnreg 168") == {"deadlock"}


@pytest.mark.parametrize(("layout", "expected"), [("row", set()), ("col", {"bad-operand"})])
def test_a_fragment_of_wmma_keeps_its_layout(layout, expected):
    body = f""".reg .f64 a, b, c<2>;
        wmma.load.a.sync.aligned.{layout}.m8n8k4.f64 {{a}}, [y];
        wmma.load.b.sync.aligned.col.m8n8k4.f64 {{b}}, [y];
        wmma.load.c.sync.aligned.row.m8n8k4.f64 {{c0, c1}}, [y];
        wmma.mma.sync.aligned.row.col.m8n8k4.f64.f64.f64.f64 {{c0, c1}},
            {{a}}, {{b}}, {{c0, c1}};"""
    assert codes(body) == expected


def wmma_sums(action, kind, address):
    registers = "{c0, c1, c2, c3, c4, c5, c6, c7}" if kind == "f32" else "{a0, a1, a2, a3}"
    operands = (registers, f"[{address}]")[:: 1 if action == "load.c" else -1]
    return f"wmma.{action}.sync.aligned.row.m16n16k16.{kind} {', '.join(operands)};"


@pytest.mark.parametrize(
    ("kind", "offset", "expected"),
    [
        ("f32", 32, set()),
        ("f32", 16, {"misaligned"}),
        ("f16", 16, set()),
        ("f16", 8, {"misaligned"}),
    ],
)
def test_a_matrix_of_wmma_is_aligned_to_its_fragment(kind, offset, expected):
    assert codes(".reg .b32 a<4>, c<8>;" + wmma_sums("load.c", kind, f"y+{offset}")) == expected


NARROWED = "".join(f"cvt.rn.f16x2.f32 a{i}, c{2 * i + 1}, c{2 * i};" for i in range(4))
WIDENED = "".join(f"mov.b32 {{h0, h1}}, a{i // 2}; cvt.f32.f16 c{i}, h{i % 2};" for i in range(8))
SPILLED = "st.local.b32 [spill], c0; ld.local.b32 v, [spill]; cvt.rn.f16x2.f32 a0, v, v;"
BOTH_SPILLED = "st.local.b32 [spill], c0; st.local.b32 [spill], a0; ld.local.b32 a0, [spill];"
ROUNDED = "cvt.rn.f16.f32 h0, c0; cvt.f32.f16 c0, h0;"


@pytest.mark.parametrize(
    ("loaded", "change", "stored", "verdict"),
    [
        ("f32", NARROWED, "f16", "undecided"),
        ("f16", WIDENED, "f32", "undecided"),
        ("f32", SPILLED, "f16", "undecided"),
        ("f32", ROUNDED, "f32", "verified"),
        ("f32", wmma_sums("load.c", "f16", "y") + BOTH_SPILLED, "f16", "verified"),
    ],
)
def test_a_fragment_of_wmma_keeps_its_type(loaded, change, stored, verdict):
    body = ".reg .b32 a<4>, c<8>; .reg .b16 h<2>; .local .b32 spill;"
    body += wmma_sums("load.c", loaded, "y") + change + wmma_sums("store.d", stored, "x")
    assert report_of(body, block=32).verdict == verdict


@pytest.mark.parametrize(("metadata", "expected"), [(0x44444444, set()), (0, {"sparse-metadata"})])
def test_a_sparse_product_reads_twice_as_much_of_b(metadata, expected):
    sparse = f"""mov.u32 v, {metadata}; mov.u32 r, dynamic; add.u64 e, d, 128; {FENCE}
        wgmma.mma_async.sp.sync.aligned.m64n8k32.f32.f16.f16
        {{c0, c1, c2, c3}}, d, e, v, 0, 1, 1, 1, 0, 0; {COMMIT}"""
    for offset, races in ((2048 + 384, {"missing-wait"}), (2048 + 512, set())):
        write = f"@first st.shared.u32 [r+{offset}], t;"
        assert codes(START + PUBLISH + sparse + write + wait()) == expected | races
