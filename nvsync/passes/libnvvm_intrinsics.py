"""Turns the warp intrinsics that only libNVVM has, and numba-cuda calls, into inline asm."""

from __future__ import annotations

from typing import NamedTuple

from nvsync.ops.records import needs_of_instruction
from nvsync.passes.outline import Call
from nvsync.passes.program import Program, error
from nvsync.upgrader import spans as parser
from nvsync.upgrader.lexer import integer


class _Form(NamedTuple):
    """The results are $0, an i32, and $1, an i1. A mode is the second argument."""

    parameters: tuple[str, ...]
    constraints: str
    by_mode: tuple[str, ...]


_FORMS = {
    "llvm.nvvm.shfl.sync.i32": _Form(
        ("i32",) * 5,
        "r,n,r,r,r",
        tuple(f"shfl.sync.{m}.b32 $0|$1, $4, $5, $6, $2;" for m in ("idx", "up", "down", "bfly")),
    ),
    "llvm.nvvm.vote.sync": _Form(
        ("i32", "i32", "i1"),
        "r,n,b",
        (
            *(f"vote.sync.{m}.pred $1, $4, $2; mov.b32 $0, 0;" for m in ("all", "any", "uni")),
            "vote.sync.ballot.b32 $0, $4, $2; setp.ne.b32 $1, $0, 0;",
        ),
    ),
    "llvm.nvvm.match.all.sync.i32": _Form(
        ("i32", "i32"), "r,r", ("match.all.sync.b32 $0|$1, $3, $2;",)
    ),
    "llvm.nvvm.match.all.sync.i64": _Form(
        ("i32", "i64"), "r,l", ("match.all.sync.b64 $0|$1, $3, $2;",)
    ),
}


def replace_libnvvm_intrinsics(program: Program) -> None:
    for call in program.calls():
        if call.callee in _FORMS:
            _replace(program, call, _FORMS[call.callee])


def _replace(program: Program, call: Call, form: _Form) -> None:
    module = call.function.module
    parsed = parser.parse_call(module.lexer, call.at)
    types = tuple(argument.type.text for argument in parsed.arguments)
    if ("".join(parsed.type.text.split()), types) != ("{i32,i1}", form.parameters):
        message = f"{call.callee} is called as {parsed.type.text} ({', '.join(types)})"
        cure = f"its type in libNVVM is {{i32, i1}} ({', '.join(form.parameters)})"
        raise error(module, call.at, message, cure)
    mode = integer(parsed.arguments[1].value.text) if len(form.by_mode) > 1 else 0
    if mode is None or mode >= len(form.by_mode):
        message = f"{call.callee} has the mode {parsed.arguments[1].value.text}"
        raise error(module, call.at, message, f"pass a constant from 0 to {len(form.by_mode) - 1}")
    text = form.by_mode[mode]
    if needs := needs_of_instruction(text.partition(";")[0]):
        program.require(needs, str(call.callee), module, call.at)
    asm = f' asm sideeffect "{text}", "=r,=b,{form.constraints}"'
    module.replace(parsed.callee.start, parsed.callee.end, asm)
    module.insert(parsed.parentheses.end, " convergent ")
