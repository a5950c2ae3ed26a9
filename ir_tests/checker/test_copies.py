"""Asynchronous copies, proxies and wgmma."""

import re

import numpy as np
import pytest

import nvsync
from ir_tests.checker.snippets import assembled, check, codes, is_proved, kernel
from ir_tests.checker.test_barriers import CLUSTER, PEER, READ_WARP, WRITE, init

COPY = "cp.async.ca.shared.global [slot], [own], 4;"
COPY_HIGH = "cp.async.ca.shared.global [slot+512], [own], 4;"
COMMIT, READ = "cp.async.commit_group;", "ld.shared.u32 v, [slot];"
READ_HIGH = "ld.shared.u32 v, [slot+512];"
PROXY, SYNC = "fence.proxy.async.shared::cta;", "bar.sync 0;"
LOAD = """@first cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [tile], [x],
    256, [full];"""
STORE = """@first cp.async.bulk.global.shared::cta.bulk_group [y], [tile], 256;
    cp.async.bulk.commit_group;"""
DONE, READ_DONE = "cp.async.bulk.wait_group 0;", "cp.async.bulk.wait_group.read 0;"
TRACK = "cp.async.mbarrier.arrive.shared.b64 [full];"
ARRIVE = "mbarrier.arrive.shared.b64 _, [full];"
WAIT, TRY = "WAIT full, 0;", "mbarrier.try_wait.parity.shared.b64 p, [full], 0;"
# A and B are the same 64 rows of 32 bytes, in dynamic shared memory.
MMA = """mov.u32 r, dynamic; bfe.u32 r, r, 4, 14; cvt.u64.u32 d, r; or.b64 d, d, 0x1000080000;
    wgmma.fence.sync.aligned;
    wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {i, s, v, w}, d, d, 0, 1, 1, 0, 0;
    wgmma.commit_group.sync.aligned;"""
MMA_DONE = "wgmma.wait_group.sync.aligned 0;"


def expect(size):
    return f"@first mbarrier.arrive.expect_tx.shared.b64 _, [full], {size};"


CASES = {
    "own data": (f"{COPY} cp.async.wait_all; {READ}", None),
    "no wait": (f"{COPY} {COMMIT} {SYNC} {READ}", "missing-wait"),
    "no commit": (f"{COPY} cp.async.wait_group 0; {READ}", "missing-wait"),
    "older group": (f"{COPY} {COMMIT} {COPY_HIGH} {COMMIT} cp.async.wait_group 1; {READ}", None),
    "newer group": (
        f"{COPY} {COMMIT} {COPY_HIGH} {COMMIT} cp.async.wait_group 1; {READ_HIGH}",
        "missing-wait",
    ),
    "empty group": (f"{COPY} {COMMIT} {COMMIT} cp.async.wait_group 1; {READ}", None),
    "groups are each thread's": (
        f"{COPY} {COMMIT} @leader {COMMIT} cp.async.wait_group 1; {READ}",
        "missing-wait",
    ),
    "another's data": (f"{COPY} cp.async.wait_all; {SYNC} {READ_WARP}", None),
    "barrier before the wait": (f"{COPY} {SYNC} cp.async.wait_all; {READ_WARP}", "missing-wait"),
    "source overwritten": (f"{COPY} st.u32 [own], t; cp.async.wait_all;", "missing-wait"),
    "tracked": (f"{init(64)} {COPY} {TRACK} {ARRIVE} {WAIT} {READ_WARP}", None),
    "tracked, noinc": (
        f"{init(64)} {COPY} {TRACK.replace('.shared', '.noinc.shared')} {WAIT} {READ_WARP}",
        None,
    ),
    "not tracked": (f"{init(64)} {COPY} {ARRIVE} {WAIT} {READ_WARP}", "missing-wait"),
    "tracked too late": (
        f"{init(64)} {COPY} @!leader {ARRIVE} {TRACK} @leader {ARRIVE} {WAIT}",
        "barrier-overrun",
    ),
    "bulk load": (init(1) + expect(256) + LOAD + WAIT + READ, None),
    "copy before expect": (init(1) + LOAD + expect(256) + WAIT + READ, None),
    "bulk load, no wait": (init(1) + expect(256) + LOAD + SYNC + READ + WAIT, "missing-wait"),
    "one try": (init(1) + expect(256) + LOAD + SYNC + TRY + READ, "missing-wait"),
    "one try, tracked": (f"{init(64)} {COPY} {TRACK} {ARRIVE} {SYNC} {TRY} {READ}", "missing-wait"),
    "too many bytes expected": (init(1) + expect(512) + LOAD + WAIT, "deadlock"),
    "too few": (init(1) + expect(64) + LOAD + WAIT, "deadlock"),
    "none": (init(1) + expect(0) + LOAD + WAIT + READ, "barrier-overrun"),
    "expected by one who does not arrive": (
        f"""{init(32)} @first mbarrier.expect_tx.shared.b64 [full], 256; {LOAD} @!leader {ARRIVE}
        {WAIT}""",
        "barrier-overrun",
    ),
    "exit during a load": (init(1) + expect(256) + LOAD, "exit-while-in-use"),
    "load over a write": (WRITE + init(1) + expect(256) + LOAD + WAIT, "missing-proxy-fence"),
    "load over a read": (READ + init(1) + expect(256) + LOAD + WAIT, None),
    "load races a read": (init(1) + READ + expect(256) + LOAD + WAIT, "data-race"),
    "writers fence": (WRITE + PROXY + SYNC + STORE + DONE, None),
    "issuer fences": (f"{WRITE} {SYNC} @first {PROXY} {STORE} {READ_DONE}", None),
    "no proxy fence": (WRITE + SYNC + STORE + DONE, "missing-proxy-fence"),
    "fence too early": (PROXY + WRITE + SYNC + STORE + DONE, "missing-proxy-fence"),
    "one writer fences": (f"{WRITE} @first {PROXY} {SYNC} {STORE} {DONE}", "missing-proxy-fence"),
    "fence of another space": (
        f"{WRITE} fence.proxy.async.global; {SYNC} {STORE} {DONE}",
        "missing-proxy-fence",
    ),
    "global source": (
        "st.u32 [own], t; fence.proxy.async;" + init(1) + expect(256) + LOAD + WAIT,
        None,
    ),
    "global source, shared fence": (
        "st.u32 [own], t;" + PROXY + init(1) + expect(256) + LOAD + WAIT,
        "missing-proxy-fence",
    ),
    "source reused": (WRITE + PROXY + SYNC + STORE + READ_DONE + SYNC + WRITE, None),
    "source reused early": (WRITE + PROXY + SYNC + STORE + SYNC + WRITE + DONE, "missing-wait"),
    "result read": (WRITE + PROXY + SYNC + STORE + DONE + SYNC + "ld.u32 v, [y];", None),
    "result read after .read": (
        WRITE + PROXY + SYNC + STORE + READ_DONE + SYNC + "ld.u32 v, [y];",
        "missing-wait",
    ),
    "exit during a store": (WRITE + PROXY + SYNC + STORE, "exit-while-in-use"),
    "odd size": (init(1) + "add.u32 r, cta, 24;" + LOAD.replace("256", "r"), "bad-operand"),
    "past the end": (init(1) + LOAD.replace("256", "2048"), "out-of-bounds"),
}


