"""The tokens of one printed line."""

from __future__ import annotations

import re

NAME = r'(?:[-\w$.]++|"[^"]*+")'
# A string attribute with its value is one token. LLVM comments some arguments: /* kind=f16 */.
_TOKEN = re.compile(r' *+(?:/\*.*?\*/ )?([%@!$c]?"[^"]*+"(?:="[^"]*+")?|[-+\w$.%@!#\\]++|.)')
END = "\n"  # the token after the last


def tokenise(line: str) -> list[str]:
    return [*_TOKEN.findall(line), END]
