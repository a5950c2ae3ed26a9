"""Loops over tiles that need no phi node. They add basic blocks, and end at the loop's exit."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Literal

from llvmlite import ir

from nvsync.errors import BuilderError, Location
from nvsync.llvmlite_internals import add_unlisted_attribute
from nvsync.ops import atomic, cluster, control, fence, mbarrier, shared, sreg
from nvsync.ops.accumulator import groups_of
from nvsync.ops.builder import builder
from nvsync.ops.emit import available
from nvsync.ops.inline_asm import call_asm
from nvsync.ops.lines import user_location
from nvsync.ops.operands import I32, I64, Int, integer, known_integer
from nvsync.ops.settings import function_state, settings_of
from nvsync.protocols import collective
from nvsync.protocols.common import global_word
from nvsync.protocols.control_flow import is_open, require_end_of_block, variable
from nvsync.protocols.named import Group, leads
from nvsync.ptx.syntax import CO_RESIDENT
from nvsync.target import CLUSTERS

__all__ = ["each", "persistent"]

_AXES: tuple[sreg.Axis, ...] = ("x", "y", "z")
_INDICES = (0, 2**31 - 1)
# Emits the start of a turn of a loop, and returns what emits its end and gives the next index.
_Turn = Callable[[ir.Value], Callable[[], ir.Value]]


@builder
def each(
    b: ir.IRBuilder, stop: Int, *, start: Int = 0, step: Int = 1
) -> AbstractContextManager[ir.Value]:
    """`for index in range(start, stop, step)`, as `with tiles.each(...) as index`. All are i32."""
    require_end_of_block(b)
    stop = integer(b, stop, "stop", within=_INDICES)
    start = integer(b, start, "start", within=_INDICES)
    step = integer(b, step, "step", within=(1, _INDICES[1]))
    return _loop(b, start, stop, lambda index: lambda: b.add(index, step))


@builder
def persistent(
    b: ir.IRBuilder,
    count: Int,
    counter: ir.Value,
    *,
    scope: Literal["cta", "cluster"] = "cta",
    group: Group | None = None,
    launch_control: bool = True,
) -> AbstractContextManager[ir.Value]:
    """Gives each of `count` tiles to one CTA, or one cluster, whichever is free first.

    All threads, or those of `group`, enter `with tiles.persistent(...) as tile`, and pass a barrier
    after each tile. `counter` is an i32 in global memory that starts at 0 and ends at 0.

    From sm_100 on, unless `launch_control` is off or the kernel has a grid barrier, a CTA instead
    cancels one that has not started and takes its tiles. A cancelled CTA runs nothing, not even the
    code outside the loop.
    """
    require_end_of_block(b)
    count = integer(b, count, "count", within=_INDICES)
    counter = global_word(b, counter, "counter")
    if group is not None and scope == "cluster":
        raise BuilderError(
            "a cluster's tiles are announced at the cluster barrier, which takes all threads",
            cure="leave out group, or give each cluster fixed tiles with tiles.each",
        )
    workers = _Workers(b, scope == "cluster" and available(b, CLUSTERS), group)
    if launch_control and _can_cancel(b, workers):
        return _loop(b, workers.index, count, _by_launch_control(b, workers, count))
    return _loop(b, workers.index, count, _by_counter(b, workers, count, counter))


class _Workers:
    """The CTAs, or the clusters, that share the tiles."""

    def __init__(self, b: ir.IRBuilder, clusters: bool, group: Group | None) -> None:
        self._b, self.clusters, self._group = b, clusters, group
        self._extent = [(sreg.nclusterid if clusters else sreg.nctaid)(b, axis) for axis in _AXES]
        self.count = b.mul(b.mul(*self._extent[:2]), self._extent[2])
        self.index = self.index_of(*(sreg.ctaid(b, axis) for axis in _AXES))
        self.leader = leads(b, group)
        if clusters:
            self.leader = b.and_(
                self.leader, b.icmp_unsigned("==", sreg.cluster_ctarank(b), I32(0))
            )

    def index_of(self, *cta: ir.Value) -> ir.Value:
        b, index = self._b, I32(0)
        for axis, position, extent in reversed([*zip(_AXES, cta, self._extent, strict=True)]):
            if self.clusters:
                position = b.udiv(position, sreg.cluster_nctaid(b, axis))
            index = b.add(b.mul(index, extent), position)
        return index

    def from_leader(self, value: ir.Value) -> ir.Value:
        if self.clusters:
            return collective.cluster_broadcast(self._b, value)
        return collective.broadcast(self._b, value, group=self._group)


class _CancellingLoop:
    """Where a function has a loop that cancels CTAs, if it does."""

    location: Location | None = None


def _can_cancel(b: ir.IRBuilder, workers: _Workers) -> bool:
    """A module with no target stays portable. Only whole clusters can be cancelled."""
    settings = settings_of(b.module)
    whole = workers.clusters or b.function.name not in settings.clusters
    has_it = settings.target is not None and available(b, cluster.LAUNCH_CONTROL)
    return whole and has_it and not _has_grid_barrier(b.function)


def _has_grid_barrier(function: ir.Function) -> bool:
    callees = (
        getattr(each, "callee", None) for block in function.blocks for each in block.instructions
    )
    return any(CO_RESIDENT in getattr(callee, "asm", "") for callee in callees)


def _by_counter(b: ir.IRBuilder, workers: _Workers, count: ir.Value, counter: ir.Value) -> _Turn:
    def turn(_: ir.Value) -> Callable[[], ir.Value]:
        # Each tile draws one ticket, so the last draw wraps the counter to 0.
        ticket = variable(b, I32(0), "ticket")
        with b.if_then(workers.leader):
            b.store(atomic.atom(b, "inc", counter, b.sub(count, I32(1))), ticket)
        return lambda: b.add(workers.count, workers.from_leader(b.load(ticket)))

    return turn


def _by_launch_control(b: ir.IRBuilder, workers: _Workers, count: ir.Value) -> _Turn:
    """Worker w owns the tiles w, w + workers..., and asks for another's during its last."""
    refuse_after_cancelling(
        b, "this one", "pass launch_control=False to both, with a counter for each"
    )
    function_state(b, _CancellingLoop).location = user_location()
    if not workers.clusters:  # a launch in clusters would lose the tiles of all CTAs but one
        control.trap(b, pred=b.icmp_unsigned(">", sreg.cluster_nctarank(b), I32(1)))
    response = shared.array(b, I64, 2, align=16, name="cancelled")
    answered = shared.array(b, I64, name="answered")
    mbarrier.init(b, answered, 1, pred=workers.leader)
    fence.proxy_async(b, space="shared::cta")
    parity = variable(b, I32(0), "parity")

    def turn(tile: ir.Value) -> Callable[[], ir.Value]:
        following = variable(b, b.add(tile, workers.count), "following")
        asks = b.and_(workers.leader, b.icmp_unsigned(">=", b.load(following), count))
        mbarrier.arrive(b, answered, expect_tx=16, pred=asks)
        cluster.try_cancel(b, response, answered, pred=asks)

        def finish() -> ir.Value:
            with b.if_then(asks):
                mbarrier.wait(b, answered, parity=b.load(parity), label="cluster launch control")
                b.store(b.xor(b.load(parity), I32(1)), parity)
                cancelled, *cta = cluster.query_cancel(b, response)
                b.store(b.select(cancelled, workers.index_of(*cta), count), following)
            return workers.from_leader(b.load(following))

        return finish

    return turn


