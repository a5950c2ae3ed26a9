"""The cache's folder: one file for each binary, with no index and no lock.

An entry appears by a rename, so no reader sees half of one. It is compressed JSON, so that reading
it runs no code, and zlib's checksum turns damage into a miss.
"""

from __future__ import annotations

import base64
import contextlib
import hashlib
import json
import os
import re
import uuid
import warnings
import zlib
from dataclasses import astuple, replace
from functools import cache
from pathlib import Path

import llvmlite

import nvsync
from nvsync.errors import InputError, Location, NvsyncWarning
from nvsync.toolchain import pool
from nvsync.toolchain.binary import Binary
from nvsync.toolchain.job import Job

_FORMAT = 1
_OURS = re.compile(r"[0-9a-f]{64}\.nvsync(?:\.[0-9a-f]{32})?")  # an entry, or one being written
_BLOCK_BYTES = 4096
_HEADROOM = 16  # A process trims the folder whenever it has written this fraction of the limit.


class Folder:
    def __init__(self, directory: str | os.PathLike[str], limit: int) -> None:
        self._limit = limit
        _own_code()  # now, while the files are most likely those that this process runs
        self._room = 0  # what we may write before we look at the folder's size again
        try:
            self._path = Path(directory).expanduser().absolute()
            self._path.mkdir(parents=True, exist_ok=True)
        except (OSError, RuntimeError, ValueError) as error:  # no such user; a NUL in the name
            raise InputError(
                f"cannot make the cache's folder: {getattr(error, 'strerror', error)}",
                location=Location(os.fspath(directory)),
            ) from None

    def get(self, job: Job) -> Binary | None:
        key = _key(job)
        path = self._path / f"{key}.nvsync"
        try:
            binary = _decode(path.read_bytes(), key)
        except (OSError, zlib.error, ValueError, KeyError, TypeError):
            return None
        with contextlib.suppress(OSError):  # The folder may be read-only.
            os.utime(path)
        return binary

    def put(self, job: Job, binary: Binary) -> None:
        key = _key(job)
        data = _encode(binary, key)
        draft = self._path / f"{key}.nvsync.{uuid.uuid4().hex}"
        try:
            self._path.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(data)
            draft.replace(draft.with_suffix(""))
            self._room -= _on_disk(len(data))
            if self._room < 0:
                self._room = self._limit // _HEADROOM
                self._trim(self._limit - self._room)
        except FileNotFoundError:
            pass  # Another process has just cleared the cache.
        except OSError as error:
            with contextlib.suppress(OSError):
                draft.unlink()
            message = f"cannot write to the cache: {error.strerror}"
            warnings.warn(NvsyncWarning(message, location=Location(str(self._path))), stacklevel=1)

    def clear(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._trim(0)

    def _trim(self, room: int) -> None:
        """Keeps the most recently used files that fit. What a killed writer left ages out too."""
        files = []
        with os.scandir(self._path) as entries:
            for entry in entries:
                with contextlib.suppress(FileNotFoundError):
                    if _OURS.fullmatch(entry.name) and entry.is_file():
                        status = entry.stat()
                        files.append((status.st_mtime_ns, status.st_size, entry.name))
        for _, size, name in sorted(files, reverse=True):
            room -= _on_disk(size)
            if room < 0:
                (self._path / name).unlink(missing_ok=True)


def _on_disk(size: int) -> int:
    return (size // _BLOCK_BYTES + 1) * _BLOCK_BYTES


@cache
def _own_code() -> str:
    """The version stays the same from one commit to the next, and the results need not."""
    root, digest = Path(nvsync.__file__).parent, hashlib.sha256(nvsync.__version__.encode())
    for path in sorted(root.rglob("*.py")):
        with contextlib.suppress(OSError):  # an editor's lock may be a link to nowhere
            digest.update(bytes(path.relative_to(root)) + b"\0" + path.read_bytes())
    return digest.hexdigest()


@cache
def _tools() -> str:
    nvidia = pool.call("nvidia.fingerprint")[0]
    return repr((_FORMAT, _own_code(), llvmlite.__version__, nvidia))


def _key(job: Job) -> str:
    inputs = [(source.name, hashlib.sha256(source.data).digest()) for source in job.all_sources]
    options = replace(job, sources=(), libdevice=job.libdevice is True)
    return hashlib.sha256(repr((_tools(), options, len(job.sources), inputs)).encode()).hexdigest()


def _encode(binary: Binary, key: str) -> bytes:
    entry = {
        "format": _FORMAT,
        "key": key,
        "texts": [binary.arch, binary.ir, binary.ptx, binary.log, *binary.extra_ptx],
        "cubin": binary._cubin and base64.b64encode(binary._cubin).decode(),
        "warnings": [
            (w.message, w.location and astuple(w.location), w.cure) for w in binary.warnings
        ],
        "timings": binary.timings,
    }
    return zlib.compress(json.dumps(entry).encode(), 1)


def _decode(data: bytes, key: str) -> Binary:
    entry = json.loads(zlib.decompress(data))
    if (entry["format"], entry["key"]) != (_FORMAT, key):
        raise ValueError("the file holds another entry")
    arch, ir, ptx, log, *extra_ptx = entry["texts"]
    cubin = entry["cubin"] and base64.b64decode(entry["cubin"])
    notes = tuple(
        NvsyncWarning(message, location=place and Location(*place), cure=cure)
        for message, place, cure in entry["warnings"]
    )
    return Binary(arch, ir, ptx, tuple(extra_ptx), cubin, log, notes, entry["timings"])
