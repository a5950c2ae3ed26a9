"""What the verbs take as input: a module, text, bytes or a path."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, BinaryIO, TypeAlias

from nvsync.errors import InputError, Location

if TYPE_CHECKING:
    from llvmlite import ir

__all__ = ["Source"]

SourceLike: TypeAlias = "Source | ir.Module | str | bytes | os.PathLike[str]"

MAX_SOURCE_BYTES = 2 << 30
_BITCODE_MAGICS = (b"BC\xc0\xde", b"\xde\xc0\x17\x0b")
_CHUNK = 1 << 20
_SUFFIXES = (".ll", ".bc", ".ptx")


@dataclass(frozen=True)
class Source:
    """The bytes of one input, under the name that messages call it by."""

    name: str
    data: bytes

    @property
    def is_bitcode(self) -> bool:
        return self.data.startswith(_BITCODE_MAGICS)

    @property
    def text(self) -> str:
        """The text without its BOM. Bytes that are not UTF-8 become surrogate escapes."""
        return with_line_feeds(self.data).decode("utf-8-sig", "surrogateescape")


def with_line_feeds(data: bytes) -> bytes:
    """Lines are counted by `\\n`, so it takes the place of `\\r` in a file that has only that."""
    return data if b"\n" in data else data.replace(b"\r", b"\n")


def read_source(source: SourceLike) -> Source:
    """A string is the text itself, unless it is one line that ends in .ll, .bc or .ptx."""
    if isinstance(source, Source):
        return source
    if isinstance(source, os.PathLike) or (
        isinstance(source, str) and source.endswith(_SUFFIXES) and "\n" not in source
    ):
        return read_file(os.fspath(source))
    if isinstance(source, bytes):
        return Source("<bytes>", source)
    if isinstance(source, str):
        return _from_text("<text>", source)
    # Whoever holds a module has imported llvmlite; nobody else should pay for that import.
    llvmlite_ir = sys.modules.get("llvmlite.ir")
    if llvmlite_ir and isinstance(source, llvmlite_ir.Module):
        name = f"<module {source.name}>" if source.name else "<module>"
        return _from_text(name, str(source))
    raise InputError(
        f"cannot read a {type(source).__name__}",
        cure="pass an llvmlite ir.Module, text, bytes or a path",
    )


def _from_text(name: str, text: str) -> Source:
    try:
        return Source(name, text.encode("utf-8", "surrogateescape"))
    except UnicodeEncodeError as error:
        location = Location(name, text.count("\n", 0, error.start) + 1)
        message = f"the text holds the lone surrogate {text[error.start]!a}"
        raise InputError(message, location=location, cure="remove it, or pass bytes") from None


def read_argument(path: str) -> Source:
    """The file that a command line names, where `-` is stdin."""
    return (
        _read("<stdin>", lambda: nullcontext(sys.stdin.buffer)) if path == "-" else read_file(path)
    )


def read_file(path: str) -> Source:
    # Importing pathlib would slow the CLI's start.
    return _read(path or "''", lambda: open(path, "rb"))  # noqa: PTH123


def _read(name: str, opened: Callable[[], AbstractContextManager[BinaryIO]]) -> Source:
    try:
        with opened() as file:
            data = _read_within_limit(file)
    except (OSError, ValueError) as error:  # the latter for a NUL in the path
        reason = getattr(error, "strerror", error)
        raise InputError(f"cannot read the file: {reason}", location=Location(name)) from None
    if data is None:
        message = f"the file is larger than {MAX_SOURCE_BYTES >> 30} GiB"
        raise InputError(message, location=Location(name), cure="split the module")
    return Source(name, data)


def _read_within_limit(file: BinaryIO) -> bytes | None:
    """A regular file is measured first. A pipe or a device may never end."""
    size = 0
    with suppress(OSError):
        size = os.fstat(file.fileno()).st_size
    if size:
        return file.read() if size <= MAX_SOURCE_BYTES else None
    data = io.BytesIO()
    while chunk := file.read(_CHUNK):
        if data.tell() + len(chunk) > MAX_SOURCE_BYTES:
            return None
        data.write(chunk)
    return data.getvalue()
