"""Asynchronous copies: a few bytes per thread (`cp_async`), or bulk and tensor copies.

A copy is unordered until its completion is observed, through a group of the thread that started it
or through an mbarrier. Until then, touching its destination or writing its source is a race.
Bulk and tensor copies use the async proxy: data that threads wrote needs `fence.proxy_async` before
such a copy reads it. `cache_hint` is an L2 policy from `memory.createpolicy`. See "Data Movement
and Conversion Instructions: Asynchronous copy" in the PTX ISA.
"""

from __future__ import annotations

from typing import Literal

from llvmlite import ir

from nvsync.errors import BuilderError
from nvsync.ops.addresses import own_address
from nvsync.ops.builder import emits
from nvsync.ops.bulk_copy import (
    bulk_commit_group,
    bulk_load,
    bulk_store,
    bulk_to_peer,
    bulk_wait_group,
    cache_policy,
    optional_operands,
    prefetch_tensor_map,
    tensor_load,
    tensor_store,
)
from nvsync.ops.emit import available, emit
from nvsync.ops.inline_asm import call_asm
from nvsync.ops.kernel import TENSOR_MAP
from nvsync.ops.mbarrier import ALIGN
from nvsync.ops.operands import I32, Bool, Int, immediate, integer, pointer, predicate
from nvsync.ops.records import OpRecord
from nvsync.ops.wgmma import MAX_PENDING
from nvsync.target import ANY, needs

__all__ = [
    "TENSOR_MAP",
    "bulk_commit_group",
    "bulk_load",
    "bulk_store",
    "bulk_to_peer",
    "bulk_wait_group",
    "commit_group",
    "cp_async",
    "mbarrier_arrive",
    "prefetch_tensor_map",
    "tensor_load",
    "tensor_store",
    "wait_all",
    "wait_group",
]

ASYNC_COPIES = needs(80, 70)

# The intrinsics take no hints, and let accesses through other pointers cross them.
_CP_ASYNC = OpRecord(
    "cp.async.<cache>.shared.global<.hint><.prefetch> [$0], [$1], <size><optional>",
    ASYNC_COPIES,
    qualifiers={f"L2::{hint}": needs(80, 74) for hint in ("cache_hint", "64B", "128B", "256B")},
    intrinsic="cp.async.<cache>.shared.global.<size><.s>",
    since=None,
)
_COMMIT_GROUP = OpRecord(
    "cp.async.commit_group", ASYNC_COPIES, intrinsic="cp.async.commit.group", since="llvm20"
)
_WAIT_GROUP = OpRecord(
    "cp.async.wait_group $0", ASYNC_COPIES, intrinsic="cp.async.wait.group", since="llvm20"
)
_WAIT_ALL = OpRecord(
    "cp.async.wait_all", ASYNC_COPIES, intrinsic="cp.async.wait.all", since="llvm20"
)
_MBARRIER_ARRIVE = OpRecord(
    "cp.async.mbarrier.arrive<.noinc><.space>.b64 [$0]",
    ASYNC_COPIES,
    intrinsic="cp.async.mbarrier.arrive<.noinc><.space>",
    since=None,  # as for mbarrier.arrive
)
_WORDS = {4: ("b32", "w0"), 8: ("v2.b32", "{w0, w1}"), 16: ("v4.b32", "{w0, w1, w2, w3}")}


