"""Holds a fork back while another thread is in one of our steps that must not be cut short.

The child inherits that thread's locks but not the thread, so it would wait for them for ever. Our
modules load on first use, which puts the locks of imports inside ordinary calls.
"""

import _imp
import os
import sys
import time
from _thread import get_ident
from types import FrameType

# An import, a cached property (which Python 3.11 locks), and the start of a worker process.
_STEPS = ("_find_and_load", "_lock_unlock_module", "cached_property.__get__", "_Worker.__init__")
_PATIENCE_SECONDS = 10  # the step may itself be waiting for the thread that forks


def guard_forks() -> None:
    release = _imp.release_lock
    os.register_at_fork(before=_await_steps, after_in_parent=release, after_in_child=release)


def _await_steps() -> None:
    """Returns with the interpreter's import lock, so that no import starts before the fork."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    _imp.acquire_lock()
    while time.monotonic() < deadline and any(
        thread != get_ident() and _is_in_a_step(frame)
        for thread, frame in sys._current_frames().items()
    ):
        _imp.release_lock()
        try:
            time.sleep(0.001)
        finally:
            _imp.acquire_lock()


def _is_in_a_step(frame: FrameType | None) -> bool:
    in_step = False
    while frame:
        is_ours = str(frame.f_globals.get("__name__")).partition(".")[0] == "nvsync"
        in_step = in_step or frame.f_code.co_qualname in _STEPS
        if is_ours and (in_step or frame.f_code.co_name == "<module>"):
            return True
        frame = frame.f_back
    return False
