"""Reductions and broadcasts over a CTA, a group or a cluster.

All of those threads make the call together, and all get the same result. A call is also a barrier
among them, may stand in a loop, and adds no basic block. A value is a number, a pointer, a vector,
or a struct or array of those. Before sm_90 a cluster is one CTA.
"""

from __future__ import annotations

from collections.abc import Callable

from llvmlite import ir

from nvsync.ops import cluster, memory, shared, sreg, warp
from nvsync.ops.addresses import cta_rank, most_cluster_ctas
from nvsync.ops.barrier import WARP_SIZE
from nvsync.ops.builder import builder
from nvsync.ops.emit import available
from nvsync.ops.operands import I32, Int, integer, known_integer
from nvsync.ops.operators import Operator, combiner
from nvsync.ops.packing import typed
from nvsync.ops.settings import most_threads, settings_of
from nvsync.protocols.common import least
from nvsync.protocols.named import Group, leads, meet, rank_in, size_of
from nvsync.target import CLUSTERS

__all__ = ["broadcast", "cluster_broadcast", "cluster_reduce", "reduce"]


@builder
def reduce(
    b: ir.IRBuilder,
    op: Operator,
    value: ir.Value,
    *,
    signed: bool = True,
    group: Group | None = None,
) -> ir.Value:
    """Combines `value` over the CTA or `group`, in thread order and with one fixed bracketing.

    `op` is "add", "mul", "min", "max", "and", "or", "xor", or an associative `op(b, x, y)`.
    """
    total = _total_in_leader(b, op, value, signed, group, lambda: meet(b, group))
    return _from_one_thread(b, total, leads(b, group), group)


@builder
def broadcast(
    b: ir.IRBuilder, value: ir.Value, *, thread: Int = 0, group: Group | None = None
) -> ir.Value:
    """The `value` of one thread, which `thread` counts from the start of the CTA or `group`."""
    source = _is_thread(b, thread, group)
    meet(b, group)
    return _from_one_thread(b, typed(value, "value"), source, group)


@builder
def cluster_reduce(
    b: ir.IRBuilder, op: Operator, value: ir.Value, *, signed: bool = True
) -> ir.Value:
    """`reduce` over the whole cluster, in the order of ranks and then of threads."""
    if not available(b, CLUSTERS):
        return reduce(b, op, value, signed=signed)
    own = _total_in_leader(b, op, value, signed, None, lambda: cluster.sync(b))
    totals = shared.array(b, value.type, most_cluster_ctas(b), name="cta_totals")
    _to_every_cta(b, b.gep(totals, [sreg.cluster_ctarank(b)]), own, leads(b, None))
    combine, total = combiner(op, value.type, signed), b.load(totals)
    for rank, exists in _ranks(b)[1:]:
        other = b.load(b.gep(totals, [b.select(exists, rank, I32(0))]))
        total = b.select(exists, combine(b, total, other), total)
    return total


@builder
def cluster_broadcast(
    b: ir.IRBuilder, value: ir.Value, *, rank: Int = 0, thread: Int = 0
) -> ir.Value:
    """The `value` of one thread of the CTA with this `rank`."""
    if not available(b, CLUSTERS):
        integer(b, rank, "the rank, on a target with no clusters,", within=(0, 0))
        return broadcast(b, value, thread=thread)
    in_source = b.icmp_unsigned("==", sreg.cluster_ctarank(b), cta_rank(b, rank))
    source = b.and_(in_source, _is_thread(b, thread, None))
    slot = shared.array(b, typed(value, "value").type, name="result")
    cluster.sync(b)
    _to_every_cta(b, slot, value, source)
    return b.load(slot)


