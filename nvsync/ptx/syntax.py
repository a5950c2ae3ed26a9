"""The lexical rules that inline asm and whole files share. No pattern here backtracks."""

from __future__ import annotations

import re

NAME = r"(?:[A-Za-z_][\w$]*+|[$%][\w$]++)"
MNEMONIC = r"[A-Za-z]\w*+(?:\s*+\.\w++(?:::\w++)*+)*+"
STRING = r'"(?:[^"\\\n]|\\.)*+"?'
# The name of a kernel, function or variable.
SYMBOL = re.compile(r"[A-Za-z][\w$]*+|[_$][\w$]++", re.ASCII)
# The assembler takes these for its own words, or crashes on them.
RESERVED_NAMES = ("WARP_SZ", "function_name", "inlined_at", "A7")
# A protocol in which CTAs wait for each other leaves this comment, which the launcher looks for.
CO_RESIDENT = "// nvsync: co-resident"

_STRING_OR_COMMENT = re.compile(rf"{STRING}|//[^\n]*+|/\*(?s:.*?)(?:\*/|\Z)")
_INTEGER = re.compile(
    r"(-?)\s*+(?:0[xX]0*([0-9a-fA-F]{1,16})|0[bB]([01]{1,64})|(0[0-7]{0,22})|([1-9][0-9]{0,19}))U?"
)
_BRACKET_OR_COMMA = re.compile(r"[,()\[\]{}]")


def blank_comments(text: str) -> str:
    """`text` with spaces for its comments, so that offsets and lines stay what they were."""
    return _STRING_OR_COMMENT.sub(_blank, text)


def _blank(match: re.Match[str]) -> str:
    found = match[0]
    if found[0] == '"':
        return found
    if found[1] == "/":
        return " " * len(found)
    return "\n".join(" " * len(line) for line in found.split("\n"))


def integer(text: str) -> int | None:
    """The value of a decimal, hexadecimal, octal or binary literal, or None if it is not one."""
    match = _INTEGER.fullmatch(text)
    if match is None:
        return None
    group = match.lastindex or 0
    value = int(match[group], (16, 2, 8, 10)[group - 2])
    if value >> 64:
        return None
    return -value if match[1] else value


def split_mnemonic(mnemonic: str) -> tuple[str, tuple[str, ...]]:
    """The opcode and its qualifiers."""
    opcode, *qualifiers = "".join(mnemonic.split()).split(".")
    return opcode, tuple(qualifiers)


def operand_texts(text: str) -> list[str]:
    """The stripped texts between those commas that no bracket encloses."""
    if "{" not in text and "(" not in text:
        return [part.strip() for part in text.split(",")] if text.strip() else []
    parts, start, depth = [], 0, 0
    for match in _BRACKET_OR_COMMA.finditer(text):
        if match[0] != ",":
            depth += 1 if match[0] in "([{" else -1
        elif depth == 0:
            parts.append(text[start : match.start()].strip())
            start = match.end()
    return [*parts, text[start:].strip()]
