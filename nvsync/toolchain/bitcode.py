"""Bitcode to text."""

from __future__ import annotations

from nvsync.errors import InputError, Location
from nvsync.source import Source
from nvsync.toolchain import pool


def bitcode_to_text(source: Source) -> str:
    """LLVM 22's text for the bitcode in `source`. LLVM upgrades old bitcode as it loads it."""
    try:
        text: str = pool.call("llvm.disassemble", source.data)[0]
    except (RuntimeError, pool.Crash) as error:
        raise InputError(f"damaged bitcode: {error}", location=Location(source.name)) from None
    return text
