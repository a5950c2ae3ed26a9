"""Gives named barriers their ids when the module is printed, once every constant id is known."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from llvmlite import ir

from nvsync.errors import BuilderError, Location
from nvsync.llvmlite_internals import before_each_printing, forget_printed_form
from nvsync.ops.barrier import IDS
from nvsync.ops.inline_asm import LateConstant
from nvsync.ops.lines import user_location
from nvsync.ops.operands import I32, known_integer
from nvsync.ops.settings import settings_of
from nvsync.ptx.asm import integer, placeholder, read_asm
from nvsync.upgrader.quoting import unquote

_INTRINSIC = re.compile(r"llvm\.nvvm\.(?:bar\.sync|barrier(?:\.n|\.sync(?:\.cnt)?|\.cta\..*)?)")


class NamedId(LateConstant):
    """An i32 that prints as the first of `size` consecutive ids."""

    type = I32

    def __init__(self, label: str, size: int, location: Location, *, may_grow: bool) -> None:
        self.label, self.size, self.location = label, size, location
        self.may_grow = may_grow  # `size` is only the least that this use needs
        self.count: int | None = None  # of threads, once a call has given a constant one
        self.number = 0

    def get_reference(self) -> str:
        return str(self.number)

    def __str__(self) -> str:
        return f"{self.type} {self.number}"


@dataclass
class _Book:
    named: dict[str, dict[str, NamedId]] = field(default_factory=dict)  # by function, then label
    reserved: dict[str | None, set[int]] = field(default_factory=dict)  # None: in every function

    def reserved_in(self, function: ir.Function) -> set[int]:
        return self.reserved.get(None, set()) | self.reserved.get(function.name, set())


@dataclass
class _Uses:
    """What one function's own instructions use."""

    constants: set[int] = field(default_factory=set)
    named: list[tuple[NamedId, ir.Instruction]] = field(default_factory=list)
    callees: set[str] = field(default_factory=set)
    calls_pointer: bool = False


def reserve(module: ir.Module, function: str | None, ids: Iterable[int]) -> None:
    _book(module).reserved.setdefault(function, set()).update(ids)


def named_id(function: ir.Function, label: str, size: int, *, may_grow: bool) -> NamedId:
    """The function's id of this name. Ids that have run out already are refused now."""
    book = _book(function.module)
    own = book.named.setdefault(function.name, {})
    if label not in own:
        location = replace(user_location(), function=function.name)
        new = NamedId(label, size, location, may_grow=may_grow)
        _number([*own.values(), new], _scan(function).constants, book.reserved_in(function))
        own[label] = new
    if own[label].size != size and not (may_grow and own[label].may_grow):
        raise _two_sizes(own[label], size, None)
    return own[label]


def first_named(module: ir.Module) -> NamedId | None:
    book = settings_of(module).state.get(__name__, _Book())
    return next((each for own in book.named.values() for each in own.values()), None)


def constant_ids(module: ir.Module) -> set[int]:
    return {number for function in module.functions for number in _scan(function).constants}


def _book(module: ir.Module) -> _Book:
    state = settings_of(module).state
    if __name__ not in state:
        state[__name__] = _Book()
        before_each_printing(module, _number_all)
    book: _Book = state[__name__]
    return book


def _number_all(module: ir.Module) -> None:
    book = _book(module)
    uses = {function.name: _scan(function) for function in module.functions if function.blocks}
    kernels = settings_of(module).max_threads
    callers = defaultdict(set)
    for name, use in uses.items():
        use.callees = (uses.keys() - kernels) if use.calls_pointer else use.callees & uses.keys()
        for callee in use.callees:
            callers[callee].add(name)
    callees = {name: use.callees for name, use in uses.items()}

    # Kernels are numbered apart, unless they share a function that has a named barrier.
    waiting = _reach([name for name, use in uses.items() if use.named], callers)
    linked = {name: (callers[name] | callees[name]) & waiting for name in waiting}
    order = {name: position for position, name in enumerate(uses)}
    for start in uses:
        if start in waiting:
            family = _reach([start], linked)
            waiting -= family
            members = sorted(_reach(family, callees), key=order.__getitem__)
            named = [pair for name in members for pair in uses[name].named]
            _number(
                [named_id for named_id, _ in named],
                set().union(*(uses[name].constants for name in members)),
                set().union(*(book.reserved_in(module.globals[name]) for name in members)),
            )
            for _, instruction in named:
                forget_printed_form(instruction)  # an earlier print may have had another number


