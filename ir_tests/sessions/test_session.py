"""`nvsync.Session`: the order among launches, and what arguments can hold."""

import gc
import runpy

import numpy as np
import pytest

import nvsync
from ir_tests.support import ROOT, SHARED, needs_shared
from nvsync import InputError, Session


def kernel(body, parameters=".param .u64 a, .param .u64 b", variables=""):
    """`%a` and `%b` hold those parameters, and `%own` is `%a` plus this thread's word."""
    loads = "".join(
        f"ld.param.u64 %{name}, [{name}];" for name in "ab" if f".u64 {name}" in parameters
    )
    return f""".version 8.0
    .target sm_90a
    .address_size 64
    {variables}
    .visible .entry k({parameters}) .reqntid 32 {{
    .reg .b64 %a, %b, %own, %p; .reg .b32 %t, %v, %w; .reg .pred %q;
    mov.u64 %a, 0; {loads} mov.u32 %t, %tid.x; mad.wide.u32 %own, %t, 4, %a;
    {body.replace(";", ";" + chr(10))}
    ret; }}"""


INCREMENT = "ld.global.u32 %v, [%own]; add.u32 %v, %v, 1; st.global.u32 [%own], %v;"
SPIN = "again: ld.acquire.{0}.global.u32 %v, [%b]; setp.eq.u32 %q, %v, 0; @%q bra again;"
SIGNAL = "bar.sync 0; setp.eq.u32 %q, %t, 0; @%q st.release.{0}.global.u32 [%b], 1;"
TRIGGER, WAIT = "griddepcontrol.launch_dependents;", "griddepcontrol.wait;"
ADD_ONE = kernel(INCREMENT)


def codes(session):
    return {finding.code for finding in session.report().findings}


def nothing(session, first, second):
    pass


def event(session, first, second):
    session.wait(session.record(first), second)


def through_a_third_stream(session, first, second):
    third = session.stream()
    event(session, first, third)
    event(session, third, second)


def event_the_wrong_way(session, first, second):
    event(session, second, first)


def host_waits_for_the_stream(session, first, second):
    session.synchronize(first)


def host_waits_for_an_event(session, first, second):
    session.synchronize(session.record(first))


def host_waits_for_another_stream(session, first, second):
    session.read(session.allocate(4), stream=second)


@pytest.mark.parametrize(
    ("between", "is_ordered"),
    [
        (nothing, False),
        (event, True),
        (through_a_third_stream, True),
        (event_the_wrong_way, False),
        (host_waits_for_the_stream, True),
        (host_waits_for_an_event, True),
        (host_waits_for_another_stream, False),
    ],
)
@pytest.mark.parametrize("device", [0, 1])
def test_what_orders_two_streams(between, is_ordered, device):
    session = Session(gpus=2)
    data, first, second = session.allocate(32, np.int32), session.stream(), session.stream(device)
    session.launch(ADD_ONE, data, None, stream=first)
    between(session, first, second)
    session.launch(ADD_ONE, data, None, stream=second)
    report = session.report()
    assert report.ok == is_ordered and report.launches == 2
    assert (session.read(data) == 2).all() or not is_ordered
    for finding in report.findings:
        assert finding.code == "data-race"
        assert {(s.launch.number, s.launch.location.file) for s in finding.sites} == {
            (1, __file__),
            (2, __file__),
        }


@pytest.mark.parametrize("blocking", [False, True])
def test_the_default_stream_orders_blocking_streams(blocking):
    session = Session()
    data = session.allocate(32, np.int32)
    for stream in (session.stream(blocking=blocking), None, session.stream(blocking=blocking)):
        session.launch(ADD_ONE, data, None, stream=stream)
    assert session.report().ok == blocking


@pytest.mark.parametrize("copy", ["write", "read"])
def test_a_copy_races_with_a_kernel_on_another_stream(copy):
    session = Session()
    data = session.allocate(32, np.int32, name="data")
    session.launch(ADD_ONE, data, None, stream=session.stream())
    session.write(data[8:], 5) if copy == "write" else session.read(data)
    finding = session.report().errors[0]
    assert "data" in finding.message
    assert any(f"session.{copy}(" in (site.source or "") for site in finding.sites)


