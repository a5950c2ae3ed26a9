"""A unified diff made from known edits. Searching for them, as difflib does, can be quadratic."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nvsync.source import Source
from nvsync.upgrader.lexer import Edit, apply_edits

_CONTEXT = 3


class _Replacement(NamedTuple):
    """The lines `old`, of which the first has this index and offset in the input, become `new`."""

    line: int
    start: int
    old: list[bytes]
    new: list[bytes]


def unified_diff(source: Source, edits: Sequence[Edit]) -> bytes:
    """The diff for sorted edits of the source's bytes, whose new text is in Latin-1."""
    hunks: list[list[_Replacement]] = []
    reach = -1
    for replacement in _replacements(source.data, edits):
        if replacement.line > reach:
            hunks.append([])
        hunks[-1].append(replacement)
        reach = replacement.line + len(replacement.old) + 2 * _CONTEXT
    if not hunks:
        return b""
    name = os.fsencode(source.name + "\t" * (" " in source.name))  # the tab ends a name
    output, growth = [b"--- %s\n+++ %s\n" % (name, name)], 0
    for hunk in hunks:
        output.append(_hunk(source.data, hunk, growth))
        growth += sum(len(replacement.new) - len(replacement.old) for replacement in hunk)
    return b"".join(output)


def _hunk(data: bytes, replacements: list[_Replacement], growth: int) -> bytes:
    first, offset = max(0, replacements[0].line - _CONTEXT), replacements[0].start
    for _ in range(replacements[0].line - first):
        offset = data.rfind(b"\n", 0, offset - 1) + 1
    lines: list[bytes] = []
    for _, start, old, new in replacements:
        lines += _marked(b" ", _lines(data[offset:start]))
        lines += (*_marked(b"-", old), *_marked(b"+", new))
        offset = start + sum(map(len, old))
    end = offset
    for _ in range(_CONTEXT):
        end = data.find(b"\n", end) + 1 or len(data)
    lines += _marked(b" ", _lines(data[offset:end]))
    before, after = (sum(not line.startswith(mark) for line in lines) for mark in (b"+", b"-"))
    return b"@@ -%s +%s @@\n" % (_range(first, before), _range(first + growth, after)) + b"".join(
        lines
    )


def _replacements(data: bytes, edits: Sequence[Edit]) -> Iterator[_Replacement]:
    counted = line = 0
    for start, end, group in _groups(data, edits):
        line += data.count(b"\n", counted, start)
        counted = start
        shifted = [(first - start, last - start, text) for first, last, text in group]
        old = _lines(data[start:end])
        new = _lines(apply_edits(data[start:end].decode("latin-1"), shifted).encode("latin-1"))
        while old and new and old[-1] == new[-1]:
            del old[-1], new[-1]
        same = 0
        while same < min(len(old), len(new)) and old[same] == new[same]:
            same += 1
        yield _Replacement(line + same, start + sum(map(len, old[:same])), old[same:], new[same:])


def _groups(data: bytes, edits: Sequence[Edit]) -> Iterator[tuple[int, int, list[Edit]]]:
    """Ranges of whole lines, each with the edits that touch it."""
    start = end = 0
    group: list[Edit] = []
    for edit in edits:
        # Neighbouring lines share a group, so that the diff lists old lines, then new ones.
        if group and data.find(b"\n", end, edit[0]) >= 0:
            yield start, end, group
            group = []
        if not group:
            start = end = data.rfind(b"\n", 0, edit[0]) + 1
        if edit[1] >= end:
            end = data.find(b"\n", edit[1]) + 1 or len(data)
        group.append(edit)
    if group:
        yield start, end, group


def _lines(data: bytes) -> list[bytes]:
    return io.BytesIO(data).readlines()  # unlike splitlines, and like patch, only \n ends a line


def _range(start: int, count: int) -> bytes:
    return b"%d,%d" % (start + bool(count), count)


def _marked(mark: bytes, lines: list[bytes]) -> Iterator[bytes]:
    for line in lines:
        yield mark + line + (b"" if line.endswith(b"\n") else b"\n\\ No newline at end of file\n")
