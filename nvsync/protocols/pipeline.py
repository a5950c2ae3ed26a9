"""A ring of stages between producers and consumers, on mbarriers (sm_80; bulk and cluster sm_90).

The pipeline owns the barriers, each thread's stage and phase, and the transaction bytes. The
buffers are yours: index them with the stage that `acquire` and `wait` return. No call adds a block.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from llvmlite import ir

from nvsync.errors import BuilderError
from nvsync.ops import barrier, cluster, copy, fence, mbarrier, shared, sreg, tcgen05, warp
from nvsync.ops.addresses import most_cluster_ctas
from nvsync.ops.barrier import WARP_SIZE
from nvsync.ops.builder import builder
from nvsync.ops.bulk_copy import multicast_mask
from nvsync.ops.control import TENSOR_MEMORY
from nvsync.ops.emit import require
from nvsync.ops.operands import (
    I32,
    I64,
    Bool,
    Int,
    bit_width,
    immediate,
    known_integer,
    predicate,
    printable,
    wrong_type,
)
from nvsync.ops.settings import most_threads
from nvsync.protocols import cluster_fences, store_watch
from nvsync.protocols.control_flow import closing, variable
from nvsync.protocols.named import leads

__all__ = [
    "Pipeline",
    "acquire",
    "bulk_load",
    "commit",
    "consume",
    "create",
    "expect",
    "produce",
    "release",
    "tail",
    "tensor_load",
    "wait",
]

Feed = Literal["threads", "cp_async", "bulk", "tcgen05"]
Drain = Literal["threads", "tcgen05"]
Receivers: TypeAlias = Literal["consumers", "self"] | Int
_MAX_STAGES = 64
# A thread keeps a stage and a phase for each of these, so that a release can lag behind its wait.
_PRODUCING, _WAITING, _RELEASING = _CURSORS = range(3)


@dataclass(frozen=True)
class Pipeline:
    """What `create` returns: constants, and two pointers that may be passed to other functions."""

    stages: int
    producers: int
    consumers: int
    feed: Feed
    producer_ranks: tuple[int, ...]  # both are empty within one CTA
    consumer_ranks: tuple[int, ...]
    label: str
    barriers: ir.Value  # shared i64: the full barrier of each stage, then the empty ones
    cursors: ir.Value  # the thread's own i32s
    drain: Drain = "threads"
    cta_group: tcgen05.CtaGroup = 1


@builder
def create(
    b: ir.IRBuilder,
    stages: int,
    *,
    producers: int,
    consumers: int,
    feed: Feed = "threads",
    drain: Drain = "threads",
    producer_ranks: Sequence[int] = (),
    consumer_ranks: Sequence[int] = (),
    cta_group: tcgen05.CtaGroup = 1,
    label: str = "pipeline",
) -> Pipeline:
    """Sets up a pipeline. All threads of the CTA, or of the cluster, call this once, together.

    `producers` and `consumers` count the threads of one CTA that commit and release each stage.
    A multiple of 32 means whole warps, whose lanes make each call together. `feed` says what
    fills a stage and `drain` what reads it; for "tcgen05", `commit` or `release` takes effect when
    the thread's products have finished. With the ranks, a stage is full in each consumer CTA once
    every producer CTA has committed it, and free once every consumer CTA has released it.
    """
    stages = immediate(stages, "stages", 1, _MAX_STAGES)
    label, most = printable(label, "label"), most_threads(b)
    producers = immediate(producers, "producers", 1, most)
    consumers = immediate(consumers, "consumers", 1, most)
    sources = _ranks(b, producer_ranks, "producer_ranks")
    sinks = _ranks(b, consumer_ranks, "consumer_ranks")
    if bool(sources) != bool(sinks):
        raise BuilderError("a pipeline across a cluster needs producer_ranks and consumer_ranks")
    if sinks and feed == "cp_async":
        raise BuilderError("cp.async cannot write to another CTA", cure='use feed="bulk"')
    if feed == "bulk":
        require(b, mbarrier.TRANSACTIONS, "a bulk copy")
    if "tcgen05" in (feed, drain) or cta_group == 2:
        require(b, TENSOR_MEMORY, "tcgen05")
    if (feed, drain) == ("tcgen05", "threads") and consumers % WARP_SIZE:
        raise BuilderError(f"only whole warps read tensor memory, not {consumers} threads")
    if cta_group == 2 and not sinks:
        raise BuilderError("a pair needs producer_ranks and consumer_ranks")
    if sinks:
        require(b, mbarrier.TRANSACTIONS, "a pipeline across a cluster")
    require(b, mbarrier.MBARRIERS, "an mbarrier")

    barriers = shared.array(b, I64, 2 * stages, name=label)
    slots = variable(b, ir.ArrayType(I32, 2 * len(_CURSORS))(None), "cursors")
    cursors = b.bitcast(slots, I32.as_pointer())
    pipe = Pipeline(
        stages,
        producers,
        consumers,
        feed,
        sources,
        sinks,
        label,
        barriers,
        cursors,
        drain,
        cta_group,
    )
    first = leads(b, None)
    for stage in map(I32, range(stages)):
        full, empty = _full(b, pipe, stage), _empty(b, pipe, stage)
        mbarrier.init(b, full, _arrivals(producers) * max(1, len(sources)), pred=first)
        mbarrier.init(b, empty, _arrivals(consumers) * max(1, len(sinks)), pred=first)
    if sinks:
        fence.mbarrier_init(b)
        cluster.sync(b)
    else:
        barrier.sync(b)
    return pipe


@builder
def acquire(b: ir.IRBuilder, pipe: Pipeline) -> ir.Value:
    """A producer waits until its next stage is free. Returns the stage's index."""
    stage, phase = _cursor(b, pipe, _PRODUCING)
    # On a fresh barrier the wait for parity 1 passes, so the first lap finds every stage free.
    _wait(b, pipe, "empty", stage, b.xor(phase, I32(1)))
    if pipe.feed == "tcgen05":
        tcgen05.fence(b, "after_thread_sync")
    elif pipe.feed == "bulk" and pipe.consumer_ranks:
        cluster_fences.acquire_shared_for_copies(b)
    elif pipe.feed == "bulk":
        fence.proxy_async(b, space="shared::cta")
    if _is_read_in_place(pipe):
        store_watch.start(b, pipe.barriers)
    return stage


