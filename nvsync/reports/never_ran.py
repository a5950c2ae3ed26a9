"""Lists the barriers, waits and accesses that no thread executed."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from nvsync.errors import Location
from nvsync.ptx.flow import Op
from nvsync.ptx.model import Function, Instruction, Module, Symbol
from nvsync.reports.parts import Site
from nvsync.reports.sites import inlined_stack, site_at
from nvsync.reports.sources import Sources

_ROLES = {
    opcode: role
    for role, opcodes in {
        "load": "ld ldu ldmatrix",
        "store": "st stmatrix",
        "atomic": "atom red multimem",
        "copy": "cp",
        "barrier": "bar barrier mbarrier",
        "fence": "fence membar",
        "tensor-core operation": "wgmma tcgen05",
    }.items()
    for opcode in opcodes.split()
}
_UNSHARED_SPACES = ("param", "local", "const")


def never_ran(
    modules: Sequence[Module], kernels: Iterable[Function], ran: Iterable[Op], sources: Sources
) -> tuple[Site, ...]:
    """One site for each line. An op has run if its guard let some thread through.

    The copies that unrolling makes of a statement count as one.
    """
    executed = {id(op.instruction) for op in ran}
    missed: dict[object, tuple[Instruction, str, str]] = {}
    covered = set()
    for function, file in reachable(modules, kernels):
        for instruction in function.instructions:
            if role := _role_of(instruction):
                source = instruction.source
                place = source if source and source.line else id(instruction)
                statement = file, place, instruction.mnemonic
                if id(instruction) in executed:
                    covered.add(statement)
                else:
                    missed.setdefault(statement, (instruction, file, role))
    lines: dict[tuple[str, int], Site] = {}
    for instruction, file, role in (each for key, each in missed.items() if key not in covered):
        stack = inlined_stack(instruction) or (Location(file, instruction.line),)
        site = site_at(instruction, file, stack, role, sources)
        line = site.location.file, site.location.line or 0
        known = lines.setdefault(line, site)
        if role not in known.role.split(", "):
            lines[line] = replace(known, role=f"{known.role}, {role}")
    return tuple(lines[line] for line in sorted(lines))


def _role_of(instruction: Instruction) -> str | None:
    """None for an instruction that no other thread can notice."""
    words = [word.partition("::")[0] for word in instruction.qualifiers]
    if any("wait" in word for word in words):
        return "wait"
    is_private = any(word in _UNSHARED_SPACES for word in words)
    return None if is_private else _ROLES.get(instruction.opcode)


def reachable(
    modules: Sequence[Module], kernels: Iterable[Function]
) -> Iterator[tuple[Function, str]]:
    """The kernels, and all that they name: functions, and tables of functions."""
    unvisited = [kernel.name for kernel in kernels]
    seen = set(unvisited)
    while unvisited:
        name = unvisited.pop()
        for module in modules:
            symbols: list[object] = []
            if function := module.functions.get(name):
                yield function, module.name
                operands = (x for each in function.instructions for x in each.operands)
                symbols = [getattr(operand, "base", operand) for operand in operands]
            elif variable := module.variables.get(name):
                symbols = [relocation.symbol for relocation in variable.relocations]
            names = {symbol.name for symbol in symbols if isinstance(symbol, Symbol)} - seen
            seen |= names
            unvisited += sorted(names)
