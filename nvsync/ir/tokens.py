"""The tokens of one printed line."""

from __future__ import annotations

import re

NAME = r'(?:[-\w$.]++|"[^"]*+")'
# A string attribute with its value is one token. LLVM comments some arguments: /* kind=f16 */.
# So is a struct type of scalars: the results of one asm statement may be hundreds.
_TOKEN = re.compile(
    r' *+(?:/\*.*?\*/ )?([%@!$c]?"[^"]*+"(?:="[^"]*+")?|[-+\w$.%@!#\\]++'
    r"|(?<!<)\{ (?:(?:i\d++|float|double|half), )++(?:i\d++|float|double|half) \}|.)"
)
END = "\n"  # the token after the last


def tokenise(line: str) -> list[str]:
    return [*_TOKEN.findall(line), END]
