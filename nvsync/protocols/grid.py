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
from nvsync.ops.operands import I8, I32, printable, wrong_type
from nvsync.protocols.common import await_word, global_word, least
from nvsync.protocols.named import leads
from nvsync.protocols.scopes import variable
from nvsync.ptx.syntax import CO_RESIDENT

__all__ = ["STATE_BYTES", "Barrier", "arrive", "create", "sync", "wait"]

STATE_BYTES = 65536
# The arrivals of one round add up to this, and no GPU holds as many CTAs.
_ROUND = 1 << 20
# Polls delay the arrivals on their cache line. So a large grid keeps copies of the counter, far
# enough apart to fall into different slices of the L2 cache. A CTA adds to all, and polls one.
_CTAS_PER_COPY, _MOST_COPIES, _COPY_BYTES = 40, 16, 4224
# For the same reason `sync` idles while the arrivals travel.
_CTAS_PER_IDLE_TURN, _MOST_IDLE_TURNS = 27, 10


@dataclass(frozen=True)
class Barrier:
    """What `create` returns: a name, and two pointers that may be passed to other functions."""

    label: str
    state: ir.Value
    local: ir.Value  # an i32 of the thread's: the counter at the end of the round last arrived in


@builder
def create(b: ir.IRBuilder, state: ir.Value, *, label: str = "the grid barrier") -> Barrier:
    """Reads where the last launch left off. All threads call it, before their first arrival."""
    label, state = printable(label, "label"), global_word(b, state, "state")
    call_asm(b, CO_RESIDENT, [], memory=False, convergent=False)
    count = memory.ld(b, _polled(b, state), I32, sem="relaxed", pred=leads(b, None))
    return Barrier(label, state, variable(b, b.and_(count, I32(-_ROUND)), "goal"))


@builder
def arrive(b: ir.IRBuilder, grid: Barrier) -> None:
    """Releases what the CTA has done so far, and goes on. `wait` must come before the next."""
    b.store(b.add(_goal(b, grid), I32(_ROUND)), grid.local)
    first, thread = b.icmp_unsigned("==", sreg.cta_index(b), I32(0)), sreg.thread_index(b)
    share = b.select(first, b.sub(I32(_ROUND + 1), sreg.cta_count(b)), I32(1))
    has_a_copy = b.icmp_unsigned("<", thread, _copies(b))
    barrier.sync(b)
    atomic.red(b, "add", _counter(b, grid.state, thread), share, sem="release", pred=has_a_copy)


@builder
def wait(b: ir.IRBuilder, grid: Barrier) -> None:
    """Waits until every CTA has arrived, and acquires what they did before."""
    goal, counter = _goal(b, grid), _polled(b, grid.state)
    test = "{ .reg .b32 lead; sub.s32 lead, seen, $1; setp.ge.s32 done, lead, 0; }"
    kind = "all CTAs to arrive and bring its counter to"
    await_word(b, counter, test, goal, kind=kind, label=grid.label, pred=leads(b, None))
    barrier.sync(b)


@builder
def sync(b: ir.IRBuilder, grid: Barrier) -> None:
    """`arrive`, then `wait`: `grid.sync()` of cooperative groups."""
    arrive(b, grid)
    _idle(b, _one_for_every(b, _CTAS_PER_IDLE_TURN, I32(_MOST_IDLE_TURNS)), leads(b, None))
    wait(b, grid)


def _goal(b: ir.IRBuilder, grid: Barrier) -> ir.Value:
    if not isinstance(grid, Barrier):
        raise wrong_type("grid", "what grid.create returned", grid)
    return b.load(grid.local, typ=I32)


def _one_for_every(b: ir.IRBuilder, ctas: int, most: ir.Value) -> ir.Value:
    return least(b, b.udiv(b.add(sreg.cta_count(b), I32(ctas - 1)), I32(ctas)), most)


def _copies(b: ir.IRBuilder) -> ir.Value:
    return _one_for_every(b, _CTAS_PER_COPY, least(b, sreg.thread_count(b), I32(_MOST_COPIES)))


def _counter(b: ir.IRBuilder, state: ir.Value, copy: ir.Value) -> ir.Value:
    start = b.bitcast(state, I8.as_pointer(state.type.addrspace))
    return b.bitcast(b.gep(start, [b.mul(copy, I32(_COPY_BYTES))], source_etype=I8), state.type)


def _polled(b: ir.IRBuilder, state: ir.Value) -> ir.Value:
    return _counter(b, state, b.urem(sreg.cta_index(b), _copies(b)))


def _idle(b: ir.IRBuilder, turns: ir.Value, pred: ir.Value) -> None:
    """For thread 0. Its warp sync with itself only keeps the assembler from deleting the loop."""
    lines = [
        ".reg .pred more; .reg .b32 left; @!$1 bra skip; mov.u32 left, $0;",
        'idle: .pragma "nounroll"; bar.warp.sync 1;',
        "sub.u32 left, left, 1; setp.ne.u32 more, left, 0; @more bra idle;",
        "skip:",
    ]
    call_asm(b, "\n\t".join(lines), [turns, pred])
