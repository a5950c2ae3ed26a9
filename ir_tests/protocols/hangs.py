"""Kernels that never end but for the watchdog: python -m ir_tests.protocols.hangs NAME

A trap spoils the process's CUDA context, so each runs in a process of its own. A comment marks
each wait that must be reported.
"""

import json
import sys
from dataclasses import asdict

import numpy as np

import nvsync
from ir_tests.kernels import finish, start_kernel
from nvsync import barrier, copy, flags, grid, mbarrier, memory, pipeline, shared, sreg, watchdog
from nvsync.ops.operands import I32, I64

GRID, THREADS, TIMEOUT = 2, 64, 0.05


def is_thread(b, index):
    return b.icmp_unsigned("==", sreg.tid(b), I32(index))


def wrong_phase(b, words):
    full = shared.array(b, I64, name="full")
    mbarrier.init(b, full, THREADS, pred=is_thread(b, 0))
    barrier.sync(b)
    mbarrier.arrive(b, full)
    barrier.sync(b)
    mbarrier.wait(b, full, parity=1)  # wrong_phase


def wrong_byte_count(b, words):
    tile = shared.array(b, I32, 64, align=16)
    pipe = pipeline.create(b, 1, producers=1, consumers=32, feed="bulk", label="tiles")
    with b.if_then(is_thread(b, 0)):
        with pipeline.produce(b, pipe):
            copy.bulk_load(b, tile, words, 128, mbarrier=pipeline.expect(b, pipe, 256))
        pipeline.tail(b, pipe)  # wrong_byte_count
    with b.if_then(b.icmp_unsigned(">=", sreg.tid(b), I32(32))):
        pipeline.wait(b, pipe)  # wrong_byte_count
        pipeline.release(b, pipe)


def missing_arrival(b, words):
    bars = shared.array(b, I64, 4, name="ready")
    ready = b.gep(bars, [I32(3)])
    mbarrier.init(b, ready, THREADS, pred=is_thread(b, 0))
    barrier.sync(b)
    mbarrier.arrive(b, ready, pred=b.not_(is_thread(b, 7)))
    mbarrier.wait(b, ready, parity=0)  # missing_arrival


def missing_flag(b, words):
    flags.arrive_inc(b, words, 5)
    flags.wait_lt(b, words, 5, GRID + 1, label="partials")  # missing_flag


def missing_cta(b, words):
    everyone = grid.create(b, words)
    with b.if_then(b.icmp_unsigned("==", sreg.ctaid(b), I32(1))):
        grid.sync(b, everyone)  # missing_cta


def own_loop(b, words):
    deadline = watchdog.start(b)
    again, done = b.append_basic_block(), b.append_basic_block()
    b.branch(again)
    b.position_at_end(again)
    head = memory.ld(b, words, sem="acquire")
    watchdog.check(b, deadline, label='"kö" $0', awaited="head", expected=-9, seen=head)  # own_loop
    b.cbranch(b.icmp_signed("==", head, I32(-9)), done, again)
    b.position_at_end(done)


def build(name, timeout=TIMEOUT):
    b, words = start_kernel(I32.as_pointer(1), name=name, block=THREADS)
    nvsync.record_lines(b)
    watchdog.enable(b.module, timeout)
    globals()[name](b, words)
    return finish(b)


def launch_with_the_driver(binary, name):
    """As a launcher that knows nothing else of nvsync would."""
    from cuda.bindings import driver

    driver.cuInit(0)
    driver.cuCtxSetCurrent(driver.cuDevicePrimaryCtxRetain(0)[1])
    _, module = driver.cuModuleLoadData(binary.cubin)
    record = watchdog.attach(lambda symbol: driver.cuModuleGetGlobal(module, symbol.encode())[1])
    _, words = driver.cuMemAlloc(grid.STATE_BYTES)
    driver.cuMemsetD8(words, 0, grid.STATE_BYTES)
    argument = np.array([int(words)], np.uint64)
    arguments = np.array([argument.ctypes.data], np.uint64)
    _, kernel = driver.cuModuleGetFunction(module, name.encode())
    driver.cuLaunchKernel(kernel, GRID, 1, 1, THREADS, 1, 1, 0, 0, arguments.ctypes.data, 0)
    assert driver.cuCtxSynchronize() != (driver.CUresult.CUDA_SUCCESS,)
    return record


def main(name, launcher="nvsync"):
    try:
        if launcher == "nvsync":
            nvsync.launch(build(name), np.zeros(grid.STATE_BYTES, np.uint8), grid=GRID)
        else:
            launch_with_the_driver(build(name), name).raise_if_expired()
    except watchdog.WatchdogError as error:
        print(json.dumps([asdict(expiry) for expiry in error.expiries]))
        sys.exit(str(error))


if __name__ == "__main__":
    main(*sys.argv[1:])
