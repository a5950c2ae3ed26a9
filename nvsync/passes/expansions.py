"""Old intrinsics that LLVM turns into plain instructions as it parses, such as `llvm.nvvm.abs.i`.

It drops their line markers, and one statement becomes several. So such a text is parsed again
with a mark on both sides of each call, and the marks are taken out of what LLVM prints.
"""

from __future__ import annotations

import re

from nvsync.ir import IrFunction, IrModule
from nvsync.target import LINE_METADATA
from nvsync.upgrader.lexer import Edit, Lexer, apply_edits
from nvsync.upgrader.spans import CallSpans, owner

_INTRINSIC = re.compile(r'@"?(llvm\.nvvm\.[\w.]++)')
_BEGIN, _END = (f'call void asm "nvsync.expansion.{side}", ""()' for side in ("begin", "end"))


def bracket_expansions(text: str, printed: str) -> str | None:
    """None if LLVM printed every intrinsic that was called."""
    gone = {name for name in set(_INTRINSIC.findall(text)) if f"@{name}(" not in printed}
    lexer = Lexer(text)
    edits: list[Edit] = []
    for match in lexer.find(_INTRINSIC) if gone else ():
        call = owner(lexer, match.start()) if match[1] in gone else None
        if isinstance(call, CallSpans) and call.opcode.text == "call":
            lines = (text[m.start : m.end] for m in call.metadata if m.name == LINE_METADATA)
            edits.append((call.start, call.start, f" {_BEGIN}{''.join(lines)} "))
            edits.append((call.end, call.end, f" {_END} "))
    return apply_edits(text, edits) if edits else None


def fold_expansions(module: IrModule) -> None:
    """Gives each instruction between two marks the position and the line of the call."""
    for function in module.definitions if _BEGIN in module.text else ():
        if _BEGIN in function.text:
            _fold(function)


def _fold(function: IrFunction) -> None:
    position, begin = 0, None
    for instruction in function.instructions:
        instruction.position = position
        if instruction.text.startswith(_BEGIN):
            begin = instruction
        elif begin and instruction.text == _END:
            begin.remove()
            instruction.remove()
            begin = None
        elif begin:
            instruction.is_expansion = True
            instruction.set_metadata(instruction.metadata | begin.metadata)
        position += not begin
