"""An mbarrier as the hardware keeps it: arrivals, transaction bytes and phases."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from nvsync.ptx.effects import Mode
from nvsync.simulator import events
from nvsync.simulator.addressing import locate_one
from nvsync.simulator.events import Actor, MBarrierRef
from nvsync.simulator.lanes import Lanes
from nvsync.simulator.memory import Buffer
from nvsync.simulator.problems import Fault, Party, Problem, count, merged
from nvsync.simulator.sleeping import stir
from nvsync.simulator.state import Cta, Obstacle, Strand
from nvsync.simulator.unknowns import MBARRIER_STATE

BYTES = 8
MOST_COUNTED = (1 << 20) - 1  # arrivals or bytes
_MARK_SHIFT, PHASE_SHIFT = 20, 32  # in a token, above the count that was pending
_MARKS = 4093  # a prime, so that the tokens of two mbarriers seldom look alike


class MBarrier(Obstacle):
    """Threads that use one before its `init` wait for it, which is a schedule like any other."""

    def __init__(self, cta: Cta, buffer: Buffer, offset: int) -> None:
        self.cta, self.buffer, self.offset = cta, buffer, offset
        self.phase = self.expected = self.pending = 0
        self.bytes_expected = self.bytes_landed = 0
        self.mark = 1 + (buffer.base + offset) // BYTES % _MARKS << _MARK_SHIFT  # in its tokens
        self.init: tuple[Actor, str] | None = None
        self.inval: tuple[Actor, str] | None = None
        self.is_used = False
        self.history: list[tuple[Actor, str]] = []  # of this phase
        self.waiting: list[tuple[Strand, Callable[[Strand, MBarrier], object]]] = []

    @property
    def ref(self) -> MBarrierRef:
        return MBarrierRef(self.buffer.region, self.offset, self.phase)

    @property
    def name(self) -> str:
        return self.ref.name(self.cta.cohort.roster)

    @property
    def is_intact(self) -> bool:
        state = self.buffer.reasons()[..., self.offset : self.offset + BYTES]
        return not state.tobytes().strip(bytes([MBARRIER_STATE]))

    def arrive(
        self,
        strand: Strand,
        lanes: Lanes,
        each: int,
        size: int,
        mode: Mode,
        *,
        drops: bool = False,
        may_complete: bool = True,
    ) -> Lanes:
        """As many of `lanes` arrive as this phase takes. Returns them."""
        if not 0 < each <= self.pending:
            raise Fault(
                "count-mismatch",
                f"{self.name} gets {count(each, 'arrival')} "
                f"when {self.pending} of its {self.expected} are pending",
                "make the count of its init equal to the arrivals of one phase",
                *self.parties(),
                bits=lanes.bits,
            )
        if lanes.count * each > self.pending:
            lanes = lanes.only((1 << int(lanes.index[self.pending // each])) - 1)
        actor, total = strand.actor(lanes), size * lanes.count
        role = f"arriving and expecting {count(size, 'byte')}" if size else "arriving"
        self.history.append((actor, role))
        self.cta.world.emit(events.MBarrierArrival(actor, self.ref, mode, total, may_complete))
        self.pending -= each * lanes.count
        self.expected -= each * lanes.count * drops
        self._count_bytes(strand, total)
        return lanes

    def transact(self, strand: Strand, lanes: Lanes, size: int, *, is_async: bool = False) -> None:
        """Bytes are expected, or if `size` is negative they land."""
        actor, verb = strand.actor(lanes), "delivering" if size < 0 else "expecting"
        self.history.append((actor, f"{verb} {count(abs(size), 'byte')}"))
        self.cta.world.emit(events.MBarrierBytes(actor, self.ref, size, is_async))
        self._count_bytes(strand, size)

    def explain(self, waiting: list[Strand]) -> Problem:
        if not self.init:
            parties = [strand.party("using it") for strand in waiting]
            message = f"{self.name} is used, but nothing initialises it"
            return Problem(
                "mbarrier-uninitialized", message, "init it, then synchronize", merged(parties)
            )
        role = f"waiting for phase {self.phase} of mbarrier {self.buffer.region.place(self.offset)}"
        parties = [strand.party(role) for strand in waiting] + self.parties()
        if self.pending:
            came = self.expected - self.pending
            lacks = f"it counts {count(self.expected, 'arrival')}, and gets {came}"
            cure = "make its count equal to the arrivals of one phase, and check the wait's parity"
            parties += self.cta.departed() if came or not self.history else []
            if self.bytes_expected and not came:
                cure = "expect_tx does not arrive: use arrive.expect_tx, or arrive after it"
        else:
            lacks = (
                f"it expects {count(self.bytes_expected, 'byte')}, and gets {self.bytes_landed:,}"
            )
            cure = "expect exactly the bytes that the copies deliver, not their elements"
        # Wrong bytes are a cause. Arrivals that fail to come may be stuck elsewhere themselves.
        doubt = 0 if not self.pending else 1 if self.history or not self.phase else 2
        message = f"phase {self.phase} of {self.name} never ends: {lacks}"
        return Problem("deadlock", message, cure, merged(parties), doubt=doubt)

    def parties(self) -> list[Party]:
        return merged(self.cta.party(*each) for each in (*self.history, self.init) if each)

    def release(self) -> None:
        waiting, self.waiting = self.waiting, []
        for strand, go_on in waiting:
            go_on(strand, self)

    def _count_bytes(self, strand: Strand, size: int) -> None:
        strand.cta.note_change()
        self.bytes_expected += max(size, 0)
        self.bytes_landed -= min(size, 0)
        if abs(self.bytes_expected - self.bytes_landed) > MOST_COUNTED:
            raise Fault("bad-operand", f"{self.name} cannot count more than {MOST_COUNTED:,} bytes")
        if self.pending or self.bytes_expected != self.bytes_landed:
            return
        self.cta.world.emit(events.MBarrierEnd(self.cta.cohort.roster, self.ref))
        self.phase, self.pending, self.history = self.phase + 1, self.expected, []
        self.bytes_expected = self.bytes_landed = 0
        self.cta.note_change()
        stir(strand, self.buffer, np.array([self.offset]), BYTES)
        self.release()


def mbarrier_at(strand: Strand, lanes: Lanes, space: str, address: int) -> MBarrier:
    buffer, offset = locate_one(strand.cta, space, address, BYTES, BYTES, lanes.bits)
    region = buffer.region
    if region.rank is None:
        message = f"an mbarrier must be in shared memory, not in {region.name}"
        raise Fault("wrong-space", message, bits=lanes.bits)
    owner = strand.cta.cohort.ctas[region.rank]
    if (region, offset) not in owner.mbarriers:
        owner.mbarriers[region, offset] = MBarrier(owner, buffer, offset)
    found: MBarrier = owner.mbarriers[region, offset]
    return found


def usable(strand: Strand, barriers: Sequence[MBarrier]) -> bool:
    """If not yet, the strand waits and then runs its instruction again."""
    for barrier in barriers:
        if not barrier.init:
            barrier.waiting.append((strand, lambda waiter, _: waiter.resume(waiter.op)))
            strand.wait(barrier)
            return False
        if barrier.inval or not barrier.is_intact:
            fate = "invalidated" if barrier.inval else "overwritten"
            raise Fault(
                "mbarrier-uninitialized",
                f"{barrier.name} is used after it is {fate}",
                "init it again, or keep it until its last use",
                barrier.cta.party(*(barrier.inval or barrier.init)),
            )
        barrier.is_used = True
    return True
