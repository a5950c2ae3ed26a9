"""Threads that step aside: spinners, long loops, and those whom the schedule holds back.

A poll that finds nothing new sleeps until its address is written. Sleepers wake one at a time, and
only when nobody else can run, so a lock or a counter costs each of them a few laps.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator

import numpy as np

from nvsync.ptx import idioms
from nvsync.ptx.flow import STOP, Op
from nvsync.simulator.events import Note, WaitStart
from nvsync.simulator.lanes import Array, whole
from nvsync.simulator.memory import Buffer
from nvsync.simulator.problems import Party, Problem
from nvsync.simulator.state import Obstacle, Poll, Strand

_GRANULE = 3  # sleepers watch eight bytes
# After so many laps a loop lets others run, in case it waits for them.
_LAPS_OF_POLLING, _LAPS_OF_WORK, _PAUSES = 64, 1024, 16


class Sleep(Obstacle):
    """The rest of its warps wait beside it for a while, so that they can meet again."""

    def __init__(self, strand: Strand, polls: list[Poll], resumes_at: Op) -> None:
        self.strand: Strand | None = strand
        self.polls, self.resumes_at = polls, resumes_at
        self.mates: list[Strand] = []
        self.turn = 0  # how many parts of a held strand have gone before
        strand.wait(self)

    def keep_warps(self) -> None:
        assert self.strand
        cta, warps = self.strand.cta, whole(self.strand.lanes.bits)
        self.mates = [other for other in cta.ready if other.lanes.bits & warps]
        if self.mates:
            cta.ready = [other for other in cta.ready if not other.lanes.bits & warps]
            cta.waiting.update(dict.fromkeys(self.mates, self))

    def take_mates(self, other: Sleep) -> None:
        """Those of its own warps, from the sleep that it has split off."""
        assert self.strand and other.strand
        for mate in [
            each for each in other.mates if each.lanes.bits & ~whole(other.strand.lanes.bits)
        ]:
            self.mates.append(mate.split(~whole(other.strand.lanes.bits)))
            mate.cta.waiting[self.mates[-1]] = self
        other.mates = [each for each in other.mates if each not in self.mates]

    def release_mates(self) -> bool:
        mates, self.mates = self.mates, []
        for mate in mates:
            mate.resume(mate.op)
        return bool(mates)

    def end(self) -> bool:
        strand, self.strand = self.strand, None
        if strand:
            strand.resume(self.resumes_at)
            self.release_mates()
        return strand is not None

    def party(self) -> Party:
        assert self.strand
        actor = self.strand.actor()
        poll = next((poll for poll in reversed(self.polls) if poll.buffer), None)
        if not poll or not poll.buffer:
            return actor._replace(op=self.resumes_at).party("spinning")
        place = actor.roster.place(poll.buffer.region, int(poll.offsets.flat[0]))
        if poll.values is None:
            what = f"mbarrier {place}"
        else:
            others = " and others" if (poll.offsets != poll.offsets.flat[0]).any() else ""
            what = f"{place} (which holds {poll.values.flat[0]}){others}"
        return actor._replace(op=poll.op).party(f"spinning on {what}")


def hold(strand: Strand) -> Op:
    """It runs its instruction again once nobody else can run."""
    world, sleep = strand.cta.world, Sleep(strand, [], strand.op)
    world.held.append(sleep)
    if not world.schedule.splits_warps_at(strand.op):
        warps, ready = whole(strand.lanes.bits), strand.cta.ready
        ready += [x.split(warps) for x in ready if x.lanes.bits & warps and x.lanes.bits & ~warps]
        sleep.keep_warps()
    return STOP


def end_lap(strand: Strand) -> Op | None:
    """At a latch: goes on, unless the lap was in vain or there have been many."""
    latch, cta = strand.op, strand.cta
    strand.laps += 1
    polls = [poll for poll in strand.polls.values() if _is_inside(poll.op, latch)]
    if not polls:
        if not strand.laps % _LAPS_OF_POLLING and idioms.only_looks(latch):
            return _step_aside(strand, [])  # a spin on a weak load
        if strand.laps % _LAPS_OF_WORK:
            return None
        return _step_aside(strand, [], briefly=bool(strand.laps // _LAPS_OF_WORK % _PAUSES))
    if idioms.only_waits(latch):
        cta.world.schedule.failed_a_lap(strand.actor())
    looked = cta.changes, [(poll.buffer, poll.offsets.tobytes()) for poll in polls]
    before, left = strand.last_laps.get(latch, (None, None))
    strand.last_laps = {**strand.last_laps, latch: (looked, left)}
    if looked == before and all(map(_is_current, polls)):
        cta.world.emit(WaitStart(strand.actor()))
        return _step_aside(strand, polls)
    return None if strand.laps % _LAPS_OF_POLLING else _step_aside(strand, [])


def stir(strand: Strand, buffer: Buffer, offsets: Array, size: int) -> None:
    """Notes that threads have changed memory, for those who sleep on it."""
    strand.cta.note_change()
    if not buffer.watchers:
        return
    if offsets.size * size < 64 * len(buffer.watchers):
        hit = _granules(offsets, size) & buffer.watchers.keys()
    else:
        low, high = int(offsets.min()) >> _GRANULE, int(offsets.max()) + size - 1 >> _GRANULE
        hit = {granule for granule in buffer.watchers if low <= granule <= high}
    strand.cta.world.stirred.extend(map(buffer.watchers.pop, sorted(hit)))
    if hit and strand.cta.world.schedule.is_plain:
        _warn_of_own_warp(strand, buffer, offsets)


def state_of(strand: Strand) -> Iterator[object]:
    """All that decides what a strand will do."""
    yield strand.lanes.bits, strand.path
    frames = [(frame.call, frame.registers) for frame in strand.frames]
    for op, registers in (*frames, (strand.op, strand.registers)):
        for slot in sorted(op.routine.live(op) & idioms.steering(op.routine)):
            yield strand.lanes.each(registers[slot]).tobytes()


def _step_aside(strand: Strand, polls: list[Poll], *, briefly: bool = False) -> Op:
    latch, world = strand.op, strand.cta.world
    sleep = Sleep(strand, polls, latch.next)
    sleep.keep_warps()
    if sleep.mates:
        world.beside.append(sleep)
    for poll in polls:
        if poll.buffer:
            size = 8 if poll.values is None else poll.values.itemsize * poll.values.shape[-1]
            for granule in _granules(poll.offsets, size):
                poll.buffer.watchers.setdefault(granule, deque()).append(sleep)
    if briefly:
        world.paused.append(sleep)
    elif not (polls and idioms.only_waits(latch)):
        looked, before = strand.last_laps.get(latch, (None, None))
        left = strand.cta.changes, *state_of(strand)
        strand.last_laps = {**strand.last_laps, latch: (looked, left)}
        if left != before:
            world.restless.append(sleep)
    return STOP


def _is_inside(op: Op, latch: Op) -> bool:
    return op.block in latch.block.loop or op.routine is not latch.routine


def _is_current(poll: Poll) -> bool:
    if not poll.buffer or poll.values is None:
        return True
    now, _ = poll.buffer.load(poll.offsets, poll.values.dtype, poll.values.shape[-1])
    return now.tobytes() == poll.values.tobytes()


def _granules(offsets: Array, size: int) -> set[int]:
    return {
        granule
        for offset in set(offsets.ravel().tolist())
        for granule in range(offset >> _GRANULE, (offset + size - 1 >> _GRANULE) + 1)
    }


def _warn_of_own_warp(writer: Strand, buffer: Buffer, offsets: Array) -> None:
    """The ISA lets a lane wait for another of its warp. The assembler does not always."""
    for spinner, sleep in writer.cta.waiting.items():
        mates = whole(spinner.lanes.bits) & writer.lanes.bits
        if not (mates and isinstance(sleep, Sleep) and sleep.strand is spinner):
            continue
        polls = (poll for poll in sleep.polls if poll.buffer is buffer and poll.values is not None)
        is_awaited = any(np.isin(poll.offsets, offsets).any() for poll in polls)
        if is_awaited and not idioms.is_counted(spinner.op, (poll.op for poll in sleep.polls)):
            problem = Problem(
                "warp-waits-for-itself",
                "lanes spin until another lane of their warp writes, outside their loop; "
                "that hangs if the assembler makes the warp meet again first",
                "let one lane of each warp take part, or move the write into the loop",
                [sleep.party(), writer.party("writing", mates)],
            )
            writer.cta.world.emit(Note(problem))
