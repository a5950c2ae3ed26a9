"""Follows one run: turns the simulator's events into order, and checks each against it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nvsync.checker.accesses import Access, Groups, Phase
from nvsync.checker.clocks import (
    ASYNC_GLOBAL,
    ASYNC_SHARED,
    MAP_ACQUIRED,
    MAP_RELEASED,
    VISIBLE,
)
from nvsync.checker.flags import Flags
from nvsync.checker.lifetimes import Lifetime
from nvsync.checker.ordering import Order, Releases
from nvsync.checker.phases import MBarrierPhases, NamedPhases, Step
from nvsync.checker.races import Races
from nvsync.reports import Collector
from nvsync.simulator.cta import Cta
from nvsync.simulator.events import Footprint, Mode, Observer, ProxyFence, Queue, Scope
from nvsync.simulator.flow import Op
from nvsync.simulator.instructions.barriers import ClusterBarrier, NamedBarrier
from nvsync.simulator.instructions.mbarriers import BYTES, MBarrier
from nvsync.simulator.lanes import Array, Lanes, bits_of, whole
from nvsync.simulator.memory import Buffer
from nvsync.simulator.problems import Problem
from nvsync.simulator.schedule import Schedule
from nvsync.simulator.strand import Strand

_PROXY_PLANES: dict[ProxyFence, tuple[int, int]] = {
    "async shared": (VISIBLE, ASYNC_SHARED),
    "async global": (VISIBLE, ASYNC_GLOBAL),
    "tensormap release": (VISIBLE, MAP_RELEASED),
    "tensormap acquire": (MAP_RELEASED, MAP_ACQUIRED),
}
_CLUSTER_WAIT = Mode(scope=Scope.CLUSTER, acquires=True)


class _Running:
    """What is kept of a CTA until its cluster has exited."""

    def __init__(self, cta: Cta) -> None:
        self.order = Order(cta)
        self.lifetime = Lifetime(self.order)
        self.groups: dict[Queue, Groups] = {
            queue: Groups() for queue in ("cp.async", "cp.async.bulk", "wgmma")
        }
        self.barriers: dict[NamedBarrier, NamedPhases] = {}
        self.mbarriers: dict[MBarrier, MBarrierPhases] = {}
        self.cluster_releases: Releases = {}  # these two in the CTA of rank 0
        self.cluster_ended: Releases = {}


class Monitor(Observer):
    def __init__(self, collector: Collector, schedule: Schedule) -> None:
        self._collector, self._explores = collector, schedule.number > 0
        self.now = 0
        self.dependence: tuple[Op, str] | None = None
        self._ctas: dict[Cta, _Running] = {}
        self._with_mbarriers: set[Buffer] = set()
        self._races = Races(self)
        self._flags = Flags(self._races, schedule)
        self._sequential_fences: Releases = {}

    def report(self, problem: Problem) -> None:
        self._collector.add(problem)

    def depends_on_schedule(self, op: Op, why: str) -> None:
        self.dependence = self.dependence or (op, why)

    def started(self, cta: Cta) -> None:
        self._ctas[cta] = _Running(cta)

    def exited(self, strand: Strand) -> None:
        running = self._ctas[strand.cta]
        running.lifetime.exit(self._step(strand))
        running.order.clocks.drop(strand.lanes.bits)

    def retired(self, cta: Cta) -> None:
        if any(each.alive for each in cta.cluster.ctas):
            return
        for each in cta.cluster.ctas:
            running = self._ctas.pop(each)
            for problem in running.lifetime.problems():
                self.report(problem)
            running.order.forget()
            for buffer in each.shared.values():
                self._races.shadows.pop(buffer, None)
                self._flags.forget(buffer)
                self._with_mbarriers.discard(buffer)

    def load(self, strand: Strand, at: Footprint, mode: Mode) -> Array | None:
        access = self._access(strand, at, mode)
        self._races.add(at.buffer, access)
        older = self._flags.read(access.order, at, mode, self.now) if mode.scope else None
        if older is not None:
            access.mode = replace(mode, observes=False)
        return older

    def store(
        self,
        strand: Strand,
        at: Footprint,
        mode: Mode,
        values: Sequence[Array],
        unknown: Array | None,
    ) -> None:
        access = self._access(strand, at, mode)
        if not mode.scope:
            self._races.check_own_threads(at.buffer, access, values, unknown)
            is_split = whole(access.bits) & strand.cta.threads != access.bits
            if is_split and unknown is None and not (strand.frames or strand.op.in_loop):
                access.values = values
        self._races.add(at.buffer, access)
        if mode.scope:
            self._note_contention(strand, at)
            self._flags.write(access.order, at, mode, self.now)

    def update(self, strand: Strand, at: Footprint, mode: Mode, order: Array, wrote: Array) -> None:
        for writes in (True, False):
            chosen = wrote == writes
            if chosen.any():
                part = at if chosen.all() else _part_of(at, chosen)
                access = self._access(strand, part, mode if writes else replace(mode, writes=False))
                access.turns = order if part is at else None
                self._races.add(at.buffer, access)
        if not mode.commutes:
            self._note_contention(strand, at)
        self._flags.update(self._ctas[strand.cta].order, at, mode, order, wrote, self.now)

    def issue(
        self,
        strand: Strand,
        at: Footprint,
        mode: Mode,
        ends: Queue | Sequence[MBarrier],
        values: Sequence[Array] = (),
    ) -> None:
        access = self._access(strand, at, mode, is_async=True)
        if isinstance(ends, str):
            self._ctas[strand.cta].groups[ends].add(access)
        else:
            access.phases = [self._phase(at.lanes, barrier) for barrier in ends]
        if ends == "cp.async" and mode.writes:
            self._races.check_own_threads(at.buffer, access, values, None)
        elif at.buffer.owner and ends != "wgmma":
            self._ctas[at.buffer.owner].lifetime.copy(access)
        self._races.add(at.buffer, access)

    def commit(self, strand: Strand, queue: Queue) -> None:
        self._ctas[strand.cta].groups[queue].commit(strand.lanes.bits)

    def wait_group(self, strand: Strand, queue: Queue, pending: int, reads_only: bool) -> None:
        self.now += 1
        self._ctas[strand.cta].groups[queue].wait(strand.lanes.bits, pending, reads_only, self.now)

    def fence(self, strand: Strand, mode: Mode, sequential: bool) -> None:
        _, order, bits, now = self._step(strand)
        order.fence(bits, mode, now)
        self._note_signal(strand, mode)
        if sequential and self._explores:
            order.sequence(self._sequential_fences, bits, mode.scope, now)

    def proxy_fence(self, strand: Strand, kind: ProxyFence) -> None:
        _, order, bits, now = self._step(strand)
        order.proxy_fence(bits, *_PROXY_PLANES[kind], now)

    def acquires_maps(self, buffer: Buffer, offsets: Array) -> None:
        self._races.acquired_maps.update((buffer, offset) for offset in offsets.tolist())

    def init_fence(self, strand: Strand) -> None:
        step = self._step(strand)
        for phases in self._ctas[strand.cta].mbarriers.values():
            phases.init_fence(step)

    def converge(self, strand: Strand, groups: Sequence[int], orders_memory: bool) -> None:
        order = self._ctas[strand.cta].order
        if not orders_memory:
            groups = [group for group in groups if group & order.unconverged]
        if groups:
            self.now += 1
            order.converge(groups, orders_memory, self.now)

    def barrier_arrive(self, strand: Strand, barrier: NamedBarrier, waits: bool) -> None:
        barriers = self._ctas[strand.cta].barriers
        if barrier not in barriers:
            barriers[barrier] = NamedPhases(self)
        barriers[barrier].arrive(barrier, self._step(strand))

    def barrier_complete(self, barrier: NamedBarrier) -> None:
        self._ctas[barrier.cta].barriers[barrier].complete(barrier)

    def cluster_arrive(self, strand: Strand, barrier: ClusterBarrier, mode: Mode) -> None:
        _, order, bits, now = self._step(strand)
        self._note_signal(strand, mode)
        order.publish(self._ctas[barrier.cluster.ctas[0]].cluster_releases, bits, mode, now)

    def cluster_complete(self, barrier: ClusterBarrier) -> None:
        first = self._ctas[barrier.cluster.ctas[0]]
        first.cluster_ended, first.cluster_releases = first.cluster_releases, {}

    def cluster_pass(self, strand: Strand, barrier: ClusterBarrier) -> None:
        _, order, bits, _ = self._step(strand)
        order.observe(self._ctas[barrier.cluster.ctas[0]].cluster_ended, bits, _CLUSTER_WAIT)

    def mbarrier_init(self, strand: Strand, lanes: Lanes, barrier: MBarrier) -> None:
        at = Footprint(barrier.buffer, lanes, lanes.index, np.array([barrier.offset]), BYTES)
        self.store(strand, at, Mode(writes=True), (), None)
        step = self._step(strand, lanes)
        self._ctas[barrier.cta].mbarriers[barrier] = MBarrierPhases(self, barrier, step)
        self._with_mbarriers.add(barrier.buffer)

    def mbarrier_inval(self, strand: Strand, lanes: Lanes, barrier: MBarrier) -> None:
        self._ctas[barrier.cta].mbarriers.pop(barrier).retire(self._step(strand, lanes))

    def mbarrier_arrive(
        self, strand: Strand, lanes: Lanes, barrier: MBarrier, mode: Mode, size: int
    ) -> None:
        self._phases(barrier).arrive(self._visit(strand, lanes, barrier.cta), mode, size)
        self._note_signal(strand, mode)

    def mbarrier_bytes(self, strand: Strand, lanes: Lanes, barrier: MBarrier, size: int) -> None:
        self._phases(barrier).transact(self._visit(strand, lanes, barrier.cta), size)

    def mbarrier_track(
        self, strand: Strand, lanes: Lanes, barrier: MBarrier, counted: bool
    ) -> None:
        self._ctas[strand.cta].groups["cp.async"].tracked.append(self._phase(lanes, barrier))
        self._phases(barrier).has_copies = True
        if not counted:
            self._phases(barrier).transact(self._step(strand, lanes), 0)

    def copies_are_late(self, strand: Strand, barrier: MBarrier) -> bool:
        return self._explores and self._phases(barrier).can_miss_copies(self._step(strand))

    def mbarrier_complete(self, barrier: MBarrier) -> None:
        self._phases(barrier).complete()

    def mbarrier_pass(
        self, strand: Strand, lanes: Lanes, barrier: MBarrier, mode: Mode, waited: bool
    ) -> None:
        self._phases(barrier).passes(self._step(strand, lanes), mode, waited)
        self._note_signal(strand, mode)

    def _step(self, strand: Strand, lanes: Lanes | None = None) -> Step:
        self.now += 1
        return Step(strand.op, self._ctas[strand.cta].order, (lanes or strand.lanes).bits, self.now)

    def _visit(self, strand: Strand, lanes: Lanes, owner: Cta | None, is_over: bool = True) -> Step:
        step = self._step(strand, lanes)
        if owner and owner is not strand.cta:
            for problem in self._ctas[owner].lifetime.visit(step, is_over):
                self.report(problem)
        return step

    def _access(self, strand: Strand, at: Footprint, mode: Mode, is_async: bool = False) -> Access:
        step = self._visit(strand, at.lanes, at.buffer.owner, not is_async)
        if mode.writes and at.buffer in self._with_mbarriers:
            self._overwrite_mbarriers(step, at)
        if mode.scope and not is_async:
            self._note_signal(strand, mode)
        return Access(step.op, step.order, at, mode, step.stamp, is_async)

    def _overwrite_mbarriers(self, step: Step, at: Footprint) -> None:
        assert at.buffer.owner
        start, end = int(at.offsets.min()) - BYTES, int(at.offsets.max()) + at.size
        for barrier, phases in self._ctas[at.buffer.owner].mbarriers.items():
            if barrier.buffer is at.buffer and start < barrier.offset < end:
                hit = (at.offsets < barrier.offset + BYTES) & (
                    at.offsets + at.size > barrier.offset
                )
                if hit.any():
                    phases.retire(step._replace(bits=_part_of(at, hit).lanes.bits))

    def _phases(self, barrier: MBarrier) -> MBarrierPhases:
        return self._ctas[barrier.cta].mbarriers[barrier]

    def _phase(self, lanes: Lanes, barrier: MBarrier) -> Phase:
        return Phase(lanes.bits, barrier.cta.index, self._phases(barrier).column, barrier.phase + 1)

    def _note_signal(self, strand: Strand, mode: Mode) -> None:
        self._ctas[strand.cta].order.signals[strand.op, strand.lanes.bits] = mode, self.now

    def _note_contention(self, strand: Strand, at: Footprint) -> None:
        if not self.dependence and len(set(at.offsets.tolist())) < len(at.threads):
            self.depends_on_schedule(strand.op, "lets threads compete for one address")


def _part_of(at: Footprint, chosen: Array) -> Footprint:
    threads = at.threads[np.broadcast_to(chosen, len(at.threads))]
    offsets = at.offsets if len(at.offsets) == 1 else at.offsets[chosen]
    return Footprint(at.buffer, at.lanes.only(bits_of(threads)), threads, offsets, at.size)
