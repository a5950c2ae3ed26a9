"""What an executable's file tells before it starts: whether the stand-in can serve it."""

from __future__ import annotations

import mmap
import re
import struct
from functools import cache
from pathlib import Path

from nvsync.errors import InputError, Location
from nvsync.hosts.cuda import fatbin
from nvsync.target import Target

SONAME = "libcudart.so.13"
_ELF64 = b"\x7fELF\x02\x01"
_FILE_HEADER, _SECTION = struct.Struct("<40xQ10xHHH"), struct.Struct("<I20xQQ")
_DEVICE_CODE = (b".nv_fatbin", b"__nv_relfatbin")


def require_checkable(program: Path, gpu: Target) -> bool:
    """Whether it loads the runtime itself. A script does not, and passes."""
    sections = _sections(program, (b".dynstr", *_DEVICE_CODE))
    names = sections.pop(b".dynstr", b"")
    runtime = re.search(rb"\0(libcudart\.so[.\d]*)\0", names)
    try:
        if runtime and runtime[1].decode() != SONAME:
            raise InputError(
                f"it needs {runtime[1].decode()}, and nvsync stands in for {SONAME}",
                cure="build it with the nvcc of CUDA 13",
            )
        if sections and not runtime:
            raise InputError(
                "the CUDA runtime is linked into it, so nvsync cannot stand in for that",
                cure="link it with `nvcc -cudart shared`;"
                " in CMake, set CMAKE_CUDA_RUNTIME_LIBRARY to Shared",
            )
        if sections and b"\0__cudaRegisterFunction\0" in names:
            fatbin.best_ptx([e for data in sections.values() for e in fatbin.entries(data)], gpu)
    except InputError as error:
        error.location = Location(str(program))
        raise
    return bool(runtime)


@cache
def has_lines(program: Path) -> bool:
    return bool(_sections(program, (b".debug_line",)))


def _sections(program: Path, wanted: tuple[bytes, ...]) -> dict[bytes, bytes]:
    """Nothing for a file that cannot be read as ELF: starting that will tell what is wrong."""
    try:
        with program.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
            if data[: len(_ELF64)] != _ELF64:
                return {}
            table, step, count, of_names = _FILE_HEADER.unpack_from(data)
            rows = [_SECTION.unpack_from(data, table + step * n) for n in range(count)]
            names = rows[of_names][1]
            return {
                name: data[start : start + size]
                for at, start, size in rows
                if (name := data[names + at : names + at + 32].partition(b"\0")[0]) in wanted
            }
    except (OSError, ValueError, IndexError, OverflowError, struct.error):
        return {}
