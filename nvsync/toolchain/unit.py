"""The IR of one compile, ready for LLVM, and the way back from it to the user's source."""

from __future__ import annotations

import re
from collections.abc import Sequence

from nvsync.errors import Location
from nvsync.passes.prepare import prepare
from nvsync.source import Source
from nvsync.target import Target
from nvsync.toolchain.bitcode import bitcode_to_text
from nvsync.toolchain.job import text_of

_NOT_UTF8 = re.compile("[\udc80-\udcff]")


def read_module(source: Source) -> tuple[str, str]:
    return source.name, bitcode_to_text(source) if source.is_bitcode else text_of(source)


class Unit:
    def __init__(self, modules: Sequence[tuple[str, str]], target: Target, lines: bool) -> None:
        self.modules = modules
        self.target = target
        self.prepared = prepare(modules, target, ir_lines=lines)
        self.texts = tuple(map(_escape_bytes, self.prepared.texts))

    def with_lines(self) -> Unit:
        return Unit(self.modules, self.target, lines=True)

    def whole(self, index: int = 0) -> Location:
        return Location(self.modules[index][0])

    def at(self, index: int, offset: int) -> Location:
        """The user's line for an offset into the prepared text of a module."""
        line = self.texts[index].count("\n", 0, offset) + 1
        if line > self.modules[index][1].count("\n") + 1:  # in what the passes added
            return self.whole(index)
        return self.prepared.locate(index, line)

    def search(self, pattern: str) -> list[Location]:
        """The first match outside a comment, in each module that has one."""
        code = re.compile(rf"^[^;\n]*?(?:{pattern})", re.MULTILINE)
        matches = ((index, code.search(text)) for index, text in enumerate(self.texts))
        return [self.at(index, match.end() - 1) for index, match in matches if match]

    def first(self, *patterns: str) -> Location | None:
        return next((found for pattern in patterns for found in self.search(pattern)), None)

    def definitions(self, name: str) -> list[Location]:
        symbol = _symbol(name)
        return self.search(rf"\bdefine\b[^@\n]*{symbol}|{symbol}\s*=(?!\s*external\b)")

    def definition(self, name: str) -> Location:
        return next(iter(self.definitions(name)), self.whole())

    def use(self, name: str) -> Location:
        """The first call of a function, or the first mention of a variable."""
        symbol = _symbol(name)
        return self.prepared.uses(name) or self.first(rf"{symbol}(?!\s*=)", symbol) or self.whole()


def _symbol(name: str) -> str:
    return rf'@(?:"{re.escape(name)}"|{re.escape(name)}(?![-\w$.]))'


def _escape_bytes(text: str) -> str:
    """llvmlite takes only UTF-8. In a string, an escape is the same byte; in a comment, no harm."""
    if text.isascii():
        return text
    return _NOT_UTF8.sub(lambda byte: f"\\{ord(byte[0]) & 0xFF:02X}", text)
