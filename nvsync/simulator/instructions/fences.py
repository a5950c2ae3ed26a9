"""Fences. They change no value here, so they are only reported."""

from __future__ import annotations

from nvsync.simulator.addressing import locate
from nvsync.simulator.events import Mode, ProxyFence, Scope
from nvsync.simulator.flow import Run
from nvsync.simulator.operands import Decoder
from nvsync.simulator.strand import Strand


def fence(d: Decoder) -> Run:
    if d.has("proxy"):
        return _proxy_fence(d)
    if d.has("mbarrier_init"):
        return lambda strand: strand.cta.machine.observer.init_fence(strand)
    mode = Mode(
        scope=d.scope(Scope.GPU), acquires=not d.has("release"), releases=not d.has("acquire")
    )
    sequential = d.opcode == "membar" or d.has("sc")
    return lambda strand: strand.cta.machine.observer.fence(strand, mode, sequential)


def _proxy_fence(d: Decoder) -> Run:
    kinds: list[ProxyFence] = []
    if d.has("tensormap::generic"):
        kinds.append("tensormap release" if d.has("release") else "tensormap acquire")
    elif d.has("async"):
        if d.space != "global":
            kinds.append("async shared")
        if d.space in ("global", ""):
            kinds.append("async global")
    elif not d.has("alias"):  # no two addresses alias here
        raise d.unmodelled()

    address = d.address(d.operands[0], "") if "tensormap acquire" in kinds else None

    def run(strand: Strand) -> None:
        for buffer, _, offsets in (
            locate(strand.cta, strand.lanes, "", address(strand), 1) if address else ()
        ):
            strand.cta.machine.observer.acquires_maps(buffer, offsets)
        for kind in kinds:
            strand.cta.machine.observer.proxy_fence(strand, kind)

    return run
