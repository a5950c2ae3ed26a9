"""The cluster barrier, other CTAs' shared memory, and taking over clusters that have not started.

Every thread of the cluster that has not exited takes part in the barrier, and alternates between
`arrive` and `wait`. `aligned` promises that all threads of a warp reach this same call. See
"barrier.cluster", "mapa" and "clusterlaunchcontrol" in the PTX ISA.
"""

from __future__ import annotations

from typing import Literal, NamedTuple

from llvmlite import ir

from nvsync.ops import fence
from nvsync.ops.addresses import MAPA, cluster_address, cta_rank, mark_remote, own_address
from nvsync.ops.builder import emits
from nvsync.ops.emit import emit
from nvsync.ops.mbarrier import ALIGN
from nvsync.ops.operands import ADDRESS_SPACES, I1, I32, I64, Bool, Int, cast_pointer, space_of
from nvsync.ops.records import OpRecord
from nvsync.ops.settings import settings_of
from nvsync.target import CLUSTERS, needs

__all__ = ["Cancellation", "arrive", "mapa", "query_cancel", "sync", "try_cancel", "wait"]

LAUNCH_CONTROL = needs(100, 86)
MULTICAST_CANCEL = needs("100f 110f 120f", 86)
_RESPONSE = ir.VectorType(I64, 2)
_RESPONSE_BYTES = 16
_SEMANTICS = dict.fromkeys(("relaxed", "release", "acquire"), needs(90, 80))

_ARRIVE = OpRecord(
    "barrier.cluster.arrive<.relaxed><.aligned>",
    CLUSTERS,
    qualifiers=_SEMANTICS,
    intrinsic="barrier.cluster.arrive<.relaxed><.aligned>",
    since="llvm20",
)
_WAIT = OpRecord(
    "barrier.cluster.wait<.aligned>",
    CLUSTERS,
    qualifiers=_SEMANTICS,
    intrinsic="barrier.cluster.wait<.aligned>",
    since="llvm20",
)
_TRY_CANCEL = OpRecord(
    "clusterlaunchcontrol.try_cancel.async.shared::cta.mbarrier::complete_tx::bytes<.multicast>"
    ".b128 [$0], [$1]",
    LAUNCH_CONTROL,
    qualifiers=dict.fromkeys(("multicast", "multicast::cluster::all"), MULTICAST_CANCEL),
    intrinsic="clusterlaunchcontrol.try_cancel.async<.multicast><.shared>",
    since=None,
)


def _query(question: str, intrinsic: str, default: str = "") -> OpRecord:
    """The response travels in halves, since libNVVM's asm takes no i128."""
    return OpRecord(
        f"clusterlaunchcontrol.query_cancel.{question}.b128 $0, response",
        LAUNCH_CONTROL,
        intrinsic=f"clusterlaunchcontrol.query_cancel.{intrinsic}",
        since=None,
        effect="pure",
        convergent=False,
        before=".reg .b128 response; mov.b128 response, {$1, $2};" + default,
    )


_IS_CANCELED = _query("is_canceled.pred", "is_canceled")
_FIRST_CTAID = _query("get_first_ctaid::<axis>.b32", "get_first_ctaid.<axis>", " mov.b32 $0, -1;")


class Cancellation(NamedTuple):
    """Whether a cluster was cancelled (i1), and the index (i32) of its first CTA, or else -1."""

    is_canceled: ir.Value
    x: ir.Value
    y: ir.Value
    z: ir.Value


@emits(_ARRIVE)
def arrive(
    b: ir.IRBuilder, *, sem: Literal["release", "relaxed"] = "release", aligned: bool = True
) -> ir.Value:
    """Arrives at the cluster barrier and goes on. Releases the thread's accesses to the cluster."""
    return emit(b, _ARRIVE, relaxed=sem == "relaxed", aligned=aligned)


@emits(_WAIT)
def wait(b: ir.IRBuilder, *, aligned: bool = True) -> ir.Value:
    """Waits until all threads of the cluster have arrived, and acquires what they released."""
    return emit(b, _WAIT, aligned=aligned)


@emits(_ARRIVE, _WAIT)
def sync(
    b: ir.IRBuilder, *, sem: Literal["release", "relaxed"] = "release", aligned: bool = True
) -> ir.Value:
    """`arrive`, then `wait`. With the defaults, `cluster.sync()` of cooperative groups."""
    emit(b, _ARRIVE, relaxed=sem == "relaxed", aligned=aligned)
    return emit(b, _WAIT, aligned=aligned)


@emits(MAPA)
def mapa(b: ir.IRBuilder, pointer: ir.Value, rank: Int, *, name: str = "") -> ir.Value:
    """A pointer to the same place in the shared memory of the CTA with this `rank`.

    That CTA must have started, and must not exit while the pointer is in use: put a cluster
    barrier before and after. A shared pointer gives one in address space 7. A generic pointer
    gives a generic one, as does any in the llvm20 and libnvvm dialects, which lack that space.
    """
    address = cluster_address(b, pointer, "the pointer", 1, generic=True)
    old_reader = settings_of(b.module).dialect in ("libnvvm", "llvm20")
    if old_reader or space_of(pointer, "the pointer") == "generic":
        source = cast_pointer(b, pointer, "generic")
        typ, space, width = source.type, None, "u64"
    else:
        source = address.value
        pointee = None if pointer.type.is_opaque else pointer.type.pointee
        typ = ir.PointerType(pointee, ADDRESS_SPACES["shared::cluster"])
        space, width = "shared::cluster", "u32"
    operands = (source, cta_rank(b, rank))
    return mark_remote(emit(b, MAPA, *operands, result=typ, name=name, space=space, type=width))


@emits(_TRY_CANCEL)
def try_cancel(
    b: ir.IRBuilder,
    response: ir.Value,
    barrier: ir.Value,
    *,
    multicast: bool = False,
    pred: Bool | None = None,
) -> ir.Value:
    """Asks to cancel a cluster that has not started, so that this one can do its work.

    Writes 16 bytes to `response` (aligned to 16) and completes 16 bytes on the mbarrier; with
    `multicast`, in every CTA of the cluster, none of which may have exited. Asking again after a
    response that cancelled nothing is undefined.
    """
    operands = (
        own_address(b, response, "the response", _RESPONSE_BYTES).value,
        own_address(b, barrier, "the mbarrier", ALIGN).value,
    )
    everyone = "multicast::cluster::all" if multicast else None
    return emit(b, _TRY_CANCEL, *operands, pred=pred, multicast=everyone)


@emits(_IS_CANCELED, _FIRST_CTAID)
def query_cancel(b: ir.IRBuilder, response: ir.Value) -> Cancellation:
    """Reads the `response` of a `try_cancel`, once its mbarrier's phase has ended.

    A proxy fence follows the read, so a barrier is all that the next `try_cancel` needs.
    """
    source = own_address(b, response, "the response", _RESPONSE_BYTES).value
    source = b.bitcast(source, _RESPONSE.as_pointer(ADDRESS_SPACES["shared"]))
    loaded = b.load(source, align=_RESPONSE_BYTES, typ=_RESPONSE)
    halves = [b.extract_element(loaded, I32(index)) for index in range(2)]
    canceled = emit(b, _IS_CANCELED, *halves, result=I1)
    first = [emit(b, _FIRST_CTAID, *halves, result=I32, pred=canceled, axis=axis) for axis in "xyz"]
    fence.proxy_async(b, space="shared::cta")
    return Cancellation(canceled, *first)
