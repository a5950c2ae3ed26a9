"""Holds a fork back while another thread is in one of our steps that must not be cut short.

The child inherits that thread's locks but not the thread, so it would wait for them for ever. Our
modules load on first use, which puts the locks of imports inside ordinary calls.
"""

import _imp
import os
import sys
import time
from _thread import RLock, get_ident
from collections.abc import Callable
from functools import cached_property
from types import FrameType

# An import, and the start of a worker process. Each begins by taking the import lock.
_STEPS = ("_find_and_load", "_lock_unlock_module", "_Worker.__init__")
_PATIENCE_SECONDS = 10  # the step may itself be waiting for the thread that forks


def guard_forks() -> None:
    release = _imp.release_lock
    os.register_at_fork(before=_await_steps, after_in_parent=release, after_in_child=release)
    if sys.version_info < (3, 12):
        os.register_at_fork(after_in_child=_renew_the_locks_of_cached_properties)


def await_forks() -> None:
    """Begins a step. A fork that has found this thread outside of one now comes first."""
    _imp.acquire_lock()
    _imp.release_lock()


def _renew_the_locks_of_cached_properties() -> None:
    ours = (module for name, module in [*sys.modules.items()] if name.startswith("nvsync."))
    classes = {each for module in ours for each in vars(module).values() if isinstance(each, type)}
    for member in (member for each in classes for member in vars(each).values()):
        if isinstance(member, cached_property):
            member.lock = RLock()  # type: ignore[attr-defined]


def _await_steps() -> None:
    """Returns with the interpreter's import lock, so that no import starts before the fork."""
    _imp.acquire_lock()
    if not _any_in_a_step():
        return
    # Python has already listed the hooks to run before this fork, but not those to run after it.
    # A module that is imported meanwhile, such as logging, would release a lock it had not taken.
    register, missed = os.register_at_fork, []

    def register_and_note(**hooks: Callable[[], object]) -> None:
        register(**hooks)
        missed.append(hooks.get("before"))

    os.register_at_fork = register_and_note  # type: ignore[assignment]
    try:
        _wait_without_the_import_lock()
    finally:
        os.register_at_fork = register
    for hook in filter(None, reversed(missed)):
        hook()


def _wait_without_the_import_lock() -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline and _any_in_a_step():
        _imp.release_lock()
        try:
            time.sleep(0.001)
        finally:
            _imp.acquire_lock()


def _any_in_a_step() -> bool:
    frames = sys._current_frames().items()
    return any(thread != get_ident() and _is_in_a_step(frame) for thread, frame in frames)


def _is_in_a_step(frame: FrameType | None) -> bool:
    in_step = False
    while frame:
        is_ours = str(frame.f_globals.get("__name__")).partition(".")[0] == "nvsync"
        in_step = in_step or frame.f_code.co_qualname in _STEPS
        if is_ours and (in_step or frame.f_code.co_name == "<module>"):
            return True
        frame = frame.f_back
    return False
