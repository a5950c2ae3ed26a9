"""The lexer of LLVM IR as it is written, which keeps every offset.

The upgrader cares about a few statements in a large text, so nothing is tokenised in advance:
`Lexer.find` locates candidates at the speed of a regular expression, and tokens are read from
there in either direction. Any text can be lexed; rejecting it is the parser's job.
"""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple, TypeAlias

from nvsync.errors import Location

Edit: TypeAlias = tuple[int, int, str]  # start, end, and the text that replaces that range

# As in LLVM, a string ends at the next quote, on whatever line: an inner quote is spelt \22.
_STRING = r'"[^"]*+"?'
_BLOCK_COMMENT = r"/\*(?s:.*?)(?:\*/|\Z)"
_COMMENT = rf";[^\r\n]*+|{_BLOCK_COMMENT}"
GAP = rf"(?:[\s\0]++|{_COMMENT})*+"  # between two tokens
_NAME = r"[-\w$.]++"
LOCAL = rf"%(?:{_NAME}|{_STRING})"
_TOKEN = re.compile(
    rf"""{GAP}(?:
      (?P<label>(?:{_NAME}|{_STRING}):)
    | (?P<word>[A-Za-z_]\w*+)
    | (?P<local>{LOCAL})
    | (?P<global>@(?:{_NAME}|{_STRING}))
    | (?P<number>[-+]?\d[\w.]*+(?:(?<=[eE])[-+]\d++)?)
    | (?P<metadata>![-\w$.\\]++)
    | (?P<group>\#\d++)
    | (?P<string>{_STRING})
    | (?P<other>\#\w++|\^\d++|\${_STRING}|{_NAME})
    | (?P<punctuation>.)
    | (?P<end>\Z))""",
    re.VERBOSE | re.ASCII,
)
_OPAQUE = re.compile(f"{_STRING}|{_COMMENT}")
# Stops at the first string or comment that does not end in the range searched.
_CLOSED = re.compile(r'(?:[^";/]++|"[^"]*+"|;[^\r\n]*+[\r\n]|/\*(?s:.*?)\*/|/(?!\*))*+')
# Stops at the first block comment, or string with a line break.
_SINGLE_LINE = re.compile(r'(?:[^";/]++|"[^"\n]*+"|;[^\r\n]*+|/(?!\*))*+')
_BLOCK = 1 << 16
_UNMARKED = bytes(set(range(256)) - set(b'"\r\n/*'))


class Span(NamedTuple):
    """A token, or a run of tokens, and the range of the text that it stands in."""

    kind: str  # a group's name in _TOKEN, or "phrase" for a run
    text: str
    start: int
    end: int


