"""Enters each access in the shadows of its region, and has it checked against what is there."""

from __future__ import annotations

from collections.abc import Mapping

from nvsync.checker import collisions, race_messages
from nvsync.checker.ordering import Order, Step, domain_name
from nvsync.checker.outcome import RunOutcome
from nvsync.checker.races import RaceCheck
from nvsync.checker.records import AccessRecord
from nvsync.checker.running import Running
from nvsync.checker.shadow import History, Shadow
from nvsync.checker.versions import VersionedCells
from nvsync.ptx.effects import Mode
from nvsync.simulator.events import Access, Roster
from nvsync.simulator.memory import Region
from nvsync.simulator.problems import Party, merged

_MOST_LINKS, _MOST_SIGNALLERS = 4, 64


class Accesses:
    """`cells` and `running` are the monitor's own tables."""

    def __init__(
        self,
        outcome: RunOutcome,
        cells: Mapping[Region, VersionedCells],
        running: Mapping[Roster, Running],
    ) -> None:
        self.outcome, self.cells, self._running = outcome, cells, running
        self.shadows: dict[Region, Shadow] = {}  # of global memory
        self.acquired_maps: set[tuple[Region, int]] = set()  # that a proxy fence has named
        self._signals: dict[int, dict[object, tuple[Step, Mode]]] = {}  # of clusters that ended

    def retire(self, order: Order) -> None:
        if order.signals and len(self._signals) < _MOST_SIGNALLERS:
            self._signals[order.key] = order.signals

    def check(
        self, running: Running, event: Access, record: AccessRecord, *, is_init: bool = False
    ) -> None:
        region, mode, outcome = event.region, event.mode, self.outcome
        is_global = region.rank is None
        shadows = self.shadows if is_global else running.shadows
        shadow = shadows.get(region) or shadows.setdefault(region, Shadow(is_global))
        if mode.writes and not is_init:
            self._check_own_threads(event, record)
        elif not mode.writes:
            outcome.note_read(event.actor.op, region)
        older = [layer.shadows[region] for layer in running.layers if region in layer.shadows]
        histories = [history for each in older for history in each.look(record, event.extent)[1]]
        if mode.writes or shadow.is_written:
            cells, own = shadow.look(record, event.extent)
            histories += own
        if any(history.links for history in histories):
            if mode.proxy == "tensormap":
                self._require_acquired(event, record, histories)
            versioned = (self.cells if is_global else running.cells).get(region)
            check = RaceCheck(record, region, running.order, versioned, outcome, self._weak_links)
            check.against(shadow.kind_of(record), histories)
        if mode.writes:
            shadow.write(record, cells)
        else:
            shadow.read(record, event.extent)

    def _check_own_threads(self, event: Access, record: AccessRecord) -> None:
        actor, mode, region = event.actor, event.mode, event.region
        is_plain = not mode.scope and event.unknown is None and event.ends is None
        if is_plain and all(each.shape[-1] == 1 for each in event.values):
            record.scalars = event.values
        record.is_distinct = record.has_distinct_offsets(region.rank is None)
        if not (mode.scope or record.is_distinct):
            collisions.check_own_threads(record, event, self.outcome)
        elif not record.is_distinct:
            collisions.check_own_atomics(record, region, self.outcome)
        is_split = actor.lanes.count < record.task.threads
        if is_split and is_plain and not (actor.calls or actor.op.in_loop):
            record.values = event.values

    def _require_acquired(self, event: Access, use: AccessRecord, histories: list[History]) -> None:
        if (event.region, int(event.offsets[0])) not in self.acquired_maps:
            for kind, link in (item for history in histories for item in history.links.items()):
                if kind.writes and link.record.task is use.task:
                    self.outcome.report(race_messages.not_acquired(event.region, link.record, use))

    def _weak_links(self, earlier: AccessRecord, later: AccessRecord) -> list[Party]:
        """What either CTA has synchronized with since, that is relaxed or leaves the other out."""
        parties = []
        for own, other in ((earlier, later), (later, earlier)):
            running = self._running.get(own.actor.roster)
            signals = running.order.signals if running else self._signals.get(own.key, {})
            for step, mode in signals.values():
                is_since = step.stamp > earlier.stamp and step.rank == own.actor.rank
                if is_since and (how := _weakness(mode, own, other)):
                    parties.append(step.actor.party(f"synchronizing, but {how}"))
        return merged(parties)[:_MOST_LINKS]


def _weakness(mode: Mode, *accesses: AccessRecord) -> str:
    """Why a fence or a strong operation cannot order these accesses, if it cannot."""
    if len({domain_name(x.task, x.key, x.actor.rank, mode.scope) for x in accesses}) > 1:
        return f"only at {mode.scope.name.lower()} scope"
    return "" if mode.acquires or mode.releases else "relaxed"
