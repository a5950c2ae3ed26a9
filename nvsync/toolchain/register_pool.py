"""Finds a `setmaxnreg.inc` that a CTA's registers can never serve, so that it waits for ever.

The pool starts empty: all warpgroups together never hold more than they were launched with.
Each is followed through the branches that its thread index decides, and both ways through others.
"""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Callable, Iterator
from math import prod
from typing import NamedTuple

from nvsync.ir.cfg import closure
from nvsync.ptx.flow import flatten
from nvsync.ptx.model import (
    TYPE_BYTES,
    Function,
    Instruction,
    Integer,
    Module,
    Register,
    Special,
    Vector,
)
from nvsync.target import MAX_THREADS, WARPGROUP
from nvsync.toolchain.ptx_flow import successors

_REGISTER_FILE = 1 << 16
_MOST_REGISTERS = 256
_OPERATIONS: dict[str, Callable[..., int]] = {
    **dict.fromkeys(("mov", "cvt"), operator.pos),
    **dict.fromkeys(("lt", "lo"), operator.lt),
    **dict.fromkeys(("le", "ls"), operator.le),
    **dict.fromkeys(("gt", "hi"), operator.gt),
    **dict.fromkeys(("ge", "hs"), operator.ge),
    "eq": operator.eq,
    "ne": operator.ne,
    "min": min,
    "max": max,
    "not": operator.invert,
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "mad": lambda a, b, c: a * b + c,
    "shl": lambda a, b: a << min(b % (1 << 32), 64),
    "shr": lambda a, b: a >> b % (1 << 32),
    "div": lambda a, b: int(a / (b or 1)),
    "rem": lambda a, b: a - b * int(a / (b or 1)),
    "bfe": lambda a, start, length: a >> (start & 255) & (1 << (length & 255)) - 1,
    "selp": lambda a, b, chooses_a: a if chooses_a else b,
    "shfl": lambda own, *_: own,
}
_PLAIN = frozenset(["lo", "wide", "sync", "idx"])  # beside a type and a comparison


class Starved(NamedTuple):
    kernel: Function
    request: Instruction
    message: str


def starved_in(module: Module) -> Iterator[Starved]:
    """At most one for each kernel."""
    helpers = (function for function in module.functions.values() if not function.is_kernel)
    if not any(map(_has_request, helpers)):
        yield from filter(None, map(_always_starved, filter(_has_request, module.kernels.values())))


def _has_request(function: Function) -> bool:
    return any(each.opcode == "setmaxnreg" for each in function.instructions)


def _always_starved(kernel: Function) -> Starved | None:
    """That of the largest block, if one starves in every block where a warpgroup asks for more."""
    starved = None
    for block in _possible_blocks(kernel):
        reached = [_requests(kernel, block, first) for first in range(0, prod(block), WARPGROUP)]
        if any("inc" in request.qualifiers for requests in reached for request in requests):
            starved = _first_starved(kernel, reached)
            if not starved:
                return None
    return starved


def _possible_blocks(kernel: Function) -> list[tuple[int, int, int]]:
    """Only those of whole warpgroups."""
    if stated := kernel.reqntid or kernel.maxntid:
        return [] if prod(stated) % WARPGROUP or prod(stated) > MAX_THREADS else [stated]
    most = min(MAX_THREADS, _REGISTER_FILE // (kernel.maxnreg or _REGISTER_FILE))
    return [(threads, 1, 1) for threads in range(WARPGROUP, most + 1, WARPGROUP)]


def _first_starved(kernel: Function, reached: list[list[Instruction]]) -> Starved | None:
    """`reached` has the requests of each warpgroup. The others give up all that they may."""
    room = _REGISTER_FILE // (WARPGROUP * len(reached) * (kernel.minnctapersm or 1)) // 8 * 8
    launched = min(-(-kernel.maxnreg // 8) * 8 if kernel.maxnreg else room, _MOST_REGISTERS)
    least = [min(map(_count, requests), default=launched) for requests in reached]
    for group, requests in enumerate(reached):
        for request in requests:
            held = [*least[:group], _count(request), *least[group + 1 :]]
            if "inc" in request.qualifiers and sum(held) > launched * len(held):
                message = (
                    f"setmaxnreg.inc to {_count(request)} can never be served: the warpgroups"
                    f" would hold {' + '.join(map(str, held))} registers a thread, and are"
                    f" launched with {len(held)} x {launched}"
                )
                return Starved(kernel, request, message)
    return None


def _count(request: Instruction) -> int:
    return next((each.value for each in request.operands if isinstance(each, Integer)), 0)


def _requests(kernel: Function, block: tuple[int, int, int], thread: int) -> list[Instruction]:
    """Each `setmaxnreg` that a thread may reach. Its whole warpgroup must execute the same."""
    code, known = kernel.instructions, _known_values(kernel, block, thread)

    def executes(index: int) -> bool | None:
        guard = code[index].guard
        return bool(known[guard.name]) != guard.negated if guard and guard.name in known else None

    reached = closure([0], lambda index: successors(kernel, index, executes(index)))
    requests = (index for index in sorted(reached) if code[index].opcode == "setmaxnreg")
    return [code[index] for index in requests if executes(index) is not False]


def _known_values(kernel: Function, block: tuple[int, int, int], thread: int) -> dict[str, int]:
    """The registers that are written once, with a value that follows from the thread's index."""
    x, y, _ = block
    known = {"%tid.x": thread % x, "%tid.y": thread // x % y, "%tid.z": thread // (x * y)}
    known |= {f"%ntid.{axis}": size for axis, size in zip("xyz", block, strict=True)}
    written = Counter(r for each in kernel.instructions for r in flatten(each.operands[:1]))
    for instruction in kernel.instructions:
        if instruction.opcode == "setp" or instruction.opcode in _OPERATIONS:
            result = next(iter(flatten(instruction.operands[:1])), None)
            is_whole = not isinstance(next(iter(instruction.operands), None), Vector)
            if isinstance(result, Register) and is_whole and written[result] == 1:
                value = None if instruction.guard else _evaluate(instruction, known)
                if value is not None:
                    known[result.name] = value
    return known


def _evaluate(instruction: Instruction, known: dict[str, int]) -> int | None:
    name, qualifiers = instruction.opcode, list(instruction.qualifiers)
    name = qualifiers.pop(0) if name == "setp" and qualifiers else name
    types = [each for each in qualifiers if each not in _PLAIN]
    if not types or any(kind not in TYPE_BYTES or "f" in kind for kind in types):
        return None
    values = []
    for operand in instruction.operands[1:]:
        if isinstance(operand, Integer):
            values.append(_as_type(operand.value, types[-1]))
        elif isinstance(operand, Register | Special) and operand.name in known:
            values.append(_as_type(known[operand.name], types[-1]))
        else:
            return None
    if name == "shfl" and values[1:2] != [0]:  # Only lane 0 is this thread.
        return None
    try:
        value = int(_OPERATIONS[name](*values))
    except (KeyError, TypeError):  # The assembler names what is malformed.
        return None
    return value if "wide" in qualifiers else _as_type(value, types[0])


def _as_type(value: int, kind: str) -> int:
    modulus = 2 if kind == "pred" else 1 << 8 * TYPE_BYTES[kind]
    half = modulus // 2 if kind[0] == "s" else 0
    return (value + half) % modulus - half