@pytest.mark.parametrize(
    ("primary", "secondary", "dependent", "is_right"),
    [
        (TRIGGER + INCREMENT, WAIT + INCREMENT, True, True),
        (TRIGGER + INCREMENT, INCREMENT + WAIT, True, False),
        (INCREMENT + TRIGGER, INCREMENT + WAIT, True, False),  # a trigger publishes nothing
        (TRIGGER + INCREMENT, INCREMENT + WAIT, False, True),
        (TRIGGER + "ld.global.u32 %v, [%own];", "st.global.u32 [%own], 1;" + WAIT, True, False),
        (TRIGGER + INCREMENT, WAIT + "ld.global.nc.u32 %v, [%own];", True, False),
        (TRIGGER + INCREMENT, WAIT + "ld.global.nc.u32 %v, [%own];", False, True),
    ],
)
@pytest.mark.parametrize("apart", [False, True], ids=["together", "run apart"])
def test_dependent_launch(primary, secondary, dependent, is_right, apart):
    session = Session()
    data = session.allocate(32, np.int32)
    session.launch(kernel(primary), data, None)
    if apart:
        session.synchronize(session.stream())
    session.launch(kernel(secondary), data, None, dependent=dependent)
    assert session.report().verdict == ("verified" if is_right else "failed")


@pytest.mark.parametrize(
    ("scope", "device", "is_right"), [("gpu", 0, True), ("sys", 1, True), ("gpu", 1, False)]
)
def test_a_kernel_waits_for_a_later_one_while_the_host_waits_for_a_third(scope, device, is_right):
    session = Session(gpus=2)
    data, flag, other = (session.allocate(32, np.int32) for _ in range(3))
    waiting = session.stream()
    session.launch(kernel(SPIN.format(scope) + INCREMENT), data, flag, stream=waiting)
    session.launch(ADD_ONE, data, None, stream=waiting)
    session.launch(ADD_ONE, other, None)
    assert session.read(other)[0] == 1
    session.launch(
        kernel(INCREMENT + SIGNAL.format(scope)), data, flag, stream=session.stream(device)
    )
    assert session.report().ok == is_right
    assert (session.read(data) == 3).all()


def test_a_bounded_wait_does_not_expire_while_the_host_does_other_work():
    session = Session()
    flag, count = (
        session.allocate(1, np.int32),
        "add.u32 %w, %w, 1; setp.eq.u32 %q, %w, 99; @%q trap;",
    )
    data = np.zeros(32, np.int32)
    body = "mov.u32 %w, 0;" + SPIN.format("gpu").replace("again:", f"again: {count}")
    session.launch(kernel(body + INCREMENT), data, flag, stream=session.stream())
    session.read(session.allocate(4))
    session.launch(kernel(SIGNAL.format("gpu")), None, flag)
    session.synchronize()
    assert data.all()


def test_launches_behind_a_trap_are_still_run_and_checked():
    session, data = Session(), np.zeros(32, np.int32)
    for body in ("trap;", INCREMENT, "st.global.u32 [%own+128], 1;"):
        session.launch(kernel(body), data, None)
    assert codes(session) == {"trap", "out-of-bounds"} and data.all()


@pytest.mark.parametrize(("cooperative", "expected"), [(True, set()), (False, {"trap"})])
def test_the_grid_of_cooperative_groups_needs_a_cooperative_launch(cooperative, expected):
    needs_workspace = "mov.u32 %v, %envreg2; mov.u32 %w, %envreg1; or.b32 %v, %v, %w;"
    ptx = kernel(f"{needs_workspace} setp.eq.u32 %q, %v, 0; @%q trap;")
    session = Session()
    session.launch(ptx, None, None, cooperative=cooperative)
    assert codes(session) == expected


def test_a_race_is_found_across_a_long_queue_and_the_past_stays_short(monkeypatch):
    monkeypatch.setattr("nvsync.sessions.order.QUEUE_DEPTH", 8)
    monkeypatch.setattr("nvsync.sessions.pending._LONGEST_QUEUE", 4)
    session = Session()
    data, other = session.allocate(32, np.int32), session.allocate(32, np.int32)
    session.launch(ADD_ONE, data, None, stream=session.stream())
    for _ in range(63):
        session.launch(ADD_ONE, other, None)
    assert len(session._driver._pending._explorer.past.layers) <= 4
    session.launch(ADD_ONE, data, None)
    assert {site.launch.number for site in session.report().errors[0].sites} == {1, 65}


def test_waiting_for_a_later_kernel_of_the_same_stream_is_a_deadlock():
    session = Session()
    flag = session.allocate(1, np.int32)
    session.launch(kernel(SPIN.format("gpu")), None, flag)
    session.launch(kernel(SIGNAL.format("gpu")), None, flag)
    assert codes(session) == {"deadlock"}


