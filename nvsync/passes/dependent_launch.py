"""Warns of non-coherent loads in a kernel that overlaps the launch before it."""

from __future__ import annotations

from nvsync.ir import IrInstruction
from nvsync.ir.cfg import closure
from nvsync.ir.types import GENERIC, GLOBAL
from nvsync.passes.effects import AWAITS_GRID
from nvsync.passes.inline_asm import read_statement
from nvsync.passes.program import IrProgram
from nvsync.passes.synchronization import Synchronization


def check_non_coherent_loads(program: IrProgram, synchronization: Synchronization) -> None:
    """`noalias` gives such loads too, but is dropped from these kernels."""
    waiting = [
        f for f, bits in synchronization.effects.items() if bits & AWAITS_GRID and f.is_kernel
    ]
    reached = closure(waiting, program.callees)
    for function in (each for each in program.definitions if each in reached):
        if loads := list(filter(_is_non_coherent, function.instructions)):
            others = f", as are {len(loads) - 1} more" if len(loads) > 1 else ""
            program.warn(
                loads[0],
                f"this load is non-coherent (ld.global.nc){others}, so the assembler may move it"
                " above the kernel's griddepcontrol.wait, and miss what the earlier launch writes",
                "use a plain load, without !invariant.load, ldg or .nc, unless no earlier launch"
                " that may still run writes this memory",
            )


def _is_non_coherent(instruction: IrInstruction) -> bool:
    if instruction.asm:
        mnemonics = read_statement(instruction.asm).mnemonics
        return any(n.startswith("ldu.") or (n.startswith("ld.") and ".nc." in n) for n in mnemonics)
    if instruction.opcode == "load" and "invariant.load" in instruction.metadata:
        return instruction.operand_types[0].space in (GENERIC, GLOBAL)
    return (instruction.callee or "").startswith("llvm.nvvm.ldu.")
