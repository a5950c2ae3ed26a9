"""Blackwell's instructions: which is which, and those that only order the others."""

from __future__ import annotations

from collections.abc import Callable

from nvsync.ptx.effects import TCGEN05, Mode, Scope
from nvsync.ptx.flow import STOP, Op
from nvsync.simulator import events
from nvsync.simulator.instructions import (
    tcgen05_allocation,
    tcgen05_moves,
    tcgen05_products,
)
from nvsync.simulator.instructions.collective import collective
from nvsync.simulator.instructions.one_by_one import OneByOne
from nvsync.simulator.instructions.pairs import ctas_of
from nvsync.simulator.mbarrier_state import usable
from nvsync.simulator.operands import Decoder, Execute
from nvsync.simulator.problems import Fault
from nvsync.simulator.state import Strand

_ARRIVAL = Mode(scope=Scope.CLUSTER)


def tcgen05(d: Decoder) -> Execute:
    prepare = _PREPARE.get(d.words[0])
    if prepare is None:
        raise d.unmodelled()
    if d.has("cta_group::1", "cta_group::2") and len(d.program.traits.cta_groups) > 1:
        message = "the kernel's tcgen05 instructions have both cta_group::1 and cta_group::2"
        raise Fault("cta-pair", message, "give all of them the same")
    return prepare(d)


class _CommitToMBarrier(OneByOne):
    """Products end at once here, so the arrival comes at once too."""

    def __init__(self, d: Decoder) -> None:
        super().__init__(d, d.operands[0], d.operands[1] if d.has("multicast::cluster") else None)

    def run(self, strand: Strand) -> Op | None:
        ctas_of(self.d, strand)
        threads = strand.lanes.singly()
        signalled = [(x, barrier) for x in threads for barrier in self._barriers(strand, x)]
        if not usable(strand, [barrier for _, barrier in signalled]):
            return STOP
        for thread, barrier in signalled:
            track = events.MBarrierTrack(strand.actor(thread), barrier.ref, TCGEN05, counted=True)
            strand.cta.world.emit(track)
            barrier.arrive(strand, thread, 1, 0, _ARRIVAL)
        return None


def _ordering(d: Decoder) -> Execute:
    def run(strand: Strand) -> None:
        strand.cta.world.emit(events.TensorOrder(strand.actor(), d.words[0]))

    return collective(run) if d.words[0].startswith("wait") else run


_PREPARE: dict[str, Callable[[Decoder], Execute]] = {
    "alloc": tcgen05_allocation.alloc,
    "dealloc": tcgen05_allocation.dealloc,
    "relinquish_alloc_permit": tcgen05_allocation.relinquish,
    "ld": tcgen05_moves.load,
    "st": tcgen05_moves.store,
    "cp": tcgen05_moves.copy,
    "shift": tcgen05_moves.shift,
    "mma": tcgen05_products.mma,
    "commit": lambda d: _CommitToMBarrier(d).run,
    **dict.fromkeys(("wait::ld", "wait::st"), _ordering),
    **dict.fromkeys(("fence::before_thread_sync", "fence::after_thread_sync"), _ordering),
}
