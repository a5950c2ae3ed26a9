"""Special registers, and the linear indices made from them. See "Special Registers" in the PTX ISA.

Each is an i32 unless its description says otherwise.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

from llvmlite import ir

from nvsync.ops.builder import emits
from nvsync.ops.emit import emit
from nvsync.ops.operands import I1, I32, I64, immediate
from nvsync.ops.records import OpRecord
from nvsync.ops.settings import settings_of
from nvsync.target import ANY, CLUSTERS, Dialect, Needs, needs

__all__ = [
    "clock64",
    "cluster_ctaid",
    "cluster_ctarank",
    "cluster_nctaid",
    "cluster_nctarank",
    "clusterid",
    "cta_count",
    "cta_index",
    "ctaid",
    "envreg",
    "globaltimer",
    "laneid",
    "lanemask",
    "nclusterid",
    "nctaid",
    "ntid",
    "read",
    "thread_count",
    "thread_index",
    "tid",
    "warp_index",
]

Axis = Literal["x", "y", "z"]
RegisterName = Literal[
    "warpid", "nwarpid", "smid", "nsmid", "gridid", "is_explicit_cluster",
    "clock", "clock_hi", "globaltimer_lo", "globaltimer_hi",
    "dynamic_smem_size", "total_smem_size", "aggr_smem_size",
    "reserved_smem_offset_begin", "reserved_smem_offset_end", "reserved_smem_offset_cap",
    "reserved_smem_offset_0", "reserved_smem_offset_1", "current_graph_exec",
    "pm0", "pm1", "pm2", "pm3", "pm4", "pm5", "pm6", "pm7",
    "pm0_64", "pm1_64", "pm2_64", "pm3_64", "pm4_64", "pm5_64", "pm6_64", "pm7_64",
]  # fmt: skip


def _register(
    register: str,
    needs: Needs = ANY,
    *,
    since: Dialect | None = None,
    type: str = "u32",
    changes: bool = False,
) -> OpRecord:
    return OpRecord(
        f"mov.{type} $0, %{register}",
        needs,
        intrinsic="read.ptx.sreg."
        + register.replace("cluster_", "cluster.").replace("mask_", "mask."),
        since=since,
        effect="volatile" if changes else "pure",
        convergent=False,
    )


_TID = _register("tid.<axis>", since="libnvvm")
_NTID = _register("ntid.<axis>", since="libnvvm")
_CTAID = _register("ctaid.<axis>", since="libnvvm")
_NCTAID = _register("nctaid.<axis>", since="libnvvm")
_LANEID = _register("laneid", since="libnvvm")
_LANEMASK = _register("lanemask_<lanes>", since="llvm20")
_CLUSTERID = _register("clusterid.<axis>", CLUSTERS, since="llvm20")
_NCLUSTERID = _register("nclusterid.<axis>", CLUSTERS, since="llvm20")
_CLUSTER_CTAID = _register("cluster_ctaid.<axis>", CLUSTERS, since="llvm20")
_CLUSTER_NCTAID = _register("cluster_nctaid.<axis>", CLUSTERS, since="llvm20")
_CLUSTER_CTARANK = _register("cluster_ctarank", CLUSTERS, since="llvm20")
_CLUSTER_NCTARANK = _register("cluster_nctarank", CLUSTERS, since="llvm20")
_CLOCK64 = _register("clock64", type="u64", changes=True)
_GLOBALTIMER = _register("globaltimer", type="u64", changes=True)
_ENVREG = _register("envreg<index>", type="b32")
_WIDE_COUNTERS = [f"pm{n}_64" for n in range(8)]
_RARE = {
    "warpid": _register("warpid", changes=True),
    "nwarpid": _register("nwarpid"),
    "smid": _register("smid", changes=True),
    "nsmid": _register("nsmid"),
    "gridid": _register("gridid", type="u64"),
    "is_explicit_cluster": _register("is_explicit_cluster", CLUSTERS, type="pred"),
    "dynamic_smem_size": _register("dynamic_smem_size"),
    "total_smem_size": _register("total_smem_size"),
    "aggr_smem_size": _register("aggr_smem_size", needs(90, 81)),
    "current_graph_exec": _register("current_graph_exec", needs(50, 80), type="u64"),
    **{name: _register(name, type="u64", changes=True) for name in _WIDE_COUNTERS},
    **{
        name: _register(name, needs(80, 76), type="b32")
        for name in (f"reserved_smem_offset_{part}" for part in ("begin", "end", "cap", 0, 1))
    },
    **{
        name: _register(name, changes=True)
        for name in (
            "clock",
            "clock_hi",
            "globaltimer_lo",
            "globaltimer_hi",
            *(f"pm{n}" for n in range(8)),
        )
    },
}
_RESULTS = dict.fromkeys(("gridid", "current_graph_exec", *_WIDE_COUNTERS), I64)
_RESULTS["is_explicit_cluster"] = I1


@emits(_TID)
def tid(b: ir.IRBuilder, axis: Axis = "x", *, name: str = "") -> ir.Value:
    """The thread's index in its CTA."""
    return emit(b, _TID, result=I32, name=name, axis=axis)


@emits(_NTID)
def ntid(b: ir.IRBuilder, axis: Axis = "x", *, name: str = "") -> ir.Value:
    """The CTA's size in threads."""
    return emit(b, _NTID, result=I32, name=name, axis=axis)


@emits(_CTAID)
def ctaid(b: ir.IRBuilder, axis: Axis = "x", *, name: str = "") -> ir.Value:
    """The CTA's index in the grid."""
    return emit(b, _CTAID, result=I32, name=name, axis=axis)


