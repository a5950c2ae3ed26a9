"""`setmaxnreg`. A CTA's pool starts empty, and a warp that exits gives nothing back."""

from __future__ import annotations

from math import prod

from nvsync.ptx.flow import STOP, Op
from nvsync.simulator.events import RegisterChange
from nvsync.simulator.instructions.collective import collective
from nvsync.simulator.lanes import WARP, units, whole
from nvsync.simulator.memory import round_up
from nvsync.simulator.operands import Decoder, Execute
from nvsync.simulator.problems import Fault, Problem, merged
from nvsync.simulator.state import Cta, Obstacle, Strand
from nvsync.target import WARPGROUP

_REGISTER_FILE, _LEAST, _MOST, _STEP = 1 << 16, 24, 256, 8
_WARPS = WARPGROUP // WARP


class _RegisterPool(Obstacle):
    def __init__(self, cta: Cta) -> None:
        kernel = cta.program.kernel
        threads = prod(kernel.reqntid or kernel.maxntid or (cta.width,))
        room = _REGISTER_FILE // (threads * (kernel.minnctapersm or 1)) // _STEP * _STEP
        self.launched = min(round_up(kernel.maxnreg, _STEP) if kernel.maxnreg else room, _MOST)
        self.held = dict.fromkeys(units(cta.threads), self.launched)  # by each warp
        self.total = self.launched * len(self.held)
        self.requests: list[tuple[Strand, int]] = []

    def serve(self) -> None:
        """All who give back, and then those for whom there is enough."""
        requests, self.requests = self.requests, []
        for strand, count in requests:
            free, served = self.total - sum(self.held.values()), 0
            for warp in units(strand.lanes.bits):
                if count - self.held[warp] <= free:
                    free, self.held[warp] = free + self.held[warp] - count, count
                    served |= warp
            if strand.lanes.bits & ~served:
                self.requests.append((strand, count))
            if served:
                part = strand.split(served)
                grows = "inc" in part.op.instruction.qualifiers
                part.cta.world.emit(RegisterChange(part.actor(), count, grows, free))
                part.cta.note_change()
                part.resume()

    def explain(self, waiting: list[Strand]) -> Problem:
        wanted = dict(self.held)
        for strand, count in self.requests:
            wanted |= dict.fromkeys(units(strand.lanes.bits), count)
        counts = [*wanted.values()]
        each = [max(counts[at:][:_WARPS]) for at in range(0, len(counts), _WARPS)]
        message = (
            f"setmaxnreg.inc is never served: the warpgroups would hold"
            f" {' + '.join(map(str, each))} registers a thread,"
            f" and are launched with {len(each)} x {self.launched}"
        )
        cure = "ask for fewer, or let another warpgroup give more back with setmaxnreg.dec"
        parties = merged(strand.party("waiting for registers") for strand in waiting)
        return Problem("deadlock", message, cure, parties)


def setmaxnreg(d: Decoder) -> Execute:
    count, grows = d.immediate(d.operands[0]), d.has("inc")
    if count % _STEP or not _LEAST <= count <= _MOST:
        raise Fault("bad-operand", f"{count} registers are no multiple of 8 from 24 to 256")

    def run(strand: Strand) -> Op:
        pool = strand.cta.part(_RegisterPool)
        for warp in units(strand.lanes.bits):
            if count != (held := pool.held[warp]) and grows != (count > held):
                message = f"{d.op.instruction.mnemonic} goes from {held} registers to {count}"
                cure = f"use .{'dec' if grows else 'inc'}, or set the launch's count with .maxnreg"
                raise Fault("bad-operand", message, cure, bits=whole(warp, WARPGROUP))
        pool.requests.insert(len(pool.requests) if grows else 0, (strand, count))
        strand.wait(pool)
        pool.serve()
        return STOP

    return collective(run)
