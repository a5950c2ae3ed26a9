"""Finds the libdevice that a compile links."""

from __future__ import annotations

from functools import cache

from nvsync.source import Source, read_source
from nvsync.toolchain import pool
from nvsync.toolchain.job import Job


def libdevice_of(job: Job) -> Source | None:
    return _installed() if job.libdevice is True else job.libdevice or None


@cache
def _installed() -> Source | None:
    path = pool.call("nvidia.find_libdevice")[0]
    return read_source(path) if path else None
