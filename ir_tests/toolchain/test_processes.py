"""Threads, forks, Ctrl-C and kills: the caller lives, and no worker is left behind."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

import nvsync
from ir_tests.toolchain.modules import calling, kernel, run_script, start_script, storing


def children(pid):
    found = []
    for status in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            state, parent, *_ = status.read_text().rpartition(")")[2].split()
            found += [int(status.parent.name)] if int(parent) == pid and state != "Z" else []
    return found


def state_of(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except OSError:
        return "Z"


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def stored(binary):
    return int(binary.ptx.partition("st.global")[2].partition(";")[0].rpartition(",")[2])


def test_threads_get_their_own_results_and_errors():
    def work(number):
        if number % 8:
            return stored(nvsync.compile(storing(number), "sm_90", cache=False))
        with pytest.raises(nvsync.CompileError, match=f"f{number} is used but not defined"):
            nvsync.compile(calling(f"f{number}"), "sm_90")
        return number

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(work, range(40))) == list(range(40))


class TestCompileMany:
    def test_keeps_the_order(self):
        binaries = nvsync.compile_many(map(storing, range(12)), "sm_90", jobs=2, opt_level=1)
        assert list(map(stored, binaries)) == list(range(12))

    def test_errors(self):
        sources = [storing(1), kernel("nonsense"), storing(3)]
        first, second, third = nvsync.compile_many(sources, "sm_90", jobs=2, return_errors=True)
        assert (stored(first), type(second), stored(third)) == (1, nvsync.InputError, 3)
        with pytest.raises(nvsync.InputError, match="nonsense"):
            nvsync.compile_many(sources, "sm_90", jobs=2)
        assert stored(nvsync.compile(storing(4), "sm_90", cache=False)) == 4

    def test_nothing(self):
        assert nvsync.compile_many([], "sm_90") == []

    @pytest.mark.parametrize(("sources", "jobs"), [(storing(1), 1), ([storing(1)], 0)])
    def test_misuse(self, sources, jobs):
        with pytest.raises(nvsync.InputError):
            nvsync.compile_many(sources, "sm_90", jobs=jobs)


def start_slow(call):
    """A process that is in the middle of a long compile, and its workers."""
    process = start_script(f"""
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        nvsync.compile(storing(1), "sm_90")
        try:
            print(flush=True)
            {call}
        except KeyboardInterrupt:
            print(list(nvsync.compile(storing(2), "sm_90").kernels))
    """)
    process.stdout.readline()
    time.sleep(0.5)
    eventually(lambda: "R" in map(state_of, children(process.pid)))
    return process, children(process.pid)


@pytest.mark.parametrize(
    "call",
    ["nvsync.compile(slow(), 'sm_90')", "nvsync.compile_many([slow()] * 9, 'sm_90', jobs=2)"],
)
def test_ctrl_c_ends_the_compile_and_the_next_one_works(call):
    process, workers = start_slow(call)
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=30) == ("['k']\n", "")
    assert set(map(state_of, workers)) == {"Z"}


def test_workers_die_with_a_killed_caller():
    process, workers = start_slow("nvsync.compile(slow(), 'sm_90')")
    process.kill()
    process.communicate()
    eventually(lambda: set(map(state_of, workers)) == {"Z"})


def test_a_killed_worker_is_replaced():
    process = start_script(
        """
        for number in range(2):
            print(list(nvsync.compile(storing(number), "sm_90").kernels), flush=True)
            sys.stdin.readline()
        """,
        stdin=-1,
    )
    assert process.stdout.readline() == "['k']\n"
    workers = children(process.pid)
    assert workers
    for worker in workers:
        os.kill(worker, signal.SIGKILL)
    assert process.communicate("\n\n", timeout=60) == ("['k']\n", "")


def test_a_forked_child_has_workers_of_its_own():
    output = run_script("""
        import os
        nvsync.compile(storing(1), "sm_90")
        child = os.fork()
        right = all(
            f"{number};" in nvsync.compile(storing(number), "sm_90").ptx
            for number in (range(100, 105) if child else range(200, 205))
        )
        if not child:
            sys.exit(not right)
        print(right, os.wait()[1], list(nvsync.compile(storing(2), "sm_90").kernels))
    """)
    assert output == "True 0 ['k']\n"


@pytest.mark.parametrize(
    ("module", "call"),
    [
        ("nvsync.toolchain.pool", "nvsync.compile(storing(1), 'sm_90')"),
        ("nvsync.toolchain.disk", "nvsync.Cache(sys.argv[1])"),
        ("nvsync.ops.emit", "nvsync.barrier"),
        ("logging", "nvsync.compile_many([storing(1)], 'sm_90')"),  # it registers hooks of its own
    ],
)
def test_a_fork_during_another_threads_first_call(tmp_path, module, call):
    host = f"""if True:
        import os, signal, sys, threading, time, nvsync
        storing = lambda _: {storing(1)!r}
        loading = threading.Event()
        def linger(event, arguments):
            if event == "import" and arguments[0] == {module!r} and not loading.is_set():
                loading.set()
                time.sleep(0.3)
        sys.addaudithook(linger)
        threading.Thread(target=lambda: {call}).start()
        assert loading.wait(30)
        if not (child := os.fork()):
            signal.alarm(30)
            {call}
            os._exit(0)
        sys.exit(os.waitpid(child, 0)[1] != 0)"""
    words = [sys.executable, "-W", "ignore", "-c", host, tmp_path]
    done = subprocess.run(words, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_fork_while_another_thread_is_in_a_cached_property():
    output = run_script("""
        import os, signal, threading, types
        from nvsync.ptx.flow import Routine
        inside, done = threading.Event(), threading.Event()
        class Slow:
            def __iter__(self):
                inside.set(), done.wait()
                return iter(())
        look = lambda blocks: Routine.returning.__get__(types.SimpleNamespace(blocks=blocks))
        threading.Thread(target=look, args=[Slow()]).start()
        inside.wait()
        if not (child := os.fork()):
            signal.alarm(20)
            os._exit(len(look([])))
        done.set()
        print(os.waitpid(child, 0)[1])
    """)
    assert output == "0\n"


def test_a_host_with_no_standard_streams_may_still_write_to_them():
    run_script("""
        import contextlib, os
        os.closerange(0, 3)
        for number in range(2):
            nvsync.compile(storing(number), "sm_90")
            for stream in range(3):
                with contextlib.suppress(OSError):
                    os.write(stream, b"error: a log line of the host")
    """)


@pytest.mark.parametrize("stray", ["nvsync.py", "socket.py"])
def test_a_worker_ignores_the_folder_that_the_host_moved_to(tmp_path, stray):
    (tmp_path / stray).write_text("raise SystemExit('a script of the user')")
    script = """
        import os
        compile = nvsync.compile
        sys.path.insert(0, "")
        os.chdir(sys.argv[1])
        print(list(compile(storing(1), "sm_90").kernels))
    """
    assert run_script(script, tmp_path) == "['k']\n"


def test_the_caller_loads_no_native_tool():
    output = run_script("""
        nvsync.compile(storing(1), "sm_90")
        maps = open("/proc/self/maps").read()
        print("libllvmlite" in maps, "nvJitLink" in maps)
    """)
    assert output == "False False\n"


def test_the_worker_frees_its_pipelines():
    """Left to llvmlite, these would take 20 MB."""
    output = run_script("""
        for count in (10, 300):
            for _ in range(count):
                nvsync.compile(storing(1), "sm_90", opt_level=3, assemble=False, cache=False)
            print(resident_megabytes())
    """)
    before, after = map(float, output.split())
    assert after - before < 8


def test_a_worker_that_cannot_start_is_named(tmp_path):
    (tmp_path / "socket.py").write_text("raise ImportError('no sockets here')")
    script = """
        compile = nvsync.compile
        sys.path.insert(0, sys.argv[1])
        try:
            compile(storing(1), "sm_90")
        except nvsync.ToolchainError as error:
            print(error)
    """
    assert "process failed: ImportError: no sockets here" in run_script(script, tmp_path)


def test_an_old_llvmlite_is_named(tmp_path):
    (tmp_path / "llvmlite").mkdir()
    (tmp_path / "llvmlite/__init__.py").write_text("__version__ = '0.47.0'")
    (tmp_path / "llvmlite/binding.py").write_text("llvm_version_info = (20, 1, 8)")
    output = run_script(
        """
        sys.path.insert(0, sys.argv[1])
        try:
            nvsync.compile(storing(1), "sm_90")
        except nvsync.ToolchainError as error:
            print(error)
        print(nvsync.info().llvm, nvsync.info().problems[0].cure)
        """,
        tmp_path,
    )
    assert "llvmlite 0.47.0 holds LLVM 20" in output
    assert "\nNone pip install 'llvmlite>=0.48'" in output
