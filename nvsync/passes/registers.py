"""Warns of a `setmaxnreg.inc` that the CTA's pool of registers can never serve."""

from __future__ import annotations

from typing import NamedTuple

from nvsync.ir import Instruction
from nvsync.passes.inline_asm import read_statement
from nvsync.ptx.asm import integer, placeholder, read_asm


class RegisterRequest(NamedTuple):
    is_increase: bool
    registers: int | None  # None until it is a constant


def register_request(call: Instruction) -> RegisterRequest | None:
    if (call.callee or "").startswith("llvm.nvvm.setmaxnreg."):
        return RegisterRequest(".inc." in str(call.callee), call.operands[0].integer)
    if not call.asm or "setmaxnreg" not in call.asm.template:
        return None
    for instruction in read_asm(call.asm.template).instructions:
        if instruction.opcode == "setmaxnreg" and instruction.operands:
            count, number = integer(instruction.operands[0]), placeholder(instruction.operands[0])
            if number is not None and len(read_statement(call.asm).inputs) > number:
                count = call.operands[number].integer
            return RegisterRequest("inc" in instruction.qualifiers, count)
    return None
