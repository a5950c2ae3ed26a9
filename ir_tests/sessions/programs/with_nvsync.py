"""Launches through nvsync itself. Its arguments name the functions to call."""

import multiprocessing
import os
import signal
import subprocess
import sys
import time

import numpy as np
from llvmlite import ir

import nvsync

I32 = ir.IntType(32)


def swap_kernel(waits):
    module = ir.Module()
    kernel = nvsync.kernel(module, "swap", {"data": I32.as_pointer(1)}, block=64)
    b = ir.IRBuilder(kernel.append_basic_block())
    t = nvsync.sreg.tid(b)
    value = b.load(b.gep(kernel.args[0], [b.xor(t, I32(32))]))  # the load
    if waits:
        nvsync.barrier.sync(b)
    b.store(value, b.gep(kernel.args[0], [t]))  # the store
    b.ret_void()
    return nvsync.compile(module)


def correct():
    data = np.arange(64, dtype=np.int32)
    binary = swap_kernel(waits=True)
    nvsync.launch(binary, data)
    assert data[0] == 32
    loaded = nvsync.load(binary)
    for _ in range(2):
        loaded.launch(data)
    loaded.wait()
    print("swapped", data[:2])


def faulty():
    for _ in range(3):
        nvsync.launch(swap_kernel(waits=False), np.arange(64, dtype=np.int32))  # the launch


def race_at_the_stated_line(as_text=False):
    """With `as_text`, it compiles the module's text, whose file names nobody vouches for."""
    module = ir.Module()
    kernel = nvsync.kernel(module, "race", {"data": I32.as_pointer(1)}, block=64)
    b = ir.IRBuilder(kernel.append_basic_block())
    nvsync.record_lines(b)
    with nvsync.source_line(os.environ["FILE"], int(os.environ["LINE"])):
        b.store(nvsync.sreg.tid(b), kernel.args[0])
    b.ret_void()
    nvsync.launch(nvsync.compile(str(module) if as_text else module), np.zeros(1, np.int32))


def race_in_text():
    race_at_the_stated_line(as_text=True)


def in_children():
    child = multiprocessing.get_context("fork").Process(target=faulty)
    child.start()
    child.join()
    subprocess.run([sys.executable, __file__, "faulty"], check=True)


def exit_7():
    sys.exit(7)


def crash():
    os.kill(os.getpid(), signal.SIGSEGV)


def daemon():
    print("daemon", subprocess.Popen(["sleep", "600"], start_new_session=True).pid, flush=True)


def sleep():
    print("sleeping", os.getpid(), flush=True)
    time.sleep(600)


def deaf():
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def count_for_ever():
    ptx = """.version 8.0 .target sm_80 .address_size 64
    .visible .entry count(.param .u64 data) { .reg .b64 %p, %n;
    ld.param.u64 %p, [data]; mov.u64 %n, 0;
    again: add.u64 %n, %n, 1; st.global.u64 [%p], %n; bra again; }"""
    kernel = nvsync.load(nvsync.compile(ptx, assemble=False))
    print("counting", os.getpid(), flush=True)
    kernel.launch(np.zeros(1, np.int64), block=1)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        globals()[name]()
