"""The watchdog's switch, its record, and its reports of real hangs."""

import fcntl
import json
import re
import struct
import subprocess
import sys
from pathlib import Path

import pytest

import nvsync
from ir_tests.kernels import finish, start_kernel
from ir_tests.protocols import hangs
from ir_tests.protocols.stresses import STRESSES
from ir_tests.support import ROOT
from nvsync import flags, watchdog
from nvsync.ops.operands import I32
from nvsync.ops.watchdog_record import describe_wait
from nvsync.runtime import watchdog as runtime_watchdog

# The name, index, expected and seen value of each wait that expires.
REPORTS = {
    "wrong_phase": {("full", None, 1, None)},
    "wrong_byte_count": {("tiles.full", 0, 0, None), ("tiles.empty", 0, 0, None)},
    "missing_arrival": {("ready", 3, 0, None)},
    "missing_flag": {("partials", 5, 3, 2)},
    "own_loop": {('"kö" $0', None, -9, 0)},
}


def marked_lines(name):
    lines = Path(hangs.__file__).read_text(encoding="utf-8").splitlines()
    return {number for number, line in enumerate(lines, 1) if line.endswith(f"# {name}")}


def expiries_of(name, *launcher):
    command = [sys.executable, "-m", hangs.__name__, name, *launcher]
    # Processes that trap on one GPU at once have been seen to stall, so they take turns.
    with Path(hangs.__file__).open() as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        done = subprocess.run(
            command, cwd=ROOT, capture_output=True, text=True, timeout=30, check=False
        )
    assert done.returncode == 1 and "restart the process" in done.stderr, done.stderr
    expiries = json.loads(done.stdout)
    assert {expiry["kernel"] for expiry in expiries} == {name}
    assert {expiry["location"]["line"] for expiry in expiries} == marked_lines(name)
    assert all(f"hangs.py:{line}: in {name}" in done.stderr for line in marked_lines(name))
    return expiries


@pytest.mark.gpu
@pytest.mark.parametrize("name", REPORTS)
def test_a_hang_is_reported(name):
    keys = ("name", "index", "expected", "seen")
    assert {tuple(expiry[key] for key in keys) for expiry in expiries_of(name)} == REPORTS[name]


@pytest.mark.gpu
def test_another_launcher_learns_the_cta_and_thread():
    (expiry,) = expiries_of("missing_cta", "driver")
    assert (expiry["name"], expiry["cta"]) == ("the grid barrier", [1, 0, 0])
    assert expiry["thread"][0] < 32 and expiry["timeout"] == hangs.TIMEOUT


@pytest.mark.parametrize("timeout", [None, 1])
@pytest.mark.parametrize("name", sorted({*REPORTS, "missing_cta"} - {"own_loop"}))
def test_the_checker_blames_the_same_lines(name, timeout):
    report = nvsync.check(hangs.build(name, timeout), grid=hangs.GRID)
    (deadlock,) = (finding for finding in report.errors if finding.kind == "deadlock")
    assert marked_lines(name) <= {site.location.line for site in deadlock.sites}


@pytest.mark.parametrize("stress", STRESSES, ids=lambda stress: stress.name)
def test_it_bounds_every_wait_or_leaves_no_trace(stress):
    off, on = (str(stress.module(watchdog=timeout)) for timeout in (None, 1))
    assert not any(word in off for word in ("globaltimer", "trap", "watchdog"))
    assert on.count("wd_linger:") == off.count("again:")


def test_switched_off_a_hosts_loop_gets_no_instruction():
    (b,) = start_kernel()
    watchdog.enable(b.module, None)
    watchdog.check(b, watchdog.start(b), label="queue", expected=1)
    assert b.block.instructions == []


def waiting(*timeout):
    b, words = start_kernel(I32.as_pointer(1))
    if timeout:
        watchdog.enable(b.module, *timeout)
    flags.wait_eq(b, words, 0)
    return b


