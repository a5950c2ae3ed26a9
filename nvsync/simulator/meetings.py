"""Instructions at which the threads of a warp wait for each other."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TypeAlias

import numpy as np

from nvsync.ptx.flow import STOP, Op, closure
from nvsync.simulator.events import Note
from nvsync.simulator.lanes import FULL_WARP, WARP, Array, units, whole
from nvsync.simulator.problems import Fault, Party, Problem, merged
from nvsync.simulator.state import Cta, Obstacle, Strand

# Carries the instruction out for strands that make up whole groups, and moves each strand on.
Act: TypeAlias = Callable[[list[Strand], Sequence[int]], None]

_WAITING = "waiting for the rest of the warp"
_SAME_BRANCH = "move it out of the branch, or make the condition the same in the whole warp"
_TRUE_MASK = "name in the mask exactly the lanes that get here, or move it out of the branch"


@dataclass(eq=False)
class Meeting(Obstacle):
    """Threads that wait for the rest of their groups."""

    act: Act
    aligned: bool
    strands: list[Strand] = field(default_factory=list)
    arrived: dict[int, int] = field(default_factory=dict)  # of each group

    def settle(self, cta: Cta) -> None:
        groups = [group for group, bits in self.arrived.items() if bits == group & cta.alive]
        if not groups:
            return
        bits = sum(map(self.arrived.pop, groups))
        parts: dict[object, Strand] = {}
        for strand in [each for each in self.strands if each.lanes.bits & bits]:
            part = strand.split(bits)
            if part is strand:
                self.strands.remove(strand)
                del cta.waiting[strand]
            if parts.setdefault(part.path, part) is not part:
                parts[part.path].absorb(part)
        strands = list(parts.values())
        try:
            if self.aligned:
                _require_one_lap(strands[0], groups)
            _carry_out(self.act, self.aligned, strands, groups)
        except Fault as fault:
            strands[0].fail(fault)

    def explain(self, waiting: list[Strand]) -> Problem:
        cta = waiting[0].cta
        absent = 0
        for group, bits in self.arrived.items():
            absent |= group & cta.alive & ~bits
        parties = [strand.party(_WAITING) for strand in waiting]
        others = [
            strand.party(_WAITING)
            for strand, obstacle in cta.waiting.items()
            if strand.lanes.bits & absent and isinstance(obstacle, Meeting)
        ]
        unit = "warpgroup" if any(x.bit_count() > WARP for x in self.arrived) else "warp"
        if not others:
            message = f"threads wait for the rest of their {unit}"
            return Problem("deadlock", message, None, parties, doubt=2)
        return _divergent(waiting[0].op, self.aligned, merged(parties + others), unit)


def meet_aligned(strand: Strand, act: Act, span: int = WARP) -> Op:
    """All threads of each warp, or warpgroup, must reach this very instruction.

    It is too late to fork in `act`, so first read all operands that clusters must agree on.
    """
    bits = strand.lanes.bits
    return _meet(strand, strand.path, {unit: unit & bits for unit in units(bits, span)}, act, True)


def meet_masked(strand: Strand, kind: str, masks: Array | None, act: Act) -> Op:
    """The lanes that each mask names must reach an instruction of this `kind`, with that mask.

    The first `act` of a kind serves all its instructions, so it reads operands from the strands.
    """
    lanes = strand.lanes
    groups = {}
    for part, (mask,) in [(lanes, (FULL_WARP,))] if masks is None else lanes.by_value(masks):
        for warp in units(part.bits):
            group = mask * (warp // FULL_WARP)
            if outside := part.bits & warp & ~group:
                message = (
                    f"threads execute {kind} with the mask {mask:#010x}, which leaves them out"
                )
                raise Fault("wrong-mask", message, _TRUE_MASK, bits=outside)
            groups[group] = part.bits & warp
    # Before sm_70, lanes meet only at one and the same instruction.
    return _meet(
        strand, kind if strand.cta.program.image.sm >= 70 else strand.path, groups, act, False
    )


def count_lap(strand: Strand) -> None:
    cta, lanes = strand.cta, strand.lanes
    if lanes.bits != cta.alive and whole(lanes.bits) & cta.alive != lanes.bits:
        cta.split_laps[strand.op] = cta.split_laps.get(strand.op, 0) + lanes.mask.astype(np.int64)


def _require_one_lap(strand: Strand, groups: Sequence[int]) -> None:
    blocks = {op.block for op in strand.path}
    for latch, laps in strand.cta.split_laps.items():
        for group in () if blocks.isdisjoint(latch.block.loop) else groups:
            if len(strand.lanes.only(group).by_value(laps)) > 1:
                message = (
                    f"lanes reach {strand.op.instruction.mnemonic} on different laps of a loop"
                )
                raise Fault("divergent", message, _SAME_BRANCH, bits=group)


def _meet(strand: Strand, key: object, groups: dict[int, int], act: Act, aligned: bool) -> Op:
    cta = strand.cta
    if all(bits == group & cta.alive for group, bits in groups.items()):
        _carry_out(act, aligned, [strand], list(groups))
        return STOP
    meeting = cta.obstacles.setdefault(key, Meeting(act, aligned))
    assert isinstance(meeting, Meeting)
    meeting.strands.append(strand)
    for group, bits in groups.items():
        meeting.arrived[group] = meeting.arrived.get(group, 0) | bits
    strand.wait(meeting)
    meeting.settle(cta)
    return STOP


def _carry_out(act: Act, aligned: bool, strands: list[Strand], groups: Sequence[int]) -> None:
    cta = strands[0].cta
    exited = sum(groups) & cta.threads & ~cta.alive
    # An unaligned barrier is made for warps that have split.
    if exited and (aligned or strands[0].op.instruction.opcode != "barrier"):
        present = sum(group for group in groups if group & exited)
        strand = next(strand for strand in strands if strand.lanes.bits & present)
        cta.world.emit(Note(_missed(strand, present, exited, aligned)))
    if cta.parted:
        cta.parted &= ~sum(x for x in groups if x & cta.alive == whole(x) & cta.alive)
    act(strands, [group & cta.alive for group in groups])


def _missed(strand: Strand, present: int, exited: int, aligned: bool) -> Problem:
    """Lanes that exit instead are tolerated. Lanes that jump over it and work on are not."""
    cta, here = strand.cta, strand.party("getting here", present)
    exits = [(actor, wrote) for actor, wrote in cta.exits if actor.lanes.bits & exited]
    for actor, wrote in exits:
        if wrote and _leads_to(strand.path, wrote):
            skipping = actor._replace(op=wrote[-1], calls=wrote[:-1])
            parties = [here, cta.party(skipping, "skipping it and going on", exited)]
            return _divergent(strand.op, aligned, parties)
    return Problem(
        "exit-splits-warp",
        f"part of a warp exits instead of reaching {strand.op.instruction.mnemonic}",
        "that works from sm_70 on, but a guard around the work is safer than the return",
        merged([here, *(cta.party(actor, "exiting", exited) for actor, _ in exits)]),
    )


@lru_cache(maxsize=16)
def _leads_to(path: tuple[Op, ...], other: tuple[Op, ...]) -> bool:
    start, goal = next(
        ((a, b) for a, b in zip(path, other, strict=False) if a is not b), (path[0], other[0])
    )
    return goal in closure([start], lambda op: op.successors)


def _divergent(op: Op, aligned: bool, parties: list[Party], unit: str = "warp") -> Problem:
    name = op.instruction.mnemonic
    if aligned:
        return Problem(
            "divergent",
            f"only part of a {unit} reaches {name}, which is aligned",
            _SAME_BRANCH.replace("warp", unit),
            parties,
        )
    if op.instruction.opcode == "barrier":
        return Problem("deadlock", f"part of a warp never reaches {name}", _SAME_BRANCH, parties)
    return Problem(
        "wrong-mask",
        f"the mask of {name} names lanes that do not execute it with that mask",
        _TRUE_MASK,
        parties,
    )
