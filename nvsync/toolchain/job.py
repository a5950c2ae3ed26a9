"""One compile: its inputs and options, which are also its key in a cache."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, TypeAlias

from nvsync.errors import InputError, Location
from nvsync.ptx.text import starts_as_ptx
from nvsync.source import Source
from nvsync.target import Target

Export: TypeAlias = Literal["all", "kernels"]

_BINARY = (
    (b"\x7fELF", "a cubin or an object file"),
    (b"\x1f\x8b", "a gzip file"),
    (b"\xff\xfe", "UTF-16 text"),
    (b"\xfe\xff", "UTF-16 text"),
)


@dataclass(frozen=True)
class Job:
    sources: tuple[Source, ...]
    target: Target
    opt_level: int | None
    assemble: bool
    whole_program: bool
    lines: bool
    libdevice: bool | Source
    export: Export = "all"
    place_barriers: bool = False

    @property
    def all_sources(self) -> tuple[Source, ...]:
        own_libdevice = (self.libdevice,) if isinstance(self.libdevice, Source) else ()
        return self.sources + own_libdevice


def is_ptx(source: Source) -> bool:
    return source.name.endswith(".ptx") or starts_as_ptx(source.data)


def text_of(source: Source) -> str:
    """The text of IR or PTX. The native tools would stop at a NUL without a word."""
    if b"\0" in source.data:
        line = source.data.count(b"\n", 0, source.data.index(b"\0")) + 1
        kind = next((kind for start, kind in _BINARY if source.data.startswith(start)), None)
        raise InputError(
            f"this is {kind}" if kind else "the text holds a NUL byte",
            location=Location(source.name, None if kind else line),
            cure="pass LLVM bitcode, or LLVM IR or PTX saved as UTF-8",
        )
    text = source.text
    if not text or text.isspace():
        raise InputError("the input is empty", location=Location(source.name))
    return text