@pytest.mark.parametrize(
    ("variable", "argument", "nanoseconds"),
    [
        ("0.25", (), 250_000_000),
        ("9", (3,), 3 * 10**9),
        ("9", (None,), 0),
        ("0", (), 0),
        ("", (), 0),
    ],
)
def test_the_argument_overrides_the_environment(monkeypatch, variable, argument, nanoseconds):
    monkeypatch.setenv("NVSYNC_WATCHDOG", variable)
    ptx = finish(waiting(*argument)).ptx
    assert (f"limit, {nanoseconds};" in ptx) if nanoseconds else ("globaltimer" not in ptx)


@pytest.mark.parametrize("text", ["on", "-1", "nan", "1e9"])
def test_a_bad_variable_is_named(monkeypatch, text):
    monkeypatch.setenv("NVSYNC_WATCHDOG", text)
    with pytest.raises(nvsync.BuilderError, match="NVSYNC_WATCHDOG must be from"):
        waiting()


def test_it_cannot_be_switched_on_after_a_wait(monkeypatch):
    monkeypatch.delenv("NVSYNC_WATCHDOG", raising=False)
    with pytest.raises(nvsync.BuilderError, match="settled already"):
        watchdog.enable(waiting().module)


def test_linked_modules_share_one_record():
    modules = []
    for name in "xy":
        b, words = start_kernel(I32.as_pointer(1), name=name)
        watchdog.enable(b.module)
        flags.wait_eq(b, words, 0)
        b.ret_void()
        modules.append(b.module)
    ptx = nvsync.compile(modules, "sm_90").ptx
    assert ptx.count(".u64 nvsync_watchdog;") == 1 and ptx.count("wd_linger:") == 2


def record(wait, version=1):
    """By the layout in the docs, which stored records depend on."""
    thread = struct.pack("<7I4x3q8x", 1, 4, 5, 6, 7, 8, 9, -2, 0, 3)
    entries = bytes(1024) + (thread + wait).ljust(14 * 1024, b"\0")
    return struct.pack("<4sII52x", b"NVSW", version, 2) + entries


WAIT = struct.pack("<4I", 1, 0b101, 12, 1500) + b"gemm\0full\0the phase\0k.py\0"


def test_version_1_decodes():
    (expiry,) = watchdog.decode(record(WAIT))
    assert (expiry.kernel, str(expiry.location), expiry.seen) == ("gemm", "k.py:12", None)
    assert (
        str(expiry) == "thread (7, 8, 9) of CTA (4, 5, 6) waited 1.5 s on full[3] for the phase -2"
    )


def test_long_texts_fit_an_entry_and_keep_their_ends():
    long = "é\0" * 999 + "end"
    wait = describe_wait(nvsync.Location(long, 1, function=long), long, long, 1, [])
    (expiry,) = watchdog.decode(record(wait))
    texts = (expiry.kernel, expiry.name, expiry.awaited, expiry.location.file)
    assert len(wait) <= 1024 - 64 and all(text.endswith("é?end") for text in texts)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "not a watchdog record"),
        (record(WAIT, version=2), "has version 2"),
        (record(WAIT)[:2000], "cut short"),
        (record(b"x" * 960), "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_record_is_refused(data, cause):
    with pytest.raises(nvsync.InputError, match=cause):
        watchdog.decode(data)


def test_a_thread_sleeps_before_its_trap_and_the_host_outwaits_it():
    ptx = finish(waiting(1)).ptx
    assert "nanosleep" in re.search(r"wd_linger:(.*?)bra wd_linger", ptx, re.DOTALL)[1]
    lingers = re.search(r"selp.u64 wd_wide, (\d+), (\d+)", ptx).groups()
    assert 2 * max(map(int, lingers)) < runtime_watchdog._TRAP_SECONDS * 1e9


def test_a_record_stays_mapped_while_the_interpreter_ends():
    host = """import ctypes, os, weakref
from nvsync.runtime import watchdog
watchdog._records[1] = watchdog.Record(), 0
watch = weakref.ref(watchdog._records[1][0]._memory, lambda _, leave=os._exit: leave(1))
ctypes.pythonapi.Py_IncRef(ctypes.py_object(watch))"""
    assert subprocess.run([sys.executable, "-c", host], check=False).returncode == 0


def test_a_fresh_record_is_silent():
    fresh = watchdog.Record()
    assert watchdog.decode(bytes(fresh)) == ()
    assert fresh.raise_if_expired() is None
    assert watchdog.attach(lambda symbol: None) is None