def _total_in_leader(
    b: ir.IRBuilder,
    op: Operator,
    value: ir.Value,
    signed: bool,
    group: Group | None,
    barrier: Callable[[], object],
) -> ir.Value:
    """Reduces each warp, passes `barrier`, and reduces the warps. Another barrier must follow."""
    threads, rank = size_of(b, group), rank_in(b, group)
    known = known_integer(threads)
    most_warps = -(-(known or most_threads(b)) // WARP_SIZE)
    warps = I32(most_warps) if known else b.lshr(b.add(threads, I32(WARP_SIZE - 1)), I32(5))
    lane = b.and_(rank, I32(WARP_SIZE - 1))
    lanes = I32(WARP_SIZE)
    if not known or known % WARP_SIZE:
        lanes = least(b, lanes, b.sub(threads, b.sub(rank, lane)))

    totals = shared.array(b, typed(value, "value").type, most_warps, name="warp_totals")
    own = _total_in_lane_0(b, op, value, signed, lane, lanes, lanes)
    _store(b, b.gep(totals, [b.lshr(rank, I32(5))]), own, b.icmp_unsigned("==", lane, I32(0)))
    barrier()
    # Every warp does this, to need no branch. Only the first is sure to have a lane for each total.
    total = b.load(b.gep(totals, [least(b, lane, b.sub(warps, I32(1)))]))
    return _total_in_lane_0(b, op, total, signed, lane, lanes, least(b, warps, lanes))


def _total_in_lane_0(
    b: ir.IRBuilder,
    op: Operator,
    value: ir.Value,
    signed: bool,
    lane: ir.Value,
    lanes: ir.Value,
    count: ir.Value,
) -> ir.Value:
    """Combines the first `count` lanes of a warp that has `lanes`."""
    known = known_integer(count)
    if known and known.bit_count() == 1 and known_integer(lanes) == WARP_SIZE:
        return warp.reduce(b, op, value, lanes=known, signed=signed)
    combine, mask = combiner(op, value.type, signed), b.lshr(I32(-1), b.sub(I32(WARP_SIZE), lanes))
    for level in range(((known or WARP_SIZE) - 1).bit_length()):
        above = b.add(lane, I32(1 << level))
        exists = b.icmp_unsigned("<", above, count)
        other = warp.shfl(b, "idx", value, b.select(exists, above, lane), mask=mask)
        value = b.select(exists, combine(b, value, other), value)
    return value


def _from_one_thread(
    b: ir.IRBuilder, value: ir.Value, source: ir.Value, group: Group | None
) -> ir.Value:
    """A barrier must come before, so that the last round's readers are done."""
    slot = shared.array(b, value.type, name="result")
    _store(b, slot, value, source)
    meet(b, group)
    return b.load(slot)


def _to_every_cta(b: ir.IRBuilder, slot: ir.Value, value: ir.Value, source: ir.Value) -> None:
    """Writes where others would read, so that a CTA may exit at once. A barrier must come first."""
    for rank, exists in _ranks(b):
        remote = cluster.mapa(b, slot, b.select(exists, rank, I32(0)))
        _store(b, remote, value, b.and_(source, exists))
    cluster.sync(b)


def _ranks(b: ir.IRBuilder) -> list[tuple[ir.Value, ir.Value]]:
    """Each rank that the cluster may have, and whether it does."""
    most = most_cluster_ctas(b)
    fixed = b.function.name in settings_of(b.module).clusters
    size = I32(most) if fixed else sreg.cluster_nctarank(b)
    return [(rank, b.icmp_unsigned("<", rank, size)) for rank in map(I32, range(most))]


def _is_thread(b: ir.IRBuilder, thread: Int, group: Group | None) -> ir.Value:
    last = (known_integer(size_of(b, group)) or most_threads(b)) - 1
    return b.icmp_unsigned("==", rank_in(b, group), integer(b, thread, "thread", within=(0, last)))


def _store(b: ir.IRBuilder, address: ir.Value, value: ir.Value, pred: ir.Value) -> None:
    if not isinstance(value.type, ir.Aggregate):
        memory.st(b, address, value, pred=pred)
        return
    for index in range(len(value.type.elements)):
        _store(b, b.gep(address, [I32(0), I32(index)]), b.extract_value(value, index), pred)
