"""Says now and then how far a command has come with many files."""

from __future__ import annotations

import time
from collections.abc import Iterator

from .notices import notify

_SECONDS = 2.0


def with_progress(files: list[str]) -> Iterator[str]:
    reported = time.monotonic()
    for done, path in enumerate(files):
        if time.monotonic() - reported >= _SECONDS:
            notify(f"{done} of {len(files)} files done")
            reported = time.monotonic()
        yield path
