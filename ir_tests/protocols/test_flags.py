"""What the flags hold after each call."""

import re

import numpy as np
import pytest

import nvsync
from ir_tests.kernels import finish, start_kernel
from nvsync import flags, named, semaphore, sreg, watchdog
from nvsync.ops.operands import I8, I32

INTS = I32.as_pointer(1)


@pytest.mark.parametrize("count", [0, 1, 64, 65, 200])
@pytest.mark.parametrize("constant", [True, False])
@pytest.mark.parametrize(
    "group", [None, named.Group("upper", first=32, count=32)], ids=["cta", "group"]
)
def test_arrive_range_inc_covers_more_flags_than_threads(run, count, constant, group):
    b, words, given = start_kernel(INTS, I32, block=64)
    with b.if_then(b.icmp_unsigned(">=", sreg.tid(b), I32(group.first if group else 0))):
        flags.arrive_range_inc(b, words, 3, count if constant else given, group=group)
    result = np.zeros(256, np.int32)
    run(finish(b), result, count, grid=2)
    assert [*result] == [0] * 3 + [2] * count + [0] * (253 - count)


def test_waits_pass_on_their_condition_and_only_one_resets(run):
    b, bytes_ = start_kernel(I8.as_pointer(), block=(8, 3, 2))
    watchdog.enable(b.module)
    flags.arrive_inc(b, bytes_, 1, 5)
    flags.wait_while_lt(b, bytes_, 1, 4)
    flags.wait_while_lt(b, bytes_, 0, -2)
    flags.wait_until_eq(b, bytes_, 1, 5)
    flags.wait_until_eq_reset(b, bytes_, 2, 7)
    words = np.array([-1, 0, 7, 9], np.int32)
    run(finish(b), words)
    assert [*words] == [-1, 5, 0, 9]


@pytest.mark.parametrize(
    ("wait", "value"),
    [(flags.wait_while_lt, 4), (flags.wait_until_eq, 2), (flags.wait_until_eq_reset, 2)],
)
def test_a_wait_whose_condition_never_holds_is_a_deadlock(wait, value):
    b, words = start_kernel(INTS, block=32)
    wait(b, words, 0, value)
    report = nvsync.check(finish(b), args=[np.array([3], np.int32)])
    assert [finding.kind for finding in report.errors] == ["deadlock"]


@pytest.mark.parametrize("arch", ["sm_60", "sm_90"])
def test_between_gpus_every_access_has_the_system_s_scope(arch):
    b, words, count = start_kernel(INTS, I32, block=32, arch=arch)
    watchdog.enable(b.module, None)
    for call in flags.__all__:
        getattr(flags, call)(b, words, 0, count, scope="sys")
    flags.arrive_range_inc(b, words, 0, 2, scope="sys")
    with semaphore.take_turn(b, words, 0, 0, 2, scope="sys"):
        pass
    ptx = finish(b, assemble=arch == "sm_90").ptx
    accesses = re.findall(r"\b(?:membar\.\w+|(?:ld|st|red|atom)[.\w]*\.global)", ptx)
    assert len(accesses) >= 15
    assert all(".sys" in access or ".volatile" in access for access in accesses)
