"""Where an instruction stands in its source, through inlined calls and real ones."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TypeAlias

from nvsync.errors import Location
from nvsync.ptx.flow import LIBRARY_FOLDERS, Op
from nvsync.ptx.model import Instruction
from nvsync.reports.parts import LaunchLabel, Site
from nvsync.reports.sources import Sources, quotable
from nvsync.simulator.problems import Party, group

Stack: TypeAlias = tuple[Location, ...]  # innermost first

HOST = Location("<host>")


def inlined_stack(instruction: Instruction) -> Stack:
    frames, source = [], instruction.source
    while source:
        if source.line:
            frames.append(Location(source.file, source.line, source.column or None))
        source = source.inlined_at
    return tuple(frames)


def stack_of(party: Party) -> Stack:
    """Lines of PTX stand in where there are no others. The host's own work has no instruction."""
    ops = [party.op, *reversed(party.calls)] if party.op else []
    return tuple(
        frame
        for op in ops
        for frame in inlined_stack(op.instruction)
        or [Location(op.routine.file, op.instruction.line)]
    )


def place_of(stack: Stack) -> Stack:
    """The frames that tell one site from another: those up to the user's first line, or all."""
    own = _own_frame(stack)
    return stack if own is None else stack[: own + 1]


def site_of(party: Party, sources: Sources, launches: Mapping[int, LaunchLabel]) -> Site:
    launch = launches.get(party.launch)
    if not party.op:
        location = (launch and launch.location) or HOST
        return Site(location, party.role, source=sources.quote(location), launch=launch)
    op = party.op
    site = site_at(op.instruction, op.routine.file, stack_of(party), party.role, sources)
    return replace(site, threads=group(party.threads), launch=launch)


def site_at(instruction: Instruction, file: str, stack: Stack, role: str, sources: Sources) -> Site:
    """It is shown at the innermost line outside a library, or else at the innermost of all."""
    stack = tuple(map(sources.named, stack))
    location = stack[_own_frame(stack) or 0]
    line = sources.line(Location(file, instruction.line))
    # A line of inline asm may hold several statements.
    statements = [each for each in line.split(";") if instruction.mnemonic in each]
    text = quotable(f"{' '.join(statements[0].split())};" if statements else line)
    return Site(location, role, text, instruction.line, sources.quote(location), stack=stack)


def untried_pairs(
    pairs: Iterable[tuple[Op, Op]], sources: Sources
) -> tuple[tuple[Site, Site], ...]:
    """One for each pair of lines."""
    found: dict[object, tuple[Site, Site]] = {}
    for pair in sorted(pairs, key=lambda pair: [op.instruction.line for op in pair]):
        first, second = (site_of(Party(op, "", {}), sources, {}) for op in pair)
        found.setdefault(frozenset((first.location, second.location)), (first, second))
    return tuple(found.values())


def _own_frame(stack: Stack) -> int | None:
    for at, frame in enumerate(stack):
        if not any(folder in frame.file for folder in LIBRARY_FOLDERS):
            return at
    return None
