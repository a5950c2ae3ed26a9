"""The bulk and tensor copies of the `copy` family."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from llvmlite import ir

from nvsync.errors import BuilderError
from nvsync.ops import sreg
from nvsync.ops.addresses import (
    SharedAddress,
    cluster_address,
    most_cluster_ctas,
    own_address,
    tensor_map_address,
)
from nvsync.ops.builder import emits
from nvsync.ops.control import TENSOR_MEMORY
from nvsync.ops.emit import emit
from nvsync.ops.mbarrier import ALIGN, BYTES
from nvsync.ops.operands import (
    I16,
    I32,
    I64,
    Bool,
    Int,
    exact,
    immediate,
    integer,
    pointer,
    wrong_type,
)
from nvsync.ops.records import Fields, OpRecord
from nvsync.ops.wgmma import MAX_PENDING
from nvsync.target import needs

BULK_COPIES = needs(90, 80)
_BULK_ALIGN = 16
_TILE_ALIGN = 128
_MAX_RANK = 5
_ON_MBARRIER = "mbarrier::complete_tx::bytes"
_INTO_OWN_CTA = dict.fromkeys(("shared::cta", "cta"), needs(90, 86))

# The copies are asm: their intrinsics take address space 7, which older readers lack, and let
# accesses through other pointers cross them.
_LOAD = OpRecord(
    f"cp.async.bulk.<space>.global.{_ON_MBARRIER}<.multicast><.hint>"
    " [$0], [$2], $3, [$1]<optional>",
    BULK_COPIES,
    qualifiers=_INTO_OWN_CTA,
    intrinsic="cp.async.bulk.global.to.shared.<space>",
    since=None,
)
_STORE = OpRecord(
    "cp.async.bulk.global.shared::cta.bulk_group<.hint> [$0], [$1], $2<optional>",
    BULK_COPIES,
    intrinsic="cp.async.bulk.shared.cta.to.global<.bytemask>",
    since=None,
)
_TO_PEER = OpRecord(
    f"cp.async.bulk.shared::cluster.shared::cta.{_ON_MBARRIER} [$0], [$2], $3, [$1]",
    BULK_COPIES,
    intrinsic="cp.async.bulk.shared.cta.to.cluster",
    since=None,
)
_TENSOR_LOAD = OpRecord(
    f"cp.async.bulk.tensor.<rank>d.<space>.global<.tile>.{_ON_MBARRIER}<.multicast><.pair><.hint>"
    " [$0], [$2, {<coords>}], [$1]<optional>",
    BULK_COPIES,
    qualifiers=_INTO_OWN_CTA | {"cta_group::2": TENSOR_MEMORY},
    intrinsic="cp.async.bulk.tensor.g2s<.cta>.<mode>.<rank>",
    since=None,
)
_TENSOR_STORE = OpRecord(
    "cp.async.bulk.tensor.<rank>d.global.shared::cta<.tile>.bulk_group<.hint>"
    " [$1, {<coords>}], [$0]<optional>",
    BULK_COPIES,
    intrinsic="cp.async.bulk.tensor.s2g.<mode>.<rank>",
    since=None,
)
_COMMIT_GROUP = OpRecord(
    "cp.async.bulk.commit_group",
    BULK_COPIES,
    intrinsic="cp.async.bulk.commit.group",
    since="llvm20",
)
_WAIT_GROUP = OpRecord(
    "cp.async.bulk.wait_group<.read> $0",
    BULK_COPIES,
    intrinsic="cp.async.bulk.wait.group<.read>",
    since="llvm20",
)
_PREFETCH = OpRecord(
    "prefetch.tensormap [$0]",
    BULK_COPIES,
    intrinsic="prefetch.tensormap<.pointer>",
    since=None,
    effect="volatile",
    convergent=False,
)


@emits(_LOAD)
def bulk_load(
    b: ir.IRBuilder,
    dst: ir.Value,
    src: ir.Value,
    size: Int,
    *,
    mbarrier: ir.Value,
    rank: Int | None = None,
    multicast: Int | None = None,
    cache_hint: Int | None = None,
    pred: Bool | None = None,
) -> ir.Value:
    """Starts a copy from global to shared memory, which completes `size` bytes on `mbarrier`.

    Addresses and `size` are multiples of 16. `rank` moves `dst` and `mbarrier` to that CTA.
    `multicast` is a mask of ranks, each of which gets the data and the completion.
    """
    targets, mask, fields = _destination(b, dst, _BULK_ALIGN, mbarrier, rank, multicast)
    required = (*targets, pointer(b, src, "src", "global"), _size(b, size))
    return _start(b, _LOAD, required, mask, cache_hint, pred, fields)


@emits(_STORE)
def bulk_store(
    b: ir.IRBuilder,
    dst: ir.Value,
    src: ir.Value,
    size: Int,
    *,
    cache_hint: Int | None = None,
    pred: Bool | None = None,
) -> ir.Value:
    """Starts a copy from shared to global memory, which a bulk group tracks.

    Addresses and `size` are multiples of 16. Wait for it before the CTA exits.
    """
    source = own_address(b, src, "src", _BULK_ALIGN).value
    required = (pointer(b, dst, "dst", "global"), source, _size(b, size))
    return _start(b, _STORE, required, None, cache_hint, pred, {})


@emits(_TO_PEER)
def bulk_to_peer(
    b: ir.IRBuilder,
    dst: ir.Value,
    src: ir.Value,
    size: Int,
    *,
    mbarrier: ir.Value,
    rank: Int | None = None,
    pred: Bool | None = None,
) -> ir.Value:
    """Starts a copy to another CTA's shared memory, which completes `size` bytes on its `mbarrier`.

    `dst` and `mbarrier` come from `cluster.mapa`, or `rank` moves both. Addresses and `size` are
    multiples of 16. Neither CTA may exit before the copy ends.
    """
    data, barrier = _in_one_cta(b, dst, _BULK_ALIGN, mbarrier, rank)
    if data.space == "shared":
        raise BuilderError(
            "dst must lie in another CTA", cure="pass rank=, or pointers from cluster.mapa"
        )
    source = own_address(b, src, "src", _BULK_ALIGN).value
    return emit(b, _TO_PEER, data.value, barrier.value, source, _size(b, size), pred=pred)


@emits(_TENSOR_LOAD)
def tensor_load(
    b: ir.IRBuilder,
    dst: ir.Value,
    tensor_map: ir.Value,
    coords: Sequence[Int],
    *,
    mbarrier: ir.Value,
    rank: Int | None = None,
    multicast: Int | None = None,
    cta_group: Literal[1, 2] = 1,
    cache_hint: Int | None = None,
    pred: Bool | None = None,
) -> ir.Value:
    """Starts a copy of the box at `coords` (in elements, innermost first) to shared memory.

    It completes the whole box's bytes on `mbarrier`, even where the box overhangs the tensor.
    `dst` is aligned to 128 bytes, or to the pattern of a swizzled map: up to 1024. `rank` and
    `multicast` are as for `bulk_load`. With `cta_group=2` the bytes that reach either CTA of a
    `tcgen05` pair complete on the even one's mbarrier.
    """
    targets, mask, fields = _destination(b, dst, _TILE_ALIGN, mbarrier, rank, multicast, cta_group)
    fields["pair"] = "cta_group::2" if cta_group == 2 else None
    required, box = _with_box(b, targets, tensor_map, coords)
    return _start(b, _TENSOR_LOAD, required, mask, cache_hint, pred, fields | box)


@emits(_TENSOR_STORE)
def tensor_store(
    b: ir.IRBuilder,
    tensor_map: ir.Value,
    coords: Sequence[Int],
    src: ir.Value,
    *,
    cache_hint: Int | None = None,
    pred: Bool | None = None,
) -> ir.Value:
    """Starts a copy from shared memory to the box at `coords`, which a bulk group tracks.

    What overhangs the tensor's far ends is not written, and no coordinate may be negative. `src`
    is aligned as for `tensor_load`.
    """
    source = own_address(b, src, "src", _TILE_ALIGN).value
    required, box = _with_box(b, [source], tensor_map, coords, lowest=0)
    return _start(b, _TENSOR_STORE, required, None, cache_hint, pred, box)


@emits(_COMMIT_GROUP)
def bulk_commit_group(b: ir.IRBuilder, *, pred: Bool | None = None) -> ir.Value:
    """Puts the thread's uncommitted bulk and tensor stores into a new group."""
    return emit(b, _COMMIT_GROUP, pred=pred)


