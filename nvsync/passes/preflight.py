"""The pre-flight of calls: what the target lacks, and operands that cannot be right."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple

from nvsync.errors import TargetError
from nvsync.ops.records import INTRINSIC_PREFIX, needs_of_intrinsic
from nvsync.passes.constants import Bound, bounds_of_intrinsic
from nvsync.passes.inline_asm import Statement, read_statement
from nvsync.passes.linking import check_callee
from nvsync.passes.outline import Call, Outline, Range
from nvsync.passes.program import Program, error
from nvsync.target import Needs

_BARRIER = re.compile(
    r"llvm\.nvvm\.barrier\.cta\.(sync|arrive|red\.(?:and|or|popc))(?:\.aligned)?\.(all|count)"
)
_UNSYNCHRONIZED = re.compile(r"llvm\.nvvm\.(?:shfl\.(?!sync)|vote\.(?:all|any|uni|ballot)\Z)")
_OTHER_MACHINES = ("llvm.amdgcn.", "llvm.spv.", "llvm.x86.", "llvm.aarch64.")
_INTEGER = re.compile(r"i\d++\s(?:[^%]*\s)?(-?[0-9]{1,40})")
_TYPE = re.compile(
    r"(?:i(?P<bits>[0-9]{1,8})|(?P<double>double))\s(?!.*\*)"
    r"|(?:ptr\b|[^*]*\*)(?<!\(3\)\*)(?P<pointer>(?!\s*addrspace\([3-7]\)))",
    re.DOTALL,
)
_CONSTRAINT_BITS = {"b": 1, "c": 16, "h": 16, "r": 32, "f": 32}
_ANY_SCALAR = re.compile(r"(?:[^][(){}<>,=]++|\(\d\))++[,)]")
_PLAIN_ARGUMENTS = {
    **dict.fromkeys("in", re.compile(r" ?i\d++ -?\d++[,)]")),
    **dict.fromkeys("rf", re.compile(r" ?(?:i32|float) [^(,)*]++[,)]")),
    **dict.fromkeys("bch", re.compile(r" ?i1 [^(,)*]++[,)]")),
}
# Code that asks for the architecture may hold operations for others, which are then removed.
_REFLECTION = ("__nvvm_reflect", "llvm.nvvm.reflect")


class _Intrinsic(NamedTuple):
    needs: Needs | None
    bounds: tuple[tuple[int, Bound], ...]
    signature: tuple[tuple[str, str], ...]  # of a barrier: each parameter's type and role


def check_calls(program: Program, module: Outline) -> None:
    reflects = any(name in module.by_name for name in _REFLECTION)
    for function in module.definitions:
        for call in function.calls:
            if call.asm:
                _check_asm(program, call, read_statement(call.asm), reflects)
            elif call.callee and call.callee.startswith(INTRINSIC_PREFIX):
                _check_intrinsic(program, call, call.callee, reflects)
            elif call.callee and not call.callee.startswith("llvm."):
                check_callee(program, call, call.callee)
            elif call.callee and call.callee.startswith(_OTHER_MACHINES):
                message = f"{call.callee} is an intrinsic of another machine, not of NVIDIA GPUs"
                raise error(module, call.at, message, "use its llvm.nvvm counterpart, or a builder")


@lru_cache(maxsize=4096)
def _intrinsic(name: str) -> _Intrinsic:
    signature = []
    if barrier := _BARRIER.fullmatch(name):
        signature.append(("i32", "barrier id"))
        signature += [("i32", "thread count")] * (barrier[2] == "count")
        signature += [("i1", "predicate")] * barrier[1].startswith("red")
    return _Intrinsic(needs_of_intrinsic(name), bounds_of_intrinsic(name), tuple(signature))


def _check_intrinsic(program: Program, call: Call, name: str, reflects: bool) -> None:
    needs, bounds, signature = _intrinsic(name)
    module = call.function.module
    if needs and (not reflects or needs.allows(program.target)):
        program.require(needs, name, module, call.at)
    if program.target.sm >= 70 and not reflects and _UNSYNCHRONIZED.match(name):
        message = f"{name} needs a target below sm_70, target is {program.target}"
        cure = "use its .sync form, which takes the mask of the threads first, or nvsync.warp"
        raise error(module, call.at, message, cure, TargetError)
    if not bounds:
        return
    arguments = _arguments(call)
    if not signature and _BARRIER.fullmatch(f"{name}.all"):
        is_counted = len(arguments) > 1 + (".red." in name) or ".arrive" in name
        cure = f"the nearest that it has is {name}.{'count' if is_counted else 'all'}"
        raise error(module, call.at, f"LLVM has no intrinsic {name}", cure)
    types = [argument.split(None, 1)[0] for argument in arguments if argument]
    if signature and types != [kind for kind, _ in signature]:
        wanted = " and ".join(f"an {kind} {role}" for kind, role in signature)
        message = f"{name} takes {wanted}, but is called with ({', '.join(types)})"
        cure = f"declare and call it with ({', '.join(kind for kind, _ in signature)})"
        raise error(module, call.at, message, f"{cure}; __syncthreads() is barrier 0")
    _check_bounds(call, name, arguments, bounds)


def _check_asm(program: Program, call: Call, statement: Statement, reflects: bool) -> None:
    module = call.function.module
    if mistake := statement.mistake:
        spot = module.text.find(mistake.spot, call.at, call.arguments)
        raise error(module, max(spot, call.at), mistake.message, mistake.cure)
    for name, needs in statement.needs:
        if not reflects or needs.allows(program.target):
            program.require(needs, name, module, call.at)
    for name in statement.lossy:
        message = f"ptxas compiles {name} to code that loses updates in another CTA's shared memory"
        program.warn(module, call.at, message, "use nvsync.atomic or atomicrmw, which avoid it")
    if statement.bounds:
        _check_bounds(call, statement.name, _arguments(call), statement.bounds)
    if not _are_plain(module, call, statement.inputs):
        for code, span in zip(statement.inputs, module.items(call.arguments)[0], strict=False):
            _check_constraint(program, call, code, span)


def _are_plain(module: Outline, call: Call, constraints: tuple[str, ...]) -> bool:
    """A quick test that nearly all asm passes: each argument has just its constraint's type."""
    offset = call.arguments
    for code in constraints:
        match = _PLAIN_ARGUMENTS.get(code, _ANY_SCALAR).match(module.code, offset)
        if not match:
            return False
        offset = match.end()
    return True


