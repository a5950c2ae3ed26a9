"""What the instructions have in common that a whole warp or warpgroup executes as one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal

from nvsync.ptx.flow import STOP, Op
from nvsync.simulator.events import Convergence
from nvsync.simulator.lanes import WARP, units
from nvsync.simulator.meetings import meet_aligned
from nvsync.simulator.operands import Execute, Reader
from nvsync.simulator.problems import Fault
from nvsync.simulator.state import Strand


def collective(
    run: Callable[[Strand], object], *deciding: Reader, span: int = WARP, joins_warps: bool = False
) -> Execute:
    """All `span` threads must come, but only lanes wait for each other unless it `joins_warps`.

    `run` returns STOP if it sees to the strand itself.
    """

    def act(strands: list[Strand], groups: Sequence[int]) -> None:
        (strand,) = strands
        if any(group.bit_count() < span for group in groups):
            message = f"fewer than {span} threads execute {strand.op.instruction.mnemonic}"
            raise Fault("divergent", message, f"launch a multiple of {span}, and let none exit")
        met = groups if joins_warps else units(strand.lanes.bits)
        kind: Literal["warp", "warpgroup"] = "warpgroup" if joins_warps else "warp"
        strand.cta.world.emit(Convergence(strand.actor(), met, kind))
        if run(strand) is not STOP:
            strand.resume()

    def meet(strand: Strand) -> Op:
        for read in deciding:
            read(strand)
        return meet_aligned(strand, act, span)

    return meet


def uniform(strand: Strand, group: int, read: Reader, what: str) -> int:
    (_, (value,)), *others = strand.lanes.only(group).by_value(read(strand))
    if others:
        message = f"the threads of {strand.op.instruction.mnemonic} must all give the same {what}"
        raise Fault("bad-operand", message, bits=group)
    return value
