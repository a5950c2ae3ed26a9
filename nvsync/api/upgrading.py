"""`upgrade`: IR in, the same IR with its barriers in one dialect out."""

from __future__ import annotations

import io
import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

from nvsync.errors import InputError, Location, NvsyncWarning
from nvsync.source import Source, read_source, with_line_feeds
from nvsync.target import DIALECTS, Dialect
from nvsync.upgrader.checks import require_ir, stale_checks
from nvsync.upgrader.lexer import Lexer
from nvsync.upgrader.planning import Planned, plan_file

if TYPE_CHECKING:
    from nvsync.source import SourceLike

__all__ = ["Change", "Upgraded", "upgrade"]

# Bitcode keeps its symbols' names in a table of plain bytes, with nothing between them.
_LEGACY_IN_BITCODE = rb"llvm\.nvvm\.(?:bar\.sync|barrier(?!\.cta\.|\.cluster\.))"


@dataclass(frozen=True, slots=True)
class Change:
    """One call or declaration that was rewritten, at its line in the input.

    `old` and `new` are an intrinsic's name, "asm", or None for a declaration that was added or
    removed.
    """

    line: int
    kind: str  # "call" or "declaration"
    old: str | None
    new: str | None


@dataclass(frozen=True)
class Upgraded:
    """The result of `upgrade`."""

    source: Source = field(repr=False)
    data: bytes = field(repr=False)
    changed: bool
    warnings: tuple[NvsyncWarning, ...] = ()
    _edited: bytes = field(default=b"", repr=False, compare=False)
    _edits: Sequence[Planned] = field(default=(), repr=False, compare=False)

    @cached_property
    def changes(self) -> tuple[Change, ...]:
        """In the order of the text. Those that LLVM made while it loaded bitcode are missing."""
        changes, line, counted = [], 1, 0
        for start, _, _, kind, old, new in self._edits:
            line += self._edited.count(b"\n", counted, start)
            counted = start
            changes.append(Change(line, kind, old, new))
        return tuple(changes)

    @property
    def text(self) -> str:
        """`data` as text. Bytes that are not UTF-8 become surrogate escapes."""
        return self.data.decode("utf-8", "surrogateescape")

    def diff(self) -> bytes:
        """The changes as a unified diff, which `patch -p0` applies."""
        from nvsync.upgrader.diff import unified_diff

        if self.source.is_bitcode:
            raise bitcode_error(self.source, "compare")
        return unified_diff(self.source, [edit[:3] for edit in self._edits])

    def write(self, path: str | os.PathLike[str]) -> None:
        """Writes `data` to a file, whole or not at all. Its mode and any symlink to it stay."""
        from nvsync.api.files import replace_file

        replace_file(path, self.data)


def upgrade(source: SourceLike, *, to: Dialect = "llvm22", asm: bool = False) -> Upgraded:
    """Spells every barrier as the reader `to` does, and changes no other byte.

    `source` is text, bytes, a path or an `ir.Module`, and is left as it is. With `asm`, inline asm
    that is exactly one barrier becomes the intrinsic too.
    """
    if to not in DIALECTS:
        raise InputError(f"unknown dialect {to!r}", cure=f"use one of {', '.join(DIALECTS)}")
    source = read_source(source)
    if source.is_bitcode:
        return _upgrade_bitcode(source, to, asm)
    data = with_line_feeds(source.data)
    edits, warnings = _plan(Source(source.name, data), to, asm)
    if data != source.data:
        edits = [edit._replace(text=edit.text.replace("\n", "\r")) for edit in edits]
    return Upgraded(source, _apply(source.data, edits), bool(edits), warnings, data, edits)


def count_changes(result: Upgraded) -> Counter[str]:
    """How many `changes` are of each kind, without the cost of finding their lines."""
    return Counter(edit.kind for edit in result._edits)


def bitcode_error(source: Source, action: str) -> InputError:
    return InputError(
        f"cannot {action} bitcode: LLVM upgrades it as it loads, so it comes out as LLVM 22 text",
        location=Location(source.name),
        cure="write that text with `nvsync upgrade FILE.bc -o FILE.ll`, and work on it",
    )


def _upgrade_bitcode(source: Source, to: Dialect, asm: bool) -> Upgraded:
    from nvsync.toolchain.bitcode import bitcode_to_text

    if to != "llvm22":
        raise bitcode_error(source, f"write {to} names for")
    text = Source(source.name, bitcode_to_text(source).encode("utf-8", "surrogateescape"))
    loaded = upgrade(text, asm=asm)
    changed = loaded.changed or re.search(_LEGACY_IN_BITCODE, source.data) is not None
    return replace(loaded, source=source, changed=changed)


def _plan(
    source: Source, to: Dialect, asm: bool
) -> tuple[list[Planned], tuple[NvsyncWarning, ...]]:
    # Latin-1 keeps every byte, in one byte of memory, and offsets are the same in both.
    lexer = Lexer(source.data.decode("latin-1"), source.name)
    require_ir(lexer)
    return plan_file(lexer, to, asm), tuple(stale_checks(lexer, to))


def _apply(data: bytes, edits: list[Planned]) -> bytes:
    if not edits:
        return data
    output, view, done = io.BytesIO(), memoryview(data), 0
    for edit in edits:
        output.write(view[done : edit.start])
        output.write(edit.text.encode("latin-1"))
        done = edit.end
    output.write(view[done:])
    return output.getvalue()
