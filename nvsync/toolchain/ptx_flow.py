"""The little control flow that the compile's warnings about PTX follow."""

from __future__ import annotations

from nvsync.ptx.flow import flatten
from nvsync.ptx.model import Function, Label

_LEAVING = frozenset(["bra", "brx", "ret", "exit", "trap"])


def successors(function: Function, index: int, executes: bool | None = None) -> list[int]:
    """`executes` says whether the instruction's guard holds, if that is known."""
    instruction, following = function.instructions[index], [index + 1]
    if instruction.opcode in _LEAVING and executes is not False:
        labels = [each.index for each in flatten(instruction.operands) if isinstance(each, Label)]
        may_pass = instruction.guard and executes is None
        following = labels + following if may_pass else labels
    return [each for each in following if each < len(function.instructions)]
