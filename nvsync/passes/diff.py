"""A unified diff made from known edits. Searching for them, as difflib does, can be quadratic."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nvsync.passes.lexer import Edit, apply_edits
from nvsync.source import Source

_CONTEXT = 3


class _Block(NamedTuple):
    """The input's lines from index `first` up to `last` become `lines`."""

    first: int
    last: int
    lines: list[bytes]


def unified_diff(source: Source, edits: Sequence[Edit]) -> bytes:
    """The diff for sorted edits of the source's bytes, whose new text is in Latin-1."""
    hunks: list[list[_Block]] = []
    for block in _blocks(source.data, edits):
        if not hunks or block.first - hunks[-1][-1].last > 2 * _CONTEXT:
            hunks.append([])
        hunks[-1].append(block)
    if not hunks:
        return b""
    name = os.fsencode(source.name + "\t" * (" " in source.name))  # the tab ends a name
    old, output, growth = _lines(source.data), [b"--- %s\n+++ %s\n" % (name, name)], 0
    for hunk in hunks:
        start, end = max(0, hunk[0].first - _CONTEXT), min(len(old), hunk[-1].last + _CONTEXT)
        added = sum(len(block.lines) - (block.last - block.first) for block in hunk)
        ranges = _range(start, end - start), _range(start + growth, end - start + added)
        output.append(b"@@ -%s +%s @@\n" % ranges)
        for first, last, lines in hunk:
            output += _marked(b" ", old[start:first])
            output += _marked(b"-", old[first:last])
            output += _marked(b"+", lines)
            start = last
        output += _marked(b" ", old[start:end])
        growth += added
    return b"".join(output)


def _blocks(data: bytes, edits: Sequence[Edit]) -> Iterator[_Block]:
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
        yield _Block(line + same, line + len(old), new[same:])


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