def test_a_long_queue_keeps_a_waiting_kernel_and_frees_what_has_run():
    session = Session()
    flag, data = session.allocate(1, np.int32), np.zeros(32, np.int32)
    session.launch(kernel(SPIN.format("gpu")), None, flag, stream=session.stream())
    for _ in range(300):
        session.launch(ADD_ONE, data, session.allocate(4))
    session.launch(kernel(SIGNAL.format("gpu")), None, flag)
    assert session.report().ok and (data == 300).all()


def test_all_reduce_needs_the_system_scope():
    example = runpy.run_path(str(ROOT / "examples" / "two_gpu_all_reduce.py"))
    values = np.ones((2, 256), np.float32)
    assert example["all_reduce"](example["build"]("sys"), values)[1].ok
    report = example["all_reduce"](example["build"]("gpu"), values)[1]
    assert "narrow-scope" in {finding.code for finding in report.errors}


STRUCT = ".param .align 8 .b8 s[24]"
THROUGH_STRUCT = """ld.param.u8 %w, [s]; ld.param.u64 %p, [s+8]; ld.global.u64 %p, [%p+8];
    ld.param.u16 %v, [s+16]; add.u32 %v, %v, %w;
    mad.wide.u32 %p, %t, 4, %p; st.global.u32 [%p], %v;"""


@pytest.mark.parametrize("is_on_host", [False, True])
def test_a_struct_holds_a_table_of_pointers(is_on_host):
    session = Session()
    data = np.zeros(40, np.int32) if is_on_host else session.allocate(40, np.int32)
    fields = {"small": np.uint8(3), "table": [None, data[8:]], "last": np.uint16(400)}
    session.launch(kernel(THROUGH_STRUCT, STRUCT), fields)
    assert session.report().ok
    assert (data if is_on_host else session.read(data)).tolist() == [0] * 8 + [403] * 32


def test_a_finding_names_the_member_of_a_table():
    session = Session()
    session.launch(kernel(THROUGH_STRUCT, STRUCT), (b"\1", [None, np.zeros(8, np.int32)], b"\0\0"))
    assert "[1][1]" in session.report().errors[0].message


LOAD_TILE = """{} setp.eq.u32 %q, %t, 0; @%q mbarrier.init.shared.b64 [full], 1;
    fence.proxy.async; bar.sync 0;
    @%q mbarrier.arrive.expect_tx.shared.b64 _, [full], 128;
    @%q cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes
        [tile], [%p, {{4, 2}}], [full];
    again: mbarrier.try_wait.parity.shared.b64 %q, [full], 0; @!%q bra again;
    mov.u32 %w, tile; mad.lo.u32 %w, %t, 4, %w; ld.shared.u32 %v, [%w]; st.global.u32 [%own], %v;"""
TILE = ".shared .align 128 .b8 tile[128]; .shared .align 8 .b64 full;"


