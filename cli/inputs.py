"""Tells whether an output would take the place of an input."""

from __future__ import annotations

import os
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path


def replaced_input(outputs: Iterable[str], inputs: Iterable[str]) -> str | None:
    """The first output that is the same file as an input. Among those, `-` is stdin."""
    taken = {identity for path in inputs for identity in _identity(path, is_stdin=path == "-")}
    return next((path for path in outputs if not taken.isdisjoint(_identity(path))), None)


def _identity(path: str, *, is_stdin: bool = False) -> Iterator[tuple[int, int]]:
    """Nothing, unless it is a regular file."""
    with suppress(OSError, ValueError):
        status = os.fstat(sys.stdin.fileno()) if is_stdin else Path(path).stat()
        if stat.S_ISREG(status.st_mode):
            yield status.st_dev, status.st_ino
