"""A ring of stages between producers and consumers, on mbarriers (sm_80; bulk and cluster sm_90).

The pipeline owns the barriers, each thread's stage and phase, and the transaction bytes. The
buffers are yours: index them with the stage that `acquire` and `wait` return. No call adds a block.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Literal

from llvmlite import ir

from nvsync.errors import BuilderError
from nvsync.ops import barrier, cluster, copy, fence, mbarrier, shared, sreg, warp
from nvsync.ops.addresses import most_cluster_ctas
from nvsync.ops.barrier import WARP_SIZE
from nvsync.ops.builder import builder
from nvsync.ops.emit import require
from nvsync.ops.operands import I32, I64, Bool, Int, immediate, printable, wrong_type
from nvsync.protocols.named import leads, most_threads
from nvsync.protocols.scopes import scope, variable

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
    "wait",
]

Feed = Literal["threads", "cp_async", "bulk"]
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


@builder
def create(
    b: ir.IRBuilder,
    stages: int,
    *,
    producers: int,
    consumers: int,
    feed: Feed = "threads",
    producer_ranks: Sequence[int] = (),
    consumer_ranks: Sequence[int] = (),
    label: str = "pipeline",
) -> Pipeline:
    """Sets up a pipeline. All threads of the CTA, or of the cluster, call this once, together.

    `producers` and `consumers` count the threads of one CTA that commit and release each stage.
    A multiple of 32 means whole warps, whose lanes make each call together. `feed` says what
    fills a stage. With the ranks, a stage is full in each consumer CTA once every producer CTA has
    committed it, and free once every consumer CTA has released it.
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
    if sinks:
        require(b, mbarrier.TRANSACTIONS, "a pipeline across a cluster")
    require(b, mbarrier.MBARRIERS, "an mbarrier")

    barriers = shared.array(b, I64, 2 * stages, name=label)
    slots = variable(b, ir.ArrayType(I32, 2 * len(_CURSORS))(None), "cursors")
    cursors = b.bitcast(slots, I32.as_pointer())
    pipe = Pipeline(stages, producers, consumers, feed, sources, sinks, label, barriers, cursors)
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
    if pipe.feed == "bulk":
        fence.proxy_async(b, space="shared::cluster" if pipe.consumer_ranks else "shared::cta")
    return stage


@builder
def expect(b: ir.IRBuilder, pipe: Pipeline, size: Int, *, pred: Bool | None = None) -> ir.Value:
    """Makes the acquired stage wait for `size` more bytes in each consumer CTA.

    Returns the mbarrier to give to the copy that delivers them, such as `copy.tensor_load`.
    """
    stage, _ = _cursor(b, pipe, _PRODUCING)
    if pipe.feed != "bulk":
        raise BuilderError(f"{pipe.label} is fed by {pipe.feed}", cure='create it with feed="bulk"')
    full = _full(b, pipe, stage)
    for rank in pipe.consumer_ranks or [None]:
        mbarrier.expect_tx(b, full, size, rank=rank, pred=pred)
    return full


@builder
def bulk_load(
    b: ir.IRBuilder,
    pipe: Pipeline,
    dst: ir.Value,
    src: ir.Value,
    size: Int,
    *,
    cache_hint: Int | None = None,
    pred: Bool | None = None,
) -> None:
    """Copies `size` bytes of global memory into the acquired stage, at `dst` in each consumer CTA.

    Each thread that calls it, and in which `pred` holds, starts a copy of its own.
    """
    full = expect(b, pipe, size, pred=pred)
    ranks = pipe.consumer_ranks
    rank = ranks[0] if len(ranks) == 1 else None
    mask = sum(1 << each for each in ranks) if len(ranks) > 1 else None
    copy.bulk_load(
        b,
        dst,
        src,
        size,
        mbarrier=full,
        rank=rank,
        multicast=mask,
        cache_hint=cache_hint,
        pred=pred,
    )


@builder
def commit(b: ir.IRBuilder, pipe: Pipeline) -> None:
    """A producer is done with the acquired stage. It is full once the copies have landed too."""
    full = _full(b, pipe, _advance(b, pipe, _PRODUCING))
    if pipe.feed == "cp_async":
        copy.mbarrier_arrive(b, full)
    _arrive(b, full, pipe.producers, pipe.consumer_ranks)


@builder
def wait(b: ir.IRBuilder, pipe: Pipeline) -> ir.Value:
    """A consumer waits until its next stage is full. Returns the stage's index."""
    stage, phase = _cursor(b, pipe, _WAITING)
    _wait(b, pipe, "full", stage, phase)
    _advance(b, pipe, _WAITING)
    return stage


@builder
def release(b: ir.IRBuilder, pipe: Pipeline) -> None:
    """A consumer frees the oldest stage that it has waited for and not yet released."""
    empty = _empty(b, pipe, _advance(b, pipe, _RELEASING))
    _arrive(b, empty, pipe.consumers, pipe.producer_ranks)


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
    return scope(b, acquire(b, pipe), lambda: commit(b, pipe))


@builder
def consume(b: ir.IRBuilder, pipe: Pipeline) -> AbstractContextManager[ir.Value]:
    """`with consume(b, pipe) as stage` is `wait`, the body, then `release`."""
    return scope(b, wait(b, pipe), lambda: release(b, pipe))


def _ranks(b: ir.IRBuilder, ranks: Sequence[int], what: str) -> tuple[int, ...]:
    if not isinstance(ranks, Sequence):
        raise wrong_type(what, "a sequence of ranks", ranks)
    size = most_cluster_ctas(b)
    return tuple(sorted({immediate(rank, f"each of {what}", 0, size - 1) for rank in ranks}))


def _arrivals(threads: int) -> int:
    """Whole warps arrive through one lane each."""
    return threads if threads % WARP_SIZE else threads // WARP_SIZE


def _arrive(b: ir.IRBuilder, bar: ir.Value, threads: int, ranks: tuple[int, ...]) -> None:
    pred = None
    if _arrivals(threads) != threads:
        warp.sync(b)
        pred = b.icmp_unsigned("==", sreg.laneid(b), I32(0))
    if len(ranks) > 1:
        fence.thread(b, sem="release", scope="cluster")  # one for all the arrivals
    sem: Literal["relaxed", "release"] = "relaxed" if len(ranks) > 1 else "release"
    for rank in ranks or [None]:
        mbarrier.arrive(b, bar, rank=rank, sem=sem, token=False, pred=pred)


def _wait(b: ir.IRBuilder, pipe: Pipeline, side: str, stage: ir.Value, parity: ir.Value) -> None:
    bar = (_full if side == "full" else _empty)(b, pipe, stage)
    reach: Literal["cta", "cluster"] = "cluster" if pipe.consumer_ranks else "cta"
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


def _advance(b: ir.IRBuilder, pipe: Pipeline, cursor: int) -> ir.Value:
    """Moves a cursor on, and returns the stage that it was at."""
    stage, phase = _cursor(b, pipe, cursor)
    following = b.add(stage, I32(1))
    wraps = b.icmp_unsigned("==", following, I32(pipe.stages))
    stage_slot, phase_slot = _slots(b, pipe, cursor)
    b.store(b.select(wraps, I32(0), following), stage_slot)
    b.store(b.xor(phase, b.zext(wraps, I32)), phase_slot)
    return stage
