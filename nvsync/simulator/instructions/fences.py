"""Fences. They change no value here, so they are only reported."""

from __future__ import annotations

from nvsync.ptx.effects import Mode, Scope, is_sequential
from nvsync.ptx.flow import Op
from nvsync.simulator.addressing import locate
from nvsync.simulator.events import Bridge, Fence, ProxyFence
from nvsync.simulator.operands import Decoder, Execute
from nvsync.simulator.sleeping import hold
from nvsync.simulator.state import Strand

_ASYNC: dict[str, tuple[Bridge, ...]] = {
    "": ("async shared::cluster", "async global"),
    "global": ("async global",),
    "shared": ("async shared",),
    "shared::cluster": ("async shared::cluster",),
}


def fence(d: Decoder) -> Execute:
    shared_only = any(word.startswith("sync_restrict") for word in d.words)
    if d.has("proxy", "mbarrier_init") and not shared_only:
        return _proxy_fence(d)
    mode = Mode(
        scope=d.scope(Scope.GPU), acquires=not d.has("release"), releases=not d.has("acquire")
    )
    sequential, is_proxy = is_sequential(d.op.instruction), d.has("proxy")

    def run(strand: Strand) -> Op | None:
        world, actor = strand.cta.world, strand.actor()
        if sequential and world.schedule.chooses_at(d.op):
            if not world.schedule.admits_fence(actor):
                return hold(strand)
            world.changes += world.schedule.goes_singly
        if is_proxy:
            world.emit(
                ProxyFence(actor, "async shared" if mode.releases else "async shared::cluster")
            )
        # The ISA's examples put a proxy release before a relaxed arrival, but acquire by a wait.
        if mode.releases or not is_proxy:
            world.emit(Fence(actor, mode, sequential, shared_only))
        return None

    return run


def _proxy_fence(d: Decoder) -> Execute:
    bridges: tuple[Bridge, ...] = ()
    if d.has("mbarrier_init"):
        bridges = ("init",)
    elif d.has("tensormap::generic"):
        bridges = ("map release" if d.has("release") else "map acquire",)
    elif d.has("async"):
        bridges = _ASYNC[d.space]
    elif not d.has("alias"):  # no two addresses alias here
        raise d.unmodelled()
    address = d.address(d.operands[0], "") if "map acquire" in bridges else None

    def run(strand: Strand) -> None:
        pieces = locate(strand.cta, strand.lanes, "", address(strand), 1) if address else ()
        maps = [(buffer.region, at) for buffer, _, offsets in pieces for at in offsets.tolist()]
        for bridge in bridges:
            strand.cta.world.emit(ProxyFence(strand.actor(), bridge, maps, d.scope(Scope.SYS)))

    return run
