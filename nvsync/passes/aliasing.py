"""Drops `noalias` where it would let LLVM carry a value across synchronization.

`noalias` promises that nothing else touches the memory during the call, but other threads do.
It is kept where it is both true and useful: on a kernel's pointer that is only read.
"""

from __future__ import annotations

import re

from nvsync.passes.effects import AWAITS_GRID, ORDERS
from nvsync.passes.flow import Flow, Use
from nvsync.passes.inline_asm import read_statement
from nvsync.passes.outline import Call, Function, word
from nvsync.passes.program import Program
from nvsync.passes.repair import UNSEEN, Synchronization

_NOALIAS = word("noalias", r"(?![-\w$.])")
_NOALIAS_SCOPES = re.compile(r",\s*!noalias\s+!(?:\d+|\{[^{}]*\})")
_PRIVATE = re.compile(r'(?<![\w%."])(?:sret|byval)\b')
_READ_ONLY = re.compile(r'(?<![\w%."])read(?:only|none)\b')
_POLL = word("load", r"\s+(?:atomic|volatile)\s")
_ONLY_READS = (
    *("llvm.dbg.", "llvm.assume", "llvm.masked.load.", "llvm.masked.gather.", "llvm.prefetch"),
    *("llvm.nvvm.ldg.", "llvm.nvvm.ldu.", "llvm.nvvm.prefetch", "llvm.nvvm.isspacep."),
    *("llvm.nvvm.cp.async.bulk.prefetch.", "llvm.nvvm.cp.async.bulk.tensor.prefetch."),
)
_WRITES_FIRST = ("llvm.memcpy.", "llvm.memmove.", "llvm.nvvm.cp.async.")
_CURE = "drop noalias (__restrict__) from a pointer to memory that other threads write"


def drop_noalias(program: Program, flow: Flow, synchronization: Synchronization) -> None:
    modules = {module for module in program.modules if "noalias" in module.code}
    if not modules:
        return
    polls = any(_POLL.search(module.code) for module in program.modules)
    for function, effects in synchronization.effects.items():
        is_at_risk = effects & (ORDERS | UNSEEN) or (polls and function.is_kernel)
        if is_at_risk and function.module in modules:
            _drop_from_parameters(program, flow, function, synchronization, polls)
    scoped: dict[Function, Call] = {}
    for call, effects in synchronization.calls:
        if effects & ORDERS and call.function.module in modules and _drop_from_call(call):
            scoped.setdefault(call.function, call)
    for function, call in scoped.items():
        message = "this synchronization is marked !noalias, so LLVM could carry a value across it"
        program.warn(function.module, call.at, f"{message}: dropped in this function", _CURE)


def _drop_from_parameters(
    program: Program, flow: Flow, function: Function, synchronization: Synchronization, polls: bool
) -> None:
    module, effects = function.module, synchronization.effects[function]
    callers = synchronization.callers.get(function, [])
    dropped = []
    for index, name in enumerate(function.parameter_names):
        start, end = function.parameters[index]
        match = _NOALIAS.search(module.code, start, end)
        if not match or _PRIVATE.search(module.code, start, end):
            continue
        uses = (use for _, use in flow.final_uses([(function, name)]))
        if not function.is_kernel:  # If it only reads, its caller's threads may still write.
            is_safe = bool(callers) and all(_passes_alloca(call, index) for call in callers)
        elif effects & AWAITS_GRID:
            is_safe = False
        elif effects & (ORDERS | UNSEEN) and not _READ_ONLY.search(module.code, start, end):
            is_safe = all(map(_only_reads, uses))
        else:  # Whoever polls memory expects that somebody writes it.
            is_safe = not (polls and any(map(_is_poll, uses)))
        if not is_safe:
            module.replace(*match.span(), "")
            dropped.append(f"%{name}")
    if dropped and effects & ORDERS:
        program.warn(
            module,
            function.start,
            f"noalias on {', '.join(dropped)} lets LLVM carry a value across this function's"
            " synchronization, and the memory is not provably read-only: dropped here",
            _CURE,
        )


def _passes_alloca(call: Call, index: int) -> bool:
    module = call.function.module
    arguments = module.items(call.arguments)[0][index : index + 1]
    return any(module.last_local(*item) in call.function.allocas for item in arguments)


def _is_poll(use: Use) -> bool:
    return bool(_POLL.match(use.function.module.code, use.instruction.at))


def _only_reads(use: Use) -> bool:
    if not use.call:
        return use.instruction.opcode in ("load", "icmp") and not _is_poll(use)
    if use.call.asm:
        return use.operand in read_statement(use.call.asm).only_read
    callee = use.call.callee or ""
    return callee.startswith(_ONLY_READS) or (callee.startswith(_WRITES_FIRST) and use.operand > 0)


def _drop_from_call(call: Call) -> bool:
    """Returns whether the call had the scopes that inlining a `noalias` function leaves."""
    module = call.function.module
    end = module.items(call.arguments)[1]
    for match in _NOALIAS.finditer(module.code, call.arguments, end):
        module.replace(*match.span(), "")
    if module.code.find("!noalias", call.function.start, call.function.end) < 0:
        return False
    instruction = call.function.instruction_at(call.at)
    scopes = instruction and _NOALIAS_SCOPES.search(module.code, end, instruction.end)
    if scopes:
        module.replace(*scopes.span(), "")
    return bool(scopes)
