"""Sleeping, trapping, register budgets and dependent grids."""

import subprocess
import sys

import numpy as np
import pytest

import nvsync
from ir_tests.assembler import machine_code
from ir_tests.ops.sync_kernels import (
    DIALECTS,
    HOPPER,
    INTS,
    Table,
    at,
    build,
    counting,
    equals,
    random_words,
    start,
)
from ir_tests.support import ROOT
from nvsync import barrier, control, shared, sreg
from nvsync.ops.operands import I32, I64

TIMES = I64.as_pointer(1)


def sleep_in_turns(b, turns, ns):
    with counting(b, I32(turns)):
        control.nanosleep(b, ns)


@pytest.mark.gpu
@pytest.mark.parametrize("arch", ["sm_60", "sm_75", HOPPER])
def test_nanosleep_takes_time_where_the_target_has_it(arch):
    b, out, ns = start(TIMES, I32, arch=arch, block=1)
    for index, duration in enumerate([100_000, ns]):
        before = sreg.globaltimer(b)
        sleep_in_turns(b, 100, duration)
        b.store(b.sub(sreg.globaltimer(b), before), at(b, out, index))
    elapsed = np.zeros(2, np.int64)
    nvsync.launch(build(b), elapsed, 100_000)
    assert list(elapsed > 2_000_000) == [arch != "sm_60"] * 2


def trapping(predicated):
    b, out, culprit = start(INTS, I32, block=32)
    guilty = b.icmp_unsigned("==", sreg.tid(b), culprit)
    if predicated:
        control.trap(b, pred=guilty)
    else:
        with b.if_then(guilty):
            control.trap(b)
    table = Table(b, out, 32)
    table.expect("went on", sreg.tid(b), np.arange(32))
    return table


@pytest.mark.parametrize("predicated", [False, True])
def test_a_trap_that_is_not_taken_does_nothing(run, predicated):
    trapping(predicated).check(run, 32)


@pytest.mark.parametrize("predicated", [False, True])
def test_a_trap_fails_the_launch(run, predicated):
    # In a process of its own, since a trap spoils the CUDA context.
    script = f"import nvsync, {__name__} as t; t.trapping({predicated})"
    script += f".check(nvsync.{'launch' if run is nvsync.launch else 'simulate'}, 7)"
    options = {"capture_output": True, "text": True, "cwd": ROOT, "timeout": 120}
    done = subprocess.run([sys.executable, "-c", script], check=False, **options)
    assert "nvsync.errors.LaunchError" in done.stderr


def specialised(dialect):
    """One warpgroup gives registers to the other, which then holds 160 words at once."""
    b, out, source = start(INTS, INTS, block=256, max_registers=128, dialect=dialect)
    t, tile = sreg.tid(b), shared.array(b, I32, 128)
    with b.if_else(equals(b, b.lshr(t, I32(7)), 0)) as (producer, consumer):
        with producer:
            control.setmaxnreg(b, "dec", 40)
            b.store(b.load(at(b, source, t)), at(b, tile, t))
            barrier.arrive(b, 1, count=256)
        with consumer:
            control.setmaxnreg(b, "inc", 216)
            lane = b.sub(t, I32(128))
            held = [b.load(at(b, source, lane, 128 * row)) for row in range(1, 161)]
            barrier.sync(b, 1, count=256)
            key = b.load(at(b, tile, lane))
            for row, word in enumerate(held):
                b.store(b.xor(word, key), at(b, out, lane, 128 * row))
    binary = build(b)
    # With fewer registers at the start, "inc" would wait for ever.
    assert binary.kernels["k"].registers == 128
    return binary


@DIALECTS
def test_setmaxnreg_reaches_the_machine_code(dialect):
    binary = specialised(dialect)
    mnemonics = machine_code(binary.cubin)["k"]
    kept = sorted(name.split(".")[1] for name in mnemonics if name.startswith("USETMAXREG"))
    assert kept == ["DEALLOC", "TRY_ALLOC"]
    assert not binary.warnings
    assert not [name for name in mnemonics if name.startswith("STL")]


@DIALECTS
def test_a_warpgroup_uses_the_registers_that_it_gained(run, dialect):
    words, result = random_words(161, 128), np.zeros((160, 128), np.int32)
    run(specialised(dialect), result, words)
    np.testing.assert_array_equal(result, words[1:] ^ words[0])


@pytest.mark.gpu
@DIALECTS
def test_a_dependent_grid_starts_early_and_waits_for_the_result(dialect):
    cupy = pytest.importorskip("cupy")
    b, times = start(TIMES, block=1, dialect=dialect)
    control.griddepcontrol(b, "launch_dependents")
    sleep_in_turns(b, 400, 1_000_000)
    b.store(sreg.globaltimer(b), times)
    first = nvsync.load(build(b))

    b, times = start(TIMES, block=1, dialect=dialect)
    b.store(sreg.globaltimer(b), at(b, times, 1))
    control.griddepcontrol(b, "wait")
    b.store(b.load(times), at(b, times, 2))
    second = nvsync.load(build(b))

    # An array of another stream would put a wait for that stream between the two kernels.
    with cupy.cuda.Stream() as stream:
        results = cupy.zeros(3, "int64")
        for _ in range(2):  # a kernel's first launch may wait for the GPU to go idle
            first.launch(results, stream=stream)
            second.launch(results, stream=stream, dependent=True)
            second.wait(stream=stream)
        first_ended, second_started, seen = results.get()
    assert second_started < first_ended == seen
