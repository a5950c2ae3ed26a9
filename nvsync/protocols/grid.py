"""A barrier among all threads of a grid, whole or split into `arrive` and `wait`.

Its state is a buffer of STATE_BYTES in global memory that the host zeroes once. It then serves any
number of rounds and launches, of any shapes, one launch at a time. All threads of all CTAs make
each call together, so all CTAs must be resident: `nvsync.launch` refuses a grid that cannot be.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from llvmlite import ir

from nvsync.ops import atomic, barrier, memory, sreg
from nvsync.ops.builder import builder
from nvsync.ops.inline_asm import call_asm
from nvsync.ops.operands import I8, I32, printable, wrong_type
from nvsync.protocols import tiles
from nvsync.protocols.common import await_word, global_word, least
from nvsync.protocols.control_flow import variable
from nvsync.ptx.syntax import CO_RESIDENT

__all__ = ["STATE_BYTES", "Barrier", "arrive", "create", "sync", "wait"]

STATE_BYTES = 65536
# The arrivals of one round add up to this, and no GPU holds as many CTAs.
_ROUND = 1 << 20
# From so many CTAs on, so many shares and copies: see `_Plan`. Measured on an H100 and an H200.
_COUNTERS = ((0, 1, 1), (200, 2, 2), (350, 4, 8), (700, 8, 4))
_MOST_LANES = 8
_FEWEST_IDLE_TURNS, _CTAS_PER_IDLE_TURN, _MOST_IDLE_TURNS = 4, 120, 24


@dataclass(frozen=True)
class Barrier:
    """What `create` returns: a name, and two pointers that may be passed to other functions."""

    label: str
    state: ir.Value
    local: ir.Value  # an i32 of the thread's: the counter at the end of the round last arrived in


class _Plan(NamedTuple):
    """Accesses to one slice of the L2 cache take turns, so a large grid uses several counters.

    A CTA adds to its own share in every copy, and polls every share in its own copy, with a lane
    for each. Polls delay arrivals, so `sync` also idles while those travel.
    """

    shares: ir.Value
    copies: ir.Value
    idle_turns: ir.Value


@builder
def create(b: ir.IRBuilder, state: ir.Value, *, label: str = "the grid barrier") -> Barrier:
    """Reads where the last launch left off. All threads call it, before their first arrival."""
    label, state = printable(label, "label"), global_word(b, state, "state")
    tiles.refuse_after_cancelling(
        b, "a grid barrier", "call grid.create before the loop, or pass launch_control=False"
    )
    call_asm(b, CO_RESIDENT, [], memory=False, convergent=False)
    plan = _plan(b)
    # Another share may have ended the first round already, but the CTA's own cannot have.
    own = _counter(b, state, plan, _own_copy(b, plan), _own_share(b, plan))
    count = memory.ld(b, own, I32, sem="relaxed", pred=_lanes(b, plan.shares))
    return Barrier(label, state, variable(b, b.and_(count, I32(-_ROUND)), "goal"))


@builder
def arrive(b: ir.IRBuilder, grid: Barrier) -> None:
    """Releases what the CTA has done so far, and goes on. `wait` must come before the next."""
    _arrive(b, grid, _plan(b))


@builder
def wait(b: ir.IRBuilder, grid: Barrier) -> None:
    """Waits until every CTA has arrived, and acquires what they did before."""
    _wait(b, grid, _plan(b))


@builder
def sync(b: ir.IRBuilder, grid: Barrier) -> None:
    """`arrive`, then `wait`: `grid.sync()` of cooperative groups."""
    plan = _plan(b)
    _arrive(b, grid, plan)
    _idle(b, plan)
    _wait(b, grid, plan)


def _arrive(b: ir.IRBuilder, grid: Barrier, plan: _Plan) -> None:
    b.store(b.add(_goal(b, grid), I32(_ROUND)), grid.local)
    cta = sreg.cta_index(b)
    later = b.udiv(b.sub(sreg.cta_count(b), b.add(cta, I32(1))), plan.shares)
    amount = b.select(b.icmp_unsigned("<", cta, plan.shares), b.sub(I32(_ROUND), later), I32(1))
    counter = _counter(b, grid.state, plan, sreg.thread_index(b), _own_share(b, plan))
    barrier.sync(b)
    atomic.red(b, "add", counter, amount, sem="release", pred=_lanes(b, plan.copies))


def _wait(b: ir.IRBuilder, grid: Barrier, plan: _Plan) -> None:
    goal = _goal(b, grid)
    counter = _counter(b, grid.state, plan, _own_copy(b, plan), sreg.thread_index(b))
    test = "{ .reg .b32 lead; sub.s32 lead, seen, $1; setp.ge.s32 done, lead, 0; }"
    kind = "all CTAs to arrive and bring its counter to"
    await_word(b, counter, test, goal, kind=kind, label=grid.label, pred=_lanes(b, plan.shares))
    barrier.sync(b)


def _idle(b: ir.IRBuilder, plan: _Plan) -> None:
    """The warp sync among the polling lanes only keeps the assembler from deleting the loop."""
    lines = [
        ".reg .pred more; .reg .b32 left; @!$1 bra skip; mov.u32 left, $0;",
        'idle: .pragma "nounroll"; bar.warp.sync $2;',
        "sub.u32 left, left, 1; setp.ne.u32 more, left, 0; @more bra idle;",
        "skip:",
    ]
    mask = b.sub(b.shl(I32(1), plan.shares), I32(1))
    call_asm(b, "\n\t".join(lines), [plan.idle_turns, _lanes(b, plan.shares), mask])


def _goal(b: ir.IRBuilder, grid: Barrier) -> ir.Value:
    if not isinstance(grid, Barrier):
        raise wrong_type("grid", "what grid.create returned", grid)
    return b.load(grid.local, typ=I32)


def _plan(b: ir.IRBuilder) -> _Plan:
    ctas, threads = sreg.cta_count(b), sreg.thread_count(b)
    served = b.select(b.icmp_unsigned(">=", threads, I32(_MOST_LANES)), ctas, I32(0))
    shares, copies = map(I32, _COUNTERS[0][1:])
    for fewest, more_shares, more_copies in _COUNTERS[1:]:
        fits = b.icmp_unsigned(">=", served, I32(fewest))
        shares = b.select(fits, I32(more_shares), shares)
        copies = b.select(fits, I32(more_copies), copies)
    turns = b.add(b.udiv(ctas, I32(_CTAS_PER_IDLE_TURN)), I32(_FEWEST_IDLE_TURNS))
    return _Plan(shares, copies, least(b, turns, I32(_MOST_IDLE_TURNS)))


def _lanes(b: ir.IRBuilder, count: ir.Value) -> ir.Value:
    return b.icmp_unsigned("<", sreg.thread_index(b), count)


def _own_share(b: ir.IRBuilder, plan: _Plan) -> ir.Value:
    return b.urem(sreg.cta_index(b), plan.shares)


def _own_copy(b: ir.IRBuilder, plan: _Plan) -> ir.Value:
    return b.urem(b.udiv(sreg.cta_index(b), plan.shares), plan.copies)


def _counter(
    b: ir.IRBuilder, state: ir.Value, plan: _Plan, copy: ir.Value, share: ir.Value
) -> ir.Value:
    """Bits 8, 10 and 11 of an address tell eight slices apart, however the higher ones are hashed.

    Each number of shares has words of its own, so that the shares of a copy never fall out of step.
    """
    index = b.add(b.mul(copy, plan.shares), share)
    line = b.add(b.mul(b.and_(index, I32(1)), I32(256)), b.mul(b.lshr(index, I32(1)), I32(1024)))
    offset = b.add(line, b.mul(b.sub(plan.shares, I32(1)), I32(4)))
    start = b.bitcast(state, I8.as_pointer(state.type.addrspace))
    return b.bitcast(b.gep(start, [offset], source_etype=I8), state.type)
