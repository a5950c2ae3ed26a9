"""Gives `byval` and `sret` their type: libNVVM wants them bare, which LLVM 22 cannot read."""

from __future__ import annotations

import re

from nvsync.passes.outline import Outline, word

_BARE = [word(attribute, r"(?![-\w$.:]|\s*+\()") for attribute in ("byval", "sret")]
_POINTER = re.compile(r"\s*+(.*?)(?:addrspace\(\d++\)\s*+)?\*[^*]*+\Z", re.DOTALL)


def add_pointee_types(module: Outline) -> None:
    owners = (module.function_at(m.start()) for bare in _BARE for m in bare.finditer(module.code))
    for function in filter(None, dict.fromkeys(owners)):
        lists = [function.parameters, *(module.items(call.arguments)[0] for call in function.calls)]
        for start, end in (item for items in lists for item in items):
            found = (bare.search(module.code, start, end) for bare in _BARE)
            attribute = next(filter(None, found), None)
            if attribute and (pointer := _POINTER.match(module.code, start, attribute.start())):
                pointee = " ".join(module.spelling(*pointer.span(1)).splitlines())
                module.insert(attribute.end(), f"({pointee})")
