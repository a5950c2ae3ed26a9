"""Barrier ids by name, judged by the ids in the compiled PTX."""

import pickle
import re

import numpy as np
import pytest
from llvmlite import ir

import nvsync
from ir_tests.kernels import finish, start_kernel
from nvsync import barrier, named, shared, sreg
from nvsync.ops.operands import I32, VOID
from nvsync.testing import assert_verified


def ids_in(ptx):
    return [
        int(number) for number in re.findall(r"\bbar(?:rier)?\.(?:sync|arrive)\S*\s+(\d+)", ptx)
    ]


def legacy_call(b, number):
    declared = ir.Function(b.module, ir.FunctionType(VOID, [I32]), "llvm.nvvm.barrier.n")
    b.call(declared, [I32(number)])


def in_callee(b, emit, name="helper"):
    callee = ir.IRBuilder(
        ir.Function(b.module, ir.FunctionType(VOID, []), name).append_basic_block()
    )
    callee.function.linkage = "internal"
    emit(callee)
    callee.ret_void()
    b.call(callee.function, [])
    return callee.function


CONSTANT_USES = {
    "builder": barrier.sync,
    "legacy intrinsic": legacy_call,
    "asm text": lambda b, number: nvsync.asm(b, f"bar.sync {number}, 64;"),
    "asm operand": lambda b, number: nvsync.asm(b, "barrier.sync $0;", number),
    "callee": lambda b, number: in_callee(b, lambda callee: barrier.sync(callee, number)),
}


@pytest.mark.parametrize("use", CONSTANT_USES.values(), ids=CONSTANT_USES)
@pytest.mark.parametrize("constant_first", [True, False])
def test_a_name_avoids_a_constant_that_comes_before_or_after(use, constant_first):
    (b,) = start_kernel(block=64)
    if constant_first:
        use(b, 1)
    named.sync(b, "mine")
    str(b.module)  # printing settles nothing
    if not constant_first:
        use(b, 1)
    assert ids_in(finish(b).ptx) == ([1, 2] if constant_first else [2, 1])


def test_one_name_is_one_barrier_in_a_kernel_and_its_callees():
    (b,) = start_kernel(block=64)
    named.sync(b, "a")
    named.arrive(b, "b", count=64)
    in_callee(b, lambda callee: (named.sync(callee, "c"), named.sync(callee, "b", count=64)))
    barrier.sync(b, named.id(b, "a"))
    assert ids_in(finish(b).ptx) == [1, 2, 3, 2, 1]


def test_each_kernel_has_all_the_ids():
    module = ir.Module()
    for kernel in "xy":
        b = ir.IRBuilder(nvsync.kernel(module, kernel).append_basic_block())
        for index in range(15):
            named.sync(b, f"{kernel}{index}")
        b.ret_void()
    assert ids_in(nvsync.compile(module, "sm_90").ptx) == [*range(1, 16)] * 2


def test_reserved_ids_and_arrays():
    (b,) = start_kernel(block=64)
    named.sync(b, "one")
    named.sync(b, "row", size=3, index=2)
    named.reserve(b.module, [1])
    named.reserve(b.function, range(4, 6))
    assert ids_in(finish(b).ptx) == [2, 8]


def test_names_survive_pickling():
    (b,) = start_kernel(block=64)
    named.sync(b, "mine")
    b = pickle.loads(pickle.dumps(b))
    barrier.sync(b, 1)
    assert ids_in(finish(b).ptx) == [2, 1]


@pytest.mark.parametrize("found_at", ["the call", "the compile"])
def test_running_out_names_the_holders(found_at):
    (b,) = start_kernel(block=64)
    named.reserve(b.module, range(3, 15))
    named.sync(b, "first")
    named.sync(b, "second")
    steps = [lambda: barrier.sync(b, 15), lambda: named.sync(b, "third"), lambda: finish(b)]
    if found_at == "the compile":
        steps[:2] = steps[1::-1]
    with pytest.raises(nvsync.BuilderError, match="no barrier id is left for 'third'") as caught:
        for step in steps:
            step()
    assert b.block.is_terminated == (found_at == "the compile")
    assert caught.value.location.file == __file__
    for holder in ("15: constants", "13, 14: reserved", f"'first' ({__file__}:", "'second' ("):
        assert holder in str(caught.value)


def test_a_refused_call_holds_no_id():
    (b,) = start_kernel(block=64)
    named.reserve(b.module, range(2, 16))
    with pytest.raises(nvsync.BuilderError):
        named.sync(b, "refused", count=33)
    named.sync(b, "accepted")
    assert ids_in(finish(b).ptx) == [1]


def warpgroup_kernel(block):
    b, out = start_kernel(I32.as_pointer(1), block=block)
    slots, thread = shared.array(b, I32, 384), sreg.thread_index(b)
    with b.if_then(b.icmp_unsigned(">=", thread, I32(128))):
        b.store(thread, b.gep(slots, [thread]))
        named.warpgroup_sync(b)
        b.store(b.load(b.gep(slots, [b.xor(thread, I32(127))])), b.gep(out, [thread]))
    named.cluster_sync(b)
    return finish(b)


@pytest.mark.parametrize("block", [(32, 4, 3), None])
def test_warpgroups_meet_apart(run, block):
    out, binary = np.zeros(384, np.int32), warpgroup_kernel(block)
    run(binary, out, block=(32, 4, 3))
    np.testing.assert_array_equal(out[128:], np.arange(128, 384) ^ 127)
    assert assert_verified(binary, block=(32, 4, 3), strict=True).every_schedule


def test_a_kernel_and_its_device_function_share_the_warpgroups_barriers():
    (b,) = start_kernel(block=256)
    helper = ir.Function(b.module, ir.FunctionType(VOID, []), "helper")
    inner = ir.IRBuilder(helper.append_basic_block())
    named.warpgroup_sync(inner)
    inner.ret_void()
    b.call(helper, [])
    named.warpgroup_sync(b)
    named.sync(b, "after")
    binary = finish(b)
    assert ids_in(binary.ptx) == [9]
    assert assert_verified(binary, strict=True).every_schedule