def _reach(starts: Iterable[str], edges: Mapping[str, set[str]]) -> set[str]:
    found = set(starts)
    pending = list(found)
    while pending:
        new = edges[pending.pop()] - found
        found |= new
        pending += new
    return found


def _number(named: list[NamedId], constants: set[int], reserved: set[int]) -> None:
    """Takes the lowest ids, since a CTA's highest id limits occupancy. Id 0 is the whole CTA's."""
    firsts: dict[str, NamedId] = {}
    for each in named:
        if (first := firsts.setdefault(each.label, each)).size != each.size:
            if not (first.may_grow and each.may_grow):
                raise _two_sizes(first, each.size, each.location)
            firsts[each.label] = each if each.size > first.size else first
    free = set(range(1, IDS[1] + 1)) - constants - reserved
    numbers = {}
    for each in sorted(firsts.values(), key=lambda each: -each.size):
        fits = [n for n in free if free.issuperset(range(n, n + each.size))]
        if not fits:
            raise _exhausted(each, firsts.values(), constants, reserved)
        numbers[each.label] = min(fits)
        free -= set(range(min(fits), min(fits) + each.size))
    for each in named:
        each.number = numbers[each.label]


def _two_sizes(first: NamedId, size: int, location: Location | None) -> BuilderError:
    return BuilderError(
        f"the barrier {first.label!r} has size {size} here, but {first.size} at {first.location}",
        location=location,
    )


def _exhausted(
    wanted: NamedId, named: Iterable[NamedId], constants: set[int], reserved: set[int]
) -> BuilderError:
    holders = ["0: the whole CTA"]
    for ids, holder in ((constants, "constants in the code"), (reserved, "reserved")):
        if ids - {0}:
            holders.append(f"{', '.join(map(str, sorted(ids - {0})))}: {holder}")
    for each in named:
        if each is not wanted:
            holders.append(f"{each.label!r}{f' x {each.size}' * (each.size > 1)} ({each.location})")
    what = "no barrier id is" if wanted.size == 1 else f"no {wanted.size} consecutive ids are"
    return BuilderError(
        f"{what} left for {wanted.label!r}. A CTA has 16, held by:\n    " + "\n    ".join(holders),
        location=wanted.location,
        cure="give one name to barriers that are never in use together, or use mbarriers",
    )


def _scan(function: ir.Function) -> _Uses:
    uses = _Uses()
    for block in function.blocks:
        for instruction in block.instructions:
            for operand in _operands(instruction):
                if isinstance(operand, NamedId):
                    uses.named.append((operand, instruction))
            if isinstance(instruction, ir.CallInstr):
                _scan_call(instruction, uses)
    return uses


def _operands(instruction: ir.Instruction) -> list[ir.Value]:
    if isinstance(instruction, ir.PhiInstr):
        return [value for value, _ in instruction.incomings]
    return [*instruction.operands]


def _scan_call(call: ir.CallInstr, uses: _Uses) -> None:
    callee = call.callee
    if isinstance(callee, ir.InlineAsm):
        uses.constants.update(_ids_in_asm(callee, call.args))
    elif not isinstance(callee, ir.Function):
        uses.calls_pointer = True
    elif call.args and _INTRINSIC.fullmatch(callee.name):
        uses.constants.update(_possible_constants(call.args[0]))
    else:
        uses.callees.add(callee.name)


def _ids_in_asm(asm: ir.InlineAsm, arguments: list[ir.Value]) -> Iterator[int]:
    results = asm.constraint.count("=") - asm.constraint.count("=*")
    for instruction in read_asm(unquote(f'"{asm.asm}"')).instructions:
        words = set(instruction.qualifiers)
        is_of_cta = instruction.opcode in ("bar", "barrier") and not words & {"warp", "cluster"}
        position = int("red" in words)  # a reduction's result comes first
        if not is_of_cta or position >= len(instruction.operands):
            continue
        operand = instruction.operands[position]
        if (number := integer(operand)) is not None:
            yield number
        elif (index := placeholder(operand)) is not None and 0 <= index - results < len(arguments):
            yield from _possible_constants(arguments[index - results])


def _possible_constants(value: ir.Value) -> Iterator[int]:
    """The constants that reach `value` through casts, selects and phi nodes."""
    pending, visited = [value], set()
    while pending:
        value = pending.pop()
        if (number := known_integer(value)) is not None:
            yield number
        elif id(value) not in visited:
            visited.add(id(value))
            if isinstance(value, ir.CastInstr | ir.PhiInstr):
                pending += _operands(value)
            elif isinstance(value, ir.SelectInstr):
                pending += value.operands[1:]