@emits(_WAIT_GROUP)
def bulk_wait_group(
    b: ir.IRBuilder, pending: int = 0, *, read: bool = False, pred: Bool | None = None
) -> ir.Value:
    """Waits until at most the thread's newest `pending` bulk groups are unfinished.

    With `read` it waits only until their sources have been read, and so may be reused.
    """
    count = I32(immediate(pending, "pending", 0, MAX_PENDING))
    return emit(b, _WAIT_GROUP, count, pred=pred, read=read)


@emits(_PREFETCH)
def prefetch_tensor_map(
    b: ir.IRBuilder, tensor_map: ir.Value, *, pred: Bool | None = None
) -> ir.Value:
    """Fetches a tensor map ahead of its first copy. A hint, which orders nothing."""
    return emit(b, _PREFETCH, tensor_map_address(b, tensor_map), pred=pred)


def multicast_mask(b: ir.IRBuilder, ranks: Int) -> ir.Value:
    masks = (1, (1 << most_cluster_ctas(b)) - 1)
    return integer(b, ranks, "the multicast mask", I16, within=masks)


def cache_policy(cache_hint: Int | None) -> ir.Value | None:
    return None if cache_hint is None else exact(cache_hint, "cache_hint", I64)


def optional_operands(
    required: Sequence[ir.Value], *optional: ir.Value | None
) -> tuple[list[ir.Value], str]:
    """All the operands that are there, and the text that appends the optional ones."""
    operands = [*required, *(value for value in optional if value is not None)]
    return operands, "".join(f", ${index}" for index in range(len(required), len(operands)))


