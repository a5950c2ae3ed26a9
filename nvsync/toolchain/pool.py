"""The caller's side of the workers: starting, lending, recycling and ending them."""

from __future__ import annotations

import atexit
import contextlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from typing import Any

from nvsync.errors import ToolchainError

_BOOT = "import sys; sys.path[:] = sys.argv[1:]; import nvsync.toolchain.worker as w; w.serve()"


class Crash(Exception):
    """The worker died. `output` is what it printed last."""

    def __init__(self, status: int, output: str) -> None:
        super().__init__(signal.strsignal(-status) if status < 0 else f"exit status {status}")
        self.output = output


class Worker:
    """One process, used by one thread at a time."""

    def __init__(self) -> None:
        try:
            self._output = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
            # A session of its own keeps the terminal's Ctrl-C for the caller, who then ends it.
            self._process = subprocess.Popen(
                [sys.executable, "-c", _BOOT, *sys.path],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._output,
                start_new_session=True,
            )
        except OSError as error:
            raise ToolchainError(f"cannot start the compiler's process: {error}") from None

    def call(self, function: str, *arguments: object) -> tuple[Any, str]:
        """Runs `nvsync.toolchain.<function>`, and returns its result and what it printed."""
        module, _, name = f"nvsync.toolchain.{function}".rpartition(".")
        assert self._process.stdin and self._process.stdout
        try:
            pickle.dump((module, name, arguments), self._process.stdin, pickle.HIGHEST_PROTOCOL)
            self._process.stdin.flush()
            succeeded, result = pickle.load(self._process.stdout)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            crash = Crash(self._process.wait(), self._take_output())
            self.end()
            raise crash from None
        except BaseException:
            self.end()
            raise
        output = self._take_output()
        if not succeeded:
            raise result
        return result, output

    def _take_output(self) -> str:
        self._output.seek(0)
        output = self._output.read()
        if output:
            self._output.truncate(0)
        return output.decode(errors="replace")

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def end(self) -> None:
        if self.alive:
            os.killpg(self._process.pid, signal.SIGKILL)
        with contextlib.suppress(OSError), self._process:
            self._output.close()


_idle: list[Worker] = []
_lock = threading.Lock()


def call(function: str, *arguments: object) -> tuple[Any, str]:
    with _borrow() as worker:
        return worker.call(function, *arguments)


@contextlib.contextmanager
def _borrow() -> Iterator[Worker]:
    with _lock:
        worker = _idle.pop() if _idle else Worker()
    try:
        yield worker
    finally:
        if worker.alive:
            _idle.append(worker)


@atexit.register
def end_workers() -> None:
    while _idle:
        _idle.pop().end()