@builder
def expect(
    b: ir.IRBuilder,
    pipe: Pipeline,
    size: Int,
    *,
    to: Receivers = "consumers",
    pred: Bool | None = None,
) -> ir.Value:
    """Makes the acquired stage wait for `size` more bytes in each CTA that they go `to`.

    That is all "consumers", this CTA "self", or a mask of ranks. Returns the mbarrier to give to
    the copy that delivers them.
    """
    stage, _ = _cursor(b, pipe, _PRODUCING)
    if pipe.feed != "bulk":
        raise BuilderError(f"{pipe.label} is fed by {pipe.feed}", cure='create it with feed="bulk"')
    full, mask = _full(b, pipe, stage), _receivers(b, pipe, to)
    pred = None if pred is None else predicate(b, pred)
    if mask is None and pipe.cta_group == 2:  # a pair's bytes complete in its even CTA
        mbarrier.expect_tx(b, full, size, rank=b.and_(sreg.cluster_ctarank(b), I32(-2)), pred=pred)
    elif mask is None:
        reach: mbarrier.BarrierScope = "cluster" if pipe.consumer_ranks else "cta"
        mbarrier.expect_tx(b, full, size, scope=reach, pred=pred)
    else:
        for rank in _holders(pipe):
            counting = rank - rank % pipe.cta_group
            if not isinstance(mask, int):
                receives = predicate(b, b.and_(mask, mask.type(1 << rank)))
                mbarrier.expect_tx(b, full, size, rank=counting, pred=_both(b, receives, pred))
            elif mask >> rank & 1:
                mbarrier.expect_tx(b, full, size, rank=counting, pred=pred)
    return full


