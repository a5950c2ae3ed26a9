"""An ordered semaphore: CTAs pass through a section one at a time, in the order of their turns.

`locks` points to i32 words in global memory that start at 0; each holds whose turn it is. All
threads of the CTA, or of `group`, make each call together. A turn sees the writes of all before it.
Between GPUs, every call gives `scope="sys"`.
"""

from __future__ import annotations

from contextlib import AbstractContextManager

from llvmlite import ir

from nvsync.ops import memory
from nvsync.ops.builder import builder
from nvsync.ops.operands import I32, Int, integer, known_integer
from nvsync.protocols import flags
from nvsync.protocols.common import WordScope, global_word
from nvsync.protocols.control_flow import closing
from nvsync.protocols.named import Group, leads, meet

__all__ = ["release", "take_turn", "wait"]


@builder
def wait(
    b: ir.IRBuilder,
    locks: ir.Value,
    index: Int,
    turn: Int,
    *,
    group: Group | None = None,
    scope: WordScope = "gpu",
    label: str = "semaphore",
) -> None:
    """Waits until `locks[index]` says that it is `turn`."""
    flags.wait_until_eq(b, locks, index, turn, group=group, scope=scope, label=label)


@builder
def release(
    b: ir.IRBuilder,
    locks: ir.Value,
    index: Int,
    next_turn: Int,
    *,
    group: Group | None = None,
    scope: WordScope = "gpu",
) -> None:
    """Ends the caller's turn, and lets `next_turn` in."""
    lock, value = global_word(b, locks, "locks", index), integer(b, next_turn, "next_turn")
    meet(b, group)
    memory.st(b, lock, value, sem="release", scope=scope, pred=leads(b, group))


@builder
def take_turn(
    b: ir.IRBuilder,
    locks: ir.Value,
    index: Int,
    turn: Int,
    turns: Int,
    *,
    group: Group | None = None,
    scope: WordScope = "gpu",
    label: str = "semaphore",
) -> AbstractContextManager[None]:
    """`wait`, the `with` body, then `release`. The last of `turns` leaves 0 for the next use."""
    turns = integer(b, turns, "turns", within=(1, 2**31 - 1))
    turn = integer(b, turn, "turn", within=(0, (known_integer(turns) or 2**31) - 1))
    wait(b, locks, index, turn, group=group, scope=scope, label=label)
    after = b.add(turn, I32(1))
    following = b.select(b.icmp_unsigned("==", after, turns), I32(0), after)
    return closing(b, None, lambda: release(b, locks, index, following, group=group, scope=scope))