@emits(_NCTAID)
def nctaid(b: ir.IRBuilder, axis: Axis = "x", *, name: str = "") -> ir.Value:
    """The grid's size in CTAs."""
    return emit(b, _NCTAID, result=I32, name=name, axis=axis)


@emits(_LANEID)
def laneid(b: ir.IRBuilder, *, name: str = "") -> ir.Value:
    """The thread's lane in its warp."""
    return emit(b, _LANEID, result=I32, name=name)


@emits(_LANEMASK)
def lanemask(
    b: ir.IRBuilder, lanes: Literal["eq", "lt", "le", "gt", "ge"], *, name: str = ""
) -> ir.Value:
    """A bit for each lane that compares so with this thread's."""
    return emit(b, _LANEMASK, result=I32, name=name, lanes=lanes)


@emits(_CLUSTERID)
def clusterid(b: ir.IRBuilder, axis: Axis = "x", *, name: str = "") -> ir.Value:
    """The cluster's index in the grid."""
    return emit(b, _CLUSTERID, result=I32, name=name, axis=axis)


@emits(_NCLUSTERID)
def nclusterid(b: ir.IRBuilder, axis: Axis = "x", *, name: str = "") -> ir.Value:
    """The grid's size in clusters."""
    return emit(b, _NCLUSTERID, result=I32, name=name, axis=axis)


@emits(_CLUSTER_CTAID)
def cluster_ctaid(b: ir.IRBuilder, axis: Axis = "x", *, name: str = "") -> ir.Value:
    """The CTA's index in its cluster."""
    return emit(b, _CLUSTER_CTAID, result=I32, name=name, axis=axis)


@emits(_CLUSTER_NCTAID)
def cluster_nctaid(b: ir.IRBuilder, axis: Axis = "x", *, name: str = "") -> ir.Value:
    """The cluster's size in CTAs."""
    return emit(b, _CLUSTER_NCTAID, result=I32, name=name, axis=axis)


@emits(_CLUSTER_CTARANK)
def cluster_ctarank(b: ir.IRBuilder, *, name: str = "") -> ir.Value:
    """The CTA's linear index in its cluster."""
    return emit(b, _CLUSTER_CTARANK, result=I32, name=name)


@emits(_CLUSTER_NCTARANK)
def cluster_nctarank(b: ir.IRBuilder, *, name: str = "") -> ir.Value:
    """The number of CTAs in the cluster."""
    return emit(b, _CLUSTER_NCTARANK, result=I32, name=name)


@emits(_CLOCK64)
def clock64(b: ir.IRBuilder, *, name: str = "") -> ir.Value:
    """The SM's cycle counter, an i64."""
    return emit(b, _CLOCK64, result=I64, name=name)


@emits(_GLOBALTIMER)
def globaltimer(b: ir.IRBuilder, *, name: str = "") -> ir.Value:
    """The GPU's time in nanoseconds, an i64."""
    return emit(b, _GLOBALTIMER, result=I64, name=name)


@emits(_ENVREG)
def envreg(b: ir.IRBuilder, index: int, *, name: str = "") -> ir.Value:
    """One of the 32 registers that the driver sets before a launch."""
    return emit(b, _ENVREG, result=I32, name=name, index=immediate(index, "index", 0, 31))


@emits(*_RARE.values())
def read(b: ir.IRBuilder, register: RegisterName, *, name: str = "") -> ir.Value:
    """Any other special register.

    `gridid`, `current_graph_exec` and `pm0_64`... are i64, and `is_explicit_cluster` is i1.
    `warpid` and `smid` can change while a thread runs: `warp_index` is the stable number.
    """
    return emit(b, _RARE[register], result=_RESULTS.get(register, I32), name=name)


@emits(_TID, _NTID)
def thread_index(b: ir.IRBuilder, *, name: str = "") -> ir.Value:
    """The thread's linear index in its CTA, x fastest."""
    shape = settings_of(b.module).blocks.get(b.function.name)
    if shape and shape[1:] == (1, 1):
        return tid(b, name=name)
    return _linear(b, tid, ntid, name)


@emits(_NTID)
def thread_count(b: ir.IRBuilder, *, name: str = "") -> ir.Value:
    """The number of threads in the CTA."""
    shape = settings_of(b.module).blocks.get(b.function.name)
    return I32(shape[0] * shape[1] * shape[2]) if shape else _volume(b, ntid, name)


@emits(_TID, _NTID)
def warp_index(b: ir.IRBuilder, *, name: str = "") -> ir.Value:
    """The warp's index in its CTA."""
    return b.lshr(thread_index(b), I32(5), name=name)


@emits(_CTAID, _NCTAID)
def cta_index(b: ir.IRBuilder, *, name: str = "") -> ir.Value:
    """The CTA's linear index in the grid, x fastest. It wraps in a grid of over 2^32 CTAs."""
    return _linear(b, ctaid, nctaid, name)


@emits(_NCTAID)
def cta_count(b: ir.IRBuilder, *, name: str = "") -> ir.Value:
    """The number of CTAs in the grid, modulo 2^32."""
    return _volume(b, nctaid, name)


_ReadAxis = Callable[[ir.IRBuilder, Axis], ir.Value]


def _linear(b: ir.IRBuilder, index: _ReadAxis, size: _ReadAxis, name: str) -> ir.Value:
    row = b.add(index(b, "y"), b.mul(size(b, "y"), index(b, "z")))
    return b.add(index(b, "x"), b.mul(size(b, "x"), row), name=name)


def _volume(b: ir.IRBuilder, size: _ReadAxis, name: str) -> ir.Value:
    return b.mul(b.mul(size(b, "x"), size(b, "y")), size(b, "z"), name=name)
