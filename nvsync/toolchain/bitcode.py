"""Bitcode to text."""

from __future__ import annotations

from nvsync.errors import InputError, Location
from nvsync.source import Source
from nvsync.toolchain import pool


def bitcode_to_text(source: Source) -> str:
    """LLVM 22's text for the bitcode in `source`. LLVM upgrades old bitcode as it loads it."""
    try:
        text: str = pool.call("llvm.disassemble", source.data)[0]
        return text
    except (RuntimeError, UnicodeError) as error:
        reason = str(error).removeprefix("LLVM bitcode parsing error")
    except pool.Crash as crash:
        reason = crash.output or f"LLVM crashed ({crash})"
    raise InputError(
        f"cannot read the bitcode: {' '.join(reason.split())[:300]}",
        location=Location(source.name),
        cure="if it is whole, and from a newer LLVM, pass it as text: llvm-dis",
    )
