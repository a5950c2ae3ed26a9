"""Tells the optimiser about synchronization that the IR hides from it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from nvsync.ir import IrFunction, IrInstruction
from nvsync.passes.effects import ACCESSES, CLOBBER, COLLECTIVE, HIDDEN, ORDERS, VOLATILE
from nvsync.passes.inline_asm import read_statement
from nvsync.passes.program import IrProgram
from nvsync.passes.synchronization import UNSEEN, Synchronization


def repair(program: IrProgram, synchronization: Synchronization) -> None:
    repaired: dict[tuple[IrFunction, str, str], list[IrInstruction]] = defaultdict(list)
    for call, effects in synchronization.calls:
        if faults := _repair_call(call, effects):
            name = f"the call to {call.callee}"
            if call.asm:
                name = f"the asm '{read_statement(call.asm).name}'"
            repaired[call.function, name, _listed(faults)].append(call)
    for (_, name, fault), calls in repaired.items():
        others = f", as in {len(calls) - 1} more such calls" if len(calls) > 1 else ""
        program.warn(
            calls[0],
            f"{name} {fault}, so LLVM could copy, move or drop it: repaired here{others}",
            "emit asm with nvsync.asm(), or give it sideeffect, ~{memory} and convergent",
        )
    for module in program.modules:
        for function in module.functions.values():
            _repair_function(program, function, synchronization)


def _repair_call(call: IrInstruction, effects: int) -> list[str]:
    """Returns what was wrong."""
    asm, attributes, lacks = call.asm, call.attributes, []
    # A call is as convergent as its callee, unless that is asm, a pointer or an alias.
    is_direct = call.callee in call.function.module.functions
    if not is_direct and effects & (COLLECTIVE | UNSEEN) and "convergent" not in attributes:
        lacks.append("convergent")
    if asm:
        statement = read_statement(asm)
        must_stay = effects & (VOLATILE if statement.clobbers_memory else VOLATILE | ACCESSES)
        if must_stay and "sideeffect" not in asm.flags:
            lacks.append("sideeffect")
            asm = asm._replace(flags=("sideeffect", *asm.flags))
        if effects & ORDERS and not statement.clobbers_memory:
            lacks.append("a memory clobber")
            asm = asm._replace(constraints=f"{asm.constraints},~{{memory}}".removeprefix(","))
    claims = _claims(attributes, effects)
    if lacks or claims:
        kept = [attribute for attribute in attributes if attribute not in claims]
        call.rewrite_call(asm=asm, attributes=kept + ["convergent"] * ("convergent" in lacks))
    if effects & HIDDEN and (call.callee or "").startswith("llvm."):
        call.insert_before(CLOBBER)  # LLVM believes that a relaxed poll only reads, and merges two.
    return ([f"lacks {_listed(lacks)}"] if lacks and asm else []) + _marked(claims)


def _repair_function(
    program: IrProgram, function: IrFunction, synchronization: Synchronization
) -> None:
    effects = synchronization.of_function(function)
    is_called = function in synchronization.callers
    if not effects or (function.is_kernel and not is_called):
        return
    attributes = function.attributes
    lacks = bool(effects & (COLLECTIVE | UNSEEN)) and "convergent" not in attributes
    claims = _claims(attributes, effects)
    if not lacks and not claims:
        return
    attributes[:] = [each for each in attributes if each not in claims] + ["convergent"] * lacks
    function.note_header_edit()
    faults = ["lacks convergent"] if lacks and effects & COLLECTIVE else []
    faults += _marked(claims)
    if faults and is_called:
        program.warn(
            function,
            f"the function synchronizes but {_listed(faults)}, so LLVM could copy or move a call"
            " to it: repaired here",
            "mark it and its callers convergent, and do not limit their memory effects",
        )


def _claims(attributes: Iterable[str], effects: int) -> list[str]:
    """The attributes that deny the effects."""
    return [
        attribute
        for attribute in (attributes if effects & (ORDERS | HIDDEN) else ())
        if attribute.startswith(("memory(", "nosync", "speculatable"))
        and attribute != "memory(readwrite)"
    ]


def _marked(claims: list[str]) -> list[str]:
    """LLVM prints `memory(...)` last, but it says the most."""
    return [f"is marked {claim}" for claim in claims[-1:]]


def _listed(items: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(items[:-1]), items[-1])))
