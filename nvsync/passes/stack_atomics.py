"""Atomics whose address may be on a thread's stack, for which PTX has no `atom`.

Only the optimised module shows whether one is left. If so, the module is compiled again, with
the tests of `stack_guards`.
"""

from __future__ import annotations

from nvsync.ir import IrInstruction, IrParameter, Value
from nvsync.ir.cfg import closure
from nvsync.ir.operands import ARITHMETIC
from nvsync.ir.types import GENERIC, LOCAL
from nvsync.passes.flow import Flow, LocalValue, OperandUse, on_stack
from nvsync.passes.inline_asm import read_statement
from nvsync.passes.program import IrProgram
from nvsync.passes.synchronization import is_harmless

# Marks an atomic that was left to LLVM for being on the stack, and loses its scope anywhere else.
ONLY_RIGHT_ON_STACK = "nvsync.stack"

UPDATES = ("atomicrmw", "cmpxchg")
_STACK = (" = alloca ", "byval(", "addrspace(5)")


def may_update_stack(program: IrProgram) -> bool:
    """A quick test, before the optimiser."""
    return program.mentions(*UPDATES) and program.mentions(*_STACK)


def updates_stack(program: IrProgram, *, infers_spaces: bool) -> bool:
    """Whether the optimised program may hold an atomic that LLVM compiles wrongly.

    With `infers_spaces`, LLVM itself lowers an `atomicrmw` that is plainly on an alloca,
    unless it is volatile.
    """
    if not program.mentions(*_STACK, ONLY_RIGHT_ON_STACK):
        return False
    flow, roots = Flow(program), [root for f in program.definitions for root in on_stack(f)]
    reached = flow.derived(roots)
    escapes = any(_escapes(use) for _, use in flow.final_uses(roots))
    for function in program.definitions:
        for instruction in function.instructions:
            pointer = _updated(instruction)
            if not isinstance(pointer, LocalValue) or pointer.type.space not in (GENERIC, LOCAL):
                continue
            origins = _origins(pointer)
            is_plain = all(isinstance(o, IrInstruction) and o.opcode == "alloca" for o in origins)
            is_lowered = instruction.opcode == "atomicrmw" and "volatile" not in instruction.flags
            if is_plain and infers_spaces and is_lowered:
                continue
            if pointer in reached or ONLY_RIGHT_ON_STACK in instruction.metadata:
                return True
            if pointer.type.space == LOCAL or (escapes and any(map(_is_unknown, origins))):
                return True
    return False


def _updated(instruction: IrInstruction) -> Value | None:
    if instruction.opcode in UPDATES:
        return instruction.pointer
    mnemonics = read_statement(instruction.asm).mnemonics if instruction.asm else ()
    is_atom = any(mnemonic.startswith("atom.") for mnemonic in mnemonics)
    return instruction.operands[0] if is_atom and instruction.operands else None


def _escapes(use: OperandUse) -> bool:
    user, operand = use
    if user.is_call:  # It is a final use only where the callee cannot be seen.
        return _returns_address(user) or not (user.asm or is_harmless(user.callee or ""))
    if user.opcode in ARITHMETIC:  # as when an address is rounded by shifts
        return True
    return (user.opcode == "store" and operand == 0) or (user.opcode in UPDATES and operand > 0)


def _returns_address(call: IrInstruction) -> bool:
    return call.type.kind == "ptr" or call.type.text == "i64"


def _sources(value: Value) -> list[Value]:
    if isinstance(value, IrInstruction):
        if value.opcode in ("getelementptr", "addrspacecast"):
            return [value.operands[0]]
        if value.opcode in ("phi", "select"):
            return list(value.operands[value.opcode == "select" :])
    return []


def _origins(pointer: Value) -> list[Value]:
    return [value for value in closure([pointer], _sources) if not _sources(value)]


def _is_unknown(origin: Value) -> bool:
    if isinstance(origin, IrParameter):
        return not origin.function.is_kernel
    return isinstance(origin, IrInstruction) and not origin.type.space
