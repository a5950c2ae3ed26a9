"""The lines that a report may quote."""

from __future__ import annotations

import linecache
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from nvsync.errors import Location
from nvsync.printable import printable
from nvsync.source import read_file

_SUFFIXES = """c cc cl cpp cu cuf cuh cxx c++ d f f03 f08 f90 f95 fut h hh hip hpp hxx inc inl ipp
    jl ll mlir mojo ptx py pyx rs slang tcc ttgir ttir zig"""
SOURCE_SUFFIXES = frozenset(f".{suffix}" for suffix in _SUFFIXES.split())
_MAX_FILE_BYTES = 64 << 20
_LONGEST_LINE = 1000


class Sources:
    """The inputs' own `texts` by name, and the source files that their line tables name.

    Whoever wrote an input chose those names, and a report gets passed on. So other files are read
    only if the input `is_trusted`, as a module built by the calling process is.
    """

    def __init__(self, texts: Mapping[str, str], *, is_trusted: bool = False) -> None:
        self.texts, self._is_trusted = texts, is_trusted
        # PTX has no way to spell a quote in a string, so line tables hold an apostrophe.
        self._names = {name.replace('"', "'"): name for name in texts}
        self._lines: dict[str, list[str]] = {}

    def named(self, location: Location) -> Location:
        """With the file as its user spells it."""
        file = self._names.get(location.file, location.file)
        return Location(file, location.line, location.column)

    def lines(self, file: str) -> list[str]:
        file = self._names.get(file, file)
        if file not in self._lines:
            text = self.texts[file] if file in self.texts else self._read(file)
            self._lines[file] = text.split("\n")
        return self._lines[file]

    def quote(self, location: Location) -> str | None:
        return quotable(self.line(location)) or None

    def line(self, location: Location) -> str:
        number = location.line or 0
        return "".join(self.lines(location.file)[number - 1 : number])

    def _read(self, file: str) -> str:
        with suppress(OSError, ValueError, RuntimeError):
            path = Path(file).resolve()
            if not path.exists():  # a notebook's cells are only in this cache
                return "".join(linecache.getlines(file)) if file in linecache.cache else ""
            is_allowed = self._is_trusted or _is_source(path)
            if is_allowed and path.is_file() and 0 < path.stat().st_size <= _MAX_FILE_BYTES:
                return read_file(str(path)).text
        return ""


def quotable(line: str) -> str:
    return printable(line.strip()[:_LONGEST_LINE].replace("\t", " "))


def _is_source(path: Path) -> bool:
    """C++ libraries give their headers no suffix."""
    is_header = not path.suffix and "include" in path.parts
    return not path.name.startswith(".") and (path.suffix.lower() in SOURCE_SUFFIXES or is_header)
