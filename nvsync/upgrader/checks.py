"""What else the upgrader says about a file: that it is no IR, or that it tests for old names."""

from __future__ import annotations

import re
from collections.abc import Iterator

from nvsync.errors import InputError, Location, NvsyncWarning
from nvsync.target import Dialect
from nvsync.upgrader.barrier_names import ASM, SPELLINGS, belongs, spell
from nvsync.upgrader.lexer import Lexer
from nvsync.upgrader.spans import STATEMENTS

_SNIFFED = 1 << 16
_OTHER_KINDS = (
    (r"\A(?:\xff\xfe|\xfe\xff)", "UTF-16 text", "save it as UTF-8"),
    (r"\0", "a binary file", "pass IR text (.ll) or bitcode (.bc)"),
    (
        r"(?m)^[ \t]*+\.(?:version|target|visible|entry)\b",
        "PTX",
        "PTX has no intrinsics to upgrade: pass the .ll file that it was compiled from",
    ),
    (
        r"(?m)\b__(?:global__|device__|shared__|syncthreads)|^[ \t]*+#[ \t]*+include\b",
        "CUDA or C++ source",
        "source needs no upgrade; to get its IR, use clang -S -emit-llvm --cuda-device-only",
    ),
)
_DIRECTIVE = r";[; \t]{0,40}+(?!RUN:|COM:|NOTE:|TODO:|FIXME:)[A-Z][-\w{}]*+:[^\r\n]*+"
_INTRINSIC = r"llvm\.nvvm\.bar[\w.]*+"


def require_ir(lexer: Lexer) -> None:
    """Raises unless the text, decoded as Latin-1, begins like IR and closes its strings."""
    first = lexer.token(lexer.origin)
    is_name = first.kind in ("global", "local", "metadata") or first.text[:1] in ("$", "^")
    is_wide = "\0" in lexer.text[:2]
    if is_wide or not (is_name or first.text in STATEMENTS or first.kind == "end"):
        for pattern, kind, cure in _OTHER_KINDS:
            if re.search(pattern, lexer.text[:_SNIFFED]):
                location = Location(lexer.file, 1, 1)
                raise InputError(f"this is {kind}, not LLVM IR", location=location, cure=cure)
        raise InputError(
            f"this is not LLVM IR, which cannot begin with {first.text[:40]!a}",
            location=lexer.locate(first.start),
            cure="pass IR text (.ll) or bitcode (.bc)",
        )
    if (offset := lexer.unclosed()) is not None:
        raise InputError(
            "a string or comment is never closed",
            location=lexer.locate(offset),
            cure="close it, or check whether the file was cut short",
        )


def stale_checks(lexer: Lexer, dialect: Dialect) -> Iterator[NvsyncWarning]:
    """A warning for each FileCheck line that names an intrinsic which `dialect` does not use."""
    for directive in lexer.find(re.compile(_DIRECTIVE)):
        if "llvm.nvvm.bar" not in directive[0]:
            continue
        for match in re.finditer(_INTRINSIC, directive[0]):
            old = SPELLINGS.get(match[0])
            if old and not belongs(old, dialect):
                new = spell(old.barrier, 0, dialect).name
                yield NvsyncWarning(
                    f"this FileCheck line still names {old.name}",
                    location=lexer.locate(directive.start() + match.start()),
                    cure=f"expect {'inline asm' if new == ASM else new} instead",
                )
                break
