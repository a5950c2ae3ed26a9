"""PTX that the builders do not emit, held to one result on the GPU and in the simulator."""

import numpy as np
import pytest

import nvsync
from ir_tests.checker.snippets import assembled, codes, kernel
from nvsync.simulator.tensors import swizzled

T = np.arange(64)
LANE = T % 32
STORE = "st.u32 [own], v;"
DYNAMIC = ".extern .shared .align 1024 .b8 dynamic[];"


def result(run, body, given=None, *, size=64, block=64, outside="", **launch):
    out = np.zeros(size, np.uint32)
    run(assembled(body, outside=outside), out, given, None, block=block, **launch)
    return out


FIBONACCI = """.func (.param .b32 out) fib(.param .b32 n) {
    .reg .pred p; .reg .b32 n0, a, b;
    ld.param.b32 n0, [n]; mov.u32 a, n0; setp.lt.u32 p, n0, 2; @p bra DONE;
    { .param .b32 x; .param .b32 y; sub.u32 a, n0, 1; st.param.b32 [x], a;
      call (y), fib, (x); ld.param.b32 a, [y]; }
    { .param .b32 x; .param .b32 y; sub.u32 b, n0, 2; st.param.b32 [x], b;
      call (y), fib, (x); ld.param.b32 b, [y]; }
    add.u32 a, a, b;
    DONE: st.param.b32 [out], a; ret; }"""
POINTERS = """.func (.reg .b32 out) twice(.reg .b32 n) { add.u32 out, n, n; ret; }
    .func (.reg .b32 out) square(.reg .b32 n) { mul.lo.u32 out, n, n; ret; }
    .global .u64 table[2] = {twice, square};"""
PROGRAMS = {
    "recursion": (
        FIBONACCI,
        """{ .param .b32 a; .param .b32 b; and.b32 r, t, 7; st.param.b32 [a], r;
        call (b), fib, (a); ld.param.b32 v, [b]; }""",
        np.array([0, 1, 1, 2, 3, 5, 8, 13])[T % 8],
    ),
    "function pointers": (
        POINTERS,
        """and.b32 r, t, 1; mov.u64 d, table; mad.wide.u32 d, r, 8, d; ld.global.u64 d, [d];
        P: .callprototype (.reg .b32 _) _ (.reg .b32 _); call (v), d, (t), P;""",
        np.where(T % 2, T * T, 2 * T),
    ),
    "indexed branch": (
        "",
        """rem.u32 r, t, 3; TS: .branchtargets A, B, C; brx.idx r, TS;
        A: add.u32 v, t, 100; bra D; B: add.u32 v, t, 200; bra D; C: mov.u32 v, 7; D:""",
        np.choose(T % 3, [T + 100, T + 200, 7]),
    ),
    "loop with two entries": (
        "",
        """mov.u32 v, 0; mov.u32 i, t; and.b32 r, t, 1; setp.eq.u32 p, r, 1; @p bra B;
        A: add.u32 v, v, 10; B: add.u32 v, v, 1; shr.u32 i, i, 1; setp.ne.u32 p, i, 0; @p bra A;""",
        [11 * max(int(t).bit_length(), 1) - 10 * (t % 2) for t in T],
    ),
    "generic pointers to three spaces": (
        ".const .u32 numbers[2] = {5, 6};",
        """.local .u32 mine[2]; st.local.u32 [mine+4], t; st.shared.u32 [slot], 9;
        cvta.local.u64 d, mine; add.u64 d, d, 4; rem.u32 r, t, 3;
        cvt.u64.u32 e, slot; cvta.shared.u64 e, e; setp.eq.u32 p, r, 1; selp.b64 d, e, d, p;
        cvta.const.u64 e, numbers; setp.eq.u32 p, r, 2; selp.b64 d, e, d, p;
        ld.u32 v, [d]; isspacep.shared p, d; @p add.u32 v, v, 100;""",
        np.choose(T % 3, [T, 109, 5]),
    ),
    "signs and packing": (
        "",
        """.reg .b16 lo, hi; neg.s32 r, t; st.shared.u32 [slot], r; ld.shared.s8 r, [slot];
        mov.b32 {lo, hi}, r; mov.b32 v, {hi, lo};""",
        (-T >> 16 & 0xFFFF) | (-T & 0xFFFF) << 16,
    ),
    "a shuffle in both arms": (
        "",
        """setp.lt.u32 p, lane, 16; @p bra LOW; add.u32 r, t, 100;
        shfl.sync.bfly.b32 v, r, 16, 31, -1; add.u32 v, v, 1000; bra BOTH;
        LOW: shfl.sync.bfly.b32 v, t, 16, 31, -1; BOTH:""",
        np.where(LANE < 16, T + 116, T - 16 + 1000),
    ),
}


