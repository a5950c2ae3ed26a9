"""A barrier among all threads of a grid, whole or split into `arrive` and `wait`.

Its state is a buffer of STATE_BYTES in global memory that the host zeroes once. It then serves any
number of rounds and launches, of any shapes, one launch at a time. All threads of all CTAs make
each call together, so all CTAs must be resident: `nvsync.launch` refuses a grid that cannot be.
"""

from __future__ import annotations

from dataclasses import dataclass

from llvmlite import ir

from nvsync.ops import atomic, barrier, memory, sreg
from nvsync.ops.builder import builder
from nvsync.ops.inline_asm import call_asm
from nvsync.ops.operands import I32, wrong_type
from nvsync.protocols.named import leads
from nvsync.protocols.scopes import variable
from nvsync.protocols.words import await_word, global_word

__all__ = ["STATE_BYTES", "Barrier", "arrive", "create", "sync", "wait"]

STATE_BYTES = 4096
CO_RESIDENT = "// nvsync: co-resident"
# The arrivals of one round add up to this, and no GPU holds as many CTAs.
_ROUND = 1 << 20


@dataclass(frozen=True)
class Barrier:
    """What `create` returns: a name, and two pointers that may be passed to other functions."""

    label: str
    state: ir.Value
    local: ir.Value  # the thread's own i32: the counter at the end of the round last arrived in


@builder
def create(b: ir.IRBuilder, state: ir.Value, *, label: str = "the grid barrier") -> Barrier:
    """Reads where the last launch left off. All threads call it, before their first arrival."""
    counter = global_word(b, state, "state")
    call_asm(b, CO_RESIDENT, [], memory=False, convergent=False)
    count = memory.ld(b, counter, sem="relaxed")
    return Barrier(label, counter, variable(b, b.and_(count, I32(-_ROUND)), "goal"))


@builder
def arrive(b: ir.IRBuilder, grid: Barrier) -> None:
    """Releases what the CTA has done so far, and goes on. `wait` must come before the next."""
    _check(grid)
    b.store(b.add(b.load(grid.local, typ=I32), I32(_ROUND)), grid.local)
    first = b.icmp_unsigned("==", sreg.cta_index(b), I32(0))
    share = b.select(first, b.sub(I32(_ROUND + 1), sreg.cta_count(b)), I32(1))
    barrier.sync(b)
    atomic.red(b, "add", grid.state, share, sem="release", pred=leads(b, None))


@builder
def wait(b: ir.IRBuilder, grid: Barrier) -> None:
    """Waits until every CTA has arrived, and acquires what they did before."""
    _check(grid)
    test = "{ .reg .b32 lead; sub.s32 lead, seen, $1; setp.ge.s32 done, lead, 0; }"
    goal = b.load(grid.local, typ=I32)
    kind = "every CTA to bring it to"
    await_word(b, grid.state, test, goal, kind=kind, label=grid.label, pred=leads(b, None))
    barrier.sync(b)


@builder
def sync(b: ir.IRBuilder, grid: Barrier) -> None:
    """`arrive`, then `wait`: `grid.sync()` of cooperative groups."""
    arrive(b, grid)
    wait(b, grid)


def _check(grid: Barrier) -> None:
    if not isinstance(grid, Barrier):
        raise wrong_type("grid", "what grid.create returned", grid)
