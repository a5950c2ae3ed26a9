"""The caller's side of the workers: starting, lending and ending them.

Each tool has workers of its own, so that the assembler gets ready while LLVM runs. A thread borrows
an idle worker or starts one. Every shared step is one operation on a list or a set, so the only
lock that a fork could leave held is the limit on busy workers.
"""

from __future__ import annotations

import atexit
import contextlib
import fcntl
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from typing import IO, Any

from nvsync.errors import ToolchainError
from nvsync.fork_guard import await_forks
from nvsync.toolchain.worker import receive, send

# The worker runs this very copy of nvsync, whatever else its path holds.
_BOOT = """import sys
tool, home, *sys.path[:] = sys.argv[1:]
from importlib import machinery, util
spec = machinery.PathFinder.find_spec("nvsync", [home])
spec.loader.exec_module(sys.modules.setdefault("nvsync", util.module_from_spec(spec)))
from nvsync.toolchain.worker import serve
serve(tool)"""
_HOME = str(Path(__file__).absolute().parents[2])
# Left alone, malloc hands megabytes back after each compile, and faults them in for the next.
_MALLOC = {
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_MMAP_THRESHOLD_": str(16 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(32 << 20),
}


class Crash(Exception):
    """A worker died. `output` is what it printed last."""

    def __init__(self, status: int, output: str) -> None:
        super().__init__(signal.strsignal(-status) if status < 0 else f"exit status {status}")
        self.status, self.output = status, output


class CompileBatch:
    """Threads whose requests are cancelled together."""

    def __init__(self) -> None:
        self.cancelled = False

    def join(self) -> None:
        _thread.batch = self

    def cancel(self) -> None:
        self.cancelled = True
        for worker in _workers.copy():
            if worker.batch is self:
                worker.kill()


def _above_stdio(file: socket.socket | IO[bytes]) -> int:
    """A copy past descriptor 2. A host that has closed its stdout may still write to number 1."""
    return fcntl.fcntl(file, fcntl.F_DUPFD_CLOEXEC, 3)


def _search_path() -> list[str]:
    """`sys.path`, less what would now mean another folder, since the host may have moved."""
    known = sys.path_importer_cache
    entries = (str(getattr(known.get(entry), "path", entry)) for entry in sys.path if entry)
    return [*(entry for entry in entries if Path(entry).is_absolute()), _HOME]


class _Worker:
    def __init__(self, tool: str) -> None:
        await_forks()  # tempfile and subprocess take locks
        self.batch: CompileBatch | None = None
        try:
            with tempfile.TemporaryFile() as output:
                self._output = open(_above_stdio(output), "r+b", buffering=0)  # noqa: SIM115
            fcntl.fcntl(self._output, fcntl.F_SETFL, os.O_APPEND)
            pair = socket.socketpair()
            with pair[0], pair[1]:
                self._channel, theirs = (socket.socket(fileno=_above_stdio(end)) for end in pair)
            with theirs:
                for end in (self._channel, theirs):
                    end.setblocking(True)  # whatever socket.setdefaulttimeout says
                # A session of its own keeps the terminal's Ctrl-C for the caller, who then ends it.
                self._process = subprocess.Popen(
                    [sys.executable, "-c", _BOOT, tool, _HOME, *_search_path()],
                    stdin=theirs.fileno(),
                    stdout=self._output,
                    stderr=self._output,
                    env={**_MALLOC, **os.environ},
                    start_new_session=True,
                )
        except OSError as error:
            raise ToolchainError(f"cannot start the compiler's process: {error}") from None
        _workers.add(self)

    def ask(self, function: str, arguments: object, wants_reply: bool) -> tuple[bool, Any, str]:
        try:
            send(self._channel, (function, arguments, wants_reply))
            if not wants_reply:
                return True, None, ""
            succeeded, result = receive(self._channel)
        except ConnectionError:
            raise Crash(self._process.wait(), self._take_output()) from None
        return succeeded, result, self._take_output()

    def _take_output(self) -> str:
        self._output.seek(0)
        output = self._output.read()
        if output:
            self._output.truncate(0)
        return output.decode(errors="replace")

    def kill(self) -> None:
        if self._process.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def end(self) -> None:
        self.kill()
        self._process.wait()
        self.forget()

    def forget(self) -> None:
        self._process.poll()  # in a forked child, this marks the process as none of its business
        self._channel.close()
        self._output.close()
        _workers.discard(self)


_workers: set[_Worker] = set()
_idle: dict[str, list[_Worker]] = {"llvm": [], "nvidia": []}
_thread = threading.local()
_MOST_BUSY = 2 * len(os.sched_getaffinity(0)) + 2  # however many threads compile
_turns = threading.Semaphore(_MOST_BUSY)


def call(function: str, *arguments: object) -> tuple[Any, str]:
    """Runs a function such as "llvm.generate" in a worker: its result, and what it printed."""
    with _turns:
        succeeded, result, output = _request(function, arguments, wants_reply=True)
    if isinstance(result, ImportError | OSError):
        raise _failure(result)
    if not succeeded:
        raise result
    return result, output


def post(function: str, *arguments: object) -> None:
    """Starts a function whose only purpose is to make a later call faster."""
    with _turns, contextlib.suppress(Crash):
        _request(function, arguments, wants_reply=False)


def warm(tool: str) -> None:
    """Has a worker load its tool meanwhile, unless one is ready."""
    if not _idle[tool]:
        post(f"{tool}.load")


def _request(function: str, arguments: object, *, wants_reply: bool) -> tuple[bool, Any, str]:
    tool, _, name = function.partition(".")
    batch: CompileBatch | None = getattr(_thread, "batch", None)
    idle = _take_idle(tool)
    while True:
        worker = idle or _Worker(tool)
        try:
            worker.batch = batch
            if batch and batch.cancelled:
                raise KeyboardInterrupt
            reply = worker.ask(name, arguments, wants_reply)
        except Crash as crash:
            worker.end()
            has_retired = crash.status == 0
            if "Traceback (most recent call last)" in crash.output:
                raise _failure(crash.output.strip().rpartition("\n")[2]) from None
            if not idle or (crash.output and not has_retired):
                raise
            # A silent death may have been a kill while it was idle: only a new worker can tell.
            idle = _take_idle(tool) if has_retired else None
        except BaseException:
            worker.end()
            end_idle_workers()
            raise
        else:
            worker.batch = None
            _idle[tool].append(worker)
            return reply


def _failure(reason: object) -> ToolchainError:
    cure = f"reinstall nvsync and its dependencies for {sys.executable}"
    return ToolchainError(f"the compiler's process failed: {reason}", cure=cure)


def _take_idle(tool: str) -> _Worker | None:
    try:
        return _idle[tool].pop()
    except IndexError:
        return None


@atexit.register
def end_idle_workers() -> None:
    for tool in _idle:
        while worker := _take_idle(tool):
            worker.end()


def _leave_workers_to_parent() -> None:
    global _turns
    _turns = threading.Semaphore(_MOST_BUSY)
    for worker in _workers.copy():
        worker.forget()
    for workers in _idle.values():
        workers.clear()


os.register_at_fork(after_in_child=_leave_workers_to_parent)
