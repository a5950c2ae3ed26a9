"""A CTA's sixteen named barriers, and the cluster's barrier."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from nvsync.ptx import model
from nvsync.simulator.events import Mode, Scope
from nvsync.simulator.flow import STOP, Op, Run, split_operands
from nvsync.simulator.instructions import warp
from nvsync.simulator.lanes import WARP, units, whole
from nvsync.simulator.meetings import meet_aligned, meet_masked
from nvsync.simulator.operands import BOOL, U32, Decoder
from nvsync.simulator.problems import Fault, Party, Problem, merged
from nvsync.simulator.strand import Strand

if TYPE_CHECKING:
    from nvsync.simulator.cta import Cluster, Cta

_BARRIERS = 16


class NamedBarrier:
    """It counts whole warps. A `count` of 0 stands for all warps that have not exited."""

    def __init__(self, cta: Cta, number: int) -> None:
        self.cta, self.name = cta, f"barrier {number}"
        self.phase = self.count = self.arrived = 0
        self.arrivals: list[Party] = []
        self.waiting: list[Strand] = []
        self._reduction = ""

    def room(self, count: int, reduction: str) -> int:
        """How many more warps this phase takes."""
        width = self.cta.width
        if not self.arrivals:
            self.count, self._reduction = count, reduction
        elif (count or width, reduction) != (self.count or width, self._reduction):
            first = self.arrivals[0]
            said = (_spell(self.count, self._reduction), _spell(count, reduction))
            raise Fault(
                "count-mismatch",
                f"threads meet at {self.name} {said[0]} and {said[1]}",
                "give all who meet there the same count and operation, or use another barrier",
                Party(first.op, f"arriving {said[0]}", first.threads),
            )
        return ((self.count or width) - self.arrived) // WARP

    def arrive(self, strands: list[Strand], warps: int) -> None:
        self.arrived += WARP * warps
        for strand in strands:
            waits = "arrive" not in strand.op.instruction.qualifiers
            self.cta.machine.observer.barrier_arrive(strand, self, waits)
            self.arrivals.append(strand.party("arriving"))
            if waits:
                self.waiting.append(strand)
                strand.wait(self)
            else:
                strand.resume()
        self.settle(self.cta)

    def settle(self, cta: Cta) -> None:
        if not self.arrivals or self.arrived < (self.count or whole(cta.alive).bit_count()):
            return
        cta.machine.observer.barrier_complete(self)
        waiting, self.waiting, self.arrivals = self.waiting, [], []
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
        came = sum(party.threads[cta.index] for party in self.arrivals)
        parties += exits(cta, ~came) if self.count else []
        cure = "make every thread that the barrier counts reach it, equally often"
        if expected > cta.width:
            cure = f"the CTA has only {cta.width} threads: lower the count"
        message = f"{self.name} waits for {expected} threads, but only {self.arrived} arrive"
        return Problem("deadlock", message, cure, merged(parties), is_consequence=not self.count)


class ClusterBarrier:
    name = "cluster barrier"

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.phase = 0
        self.arrived: dict[Cta, int] = {}
        self._owing: dict[Cta, int] = {}  # those who have arrived and not yet waited
        self._waiting: list[Strand] = []

    def arrive(self, strand: Strand, mode: Mode) -> None:
        cta, bits = strand.cta, strand.lanes.bits
        if twice := self._owing.get(cta, 0) & bits:
            message = "threads arrive at the cluster barrier twice without waiting in between"
            raise Fault("barrier-overrun", message, "follow each arrive with a wait", bits=twice)
        cta.machine.observer.cluster_arrive(strand, self, mode)
        for threads in (self.arrived, self._owing):
            threads[cta] = threads.get(cta, 0) | bits
        strand.resume()
        self.settle(cta)

    def wait(self, strand: Strand) -> None:
        cta, bits = strand.cta, strand.lanes.bits
        if bits & self.arrived.get(cta, 0) or bits & ~self._owing.get(cta, 0):
            cta.machine.observer.blocks(strand, self)
            self._waiting.append(strand)
            strand.wait(self)
        else:
            self._pass(strand)

    def settle(self, cta: Cta) -> None:
        if not self.arrived or any(c.alive & ~self.arrived.get(c, 0) for c in self.cluster.ctas):
            return
        cta.machine.observer.cluster_complete(self)
        self.phase, self.arrived = self.phase + 1, {}
        waiting, self._waiting = self._waiting, []
        for strand in waiting:
            self._pass(strand)

    def explain(self, waiting: list[Strand]) -> Problem:
        parties = []
        for strand in waiting:
            arrived = self.arrived.get(strand.cta, 0)
            parties.append(strand.party("waiting at the cluster barrier", arrived))
            parties.append(
                strand.party("waiting at the cluster barrier without having arrived", ~arrived)
            )
        parties = [party for party in parties if any(party.threads.values())]
        message = "some threads of the cluster never arrive at the cluster barrier"
        return Problem(
            "deadlock",
            message,
            "make every thread arrive, then wait",
            merged(parties),
            is_consequence=True,
        )

    def _pass(self, strand: Strand) -> None:
        self._owing[strand.cta] = self._owing.get(strand.cta, 0) & ~strand.lanes.bits
        strand.cta.machine.observer.cluster_pass(strand, self)
        strand.resume()


def barrier(d: Decoder) -> Run:
    if d.has("warp"):
        return warp.sync(d)
    if d.has("cluster"):
        return _cluster_barrier(d)
    _, sources = split_operands(d.op.instruction)
    reduction = next((word for word in d.words if word in ("popc", "and", "or")), "")
    number, count = [*sources[: len(sources) - bool(reduction)], model.Integer(0)][:2]
    readers = [d.known(operand, U32, "a barrier's id or count") for operand in (number, count)]
    d.op.routine.facts[d.op] = readers

    def act(strands: list[Strand], groups: Sequence[int]) -> None:
        _arrive(strands, reduction)

    if d.opcode == "bar" or d.has("aligned"):
        return lambda strand: meet_aligned(strand, act)
    return lambda strand: meet_masked(strand, "barrier", None, act)


def exits(cta: Cta, among: int = -1) -> list[Party]:
    return [
        Party(op, "already exited", {cta.index: bits & among})
        for bits, op, _ in cta.exits
        if bits & among
    ]


def _arrive(strands: list[Strand], reduction: str) -> None:
    cta, needs_count = strands[0].cta, "arrive" in strands[0].op.instruction.qualifiers
    wanted: dict[tuple[int, ...], int] = {}
    for strand in strands:
        readers = strand.op.routine.facts[strand.op]
        for lanes, operands in strand.lanes.by_value(*[read(strand) for read in readers]):
            wanted[operands] = wanted.get(operands, 0) | lanes.bits
    for (number, count), bits in wanted.items():
        _validate(cta, number, count, bits, needs_count)
    for (number, count), bits in wanted.items():
        named = cta.barriers.get(number) or cta.barriers.setdefault(
            number, NamedBarrier(cta, number)
        )
        while bits:
            warps = units(bits)[: named.room(count, reduction)]
            taken = sum(warps) & bits
            bits &= ~taken
            parts = [strand.split(taken) for strand in strands if strand.lanes.bits & taken]
            strands = [strand for strand in strands if strand not in parts]
            named.arrive(parts, len(warps))


def _validate(cta: Cta, number: int, count: int, bits: int, needs_count: bool) -> None:
    if whole(bits) & cta.alive != bits:
        message = "the threads of one warp name different barriers or counts"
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
    decoders = [Decoder(strand.cta.machine.program, strand.op) for strand in strands]
    votes = threads = reason = 0
    for d, strand in zip(decoders, strands, strict=True):
        votes += strand.lanes.where(d.source(d.operands[-1], BOOL)(strand)).bit_count()
        threads += strand.lanes.count
        if (reasons := d.reasons(d.operands[-1])(strand)) is not None:
            reason = max(reason, int(strand.lanes.take(reasons).max()))
    result = np.array([{"popc": votes, "and": votes == threads, "or": votes > 0}[reduction]], U32)
    for d, strand in zip(decoders, strands, strict=True):
        d.result(d.operands[0])(strand, result, np.array([reason], np.uint8) if reason else None)


def _cluster_barrier(d: Decoder) -> Run:
    mode = Mode(scope=Scope.CLUSTER, releases=not d.has("relaxed"))

    def act(strands: list[Strand], groups: Sequence[int]) -> None:
        for strand in strands:
            if d.has("arrive"):
                strand.cta.cluster.barrier.arrive(strand, mode)
            else:
                strand.cta.cluster.barrier.wait(strand)

    def run_unaligned(strand: Strand) -> Op:
        act([strand], ())
        return STOP

    return (lambda strand: meet_aligned(strand, act)) if d.has("aligned") else run_unaligned