@builder
def bulk_load(
    b: ir.IRBuilder,
    pipe: Pipeline,
    dst: ir.Value,
    src: ir.Value,
    size: Int,
    *,
    to: Receivers = "consumers",
    cache_hint: Int | None = None,
    pred: Bool | None = None,
) -> None:
    """Copies `size` bytes of global memory into the acquired stage, at `dst` in the CTAs `to`.

    Each thread that calls it, and in which `pred` holds, starts a copy of its own.
    """
    full = expect(b, pipe, size, to=to, pred=pred)
    if pipe.cta_group == 2:
        raise BuilderError("a bulk copy cannot signal a pair", cure="use pipeline.tensor_load")
    route = _route(b, pipe, to)
    copy.bulk_load(b, dst, src, size, mbarrier=full, cache_hint=cache_hint, pred=pred, **route)


@builder
def tensor_load(
    b: ir.IRBuilder,
    pipe: Pipeline,
    dst: ir.Value,
    tensor_map: ir.Value,
    coords: Sequence[Int],
    *,
    size: Int | None = None,
    to: Receivers = "consumers",
    cache_hint: Int | None = None,
    pred: Bool | None = None,
) -> None:
    """Copies the box at `coords` into the acquired stage, at `dst` in the CTAs `to`.

    The box is as large as the array type that `dst` points to, or else has `size` bytes.
    """
    full = expect(b, pipe, _array_bytes(dst) if size is None else size, to=to, pred=pred)
    options = {"cache_hint": cache_hint, "pred": pred, **_route(b, pipe, to)}
    copy.tensor_load(b, dst, tensor_map, coords, mbarrier=full, cta_group=pipe.cta_group, **options)


@builder
def commit(b: ir.IRBuilder, pipe: Pipeline) -> None:
    """A producer is done with the acquired stage. It is full once the copies have landed too."""
    _commit(b, pipe, is_with_body=False)


@builder
def wait(b: ir.IRBuilder, pipe: Pipeline) -> ir.Value:
    """A consumer waits until its next stage is full. Returns the stage's index."""
    stage, phase = _cursor(b, pipe, _WAITING)
    _wait(b, pipe, "full", stage, phase)
    _advance(b, pipe, _WAITING)
    if (pipe.feed, pipe.drain) == ("cp_async", "tcgen05"):
        fence.proxy_async(b, space="shared::cta")
    if "tcgen05" in (pipe.feed, pipe.drain):
        tcgen05.fence(b, "after_thread_sync")
    return stage


@builder
def release(b: ir.IRBuilder, pipe: Pipeline, *, pred: Bool | None = None) -> None:
    """A consumer frees the oldest stage that it has waited for and not yet released.

    Where `pred` is false it does nothing. The lanes of a warp that arrive as one agree on it.
    """
    pred = None if pred is None else predicate(b, pred)
    empty = _empty(b, pipe, _advance(b, pipe, _RELEASING, pred))
    if pipe.drain == "tcgen05":
        _arrive_after_products(b, pipe, empty, pipe.consumers, pipe.producer_ranks, pred)
        return
    if pipe.feed == "tcgen05":
        tcgen05.wait(b, "ld")
        tcgen05.fence(b, "before_thread_sync")
    _arrive(b, empty, pipe.consumers, pipe.producer_ranks, _is_read_in_place(pipe), pred)


@builder
def tail(b: ir.IRBuilder, pipe: Pipeline) -> None:
    """A producer waits until every stage is free. Across a cluster it must, before it exits."""
    stage, phase = _cursor(b, pipe, _PRODUCING)
    for each in map(I32, range(pipe.stages)):
        filled_this_lap = b.icmp_unsigned("<", each, stage)
        _wait(b, pipe, "empty", each, b.select(filled_this_lap, phase, b.xor(phase, I32(1))))


