"""mbarriers: arrivals, transaction bytes and phases."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from nvsync.ptx import idioms, model
from nvsync.ptx.effects import COPY, Mode, Scope
from nvsync.ptx.flow import STOP, Op, split_operands
from nvsync.ptx.model import Operand
from nvsync.simulator import events
from nvsync.simulator.addressing import locate_one
from nvsync.simulator.events import Actor, MBarrierRef
from nvsync.simulator.instructions import access
from nvsync.simulator.instructions.arithmetic import apply
from nvsync.simulator.lanes import Lanes
from nvsync.simulator.memory import Buffer, Dtype
from nvsync.simulator.operands import U32, U64, Decoder, Execute, Reader, evaluator
from nvsync.simulator.problems import Fault, Party, Problem, count, merged
from nvsync.simulator.sleeping import stir
from nvsync.simulator.state import Cta, Obstacle, Poll, Strand
from nvsync.simulator.unknowns import MBARRIER_STATE

BYTES = 8
_MOST = (1 << 20) - 1  # arrivals or bytes
_MARK_SHIFT, _PHASE_SHIFT = 20, 32  # in a token, above the count that was pending
_MARKS = 4093
_OUTCOMES = np.array([False]), np.array([True])
_RELAXED = Mode()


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
        if abs(self.bytes_expected - self.bytes_landed) > _MOST:
            raise Fault("bad-operand", f"{self.name} cannot count more than {_MOST:,} bytes")
        if self.pending or self.bytes_expected != self.bytes_landed:
            return
        self.cta.world.emit(events.MBarrierEnd(self.cta.cohort.roster, self.ref))
        self.phase, self.pending, self.history = self.phase + 1, self.expected, []
        self.bytes_expected = self.bytes_landed = 0
        self.cta.note_change()
        stir(strand, self.buffer, np.array([self.offset]), BYTES)
        self.release()


def find(strand: Strand, lanes: Lanes, space: str, address: int) -> MBarrier:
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


@dataclass
class _Targets:
    """Finds the barrier of each set of threads that agree on it and on the other operands."""

    space: str
    readers: list[Reader]

    def __call__(self, strand: Strand) -> list[tuple[Lanes, MBarrier, Sequence[int]]]:
        groups = strand.lanes.by_value(*[read(strand) for read in self.readers])
        return [
            (lanes, find(strand, lanes, self.space, values[0]), values[1:])
            for lanes, values in groups
        ]


def _targets(d: Decoder, address: Operand, *more: Operand, dtype: Dtype = U32) -> _Targets:
    readers = [d.known(operand, dtype, "an mbarrier's operand") for operand in more]
    return _Targets(d.space, [d.address(address, d.space), *readers])


def mbarrier(d: Decoder) -> Execute:
    prepare = {
        "init": _init,
        "inval": _inval,
        "arrive": _arrive,
        "arrive_drop": _arrive,
        "expect_tx": _transact,
        "complete_tx": _transact,
        "test_wait": _test,
        "try_wait": _test,
        "pending_count": _pending_count,
    }.get(d.words[0])
    if prepare is None or d.has("multicast::cluster"):
        raise d.unmodelled()
    return prepare(d)


def track_copies(d: Decoder) -> Execute:
    """`cp.async.mbarrier.arrive`. Copies land at once here, so the arrival comes at once too."""
    targets, counted = _targets(d, *d.operands[:1]), d.has("noinc")

    def run(strand: Strand) -> Op | None:
        found = targets(strand)
        if not usable(strand, [barrier for _, barrier, _ in found]):
            return STOP
        for lanes, barrier, _ in found:
            strand.cta.world.emit(
                events.MBarrierTrack(strand.actor(lanes), barrier.ref, COPY, counted)
            )
            while counted and lanes.bits:
                lanes = lanes.only(~barrier.arrive(strand, lanes, 1, 0, _RELAXED).bits)
        return None

    return run


def _init(d: Decoder) -> Execute:
    address, arrivals = d.operands
    targets = _targets(d, address, arrivals)

    def run(strand: Strand) -> None:
        for lanes, barrier, (expected,) in targets(strand):
            _require_own(strand, lanes, barrier, "initialised")
            if not 1 <= expected <= _MOST:
                message = f"an mbarrier counts 1 to {_MOST:,} arrivals, not {expected:,}"
                raise Fault("bad-operand", message, bits=lanes.bits)
            _initialise(strand, lanes, barrier, expected)

    return run


def _initialise(strand: Strand, lanes: Lanes, barrier: MBarrier, expected: int) -> None:
    cta, actor = strand.cta, strand.actor(lanes)
    is_valid = bool(barrier.init and not barrier.inval and barrier.is_intact)
    repeats = is_valid and not barrier.is_used and barrier.expected == expected
    if is_valid or lanes.count > 1:
        code, cure = "repeated-init", "let one thread initialise it, once"
        if is_valid and not repeats:
            code, cure = "missing-inval", "end its use with mbarrier.inval first"
        message = f"{barrier.name} is initialised while it is valid, which the ISA leaves undefined"
        earlier = [cta.party(*barrier.init)] if is_valid and barrier.init else []
        cta.world.emit(
            events.Note(Problem(code, message, cure, [actor.party("initialising it"), *earlier]))
        )
    if barrier.init and not repeats:
        if not barrier.inval:
            cta.world.emit(events.MBarrierInval(actor, barrier.ref))
        barrier = MBarrier(cta, barrier.buffer, barrier.offset)
        cta.mbarriers[barrier.buffer.region, barrier.offset] = barrier
    barrier.expected = barrier.pending = expected
    barrier.init = actor, f"initialising it for {count(expected, 'arrival')}"
    cta.world.emit(events.MBarrierInit(actor, barrier.ref, barrier.buffer.size, repeats))
    barrier.buffer.write(slice(barrier.offset, barrier.offset + BYTES), 0, MBARRIER_STATE)
    barrier.release()


def _inval(d: Decoder) -> Execute:
    (address,) = d.operands
    targets = _targets(d, address)

    def run(strand: Strand) -> Op | None:
        found = targets(strand)
        if not usable(strand, [barrier for _, barrier, _ in found]):
            return STOP
        for lanes, barrier, _ in found:
            _require_own(strand, lanes, barrier, "invalidated")
            barrier.inval = strand.actor(lanes), "invalidating it"
            strand.cta.world.emit(events.MBarrierInval(strand.actor(lanes), barrier.ref))
        return None

    return run


def _arrive(d: Decoder) -> Execute:
    results, (address, *given) = split_operands(d.op.instruction)
    number = given[0] if given else model.Integer(1)
    operands = (model.Integer(1), number) if d.has("expect_tx") else (number, model.Integer(0))
    targets, drops = _targets(d, address, *operands), d.words[0] == "arrive_drop"
    mode = Mode(scope=d.scope(Scope.CTA), releases=not d.has("relaxed"))
    must_not_complete = d.has("noComplete")
    has_token = bool(d.op.writes)
    write = d.result(results[0]) if idioms.result_is_used(d.op) else None

    def run(strand: Strand) -> Op | None:
        found = targets(strand)
        if not usable(strand, [barrier for _, barrier, _ in found]):
            return STOP
        tokens: list[access.Loaded] = []
        for lanes, barrier, (each, size) in found:
            if has_token and barrier.cta is not strand.cta:
                message = f"an arrival at {barrier.name} from another CTA cannot return a token"
                raise Fault("wrong-space", message, "use _ for its result", bits=lanes.bits)
            while lanes.bits:
                phase, pending = barrier.phase, barrier.pending
                came = barrier.arrive(
                    strand, lanes, each, size, mode, drops=drops, may_complete=not must_not_complete
                )
                lanes = lanes.only(~came.bits)
                if must_not_complete and barrier.phase != phase:
                    raise Fault(
                        "count-mismatch",
                        f"a .noComplete arrival ends a phase of {barrier.name}",
                        bits=came.bits,
                    )
                if write:
                    before = (
                        pending - each * np.arange(came.count)
                        if must_not_complete
                        else np.zeros(1, int)
                    )
                    tokens.append(
                        (came, (before + barrier.mark + (phase << _PHASE_SHIFT)).astype(U64), None)
                    )
        if write:
            write(strand, *access.combined(tokens))
        return None

    return run


def _transact(d: Decoder) -> Execute:
    address, size = d.operands
    targets, sign = _targets(d, address, size), 1 if d.words[0] == "expect_tx" else -1

    def run(strand: Strand) -> Op | None:
        found = targets(strand)
        if not usable(strand, [barrier for _, barrier, _ in found]):
            return STOP
        for lanes, barrier, (size,) in found:
            barrier.transact(strand, lanes, sign * size * lanes.count)
        return None

    return run


def _test(d: Decoder) -> Execute:
    result, address, awaited, *_ = d.operands
    by_parity = d.has("parity")
    targets = _targets(d, address, awaited, dtype=U32 if by_parity else U64)
    mode, write = Mode(scope=d.scope(Scope.CTA), acquires=not d.has("relaxed")), d.result(result)

    def succeed(strand: Strand, barrier: MBarrier, waited: bool = True) -> None:
        strand.cta.world.emit(events.MBarrierPass(strand.actor(), barrier.ref, mode, waited))
        write(strand, _OUTCOMES[True])
        strand.resume()

    def run(strand: Strand) -> Op | None:
        (lanes, barrier, (value,)), *others = targets(strand)
        if others:
            strand.split(~lanes.bits).go(d.op)
        if not usable(strand, [barrier]):
            return STOP
        _require_own(strand, lanes, barrier, "waited on")
        if not by_parity and value % (1 << _PHASE_SHIFT) & ~_MOST != barrier.mark:
            raise Fault("bad-operand", f"the token comes from no arrival at {barrier.name}")
        if not by_parity and barrier.phase - (value >> _PHASE_SHIFT) > 1:
            message = f"the token is of neither the current phase of {barrier.name} nor the last"
            strand.warn("barrier-overrun", message, "wait for every phase in turn", "waiting")
        if by_parity and value > 1:
            message = f"a parity must be 0 or 1, not {value}; only its lowest bit is taken"
            strand.warn("wide-parity", message, "and it with 1", "waiting")
        world, waits = strand.cta.world, idioms.wait_loop(d.op, evaluator(strand)) is not None
        if not waits:
            strand.depends_on_timing("tests an mbarrier outside a plain wait loop")
        has_ended = (value if by_parity else value >> _PHASE_SHIFT) % 2 != barrier.phase % 2
        if has_ended and not waits and world.schedule.is_late(strand.actor(), barrier.ref):
            strand.cta.note_change()
            has_ended = False
        if has_ended:
            succeed(strand, barrier, waits)
        elif waits:
            world.emit(events.WaitStart(strand.actor(), barrier.name, barrier.phase))
            barrier.waiting.append((strand, succeed))
            strand.wait(barrier)
        else:
            strand.poll(Poll(d.op, barrier.buffer, np.array([barrier.offset])))
            write(strand, _OUTCOMES[False])
            strand.resume()
        return STOP

    return run


def _pending_count(d: Decoder) -> Execute:
    result, token = d.operands
    tokens = d.known(token, U64, "an mbarrier's operand")
    run = apply(lambda held: held & _MOST, [tokens], d.reasons(token), [d.result(result)])

    def run_noted(strand: Strand) -> None:
        strand.depends_on_timing("reads a pending count")
        if strand.lanes.where(tokens(strand) & _MOST == 0):
            raise Fault("bad-operand", "the token comes from no .noComplete arrival")
        run(strand)

    return run_noted


def _require_own(strand: Strand, lanes: Lanes, barrier: MBarrier, what: str) -> None:
    if barrier.cta is not strand.cta:
        raise Fault(
            "wrong-space", f"{barrier.name} can be {what} only in its own CTA", bits=lanes.bits
        )
