"""Turns the warp intrinsics that only libNVVM has, and numba-cuda calls, into inline asm."""

from __future__ import annotations

from typing import NamedTuple

from nvsync.ir import InlineAsm, IrInstruction
from nvsync.ops.records import needs_of_instruction
from nvsync.passes.program import IrProgram, error


class _AsAsm(NamedTuple):
    """The results are $0, an i32, and $1, an i1. A mode is the second argument."""

    parameters: tuple[str, ...]
    constraints: str
    by_mode: tuple[str, ...]


_AS_ASM = {
    "llvm.nvvm.shfl.sync.i32": _AsAsm(
        ("i32",) * 5,
        "r,n,r,r,r",
        tuple(f"shfl.sync.{m}.b32 $0|$1, $4, $5, $6, $2;" for m in ("idx", "up", "down", "bfly")),
    ),
    "llvm.nvvm.vote.sync": _AsAsm(
        ("i32", "i32", "i1"),
        "r,n,b",
        (
            *(f"vote.sync.{m}.pred $1, $4, $2; mov.b32 $0, 0;" for m in ("all", "any", "uni")),
            "vote.sync.ballot.b32 $0, $4, $2; setp.ne.b32 $1, $0, 0;",
        ),
    ),
    "llvm.nvvm.match.all.sync.i32": _AsAsm(
        ("i32", "i32"), "r,r", ("match.all.sync.b32 $0|$1, $3, $2;",)
    ),
    "llvm.nvvm.match.all.sync.i64": _AsAsm(
        ("i32", "i64"), "r,l", ("match.all.sync.b64 $0|$1, $3, $2;",)
    ),
}


def replace_libnvvm_intrinsics(program: IrProgram) -> None:
    for call in program.calls():
        if call.callee in _AS_ASM:
            _replace(program, call, _AS_ASM[call.callee])


def _replace(program: IrProgram, call: IrInstruction, as_asm: _AsAsm) -> None:
    types = tuple(kind.text for kind in call.operand_types)
    if (call.type.text, types) != ("{ i32, i1 }", as_asm.parameters):
        result = call.type.text.replace("{ ", "{").replace(" }", "}")
        message = f"{call.callee} is called as {result} ({', '.join(types)})"
        cure = f"its type in libNVVM is {{i32, i1}} ({', '.join(as_asm.parameters)})"
        raise error(call, message, cure)
    mode = call.operands[1].integer if len(as_asm.by_mode) > 1 else 0
    if mode is None or mode not in range(len(as_asm.by_mode)):
        message = f"{call.callee} has the mode {call.operands[1].spelling}"
        raise error(call, message, f"pass a constant from 0 to {len(as_asm.by_mode) - 1}")
    text = as_asm.by_mode[mode]
    if needs := needs_of_instruction(text.partition(";")[0]):
        program.require(needs, str(call.callee), call)
    asm = InlineAsm(("sideeffect",), text, f"=r,=b,{as_asm.constraints}")
    call.rewrite_call(asm=asm, attributes=["convergent", *call.attributes])
