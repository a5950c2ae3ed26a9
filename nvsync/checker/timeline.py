"""Records when each warp synchronizes, for the page."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

from nvsync.errors import Location
from nvsync.ptx.effects import Engine
from nvsync.simulator import events
from nvsync.simulator.events import Actor, MBarrierRef
from nvsync.simulator.lanes import WARP, lanes_of, units, whole

EventKind: TypeAlias = Literal["sync", "arrive", "wait", "copy", "product", "fence", "spin", "exit"]

MAX_EVENTS = 20_000


@dataclass(frozen=True)
class Event:
    """Warps synchronize, in logical time. `end` is None for a wait that is never released."""

    cta: int
    warps: tuple[int, ...]
    start: int
    end: int | None
    kind: EventKind
    object: str
    phase: int | None
    location: Location
    ptx_line: int


class Timeline:
    def __init__(self) -> None:
        self.events: list[Event] = []
        self._now = 0
        self._open: dict[int, list[tuple[int, int]]] = {}  # for each CTA, who waits in which event

    def __call__(self, event: Any) -> None:
        match event:
            case events.Exit(actor):
                self._record(actor, "exit")
            case events.WaitStart(actor, "") if not self._waits(actor):
                self._record(actor, "spin", waits=True)
            case events.WaitStart(actor, name, phase) if name:
                self._record(actor, "wait", name, phase, waits=True)
            case events.Access(actor, mode=mode, ends=Engine() as engine) if engine.noun != "copy":
                self._record_product(actor, engine, mode.span)
            case events.Access(actor, mode=mode, ends=ends) if (
                ends and mode.writes and not event.row
            ):
                self._record(actor, "copy", ends.name if isinstance(ends, Engine) else ends[0])
            case events.TensorAccess(actor, kind) if kind not in ("mma", "relinquish"):
                self._record(actor, "sync" if "alloc" in kind else "copy", f"tcgen05.{kind}")
            case events.TensorOrder(actor, kind):
                self._record(actor, "wait" if "wait" in kind else "fence", f"tcgen05.{kind}")
            case events.GroupWait(actor, engine):
                self._record(actor, "wait", engine.name)
            case events.Convergence(actor, _, "barrier"):
                self._record(actor, "sync", "warp")
            case events.Fence(actor) | events.ProxyFence(actor):
                self._record(actor, "fence")
            case events.BarrierArrival(actor, number, phase, waits):
                self._record(
                    actor, "sync" if waits else "arrive", f"barrier {number}", phase, waits=waits
                )
            case events.BarrierEnd(roster, rank, _, waiting):
                for cta in roster.ctas[rank].tolist():
                    self._close(cta, waiting)
            case events.ClusterArrival(actor, _, phase):
                self._record(actor, "arrive", events.CLUSTER_BARRIER, phase)
            case events.ClusterPass(actor, phase):
                self._pass(actor, events.CLUSTER_BARRIER, phase)
            case events.MBarrierArrival(actor, mbarrier):
                self._record(actor, "arrive", mbarrier)
            case events.MBarrierPass(actor, mbarrier):
                self._pass(actor, mbarrier._replace(phase=mbarrier.phase - 1))

    def _record_product(self, actor: Actor, engine: Engine, span: int) -> None:
        """Its operands are one product."""
        lanes = lanes_of(whole(actor.lanes.bits, span), actor.lanes.width)
        own = "product", actor.op.instruction.line, _warps(lanes.bits)
        if own not in [(last.kind, last.ptx_line, last.warps) for last in self.events[-1:]]:
            self._record(actor._replace(lanes=lanes), "product", engine.name)

    def _waits(self, actor: Actor) -> bool:
        cta = int(actor.roster.ctas[actor.rank][0])
        return any(bits & actor.lanes.bits for bits, _ in self._open.get(cta, ()))

    def _pass(self, actor: Actor, barrier: MBarrierRef | str, phase: int | None = None) -> None:
        if not self._waits(actor):
            self._record(actor, "wait", barrier, phase)
        for cta in actor.roster.ctas[actor.rank].tolist():
            self._close(cta, actor.lanes.bits)

    def _record(
        self,
        actor: Actor,
        kind: EventKind,
        name: MBarrierRef | str = "",
        phase: int | None = None,
        *,
        waits: bool = False,
    ) -> None:
        op, bits, roster = actor.op, actor.lanes.bits, actor.roster
        for row, cta in enumerate(roster.ctas[actor.rank].tolist()):
            self._close(cta, bits)
            if len(self.events) == MAX_EVENTS:
                continue
            if waits:
                self._open.setdefault(cta, []).append((bits, len(self.events)))
            label = name
            if isinstance(name, MBarrierRef):
                owner = int(roster.ctas[name.region.rank or 0][row])
                label, phase = (
                    f"mbarrier {name.region.place(name.offset, owner)}",
                    name.phase if name.phase >= 0 else None,
                )
            now = self._now + 1
            self.events.append(
                Event(
                    cta,
                    _warps(bits),
                    now,
                    None if waits else now,
                    kind,
                    str(label),
                    phase,
                    op.location,
                    op.instruction.line,
                )
            )
        self._now += 1

    def _close(self, cta: int, bits: int) -> None:
        waits = self._open.get(cta, [])
        for waiters, at in waits:
            if waiters & bits:
                self.events[at] = replace(self.events[at], end=self._now + 1)
        self._open[cta] = [(waiters, at) for waiters, at in waits if not waiters & bits]


def _warps(bits: int) -> tuple[int, ...]:
    return tuple(warp.bit_length() // WARP - 1 for warp in units(bits))
