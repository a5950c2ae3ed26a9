"""Drops `noalias` where it would let LLVM carry a value across synchronization.

`noalias` promises that nothing else touches the memory during the call, but other threads do.
It is kept where it is both true and useful: on a kernel's pointer that is only read.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from nvsync.passes.effects import AWAITS_GRID, ORDERS
from nvsync.passes.flow import Flow, Use, Value
from nvsync.passes.inline_asm import read_statement
from nvsync.passes.outline import Call, Function, word
from nvsync.passes.program import Program
from nvsync.passes.repair import UNSEEN, Synchronization

_SYNCHRONIZES = ORDERS | UNSEEN
_NOALIAS = word("noalias", r"(?![-\w$.])")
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


class _Parameter(NamedTuple):
    function: Function
    position: int
    name: str
    noalias: re.Match[str]
    is_read_only: bool

    @property
    def value(self) -> Value:
        return self.function, self.name


def drop_noalias(program: Program, flow: Flow, synchronization: Synchronization) -> None:
    if any("noalias" in module.code or module.has_alias_metadata for module in program.modules):
        _drop_from_parameters(program, flow, synchronization)
        _drop_from_calls(program, synchronization)


def _drop_from_parameters(program: Program, flow: Flow, synchronization: Synchronization) -> None:
    dropped: dict[Function, list[str]] = defaultdict(list)
    for parameter in _unsafe_parameters(program, flow, synchronization):
        parameter.function.module.replace(*parameter.noalias.span(), "")
        dropped[parameter.function].append(f"%{parameter.name}")
    for function, names in dropped.items():
        if synchronization.effects[function] & ORDERS:
            program.warn(
                function.module,
                function.start,
                f"noalias on {', '.join(names)} lets LLVM carry a value across this function's"
                " synchronization, and the memory is not provably read-only: dropped here",
                _CURE,
            )


def _unsafe_parameters(
    program: Program, flow: Flow, synchronization: Synchronization
) -> Iterator[_Parameter]:
    effects = synchronization.effects
    parameters = [p for function in program.definitions for p in _noalias_parameters(function)]
    of_kernels = [p for p in parameters if p.function.is_kernel]
    at_risk = [p for p in of_kernels if effects[p.function] & _SYNCHRONIZES and not p.is_read_only]
    written = flow.reaching((p.value for p in at_risk), lambda use: not _only_reads(use))
    # Whoever polls memory expects that somebody writes it.
    polls = any(_POLL.search(module.code) for module in program.modules)
    polled = flow.reaching((p.value for p in of_kernels), _is_poll) if polls else set()
    for parameter in parameters:
        function = parameter.function
        if function.is_kernel:
            value = parameter.value
            if effects[function] & AWAITS_GRID or value in written or value in polled:
                yield parameter
        elif effects[function] & _SYNCHRONIZES:
            # A helper that only reads may still read what its caller's threads write.
            callers = synchronization.callers.get(function)
            if not callers or not all(_passes_alloca(c, parameter.position) for c in callers):
                yield parameter


def _noalias_parameters(function: Function) -> Iterator[_Parameter]:
    code = function.module.code
    for position, (start, end) in enumerate(function.parameters):
        if (match := _NOALIAS.search(code, start, end)) and not _PRIVATE.search(code, start, end):
            is_read_only = bool(_READ_ONLY.search(code, start, end))
            name = function.parameter_names[position]
            yield _Parameter(function, position, name, match, is_read_only)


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


def _drop_from_calls(program: Program, synchronization: Synchronization) -> None:
    first: dict[Function, Call] = {}
    for call, effects in synchronization.calls:
        module = call.function.module
        if not effects & ORDERS:
            continue
        end = module.items(call.arguments)[1]
        for match in _NOALIAS.finditer(module.code, call.arguments, end):
            module.replace(*match.span(), "")
        # Inlining a function with a `noalias` parameter leaves this metadata behind.
        if call.function.drop_alias_metadata(call.at):
            first.setdefault(call.function, call)
    for function, call in first.items():
        message = "alias metadata on this synchronization lets LLVM carry a value across it"
        program.warn(function.module, call.at, f"{message}: dropped in this function", _CURE)
