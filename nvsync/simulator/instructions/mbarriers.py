"""mbarriers: arrivals, transaction bytes and phases."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from nvsync.ptx import model
from nvsync.ptx.model import Operand
from nvsync.simulator import idioms
from nvsync.simulator.addressing import locate_one
from nvsync.simulator.events import Mode, Scope
from nvsync.simulator.flow import STOP, Op, Run, split_operands
from nvsync.simulator.instructions import access
from nvsync.simulator.instructions.arithmetic import apply
from nvsync.simulator.instructions.barriers import exits
from nvsync.simulator.lanes import Lanes
from nvsync.simulator.memory import MBARRIER_STATE, Buffer
from nvsync.simulator.operands import U32, U64, Decoder, Reader
from nvsync.simulator.problems import Fault, Party, Problem, count, merged
from nvsync.simulator.strand import Strand

BYTES = 8
_MOST = (1 << 20) - 1  # arrivals or bytes
_MARK_SHIFT, _PHASE_SHIFT = 20, 32  # in a token, above the count that was pending
_MARKS = 4093
_INTACT = bytes([MBARRIER_STATE] * BYTES)
_OUTCOMES = np.array([False]), np.array([True])


class MBarrier:
    """Threads that use one before its `init` wait for it, which is a schedule like any other."""

    def __init__(self, buffer: Buffer, offset: int) -> None:
        assert buffer.owner
        self.buffer, self.offset, self.cta = buffer, offset, buffer.owner
        self.phase = self.expected = self.pending = 0
        self.bytes_expected = self.bytes_landed = 0
        self.mark = 1 + (buffer.base + offset) // BYTES % _MARKS << _MARK_SHIFT  # in its tokens
        self.init: Party | None = None
        self.inval: Party | None = None
        self.arrivals: list[Party] = []  # and whatever else this phase has seen
        self.waiting: list[tuple[Strand, Callable[[Strand], object]]] = []

    @property
    def name(self) -> str:
        return f"mbarrier {self.buffer.place(self.offset)}"

    def arrive(
        self, strand: Strand, lanes: Lanes, each: int, size: int, mode: Mode, drops: bool
    ) -> Lanes:
        """As many of `lanes` arrive as this phase takes. Returns them."""
        if not 0 < each <= self.pending:
            raise Fault(
                "count-mismatch",
                f"{self.name} gets {count(each, 'arrival')} "
                f"when {self.pending} of its {self.expected} are pending",
                "make the count of its init equal to the arrivals of one phase",
                *self._history(),
                bits=lanes.bits,
            )
        if lanes.count * each > self.pending:
            lanes = lanes.only((1 << int(lanes.index[self.pending // each])) - 1)
        self._note(
            strand, lanes, f"arriving and expecting {count(size, 'byte')}" if size else "arriving"
        )
        self.cta.machine.observer.mbarrier_arrive(strand, lanes, self, mode, size * lanes.count)
        self.pending -= each * lanes.count
        self.expected -= each * lanes.count * drops
        self._count_bytes(size * lanes.count)
        return lanes

    def transact(self, strand: Strand, lanes: Lanes, size: int) -> None:
        """Bytes are expected, or if `size` is negative they land."""
        self._note(
            strand, lanes, f"{'delivering' if size < 0 else 'expecting'} {count(abs(size), 'byte')}"
        )
        self.cta.machine.observer.mbarrier_bytes(strand, lanes, self, size)
        self._count_bytes(size)

    def explain(self, waiting: list[Strand]) -> Problem:
        if not self.init:
            parties = [strand.party("using it") for strand in waiting]
            message = f"{self.name} is used, but nothing initialises it"
            return Problem(
                "mbarrier-uninitialized", message, "init it, then synchronize", merged(parties)
            )
        role = f"waiting for phase {self.phase} of mbarrier {self.buffer.place(self.offset, False)}"
        parties = [strand.party(role) for strand in waiting] + self._history()
        if self.pending:
            came = self.expected - self.pending
            lacks = f"it counts {count(self.expected, 'arrival')}, and gets {came}"
            cure = "make its count equal to the arrivals of one phase, and check the wait's parity"
            parties += exits(self.cta) if self.pending < self.expected or not self.arrivals else []
            if self.bytes_expected and self.pending == self.expected:
                cure = "expect_tx does not arrive: use arrive.expect_tx, or arrive after it"
        else:
            lacks = (
                f"it expects {count(self.bytes_expected, 'byte')}, and gets {self.bytes_landed:,}"
            )
            cure = "expect exactly the bytes that the copies deliver, not their elements"
        is_untouched = not self.arrivals and self.phase > 0
        message = f"phase {self.phase} of {self.name} never ends: {lacks}"
        return Problem("deadlock", message, cure, merged(parties), is_consequence=is_untouched)

    def _history(self) -> list[Party]:
        return [*merged(self.arrivals), *filter(None, [self.init])]

    def _note(self, strand: Strand, lanes: Lanes, role: str) -> None:
        self.arrivals.append(strand.party(role, lanes.bits))

    def _count_bytes(self, size: int) -> None:
        self.cta.machine.changes += 1
        self.bytes_expected += max(size, 0)
        self.bytes_landed -= min(size, 0)
        if abs(self.bytes_expected - self.bytes_landed) > _MOST:
            raise Fault("bad-operand", f"{self.name} cannot count more than {_MOST:,} bytes")
        if self.pending or self.bytes_expected != self.bytes_landed:
            return
        self.cta.machine.observer.mbarrier_complete(self)
        self.phase, self.pending, self.arrivals = self.phase + 1, self.expected, []
        self.bytes_expected = self.bytes_landed = 0
        self.release()

    def release(self) -> None:
        waiting, self.waiting = self.waiting, []
        for strand, go_on in waiting:
            go_on(strand)


def find(strand: Strand, lanes: Lanes, space: str, address: int) -> MBarrier:
    buffer, offset = locate_one(strand.cta, space, address, BYTES, BYTES, lanes.bits)
    if not buffer.owner:
        raise Fault(
            "wrong-space",
            f"an mbarrier must be in shared memory, not in {buffer.name}",
            bits=lanes.bits,
        )
    barriers = buffer.owner.mbarriers
    return barriers.get((buffer, offset)) or barriers.setdefault(
        (buffer, offset), MBarrier(buffer, offset)
    )


def usable(strand: Strand, barriers: Sequence[MBarrier]) -> bool:
    """If not yet, the strand waits and then runs its instruction again."""
    for barrier in barriers:
        if not barrier.init:
            barrier.waiting.append((strand, lambda waiter: waiter.resume(waiter.op)))
            strand.wait(barrier)
            return False
        if barrier.inval or barrier.buffer.reasons()[barrier.offset :][:BYTES].tobytes() != _INTACT:
            fate = "invalidated" if barrier.inval else "overwritten"
            cure = "init it again, or keep it until its last use"
            raise Fault(
                "mbarrier-uninitialized",
                f"{barrier.name} is used after it is {fate}",
                cure,
                barrier.inval or barrier.init,
            )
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


def _targets(
    d: Decoder, address: Operand, *more: Operand, dtype: np.dtype[np.generic] = U32
) -> _Targets:
    readers = [d.known(operand, dtype, "an mbarrier's operand") for operand in more]
    return _Targets(d.space, [d.address(address, d.space), *readers])


def mbarrier(d: Decoder) -> Run:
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


def track_copies(d: Decoder) -> Run:
    """`cp.async.mbarrier.arrive`. Copies land at once here, so the arrival comes at once too."""
    targets, counted = _targets(d, *d.operands[:1]), d.has("noinc")

    def run(strand: Strand) -> Op | None:
        found = targets(strand)
        if not usable(strand, [barrier for _, barrier, _ in found]):
            return STOP
        for lanes, barrier, _ in found:
            barrier.cta.machine.observer.mbarrier_track(strand, lanes, barrier, counted)
            while counted and lanes.bits:
                lanes = lanes.only(~barrier.arrive(strand, lanes, 1, 0, Mode(), False).bits)
        return None

    return run


def _init(d: Decoder) -> Run:
    address, arrivals = d.operands
    targets = _targets(d, address, arrivals)

    def run(strand: Strand) -> None:
        for lanes, old, (expected,) in targets(strand):
            _require_own(strand, lanes, old, "initialised")
            if not 1 <= expected <= _MOST:
                raise Fault(
                    "bad-operand",
                    f"an mbarrier counts 1 to {_MOST:,} arrivals, not {expected:,}",
                    bits=lanes.bits,
                )
            barrier = old
            if old.init:
                if not old.inval:
                    old.cta.machine.observer.mbarrier_inval(strand, lanes, old)
                barrier = old.cta.mbarriers[old.buffer, old.offset] = MBarrier(
                    old.buffer, old.offset
                )
            barrier.expected = barrier.pending = expected
            barrier.init = strand.party(
                f"initialising it for {count(expected, 'arrival')}", lanes.bits
            )
            barrier.cta.machine.observer.mbarrier_init(strand, lanes, barrier)
            barrier.buffer.write(slice(barrier.offset, barrier.offset + BYTES), 0, MBARRIER_STATE)
            barrier.release()

    return run


def _inval(d: Decoder) -> Run:
    (address,) = d.operands
    targets = _targets(d, address)

    def run(strand: Strand) -> Op | None:
        found = targets(strand)
        if not usable(strand, [barrier for _, barrier, _ in found]):
            return STOP
        for lanes, barrier, _ in found:
            _require_own(strand, lanes, barrier, "invalidated")
            barrier.inval = strand.party("invalidating it", lanes.bits)
            barrier.cta.machine.observer.mbarrier_inval(strand, lanes, barrier)
        return None

    return run


def _arrive(d: Decoder) -> Run:
    results, (address, *given) = split_operands(d.op.instruction)
    number = given[0] if given else model.Integer(1)
    operands = (model.Integer(1), number) if d.has("expect_tx") else (number, model.Integer(0))
    targets, drops = _targets(d, address, *operands), d.words[0] == "arrive_drop"
    mode = Mode(scope=d.scope(Scope.CTA), releases=not d.has("relaxed"))
    must_not_complete = d.has("noComplete")
    write = d.result(results[0]) if results and idioms.result_is_used(d.op) else None

    def run(strand: Strand) -> Op | None:
        found = targets(strand)
        if not usable(strand, [barrier for _, barrier, _ in found]):
            return STOP
        tokens: list[access.Loaded] = []
        for lanes, barrier, (each, size) in found:
            while lanes.bits:
                phase, pending = barrier.phase, barrier.pending
                came = barrier.arrive(strand, lanes, each, size, mode, drops)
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
        return strand.cta.machine.pause(strand)

    return run


def _transact(d: Decoder) -> Run:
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


def _test(d: Decoder) -> Run:
    result, address, awaited, *_ = d.operands
    by_parity = d.has("parity")
    targets = _targets(d, address, awaited, dtype=U32 if by_parity else U64)
    mode, write = Mode(scope=d.scope(Scope.CTA), acquires=not d.has("relaxed")), d.result(result)

    def run(strand: Strand) -> Op | None:
        (lanes, barrier, (value,)), *others = targets(strand)
        if others:
            strand.split(~lanes.bits).go(d.op)
        if not usable(strand, [barrier]):
            return STOP
        _require_own(strand, lanes, barrier, "waited on")
        if not by_parity and value % (1 << _PHASE_SHIFT) & ~_MOST != barrier.mark:
            raise Fault("bad-operand", f"the token comes from no arrival at {barrier.name}")
        if by_parity and value > 1:
            message = f"a parity must be 0 or 1, not {value}; only its lowest bit is taken"
            problem = Problem("wide-parity", message, "and it with 1", [strand.party("waiting")])
            strand.cta.machine.observer.report(problem)
        observer, waits = strand.cta.machine.observer, idioms.wait_loop(strand, d.op) is not None

        def succeed(strand: Strand) -> None:
            observer.mbarrier_pass(strand, strand.lanes, barrier, mode, waits)
            write(strand, _OUTCOMES[True])
            strand.resume()

        if not waits:
            observer.depends_on_schedule(d.op, "tests an mbarrier outside a plain wait loop")
        has_ended = (value if by_parity else value >> _PHASE_SHIFT) % 2 != barrier.phase % 2
        if has_ended and not waits and observer.copies_are_late(strand, barrier):
            strand.cta.machine.changes += 1
            has_ended = False
        if has_ended:
            succeed(strand)
        elif waits:
            observer.blocks(strand, barrier)
            barrier.waiting.append((strand, succeed))
            strand.wait(barrier)
        else:
            strand.cta.note_poll(strand, barrier.buffer, np.array([barrier.offset]), None)
            write(strand, _OUTCOMES[False])
            strand.resume()
        return STOP

    return run


def _pending_count(d: Decoder) -> Run:
    result, token = d.operands
    run = apply(
        lambda tokens: tokens & _MOST, [d.source(token, U64)], d.reasons(token), [d.result(result)]
    )

    def run_noted(strand: Strand) -> None:
        strand.cta.machine.observer.depends_on_schedule(d.op, "reads a pending count")
        run(strand)

    return run_noted


def _require_own(strand: Strand, lanes: Lanes, barrier: MBarrier, what: str) -> None:
    if barrier.cta is not strand.cta:
        raise Fault(
            "wrong-space", f"{barrier.name} can be {what} only in its own CTA", bits=lanes.bits
        )
