"""Reads the kernels' headers of a PTX file, and skips all else."""

from __future__ import annotations

import re

from nvsync.ptx.declarations import open_module, read_header
from nvsync.ptx.model import Module
from nvsync.ptx.syntax import STRING

__all__ = ["read_signatures"]

_STRING_OR_ENTRY = re.compile(rf"{STRING}|\.entry\b")


def read_signatures(text: str, name: str = "<ptx>") -> Module:
    """A module that has its version, its target, and kernels without instructions."""
    module, cursor = open_module(text, name)
    position = cursor.position
    while match := _STRING_OR_ENTRY.search(cursor.text, position):
        position = match.end()
        if match[0] == ".entry":
            cursor.seek(match.start())
            kernel = read_header(cursor)
            position = cursor.position
            if kernel.is_defined:
                module.functions[kernel.name] = kernel
    return module
