"""The values that constant operands may take. LLVM checks none, and the assembler only some."""

from __future__ import annotations

from typing import NamedTuple

from nvsync.ops.records import INTRINSIC_PREFIX
from nvsync.ptx.asm import AsmInstruction


class Bound(NamedTuple):
    role: str
    values: range

    def complaint(self, operation: str, value: int) -> tuple[str, str]:
        """The message and the cure."""
        kind = f"a multiple of {self.values.step}" if self.values.step > 1 else "a number"
        cure = f"use {kind} from {self.values[0]} to {self.values[-1]}"
        return (
            f"{operation} has {self.role} {value}, which is not {cure.removeprefix('use ')}",
            cure,
        )


_BARRIER_ID = Bound("barrier id", range(16))
_THREADS = Bound("thread count", range(32, 1025, 32))
_ARRIVALS = Bound("arrival count", range(1, 1 << 20))
_BYTES = Bound("byte count", range(1 << 20))
_REGISTERS = Bound("register count", range(24, 257, 8))


def bounds_of_instruction(instruction: AsmInstruction) -> list[tuple[str, Bound]]:
    """The operands that have a bound."""
    opcode, qualifiers, operands = instruction[:3]
    if opcode in ("bar", "barrier") and "warp" not in qualifiers:
        numbers = operands[1:-1] if "red" in qualifiers else operands
        return list(zip(numbers, (_BARRIER_ID, _THREADS), strict=False))
    if opcode == "mbarrier" and len(operands) > 1 and operands[-2].startswith("["):
        return [(operands[-1], bound) for bound in _of_mbarrier(instruction.mnemonic)]
    return [(operand, _REGISTERS) for operand in operands if opcode == "setmaxnreg"]


def bounds_of_intrinsic(name: str) -> tuple[tuple[int, Bound], ...]:
    """The arguments that have a bound."""
    name = name.removeprefix(INTRINSIC_PREFIX)
    if name.startswith("barrier.cta."):
        return ((0, _BARRIER_ID), (1, _THREADS))[: 1 + name.endswith(".count")]
    if name.startswith("mbarrier."):
        return tuple((1, bound) for bound in _of_mbarrier(name.replace(".tx", "_tx")))
    return ((0, _REGISTERS),) if name.startswith("setmaxnreg.") else ()


def _of_mbarrier(name: str) -> list[Bound]:
    if "_tx" in name:
        return [_BYTES]
    return [_ARRIVALS] if name.startswith(("mbarrier.init", "mbarrier.arrive")) else []
