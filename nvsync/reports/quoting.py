"""Users' text as a report shows it: on one line, or within a page."""

from __future__ import annotations

import html

from nvsync.printable import printable

_WIDTH = 100


def one_line(text: str) -> str:
    line = printable(" ".join(text.split()))
    return line if len(line) <= _WIDTH else f"{line[: _WIDTH - 3]}..."


def escape(text: str) -> str:
    return html.escape(printable(text))
