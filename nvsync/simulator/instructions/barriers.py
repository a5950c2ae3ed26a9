"""A CTA's sixteen named barriers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nvsync.ptx import model
from nvsync.ptx.flow import Op, split_operands
from nvsync.simulator import events
from nvsync.simulator.dtypes import BOOL, U32
from nvsync.simulator.instructions import warp
from nvsync.simulator.instructions.cluster_barrier import cluster_barrier
from nvsync.simulator.lanes import WARP, Array, units, whole
from nvsync.simulator.meetings import meet_aligned, meet_masked
from nvsync.simulator.operands import Decoder, Execute, Reader, ReasonReader, Writer
from nvsync.simulator.problems import Fault, Problem, merged
from nvsync.simulator.state import Cta, Obstacle, Strand
from nvsync.simulator.unknowns import worst

_BARRIERS = 16
_SAME_COUNT = "give all who meet there the same count and operation, or use another barrier"


class _Vote(NamedTuple):
    """The predicate of a `barrier.red`, and where its result goes."""

    read: Reader
    reasons: ReasonReader
    write: Writer


class _BarrierUse(NamedTuple):
    """What one instruction asks. The lanes of a warp may meet at different ones."""

    readers: list[Reader]  # of the id and the count
    waits: bool
    reduction: str
    vote: _Vote | None
    is_aligned: bool


class NamedBarrier(Obstacle):
    """It counts whole warps. A `count` of 0 stands for all warps that have not exited."""

    def __init__(self, cta: Cta, number: int) -> None:
        self.cta, self.number, self.name = cta, number, f"barrier {number}"
        self.phase = self.count = self.arrived = 0
        self._arrivals: list[events.Actor] = []
        self._waiting: list[Strand] = []
        self._reduction = ""

    def room(self, count: int, reduction: str) -> int:
        """How many more warps this phase takes."""
        width = self.cta.width
        if not self._arrivals:
            self.count, self._reduction = count, reduction
        elif (count, reduction) != (self.count, self._reduction):
            # No count means the CTA's size only for as long as no warp has exited.
            everybody = width if whole(self.cta.alive).bit_count() == width else 0
            if (count or everybody, reduction) != (self.count or everybody, self._reduction):
                said = (_spell(self.count, self._reduction), _spell(count, reduction))
                message = f"threads meet at {self.name} {said[0]} and {said[1]}"
                first = self.cta.party(self._arrivals[0], f"arriving {said[0]}")
                raise Fault("count-mismatch", message, _SAME_COUNT, first)
            self.count = width
        return ((self.count or width) - self.arrived) // WARP

    def arrive(self, strands: list[Strand], warps: int) -> None:
        self.arrived += WARP * warps
        for strand in strands:
            self._forbid_second_arrival(strand)
            self._expect_one_instruction(strand)
        for strand in strands:
            actor, waits = strand.actor(), _use(strand).waits
            self.cta.world.emit(events.BarrierArrival(actor, self.number, self.phase, waits))
            self._arrivals.append(actor)
            if waits:
                self._waiting.append(strand)
                strand.wait(self)
            else:
                strand.resume()
        self.settle(self.cta)

    def settle(self, cta: Cta) -> None:
        if not self._arrivals or self.arrived < (self.count or whole(cta.alive).bit_count()):
            return
        waiting, self._waiting, self._arrivals = self._waiting, [], []
        bits = sum(strand.lanes.bits for strand in waiting)
        cta.world.emit(events.BarrierEnd(cta.cohort.roster, cta.rank, self.number, bits))
        self.phase, self.arrived = self.phase + 1, 0
        if self._reduction:
            _reduce(waiting, self._reduction)
        for strand in waiting:
            strand.resume()

    def explain(self, waiting: list[Strand]) -> Problem:
        cta = self.cta
        expected = self.count or whole(cta.alive).bit_count()
        parties = [
            s.party(f"waiting at {self.name}, which has {self.arrived} of {expected} threads")
            for s in waiting
        ]
        came = sum(actor.lanes.bits for actor in self._arrivals)
        parties += cta.departed(~came) if self.count else []
        cure = "make every thread that the barrier counts reach it, equally often"
        if expected > cta.width:
            cure = f"the CTA has only {cta.width} threads: lower the count"
        message = f"{self.name} waits for {expected} threads, but only {self.arrived} arrive"
        return Problem("deadlock", message, cure, merged(parties), doubt=1 if self.count else 2)

    def _expect_one_instruction(self, strand: Strand) -> None:
        """With a count, meeting at different instructions is what named barriers are for."""
        first = self._arrivals[0] if self._arrivals else None
        if first and not self.count and _use(strand).is_aligned and first.op is not strand.op:
            problem = Problem(
                "split-barrier",
                f"warps meet at {self.name} through different instructions, though it is aligned",
                "let every warp reach the same one, equally often; if they are meant to differ,"
                " use barrier.sync, which is not aligned",
                [strand.party("arriving"), self.cta.party(first, "arriving elsewhere")],
            )
            self.cta.world.emit(events.Note(problem))

    def _forbid_second_arrival(self, strand: Strand) -> None:
        for actor in self._arrivals:
            if twice := actor.lanes.bits & strand.lanes.bits:
                problem = Problem(
                    "barrier-overrun",
                    f"a warp comes to {self.name} again before its last use has ended",
                    "make it wait for the others before it arrives again, or use another barrier",
                    [strand.party("coming again", twice), self.cta.party(actor, "arriving", twice)],
                )
                self.cta.world.emit(events.Note(problem))


def barrier(d: Decoder) -> Execute:
    if d.has("warp"):
        return warp.sync(d)
    if d.has("cluster"):
        return cluster_barrier(d)
    results, sources = split_operands(d.op.instruction)
    reduction = next((word for word in d.words if word in ("popc", "and", "or")), "")
    number, count = [*sources[: len(sources) - bool(reduction)], model.Integer(0)][:2]
    readers = [d.known(operand, U32, "a barrier's id or count") for operand in (number, count)]
    vote = None
    if reduction:
        vote = _Vote(d.source(sources[-1], BOOL), d.reasons(sources[-1]), d.result(results[0]))
    is_aligned = d.opcode == "bar" or d.has("aligned") or d.program.image.sm < 70
    use = _BarrierUse(readers, not d.has("arrive"), reduction, vote, is_aligned)
    d.op.routine.facts[d.op] = use

    def run(strand: Strand) -> Op:
        for read in readers:
            read(strand)
        if is_aligned:
            return meet_aligned(strand, _arrive)
        return meet_masked(strand, "barrier", None, _arrive)

    return run


def _use(strand: Strand) -> _BarrierUse:
    use: _BarrierUse = strand.op.routine.facts[strand.op]
    return use


def _arrive(strands: list[Strand], groups: Sequence[int]) -> None:
    cta = strands[0].cta
    wanted: dict[tuple[int, int, str], int] = defaultdict(int)
    needs_count = 0
    for strand in strands:
        readers, waits, reduction, *_ = _use(strand)
        needs_count |= 0 if waits else strand.lanes.bits
        for lanes, (number, count) in strand.lanes.by_value(*[read(strand) for read in readers]):
            wanted[number, count, reduction] |= lanes.bits
    for (number, count, _), bits in wanted.items():
        _validate(cta, number, count, bits, bool(needs_count & bits))
    for (number, count, reduction), bits in wanted.items():
        if number not in cta.obstacles:
            cta.obstacles[number] = NamedBarrier(cta, number)
        named = cta.obstacles[number]
        assert isinstance(named, NamedBarrier)
        while bits:
            warps = units(bits)[: named.room(count, reduction)]
            taken = sum(warps) & bits
            bits &= ~taken
            parts = [strand.split(taken) for strand in strands if strand.lanes.bits & taken]
            strands = [strand for strand in strands if strand not in parts]
            named.arrive(parts, len(warps))


def _validate(cta: Cta, number: int, count: int, bits: int, needs_count: bool) -> None:
    if whole(bits) & cta.alive != bits:
        message = "the threads of one warp name different barriers, counts or operations"
        raise Fault(
            "divergent", message, "compute them from the warp's index, not the thread's", bits=bits
        )
    if number >= _BARRIERS:
        raise Fault(
            "bad-operand", f"there is no barrier {number}", "use an id from 0 to 15", bits=bits
        )
    if count % WARP or (needs_count and not count):
        raise Fault(
            "bad-operand",
            f"a barrier cannot count {count} threads",
            "use a positive multiple of 32",
            bits=bits,
        )


def _spell(count: int, reduction: str) -> str:
    return (f"with a count of {count}" if count else "with no count") + (
        f" for .{reduction}" if reduction else ""
    )


def _reduce(strands: list[Strand], reduction: str) -> None:
    voters = [(strand, vote) for strand in strands if (vote := _use(strand).vote)]
    votes: Array = np.zeros(1, U32)
    reasons = []
    for strand, vote in voters:
        votes = votes + strand.lanes.each(vote.read(strand)).sum(-1, U32, keepdims=True)
        if (why := vote.reasons(strand)) is not None:
            reasons.append(strand.lanes.take(why).max(-1, keepdims=True))
    threads = sum(strand.lanes.count for strand in strands)
    result = {"popc": votes, "and": votes == threads, "or": votes > 0}[reduction]
    for strand, vote in voters:
        vote.write(strand, result, worst(*reasons))
