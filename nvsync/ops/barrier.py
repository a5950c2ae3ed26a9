"""Barriers among the threads of one CTA.

A CTA has 16 barriers, and each is reusable as soon as it completes. A barrier orders the memory
accesses of the threads that take part. `count` is how many threads do, in whole warps; without it
all do. `aligned` promises that all threads of a warp reach this same call: pass False where they
may diverge. See "bar, barrier" in the PTX ISA.
"""

from __future__ import annotations

from typing import Literal

from llvmlite import ir

from nvsync.errors import BuilderError
from nvsync.ops.builder import emits
from nvsync.ops.emit import emit
from nvsync.ops.operands import I1, I32, Bool, Int, integer, known_integer, predicate
from nvsync.ops.records import OpRecord
from nvsync.ops.settings import settings_of
from nvsync.target import MAX_THREADS

__all__ = ["arrive", "red", "sync"]

IDS = (0, 15)
WARP_SIZE = 32

_SYNC_ALL = OpRecord(
    "barrier.sync<.aligned> $0", intrinsic="barrier.cta.sync<.aligned>.all", since="llvm21"
)
_SYNC_COUNT = OpRecord(
    "barrier.sync<.aligned> $0, $1", intrinsic="barrier.cta.sync<.aligned>.count", since="llvm21"
)
_ARRIVE = OpRecord(
    "barrier.arrive<.aligned> $0, $1",
    intrinsic="barrier.cta.arrive<.aligned>.count",
    since="llvm21",
)
_RED_ALL = OpRecord(
    "barrier.red.<op><.aligned>.<type> $0, $1, $2", intrinsic="barrier.cta.red.<op><.aligned>.all"
)
_RED_COUNT = OpRecord(
    "barrier.red.<op><.aligned>.<type> $0, $1, $2, $3",
    intrinsic="barrier.cta.red.<op><.aligned>.count",
)


@emits(_SYNC_ALL, _SYNC_COUNT)
def sync(
    b: ir.IRBuilder, id: Int = 0, *, count: Int | None = None, aligned: bool = True
) -> ir.Value:
    """Arrives at barrier `id` and waits for the others. With the defaults, `__syncthreads()`."""
    barrier = integer(b, id, "the barrier id", within=IDS)
    if count is None:
        return emit(b, _SYNC_ALL, barrier, aligned=aligned)
    return emit(b, _SYNC_COUNT, barrier, thread_count(b, count), aligned=aligned)


@emits(_ARRIVE)
def arrive(b: ir.IRBuilder, id: Int, *, count: Int, aligned: bool = True) -> ir.Value:
    """Arrives at barrier `id` and goes on. Those who wait there see the thread's prior writes."""
    barrier = integer(b, id, "the barrier id", within=IDS)
    return emit(b, _ARRIVE, barrier, thread_count(b, count), aligned=aligned)


@emits(_RED_ALL, _RED_COUNT)
def red(
    b: ir.IRBuilder,
    op: Literal["popc", "and", "or"],
    value: Bool,
    *,
    id: Int = 0,
    count: Int | None = None,
    aligned: bool = True,
    name: str = "",
) -> ir.Value:
    """Waits like `sync`, and returns in how many (i32), all or any (i1) threads `value` holds."""
    operands = [integer(b, id, "the barrier id", within=IDS)]
    if count is not None:
        operands.append(thread_count(b, count))
    operands.append(predicate(b, value, "value"))
    record = _RED_ALL if count is None else _RED_COUNT
    result, suffix = (I32, "u32") if op == "popc" else (I1, "pred")
    return emit(b, record, *operands, result=result, name=name, op=op, aligned=aligned, type=suffix)


def thread_count(b: ir.IRBuilder, count: Int) -> ir.Value:
    """A barrier's count, which the kernel's block must be able to reach."""
    value = integer(
        b, count, "the thread count", within=(WARP_SIZE, MAX_THREADS), multiple_of=WARP_SIZE
    )
    function, known = b.function, known_integer(value) or 0
    settings = settings_of(function.parent)
    if threads := settings.max_threads.get(function.name):
        check_reachable(known, threads)
    elif known > settings.barrier_counts.get(function.name, 0):
        settings.barrier_counts[function.name] = known
    return value


def check_reachable(count: int, threads: int) -> None:
    """A partial warp arrives as a whole one."""
    if count >= threads + WARP_SIZE:
        raise BuilderError(
            f"the thread count {count} exceeds the block of {threads} threads,"
            " so the barrier would never complete",
            cure="lower the count or enlarge the block",
        )
