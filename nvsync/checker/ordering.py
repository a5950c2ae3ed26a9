"""What the threads of a cohort know, and how releases, acquires and fences pass it on."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from nvsync.checker import clocks
from nvsync.checker.clocks import (
    EXECUTED,
    NARROW,
    NOTHING,
    SHUFFLED,
    VISIBLE,
    Clock,
    Node,
    Partition,
    Plane,
    join,
)
from nvsync.ptx.effects import Mode, Scope
from nvsync.simulator.events import Actor, Roster
from nvsync.simulator.forking import Forked
from nvsync.simulator.lanes import WARP, Array, lanes_of, pack, units, whole
from nvsync.simulator.problems import Party
from nvsync.simulator.tasks import Task

# What has been released through a cell or a barrier, in each domain: an instance of a scope.
Releases: TypeAlias = dict[Hashable, Clock]

ANYWHERE = "anywhere"  # the domain that has the order of execution alone
_BASE = (EXECUTED, VISIBLE)
_NEAR_SCOPES = (Scope.CTA, Scope.CLUSTER)
_SPARE_COLUMNS = 8


class RunTraits(NamedTuple):
    """What all the tasks of a run can do."""

    scopes: tuple[Scope, ...]  # in which threads can synchronize through global memory
    sequences: tuple[Scope, ...]  # of fence.sc


class Step:
    """Some threads at one moment."""

    __slots__ = ("actor", "bits", "rank", "stamp")

    def __init__(self, actor: Actor, stamp: int) -> None:
        self.actor, self.stamp, self.bits, self.rank = actor, stamp, actor.lanes.bits, actor.rank


class Snapshot(NamedTuple):
    """Enough to make each thread's release later."""

    clock: Clock
    own: dict[Plane, Array]
    stamp: int


class Domain(NamedTuple):
    scope: Scope
    name: Hashable
    is_far: bool  # its clocks are exported


