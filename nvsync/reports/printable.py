"""Keeps users' text from acting on a terminal or a page."""

from __future__ import annotations

import html

_WIDTH = 100


def printable(text: str) -> str:
    """Control characters and stray bytes are spelled as Python would."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def one_line(text: str) -> str:
    line = printable(" ".join(text.split()))
    return line if len(line) <= _WIDTH else f"{line[: _WIDTH - 3]}..."


def escape(text: str) -> str:
    return html.escape(printable(text))
