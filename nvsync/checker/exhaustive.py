"""Tries every execution of a tiny program that the memory model allows.

Threads run in one order, and three things are chosen: which write each read finds, where each
write falls in coherence order, and the order of fence.sc. To find a write that has not come yet, a
read waits for it. If that write needs what its reader does next, the read is promised its value.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from nvsync.checker.ordering import Step, domain_name
from nvsync.checker.policies import Policy
from nvsync.checker.versions import Version, VersionedCell, Witness, joined
from nvsync.ptx import idioms
from nvsync.ptx.effects import Mode, Scope, is_sequential
from nvsync.ptx.flow import Op
from nvsync.simulator import events
from nvsync.simulator.events import PROMISED, Access, Actor
from nvsync.simulator.memory import Region
from nvsync.simulator.schedule import Choice, Infeasible

ThreadId: TypeAlias = tuple[int, int, int]  # its task, its CTA and its index
WriteId: TypeAlias = tuple[ThreadId, int]  # and how many of its writes to that place came before
CellId: TypeAlias = tuple[Region, int, int]  # with the cluster, if it is shared, and the offset

_FEW_RUNS = 12
_FENCES = "fence.sc"  # in place of a cell


class ChoiceTree:
    """The choices that lead to the next execution, and the writes that any has had."""

    def __init__(self) -> None:
        self.path: list[list[int]] = []  # each choice, and of how many
        # For each place and write, the values that a thread stored after it had read something.
        self.writes: dict[Hashable, dict[WriteId, dict[bytes, None]]] = {}
        self.has_grown = False
        self._runs = 0  # of this pass
        self.independent: dict[Op, set[Op]] = {}

    @property
    def expected_runs(self) -> float:
        """Judged by the share of the choices that this pass has gone through, once that tells."""
        share, done = 1.0, 0.0
        for chosen, options in self.path:
            share /= options
            done += chosen * share
        return (self._runs + 1) / (done + share) if self._runs >= _FEW_RUNS else 0

    def advance(self) -> bool:
        """A pass that has found a new write may have missed reads of it, so another follows."""
        self._runs += 1
        if self.has_grown and self._runs <= _FEW_RUNS:
            self.path = []
        while self.path and self.path[-1][0] + 1 == self.path[-1][1]:
            self.path.pop()
        if self.path:
            self.path[-1][0] += 1
            return True
        is_unsettled, self.has_grown, self._runs = self.has_grown, False, 0
        return is_unsettled


class _Promise(NamedTuple):
    reader: Witness
    mode: Mode
    place: CellId
    write: WriteId
    data: bytes
    oldest: Version  # that the reader could have found
    update: Version | None = None  # what it leaves, if it is an atomic
    store: Callable[[], None] | None = None  # puts that in memory


@dataclass
class _ThreadState:
    """Of one thread."""

    has_read: bool = False
    has_fenced: bool = False  # since it was last promised a value
    seen: set[object] | None = None  # while it waits, the versions that it has passed over
    lap: list[tuple[Op, VersionedCell | None, Version | None]] = field(default_factory=list)
    spins_on: dict[VersionedCell, bytes | None] = field(default_factory=dict)  # for ever


class Exhaustive(Policy):
    chooses = goes_singly = True

    def __init__(self, tree: ChoiceTree, splits_warps: bool) -> None:
        self.splits_warps = splits_warps
        self._tree, self._depth = tree, 0
        self._threads: dict[ThreadId, _ThreadState] = {}
        self._exited: dict[tuple[int, int], int] = {}
        self._written = Counter[tuple[ThreadId, Hashable]]()
        self._fences = 0
        self._promises: list[_Promise] = []

    @property
    def has_promises(self) -> bool:
        return bool(self._promises)

    def chooses_at(self, op: Op) -> bool:
        return op.instruction.opcode in ("ld", "st", "atom", "red") or is_sequential(op.instruction)

    def admits_fence(self, actor: Actor) -> bool:
        thread = _thread(actor)
        state = self._state(thread)
        if state.spins_on:
            return True
        if state.seen == {self._fences} or self._must_wait(actor, ()):
            return False
        if self._to_come(thread, _FENCES) and self._pick(2):
            state.seen = {self._fences}
            return False
        state.seen, self._fences = None, self._fences + 1
        self._note_write(thread, _FENCES, None)
        return True

    def choose(self, access: Access, expected: bytes | None) -> Sequence[Choice] | None:
        thread, mode = _thread(access.actor), access.mode
        state, cells, places = self._state(thread), [*self.cells(access)], _places(access)
        if state.spins_on or (not mode.writes and not mode.observes):
            return ()
        if self._must_wait(access.actor, places):
            return None
        if len(cells) > len(access.found):  # the halves of a packed value go as one
            self.monitor.outcome.timed[access.actor.op] = None
            return ()
        options = [self._options(access, each, expected) for each in cells]
        if mode.writes and not mode.updates:
            return [
                self._choice(cell, each[self._pick(len(each))])
                for cell, each in zip(cells, options, strict=True)
            ]
        versions, seen = {v for each in cells for v in each.versions}, state.seen
        if seen is not None and versions <= seen:
            return None
        if seen is not None and len(options) == 1:
            options[0] = [at for at in options[0] if cells[0].versions[at] not in seen]
        if not all(options) or (
            any(self._to_come(thread, each) for each in places) and self._pick(2)
        ):
            state.seen = {*versions}
            return None
        state.seen = None
        choices = [
            self._read(access, *each, may_promise=seen is None)
            for each in zip(cells, places, options, strict=True)
        ]
        if seen is not None and all(
            c.back == PROMISED or at.versions[-1 - c.back] in seen
            for c, at in zip(choices, cells, strict=True)
        ):
            raise Infeasible
        return choices

    def owes(self, data: bytes, store: Callable[[], None]) -> None:
        promise = self._promises[-1]
        update = Version(data, promise.reader, is_update=True)
        step = promise.reader.step
        self.monitor.order(step.actor).publish(
            update.releases, step, promise.mode, is_global=promise.reader.key >= 0
        )
        self._promises[-1] = promise._replace(update=update, store=store)

    def failed_a_lap(self, actor: Actor) -> None:
        """That adds nothing to a run in which the read waited, unless the thread spins for ever."""
        for index in actor.lanes.index.tolist():
            state = self._state((*_thread(actor)[:2], index))
            lap = [each for each in state.lap if each[0].block in actor.op.block.loop]
            state.lap = []
            polls = [(cell, version) for _, cell, version in lap if cell and version]
            if len(polls) == len(lap) and not state.spins_on:
                state.spins_on = {cell: version.data for cell, version in polls}
                if len(polls) > len(state.spins_on) and any(
                    v.data != state.spins_on[at] for at, v in polls
                ):
                    state.spins_on = {}
        self._require_spinners_stuck()

    def follow(self, event: Any) -> None:
        if isinstance(event, Access):
            self._before_access(event)
        self.monitor(event)
        if isinstance(event, Access) and event.mode.scope and event.ends is None:
            self._after_access(event)
        elif isinstance(event, events.Fence) and event.mode.acquires:
            for index in event.actor.lanes.index.tolist() if self._promises else ():
                self._state((*_thread(event.actor)[:2], index)).has_fenced = True
        elif isinstance(event, events.Exit):
            actor = event.actor
            for cta in actor.roster.ctas[actor.rank].tolist():
                key = actor.roster.task.number, cta
                self._exited[key] = self._exited.get(key, 0) | actor.lanes.bits

    def _options(self, access: Access, cell: VersionedCell, expected: bytes | None) -> list[int]:
        """The versions that it can follow, the last first. An update stays next to its read.

        One that its thread's later writes can overtake is tried apart, to learn what to promise it.
        """
        versions = cell.versions
        return [
            at
            for at in range(len(versions) - 1, self.oldest(access, cell) - 1, -1)
            if not access.mode.writes
            or expected not in (None, versions[at].data)
            or not (at + 1 < len(versions) and versions[at + 1].is_update)
            or (access.mode.updates and self._has_been_overtaken(versions[at + 1]))
        ]

    def _has_been_overtaken(self, update: Version) -> bool:
        return update.writer is not None and self._can_be_overtaken(update.writer.step.actor.op)

    def _read(
        self,
        access: Access,
        cell: VersionedCell,
        place: CellId,
        options: list[int],
        *,
        may_promise: bool,
    ) -> Choice:
        actor, thread = access.actor, _thread(access.actor)
        state, promises = self._state(thread), []
        is_simple = len(access.found) == 1 and "cas" not in actor.op.instruction.qualifiers
        if (
            may_promise
            and (is_simple or not access.mode.writes)
            and self._can_be_overtaken(actor.op)
        ):
            writes = self._tree.writes.get(place, {})
            promises = [
                (write, data) for write in self._to_come(thread, place) for data in writes[write]
            ]
        chosen = self._pick(len(options) + len(promises))
        if chosen < len(options):
            state.lap.append((actor.op, cell, cell.versions[options[chosen]]))
            return self._choice(cell, options[chosen])
        write, data = promises[chosen - len(options)]
        key = self.monitor.order(actor).key if access.region.rank is None else -1
        reader = Witness(key, Step(actor, self.monitor.past.now + 2), access.mode.scope)
        self._promises.append(
            _Promise(reader, access.mode, place, write, data, cell.versions[options[-1]])
        )
        state.has_fenced = False
        return Choice(PROMISED, data)

    def _can_be_overtaken(self, load: Op) -> bool:
        if load not in self._tree.independent:
            self._tree.independent[load] = idioms.independent_of(load)
        return any(
            op.instruction.opcode in ("st", "atom", "red") for op in self._tree.independent[load]
        )

    def _must_wait(self, actor: Actor, places: Sequence[Hashable]) -> bool:
        """Whether it needs a promised value, or follows a promised read of the same place."""
        order = self.monitor.order(actor)
        for promise in self._promises:
            load = promise.reader.step.actor
            if _thread(load) == _thread(actor) and actor.op not in self._tree.independent[load.op]:
                return True
            views = order.views(Step(actor, 0)) if promise.place in places else ()
            if any(promise.reader.is_known(order, actor.rank, *view) for view in views):
                return True
        return False

    def _before_access(self, event: Access) -> None:
        if event.mode.scope:
            return
        for region, _, offset in (promise.place for promise in self._promises):
            if (
                region is event.region
                and ((event.offsets <= offset) & (offset < event.offsets + event.size)).any()
            ):
                raise Infeasible
        if event.mode.writes:
            for index in event.actor.lanes.index.tolist():
                if state := self._threads.get((*_thread(event.actor)[:2], index)):
                    state.lap.append((event.actor.op, None, None))

    def _after_access(self, event: Access) -> None:
        thread, mode = _thread(event.actor), event.mode
        state, found = self._state(thread), self.monitor.cells_of(event)
        writes = mode.writes and (event.wrote is None or event.wrote.all())
        for at, place in enumerate(_places(event) if writes and not state.spins_on else ()):
            cell, back = found.at(place[2], mode.element), event.back[at] if event.back else 0
            index = len(cell.versions) - 1 - back
            if back == PROMISED or cell.versions[index].data != cell.versions[index - 1].data:
                state.lap.append((event.actor.op, None, None))
            if back != PROMISED:
                self._after_write(thread, place, cell, index)
        if mode.writes and not writes:  # a compare-and-swap that failed might not, if others wait
            self._expect(thread, _places(event)[0], None)
        state.has_read |= mode.observes
        if writes:
            self._require_spinners_stuck()

    def _after_write(
        self, thread: ThreadId, place: CellId, cell: VersionedCell, index: int
    ) -> None:
        versions = cell.versions
        write = self._note_write(
            thread, place, versions[index].data if self._state(thread).has_read else None
        )
        if index + 1 < len(versions) and versions[index + 1].is_update:
            raise Infeasible
        for promise in [x for x in self._promises if (x.place, x.write) == (place, write)]:
            self._keep(promise, cell, index)

    def _keep(self, promise: _Promise, cell: VersionedCell, index: int) -> None:
        version, reader, load = cell.versions[index], promise.reader, promise.reader.step
        if version.data != promise.data or promise.oldest not in cell.versions[:index]:
            raise Infeasible
        is_strong = version.writer is not None and version.writer.is_strong_with(reader)
        task, key = load.actor.roster.task, max(reader.key, 0)
        is_released = any(domain_name(task, key, load.rank, x) in version.releases for x in Scope)
        if is_strong and is_released and promise.mode.observes:
            if promise.mode.acquires or self._state(_thread(load.actor)).has_fenced:
                raise Infeasible  # that would have ordered what it has done since
            if self.monitor.is_running(load.actor):
                order = self.monitor.order(load.actor)
                order.observe(version.releases, load, promise.mode, is_global=reader.key >= 0)
        version.readers += [reader] * promise.mode.observes
        self._promises.remove(promise)
        if (update := promise.update) and promise.store:
            update.continues = is_strong
            update.releases = joined(version.releases if is_strong else None, update.releases)
            cell.versions.insert(index + 1, update)
            if cell.versions[-1] is update:
                promise.store()
            self._after_write(_thread(load.actor), promise.place, cell, index + 1)

    def _require_spinners_stuck(self) -> None:
        for state in self._threads.values():
            if any(at.versions[-1].data != data for at, data in state.spins_on.items()):
                raise Infeasible

    def _note_write(self, thread: ThreadId, place: Hashable, data: bytes | None) -> WriteId:
        write = self._expect(thread, place, data)
        self._written[thread, place] += 1
        return write

    def _expect(self, thread: ThreadId, place: Hashable, data: bytes | None) -> WriteId:
        write = thread, self._written[thread, place]
        writes = self._tree.writes.setdefault(place, {})
        if write not in writes or (data is not None and data not in writes[write]):
            self._tree.has_grown = True
            writes.setdefault(write, {}).update({} if data is None else {data: None})
        return write

    def _to_come(self, reader: ThreadId, place: Hashable) -> list[WriteId]:
        return [
            (thread, nth)
            for thread, nth in self._tree.writes.get(place, ())
            if thread != reader
            and nth >= self._written[thread, place]
            and not self._exited.get(thread[:2], 0) >> thread[2] & 1
        ]

    def _pick(self, options: int) -> int:
        path = self._tree.path
        if self._depth == len(path):
            path.append([0, options])
        self._depth += 1
        at = path[self._depth - 1][0]
        if at >= options:
            raise Infeasible
        return at

    def _state(self, thread: ThreadId) -> _ThreadState:
        return self._threads.get(thread) or self._threads.setdefault(thread, _ThreadState())

    @staticmethod
    def _choice(cell: VersionedCell, at: int) -> Choice:
        return Choice(len(cell.versions) - 1 - at, cell.versions[at].data or b"")


def _thread(actor: Actor) -> ThreadId:
    return actor.roster.task.number, int(actor.roster.ctas[actor.rank][0]), actor.lanes.first


def _places(access: Access) -> list[CellId]:
    cluster = -1 if access.region.rank is None else int(access.actor.roster.clusters[0])
    start = int(access.offsets[0])
    return [
        (access.region, cluster, at)
        for at in range(start, start + access.size, access.mode.element)
    ]
