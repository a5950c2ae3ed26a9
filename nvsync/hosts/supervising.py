"""Runs a process in the terminal's own group, passes signals on, and leaves none behind."""

from __future__ import annotations

import ctypes
import os
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from math import inf
from pathlib import Path
from time import monotonic
from typing import Any, Self

from nvsync.errors import InputError, Location

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_SET_PARENT_DEATH_SIGNAL, _SET_CHILD_SUBREAPER = 1, 36
_POLL_SECONDS = 0.1
# A terminal signals the program too, which should not get it twice while it cleans up.
_SECONDS_TO_PASS_ON, _SECONDS_TO_KILL = 0.5, 5


class Supervisor:
    """Inside its `with`, a signal calls `on_signal` and no longer ends this process."""

    def __init__(self, on_signal: Callable[[], None], deadline: float | None) -> None:
        self._on_signal, self._deadline = on_signal, deadline or inf
        self._signal, self._signalled_at = 0, inf
        self.is_late = False

    def __enter__(self) -> Self:
        heeded = (each for each in _SIGNALS if signal.getsignal(each) is not signal.SIG_IGN)
        self._handlers = {each: signal.signal(each, self._note) for each in heeded}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def run(self, words: Sequence[str], environment: Mapping[str, str], stdout: int | None) -> int:
        prctl = ctypes.CDLL(None).prctl
        prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # orphans become our children
        ours = _children()
        try:
            program = subprocess.Popen(
                words,
                env=environment,
                stdout=stdout,
                preexec_fn=lambda: prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL, 0, 0, 0),
            )
        except OSError as error:
            raise InputError(
                f"cannot start it: {error.strerror}", location=Location(words[0])
            ) from None
        try:
            code = self._wait(program)
        finally:
            while left := _children() - ours:
                for child in left:
                    with suppress(ProcessLookupError, ChildProcessError):
                        os.kill(child, signal.SIGKILL)
                        os.waitpid(child, 0)
        return 128 - code if code < 0 else code

    def _wait(self, program: subprocess.Popen[bytes]) -> int:
        while True:
            with suppress(subprocess.TimeoutExpired):
                return program.wait(_POLL_SECONDS)
            # The checks give up at the deadline by themselves, and get a moment to say where.
            if monotonic() > self._deadline + _SECONDS_TO_PASS_ON and not self.is_late:
                self.is_late = True
                self._note(signal.SIGTERM)
            waited = monotonic() - self._signalled_at
            if waited > _SECONDS_TO_KILL:
                program.kill()
            elif waited > _SECONDS_TO_PASS_ON and self._signal:
                program.send_signal(self._signal)
                self._signal = 0

    def _note(self, number: int, frame: Any = None) -> None:
        self._signal, self._signalled_at = number, min(self._signalled_at, monotonic())
        self._on_signal()


def _children() -> set[int]:
    found = set()
    for status in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            if int(status.read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                found.add(int(status.parent.name))
    return found