@builder
def produce(b: ir.IRBuilder, pipe: Pipeline) -> AbstractContextManager[ir.Value]:
    """`with produce(b, pipe) as stage` is `acquire`, the body, then `commit`."""
    return closing(b, acquire(b, pipe), lambda: _commit(b, pipe, is_with_body=True))


@builder
def consume(b: ir.IRBuilder, pipe: Pipeline) -> AbstractContextManager[ir.Value]:
    """`with consume(b, pipe) as stage` is `wait`, the body, then `release`."""
    return closing(b, wait(b, pipe), lambda: release(b, pipe))


def _commit(b: ir.IRBuilder, pipe: Pipeline, *, is_with_body: bool) -> None:
    full = _full(b, pipe, _advance(b, pipe, _PRODUCING))
    if pipe.feed == "tcgen05":
        _arrive_after_products(b, pipe, full, pipe.producers, pipe.consumer_ranks)
        return
    if pipe.feed == "cp_async":
        copy.mbarrier_arrive(b, full)
    if (pipe.feed, pipe.drain) == ("threads", "tcgen05"):
        if pipe.producers % WARP_SIZE == 0:
            tcgen05.wait(b, "st")
        fence.proxy_async(b, space="shared::cluster" if pipe.consumer_ranks else "shared::cta")
        tcgen05.fence(b, "before_thread_sync")
    only_shared = _is_read_in_place(pipe) and not store_watch.may_have_stored(
        b, pipe.barriers, is_with_body=is_with_body
    )
    _arrive(b, full, pipe.producers, pipe.consumer_ranks, only_shared)


def _ranks(b: ir.IRBuilder, ranks: Sequence[int], what: str) -> tuple[int, ...]:
    if not isinstance(ranks, Sequence):
        raise wrong_type(what, "a sequence of ranks", ranks)
    size = most_cluster_ctas(b)
    return tuple(sorted({immediate(rank, f"each of {what}", 0, size - 1) for rank in ranks}))


def _arrivals(threads: int) -> int:
    """Whole warps arrive through one lane each."""
    return threads if threads % WARP_SIZE else threads // WARP_SIZE


def _is_read_in_place(pipe: Pipeline) -> bool:
    """Whether it spans CTAs, and yet threads touch a stage only in their own CTA's memory."""
    return bool(pipe.consumer_ranks) and pipe.feed in ("bulk", "tcgen05")


def _holders(pipe: Pipeline) -> list[int]:
    """The ranks whose memory the consumers read: in a pair, the peer's too."""
    return sorted({rank ^ peer for rank in pipe.consumer_ranks for peer in range(pipe.cta_group)})


def _mask(ranks: Sequence[int]) -> int:
    return sum(1 << rank for rank in ranks)


def _receivers(b: ir.IRBuilder, pipe: Pipeline, to: Receivers) -> Int | None:
    """The mask of the ranks that a copy goes to, or None for this CTA alone."""
    holders = _holders(pipe)
    if isinstance(to, str):
        if to not in ("consumers", "self"):
            raise wrong_type("to", '"consumers", "self" or a mask of ranks', to)
        if to == "self" and holders and not set(holders) & set(pipe.producer_ranks):
            raise BuilderError(f"no producer of {pipe.label} is one of its consumers")
        return _mask(holders) if to == "consumers" and holders else None
    mask, known = multicast_mask(b, to), known_integer(to)
    if not holders or (known or 0) & ~_mask(holders):
        raise BuilderError(
            f"the mask must choose among the consumer ranks of {pipe.label}: {holders}"
        )
    return mask if known is None else known


def _route(b: ir.IRBuilder, pipe: Pipeline, to: Receivers) -> dict[str, Any]:
    """The options that send a copy there."""
    mask = _receivers(b, pipe, to)
    if isinstance(mask, int) and mask.bit_count() == 1 and pipe.cta_group == 1:
        return {"rank": mask.bit_length() - 1}
    return {"multicast": mask}


