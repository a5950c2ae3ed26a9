"""Ties instructions to the Python lines that emitted them."""

from __future__ import annotations

import sys
from types import FrameType

from llvmlite import ir

from nvsync.errors import Location
from nvsync.ops.settings import settings_of

__all__ = ["record_lines"]

# `compile` turns this marker into line tables. Unlike real debug info it cannot clash with what
# the host adds before or after, and every other reader ignores it.
LINE_METADATA = "nvsync.line"
_RELAYING_PACKAGES = ("nvsync", "llvmlite", "contextlib")


def record_lines(where: ir.Module | ir.IRBuilder) -> None:
    """Records the Python line of each builder call, for errors, findings and the PTX's `.loc`.

    From the first nvsync builder that an IRBuilder is passed to, or at once if `where` is that
    IRBuilder, its plain instructions get their lines too, so that both sides of a race have one.
    In a function that has the host's debug info, plain instructions keep the host's locations.
    """
    if isinstance(where, ir.IRBuilder):
        follow(where)
        where = where.module
    settings_of(where).record_lines = True


def user_location() -> Location:
    """The innermost line on the call stack that is not nvsync's or llvmlite's own."""
    frame, _ = _user_frame()
    return Location(frame.f_code.co_filename, frame.f_lineno)


def follow(b: ir.IRBuilder) -> None:
    """Gives every instruction that `b` inserts from now on its Python line."""
    if "_insert" in vars(b):
        return
    insert = b._insert

    def insert_with_line(instruction: ir.Instruction) -> None:
        insert(instruction)
        _locate(instruction)

    b._insert = insert_with_line


def _user_frame() -> tuple[FrameType, bool]:
    """The user's frame, and whether it called an nvsync builder rather than llvmlite's."""
    frame, through_nvsync = sys._getframe(1), False
    while frame.f_back:
        module = frame.f_globals.get("__name__", "")
        package = module.partition(".")[0]
        if package not in _RELAYING_PACKAGES:
            break
        through_nvsync |= package == "nvsync" and module != __name__
        frame = frame.f_back
    return frame, through_nvsync


def _locate(instruction: ir.Instruction) -> None:
    frame, through_nvsync = _user_frame()
    file = frame.f_code.co_filename.encode("utf-8", "replace").decode()
    module = instruction.module
    host = instruction.metadata.get("dbg") or instruction.function.metadata.get("dbg")
    if host is None:
        marker = module.add_metadata([file, ir.IntType(32)(frame.f_lineno)])
        instruction.set_metadata(LINE_METADATA, marker)
    elif through_nvsync:
        instruction.set_metadata("dbg", _within_host_scope(module, host, file, frame.f_lineno))


def _within_host_scope(module: ir.Module, host: ir.DIValue, file: str, line: int) -> ir.DIValue:
    """A location in the host's own subprogram: with a second one LLVM discards all debug info."""
    fields = dict(host.operands) if host.kind == "DILocation" else {"scope": host}
    scope = {
        "scope": fields["scope"],
        "file": module.add_debug_info("DIFile", {"filename": file, "directory": ""}),
        "discriminator": 0,
    }
    fields |= {
        "line": line,
        "column": 0,
        "scope": module.add_debug_info("DILexicalBlockFile", scope),
    }
    return module.add_debug_info("DILocation", fields)
