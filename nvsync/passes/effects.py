"""What the optimiser must be told about an instruction, read from its PTX or intrinsic name."""

from __future__ import annotations

import re
from collections.abc import Collection
from functools import lru_cache

from nvsync.ops.records import INTRINSIC_PREFIX

# Plain bits, because `enum.Flag` costs a microsecond an operation.
COLLECTIVE = 1  # threads execute it together, so it must not be copied into branches
ORDERS = 2  # no memory access may cross it
VOLATILE = 4  # it must not be merged, hoisted or dropped
ACCESSES = 8  # it reads or writes memory that can change
AWAITS_GRID = 16  # after it, memory holds what another kernel wrote
HIDDEN = 32  # LLVM does not know its effect on memory, and may have called its function pure

# An instruction that adds nothing to the PTX, and that LLVM moves no memory access across.
CLOBBER = 'call void asm sideeffect "", "~{memory}"()'

# The atomics that ptxas compiles to a load and a store if the address is in another CTA.
LOSSY_IF_REMOTE = re.compile(r"\.(?:and|or|xor|min|max)\..*64\b|\.add\..*f16x2\b")

_BARRIERS = frozenset(["bar", "barrier", "barrier0"])
_WARP = frozenset(["shfl", "vote", "match", "redux", "elect", "activemask", "setmaxnreg"])
_ACCESSES = frozenset(
    ["ld", "st", "ldmatrix", "stmatrix", "multimem", "tensormap", "sust", "sured"]
)
_CONSTANT = frozenset(["nc", "const", "param"])
_STRONG = frozenset(["relaxed", "volatile", "mmio", "async", "red"])
_ORDERED = frozenset(["acquire", "release", "acq_rel"])
_WAITS = frozenset(["wait", "wait_all", "wait_group", "wait::ld", "wait::st", "fence"])
_UNORDERED_MBARRIER = frozenset(["relaxed", "expect_tx", "complete_tx", "expect", "complete"])


def effects_of(opcode: str, qualifiers: Collection[str]) -> int:
    collective = COLLECTIVE if "sync" in qualifiers or "aligned" in qualifiers else 0
    if opcode in _BARRIERS:
        return COLLECTIVE | VOLATILE | (0 if "relaxed" in qualifiers else ORDERS)
    if opcode in _WARP:
        return COLLECTIVE | VOLATILE
    if opcode in ("fence", "membar") or not _ORDERED.isdisjoint(qualifiers):
        return VOLATILE | ORDERS
    if opcode == "mbarrier":
        return _mbarrier_effects(qualifiers)
    if opcode == "griddepcontrol":
        return VOLATILE | (ORDERS | AWAITS_GRID if "wait" in qualifiers else 0)
    if opcode in ("cp", "wgmma", "tcgen05"):
        return collective | VOLATILE | (0 if _WAITS.isdisjoint(qualifiers) else ORDERS)
    if opcode in ("atom", "red", "nanosleep", "trap", "exit") or "try_cancel" in qualifiers:
        return VOLATILE
    if opcode in _ACCESSES and _CONSTANT.isdisjoint(qualifiers):
        return collective | (ACCESSES if _STRONG.isdisjoint(qualifiers) else VOLATILE)
    return collective


def _mbarrier_effects(qualifiers: Collection[str]) -> int:
    if "pending_count" in qualifiers or "pending" in qualifiers:
        return 0
    arrives = "arrive" in qualifiers or "arrive_drop" in qualifiers
    if "relaxed" in qualifiers or not (arrives or _UNORDERED_MBARRIER.isdisjoint(qualifiers)):
        return VOLATILE
    return VOLATILE | (0 if "inval" in qualifiers else ORDERS)


@lru_cache(maxsize=4096)
def intrinsic_effects(name: str) -> int:
    if not name.startswith(INTRINSIC_PREFIX):
        return 0
    opcode, *qualifiers = name.removeprefix(INTRINSIC_PREFIX).split(".")
    is_relaxed_poll = opcode == "mbarrier" and "wait" in qualifiers and "relaxed" in qualifiers
    return effects_of(opcode, qualifiers) | (HIDDEN if is_relaxed_poll else 0)
