"""How LLVM IR spells strings and names."""

from __future__ import annotations

import re

_ESCAPE = re.compile(rb"\\(\\|[0-9A-Fa-f]{2})")
_NEEDS_ESCAPE = re.compile(rb"[^ !#-\[\]-~]")


def unquote(token: str) -> str:
    """The value of a string, or a name without its sigil: `@"a\\30"` gives `a0`."""
    token = token.lstrip("@%!")
    if not token.startswith('"'):
        return token
    value = token[1:].removesuffix('"')
    if "\\" not in value:
        return value
    data = _ESCAPE.sub(_unescape, value.encode("utf-8", "surrogateescape"))
    return data.decode("utf-8", "surrogateescape")


def _unescape(match: re.Match[bytes]) -> bytes:
    return b"\\" if match[1] == b"\\" else bytes([int(match[1], 16)])


def quote(value: str) -> str:
    """The IR string, in ASCII and with its quotes, that holds `value`."""
    data = value.encode("utf-8", "surrogateescape")
    escaped = _NEEDS_ESCAPE.sub(lambda match: b"\\%02X" % ord(match[0]), data)
    return f'"{escaped.decode()}"'
