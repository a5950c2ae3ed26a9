"""The cluster's barrier, at which threads arrive and then wait."""

from __future__ import annotations

from collections.abc import Sequence

from nvsync.ptx.effects import Mode, Scope
from nvsync.simulator import events
from nvsync.simulator.meetings import meet_aligned, meet_masked
from nvsync.simulator.operands import Decoder, Execute
from nvsync.simulator.problems import Fault, Problem, merged
from nvsync.simulator.state import Cta, Obstacle, Strand


class ClusterBarrier(Obstacle):
    def __init__(self, ranks: int) -> None:
        self._phase = 0
        self._arrived = [0] * ranks
        self._owing = [0] * ranks  # those who have arrived and not yet waited
        self._waiting: list[Strand] = []

    def arrive(self, strand: Strand) -> None:
        cta, bits = strand.cta, strand.lanes.bits
        if twice := self._owing[cta.rank] & bits:
            message = "threads arrive at the cluster barrier twice without waiting in between"
            raise Fault("barrier-overrun", message, "follow each arrive with a wait", bits=twice)
        releases = "relaxed" not in strand.op.instruction.qualifiers
        mode = Mode(scope=Scope.CLUSTER, releases=releases)
        cta.world.emit(events.ClusterArrival(strand.actor(), mode, self._phase))
        self._arrived[cta.rank] |= bits
        self._owing[cta.rank] |= bits
        strand.resume()
        self.settle(cta)

    def wait(self, strand: Strand) -> None:
        cta, bits = strand.cta, strand.lanes.bits
        if bits & (self._arrived[cta.rank] | ~self._owing[cta.rank]):
            cta.world.emit(events.WaitStart(strand.actor(), events.CLUSTER_BARRIER, self._phase))
            self._waiting.append(strand)
            strand.wait(self)
        else:
            self._pass(strand)

    def settle(self, cta: Cta) -> None:
        arrived = self._arrived
        if not any(arrived) or any(each.alive & ~arrived[each.rank] for each in cta.cohort.ctas):
            return
        cta.world.emit(events.ClusterEnd(cta.cohort.roster))
        self._phase, self._arrived = self._phase + 1, [0] * len(arrived)
        waiting, self._waiting = self._waiting, []
        for strand in waiting:
            self._pass(strand)

    def explain(self, waiting: list[Strand]) -> Problem:
        parties = []
        for strand in waiting:
            arrived = self._arrived[strand.cta.rank]
            parties.append(strand.party("waiting at the cluster barrier", arrived))
            parties.append(
                strand.party("waiting at the cluster barrier without having arrived", ~arrived)
            )
        parties = [party for party in parties if any(party.threads.values())]
        message = "some threads of the cluster never arrive at the cluster barrier"
        cure = "make every thread arrive, then wait"
        return Problem("deadlock", message, cure, merged(parties), doubt=2)

    def _pass(self, strand: Strand) -> None:
        self._owing[strand.cta.rank] &= ~strand.lanes.bits
        strand.cta.world.emit(events.ClusterPass(strand.actor(), self._phase - 1))
        strand.resume()


def cluster_barrier(d: Decoder) -> Execute:
    arrives = d.has("arrive")

    def act(strands: list[Strand], groups: Sequence[int]) -> None:
        cohort = strands[0].cta.cohort
        cohort.barrier = cohort.barrier or ClusterBarrier(len(cohort.ctas))
        assert isinstance(cohort.barrier, ClusterBarrier)
        for strand in strands:
            (cohort.barrier.arrive if arrives else cohort.barrier.wait)(strand)

    if d.has("aligned"):
        return lambda strand: meet_aligned(strand, act)
    kind = f"barrier.cluster.{'arrive' if arrives else 'wait'}"
    return lambda strand: meet_masked(strand, kind, None, act)