def _array_bytes(pointer: ir.Value) -> int:
    element, count = getattr(getattr(pointer, "type", None), "pointee", None), None
    while isinstance(element, ir.ArrayType):
        element, count = element.element, element.count * (count or 1)
    if not (count and (bits := bit_width(element))):
        raise BuilderError(
            "the size of the box is unknown, since dst does not point to an array of numbers",
            cure="pass size= in bytes, or a pointer to a type such as [128 x [64 x half]]",
        )
    return int(count * bits // 8)


def _both(b: ir.IRBuilder, first: ir.Value, second: ir.Value | None) -> ir.Value:
    return first if second is None else b.and_(first, second)


def _arrive(
    b: ir.IRBuilder,
    bar: ir.Value,
    threads: int,
    ranks: tuple[int, ...],
    only_shared: bool,
    pred: ir.Value | None = None,
) -> None:
    if _arrivals(threads) != threads:
        warp.sync(b)
        pred = _both(b, b.icmp_unsigned("==", sreg.laneid(b), I32(0)), pred)
    sem: Literal["relaxed", "release"] = "relaxed"
    if only_shared:
        cluster_fences.release_own_shared(b)
    elif len(ranks) > 1:
        fence.thread(b, sem="release", scope="cluster")  # one for all the arrivals
    else:
        sem = "release"
    for rank in ranks or [None]:
        mbarrier.arrive(b, bar, rank=rank, sem=sem, token=False, pred=pred)


def _arrive_after_products(
    b: ir.IRBuilder,
    pipe: Pipeline,
    bar: ir.Value,
    threads: int,
    ranks: tuple[int, ...],
    pred: ir.Value | None = None,
) -> None:
    """Of a whole warp, the elected lane must be the one that started them."""
    if _arrivals(threads) != threads:
        pred = _both(b, warp.elect(b), pred)
    tcgen05.commit(b, bar, multicast=_mask(ranks) or None, cta_group=pipe.cta_group, pred=pred)


def _wait(b: ir.IRBuilder, pipe: Pipeline, side: str, stage: ir.Value, parity: ir.Value) -> None:
    bar = (_full if side == "full" else _empty)(b, pipe, stage)
    reach: mbarrier.BarrierScope = "cluster" if pipe.consumer_ranks else "cta"
    mbarrier.wait(b, bar, parity=parity, scope=reach, label=f"{pipe.label}.{side}")


def _full(b: ir.IRBuilder, pipe: Pipeline, stage: ir.Value) -> ir.Value:
    return b.gep(pipe.barriers, [stage], source_etype=I64)


def _empty(b: ir.IRBuilder, pipe: Pipeline, stage: ir.Value) -> ir.Value:
    # In two steps, so that the watchdog reports the stage as the index.
    return b.gep(_full(b, pipe, I32(pipe.stages)), [stage], source_etype=I64)


def _slots(b: ir.IRBuilder, pipe: Pipeline, cursor: int) -> list[ir.Value]:
    if not isinstance(pipe, Pipeline):
        raise wrong_type("pipe", "what pipeline.create returned", pipe)
    return [b.gep(pipe.cursors, [I32(2 * cursor + part)], source_etype=I32) for part in (0, 1)]


def _cursor(b: ir.IRBuilder, pipe: Pipeline, cursor: int) -> tuple[ir.Value, ir.Value]:
    stage, phase = (b.load(slot, typ=I32) for slot in _slots(b, pipe, cursor))
    return stage, phase


def _advance(
    b: ir.IRBuilder, pipe: Pipeline, cursor: int, pred: ir.Value | None = None
) -> ir.Value:
    """Moves a cursor on where `pred` holds, and returns the stage that it was at."""
    stage, phase = _cursor(b, pipe, cursor)
    following = b.add(stage, I32(1) if pred is None else b.zext(pred, I32))
    wraps = b.icmp_unsigned("==", following, I32(pipe.stages))
    stage_slot, phase_slot = _slots(b, pipe, cursor)
    b.store(b.select(wraps, I32(0), following), stage_slot)
    b.store(b.xor(phase, b.zext(wraps, I32)), phase_slot)
    return stage
