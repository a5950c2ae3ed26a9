"""The errors that reading, generating and assembling all raise, once they know the place."""

from __future__ import annotations

import re
import time
from collections.abc import Callable

from nvsync.errors import CompileError, Location, TargetError
from nvsync.target import TARGETS, Target, describe_targets
from nvsync.toolchain import pool
from nvsync.toolchain.job import Job
from nvsync.toolchain.libdevice import libdevice_of

_SEARCH_SECONDS = 10  # for the targets that would work; a large module may get no answer
_LAST_WORDS = re.compile(r"(?:LLVM ERROR|error): (.*(?:\n\w.*)*)|Assertion .*")
_CURES = {
    "unsupported library call": "NVPTX has no code for this type or operation, such as fp128",
    "initial value of": "give shared memory the initialiser undef, and store to it in the kernel",
    "asm constraint": "use b, h, r, l, q, f or d for a register, and n for a constant",
    "operand number": "write $0, $1 and so on for the operands, and $$ for a dollar sign",
}


def crashed(crash: pool.Crash, location: Location) -> CompileError:
    if reason := last_words(crash):
        cure = next((cure for words, cure in _CURES.items() if words in reason), None)
        return CompileError(f"LLVM cannot compile this: {reason}", location=location, cure=cure)
    cure = "look for very deep nesting or a lack of memory, or try another opt_level"
    return CompileError(f"LLVM crashed ({crash})", location=location, cure=cure)


def last_words(crash: pool.Crash) -> str:
    said = _LAST_WORDS.search(crash.output)
    return " ".join((said[1] or said[0]).partition("\nIn function")[0].split()) if said else ""


def unknown_intrinsic(name: str, location: Location) -> CompileError:
    import difflib

    known = [n for n in pool.call("llvm.intrinsic_names")[0] if _is_for_nvptx(n)]
    nearest = difflib.get_close_matches(name, known, n=1)
    cure = f"the nearest that it has is {nearest[0]}" if nearest else None
    return CompileError(f"LLVM has no intrinsic {name}", location=location, cure=cure)


def _is_for_nvptx(name: str) -> bool:
    """Whether the intrinsic is NVPTX's or, by the shortness of its name, likely every target's."""
    return name.startswith("llvm.nvvm.") or name.count(".") < 3


def undefined(name: str, location: Location, job: Job) -> CompileError:
    if not name.startswith("__nv_"):
        cure = "define it, or pass the IR or PTX that does as a further input"
    elif libdevice_of(job):
        cure = "libdevice has no such function: check the spelling"
    else:
        cure = (
            "it is part of libdevice: pip install 'nvidia-nvvm<14' and leave libdevice on, "
            "or give the path of libdevice.10.bc as `libdevice` (--libdevice)"
        )
    return CompileError(f"{name} is used but not defined", location=location, cure=cure)


def defined_twice(name: str, places: list[Location]) -> CompileError:
    first = f", first at {places[0]}" if len(places) > 1 else ""
    return CompileError(
        f"{name} is defined twice{first}",
        location=places[min(1, len(places) - 1)],
        cure="rename one, or give them internal or weak linkage",
    )


def lacking(what: str, location: Location, target: Target, working: set[Target]) -> TargetError:
    needs = describe_targets(working)
    return TargetError(
        f"{what} needs {needs}, target is {target}",
        location=location,
        cure=f"compile for {needs}",
    )


def find_targets(works: Callable[[Target], bool]) -> set[Target]:
    """The targets that pass a slow test, which is skipped where an earlier one implies them."""
    working: set[Target] = set()
    deadline = time.monotonic() + _SEARCH_SECONDS
    for target in sorted(TARGETS.values(), key=lambda t: (t.sm, t.suffix == "a", t.suffix)):
        if time.monotonic() > deadline:
            return set()
        if any(older.runs_on(target) for older in working) or works(target):
            working.add(target)
    return working
