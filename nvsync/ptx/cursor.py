"""A position in PTX text: reads tokens, and makes errors that name the line."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TypeVar

from nvsync.errors import InputError, Location
from nvsync.ptx.syntax import NAME, STRING, integer

MAX_DEPTH = 64  # of scopes, brackets and expressions

_Item = TypeVar("_Item")
_TOKEN = re.compile(
    rf"""\s*+(
        {NAME}
      | (?:\d++\.\d*+|\.\d++)(?:[eE][-+]?\d++)? | \d++[eE][-+]?\d++ | \d\w*+
      | \.\w++(?:::\w++)*+
      | {STRING}
      | << | >> | [<>=!]= | && | \|\| | \S | \Z
    )""",
    re.VERBOSE | re.ASCII,
)
_NAME = re.compile(NAME, re.ASCII)
_ESCAPE = re.compile(rb"\\(?:([0-3][0-7]{2})|(.))")


def is_name(token: str) -> bool:
    return _NAME.fullmatch(token) is not None


_CONTROLS = bytes.maketrans(b"bfnrt", b"\b\f\n\r\t")


def _unescaped(match: re.Match[bytes]) -> bytes:
    return match[2].translate(_CONTROLS) if match[2] else bytes([int(match[1], 8)])


class Cursor:
    """Reads `text`, which holds no comments. `token` is the next one, or "" at the end."""

    def __init__(self, text: str, file: str, first_line: int = 1) -> None:
        self.text = text
        self.file = file
        self.initialised_bytes = 0  # of the variables read so far
        self._counted = 0
        self._line = first_line
        self.seek(0)

    def seek(self, position: int) -> None:
        match = _TOKEN.match(self.text, position)
        assert match is not None
        self.token = match[1]
        self._end = match.end()
        self.position = match.start(1) if self.token else position

    def line_at(self, position: int) -> int:
        """Counts on from the last position asked for, so positions must not decrease."""
        self._line += self.text.count("\n", self._counted, position)
        self._counted = position
        return self._line

    @property
    def line(self) -> int:
        return self.line_at(self.position)

    def error(self, message: str, cure: str | None = None) -> InputError:
        return InputError(message, location=Location(self.file, self.line), cure=cure)

    def unexpected(self, wanted: str) -> InputError:
        found = ascii(self.token[:40]) if self.token else "nothing more"
        return self.error(f"expected {wanted}, found {found}")

    def check_depth(self, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise self.error(f"nested more than {MAX_DEPTH} deep")

    def take(self) -> str:
        token = self.token
        self.seek(self._end)
        return token

    def accept(self, token: str) -> bool:
        if self.token != token:
            return False
        self.seek(self._end)
        return True

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise self.unexpected(repr(token))

    def name(self) -> str:
        if not is_name(self.token):
            raise self.unexpected("a name")
        return self.take()

    def natural(self) -> int:
        value = integer(self.token)
        if value is None:
            raise self.unexpected("an integer of at most 64 bits")
        self.take()
        return value

    def string(self) -> str:
        if len(self.token) < 2 or not self.token[0] == self.token[-1] == '"':
            raise self.unexpected("a string in quotes")
        escaped = self.take()[1:-1].encode("utf-8", "surrogateescape")
        return _ESCAPE.sub(_unescaped, escaped).decode("utf-8", "surrogateescape")

    def separated(self, read: Callable[[], _Item], close: str | None = None) -> list[_Item]:
        """Items between commas. With `close`, that token ends the list, which may be empty."""
        if close and self.accept(close):
            return []
        items = [read()]
        while self.accept(","):
            items.append(read())
        if close and not self.accept(close):
            raise self.unexpected(f"',' or {close!r}")
        return items

    def skip_past(self, character: str) -> None:
        position = self.text.find(character, self.position)
        if position < 0:
            raise self.error(f"the file ends before the {character!r} that closes this")
        self.seek(position + 1)
