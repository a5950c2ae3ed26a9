"""Instructions that concern other clusters and other grids."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nvsync.ptx.flow import Op
from nvsync.simulator import events
from nvsync.simulator.dtypes import U32, storage
from nvsync.simulator.instructions.arithmetic import apply, parts_of
from nvsync.simulator.instructions.bulk import ASYNC_WRITE, CHUNK, deliver
from nvsync.simulator.instructions.one_by_one import OneByOne, value_of
from nvsync.simulator.lanes import Lanes
from nvsync.simulator.mbarrier_state import MBarrier
from nvsync.simulator.operands import Decoder, Execute
from nvsync.simulator.problems import Fault, Problem
from nvsync.simulator.state import Cta, Obstacle, Strand


class Primary(Obstacle):
    """The grid before a dependent one."""

    def settle(self, cta: Cta) -> None:
        if not cta.cohort.progress.awaits_primary:
            for strand in [strand for strand, what in cta.waiting.items() if what is self]:
                strand.resume(strand.op)

    def explain(self, waiting: list[Strand]) -> Problem:
        message = "threads wait for the grid before theirs, which never ends"
        parties = [strand.party("waiting for the grid before") for strand in waiting]
        return Problem("deadlock", message, None, parties, doubt=2)


def dependency(d: Decoder) -> Execute:
    def trigger(strand: Strand) -> None:
        if not strand.cta.has_triggered:
            strand.cta.world.emit(events.Trigger(strand.actor()))
            strand.cta.trigger()

    def wait(strand: Strand) -> Op | None:
        cta = strand.cta
        if cta.cohort.progress.awaits_primary:
            return strand.wait(cta.obstacles.setdefault(Primary, Primary()))
        cta.world.emit(events.PrimaryEnded(strand.actor()))
        return None

    return wait if d.has("wait") else trigger


class _TryCancel(OneByOne):
    """The response is four words: whether a cluster was cancelled, and its first CTA."""

    def __init__(self, d: Decoder) -> None:
        response, barrier = d.operands
        super().__init__(d, barrier)
        self._response = d.address(response, self.space)
        if self.space == "shared" and d.has("multicast::cluster::all"):
            self.space = "shared::cluster"  # the addresses are the CTA's own, and reach all others

    def ranks(self, strand: Strand, thread: Lanes) -> list[int]:
        return [cta.rank for cta in strand.cta.cohort.ctas if self.d.has("multicast::cluster::all")]

    def issue(self, strand: Strand, thread: Lanes, barriers: Sequence[MBarrier]) -> int:
        progress = strand.cta.cohort.progress
        if strand.cta.has_seen_cancel_fail:
            message = "try_cancel follows one that was seen to fail, which is undefined"
            raise Fault("bad-operand", message, "leave the loop at the first failure")
        if progress.grid.clusters > 1:
            strand.depends_on_timing("cancels clusters that have not started")
        words = [0] * 4
        if progress.unstarted:
            words = [1, *(int(x[0]) for x in progress.grid.position(progress.claim(1), 0))]
            progress.untriggered -= progress.grid.ranks
        address, data = value_of(self._response, strand, thread), np.array(words, U32).view("u1")
        places = self.shared_targets(strand, thread, address, CHUNK, CHUNK, barriers)
        for place, barrier in zip(places, barriers, strict=True):
            deliver(strand, thread, place, ASYNC_WRITE, barrier, data)
        return CHUNK


def launch_control(d: Decoder) -> Execute:
    if d.has("try_cancel"):
        return _TryCancel(d).run
    result, response = d.operands
    words: int | slice = slice(1, None)
    for at, name in enumerate(("is_canceled", *(f"get_first_ctaid::{axis}" for axis in "xyz"))):
        words = at if d.has(name) else words
    read = d.source(response, storage("b128"))
    query = apply(
        lambda held: parts_of(held, U32)[words], [read], d.reasons(response), d.results(result)[:3]
    )

    def run(strand: Strand) -> None:
        if strand.lanes.where(parts_of(read(strand), U32)[0] == 0):
            strand.cta.has_seen_cancel_fail = True
        query(strand)

    return run
