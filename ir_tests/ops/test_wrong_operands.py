"""Every public builder, given anything at all, raises BuilderError or emits code that assembles.

The calls are those of the golden cases and of `protocols` below, with one argument replaced.
NVSYNC_SEED chooses other calls and values.
"""

import inspect
import os
import random
import sys
from collections import defaultdict
from contextlib import AbstractContextManager
from functools import cache

import numpy as np
import pytest
from llvmlite import ir

import nvsync
from ir_tests.ops.cases import Case, all_cases
from nvsync import (
    collective,
    flags,
    grid,
    named,
    pipeline,
    semaphore,
    tiles,
    watchdog,
    wgmma,
)
from nvsync.ops.operands import F16, F32, F64, I1, I8, I16, I32, I64, I128, VOID
from nvsync.ops.settings import settings_of

ARCH = "sm_90a"
SEED = os.environ.get("NVSYNC_SEED", "0")
MODULES = [m for name in nvsync.__all__ if inspect.ismodule(m := getattr(nvsync, name))]
BUILDERS = {"asm": nvsync.asm} | {
    f"{module.__name__.rpartition('.')[2]}/{name}": getattr(module, name)
    for module in MODULES
    for name in module.__all__
    if hasattr(getattr(module, name), "__wrapped__") and getattr(module, name).__name__ == name
}
# In place of the user's own code, which no builder can judge.
FOR_ANY_TYPE = {"warp/reduce": {"op": "add"}, "asm": {"text": "// nothing"}}
PYTHON_VALUES = [
    *(None, True, False, 0, 1, -1, 4.0, 1.5, float("nan"), 1 << 40, 1 << 70, 1j, ...),
    *("", "x", 'a"\n$0;\\é', "\0", "\udc80", b"x", (), [1], [None], [[I32]], {"a": 1}, int, len),
    *(np.True_, np.int64(1), np.float32(2), np.arange(2), range(2), object()),
    *(I32, VOID, ir.LabelType(), ir.ArrayType(VOID, 2), ir.FunctionType(VOID, []), [I32, VOID]),
    *(I32(None), I32(ir.Undefined), I64(-1), I1(1), F32(2), I32.as_pointer(3)(None)),
]
TYPES = [
    *(I1, I8, I16, I32, I64, I128, ir.IntType(24), F16, F32, F64),
    *(ir.VectorType(*shape) for shape in ((I1, 8), (I32, 1), (F32, 3), (I8, 3), (F16, 2))),
    *(ir.VectorType(I32.as_pointer(), 2), ir.ArrayType(I32, 0), ir.LiteralStructType([I8, F32])),
    *(I32.as_pointer(space) for space in (0, 1, 3, 4, 5, 101)),
    *(ir.PointerType(addrspace=space) for space in (0, 1, 3)),
]


def protocols(b, arg):
    words, number = arg.global_, arg.i32
    nvsync.asm(b, "brev.b32 $0, $1;", number, result=I32)
    for wait in (flags.wait_lt, flags.wait_eq, flags.wait_eq_reset, semaphore.wait):
        wait(b, words, number, 2)
    for arrive in (flags.arrive_inc, flags.arrive_range_inc, semaphore.release):
        arrive(b, words, number, 2)
    everyone = grid.create(b, words)
    for step in (grid.arrive, grid.wait, grid.sync):
        step(b, everyone)
    for step in (named.sync, named.arrive):
        step(b, "full", count=64)
    named.id(b, "ring", size=2, index=number)
    named.warpgroup_sync(b)
    named.cluster_sync(b)
    for reduce in (collective.reduce, collective.cluster_reduce):
        reduce(b, "add", number)
    for broadcast in (collective.broadcast, collective.cluster_broadcast):
        broadcast(b, number)
    pipe = pipeline.create(b, 2, producers=1, consumers=32, feed="bulk")
    pipeline.bulk_load(b, pipe, arg.shared, words, 16)
    pipeline.tensor_load(b, pipe, arg.shared, arg.tensor_map, [number], size=64)
    pipeline.commit(b, pipe)
    pipeline.tail(b, pipe)
    watchdog.check(b, watchdog.start(b), label="mine", expected=1, seen=number)
    with tiles.each(b, number), pipeline.produce(b, pipe), pipeline.consume(b, pipe):
        pass
    with tiles.persistent(b, number, words), semaphore.take_turn(b, words, 0, 1, 2):
        pass


def run_traced(case, watched=False):
    """The case's IRBuilder, and the arguments of each call that it made to each builder."""
    module = ir.Module()
    nvsync.set_target(module, case.arch)
    nvsync.record_lines(module)
    watchdog.enable(module, 1.0 if watched else None)
    b, arguments = case.start_kernel(module)
    names = {build.__wrapped__.__code__: name for name, build in BUILDERS.items()}
    calls = defaultdict(list)

    def trace(frame, *_):
        if frame.f_code in names:
            calls[names[frame.f_code]].append(dict(frame.f_locals))

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        case.emit(b, arguments)
    finally:
        sys.settrace(previous)
    return b, calls


@cache
def cases_by_builder():
    found = defaultdict(list)
    for case in (*all_cases(), Case("protocols", protocols, ARCH, False, False, {"block": 128})):
        for name in run_traced(case)[1]:
            if case.body is not protocols or name not in found:
                found[name].append(case)
    return found


def wrong_values(b):
    has_clusters = nvsync.get_target(b.module).sm >= 90
    types = TYPES + [I32.as_pointer(7)] * has_clusters
    loaded = [b.load(b.bitcast(b.function.args[-1], typ.as_pointer(1)), typ=typ) for typ in types]
    nothing = nvsync.barrier.sync(b)
    return [*PYTHON_VALUES, *TYPES, *loaded, loaded[3:5], nothing, [nothing], b.block, b]


def contents(module):
    blocks = [len(block.instructions) for f in module.functions for block in f.blocks]
    return blocks, [*module.globals], len(module.metadata)


def call(build, arguments):
    signature = inspect.signature(build)
    bound = inspect.BoundArguments(signature, {key: arguments[key] for key in signature.parameters})
    result = build(*bound.args, **bound.kwargs)
    if isinstance(result, AbstractContextManager):
        with result:
            pass


def refusal(b, build, arguments):
    """Whether the call was refused, which it must be at this file and without a trace."""
    before = contents(b.module)
    try:
        call(build, arguments)
    except nvsync.BuilderError as error:
        assert error.location.file == __file__
        assert contents(b.module) == before, error
        return True
    return False


@pytest.mark.filterwarnings("ignore::nvsync.NvsyncWarning")
@pytest.mark.parametrize("name", BUILDERS)
def test_a_wrong_argument_is_refused_or_assembles(name):
    build, rng = BUILDERS[name], random.Random(f"{name} {SEED}")
    case = rng.choice(cases_by_builder()[name])
    b, calls = run_traced(case, watched=name in ("mbarrier/wait", "watchdog/check"))
    arguments, values = calls[name][0] | FOR_ANY_TYPE.get(name, {}), wrong_values(b)
    if name == "tcgen05/alloc":
        settings_of(b.module).function_states.clear()  # the case may have relinquished
    if name == "wgmma/mma_async":
        wgmma.fence(b, arguments["accumulator"])
    assert not refusal(b, build, arguments)
    for key in (key for key in inspect.signature(build).parameters if key not in ("b", "text")):
        for value in rng.sample(values, 10 if key == "name" else len(values) // 2):
            refusal(b, build, arguments | {key: (value,) if key == "operands" else value})
    b.ret_void()
    assert case.kernel in nvsync.compile(b.module, case.arch).kernels
