"""Reads the text of an inline asm statement, whose operands are still LLVM's placeholders."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple

from nvsync.ptx.syntax import MNEMONIC, blank_comments, integer, operand_texts, split_mnemonic

__all__ = [
    "Asm",
    "AsmInstruction",
    "AsmLabel",
    "integer",
    "may_declare_a_name",
    "placeholder",
    "read_asm",
]

_WORD = r"(?:\$\{[\w:]*+\}|[\w$%])++"
# `$(` and `$)` are how clang passes on the braces that a CUDA source writes as `%{` and `%}`.
_STATEMENT = re.compile(
    rf"""[\s;]*+(?:
        (?P<open>\{{|\$\()
      | (?P<close>\}}|\$\))
      | (?P<label>{_WORD})\s*+:(?!:)
      | (?P<directive>\.(?:loc|file)\b[^\n]*+|\.[^;]*+)
      | (?P<instruction>(?:@\s*+(?P<guard>!?\s*+{_WORD})\s*+)?
            (?P<mnemonic>{MNEMONIC})(?P<operands>[^;]*+))
      | (?P<other>[^;]++)
      | \Z
    )""",
    re.VERBOSE | re.ASCII,
)
_DECLARES_A_NAME = re.compile(r"(?<!:):(?!:)|\.(?:reg|local|param)\b|(?<![\w:])\.shared\b")
_PLACEHOLDER = re.compile(r"\$(?:([0-9]{1,9})|\{([0-9]{1,9})(?::\w*)?\})")


class AsmInstruction(NamedTuple):
    opcode: str
    qualifiers: tuple[str, ...]
    operands: tuple[str, ...]
    guard: str  # without its `@`; empty if there is none
    offset: int

    @property
    def mnemonic(self) -> str:
        return ".".join((self.opcode, *self.qualifiers))


class AsmLabel(NamedTuple):
    name: str
    offset: int
    scoped: bool  # inside braces

    @property
    def unique(self) -> bool:
        return "${:uid}" in self.name


class Asm(NamedTuple):
    instructions: tuple[AsmInstruction, ...]
    labels: tuple[AsmLabel, ...]
    directives: tuple[str, ...]
    complete: bool  # False if a statement could not be read


@lru_cache(maxsize=4096)
def read_asm(text: str) -> Asm:
    """Never fails: the assembler judges asm, and a brace may close in another statement."""
    instructions, labels, directives = [], [], []
    depth, complete = 0, True
    for match in _STATEMENT.finditer(blank_comments(text)):
        kind = match.lastgroup
        if kind == "instruction":
            opcode, qualifiers = split_mnemonic(match["mnemonic"])
            operands = tuple(operand_texts(match["operands"]))
            guard = "".join((match["guard"] or "").split())
            instructions.append(
                AsmInstruction(opcode, qualifiers, operands, guard, match.start(kind))
            )
        elif kind == "label":
            labels.append(AsmLabel(match[kind], match.start(kind), depth > 0))
        elif kind == "directive":
            directives.append(match[kind].strip())
        elif kind == "open":
            depth += 1
        elif kind == "close":
            depth = max(depth - 1, 0)
        elif kind == "other":
            complete = False
    return Asm(tuple(instructions), tuple(labels), tuple(directives), complete)


def may_declare_a_name(text: str) -> bool:
    """Whether it may hold a label or a variable. Quicker than `read_asm`, and errs towards yes."""
    return bool(_DECLARES_A_NAME.search(blank_comments(text)))


def placeholder(operand: str) -> int | None:
    """N, if `operand` is exactly `$N`, `${N}` or `${N:modifier}`."""
    match = _PLACEHOLDER.fullmatch(operand)
    return int(match[1] or match[2]) if match else None