@pytest.mark.filterwarnings("ignore:.*Stack size")
@pytest.mark.parametrize("name", PROGRAMS)
def test_program(name, run):
    outside, body, expected = PROGRAMS[name]
    np.testing.assert_array_equal(result(run, body + STORE, outside=outside), expected)


@pytest.mark.parametrize("trans", ["", ".trans"])
def test_ldmatrix_and_stmatrix(trans, run):
    body = f"""mad.wide.u32 d, t, 16, y; ld.v4.u32 {{i, r, v, w}}, [d];
        mov.u32 s, tile; mad.lo.u32 s, t, 16, s; st.shared.v4.u32 [s], {{i, r, v, w}}; bar.sync 0;
        ldmatrix.sync.aligned.m8n8.x4{trans}.shared.b16 {{i, r, v, w}}, [s];
        mad.wide.u32 d, t, 16, x; st.v4.u32 [d], {{i, r, v, w}}; bar.sync 0;
        stmatrix.sync.aligned.m8n8.x2.shared.b16 [s], {{w, v}}; bar.sync 0;
        ld.shared.v4.u32 {{i, r, v, w}}, [s]; st.v4.u32 [d+1024], {{i, r, v, w}};"""
    given = np.arange(512, dtype=np.uint16).reshape(2, 4, 8, 8)
    held, stored = result(run, body, given, size=512).view(np.uint16).reshape(2, 512)
    matrices = given.swapaxes(2, 3) if trans else given
    np.testing.assert_array_equal(
        held.reshape(2, 32, 4, 2).swapaxes(1, 2).ravel(), matrices.ravel()
    )
    expected = np.concatenate([matrices[:, [3, 2]], given[:, 2:]], 1)
    np.testing.assert_array_equal(stored, expected.ravel())


