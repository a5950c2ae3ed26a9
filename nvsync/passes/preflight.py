"""The pre-flight of calls: what the target lacks, and operands that cannot be right."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple

from nvsync.errors import TargetError
from nvsync.ir import InlineAsm, IrInstruction, IrModule, IrParameter
from nvsync.ir.tokens import NAME
from nvsync.ops.records import INTRINSIC_PREFIX, needs_of_intrinsic
from nvsync.passes.constants import Bound, bounds_of_intrinsic
from nvsync.passes.inline_asm import AsmSummary, Mistake, read_statement
from nvsync.passes.linking import check_callee
from nvsync.passes.program import IrProgram, error
from nvsync.target import Needs

_BARRIERS = frozenset(
    f"llvm.nvvm.barrier.cta.{operation}{aligned}"
    for operation in ("sync", "arrive", "red.and", "red.or", "red.popc")
    for aligned in ("", ".aligned")
)
_UNSYNCHRONIZED_VOTES = [f"llvm.nvvm.vote.{mode}" for mode in ("all", "any", "uni", "ballot")]
_OTHER_MACHINES = ("llvm.amdgcn.", "llvm.spv.", "llvm.x86.", "llvm.aarch64.")
_CONSTRAINT_BITS = {"b": 1, "c": 16, "h": 16, "r": 32, "f": 32}
_NARROW_SPACES = range(3, 8)  # their addresses fit 32 bits
# Code that asks for the architecture may hold operations for others, which are then removed.
_REFLECTION = ("__nvvm_reflect", "llvm.nvvm.reflect")
_LOCAL_NAME = re.compile(f"%{NAME}")
_MOST_REMEMBERED = 1024
_sound_calls: set[tuple[InlineAsm | None, str]] = set()  # asm and arguments that were found right


class _Intrinsic(NamedTuple):
    needs: Needs | None
    bounds: tuple[tuple[int, Bound], ...]
    signature: tuple[tuple[str, str], ...]  # of a barrier: each parameter's type and role
    lacks_sync: bool


def check_calls(program: IrProgram, module: IrModule) -> None:
    reflects = any(name in module.functions for name in _REFLECTION)
    for function in module.definitions:
        checked = set()  # A kernel repeats many of its calls to the letter.
        for call in function.calls:
            if call.text in checked:
                continue
            checked.add(call.text)
            if call.asm:
                _check_asm(program, call, read_statement(call.asm), reflects)
            elif call.callee and call.callee.startswith(INTRINSIC_PREFIX):
                _check_intrinsic(program, call, call.callee, reflects)
            elif call.callee and not call.callee.startswith("llvm."):
                check_callee(program, call, call.callee)
            elif call.callee and call.callee.startswith(_OTHER_MACHINES):
                message = f"{call.callee} is an intrinsic of another machine, not of NVIDIA GPUs"
                raise error(call, message, "use its llvm.nvvm counterpart, or a builder")


@lru_cache(maxsize=4096)
def _intrinsic(name: str) -> _Intrinsic:
    signature = []
    family, _, form = name.rpartition(".")
    if family in _BARRIERS and form in ("all", "count"):
        signature.append(("i32", "barrier id"))
        signature += [("i32", "thread count")] * (form == "count")
        signature += [("i1", "predicate")] * (".red." in family)
    is_old_shuffle = name.startswith("llvm.nvvm.shfl.") and ".shfl.sync" not in name
    lacks_sync = is_old_shuffle or name in _UNSYNCHRONIZED_VOTES
    return _Intrinsic(
        needs_of_intrinsic(name), bounds_of_intrinsic(name), tuple(signature), lacks_sync
    )


def _check_intrinsic(program: IrProgram, call: IrInstruction, name: str, reflects: bool) -> None:
    needs, bounds, _, lacks_sync = _intrinsic(name)
    if needs and (not reflects or needs.allows(program.target)):
        program.require(needs, name, call)
    if lacks_sync and program.target.sm >= 70 and not reflects:
        message = f"{name} needs a target below sm_70, target is {program.target}"
        cure = "use its .sync form, which takes the mask of the threads first, or nvsync.warp"
        raise error(call, message, cure, TargetError)
    if not bounds:
        return
    if mistake := barrier_mistake(name, [kind.text for kind in call.operand_types]):
        raise error(call, mistake.message, mistake.cure)
    _check_bounds(call, name, bounds)


def barrier_mistake(name: str, types: list[str]) -> Mistake | None:
    """What is wrong with a call of a CTA barrier whose arguments have these types."""
    if name in _BARRIERS:
        is_counted = len(types) > 1 + (".red." in name) or ".arrive" in name
        cure = f"the nearest that it has is {name}.{'count' if is_counted else 'all'}"
        return Mistake(f"LLVM has no intrinsic {name}", cure, "")
    signature = _intrinsic(name).signature
    if signature and types != [kind for kind, _ in signature]:
        wanted = " and ".join(f"an {kind} {role}" for kind, role in signature)
        message = f"{name} takes {wanted}, but is called with ({', '.join(types)})"
        cure = f"declare and call it with ({', '.join(kind for kind, _ in signature)})"
        return Mistake(message, f"{cure}; __syncthreads() is barrier 0", "")
    return None


def _check_asm(
    program: IrProgram, call: IrInstruction, statement: AsmSummary, reflects: bool
) -> None:
    if mistake := statement.mistake:
        raise error(call, mistake.message, mistake.cure, spot=mistake.spot)
    for name, needs in statement.needs:
        if not reflects or needs.allows(program.target):
            program.require(needs, name, call)
    for name in statement.lossy:
        message = f"ptxas compiles {name} to code that loses updates in another CTA's shared memory"
        program.warn(call, message, "use nvsync.atomic or atomicrmw, which avoid it")
    # Builders emit the same calls in every kernel, but for the names of their operands.
    unnamed = call.asm, _LOCAL_NAME.sub("%", call.text.rpartition('"(')[2].partition(", !")[0])
    if unnamed not in _sound_calls:
        warned = len(program.warnings)
        _check_arguments(program, call, statement)
        is_sound = len(program.warnings) == warned and {"i", "n"}.isdisjoint(statement.inputs)
        if is_sound and len(_sound_calls) < _MOST_REMEMBERED:
            _sound_calls.add(unnamed)


def _check_arguments(program: IrProgram, call: IrInstruction, statement: AsmSummary) -> None:
    _check_bounds(call, statement.name, statement.bounds)
    for index, code in enumerate(statement.inputs and statement.inputs[: len(call.operands)]):
        if code in ("i", "n"):
            _check_constant(call, index, code)
        elif code in _CONSTRAINT_BITS:
            _check_width(program, call, index, code)


def _check_bounds(call: IrInstruction, name: str, bounds: tuple[tuple[int, Bound], ...]) -> None:
    for index, bound in bounds:
        for argument in call.operands[index : index + 1]:
            if argument.integer is not None and argument.integer not in bound.values:
                raise error(call, *bound.complaint(name, argument.integer))


def _check_constant(call: IrInstruction, index: int, code: str) -> None:
    # Any other value may become a constant, by inlining or unrolling.
    if call.function.is_kernel and isinstance(call.operands[index], IrParameter):
        message = f"the asm constraint '{code}' takes a constant, but is given a run-time value"
        raise error(call, message, "pass a constant, or use the constraint 'r'")


def _check_width(program: IrProgram, call: IrInstruction, index: int, code: str) -> None:
    room, kind = _CONSTRAINT_BITS[code], call.operand_types[index]
    if kind.kind == "ptr" and kind.space not in _NARROW_SPACES:
        message = f"the asm constraint '{code}' cuts a 64-bit address down to {room} bits"
        raise error(call, message, "use 'l', or cast a shared address to addrspace(3)")
    is_cut = (kind.kind == "int" or kind.text == "double") and kind.bits > room
    if is_cut and call.operands[index].integer is None:
        message = f"the asm constraint '{code}' cuts an operand of type {kind} down to {room} bits"
        program.warn(call, message, "convert the operand, or use a wider constraint")