class Lexer:
    """One IR text. An offset given to a method must not lie inside a token or comment."""

    def __init__(self, text: str, file: str = "<text>", first_line: int = 1) -> None:
        self.text = text
        self.file = file
        self.origin = 3 if text.startswith("\xef\xbb\xbf") else 0  # after a BOM read as Latin-1
        self._counted = (0, first_line)  # the offset last located, and its line
        self._line: tuple[int, int, list[Span]] = (0, -1, [])  # the line last read backwards

    def find(
        self, pattern: re.Pattern[str], start: int = 0, end: int | None = None
    ) -> Iterator[re.Match[str]]:
        """The matches that begin outside comments and strings. An opening quote is outside.

        A pattern that begins with a literal is searched many times faster than one that does
        not: write `call\\b(?<![-\\w$.%@!]call)` rather than `\\bcall\\b`.
        """
        text, in_code = self.text, start
        end = len(text) if end is None else end
        while match := pattern.search(text, start, end):
            offset = match.start()
            in_code = _end(_CLOSED.match(text, self.line_start(offset, in_code), offset))
            if in_code < offset:
                start = in_code = _end(_OPAQUE.match(text, in_code))
            else:
                yield match
                start = match.end()

    def token(self, offset: int) -> Span:
        """The first token at or after `offset`. After the last comes one of kind "end"."""
        match = _TOKEN.match(self.text, offset)
        assert match and match.lastgroup
        kind = match.lastgroup
        return tuple.__new__(Span, (kind, match[kind], match.start(kind), match.end()))

    def tokens(self, start: int = 0, end: int | None = None) -> Iterator[Span]:
        """The tokens that begin in a range, without comments."""
        end = len(self.text) if end is None else end
        while (token := self.token(start)).start < end:
            yield token
            start = token.end

    def tokens_before(self, offset: int) -> Iterator[Span]:
        """The tokens that begin before `offset`, nearest first."""
        while offset > 0:
            start, line = self._line_tokens(offset - 1)
            for index in reversed(range(bisect_left(line, offset, key=lambda token: token.start))):
                yield line[index]
            offset = start

    def comments(self, start: int, end: int) -> list[str]:
        return [text for text in _OPAQUE.findall(self.text, start, end) if text[0] != '"']

    def span(self, start: int, end: int) -> Span:
        return Span("phrase", self.text[start:end], start, end)

    def line_start(self, offset: int, floor: int = 0) -> int:
        """The nearest start of a line, at or before `offset`, that no string or comment crosses."""
        starts, ends = self._multiline
        while offset := self.text.rfind("\n", floor, offset) + 1:
            index = bisect_right(ends, offset)
            if index == len(ends) or starts[index] >= offset:
                return offset
            offset = starts[index]
        return floor

    def line(self, offset: int) -> int:
        """The line number of any offset. Counting resumes where it last stopped."""
        known, line = self._counted
        line += self.text.count("\n", known, offset) - self.text.count("\n", offset, known)
        self._counted = (offset, line)
        return line

    def locate(self, offset: int, function: str | None = None) -> Location:
        column = offset - self.text.rfind("\n", 0, offset)
        return Location(self.file, self.line(offset), column, function)

    def unclosed(self) -> int | None:
        """If a string or comment runs off the text, the start of the first that spans lines."""
        starts, ends = self._multiline
        if starts and _end(_CLOSED.match(self.text, starts[-1], ends[-1])) < ends[-1]:
            return starts[0] if self.text[starts[0]] == self.text[starts[-1]] == '"' else starts[-1]
        return None

    def _line_end(self, offset: int) -> int:
        """The next line break that no string or comment crosses, or the end of the text."""
        starts, ends = self._multiline
        while (offset := self.text.find("\n", offset)) >= 0:
            index = bisect_right(ends, offset)
            if index == len(ends) or starts[index] > offset:
                return offset
            offset = ends[index]
        return len(self.text)

    def _line_tokens(self, offset: int) -> tuple[int, list[Span]]:
        start, end, line = self._line
        if not start <= offset <= end:
            start, end = self.line_start(offset), self._line_end(offset)
            line = list(self.tokens(start, end))
            self._line = (start, end, line)
        return start, line

    @cached_property
    def _multiline(self) -> tuple[list[int], list[int]]:
        """The starts and ends of the strings and comments that may hold a line break."""
        text, offset, starts, ends = self.text, 0, [], []
        while offset < len(text):
            end = text.find("\n", offset + _BLOCK) + 1 or len(text)
            if _lines_are_closed(text[offset:end]):
                offset = end
            while offset < end and (offset := _end(_SINGLE_LINE.match(text, offset, end))) < end:
                starts.append(offset)
                ends.append(offset := _end(_OPAQUE.match(text, offset)))
        return starts, ends


def _lines_are_closed(lines: str) -> bool:
    """Whether each line has its quotes in pairs and no `/*`: far quicker to tell than to lex."""
    marks = lines.encode("latin-1", "replace").translate(None, _UNMARKED)
    if b"/*" in marks and "/*" in lines:
        return False
    marks = marks.translate(None, b"/*")
    return marks.count(b'"') == 2 * marks.count(b'""')


def _end(match: re.Match[str] | None) -> int:
    assert match
    return match.end()


def integer(token: str) -> int | None:
    """The value of an i1 or i32 literal, without a sign, or None for any other operand."""
    if match := re.fullmatch(r"(-?[0-9]{1,100})|u0x([0-9A-Fa-f]+)", token):
        return (int(match[1]) if match[1] else int(match[2], 16)) % (1 << 32)
    return {"true": 1, "false": 0, "zeroinitializer": 0}.get(token)


def apply_edits(text: str, edits: Iterable[Edit]) -> str:
    """The text after edits that do not overlap. Insertions at one offset keep their order."""
    pieces: list[str] = []
    done = 0
    for start, end, replacement in sorted(edits, key=lambda edit: edit[:2]):
        assert start >= done, "edits overlap"
        pieces += (text[done:start], replacement)
        done = end
    pieces.append(text[done:])
    return "".join(pieces)
