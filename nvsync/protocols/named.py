"""CTA barriers by name, so that two parts of a compiler never pick the same id.

Within a kernel and the functions that it calls, one name is one barrier. It gets an id that no
constant in that code uses, whether the constant was emitted before or after.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass

from llvmlite import ir

from nvsync.errors import BuilderError
from nvsync.ops import barrier, cluster, sreg
from nvsync.ops.barrier import IDS, WARP_SIZE
from nvsync.ops.builder import builder
from nvsync.ops.emit import available
from nvsync.ops.operands import I32, Int, immediate, integer, known_integer, wrong_type
from nvsync.ops.settings import most_threads
from nvsync.protocols import barrier_ids
from nvsync.target import CLUSTERS, MAX_THREADS, WARPGROUP

__all__ = ["Group", "arrive", "cluster_sync", "id", "reserve", "sync", "warpgroup_sync"]


@dataclass(frozen=True)
class Group:
    """`count` threads from thread `first` on, in whole warps, that meet at the barrier `label`.

    A protocol that is given one as `group=` involves those threads in place of the whole CTA.
    """

    label: str
    _: KW_ONLY
    count: int
    first: int = 0

    def __post_init__(self) -> None:
        immediate(self.count, "a group's count", WARP_SIZE, MAX_THREADS, multiple_of=WARP_SIZE)
        last = MAX_THREADS - self.count
        immediate(self.first, "a group's first thread", 0, last, multiple_of=WARP_SIZE)


def reserve(where: ir.Module | ir.Function, ids: Iterable[int]) -> None:
    """Keeps names off ids that you compute at run time, or that a linked module uses."""
    if not isinstance(ids, Iterable):
        raise wrong_type("ids", "a list or range of barrier ids", ids)
    numbers = [immediate(number, "a barrier id", *IDS) for number in ids]
    if isinstance(where, ir.Function):
        barrier_ids.reserve(where.module, where.name, numbers)
    else:
        barrier_ids.reserve(where, None, numbers)


@builder
def id(b: ir.IRBuilder, label: str, *, size: int = 1, index: Int = 0) -> ir.Value:
    """The barrier's id, an i32 for any builder or asm. With `size`, that of `label[index]`."""
    return _id(b, label, None, size, index)


@builder
def sync(
    b: ir.IRBuilder,
    label: str,
    *,
    count: Int | None = None,
    size: int = 1,
    index: Int = 0,
    aligned: bool = True,
) -> ir.Value:
    """`barrier.sync` on the barrier `label`, or on one of an array of `size` barriers."""
    return barrier.sync(b, _id(b, label, count, size, index), count=count, aligned=aligned)


@builder
def arrive(
    b: ir.IRBuilder, label: str, *, count: Int, size: int = 1, index: Int = 0, aligned: bool = True
) -> ir.Value:
    """`barrier.arrive` on the barrier `label`, or on one of an array of `size` barriers."""
    return barrier.arrive(b, _id(b, label, count, size, index), count=count, aligned=aligned)


@builder
def warpgroup_sync(b: ir.IRBuilder) -> ir.Value:
    """Waits for the 128 threads of the caller's warpgroup. Each warpgroup has its own barrier."""
    size = max(1, most_threads(b) // WARPGROUP)
    index = b.udiv(sreg.thread_index(b), I32(WARPGROUP)) if size > 1 else 0
    # A function that is no kernel allows for more warpgroups than its caller may.
    own = _id(b, "warpgroup", WARPGROUP, size, index, may_grow=True)
    return barrier.sync(b, own, count=WARPGROUP)


@builder
def cluster_sync(b: ir.IRBuilder) -> ir.Value:
    """Waits for all threads of the cluster. Before sm_90 a cluster is one CTA."""
    return cluster.sync(b) if available(b, CLUSTERS) else barrier.sync(b)


def meet(b: ir.IRBuilder, group: Group | None) -> None:
    """The barrier of `group`, or of the whole CTA."""
    if group is None:
        barrier.sync(b)
    else:
        sync(b, _checked(b, group).label, count=group.count)


def rank_in(b: ir.IRBuilder, group: Group | None) -> ir.Value:
    thread = sreg.thread_index(b)
    return thread if group is None else b.sub(thread, I32(_checked(b, group).first))


def size_of(b: ir.IRBuilder, group: Group | None) -> ir.Value:
    return sreg.thread_count(b) if group is None else I32(_checked(b, group).count)


def leads(b: ir.IRBuilder, group: Group | None) -> ir.Value:
    """Whether this thread is the one that acts for the group."""
    return b.icmp_unsigned("==", rank_in(b, group), I32(0))


def _checked(b: ir.IRBuilder, group: Group) -> Group:
    if not isinstance(group, Group):
        raise wrong_type("group", "a named.Group", group)
    if group.first + group.count > most_threads(b):
        raise BuilderError(
            f"the group {group.label!r} ends at thread {group.first + group.count - 1},"
            f" but the block has {most_threads(b)} threads"
        )
    return group


def _id(
    b: ir.IRBuilder, label: str, count: Int | None, size: int, index: Int, may_grow: bool = False
) -> ir.Value:
    if not isinstance(label, str):
        raise wrong_type("the barrier's label", "a string", label)
    size = immediate(size, "size", 1, IDS[1])
    offset = integer(b, index, "index", within=(0, size - 1))
    threads = None if count is None else known_integer(barrier.thread_count(b, count))
    first = barrier_ids.named_id(b.function, label, size, may_grow=may_grow)
    if threads and first.count not in (None, threads):
        raise BuilderError(
            f"the barrier {label!r} counts {threads} threads here, but {first.count} before",
            cure=f"use one count, or another name than at {first.location}",
        )
    first.count = threads or first.count
    return first if known_integer(offset) == 0 else b.add(first, offset)
