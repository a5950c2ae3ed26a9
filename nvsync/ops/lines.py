"""Ties instructions to the Python lines that emitted them."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from llvmlite import ir

from nvsync.errors import BuilderError, Location
from nvsync.llvmlite_internals import after_each_insertion
from nvsync.ops.operands import known_integer, printable
from nvsync.ops.settings import settings_of
from nvsync.target import LINE_METADATA

__all__ = ["record_lines", "source_line"]

_RELAYING_PACKAGES = ("nvsync", "llvmlite", "contextlib")
_stated: ContextVar[Location | None] = ContextVar("source_line", default=None)


def record_lines(where: ir.Module | ir.IRBuilder) -> None:
    """Records the Python line of each builder call, for errors, findings and the PTX's `.loc`.

    From the first nvsync builder that an IRBuilder is passed to, or at once if `where` is that
    IRBuilder, its plain instructions get their lines too, so that both sides of a race have one.
    In a function that has the host's debug info, plain instructions keep the host's locations.
    """
    if isinstance(where, ir.IRBuilder):
        if where.block is None:
            raise BuilderError(
                "record_lines: the IRBuilder stands in no block, so it has no module",
                location=user_location(),
                cure="position it first, or pass the module",
            )
        follow(where)
        where = where.module
    settings_of(where).record_lines = True


@contextmanager
def source_line(file: str | os.PathLike[str], line: int) -> Iterator[None]:
    """Within this `with`, builders blame this line instead of the Python line that calls them.

    A compiler wraps each statement that it lowers, so that its own users see their own source.
    """
    number = known_integer(line) or 0
    if not isinstance(file, str | os.PathLike) or not 0 < number < 2**31:
        raise BuilderError(
            f"source_line takes a file name and a line from 1 on, not {file!r} and {line!r}",
            location=user_location(),
        )
    token = _stated.set(Location(os.fspath(file), number))
    try:
        yield
    finally:
        _stated.reset(token)


def user_location() -> Location:
    """The stated line, or the innermost one on the call stack that is not ours or llvmlite's."""
    file, line, _ = _user_line()
    return Location(file, line)


def follow(b: ir.IRBuilder) -> None:
    """Gives every instruction that `b` inserts from now on its Python line."""
    after_each_insertion(b, _locate)


def _user_line() -> tuple[str, int | None, bool]:
    """The user's file and line, and whether it called an nvsync builder rather than llvmlite's."""
    frame, through_nvsync = sys._getframe(1), False
    while frame.f_back:
        module = frame.f_globals.get("__name__", "")
        package = module.partition(".")[0]
        if package not in _RELAYING_PACKAGES:
            break
        through_nvsync |= package == "nvsync" and module not in (
            __name__,
            after_each_insertion.__module__,
        )
        frame = frame.f_back
    if stated := _stated.get():
        return stated.file, stated.line, through_nvsync
    return frame.f_code.co_filename, frame.f_lineno, through_nvsync


def _locate(instruction: ir.Instruction) -> None:
    file, line, through_nvsync = _user_line()
    file = printable(file)
    module = instruction.module
    host = instruction.metadata.get("dbg") or instruction.function.metadata.get("dbg")
    if host is None:
        marker = module.add_metadata([file, ir.IntType(32)(line or 0)])
        instruction.set_metadata(LINE_METADATA, marker)
    elif through_nvsync:
        instruction.set_metadata("dbg", _within_host_scope(module, host, file, line or 0))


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