class Order(Forked):
    """A thread knows its own past without its clock saying so: `own` has that, plane by plane.

    An array of stamps has a row for each track, over the threads of all ranks. After those comes a
    column for each mbarrier, with the number of its phases that have ended.
    """

    def __init__(self, roster: Roster, first_key: int, start: Clock, traits: RunTraits) -> None:
        task = self.task = roster.task
        self.first_key, self.start, self.traits = first_key, start, traits
        self.enrol(roster)
        self.width, self.ranks, self.tracks = task.width, task.ranks, task.traits.tracks
        self.size = self.columns = len(self.tracks) * self.ranks * self.width
        everybody = (1 << task.threads) - 1
        self.clocks = [Partition((everybody, start)) for _ in range(self.ranks)]
        self.own: dict[Plane, Array] = {}
        # Those who have used an mbarrier since their warp, and their warpgroup, last met.
        self.unconverged = [0] * self.ranks
        self.ungathered = [0] * self.ranks
        # The last fence or strong operation of each kind, to name when one is too weak.
        self.signals: dict[object, tuple[Step, Mode]] = {}
        self._fenced: dict[tuple[int, Scope, Plane], Partition[Snapshot]] = {}
        self._observed: dict[tuple[int, Scope], Partition[Clock]] = {}  # for a fence to acquire
        # Own stamps, a plane, and the two together: a loop mostly releases the same proxy fences.
        self._last_merges: dict[tuple[Plane, int, int], tuple[Array, Node, Node]] = {}

    def enrol(self, roster: Roster) -> None:
        self.roster, self.keys = roster, roster.clusters + self.first_key
        self.key = int(self.keys[0]) if len(self.keys) == 1 else -1

    @property
    def has_fenced(self) -> bool:
        return bool(self._fenced)

    def party(self, step: Step, role: str, bits: int = -1) -> Party:
        return step.actor.party(role, bits, self.roster)

    def views(self, step: Step, bits: int = -1) -> list[tuple[int, Clock]]:
        return self.clocks[step.rank].of(step.bits & bits)

    def unknown(self, step: Step, known: Node) -> int:
        """The threads whose step a plane of this cluster does not have."""
        return step.bits & ~reached(clocks.near(known), self.task, step.rank, step.stamp)

    def not_after(self, earlier: Step, later: Step, *planes: Plane, in_full: bool = True) -> int:
        """The threads of `later` that do not know of all of `earlier`, or of any in each warp."""
        late = 0
        for bits, clock in self.views(later):
            missing = self.unknown(earlier, clocks.on(clock, *planes or [EXECUTED]))
            if not in_full:
                missing &= ~whole(earlier.bits & ~missing)
            is_one = missing.bit_count() == 1 if in_full else len(units(missing)) == 1
            if missing:
                late |= bits & ~missing if is_one and earlier.rank == later.rank else bits
        return late

    def domains(self, rank: int, scope: Scope, is_global: bool = False) -> Iterator[Domain]:
        """Those that `scope` spans, for something in global memory or else in the cluster."""
        for level in self.traits.scopes if is_global else _NEAR_SCOPES[: self.ranks]:
            if level <= scope:
                is_far = level > Scope.CLUSTER
                yield Domain(
                    level, domain_name(self.task, self.key * is_global, rank, level), is_far
                )

    def release(self, step: Step, bits: int | None = None) -> Clock:
        """All that these threads, or those in `bits`, know and have done."""
        bits = step.bits if bits is None else bits
        views = [clock for held, clock in self.clocks[step.rank].parts if held & bits]
        clock = views[0] if len(views) == 1 else clocks.join_all(views)
        return self._stamped(clock, self.own, step.stamp, step.rank, bits)

    def acquire(self, rank: int, bits: int, clock: Clock) -> None:
        if clock is not NOTHING:
            self.clocks[rank].update(bits, lambda own: join(own, clock))

    def publish(
        self,
        releases: Releases,
        step: Step,
        mode: Mode,
        *,
        is_global: bool = False,
        reach: Scope = Scope.SYS,
        traces: bool = True,
    ) -> None:
        """A strong write. Each thread also releases what came before its last fences."""
        own = self.release(step) if traces or mode.releases else NOTHING
        outside = clocks.exported(own, self.key) if is_global and mode.releases else NOTHING
        before = releases.get(ANYWHERE)
        for domain in self.domains(step.rank, reach, is_global):
            if mode.releases and domain.scope <= mode.scope:
                clock = outside if domain.is_far else own
            elif (clock := self.fenced(step, domain.scope)) is not NOTHING and domain.is_far:
                clock = clocks.exported(clock, self.key)
            if clock is not NOTHING:
                earlier = releases.get(domain.name)
                releases[domain.name] = join(earlier, clock)
                # Mostly the two have had the same releases, and so share one plane.
                is_whole = clock is (outside if is_global else own)
                if is_whole and _executed(before) is _executed(earlier):
                    releases[ANYWHERE], before = _only_executed(releases[domain.name]), own
        if own is not NOTHING and before is not own:
            timing = _only_executed(own if outside is NOTHING else outside)
            timing = clocks.exported(timing, self.key) if is_global else timing
            releases[ANYWHERE] = join(before, timing)

    def fenced(self, step: Step, scope: Scope) -> Clock:
        """What the threads' last fences of at least this scope have released."""
        released = NOTHING
        for (rank, level, plane), partition in self._fenced.items():
            for bits, snapshot in (
                partition.of(step.bits) if rank == step.rank and level >= scope else ()
            ):
                clock = self._stamped(*snapshot, rank, bits)
                released = join(
                    released, clock if plane == VISIBLE else restricted(clock, rank, plane)
                )
        return released

    def observe(
        self,
        releases: Releases,
        step: Step,
        mode: Mode,
        *,
        is_global: bool = False,
        reach: Scope = Scope.SYS,
    ) -> None:
        """A strong read. What it does not acquire waits for its thread's next fence."""
        rank, bits, acquired, source = step.rank, step.bits, NOTHING, None
        for domain in self.domains(rank, reach, is_global):
            if clock := releases.get(domain.name):
                clock = clocks.imported(clock, self.key) if domain.is_far else clock
                if mode.acquires and domain.scope <= mode.scope:
                    acquired, source = join(acquired, clock), releases[domain.name]
                elif self.task.traits.scopes:
                    observed = self._observed.setdefault(
                        (rank, domain.scope), Partition((-1, NOTHING))
                    )
                    observed.update(bits, lambda earlier: join(earlier, clock))  # noqa: B023
        timing = releases.get(ANYWHERE)
        if timing and _executed(timing) is not _executed(source):
            acquired = join(acquired, clocks.imported(timing, self.key) if is_global else timing)
        self.acquire(rank, bits, acquired)

    def acquire_fence(self, step: Step, scope: Scope, *, shared_only: bool = False) -> None:
        for (rank, level), observed in self._observed.items():
            if rank != step.rank or level > scope:
                continue
            for bits, clock in observed.of(step.bits):
                if shared_only:
                    planes = ((peer, clocks.shared_only(peer)) for peer in range(self.ranks))
                    clock = clocks.join_all([restricted(clock, *plane) for plane in planes])
                self.acquire(rank, bits, clock)
            if not shared_only:
                observed.assign([(step.bits, NOTHING)])

    def release_fence(self, step: Step, scope: Scope, plane: Plane = VISIBLE) -> None:
        partition = self._fenced.setdefault((step.rank, scope, plane), Partition())
        partition.assign(
            [(bits, Snapshot(clock, self.own, step.stamp)) for bits, clock in self.views(step)]
        )

    def bridge(self, step: Step, sources: Sequence[Plane], targets: Sequence[Plane]) -> None:
        """Makes all that the threads have on some planes known on others, their own past too."""
        self.clocks[step.rank].update(
            step.bits,
            lambda clock: join(clock, clocks.of_planes(targets, clocks.on(clock, *sources))),
        )
        select, held, made = step.actor.lanes.select, self.own.get(sources[0]), {}
        self.own = dict(self.own)
        for target in targets:
            old = self.own.get(target)
            if id(old) not in made:
                made[id(old)] = self._copy(old)
                table = self._table(made[id(old)], step.rank)
                if held is not None:
                    source = self._table(held, step.rank)[:, select]
                    table[:, select] = np.maximum(table[:, select], source)
                if sources[0] == VISIBLE:
                    table[0, select] = step.stamp
            self.own[target] = made[id(old)]

    def complete(self, rank: int, bits: int, track: str, stamp: int) -> None:
        """Each thread learns that what it gave a track before `stamp` has ended."""
        stamps = self._copy(self.own.get(VISIBLE))
        row = self._table(stamps, rank)[self.tracks.index(track)]
        select = lanes_of(bits, self.width).select
        row[select] = np.maximum(row[select], stamp)
        self.own = {**self.own, VISIBLE: stamps}

    def completion(self, step: Step, track: str) -> Clock:
        """Knows only that all which these threads have given a track has ended."""
        stamps = self._copy(None)
        row = self._table(stamps, step.rank)[self.tracks.index(track)]
        row[step.actor.lanes.select] = step.stamp
        return clocks.of_planes(_BASE, clocks.with_near(NOTHING, stamps))

    def with_phases(
        self, clock: Clock | None, column: int, phases: int, planes: Sequence[Plane] = _BASE
    ) -> Clock:
        held, made = dict((clock or NOTHING).content), dict[Node, Node]()
        for plane in planes:
            if (known := held.get(plane, NOTHING)) not in made:
                before = clocks.near(known)
                stamps = clocks.widened(
                    self._copy(None) if before is None else before, self.columns
                )
                stamps[column] = phases
                made[known] = clocks.with_near(known, stamps)
            held[plane] = made[known]
        return Node(held, clock)

    def synchronize(self, step: Step, groups: Sequence[int]) -> None:
        self.clocks[step.rank].assign([(group, self.release(step, group)) for group in groups])
        self.unconverged[step.rank] &= ~sum(groups)

    def converge(self, step: Step, groups: Sequence[int], *, spans_warps: bool) -> None:
        """That orders them in time alone, which matters only to the phases of mbarriers."""
        rank = step.rank
        apart = (self.ungathered if spans_warps else self.unconverged)[rank]
        for group in groups if apart else ():
            if group & apart:
                self.acquire(rank, group, _only_executed(self.release(step, group)))
        self.unconverged[rank] &= ~sum(groups)
        self.ungathered[rank] &= ~sum(groups) if spans_warps else -1

    def exchange(self, step: Step, groups: Sequence[int]) -> None:
        """A shuffle or a vote. It takes a stamp for each lane, so that each group has its own."""
        partition, met = self.clocks[step.rank], self._copy(self.own.get(SHUFFLED))
        row, everybody = self._table(met, step.rank)[0], sum(groups)
        if len(groups) == len(units(everybody)):
            row[lanes_of(everybody, self.width).select] = step.stamp
        else:
            for lanes in (lanes_of(group, self.width) for group in groups):
                row[lanes.select] = step.stamp + lanes.first % WARP
        self.own = {**self.own, SHUFFLED: met}
        mixed = 0
        for bits, _ in partition.parts if len(partition.parts) > 1 else ():
            mixed |= whole(bits & everybody) & everybody & ~bits
        for group in groups if mixed else ():
            if group & mixed:
                known = [clocks.on(c, VISIBLE, SHUFFLED, NARROW) for _, c in partition.of(group)]
                self.acquire(step.rank, group, clocks.of_planes([SHUFFLED], clocks.join_all(known)))

    def last_exchanges(self, rank: int) -> Array | None:
        met = self.own.get(SHUFFLED)
        return None if met is None else self._table(met, rank)[0]

    def _stamped(
        self, clock: Clock, own: dict[Plane, Array], stamp: int, rank: int, bits: int
    ) -> Clock:
        select, planes = lanes_of(bits, self.width).select, dict(clock.content)
        executed, visible = planes.get(EXECUTED, NOTHING), planes.get(VISIBLE, NOTHING)
        held = own.get(VISIBLE)
        planes[EXECUTED] = planes[VISIBLE] = self._with_own(visible, held, stamp, rank, select)
        if executed is not visible:
            planes[EXECUTED] = self._with_own(executed, held, stamp, rank, select)
        for plane, held in own.items():
            if plane == SHUFFLED:
                known = self._with_mates(planes.get(plane, NOTHING), held, rank, bits)
                planes |= {} if known is NOTHING else {plane: known}
            elif plane != VISIBLE:
                known, last = planes.get(plane, NOTHING), self._last_merges.get((plane, rank, bits))
                if not last or last[0] is not held or last[1] is not known:
                    last = held, known, self._with_own(known, held, 0, rank, select)
                    self._last_merges[plane, rank, bits] = last
                planes[plane] = last[2]
        return Node(planes, clock)

    def _with_own(
        self, known: Node, own: Array | None, stamp: int, rank: int, select: slice | Array
    ) -> Node:
        before = clocks.near(known)
        stamps = self._copy(before)
        if own is not None:
            table = self._table(stamps, rank)
            table[:, select] = np.maximum(table[:, select], self._table(own, rank)[:, select])
        if stamp:
            stamps[rank * self.width :][select] = stamp
        elif before is not None and stamps.tobytes() == before.tobytes():
            return known
        return clocks.with_near(known, stamps)

    def _with_mates(self, known: Node, met: Array | None, rank: int, bits: int) -> Node:
        """With the lanes that were in the threads' last exchange, up to then."""
        warps = whole(bits) & (1 << self.task.threads) - 1
        if met is None or warps == bits:
            return known
        stamps, last = self._copy(clocks.near(known)), self._table(met, rank)[0].reshape(-1, WARP)
        newest = (last * lanes_of(bits, self.width).mask.reshape(-1, WARP)).max(1, keepdims=True)
        row = self._table(stamps, rank)[0]
        np.maximum(row, (last * (last == newest)).ravel(), out=row)
        return clocks.with_near(known, stamps)

    def _copy(self, stamps: Array | None) -> Array:
        return np.zeros(self.size + _SPARE_COLUMNS, np.int32) if stamps is None else stamps.copy()

    def _table(self, stamps: Array, rank: int) -> Array:
        """One CTA's stamps by track and thread."""
        return stamps[: self.size].reshape(-1, self.ranks, self.width)[:, rank]


