"""A plan in words."""

from __future__ import annotations

from nvsync.errors import Location, NvsyncWarning, PlacementError
from nvsync.ir import IrFunction
from nvsync.placement.hazards import Hazard
from nvsync.placement.plan import BarrierPlan, memory_of
from nvsync.placement.steps import (
    INITIALISES,
    INVALIDATES,
    OPAQUE,
    READ,
    USES_MBARRIER,
    WRITE,
    AccessStep,
)
from nvsync.placement.unmendable import Unmendable

_NOUNS = (READ, WRITE, OPAQUE, INITIALISES, INVALIDATES, USES_MBARRIER)


def _at(access: AccessStep) -> str:
    place = access.instruction.location
    noun = access.kind if access.kind in _NOUNS else "atomic"
    return f"the {noun} at {Location(place.file, place.line)}"


def _when(hazard: Hazard) -> str:
    around_both = set(hazard.first.node.loops()) & set(hazard.second.node.loops())
    return " in a later turn of the loop" if hazard.way.loop in around_both else ""


def reason(hazard: Hazard) -> str:
    first, second = hazard.first, hazard.second
    memory = memory_of(first, second).name
    return f"separates {_at(first)} from {_at(second)}{_when(hazard)}, in {memory}"


def _diagnostic(unmendable: Unmendable) -> PlacementError | NvsyncWarning:
    hazard, between_branches, threads = unmendable
    first, second = hazard.first, hazard.second
    memory, later = memory_of(first, second).name, _at(second) + _when(hazard)
    if between_branches:
        why = "they are in different arms of a branch that splits the threads"
        cure = "put one of them after the branch, under a condition of its own"
    elif first.instruction is second.instruction and not hazard.way.loop:
        why, cure = "they are one statement", "split it, so that a barrier can stand between"
    else:
        why = "no barrier can stand between them, since only some threads would arrive"
        cure = "close the branch or loop between the two, and open another with the same condition"
    location = second.instruction.location
    if threads:
        one, other = threads
        message = f"{_at(first)} by thread {one} conflicts with {later} by thread {other}"
        error = PlacementError(f"{message} in {memory}: {why}", location=location, cure=cure)
        error.other = first.instruction.location
        return error
    message = f"{_at(first)} may conflict with {later} in {memory}: {why}"
    return NvsyncWarning(message, location=location, cure=f"if they do, {cure}")


def diagnostics(plan: BarrierPlan) -> tuple[list[PlacementError], list[NvsyncWarning]]:
    found = list({str(each): each for each in map(_diagnostic, plan.unmendable)}.values())
    errors = [each for each in found if isinstance(each, PlacementError)]
    return errors, [each for each in found if isinstance(each, NvsyncWarning)]


def no_kernel(function: IrFunction) -> NvsyncWarning:
    return NvsyncWarning(
        "the module has no kernel, so no barrier was placed",
        location=function.location,
        cure="write `define ptx_kernel void`: only a kernel shows which threads call a function",
    )


def left_alone(memory: str, guard: str) -> str:
    return f"{memory} is left alone where {guard} guard it"
