"""Follows one run: turns the simulator's events into order, and checks each against it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nvsync.checker import clocks, sequencing
from nvsync.checker.accesses import Accesses
from nvsync.checker.clocks import (
    FAR,
    MAP_ACQUIRED,
    NARROW,
    NOTHING,
    SHUFFLED,
    VISIBLE,
    Clock,
)
from nvsync.checker.engines import CommitGroups
from nvsync.checker.ordering import Order, Releases, RunTraits, Step
from nvsync.checker.outcome import RunOutcome
from nvsync.checker.past import Layer, Past
from nvsync.checker.phases import MBarrierPhases, NamedPhases
from nvsync.checker.records import AccessRecord
from nvsync.checker.register_changes import RegisterChanges
from nvsync.checker.running import Running
from nvsync.checker.tensor_history import TensorHistory, passed_by_commit
from nvsync.checker.versions import VersionedCells
from nvsync.ptx.effects import TCGEN05, Engine, Mode, Scope
from nvsync.simulator import events
from nvsync.simulator.events import Access, Actor, MBarrierRef, Roster
from nvsync.simulator.forking import fork
from nvsync.simulator.lanes import WARP, Array, bits_of
from nvsync.simulator.memory import Region
from nvsync.simulator.tasks import Task

_CLUSTER_WAIT, _WRITE = Mode(scope=Scope.CLUSTER, acquires=True), Mode(writes=True)
_MBARRIER_BYTES = 8


class Monitor:
    """`chooses` says that reads may find older values, so that all must be kept."""

    def __init__(
        self, tasks: Sequence[Task], past: Past, outcome: RunOutcome, chooses: bool = False
    ) -> None:
        self.past, self.outcome, self._chooses = past.copy(), outcome, chooses
        traits = [task.traits for task in tasks]
        self._listens = any(each.listens for each in traits)
        scopes = {scope for each in traits for scope in each.scopes}
        if past.layers:  # earlier batches may have had other scopes
            scopes.add(Scope.GPU)
        sequences = {scope for each in traits for scope in each.sequences}
        self._traits = RunTraits(tuple(sorted(scopes)), tuple(sorted(sequences)))
        self.cells: dict[Region, VersionedCells] = {}
        self._running: dict[Roster, Running] = {}
        self._started: dict[Task, tuple[int, Clock, list[Layer]]] = {}
        self._fences: Releases = {}
        self._accesses = Accesses(outcome, self.cells, self._running)
        self._handlers: dict[type, Callable[[Any], None]] = {
            events.Access: self._access,
            events.TaskStart: self._start_task,
            events.TaskEnd: lambda e: self.past.learn(
                self.past.ends, e.task, self.past.primary_end(e.task)
            ),
            events.Start: self._start,
            events.Fork: self._fork,
            events.Exit: self._exit,
            events.End: self._end,
            events.Note: lambda e: outcome.report(e.problem),
            events.Timing: self._timing,
            events.WaitStart: lambda e: None,
            events.Commit: lambda e: self._groups(e).commit(self.step(e.actor)),
            events.GroupWait: lambda e: self._groups(e).wait(
                self.order(e.actor), self.step(e.actor), e.pending, e.reads_only
            ),
            events.Fence: self._fence,
            events.ProxyFence: self._proxy_fence,
            events.Convergence: self._converge,
            events.BarrierArrival: self._barrier_arrival,
            events.BarrierEnd: self._barrier_end,
            events.ClusterArrival: self._cluster_arrival,
            events.ClusterEnd: self._cluster_end,
            events.ClusterPass: self._cluster_pass,
            events.MBarrierInit: self._init,
            events.MBarrierInval: self._inval,
            events.MBarrierArrival: self._mbarrier_arrival,
            events.MBarrierBytes: lambda e: self.phases(e.actor.roster, e.mbarrier).transact(
                self._visit(e.actor, e.mbarrier.region), e.size, e.is_async
            ),
            events.MBarrierTrack: self._track,
            events.MBarrierEnd: lambda e: self.phases(e.roster, e.mbarrier).complete(),
            events.MBarrierPass: self._mbarrier_pass,
            events.RegisterChange: self._change_registers,
            events.TensorAccess: self._tensor_access,
            events.TensorOrder: lambda e: self._tensors(e.actor).order(self.step(e.actor), e),
            events.Trigger: self._trigger,
            events.PrimaryEnded: self._primary_ended,
        }

    def __call__(self, event: Any) -> None:
        self._handlers[type(event)](event)

    def order(self, actor: Actor) -> Order:
        return self._running[actor.roster].order

    def is_running(self, actor: Actor) -> bool:
        return actor.roster in self._running

    def may_release(self, write: Access) -> bool:
        running = self._running[write.actor.roster]
        return write.mode.releases or running.order.has_fenced or bool(running.patterns)

    def step(self, actor: Actor) -> Step:
        self.past.now += 2  # a vector releases just before itself
        return Step(actor, self.past.now)

    def phases(self, roster: Roster, mbarrier: MBarrierRef) -> MBarrierPhases:
        return self._running[roster].mbarriers[mbarrier.region][mbarrier.offset]

    def cells_of(self, event: Access) -> VersionedCells:
        region = event.region
        table = self.cells if region.rank is None else self._running[event.actor.roster].cells
        if region not in table:
            table[region] = VersionedCells(region.rank is None, self._chooses)
            if earlier := self.past.cells.get(region):
                table[region].inherit(earlier)
        return table[region]

    def close(self, tasks: Sequence[Task]) -> Past:
        """What later batches start from."""
        self.past.close(tasks, self._accesses.shadows)
        self.past.cells.update(self.cells)
        return self.past

    def _start_task(self, event: events.TaskStart) -> None:
        past, task = self.past, event.task
        start = past.start(task)
        self._started[task] = past.keys, start, [*past.unordered(start)]
        past.keys += task.clusters

    def _start(self, event: events.Start) -> None:
        first_key, start, layers = self._started[event.roster.task]
        self._running[event.roster] = Running(
            Order(event.roster, first_key, start, self._traits), layers
        )

    def _fork(self, event: events.Fork) -> None:
        running = self._running.pop(event.roster)
        for shadow in running.shadows.values():
            shadow.is_borrowed = True
        for roster in event.parts:
            self._running[roster] = fork(running)
            self._running[roster].order.enrol(roster)

    def _exit(self, event: events.Exit) -> None:
        actor, running = event.actor, self._running[event.actor.roster]
        step, order = self.step(actor), running.order
        if running.lifetimes:
            running.lifetimes[actor.rank].exit(step)
        # What it has learnt of other tasks passes to those after its own.
        for _, clock in order.views(step) if len(self._started) > 1 else ():
            if clock is not order.start:
                trie = clocks.on(clock, VISIBLE).content.get(FAR)
                known = clocks.of_planes(
                    (clocks.EXECUTED, VISIBLE), clocks.Node({FAR: trie}) if trie else NOTHING
                )
                known = clocks.join(
                    known, clocks.of_planes([clocks.TASKS], clocks.on(clock, clocks.TASKS))
                )
                self.past.learn(self.past.ends, order.task, known)
        order.clocks[actor.rank].drop(step.bits)

    def _end(self, event: events.End) -> None:
        running = self._running.pop(event.roster)
        for problem in running.problems():
            self.outcome.report(problem)
        self._accesses.retire(running.order)

    def _timing(self, event: events.Timing) -> None:
        self.outcome.depend(event.op, event.why)
        self.outcome.timed[event.op] = None

    def _access(self, event: Access) -> None:
        actor, region, mode, ends = event.actor, event.region, event.mode, event.ends
        running = self._running[actor.roster]
        step = self._visit(actor, region, ends is None)
        if mode.writes and running.mbarriers.get(region):
            self._overwrite_mbarriers(running, event, step)
        mbarriers = () if ends is None or isinstance(ends, Engine) else ends
        phases = [
            (self.phases(actor.roster, mbarrier).column, mbarrier.phase + 1)
            for mbarrier in mbarriers
        ]
        for part in (event,) if event.wrote is None else _by_success(event):
            record = AccessRecord(part, running.order, step.stamp, phases)
            self._accesses.check(running, part, record)
        if (
            ends is not None
            and region.rank is not None
            and (not record.engine or record.engine.outlives)
        ):
            running.lifetimes[region.rank].copy(record)
        if mode.scope and ends is None:
            self._signal(step, mode)
            self.outcome.count_strong(actor)
            if self._listens and not self.outcome.has_twins:
                self.cells_of(event).access(event, running.order, step.stamp, running.patterns)
        elif mode.writes and (
            region in self.cells or region in running.cells or region in self.past.cells
        ):
            self.cells_of(event).overwrite(event.offsets, event.size)

    def _groups(self, event: events.Commit | events.GroupWait) -> CommitGroups:
        groups, key = self._running[event.actor.roster].groups, (event.actor.rank, event.engine)
        return groups.get(key) or groups.setdefault(key, CommitGroups(event.engine))

    def _fence(self, event: events.Fence) -> None:
        order, step, mode = self.order(event.actor), self.step(event.actor), event.mode
        if mode.acquires:
            order.acquire_fence(step, mode.scope, shared_only=event.shared_only)
        if event.sequential:
            self.outcome.count_strong(event.actor)
        if event.sequential and self._chooses:
            sequencing.follow_all(order, step, mode.scope, self._fences)
        elif event.sequential:
            sequencing.follow_forced(order, step, mode.scope)
        if mode.releases:
            order.release_fence(
                step, mode.scope, clocks.shared_only(step.rank) if event.shared_only else VISIBLE
            )
        self._signal(step, mode)

    def _proxy_fence(self, event: events.ProxyFence) -> None:
        order, step = self.order(event.actor), self.step(event.actor)
        seen = VISIBLE, SHUFFLED, NARROW
        if event.bridge == "init":
            order.release_fence(step, Scope.CLUSTER, clocks.INITS)
        elif event.bridge == "map acquire":
            self._accesses.acquired_maps.update(event.maps)
            for scope in (Scope.CTA, Scope.CLUSTER, Scope.GPU):
                order.bridge(step, [clocks.map_released(scope, step.rank)], [MAP_ACQUIRED])
        elif event.bridge == "map release":
            order.bridge(step, seen, [clocks.map_released(event.scope, step.rank)])
        elif event.bridge == "async global":
            order.bridge(step, seen, [clocks.ASYNC_GLOBAL])
        else:
            for rank in [step.rank] if event.bridge == "async shared" else range(order.ranks):
                order.bridge(step, (*seen, clocks.shared_only(rank)), [clocks.async_shared(rank)])

    def _converge(self, event: events.Convergence) -> None:
        order, step = self.order(event.actor), self.step(event.actor)
        if event.kind == "barrier":
            order.synchronize(step, event.groups)
            return
        order.converge(step, event.groups, spans_warps=event.kind == "warpgroup")
        if event.kind == "exchange":
            order.exchange(step, event.groups)
            self.past.now += WARP

    def _barrier_arrival(self, event: events.BarrierArrival) -> None:
        running, key = self._running[event.actor.roster], (event.actor.rank, event.number)
        if key not in running.barriers:
            running.barriers[key] = NamedPhases(running.order, self.outcome, event.number)
        running.barriers[key].arrive(self.step(event.actor))

    def _barrier_end(self, event: events.BarrierEnd) -> None:
        running, task = self._running[event.roster], event.roster.task
        running.barriers[event.rank, event.number].complete(event.rank, event.waiting)
        if not running.lifetimes and event.waiting.bit_count() == task.threads:
            running.shadows = {}  # all that has touched its shared memory is over, and known to all

    def _cluster_arrival(self, event: events.ClusterArrival) -> None:
        running, step = self._running[event.actor.roster], self.step(event.actor)
        running.order.publish(running.cluster_releases, step, event.mode)
        self._signal(step, event.mode)

    def _cluster_end(self, event: events.ClusterEnd) -> None:
        running = self._running[event.roster]
        running.cluster_ended, running.cluster_releases = running.cluster_releases, {}

    def _cluster_pass(self, event: events.ClusterPass) -> None:
        running = self._running[event.actor.roster]
        running.order.observe(running.cluster_ended, self.step(event.actor), _CLUSTER_WAIT)

    def _init(self, event: events.MBarrierInit) -> None:
        (actor, mbarrier, extent, repeats), running = event, self._running[event.actor.roster]
        step = self.step(actor)
        if repeats:
            self.phases(actor.roster, mbarrier).inits.append(step)
            return
        write = Access(
            actor, mbarrier.region, extent, np.array([mbarrier.offset]), _MBARRIER_BYTES, _WRITE
        )
        self._accesses.check(
            running, write, AccessRecord(write, running.order, step.stamp), is_init=True
        )
        phases = MBarrierPhases(running.order, self.outcome, mbarrier, step)
        running.mbarriers.setdefault(mbarrier.region, {})[mbarrier.offset] = phases

    def _inval(self, event: events.MBarrierInval) -> None:
        barriers = self._running[event.actor.roster].mbarriers[event.mbarrier.region]
        if phases := barriers.pop(event.mbarrier.offset, None):
            phases.retire(self.step(event.actor))

    def _mbarrier_arrival(self, event: events.MBarrierArrival) -> None:
        step = self._visit(event.actor, event.mbarrier.region)
        self.phases(event.actor.roster, event.mbarrier).arrive(
            step, event.mode, event.size, event.may_complete
        )
        self._signal(step, event.mode)

    def _track(self, event: events.MBarrierTrack) -> None:
        step = self._visit(event.actor, event.mbarrier.region)
        completion = self.order(event.actor).completion(step, event.engine.writes)
        if event.engine is TCGEN05:
            completion = clocks.join(completion, passed_by_commit(self.order(event.actor), step))
            self._commit(step, event.mbarrier.region.rank)
        self.phases(event.actor.roster, event.mbarrier).track(step, completion, event.counted)

    def _commit(self, step: Step, target: int | None) -> None:
        lifetimes = self._running[step.actor.roster].lifetimes
        if target is not None and target != step.rank:
            lifetimes[target].commit(step, arrives=True)
        if "cta_group::2" in step.actor.op.instruction.qualifiers:
            self._need_peer(step, "its pair commits")
            lifetimes[step.rank ^ 1].commit(step, arrives=False)

    def _need_peer(self, step: Step, doing: str) -> None:
        peer = self._running[step.actor.roster].lifetimes[step.rank ^ 1]
        if problem := peer.visit(step, is_over=False, doing=doing):
            self.outcome.report(replace(problem, code="cta-pair"))

    def _mbarrier_pass(self, event: events.MBarrierPass) -> None:
        step = self.step(event.actor)
        self.phases(event.actor.roster, event.mbarrier).passes(step, event.mode, event.waited)
        self._signal(step, event.mode)

    def _change_registers(self, event: events.RegisterChange) -> None:
        running, rank = self._running[event.actor.roster], event.actor.rank
        if rank not in running.register_changes:
            running.register_changes[rank] = RegisterChanges(running.order, self.outcome)
        running.register_changes[rank].change(self.step(event.actor), event)

    def _tensors(self, actor: Actor) -> TensorHistory:
        running = self._running[actor.roster]
        if not running.tensor_history:
            running.tensor_history = TensorHistory(running.order, self.outcome)
        return running.tensor_history

    def _tensor_access(self, event: events.TensorAccess) -> None:
        actor, step = event.actor, self.step(event.actor)
        if event.kind == "alloc" and "cta_group::2" in actor.op.instruction.qualifiers:
            self._need_peer(step, "its pair allocates")
        self._tensors(actor).access(step, event)

    def _trigger(self, event: events.Trigger) -> None:
        """Only the CTA's first counts, so only what all these threads have fenced is released."""
        order, lanes = self.order(event.actor), event.actor.lanes
        step = self.step(event.actor._replace(lanes=lanes.only(1 << lanes.first)))
        if (clock := order.fenced(step, Scope.GPU)) is not NOTHING:
            for key in order.keys.tolist():
                self.past.learn(self.past.starts, order.task, clocks.exported(clock, key))

    def _primary_ended(self, event: events.PrimaryEnded) -> None:
        order = self.order(event.actor)
        order.acquire(event.actor.rank, event.actor.lanes.bits, self.past.primary_end(order.task))

    def _visit(self, actor: Actor, region: Region, is_over: bool = True) -> Step:
        step = self.step(actor)
        if region.rank is not None and region.rank != actor.rank:
            lifetime = self._running[actor.roster].lifetimes[region.rank]
            if problem := lifetime.visit(step, is_over):
                self.outcome.report(problem)
        return step

    def _overwrite_mbarriers(self, running: Running, event: Access, step: Step) -> None:
        offsets, barriers = event.offsets, running.mbarriers[event.region]
        start, end = int(offsets.min()) - _MBARRIER_BYTES, int(offsets.max()) + event.size
        for offset in [each for each in barriers if start < each < end]:
            is_hit = (offsets < offset + _MBARRIER_BYTES) & (offsets + event.size > offset)
            if is_hit.any():
                writers = event if event.threads is not None else _part_of(event, is_hit)
                barriers.pop(offset).overwrite(Step(writers.actor, step.stamp))

    def _signal(self, step: Step, mode: Mode) -> None:
        if mode.scope:
            self.order(step.actor).signals[step.actor.op, step.rank, step.bits] = step, mode


def _by_success(event: Access) -> list[Access]:
    """A compare-and-swap that fails only reads."""
    assert event.wrote is not None
    failed = event._replace(mode=replace(event.mode, writes=False))
    parts = ((failed, ~event.wrote), (event, event.wrote))
    return [_part_of(part, chosen) for part, chosen in parts if chosen.any()]


def _part_of(event: Access, chosen: Array) -> Access:
    if chosen.all():
        return event
    lanes, offsets = event.actor.lanes, event.offsets
    actor = event.actor._replace(lanes=lanes.only(bits_of(lanes.index[chosen])))
    return event._replace(actor=actor, offsets=offsets if len(offsets) == 1 else offsets[chosen])