def _arguments(call: Call) -> list[str]:
    module = call.function.module
    return [module.code[start:end].strip() for start, end in module.items(call.arguments)[0]]


def _check_bounds(
    call: Call, name: str, arguments: list[str], bounds: tuple[tuple[int, Bound], ...]
) -> None:
    for index, bound in bounds:
        constant = index < len(arguments) and _INTEGER.fullmatch(arguments[index])
        if constant and int(constant[1]) not in bound.values:
            raise error(call.function.module, call.at, *bound.complaint(name, int(constant[1])))


def _check_constraint(program: Program, call: Call, code: str, span: Range) -> None:
    module = call.function.module
    if code in ("i", "n"):
        # Any other value may become a constant, by inlining or unrolling.
        if call.function.is_kernel and module.last_local(*span) in call.function.parameter_names:
            message = f"the asm constraint '{code}' takes a constant, but is given a run-time value"
            raise error(module, call.at, message, "pass a constant, or use the constraint 'r'")
        return
    room, argument = _CONSTRAINT_BITS.get(code), module.code[slice(*span)].strip()
    kind = _TYPE.match(argument)
    if not room or not kind or int(kind["bits"] or 64) <= room:
        return
    what = "a 64-bit address" if kind.lastgroup == "pointer" else f"an operand of type {kind[0]}"
    message = f"the asm constraint '{code}' cuts {what.strip()} down to {room} bits"
    if kind.lastgroup == "pointer":
        raise error(module, call.at, message, "use 'l', or cast a shared address to addrspace(3)")
    if not _INTEGER.fullmatch(argument):
        program.warn(module, call.at, message, "convert the operand, or use a wider constraint")