@pytest.mark.parametrize(
    ("swizzle", "row"), [("none", 32), ("32B", 32), ("64B", 64), ("128B", 128), ("128B", 32)]
)
def test_a_tile_lies_swizzled_in_shared_memory(swizzle, row, run):
    body = f"""mov.u32 s, dynamic; mad.lo.u32 r, t, 16, s; st.shared.v4.u32 [r], {{0, 0, 0, 0}};
        @first mbarrier.init.shared.b64 [full], 1; fence.proxy.async; bar.sync 0;
        @first mbarrier.arrive.expect_tx.shared.b64 _, [full], {16 * row};
        @first cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes
            [s], [e, {{4, -1}}], [full];
        mov.u64 d, %globaltimer; add.u64 d, d, 200000000;
        POLL: mbarrier.test_wait.parity.shared.b64 p, [full], 0; @p bra LANDED;
        mov.u64 e, %globaltimer; setp.lt.u64 p, e, d; @p bra POLL; trap;
        LANDED: ld.shared.v4.u32 {{i, s, v, w}}, [r];
        mad.wide.u32 d, t, 16, x; st.v4.u32 [d], {{i, s, v, w}};"""
    body = "cvta.param.u64 e, map;" + body
    binary = assembled(body, outside=DYNAMIC, parameters=", .param .align 64 .b8 map[128]")
    tensor, out = np.arange(1, 1025, dtype=np.uint32).reshape(32, 32), np.zeros(512, np.uint32)
    description = nvsync.TensorMap(tensor, box=(16, row // 4), swizzle=swizzle)
    run(binary, out, None, None, description, block=128, shared=2048)
    width = row if swizzle == "none" else int(swizzle[:-1])
    rows = np.zeros((2048 // width, width // 4), np.uint32)
    rows[:16, : row // 4] = np.pad(tensor, ((1, 0), (0, 4)))[:16, 4 : 4 + row // 4]
    piece = np.arange(128)
    order = piece if swizzle == "none" else piece ^ (piece // 8 % (width // 16))
    np.testing.assert_array_equal(out.reshape(128, 4), rows.reshape(128, 4)[order])


def test_arrays_may_overlap_and_be_strided(run):
    data = np.arange(256, dtype=np.uint32)
    body = "mad.wide.u32 d, t, 8, y; ld.u32 v, [d]; bar.sync 0; st.u32 [own], v;"
    run(assembled(body), data[1:65], data[::2], None, block=64)
    np.testing.assert_array_equal(data[:66], [0, *(2 * T), 65])


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("st.u32 [own], t; @leader bar.sync 1, 64;", "barrier 1 waits for 64 threads"),
        ("st.u32 [own], t; @first trap;", "traps"),
        ("st.u32 [own+4], t;", "outside px, which has 256 bytes"),
        ("ld.u32 v, [y];", "the address 0x0 is in no buffer"),
        ("ld.shared.u32 v, [slot];" + STORE, "shared memory that nothing has written"),
        ("mov.u32 v, %pm0;" + STORE, "depends on %pm0"),
    ],
)
def test_a_failed_simulation_names_its_cause_and_changes_nothing(body, message):
    out = np.zeros(64, np.uint32)
    with pytest.raises(nvsync.LaunchError, match=message):
        nvsync.simulate(assembled(body), out, None, None, block=64)
    assert not out.any()


def test_lanes_take_a_lock_in_turn():
    # Never launch this: an H100 hangs, as the warp meets for the barrier before the unlock.
    body = """@first st.shared.v2.u32 [tile], {0, 0}; bar.sync 0;
        LOCK: atom.acquire.cta.shared.cas.b32 r, [tile], 0, 1; setp.ne.u32 p, r, 0; @p bra LOCK;
        ld.shared.u32 v, [tile+4]; add.u32 v, v, t; st.shared.u32 [tile+4], v;
        st.release.cta.shared.u32 [tile], 0; barrier.sync 0; ld.shared.u32 v, [tile+4];"""
    np.testing.assert_array_equal(result(nvsync.simulate, body + STORE), T.sum())
    assert codes(body + STORE, schedules=2) == {"warp-waits-for-itself"}
    inside = body.replace("@p bra LOCK;", "@p bra AGAIN;").replace(
        "barrier.sync", "AGAIN: @p bra LOCK; barrier.sync"
    )
    assert codes(inside + STORE, schedules=2) == set()


@pytest.mark.parametrize(
    ("lap", "expected"),
    [
        ("setp.eq.u32 p, i, 0; @p atom.add.u32 r, [flag], 1; COUNT", set()),
        ("ld.relaxed.gpu.u32 r, [flag]; COUNT", set()),
        ("ld.relaxed.gpu.u32 r, [flag]; setp.ne.u32 q, r, 0; @q bra ON; COUNT", set()),
        ("ld.relaxed.gpu.u32 r, [flag]; add.u32 i, i, r;", {"warp-waits-for-itself"}),
    ],
)
def test_a_loop_that_a_counter_ends_does_not_wait_for_its_warp(lap, expected):
    body = f"""mov.u32 i, 0; mov.u32 r, 0; @first bra ON;
        L0: {lap.replace("COUNT", "add.u32 i, i, 1;")} setp.lt.u32 p, i, 9; @p bra L0;
        ON: red.add.u32 [flag], 1; st.u32 [own], r;"""
    assert codes(body, block=2) == expected


def test_launch_control_hands_out_every_cta_once():
    body = """@first mbarrier.init.shared.b64 [full], 1; mov.u32 i, 0; .reg .b128 answer;
        WORK: mad.wide.u32 d, cta, 4, x; red.add.u32 [d], 1;
        mbarrier.arrive.expect_tx.shared.b64 _, [full], 16;
        clusterlaunchcontrol.try_cancel.async.shared::cta.mbarrier::complete_tx::bytes.b128
            [tile], [full];
        WAIT full, i; xor.b32 i, i, 1; ld.shared.b128 answer, [tile];
        clusterlaunchcontrol.query_cancel.is_canceled.pred.b128 p, answer; @!p ret;
        clusterlaunchcontrol.query_cancel.get_first_ctaid.v4.b32.b128 {cta, r, s, _}, answer;
        bra WORK;"""
    out = np.zeros(9, np.uint32)
    nvsync.simulate(assembled(body, arch="sm_100a"), out, None, None, grid=9, block=1)
    np.testing.assert_array_equal(out, 1)


def test_a_multicast_answer_to_try_cancel_reaches_each_cta():
    body = """mbarrier.init.shared.b64 [full], 1;
        mbarrier.arrive.expect_tx.shared.b64 _, [full], 16;
        barrier.cluster.arrive; barrier.cluster.wait; .reg .b128 answer; @second bra ASKED;
        clusterlaunchcontrol.try_cancel.async.shared::cta.mbarrier::complete_tx::bytes\
.multicast::cluster::all.b128 [tile], [full];
        ASKED: WAIT full, 0; ld.shared.b128 answer, [tile];
        clusterlaunchcontrol.query_cancel.get_first_ctaid::x.b32.b128 v, answer;
        mad.wide.u32 d, cta, 4, x; st.u32 [d], v; barrier.cluster.arrive; barrier.cluster.wait;"""
    out = np.zeros(4, np.uint32)
    nvsync.simulate(assembled(body, arch="sm_100a"), out, None, None, grid=4, block=1, cluster=2)
    np.testing.assert_array_equal(out, [2, 2, 0, 0])


@pytest.mark.parametrize(
    ("atom", "rows"),
    [(32, "01234567 23016745 45670123 67452301 01234567"), (64, "01234567 45670123 01234567")],
)
def test_a_swizzle_in_wide_atoms_follows_the_isas_table(atom, rows):
    expected = [int(digit) for digit in rows.replace(" ", "")]
    assert (swizzled(np.arange(len(expected)) * 16, 128, atom) // 16 % 8).tolist() == expected


def test_modules_of_ptx_are_linked():
    header = ".version 8.0\n.target sm_90a\n.address_size 64\n"
    signature = ".func (.param .b32 out) seven()"
    library = f"{header}.visible {signature} {{ st.param.b32 [out], 7; ret; }}"
    body = "{ .param .b32 a; call (a), seven, (); ld.param.b32 v, [a]; }" + STORE
    binary = nvsync.compile([kernel(body, outside=f".extern {signature};"), library], "sm_90a")
    out = np.zeros(64, np.uint32)
    nvsync.simulate(binary, out, None, None, block=64)
    np.testing.assert_array_equal(out, 7)


@pytest.mark.parametrize(("row", "found"), [("0", "same-value-store"), ("lane", "missing-wait")])
def test_a_warp_may_issue_one_tensor_store_but_not_overlapping_ones(row, found):
    body = f"""st.shared.u32 [slot], t; fence.proxy.async; bar.sync 0; cvta.param.u64 e, map;
        cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [e, {{0, {row}}}], [tile];
        cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"""
    binary = assembled(body, parameters=", .param .align 64 .b8 map[128]")
    tensor = nvsync.TensorMap(np.zeros((64, 16), np.uint32), box=(2, 16))
    report = nvsync.check(binary, None, None, None, tensor, block=32)
    assert {finding.code for finding in report.findings} == {found}
