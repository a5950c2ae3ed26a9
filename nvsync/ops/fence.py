"""Fences, which order one thread's accesses and wait for no other thread.

A thread fence orders ordinary accesses, as seen by the threads in its scope. A proxy fence orders
accesses that take different paths to the same memory, such as a store and a bulk copy. See
"membar/fence" in the PTX ISA.
"""

from __future__ import annotations

from typing import Any, Literal

from llvmlite import ir

from nvsync.errors import BuilderError
from nvsync.ops.access import ScopeName
from nvsync.ops.addresses import tensor_map_address
from nvsync.ops.builder import emits
from nvsync.ops.emit import available, emit
from nvsync.ops.records import OpRecord
from nvsync.target import ANY, CLUSTERS, needs

__all__ = [
    "mbarrier_init",
    "membar",
    "proxy_alias",
    "proxy_async",
    "proxy_tensormap_acquire",
    "proxy_tensormap_release",
    "thread",
]

_ONE_WAY = needs(90, 86)
_THREAD = OpRecord(
    "fence.<sem>.<scope>",
    needs(70),
    qualifiers={"cluster": CLUSTERS, "acquire": _ONE_WAY, "release": _ONE_WAY},
    intrinsic="fence.sc.cluster",
    since=None,
)
_MEMBAR = OpRecord("membar.<level>", intrinsic="membar.<level>", since="llvm20")
_MBARRIER_INIT = OpRecord(
    "fence.mbarrier_init.release.cluster",
    needs(90, 80),
    intrinsic="fence.mbarrier_init.release.cluster",
)
_PROXY_ASYNC = OpRecord(
    "fence.proxy.async<.space>", needs(90, 80), intrinsic="fence.proxy.async<.window>"
)
_PROXY_ALIAS = OpRecord("fence.proxy.alias", needs(70, 75), intrinsic="fence.proxy.alias")
_MEMBAR_ALIAS = OpRecord("membar.proxy.alias", needs(60, 75))
_TENSORMAP_RELEASE = OpRecord(
    "fence.proxy.tensormap::generic.release.<scope>",
    needs(90, 83),
    intrinsic="fence.proxy.tensormap_generic.release.<scope>",
    since="llvm20",
)
# The intrinsic lets accesses through other pointers cross it.
_TENSORMAP_ACQUIRE = OpRecord(
    "fence.proxy.tensormap::generic.acquire.<scope> [$0], 128",
    needs(90, 83),
    intrinsic="fence.proxy.tensormap_generic.acquire.<scope>",
    since=None,
)


class _Unstated(str):
    """A default that can be told from the same word given by the caller."""


_DEFAULT_LEVEL: Any = _Unstated("gl")


@emits(_THREAD, fallback=ANY)
def thread(
    b: ir.IRBuilder,
    *,
    sem: Literal["acq_rel", "sc", "acquire", "release"] = "acq_rel",
    scope: ScopeName = "gpu",
) -> ir.Value:
    """Releases before a relaxed store, and acquires after a relaxed load, among threads in `scope`.

    Only "sc" also keeps a store ahead of a later load. Older targets get the next stronger fence:
    before sm_90 "acq_rel" for a one-way fence and "gpu" for "cluster", and `membar` before sm_70.
    """
    if scope == "cluster" and not available(b, CLUSTERS):
        scope = "gpu"
    if not available(b, _THREAD.needs):
        return emit(b, _MEMBAR, level="gl" if scope == "gpu" else scope)
    if sem != "sc" and not available(b, _ONE_WAY):
        sem = "acq_rel"
    return emit(b, _THREAD, sem=sem, scope=scope)


@emits(_MEMBAR)
def membar(
    b: ir.IRBuilder,
    *,
    scope: Literal["cta", "gpu", "sys"] | None = None,
    level: Literal["cta", "gl", "sys"] = _DEFAULT_LEVEL,
) -> ir.Value:
    """The old spelling of an "sc" fence. With the default, "gpu", it is `__threadfence()`.

    `level` is the scope as the instruction spells it.
    """
    spelled = "gl" if scope == "gpu" else scope or level
    if level is not _DEFAULT_LEVEL and level != spelled:
        raise BuilderError(f"the scope {scope!r} is not the level {level!r}", cure="give only one")
    return emit(b, _MEMBAR, level=spelled)


@emits(_MBARRIER_INIT)
def mbarrier_init(b: ir.IRBuilder) -> ir.Value:
    """Releases the thread's `mbarrier.init` calls, and nothing else, to the cluster.

    A relaxed cluster barrier then suffices before other CTAs use those mbarriers.
    """
    return emit(b, _MBARRIER_INIT)


@emits(_PROXY_ASYNC)
def proxy_async(
    b: ir.IRBuilder, *, space: Literal["global", "shared::cta", "shared::cluster"] | None = None
) -> ir.Value:
    """Orders ordinary accesses to `space` (default: all) with those of bulk copies and wgmma.

    Each thread that wrote the data fences, then a barrier, then one thread starts the copy.
    """
    return emit(b, _PROXY_ASYNC, space=space, window=space and space.replace("::", "_"))


@emits(_PROXY_ALIAS, fallback=_MEMBAR_ALIAS.needs)
def proxy_alias(b: ir.IRBuilder) -> ir.Value:
    """Orders accesses to one place through different virtual addresses. `membar` before sm_70."""
    return emit(b, _PROXY_ALIAS if available(b, _PROXY_ALIAS.needs) else _MEMBAR_ALIAS)


@emits(_TENSORMAP_RELEASE)
def proxy_tensormap_release(b: ir.IRBuilder, *, scope: ScopeName = "gpu") -> ir.Value:
    """Releases the thread's writes to tensor maps in global memory."""
    return emit(b, _TENSORMAP_RELEASE, scope=scope)


@emits(_TENSORMAP_ACQUIRE)
def proxy_tensormap_acquire(
    b: ir.IRBuilder, tensor_map: ir.Value, *, scope: ScopeName = "gpu"
) -> ir.Value:
    """Makes the thread's later tensor copies see what was released to `tensor_map`.

    A map in global memory needs it, with scope "sys" if the host wrote it. A parameter does not.
    """
    return emit(b, _TENSORMAP_ACQUIRE, tensor_map_address(b, tensor_map), scope=scope)
