"""What is changed in a text before LLVM can read it. Every statement stays on its line."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from nvsync.errors import TargetError
from nvsync.ir import unquote
from nvsync.passes.float_literals import float_edits
from nvsync.target import TRIPLE
from nvsync.upgrader.lexer import Edit, Lexer, apply_edits
from nvsync.upgrader.spans import keyword

DATA_LAYOUT = "e-p6:32:32-i64:64-i128:128-i256:256-v16:16-v32:32-n16:32:64"
_ACCEPTED_ARCHITECTURES = ("nvptx64", "", "unknown")  # llvmlite's default triple is all unknown


class Retargeted(NamedTuple):
    text: str
    stated_layout: str


def retarget(name: str, text: str) -> Retargeted:
    """The layout is always ours: code generation assumes it, whatever the optimiser was told."""
    lexer, edits, layout, end = Lexer(text, name), [], "", 0
    wanted = {"triple": TRIPLE, "datalayout": DATA_LAYOUT}
    missing = dict(wanted)
    tokens = lexer.tokens()
    for first in tokens:  # LLVM reads these only at the top.
        if first.text not in ("target", "source_filename"):
            break
        key = next(tokens, first).text if first.text == "target" else ""
        equals, string = next(tokens, first), next(tokens, first)
        if key not in wanted or equals.text != "=" or string.kind != "string":
            continue
        value, end = unquote(string.text), string.end
        if key == "triple" and value.partition("-")[0] not in _ACCEPTED_ARCHITECTURES:
            raise TargetError(
                f"the module was made for {value!r}, not for a 64-bit NVIDIA GPU",
                location=lexer.locate(first.start),
                cure=f"generate the IR for {TRIPLE}, or leave its triple empty",
            )
        layout = value if key == "datalayout" else layout
        edits.append((string.start, end, f'"{wanted[key]}"' + "\n" * string.text.count("\n")))
        missing.pop(key, None)
    edits += [(end, end, f' target {key} = "{value}" ') for key, value in missing.items()]
    return Retargeted(apply_edits(text, edits), layout)


def respell(text: str) -> str:
    """Mends what older and newer compilers print, and LLVM 22 does not read."""
    lexer = Lexer(text)
    return apply_edits(
        text, [*_pointee_types(lexer), *_without_inrange(lexer), *float_edits(lexer)]
    )


def _without_inrange(lexer: Lexer) -> Iterator[Edit]:
    """Up to LLVM 18 it marks an index into a virtual table. It is only a hint."""
    for match in lexer.find(keyword("inrange")):
        if lexer.token(match.end()).text != "(":
            yield *match.span(), ""


def _pointee_types(lexer: Lexer) -> Iterator[Edit]:
    """libNVVM wants `byval` and `sret` bare."""
    for match in lexer.find(keyword("byval", "sret")):
        if lexer.token(match.end()).text != "(" and (pointee := _pointee(lexer, match.start())):
            yield match.end(), match.end(), f"({pointee})"


def _pointee(lexer: Lexer, offset: int) -> str:
    """What the typed pointer points to that begins the argument at `offset`."""
    words, depth = [], 0
    for token in lexer.tokens_before(offset):
        depth += (token.text in ")]}>") - (token.text in "([{<")
        if depth < 0 or (not depth and token.text == ",") or token.kind == "global":
            break
        words.append(token.text)
    words = words[words.index("*") + 1 :] if "*" in words else []
    return " ".join(reversed(words[4:] if words[3:4] == ["addrspace"] else words))
