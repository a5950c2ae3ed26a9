"""Edits PTX on its way to the assembler, which may take what our reader would refuse."""

from __future__ import annotations

import re
from collections.abc import Mapping

_FUNCTION = re.compile(rb"(\.extern|\.visible|\.weak)(\s++\.func\s*+(?:\([^)]*+\)\s*+)?([\w$]++))")
_DYNAMIC = re.compile(rb"\.extern\s++\.shared\s++\.align\s++(\d{1,9})\s++\.\w++\s++([\w$]++)")
_KERNEL = re.compile(rb"(\.entry\s++([\w$]++)[^{;]*+\{)((?:[^.]++|\.(?!entry\b))*+)")


def align_dynamic_shared(text: bytes, sizes: Mapping[bytes, int]) -> bytes:
    """nvJitLink 13.0 ignores an alignment above 16, so we pad the static memory that precedes.

    `sizes` has the bytes of static shared memory of each kernel.
    """
    wanted = {name: int(align) for align, name in _DYNAMIC.findall(text) if int(align) > 16}
    if not wanted:
        return text

    def pad(kernel: re.Match[bytes]) -> bytes:
        header, name, body = kernel.groups()
        words = set(re.findall(rb"[\w$]+", body))
        used = (align for array, align in wanted.items() if array in words or b"call" in words)
        missing = -sizes.get(name, 0) % max(used, default=1)
        return header + (b".shared .b8 nvsync_padding[%d];" % missing if missing else b"") + body

    return _KERNEL.sub(pad, text)


def as_one_program(texts: list[bytes]) -> list[bytes]:
    """ptxas reads its inputs as one file, where a function that comes later is not `.extern`."""
    linkages = {m[3]: m[1] for text in texts[1:] for m in _FUNCTION.finditer(text)}

    def declare(match: re.Match[bytes]) -> bytes:
        return linkages.get(match[3], match[1]) + match[2] if match[1] == b".extern" else match[0]

    return [_FUNCTION.sub(declare, texts[0]), *texts[1:]]