def _start(
    b: ir.IRBuilder,
    op: OpRecord,
    required: Sequence[ir.Value],
    mask: ir.Value | None,
    cache_hint: Int | None,
    pred: Bool | None,
    fields: Fields,
) -> ir.Value:
    policy = cache_policy(cache_hint)
    operands, optional = optional_operands(required, mask, policy)
    fields = fields | {"hint": policy and "L2::cache_hint", "optional": optional}
    return emit(b, op, *operands, pred=pred, **fields)


def _size(b: ir.IRBuilder, size: Int) -> ir.Value:
    return integer(b, size, "the size in bytes", within=BYTES, multiple_of=_BULK_ALIGN)


def _destination(
    b: ir.IRBuilder,
    dst: ir.Value,
    align: int,
    mbarrier: ir.Value,
    rank: Int | None,
    multicast: Int | None,
    cta_group: int = 1,
) -> tuple[list[ir.Value], ir.Value | None, Fields]:
    """Where a load goes: the two addresses, the multicast mask and the fields that say so."""
    data, barrier = _in_one_cta(b, dst, align, mbarrier, rank)
    if cta_group == 2 and data.remote:
        raise BuilderError("cta_group=2 excludes rank and pointers from cluster.mapa")
    mask = None
    if multicast is not None:
        if data.remote:
            raise BuilderError(
                "multicast chooses the CTAs, so it excludes rank and pointers from cluster.mapa",
                cure="pass this CTA's own dst and mbarrier",
            )
        mask = multicast_mask(b, multicast)
    if cta_group == 2:
        even = b.and_(sreg.cluster_ctarank(b), I32(-2))
        barrier = cluster_address(b, mbarrier, "the mbarrier", ALIGN, even)
    own = mask is None and data.space == barrier.space == "shared"
    fields: Fields = {
        "space": "shared::cta" if own else "shared::cluster",
        "multicast": mask and "multicast::cluster",
    }
    return [data.value, barrier.value], mask, fields


def _in_one_cta(
    b: ir.IRBuilder, dst: ir.Value, align: int, mbarrier: ir.Value, rank: Int | None
) -> tuple[SharedAddress, SharedAddress]:
    data = cluster_address(b, dst, "dst", align, rank)
    barrier = cluster_address(b, mbarrier, "the mbarrier", ALIGN, rank)
    if (data.remote or barrier.remote) and "shared" in (data.space, barrier.space):
        raise BuilderError(
            "dst and the mbarrier must lie in the same CTA, but only one comes from cluster.mapa",
            cure="map both, or pass this CTA's pointers and rank=",
        )
    return data, barrier


def _with_box(
    b: ir.IRBuilder,
    addresses: Sequence[ir.Value],
    tensor_map: ir.Value,
    coords: Sequence[Int],
    lowest: int = -(1 << 31),
) -> tuple[list[ir.Value], Fields]:
    """The addresses followed by the map and the coordinates, and the fields that spell those."""
    if not isinstance(coords, list | tuple) or not 1 <= len(coords) <= _MAX_RANK:
        raise wrong_type("coords", f"a list of 1 to {_MAX_RANK} integers", coords)
    leading = [*addresses, tensor_map_address(b, tensor_map)]
    bounds = (lowest, (1 << 31) - 1)
    indices = [integer(b, at, "a coordinate", within=bounds, signed=True) for at in coords]
    operands, text = optional_operands(leading, *indices)
    return operands, {"rank": len(coords), "tile": True, "coords": text.removeprefix(", ")}
