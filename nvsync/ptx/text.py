"""Finds single things in PTX that the reader may refuse, or that a compile has no time to read."""

from __future__ import annotations

import re
from typing import NamedTuple

from nvsync.errors import InputError
from nvsync.ptx.syntax import CO_RESIDENT, NAME, STRING, blank_comments
from nvsync.target import Target, ptx_version_text

_GAP = rb"(?:\s++|//[^\n]*+|/\*.*?\*/)*+"
_START = re.compile(
    rb"(?:\xef\xbb\xbf)?%b\.version\b%b(?:(\d{1,9})\.(\d{1,9}))?" % (_GAP, _GAP), re.DOTALL
)
_RESULTS = r"(?:\([^)]*+\)\s*+)?"
_FUNCTION = re.compile(rf"\.(?:entry|func)\s++{_RESULTS}({NAME})")
_EXTERNAL = re.compile(rf"\.extern \.func\s++{_RESULTS}([^\s(]++)")
_TARGET = re.compile(r"\.target\s++(sm_\w+)")
_TOO_MANY_REGISTERS = re.compile(r"<[1-9]\d{7,}+>\s*+[;,]")
_DEFINITION = r"(?m)^[ \t]*+(?:\.(?:visible|weak)\s++)?\.(?:entry|func|global|const|shared)\b"


class Found(NamedTuple):
    text: str
    line: int


def find(ptx: str, pattern: str | re.Pattern[str]) -> Found | None:
    """The first match outside comments: its last group, and the line where it ends."""
    match = re.search(pattern, ptx) and re.search(pattern, blank_comments(ptx))
    if not match:
        return None
    return Found(match[match.lastindex or 0], ptx.count("\n", 0, match.end()) + 1)


def starts_as_ptx(data: bytes) -> bool:
    return bool(_START.match(data))


def stated_version(data: bytes) -> tuple[int, int] | None:
    """The major and minor number of the PTX ISA."""
    start = _START.match(data)
    return (int(start[1]), int(start[2])) if start and start[1] else None


def stated_target(ptx: str) -> Found | None:
    return find(ptx, _TARGET)


def huge_register_bank(ptx: str) -> Found | None:
    """A `.reg` of ten million registers or more."""
    return find(ptx, _TOO_MANY_REGISTERS)


def needs_co_residency(ptx: str, kernel: str) -> bool:
    """Whether the kernel, or any function, has the comment that asks for it."""
    _, *parts = re.split(r"\.(?:func\b|entry\s+([\w$]+))", ptx)
    bodies = zip(parts[::2], parts[1::2], strict=True)
    return any(CO_RESIDENT in body for entry, body in bodies if entry in (None, kernel))


def words(ptx: str) -> list[str]:
    """All that could be a name."""
    return re.findall(r"[\w$]++", ptx)


def mention(name: str) -> str:
    """The pattern of a name."""
    return rf"(?<![\w$]){re.escape(name)}(?![\w$])"


def definition(name: str) -> str:
    """The pattern of a function's or a variable's definition."""
    return rf"{_DEFINITION}[^;{{]*?{mention(name)}"


def external_functions(ptx: str) -> list[str]:
    """In LLVM's PTX, where their names may be such as PTX does not allow."""
    return _EXTERNAL.findall(ptx)


def with_version(ptx: str, version: int) -> str:
    return re.sub(r"(?m)^\.version \S+", f".version {ptx_version_text(version)}", ptx, count=1)


def with_target(ptx: str, target: Target) -> str:
    return re.sub(r"(?m)^\.target \w+", f".target {target}", ptx, count=1)


def function_at(ptx: str, line: int) -> str | None:
    return next(reversed(_FUNCTION.findall(_function_until(ptx, line))), None)


def source_at(ptx: str, line: int) -> tuple[str, int] | None:
    """The file and the line of the last `.loc` that has one, up to a line of LLVM's PTX."""
    from nvsync.ptx.cursor import Cursor

    marks = re.findall(r"\.loc\s+(\d+) ([1-9]\d*)", _function_until(ptx, line))
    if not marks or not (file := find(ptx, rf"\.file\s+{marks[-1][0]} ({STRING})")):
        return None
    try:
        return Cursor(file.text, "").string(), int(marks[-1][1])
    except InputError:
        return None


def _function_until(ptx: str, line: int) -> str:
    return blank_comments("\n".join(ptx.split("\n")[:line]).rpartition("\n}\n")[2])
