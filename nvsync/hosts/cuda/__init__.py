"""Stands in for the CUDA runtime library, so that `nvsync run` can check an executable."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from nvsync.errors import Location, NvsyncWarning, ToolchainError
from nvsync.hosts.cuda import calls, executable, stand_in
from nvsync.hosts.cuda.server import Server
from nvsync.sessions import Run

__all__ = ["standing_in"]


@contextmanager
def standing_in(program: Path, run: Run) -> Iterator[Mapping[str, str]]:
    """Serves the processes that have the variables that this yields."""
    loads_runtime = executable.require_checkable(program, run.arch)
    folder = run.folder / "cuda"
    folder.mkdir()
    try:
        preloaded = stand_in.install(folder, calls.MODELS)
    except ToolchainError as error:
        if loads_runtime:
            raise
        message = f"no CUDA C++ program that it starts is checked: {error.message}"
        warnings.warn(NvsyncWarning(message, location=Location(str(program))), stacklevel=1)
        yield {}
        return
    # Preloading wins over a program's own search path. The loader splits that list at spaces, so
    # the library may have to go by its name, which the other list resolves.
    preload = preloaded.name if " " in str(folder) else str(preloaded)
    with Server(folder, run):
        yield {
            "NVSYNC_CUDA": str(folder),
            "LD_LIBRARY_PATH": _before(str(folder), "LD_LIBRARY_PATH"),
            "LD_PRELOAD": _before(preload, "LD_PRELOAD"),
            "ASAN_OPTIONS": _before("verify_asan_link_order=0", "ASAN_OPTIONS"),
        }


def _before(first: str, variable: str) -> str:
    return ":".join(filter(None, (first, os.environ.get(variable))))
