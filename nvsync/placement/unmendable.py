"""The hazards that no barrier can mend, and whether each is certain."""

from __future__ import annotations

from itertools import chain
from typing import NamedTuple

from nvsync.ir import IrInstruction
from nvsync.placement.hazards import Hazard, Hazards
from nvsync.placement.kernels import KernelAnalysis


class Unmendable(NamedTuple):
    hazard: Hazard
    between_branches: bool
    threads: tuple[str, str] | None  # two that surely meet; None if it is not certain


def find_unmendable(hazards: Hazards) -> list[Unmendable]:
    """One for each pair of instructions. A pair that a wait may order goes to `hazards.guarded`."""
    handovers = hazards.handovers
    found: dict[frozenset[IrInstruction], Unmendable] = {}
    for hazard, between_branches in chain(
        ((each, False) for each in hazards.despite_barriers()),
        ((each, True) for each in hazards.between_branches()),
    ):
        first, second, way, _ = hazard
        wait = handovers.possible_wait(first, second, way.loop is not None)
        if between_branches:
            wait = wait or handovers.possible_wait(second, first, False)
        key = frozenset((first.instruction, second.instruction))
        if wait:
            hazards.guarded.append((first, second, wait))
        elif key not in found or not found[key].threads:
            threads = _certain_threads(hazards.kernel, hazard)
            if threads or key not in found:
                found[key] = Unmendable(hazard, between_branches, threads)
    return list(found.values())


def _certain_threads(kernel: KernelAnalysis, hazard: Hazard) -> tuple[str, str] | None:
    if not kernel.spread(hazard.second.node) or kernel.has_own_ordering:
        return None
    if not (overlap := kernel.conflicts.certain(*hazard)):
        return None
    one, other = map(kernel.threads.name, overlap.threads)
    return one, other
