"""The line of the program's own source that makes a call. It is known under `nvcc -g`."""

from __future__ import annotations

import re
import subprocess
from collections.abc import Sequence
from pathlib import Path

from nvsync.errors import Location
from nvsync.hosts.cuda.executable import has_lines
from nvsync.hosts.cuda.wire import Wire

_BELOW_THE_PROGRAM = re.compile(r"^$|/(?:libcudart|libc|linux-vdso)\.so[.\d]*$")
_NOT_THE_USERS = re.compile(r"/include/(?:crt|cccl|cuda|cub|thrust|c\+\+)[/_.]")


def locate(wire: Wire, frames: Sequence[int]) -> Location:
    """The innermost line outside the toolkit's headers, or else the file that has the code."""
    places = [wire.where(frame - 1) for frame in frames]
    places = [place for place in places if not _BELOW_THE_PROGRAM.search(place[0])]
    program = places[0][0] if places else ""
    addresses = tuple(address for path, address in places if path == program)
    lines = _lines(program, addresses) if has_lines(Path(program)) else []
    # <<<...>>> reaches its stub through a wrapper, which has the line of the kernel itself.
    stubs = [at for at, (file, _) in enumerate(lines) if file.endswith(".stub.c")]
    for file, line in lines[stubs[-1] + 2 if stubs else 0 :]:
        if not _NOT_THE_USERS.search(file):
            return Location(file, line)
    return Location(Path(program).name or "<host>")


def _lines(program: str, addresses: tuple[int, ...]) -> list[tuple[str, int]]:
    command = ["addr2line", "--inlines", f"--exe={program}", *map(hex, addresses)]
    try:
        printed = subprocess.run(command, capture_output=True, text=True, errors="replace").stdout
    except OSError:
        return []
    return [(file, int(line)) for file, line in re.findall(r"(?m)^([^?].*):([1-9]\d*)", printed)]
