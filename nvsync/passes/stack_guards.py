"""Makes each atomic on a generic address first ask whether that address is on the stack."""

from __future__ import annotations

from nvsync.ir import IrFunction, IrInstruction, IrModule
from nvsync.ir.types import GENERIC, LOCAL
from nvsync.passes.program import IrProgram, error
from nvsync.passes.stack_atomics import UPDATES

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


def guard_atomics(program: IrProgram) -> None:
    """Moves each atomic that may be on the stack into a function that tests its address."""
    helpers: dict[tuple[IrModule, str], IrFunction] = {}
    for function in list(program.definitions):
        for atomic in function.instructions:
            if atomic.opcode in UPDATES and atomic.operand_types[0].space in (GENERIC, LOCAL):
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
    if pointer.space == GENERIC:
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
