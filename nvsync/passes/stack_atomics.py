"""Atomics whose address may be on a thread's stack, for which PTX has no `atom`.

Only the optimised module shows whether one is left. If so, the module is compiled again, and each
atomic on a generic address first asks where that address lies.
"""

from __future__ import annotations

from nvsync.ir import IrFunction, IrInstruction, IrModule, IrParameter, Value
from nvsync.ir.cfg import closure
from nvsync.ir.operands import ARITHMETIC
from nvsync.passes.flow import Flow, LocalValue, OperandUse, on_stack
from nvsync.passes.inline_asm import read_statement
from nvsync.passes.program import IrProgram, error
from nvsync.passes.synchronization import is_harmless

# Marks an atomic that was left to LLVM for being on the stack, and loses its scope anywhere else.
ONLY_RIGHT_ON_STACK = "nvsync.stack"

_UPDATES = ("atomicrmw", "cmpxchg")
_STACK = (" = alloca ", "byval(", "addrspace(5)")
_LOCAL = 5
_PLAIN = ("add", "sub", "and", "or", "xor", "fadd", "fsub")
_CHOICES = {"max": "sgt", "min": "slt", "umax": "ugt", "umin": "ult"}
_INTRINSICS = {
    "fmax": "maxnum",
    "fmin": "minnum",
    "fmaximum": "maximum",
    "fminimum": "minimum",
    "usub_sat": "usub.sat",
}
# How each operation makes %new from %old and %v, which have the type T.
_OPERATIONS = {
    **{name: f"%new = {name} T %old, %v" for name in _PLAIN},
    **{
        name: f"%keep = icmp {test} T %old, %v\n%new = select i1 %keep, T %old, T %v"
        for name, test in _CHOICES.items()
    },
    "xchg": "%new = select i1 true, T %v, T %v",
    "nand": "%both = and T %old, %v\n%new = xor T %both, -1",
    "uinc_wrap": "%up = add T %old, 1\n%wraps = icmp uge T %old, %v\n"
    "%new = select i1 %wraps, T 0, T %up",
    "udec_wrap": "%down = sub T %old, 1\n%wraps = icmp uge T %down, %v\n"
    "%new = select i1 %wraps, T %v, T %down",
    "usub_cond": "%less = sub T %old, %v\n%fits = icmp uge T %old, %v\n"
    "%new = select i1 %fits, T %less, T %old",
    "cmpxchg": "%same = icmp eq T %old, %v\n%new = select i1 %same, T %w, T %old\n"
    "%half = insertvalue { T, i1 } poison, T %old, 0\n"
    "%pair = insertvalue { T, i1 } %half, i1 %same, 1",
}


def may_update_stack(program: IrProgram) -> bool:
    """A quick test, before the optimiser."""
    return program.mentions(*_UPDATES) and program.mentions(*_STACK)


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
            if not isinstance(pointer, LocalValue) or pointer.type.space not in (0, _LOCAL):
                continue
            origins = _origins(pointer)
            is_plain = all(isinstance(o, IrInstruction) and o.opcode == "alloca" for o in origins)
            is_lowered = instruction.opcode == "atomicrmw" and "volatile" not in instruction.flags
            if is_plain and infers_spaces and is_lowered:
                continue
            if pointer in reached or ONLY_RIGHT_ON_STACK in instruction.metadata:
                return True
            if pointer.type.space == _LOCAL or (escapes and any(map(_is_unknown, origins))):
                return True
    return False


def _updated(instruction: IrInstruction) -> Value | None:
    if instruction.opcode in _UPDATES:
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
    return (user.opcode == "store" and operand == 0) or (user.opcode in _UPDATES and operand > 0)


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


def guard_atomics(program: IrProgram) -> None:
    """Moves each atomic that may be on the stack into a function that tests its address."""
    helpers: dict[tuple[IrModule, str], IrFunction] = {}
    for function in list(program.definitions):
        for atomic in function.instructions:
            if atomic.opcode in _UPDATES and atomic.operand_types[0].space in (0, _LOCAL):
                module, text = function.module, _helper(atomic)
                if (module, text) not in helpers:
                    helper = module.add(text.replace("@HELPER", f"@nvsync.atomic.{len(helpers)}"))
                    helpers[module, text] = helper
                    program.definitions.append(helper)
                arguments = ", ".join(f"{each.type} {each.spelling}" for each in atomic.operands)
                atomic.rewrite(f"call {atomic.type} {helpers[module, text].spelling}({arguments})")


def _helper(atomic: IrInstruction) -> str:
    """No other thread sees the stack, so a load and a store do there."""
    pointer, kind = atomic.operand_types[:2]
    is_swap = atomic.opcode == "cmpxchg"
    parameters = f"{pointer} %p, {kind} %v" + f", {kind} %w" * is_swap
    scope = f' syncscope("{atomic.scope}")' * bool(atomic.scope)
    options = f"{scope} {' '.join(atomic.orderings)}, align {atomic.alignment}"
    on_stack = [
        f"%old = load {kind}, {pointer} %p",
        *_operation(atomic).replace("T", kind.text).split("\n"),
        f"store {kind} %new, {pointer} %p",
        f"ret {atomic.type} {'%pair' if is_swap else '%old'}",
    ]
    lines = [f"define internal {atomic.type} @HELPER({parameters}) alwaysinline {{"]
    if pointer.space == 0:
        atomic.function.module.declare("declare i1 @llvm.nvvm.isspacep.local(ptr)")
        lines += (
            "test:",
            "  %is_local = call i1 @llvm.nvvm.isspacep.local(ptr %p)",
            "  br i1 %is_local, label %stack, label %elsewhere",
            "elsewhere:",
            f"  %result = {' '.join((atomic.opcode, *atomic.flags))} {parameters}{options}",
            f"  ret {atomic.type} %result",
        )
    return "\n".join((*lines, "stack:", *(f"  {line}" for line in on_stack), "}"))


def _operation(atomic: IrInstruction) -> str:
    name, kind = "cmpxchg" if atomic.opcode == "cmpxchg" else atomic.flags[-1], atomic.type
    if name in _OPERATIONS:
        return _OPERATIONS[name]
    if name not in _INTRINSICS or kind.kind == "vector":
        message = f"atomicrmw {name} of {kind} may act on the stack, where PTX has no atomics"
        raise error(atomic, message, "use a load and a store, or a pointer in addrspace(1) or (3)")
    suffix = {"half": "f16", "bfloat": "bf16", "float": "f32", "double": "f64"}.get(kind.text, kind)
    intrinsic = f"@llvm.{_INTRINSICS[name]}.{suffix}"
    atomic.function.module.declare(f"declare {kind} {intrinsic}({kind}, {kind})")
    return f"%new = call T {intrinsic}(T %old, T %v)"