def domain_name(task: Task, key: int, rank: int, scope: Scope) -> tuple[int, ...]:
    if scope > Scope.CLUSTER:
        return scope, task.device * (scope == Scope.GPU)
    return scope, key, rank * (scope == Scope.CTA)


def reached(stamps: Array | None, task: Task, rank: int, stamp: int, track: int = 0) -> int:
    """The threads of one CTA that are known up to `stamp`."""
    if stamps is None:
        return 0
    start = (track * task.ranks + rank) * task.width
    return pack(stamps[start : start + task.threads] >= stamp)


def restricted(clock: Clock, rank: int, plane: Plane) -> Clock:
    """What a clock has for one CTA's shared memory, as knowledge on that plane alone."""
    tolerated = (NARROW, SHUFFLED) if plane == NARROW else ()
    held = clocks.on(clock, VISIBLE, clocks.shared_only(rank), *tolerated)
    known = clocks.of_planes([plane], held)
    if plane == clocks.INITS:
        return known
    proxied = clocks.async_shared(rank)
    return join(known, clocks.of_planes([proxied], clocks.on(clock, proxied)))


def _executed(clock: Clock | None) -> Node | None:
    return clock and clock.content.get(EXECUTED)


def _only_executed(clock: Clock) -> Clock:
    return clocks.of_planes([EXECUTED], clocks.on(clock, EXECUTED))