@pytest.mark.parametrize("name", CASES)
def test_copy(name):
    body, code = CASES[name]
    report = check(body)
    assert report.every_schedule if code is None else code in {f.code for f in report.errors}, (
        report
    )


@pytest.mark.parametrize(("end", "expected"), [(WAIT + READ, set()), ("", {"exit-while-in-use"})])
def test_asynchronous_stores_to_a_peer(end, expected):
    store = "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.u32 [s], t, [w];"
    assert codes(init(1, then=CLUSTER) + expect(256) + PEER + store + end, cluster=2) == expected


@pytest.mark.parametrize(("start", "is_right"), [(CLUSTER, True), (SYNC, False)])
def test_multicast(start, is_right):
    load = LOAD.replace("bytes", "bytes.multicast::cluster").replace("[full]", "[full], 3")
    body = (
        f"{init(1, then=start)} {expect(256)} @second bra GET; {load} GET: {WAIT} {READ} {CLUSTER}"
    )
    assert check(body, cluster=2).every_schedule == is_right


FILL = "mov.u32 slot, dynamic; mad.lo.u32 slot, t, 16, slot; st.shared.v4.u32 [slot], {t, t, t, t};"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (FILL + PROXY + SYNC + MMA + MMA_DONE + FILL, set()),
        (FILL + SYNC + MMA + MMA_DONE, {"missing-proxy-fence"}),
        (FILL + PROXY + MMA + MMA_DONE, {"data-race"}),
        (FILL + PROXY + SYNC + MMA + SYNC + FILL + MMA_DONE, {"missing-wait"}),
        (MMA + MMA_DONE + "setp.eq.u32 p, v, 0; @p bra END; " + SYNC, {"unknown-value"}),
    ],
)
def test_wgmma_reads_shared_memory_until_its_wait(body, expected):
    outside = ".extern .shared .align 128 .b8 dynamic[];"
    assert codes(body, block=128, shared=2048, outside=outside) == expected


