"""Respells what older compilers print and LLVM 22 no longer reads."""

from __future__ import annotations

import re

from nvsync.passes.outline import Outline, word

_BARE = [word(attribute, r"(?![-\w$.:]|\s*+\()") for attribute in ("byval", "sret")]
_INRANGE = word("inrange", r"(?=\s++i\d)")
_POINTER = re.compile(r"\s*+(.*?)(?:addrspace\(\d++\)\s*+)?\*[^*]*+\Z", re.DOTALL)


def drop_inrange(module: Outline) -> None:
    """Up to LLVM 18 it marks an index into a virtual table. It is only a hint."""
    for match in _INRANGE.finditer(module.code):
        module.replace(*match.span(), "")


def add_pointee_types(module: Outline) -> None:
    """libNVVM wants `byval` and `sret` bare."""
    owners = (module.function_at(m.start()) for bare in _BARE for m in bare.finditer(module.code))
    for function in filter(None, dict.fromkeys(owners)):
        lists = [function.parameters, *(module.items(call.arguments)[0] for call in function.calls)]
        for start, end in (item for items in lists for item in items):
            found = (bare.search(module.code, start, end) for bare in _BARE)
            attribute = next(filter(None, found), None)
            if attribute and (pointer := _POINTER.match(module.code, start, attribute.start())):
                pointee = " ".join(module.spelling(*pointer.span(1)).splitlines())
                module.insert(attribute.end(), f"({pointee})")
