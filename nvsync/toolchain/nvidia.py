"""NVIDIA's assemblers, from PTX to a cubin. Runs only in a worker."""

from __future__ import annotations

import os
import re
import subprocess
import tempfile
import threading
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import cache
from typing import Any

from cuda import pathfinder
from cuda.bindings import nvjitlink

from nvsync.errors import ToolchainError
from nvsync.ptx.text import stated_version
from nvsync.toolchain.requests import Assembled


def extras() -> tuple[str | None, str | None]:
    """The version of ptxas and the path of libdevice, where they are installed."""
    version = None
    if ptxas := find_ptxas():
        banner = subprocess.run([ptxas, "--version"], capture_output=True, text=True, check=False)
        version = "".join(re.findall(r", V(\d\S*)", banner.stdout))
    return version, find_libdevice()


def fingerprint() -> str:
    """Tells installs apart. Patch releases share a version, but not the sizes of their files."""
    version = load()
    paths = pathfinder.load_nvidia_dynamic_lib("nvJitLink").abs_path, find_ptxas(), find_libdevice()
    return repr((version, [path and os.stat(path).st_size for path in paths]))  # noqa: PTH116


@cache
def find_ptxas() -> str | None:
    path: str | None = pathfinder.find_nvidia_binary_utility("ptxas")
    return path


def find_libdevice() -> str | None:
    try:
        return str(pathfinder.find_bitcode_lib("device"))
    except pathfinder.BitcodeLibNotFoundError:
        return None


@cache
def _load() -> tuple[int, int]:
    try:
        major, minor = nvjitlink.version()
    except Exception as error:  # pathfinder and the bindings have several kinds, which vary
        raise ToolchainError(
            f"cannot load nvJitLink: {str(error).splitlines()[0]}",
            cure="pip install 'nvidia-nvjitlink>=13,<14'",
        ) from None
    return major, minor


def accepted(archs: Sequence[str]) -> list[str]:
    """Those of `archs` that nvJitLink knows."""
    known = []
    for arch in archs:
        with suppress(ToolchainError):
            nvjitlink.destroy(_create(arch))
            known.append(arch)
    return known


def _create(arch: str, *extra: str) -> int:
    major, minor = _load()
    options = [f"-arch={arch}", "-no-cache", "-verbose", *extra]
    try:
        return int(nvjitlink.create(len(options), options))
    except nvjitlink.nvJitLinkError:
        raise ToolchainError(
            f"nvJitLink {major}.{minor} does not know {arch}",
            cure="pip install --upgrade nvidia-nvjitlink; `nvsync info` lists the usable targets",
        ) from None


def _fetch(handle: int, what: str) -> bytes:
    buffer = bytearray(getattr(nvjitlink, f"get_{what}_size")(handle))
    if buffer:
        getattr(nvjitlink, f"get_{what}")(handle, buffer)
    return bytes(buffer)


def _log(handle: int, kind: str) -> str:
    return _fetch(handle, f"{kind}_log").rstrip(b"\0").decode(errors="replace")


def _too_new(texts: Sequence[bytes]) -> str | None:
    """Once it has been shown a later ISA, nvJitLink lets undefined symbols pass in every link."""
    major, minor = _load()
    newest = major - 4, minor  # CUDA 13.2 brought PTX ISA 9.2
    for index, text in enumerate(texts):
        if (stated := stated_version(text)) and stated > newest:
            return (
                f"{index}.ptx, line 0; fatal : Unsupported .version {stated[0]}.{stated[1]};"
                f" current version is '{newest[0]}.{newest[1]}'\n"
            )
    return None