class Exported:
    """An array that only DLPack can reach."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_a_dlpack_array_gets_its_results():
    session, data = Session(), np.zeros(32, np.int32)
    session.launch(ADD_ONE, Exported(data), None)
    session.launch(
        kernel(f"ld.global.u64 %a, [%b]; mad.wide.u32 %own, %t, 4, %a; {INCREMENT}"),
        None,
        [Exported(data)],
    )
    assert session.report().ok and (data == 2).all()


def test_a_big_endian_array_is_refused_by_its_place():
    session, data = Session(), np.zeros(32, ">i4")
    for value in (data, [data]):
        with pytest.raises(InputError, match=r"parameter 0.* takes a little-endian"):
            session.launch(ADD_ONE, value, None)
    with pytest.raises(InputError, match="allocate takes a little-endian"):
        session.allocate(data)


@pytest.mark.parametrize("in_struct", [True, False], ids=["struct", "table"])
def test_a_tensor_map_inside(in_struct):
    session, values = Session(), np.arange(256, dtype=np.int32).reshape(16, 16)
    out, tiles = (
        session.allocate((4, 8), np.int32),
        nvsync.TensorMap(session.allocate(values), box=(4, 8)),
    )
    if in_struct:
        find = "mov.u64 %p, s; cvta.param.u64 %p, %p; add.u64 %p, %p, 64;"
        code = kernel(LOAD_TILE.format(find), ".param .u64 a, .param .align 64 .b8 s[192]", TILE)
        session.launch(code, out, (np.int32(1), tiles))
    else:
        session.launch(
            kernel(LOAD_TILE.format("add.u64 %p, %b, 128;"), variables=TILE), out, [tiles, tiles]
        )
    del tiles
    gc.collect()
    np.testing.assert_array_equal(session.read(out), values[2:6, 4:12])
    assert session.report().ok


def test_each_device_has_its_variables_and_they_keep_their_targets():
    body = "ld.global.u64 %p, [target]; ld.const.u32 %v, [step]; red.global.add.u32 [%p], %v;"
    code = kernel(body, "", ".global .align 8 .u64 target; .const .align 4 .u32 step = 1;")
    session = Session(gpus=2)
    totals = session.allocate(2, np.int32)
    session.write(session.variable(code, "step", np.int32, device=1), 5)
    for device in (0, 1):
        session.write(session.variable(code, "target", device=device), [totals[device:]])
        session.launch(code, device=device)
    session.write(session.variable(code, "target"), [session.allocate(4)])
    session.synchronize()
    session.launch(code)
    assert session.report().ok and session.read(totals).tolist() == [32, 160]


def test_views_read_and_copy_as_in_numpy():
    session, values = Session(), np.arange(24.0).reshape(4, 6)
    data = session.allocate(values)
    session.write(data[0], data[3])
    session.write(data[1, 2:4], [7, 8])
    values[0], values[1, 2:4] = values[3], [7, 8]
    for index in (np.s_[:], np.s_[::-1, 1::2], np.s_[1, 2], np.s_[2:2]):
        np.testing.assert_array_equal(session.read(data[index]), values[index])


def test_a_value_that_is_not_modelled_does_not_reach_the_host_unnamed():
    session = Session()
    data = session.allocate(32, np.int32)
    session.launch(kernel("mov.u32 %v, %pm0; st.global.u32 [%own], %v;"), data, None)
    session.read(data)
    assert codes(session) == {"unknown-value"}


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda s: Session(gpus=0), "gpus must be"),
        (lambda s: s.allocate(4, device=1), "no device 1"),
        (lambda s: s.allocate(-1), "cannot allocate"),
        (lambda s: s.launch(ADD_ONE, None), "takes 2 arguments"),
        (lambda s: s.launch(ADD_ONE, Session().allocate(4), None), "no memory of the session"),
        (lambda s: s.launch(ADD_ONE, None, None, stream=Session().stream()), "no stream"),
        (lambda s: s.launch(ADD_ONE, [1], None), "has no size"),
        (lambda s: s.launch(kernel("", STRUCT), (np.int32(1),)), "takes 24 bytes, not 4"),
        (lambda s: s.wait(Session().record()), "no event"),
        (lambda s: s.variable(ADD_ONE, "step"), "no variable 'step'"),
        (lambda s: s.write(s.allocate(4), s.allocate(8)), "cannot write 8 bytes"),
        (lambda s: s.write(s.allocate(4)[::2], 0), "contiguous"),
    ],
)
def test_misuse_is_named_and_the_session_goes_on(misuse, message):
    session, data = Session(), np.zeros(32, np.int32)
    with pytest.raises(InputError, match=message):
        misuse(session)
    session.launch(ADD_ONE, data, None)
    assert session.report().ok and data.all()


def after_a_producer(session, path):
    """It triggers early, and writes the first two arguments."""
    a, b, out = (session.allocate(128, np.int32) for _ in range(3))
    body = TRIGGER + "st.global.u32 [%own], 0; mad.wide.u32 %p, %t, 4, %b; st.global.u32 [%p], 0;"
    session.launch(kernel(body), a, b)
    rest, block = ((64,), 64) if "restrict" in path.name else ((None, None), None)
    session.launch(path, a, b, out, *rest, block=block, dependent=True)


def on_two_gpus(session, path):
    buffers = [session.allocate(128, np.int32) for _ in range(3)]
    for device in (0, 1):
        session.launch(path, *buffers, device, block=64, device=device)


def twice(session, path):
    buffers = [session.allocate(128, np.int32) for _ in range(3)]
    for _ in range(2):
        session.launch(path, *buffers, grid=2, block=64)


@needs_shared
@pytest.mark.parametrize(
    ("name", "launches", "code"),
    [
        ("pdl_load_before_wait", after_a_producer, "data-race"),
        ("pdl_restrict_load", after_a_producer, "data-race"),
        ("peer_flag_gpu_scope", on_two_gpus, "narrow-scope"),
        ("counter_stale_second_launch", twice, "data-race"),
    ],
)
def test_known_fault_and_its_twin(name, launches, code):
    faulty, twin = Session(gpus=2), Session(gpus=2)
    launches(faulty, SHARED / f"faults/ptx/{name}.ptx")
    launches(twin, SHARED / f"faults/ptx/{name}_ok.ptx")
    assert code in codes(faulty)
    assert twin.report().ok, twin.report()
