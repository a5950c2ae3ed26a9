"""The little control flow that the compile's warnings about PTX follow."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from nvsync.ptx.model import Function, Label, Operand, Pair, Vector

_LEAVING = frozenset(["bra", "brx", "ret", "exit", "trap"])


def flat(operands: Iterable[Operand]) -> Iterator[Operand]:
    for each in operands:
        if isinstance(each, Vector | Pair):
            yield from each.items if isinstance(each, Vector) else (each.first, each.second)
        else:
            yield each


def successors(function: Function, index: int, executes: bool | None = None) -> list[int]:
    """`executes` says whether the instruction's guard holds, if that is known."""
    instruction, following = function.instructions[index], [index + 1]
    if instruction.opcode in _LEAVING and executes is not False:
        labels = [each.index for each in flat(instruction.operands) if isinstance(each, Label)]
        following = labels + following * bool(instruction.guard and not executes)
    return [each for each in following if each < len(function.instructions)]