EDIT = "@first tensormap.replace.tile.global_address.global.b1024.b64 [flag], y;"
MAP_RELEASE = "fence.proxy.tensormap::generic.release.gpu;"
MAP_ACQUIRE = "fence.proxy.tensormap::generic.acquire.gpu [flag], 128;"
TENSOR_LOAD = """@first cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes
    [tile], [flag, {0, 0}], [full];"""


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        ("", set()),
        (EDIT + MAP_RELEASE + MAP_ACQUIRE, set()),
        (EDIT + MAP_RELEASE, {"missing-proxy-fence"}),
        (EDIT + MAP_RELEASE + MAP_ACQUIRE.replace("flag", "y"), {"missing-proxy-fence"}),
        (EDIT + MAP_ACQUIRE, {"missing-proxy-fence"}),
    ],
)
def test_a_tensor_map_that_the_kernel_edits(start, expected):
    args = {2: nvsync.TensorMap(np.zeros((16, 16), np.float32), box=(8, 8))}
    assert codes(start + init(1) + expect(256) + TENSOR_LOAD + WAIT + READ, args=args) == expected


@pytest.mark.parametrize(
    ("scope", "user", "expected"),
    [("gpu", 1, set()), ("cta", 0, set()), ("cta", 1, {"missing-proxy-fence"})],
)
def test_the_release_of_a_tensor_map_has_a_scope(scope, user, expected):
    args = {2: nvsync.TensorMap(np.zeros((16, 16), np.float32), box=(8, 8))}
    body = f"""@second bra L0; {EDIT} {MAP_RELEASE.replace("gpu", scope)}
        st.release.gpu.u32 [x], 1;
        L0: ld.acquire.gpu.u32 r, [x]; setp.eq.u32 p, r, 0; @p bra L0;
        setp.ne.u32 p, cta, {user}; @p ret; {MAP_ACQUIRE}"""
    body += init(1) + expect(256) + TENSOR_LOAD + WAIT
    assert codes(body, args=args, grid=2, block=1) == expected


def test_a_tensor_map_that_the_kernel_makes():
    settings = ["global_address.b64 x", "rank.b32 1", "elemtype.b32 7", "global_stride.b64 0, 64"]
    settings += (f"{field}.b32 {axis}, 8" for field in ("global_dim", "box_dim") for axis in (0, 1))
    body = "".join(
        "@first tensormap.replace.tile.{}.shared::cta.b1024.{} [tile+512], {};".format(
            *re.split("[. ]", each, maxsplit=2)
        )
        for each in settings
    )
    body = f"""@leader st.shared.u32 [slot+512], 0; bar.warp.sync -1; {body} bar.warp.sync -1;
        @leader
        tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned
            [flag], [tile+512], 128;
        {MAP_ACQUIRE} {init(1)} {expect(256)} {TENSOR_LOAD} {WAIT} {READ} bar.sync 0;
        mad.wide.u32 d, t, 4, y; st.u32 [d], v;"""
    assert is_proved(body)
    tensor, out = np.arange(128, dtype=np.uint32).reshape(8, 16), np.zeros((8, 8), np.uint32)
    nvsync.simulate(assembled(body), tensor, out, np.zeros(128, np.uint8), block=64)
    np.testing.assert_array_equal(out, tensor[:, :8])


def test_a_tile_covers_only_its_own_rows():
    tensor = np.zeros((16, 16), np.float32)
    args = {0: tensor, 2: nvsync.TensorMap(tensor, box=(8, 8))}
    body = init(1) + expect(256) + TENSOR_LOAD + "@first st.u32 [x+{}], 1;" + WAIT
    assert is_proved(body.replace("{}", "96"), args=args)
    assert codes(body.replace("{}", "92"), args=args) == {"missing-wait"}


def test_a_warpgroup_must_be_whole():
    outside = ".extern .shared .align 128 .b8 dynamic[];"
    assert codes(MMA + MMA_DONE, block=64, shared=2048, outside=outside) == {"divergent"}
    body = "@leader setmaxnreg.dec.sync.aligned.u32 24; st.u32 [own], t;"
    assert [f.code for f in nvsync.check(kernel(body), block=128).findings] == ["divergent"]


def test_a_pointer_that_is_no_tensor_map():
    assert codes(init(1) + TENSOR_LOAD) == {"bad-operand"}


@pytest.mark.parametrize(
    ("column", "stores", "expected"),
    [(4, False, set()), (1, False, {"misaligned"}), (-4, True, {"bad-operand"})],
)
def test_coordinates_that_the_copy_engine_refuses(column, stores, expected):
    load = re.sub(r"\{[^}]*\}", f"{{{column}, 0}}", TENSOR_LOAD)
    store = "@first cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [flag, {-4, 0}], [tile];"
    body = store if stores else init(1) + expect(256) + load + WAIT
    args = {2: nvsync.TensorMap(np.zeros((16, 16), np.float32), box=(8, 8))}
    assert codes(body, args=args) == expected