def refuse_after_cancelling(b: ir.IRBuilder, what: str, cure: str) -> None:
    """For `what` needs every CTA of the grid to run."""
    if loop := function_state(b, _CancellingLoop).location:
        raise BuilderError(
            f"the loop at {loop} cancels CTAs, so they never reach {what}", cure=cure
        )


@contextmanager
def _loop(b: ir.IRBuilder, start: ir.Value, stop: ir.Value, turn: _Turn) -> Iterator[ir.Value]:
    may_not_run, groups = known_integer(stop) is None or known_integer(start) is None, groups_of(b)
    # Unsigned, an index may pass 2^31 on its last step and still end the loop.
    stop = b.select(b.icmp_signed("<", stop, I32(0)), I32(0), stop)
    slot = variable(b, start, "tile")
    head, body, end = (b.append_basic_block(f"tiles.{part}") for part in ("head", "body", "end"))
    b.branch(head)
    b.position_at_end(head)
    index = b.load(slot)
    b.cbranch(b.icmp_unsigned("<", index, stop), body, end)
    b.position_at_end(body)
    finish = turn(index)
    committed = groups.committed
    yield index
    if may_not_run and groups.committed > max(committed, groups.finished):
        _keep_test_at_head(head)
    if is_open(b):
        b.store(finish(), slot)
        b.branch(head)
    b.position_at_end(end)


def _keep_test_at_head(head: ir.Block) -> None:
    """For a loop that leaves products pending.

    LLVM would copy the test to before the loop, and set the accumulators once more on the path that
    skips it. The assembler answers that by serializing every product.
    """
    b = ir.IRBuilder()
    b.position_before(head.terminator)
    call: ir.CallInstr = call_asm(b, "", (), memory=False, convergent=False)
    add_unlisted_attribute(call, "noduplicate")
