"""Records when each warp synchronizes, for the page."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from nvsync.checker.monitor import Monitor
from nvsync.reports import MAX_EVENTS, Collector, Event, EventKind
from nvsync.simulator.events import Footprint, Mode, ProxyFence, Queue
from nvsync.simulator.instructions.barriers import ClusterBarrier, NamedBarrier
from nvsync.simulator.instructions.mbarriers import MBarrier
from nvsync.simulator.lanes import WARP, Array, Lanes, units
from nvsync.simulator.schedule import Schedule
from nvsync.simulator.strand import Strand


class RecordingMonitor(Monitor):
    def __init__(self, collector: Collector, schedule: Schedule) -> None:
        super().__init__(collector, schedule)
        self.events: list[Event] = []
        self._open: dict[int, list[tuple[int, int]]] = {}  # for each CTA, who waits in which event

    def exited(self, strand: Strand) -> None:
        self._record(strand, "exit")
        super().exited(strand)

    def spins(self, strand: Strand) -> None:
        if not any(bits & strand.lanes.bits for bits, _ in self._open.get(strand.cta.index, ())):
            self._record(strand, "spin", waits=True)

    def issue(
        self,
        strand: Strand,
        at: Footprint,
        mode: Mode,
        ends: Queue | Sequence[MBarrier],
        values: Sequence[Array] = (),
    ) -> None:
        if mode.writes or ends == "wgmma":
            lanes = None if ends == "wgmma" else at.lanes
            self._record(strand, "copy", ends if isinstance(ends, str) else ends[0], lanes)
        super().issue(strand, at, mode, ends, values)

    def wait_group(self, strand: Strand, queue: Queue, pending: int, reads_only: bool) -> None:
        self._record(strand, "wait", queue)
        super().wait_group(strand, queue, pending, reads_only)

    def converge(self, strand: Strand, groups: Sequence[int], orders_memory: bool) -> None:
        if orders_memory:
            self._record(strand, "sync", "warp")
        super().converge(strand, groups, orders_memory)

    def fence(self, strand: Strand, mode: Mode, sequential: bool) -> None:
        self._record(strand, "fence")
        super().fence(strand, mode, sequential)

    def proxy_fence(self, strand: Strand, kind: ProxyFence) -> None:
        self._record(strand, "fence")
        super().proxy_fence(strand, kind)

    def barrier_arrive(self, strand: Strand, barrier: NamedBarrier, waits: bool) -> None:
        self._record(strand, "sync" if waits else "arrive", barrier, waits=waits)
        super().barrier_arrive(strand, barrier, waits)

    def barrier_complete(self, barrier: NamedBarrier) -> None:
        super().barrier_complete(barrier)
        for strand in barrier.waiting:
            self._close(strand.cta.index, strand.lanes.bits)

    def cluster_arrive(self, strand: Strand, barrier: ClusterBarrier, mode: Mode) -> None:
        self._record(strand, "arrive", barrier)
        super().cluster_arrive(strand, barrier, mode)

    def cluster_pass(self, strand: Strand, barrier: ClusterBarrier) -> None:
        self._pass(strand, barrier)
        super().cluster_pass(strand, barrier)

    def blocks(self, strand: Strand, barrier: ClusterBarrier | MBarrier) -> None:
        self._record(strand, "wait", barrier, waits=True)

    def mbarrier_arrive(
        self, strand: Strand, lanes: Lanes, barrier: MBarrier, mode: Mode, size: int
    ) -> None:
        self._record(strand, "arrive", barrier, lanes)
        super().mbarrier_arrive(strand, lanes, barrier, mode, size)

    def mbarrier_pass(
        self, strand: Strand, lanes: Lanes, barrier: MBarrier, mode: Mode, waited: bool
    ) -> None:
        self._pass(strand, barrier)
        super().mbarrier_pass(strand, lanes, barrier, mode, waited)

    def _pass(self, strand: Strand, barrier: ClusterBarrier | MBarrier) -> None:
        if strand in strand.cta.waiting:
            self._close(strand.cta.index, strand.lanes.bits)
        else:
            self._record(strand, "wait", barrier, ended=True)

    def _record(
        self,
        strand: Strand,
        kind: EventKind,
        barrier: NamedBarrier | ClusterBarrier | MBarrier | str = "",
        lanes: Lanes | None = None,
        *,
        waits: bool = False,
        ended: bool = False,
    ) -> None:
        cta, bits, op = strand.cta.index, (lanes or strand.lanes).bits, strand.op
        self._close(cta, bits)
        if len(self.events) == MAX_EVENTS:
            return
        if waits:
            self._open.setdefault(cta, []).append((bits, len(self.events)))
        self.now += 1
        warps = tuple(warp.bit_length() // WARP - 1 for warp in units(bits))
        name, phase, end = str(barrier), None, None if waits else self.now
        if not isinstance(barrier, str):
            name, phase = barrier.name, barrier.phase - ended if barrier.phase >= ended else None
        self.events.append(
            Event(cta, warps, self.now, end, kind, name, phase, op.location, op.instruction.line)
        )

    def _close(self, cta: int, bits: int) -> None:
        waits = self._open.get(cta, [])
        for waiters, at in waits:
            if waiters & bits:
                self.events[at] = replace(self.events[at], end=self.now + 1)
        self._open[cta] = [(waiters, at) for waiters, at in waits if not waiters & bits]
