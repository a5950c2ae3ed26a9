"""Compiled binaries, kept in memory and, on request, on disk."""

from __future__ import annotations

import os
import threading
from typing import TYPE_CHECKING

from nvsync.errors import InputError
from nvsync.toolchain.binary import Binary
from nvsync.toolchain.job import Job

if TYPE_CHECKING:
    from nvsync.toolchain.disk import Folder

_ENTRY_BYTES = 2000  # what Python spends on an entry's objects

_lock = threading.Lock()


def _renew_lock() -> None:
    global _lock
    _lock = threading.Lock()


os.register_at_fork(after_in_child=_renew_lock)


class Cache:
    """Binaries by their inputs and options; the least recently used go first.

    With a `directory`, they also go to disk, where our own code and the tools' versions are part
    of the key, and any number of processes may share them. `hits` and `misses` count this
    object's look-ups.
    """

    def __init__(
        self,
        directory: str | os.PathLike[str] | None = None,
        *,
        memory_bytes: int = 8 << 20,
        disk_bytes: int = 1 << 30,
    ) -> None:
        for name, size in (("memory_bytes", memory_bytes), ("disk_bytes", disk_bytes)):
            if not isinstance(size, int) or size < 0:
                raise InputError(f"{name} must be a number of bytes, not {size!r}")
        self.hits = self.misses = 0
        self._room = self._memory_bytes = memory_bytes
        self._entries: dict[Job, tuple[Binary, int]] = {}  # the most recently used comes last
        self._folder: Folder | None = None
        if directory is not None:
            from nvsync.toolchain import disk

            self._folder = disk.Folder(directory, disk_bytes)

    def clear(self) -> None:
        """Forgets every binary, those on disk too."""
        with _lock:
            self._entries.clear()
            self._room = self._memory_bytes
        if self._folder:
            self._folder.clear()

    def _get(self, job: Job) -> Binary | None:
        with _lock:
            if entry := self._entries.pop(job, None):
                self._entries[job] = entry
                self.hits += 1
                return entry[0]
        binary = self._folder.get(job) if self._folder else None
        if binary:
            self._remember(job, binary)
        with _lock:
            self.hits += bool(binary)
            self.misses += not binary
        return binary

    def _put(self, job: Job, binary: Binary) -> None:
        self._remember(job, binary)
        if self._folder:
            self._folder.put(job, binary)

    def _remember(self, job: Job, binary: Binary) -> None:
        parts = (binary.ir, binary.ptx, *binary.extra_ptx, binary._cubin or "", binary.log)
        size = _ENTRY_BYTES + sum(map(len, parts)) + sum(len(s.data) for s in job.all_sources)
        with _lock:
            if job in self._entries or size > self._memory_bytes:
                return
            self._entries[job] = binary, size
            self._room -= size
            while self._room < 0 and self._entries:
                self._room += self._entries.pop(next(iter(self._entries)))[1]
