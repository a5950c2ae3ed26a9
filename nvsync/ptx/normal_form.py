"""Rewrites PTX so that two texts of the same code compare equal."""

from __future__ import annotations

import re
from collections import Counter

from nvsync.ptx.syntax import STRING

_PLACE = r"\d+\s+\d+\s+\d+"
_NOISE = re.compile(
    r'("[^"\n]*")|//[^\n]*|/\*.*?(?:\*/|\Z)'
    rf"|\.loc\s+{_PLACE}(?:\s*,\s*function_name\s[^,]*,\s*inlined_at\s+{_PLACE})?"
    rf"|\.file\s+\d+(?:\s*{STRING})+(?:\s*,\s*\w+)*"
    r"|^[ \t]*\.section\s+\.debug\w*\s*\{[^}]*\}",
    re.DOTALL | re.MULTILINE,
)
_REGISTER_BANK = re.compile(r"\.reg\s+(?:\.\w+\s*)+(%[A-Za-z_]+)<\d+>\s*;")
_LABEL = re.compile(r"(?<![\w$.:%])([A-Za-z_$][\w$]*)\s*:(?!:)")
_NAME = re.compile(r"(?<![\w$.%])[%A-Za-z_$][\w$]*")
_FUNCTION_START = re.compile(r"^(?=[^\n]*\.(?:entry|func)\b)", re.MULTILINE)


def normalize_ptx(ptx: str) -> str:
    """The PTX without comments and line tables, its registers and labels numbered by first use.

    The result still assembles, and normalizing it again changes nothing.
    """
    text = _NOISE.sub(lambda match: match[1] or "", ptx.removeprefix("\ufeff"))
    text = "".join(map(_renumber, _FUNCTION_START.split(text)))
    lines, depth = [], 0
    for line in filter(None, (" ".join(line.split()) for line in text.splitlines())):
        outdent = line.startswith(("}", ")")) or line.endswith(":")
        lines.append("    " * (depth - outdent) + line)
        depth += sum(map(line.count, "{(")) - sum(map(line.count, "})"))
    return "\n".join(lines) + "\n"


def _renumber(function: str) -> str:
    banks = dict.fromkeys(_REGISTER_BANK.findall(function), 0)
    labels = set(_LABEL.findall(function))
    mentions = Counter(_NAME.findall(function))
    unused = {name for name in labels if mentions[name] == 1}
    function = _LABEL.sub(lambda match: "" if match[1] in unused else match[0], function)
    renamed: dict[str, str] = {}
    label_count = 0
    for name in _NAME.findall(function):
        prefix = name.rstrip("0123456789")
        if name in renamed:
            continue
        if name in labels:
            label_count += 1
            renamed[name] = f"$L{label_count}"
        elif prefix in banks and prefix != name:
            banks[prefix] += 1
            renamed[name] = f"{prefix}{banks[prefix]}"
    function = _NAME.sub(lambda match: renamed.get(match[0], match[0]), function)

    def resize(bank: re.Match[str]) -> str:
        used = banks[bank[1]]
        return re.sub(r"<\d+>", f"<{used + 1}>", bank[0]) if used else ""

    return _REGISTER_BANK.sub(resize, function)
