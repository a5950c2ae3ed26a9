"""What the verbs take as input: a module, text, bytes or a path."""

from __future__ import annotations

import os
import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

from nvsync.errors import InputError, Location

if TYPE_CHECKING:
    from llvmlite import ir

__all__ = ["Source"]

SourceLike: TypeAlias = "Source | ir.Module | str | bytes | os.PathLike[str]"

MAX_SOURCE_BYTES = 2 << 30
_BITCODE_MAGICS = (b"BC\xc0\xde", b"\xde\xc0\x17\x0b")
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
        return self.data.decode("utf-8-sig", "surrogateescape")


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
        return Source("<text>", source.encode("utf-8", "surrogateescape"))
    # Whoever holds a module has imported llvmlite; nobody else should pay for that import.
    llvmlite_ir = sys.modules.get("llvmlite.ir")
    if llvmlite_ir and isinstance(source, llvmlite_ir.Module):
        name = f"<module {source.name}>" if source.name else "<module>"
        return Source(name, str(source).encode("utf-8", "surrogateescape"))
    raise InputError(
        f"cannot read a {type(source).__name__}",
        cure="pass an llvmlite ir.Module, text, bytes or a path",
    )


def read_file(path: str) -> Source:
    try:
        with open(path, "rb") as file:  # noqa: PTH123 - importing pathlib slows the CLI's start
            if os.fstat(file.fileno()).st_size > MAX_SOURCE_BYTES:
                raise InputError(
                    f"the file is larger than {MAX_SOURCE_BYTES >> 30} GiB",
                    location=Location(path),
                    cure="split the module",
                )
            return Source(path, file.read())
    except OSError as error:
        raise InputError(
            f"cannot read the file: {error.strerror}", location=Location(path)
        ) from None