def _link(texts: Sequence[bytes], arch: str, *options: str) -> Assembled:
    if refusal := _too_new(texts):
        return Assembled(None, refusal)
    handle = _create(arch, *options)
    cubin, log, seen, name = None, "", 0, ""

    def add_to_log(text: str) -> str:  # ptxas has one name for all the inputs
        return log + text.replace("application ptx input", name)

    try:
        for index, text in enumerate(texts):
            name = f"{index}.ptx"
            nvjitlink.add_data(handle, nvjitlink.InputType.PTX, text, len(text), name)
            info = _log(handle, "info")
            log, seen = add_to_log(info[seen:]), len(info)
        nvjitlink.complete(handle)
        cubin = _fetch(handle, "linked_cubin")
        log = add_to_log(_log(handle, "info")[seen:])
    except nvjitlink.nvJitLinkError as error:
        log = add_to_log(_log(handle, "error") or f"error : {error}")
    nvjitlink.destroy(handle)
    return Assembled(cubin, log)


class _HeadStart:
    """A link that begins before its PTX exists.

    Half of what nvJitLink spends on a small kernel goes on tables that it builds for each link,
    before it opens its first input. So we hand it a module that has only a header, and a pipe as a
    further input. It builds the tables, then waits on the pipe. The cubin is the same to the byte.
    """

    def __init__(self, header: bytes, arch: str) -> None:
        self.purpose = header, arch
        self._result: Assembled | None = None
        reader, writer = os.pipe()
        self._pipe = os.fdopen(writer, "wb")
        self._thread = threading.Thread(target=self._run, args=(reader,), daemon=True)
        self._thread.start()

    def _run(self, reader: int) -> None:
        header, arch = self.purpose
        path = f"/dev/fd/{reader}"
        with os.fdopen(reader, "rb"), suppress(ToolchainError):
            cubin, log = _link([header], arch, f"-Xptxas={path}")
            self._result = Assembled(cubin, log.replace(path, "0.ptx"))

    def suits(self, texts: Sequence[bytes], arch: str) -> bool:
        return len(texts) == 1 and arch == self.purpose[1] and self.purpose[0] in texts[0][:200]

    def finish(self, text: bytes) -> Assembled | None:
        with suppress(BrokenPipeError), self._pipe:
            self._pipe.write(text)
        self._thread.join()
        return self._result


_head_start: _HeadStart | None = None


def load() -> str:
    """The version. Asking for it ahead of time does what the first link would wait for."""
    nvjitlink.destroy(_create("sm_75"))
    return ".".join(map(str, _load()))


def expect(header: bytes, arch: str) -> None:
    """Gives a head start to the link of one module that begins with `header`."""
    global _head_start
    if _head_start and _head_start.purpose == (header, arch):
        return
    if _head_start:
        _head_start.finish(b"")
    _head_start = _HeadStart(header, arch)


def link(texts: Sequence[bytes], arch: str) -> Assembled:
    global _head_start
    if _head_start and _head_start.suits(texts, arch):
        started, _head_start = _head_start, None
        result = started.finish(texts[0])
        if result and result.cubin:  # only the plain way has the right to refuse
            return result
    return _link(texts, arch)


def assemble_whole(texts: Sequence[bytes], arch: str) -> Assembled | None:
    """Runs ptxas on the whole program; None if there is no ptxas."""
    ptxas = find_ptxas()
    if not ptxas:
        return None
    with ExitStack() as stack:  # Files without names, so that a kill leaves nothing behind.
        output, *inputs = files = [
            stack.enter_context(tempfile.TemporaryFile()) for _ in range(len(texts) + 1)
        ]
        for file, text in zip(inputs, texts, strict=True):
            file.write(text)
            file.flush()
        run = subprocess.run(
            [ptxas, f"-arch={arch}", "-v", "-o", *map(_path, files)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=[file.fileno() for file in files],
            check=False,
        )
        log = run.stdout.decode(errors="replace")
        for index, file in enumerate(inputs):
            log = re.sub(rf"{_path(file)}\b", f"{index}.ptx", log)
        if run.returncode < 0:
            log += f"fatal : ptxas crashed with signal {-run.returncode}\n"
        return Assembled(None if run.returncode else output.read(), log)


def _path(file: Any) -> str:
    return f"/dev/fd/{file.fileno()}"
