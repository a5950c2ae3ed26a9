"""Drops `noalias` where it would let LLVM carry a value across synchronization.

`noalias` promises that nothing else touches the memory during the call, but other threads do.
It is kept where it is both true and useful: on a kernel's pointer that is only read.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from nvsync.ir import IrFunction, IrInstruction, IrParameter
from nvsync.passes.effects import AWAITS_GRID, ORDERS
from nvsync.passes.flow import Flow, OperandUse
from nvsync.passes.inline_asm import read_statement
from nvsync.passes.program import IrProgram
from nvsync.passes.synchronization import UNSEEN, Synchronization

_SYNCHRONIZES = ORDERS | UNSEEN
_ALIAS_METADATA = ("noalias", "alias.scope", "tbaa")
_ONLY_READS = (
    *("llvm.dbg.", "llvm.assume", "llvm.masked.load.", "llvm.masked.gather.", "llvm.prefetch"),
    *("llvm.nvvm.ldg.", "llvm.nvvm.ldu.", "llvm.nvvm.prefetch", "llvm.nvvm.isspacep."),
    *("llvm.nvvm.cp.async.bulk.prefetch.", "llvm.nvvm.cp.async.bulk.tensor.prefetch."),
)
_WRITES_FIRST = ("llvm.memcpy.", "llvm.memmove.", "llvm.nvvm.cp.async.")
_CURE = "drop noalias (__restrict__) from a pointer to memory that other threads write"


def drop_noalias(program: IrProgram, flow: Flow, synchronization: Synchronization) -> None:
    if program.mentions(*_ALIAS_METADATA):
        _drop_from_parameters(program, flow, synchronization)
        _drop_from_calls(program, synchronization)


def drop_alias_metadata(instruction: IrInstruction) -> bool:
    """Drops what says that an instruction leaves some memory alone. True if it had any."""
    metadata = instruction.metadata
    kept = {name: node for name, node in metadata.items() if name not in _ALIAS_METADATA}
    if kept != metadata:
        instruction.set_metadata(kept)
    return kept != metadata


def _drop_from_parameters(program: IrProgram, flow: Flow, synchronization: Synchronization) -> None:
    dropped: dict[IrFunction, list[str]] = defaultdict(list)
    for parameter in _unsafe_parameters(program, flow, synchronization):
        parameter.attributes.remove("noalias")
        parameter.function.note_header_edit()
        dropped[parameter.function].append(f"%{parameter.name}")
    for function, names in dropped.items():
        if synchronization.effects[function] & ORDERS:
            program.warn(
                function,
                f"noalias on {', '.join(names)} lets LLVM carry a value across this function's"
                " synchronization, and the memory is not provably read-only: dropped here",
                _CURE,
            )


def _unsafe_parameters(
    program: IrProgram, flow: Flow, synchronization: Synchronization
) -> Iterator[IrParameter]:
    effects = synchronization.effects
    parameters = [p for f in program.definitions for p in f.parameters if _may_be_shared(p)]
    of_kernels = [p for p in parameters if p.function.is_kernel]
    at_risk = [
        parameter
        for parameter in of_kernels
        if effects[parameter.function] & _SYNCHRONIZES
        and {"readonly", "readnone"}.isdisjoint(parameter.attributes)
    ]
    written = flow.reaching(at_risk, lambda use: not _only_reads(use))
    # Whoever polls memory expects that somebody writes it.
    polls = program.mentions("load atomic ", "load volatile ")
    polled = flow.reaching(of_kernels, _is_poll) if polls else set()
    for parameter in parameters:
        function = parameter.function
        if function.is_kernel:
            if effects[function] & AWAITS_GRID or parameter in written or parameter in polled:
                yield parameter
        elif effects[function] & _SYNCHRONIZES:
            # A helper that only reads may still read what its caller's threads write.
            callers = synchronization.callers.get(function)
            if not callers or not all(_passes_alloca(call, parameter.index) for call in callers):
                yield parameter


def _may_be_shared(parameter: IrParameter) -> bool:
    is_private = any(each.startswith(("sret(", "byval(")) for each in parameter.attributes)
    return "noalias" in parameter.attributes and not is_private


def _passes_alloca(call: IrInstruction, index: int) -> bool:
    arguments = call.operands[index : index + 1]
    return any(isinstance(each, IrInstruction) and each.opcode == "alloca" for each in arguments)


def _is_poll(use: OperandUse) -> bool:
    return use.instruction.opcode == "load" and bool(use.instruction.flags)


def _only_reads(use: OperandUse) -> bool:
    user, operand = use
    if not user.is_call:
        return user.opcode in ("load", "icmp") and not _is_poll(use)
    if user.asm:
        return operand in read_statement(user.asm).only_read
    callee = user.callee or ""
    return callee.startswith(_ONLY_READS) or (callee.startswith(_WRITES_FIRST) and operand > 0)


def _drop_from_calls(program: IrProgram, synchronization: Synchronization) -> None:
    first: dict[IrFunction, IrInstruction] = {}
    for call, effects in synchronization.calls:
        if not effects & ORDERS:
            continue
        if " noalias " in call.text:
            kept = [[a for a in each if a != "noalias"] for each in call.argument_attributes]
            call.rewrite_call(argument_attributes=kept)
        # Inlining a function with a `noalias` parameter leaves this metadata behind.
        if drop_alias_metadata(call):
            first.setdefault(call.function, call)
    for call in first.values():
        message = "alias metadata on this synchronization lets LLVM carry a value across it"
        program.warn(call, f"{message}: dropped in this function", _CURE)