@emits(_CP_ASYNC, fallback=ANY)
def cp_async(
    b: ir.IRBuilder,
    dst: ir.Value,
    src: ir.Value,
    size: Literal[4, 8, 16],
    *,
    src_size: Int | None = None,
    cache: Literal["ca", "cg"] | None = None,
    prefetch: Literal[64, 128, 256] | None = None,
    cache_hint: Int | None = None,
    pred: Bool | None = None,
) -> ir.Value:
    """Starts a copy of `size` bytes from global to shared memory, both aligned to `size`.

    Only `src_size` bytes are read, if given, and the rest become zero. `cache` is "cg" (L2 only)
    for 16 bytes and otherwise "ca", unless given. `prefetch` bytes may be brought into L2.
    Before sm_80 it is a load and a store, and the groups' builders emit nothing.
    """
    if cache == "cg" and size != 16:
        raise BuilderError(f"cache 'cg' copies only 16 bytes, not {size}", cure="use 'ca'")
    addresses = (own_address(b, dst, "dst", size).value, pointer(b, src, "src", "global"))
    valid = None if src_size is None else integer(b, src_size, "src_size", within=(0, size))
    policy = cache_policy(cache_hint)
    if not available(b, ASYNC_COPIES):
        return _copy_now(b, addresses, size, valid, pred)
    operands, optional = optional_operands(addresses, valid, policy)
    return emit(
        b,
        _CP_ASYNC,
        *operands,
        pred=pred,
        cache=cache or ("cg" if size == 16 else "ca"),
        hint=policy and "L2::cache_hint",
        prefetch=prefetch and f"L2::{prefetch}B",
        size=size,
        optional=optional,
    )


@emits(_COMMIT_GROUP, fallback=ANY)
def commit_group(b: ir.IRBuilder) -> ir.Value | None:
    """Puts the thread's uncommitted `cp_async` copies into a new group, which may be empty."""
    return emit(b, _COMMIT_GROUP) if available(b, ASYNC_COPIES) else None


@emits(_WAIT_GROUP, fallback=ANY)
def wait_group(b: ir.IRBuilder, pending: int = 0) -> ir.Value | None:
    """Waits until at most the thread's newest `pending` groups are unfinished.

    Other threads see the data after a barrier that follows.
    """
    count = I32(immediate(pending, "pending", 0, MAX_PENDING))
    return emit(b, _WAIT_GROUP, count) if available(b, ASYNC_COPIES) else None


@emits(_WAIT_ALL, fallback=ANY)
def wait_all(b: ir.IRBuilder) -> ir.Value | None:
    """Waits for all the thread's `cp_async` copies, committed or not."""
    return emit(b, _WAIT_ALL) if available(b, ASYNC_COPIES) else None


@emits(_MBARRIER_ARRIVE)
def mbarrier_arrive(
    b: ir.IRBuilder, barrier: ir.Value, *, noinc: bool = False, pred: Bool | None = None
) -> ir.Value:
    """Keeps the mbarrier's phase from ending until the thread's earlier `cp_async` copies finish.

    The thread must still arrive. With `noinc` it need not: the copies' end is one of the arrivals
    that `mbarrier.init` counted.
    """
    address = own_address(b, barrier, "the mbarrier", ALIGN, generic=True)
    return emit(b, _MBARRIER_ARRIVE, address.value, pred=pred, noinc=noinc, space=address.space)


def _copy_now(
    b: ir.IRBuilder,
    addresses: tuple[ir.Value, ir.Value],
    size: int,
    valid: ir.Value | None,
    pred: Bool | None,
) -> ir.Value:
    operands = [*addresses, predicate(b, True if pred is None else pred)]
    typ, words = _WORDS[size]
    load, store = f"ld.global.{typ} {words}, [$1];", f"@$2 st.shared.{typ} [$0], {words};"
    if valid is None:
        lines = [f"@$2 {load}", store]
    else:
        # Nothing past `valid` may be read, so a ragged end goes byte by byte, last byte first.
        operands.append(valid)
        lines = [
            ".reg .pred whole, ragged; .reg .b32 left, to; .reg .b64 from;",
            " ".join(f"mov.b32 w{word}, 0;" for word in range(size // 4)),
            f"setp.ge.and.u32 whole, $3, {size}, $2; @whole {load}",
            store,
            f"setp.lt.and.u32 ragged, $3, {size}, $2; mov.b32 left, $3;",
            "next: setp.ne.and.u32 ragged, left, 0, ragged; @!ragged bra copied;",
            "sub.u32 left, left, 1; cvt.u64.u32 from, left;",
            "add.u64 from, from, $1; add.u32 to, left, $0;",
            "ld.global.u8 w0, [from]; st.shared.u8 [to], w0; bra next;",
            "copied:",
        ]
    text = "\n\t".join([".reg .b32 w0, w1, w2, w3;", *lines])
    return call_asm(b, text, operands, convergent=False)
