"""The `mbarrier` instructions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from nvsync.ptx import idioms, model
from nvsync.ptx.effects import COPY, Mode, Scope
from nvsync.ptx.flow import STOP, Op, split_operands
from nvsync.ptx.model import Operand
from nvsync.simulator import events
from nvsync.simulator.dtypes import U32, U64, Dtype
from nvsync.simulator.instructions import access
from nvsync.simulator.instructions.arithmetic import apply
from nvsync.simulator.lanes import Lanes
from nvsync.simulator.mbarrier_state import (
    BYTES,
    MOST_COUNTED,
    PHASE_SHIFT,
    MBarrier,
    mbarrier_at,
    usable,
)
from nvsync.simulator.operands import Decoder, Execute, evaluator
from nvsync.simulator.problems import Fault, Problem, count
from nvsync.simulator.state import Poll, Strand
from nvsync.simulator.unknowns import MBARRIER_STATE

# Each set of threads that agree on an mbarrier and on the other operands, with both.
_Targets: TypeAlias = list[tuple[Lanes, MBarrier, Sequence[int]]]

_OUTCOMES = np.array([False]), np.array([True])
_RELAXED, _ZERO = Mode(), np.zeros(1, int)


def _targets(
    d: Decoder, address: Operand, *more: Operand, dtype: Dtype = U32
) -> Callable[[Strand], _Targets]:
    space, operands = d.space, [d.known(x, dtype, "an mbarrier's operand") for x in more]
    readers = [d.address(address, space), *operands]

    def find(strand: Strand) -> _Targets:
        groups = strand.lanes.by_value(*[read(strand) for read in readers])
        return [(lanes, mbarrier_at(strand, lanes, space, x[0]), x[1:]) for lanes, x in groups]

    return find


def _once_usable(
    find: Callable[[Strand], _Targets], act: Callable[[Strand, _Targets], None]
) -> Execute:
    def run(strand: Strand) -> Op | None:
        found = find(strand)
        if not usable(strand, [barrier for _, barrier, _ in found]):
            return STOP
        act(strand, found)
        return None

    return run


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


def arrive_after_copies(d: Decoder) -> Execute:
    """`cp.async.mbarrier.arrive`. Copies land at once here, so the arrival comes at once too."""
    targets, counted = _targets(d, *d.operands[:1]), d.has("noinc")

    def act(strand: Strand, found: _Targets) -> None:
        for lanes, barrier, _ in found:
            strand.cta.world.emit(
                events.MBarrierTrack(strand.actor(lanes), barrier.ref, COPY, counted)
            )
            while counted and lanes.bits:
                lanes = lanes.only(~barrier.arrive(strand, lanes, 1, 0, _RELAXED).bits)

    return _once_usable(targets, act)


def _init(d: Decoder) -> Execute:
    address, arrivals = d.operands
    targets = _targets(d, address, arrivals)

    def run(strand: Strand) -> None:
        for lanes, barrier, (expected,) in targets(strand):
            _require_own(strand, lanes, barrier, "initialised")
            if not 1 <= expected <= MOST_COUNTED:
                message = f"an mbarrier counts 1 to {MOST_COUNTED:,} arrivals, not {expected:,}"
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

    def act(strand: Strand, found: _Targets) -> None:
        for lanes, barrier, _ in found:
            _require_own(strand, lanes, barrier, "invalidated")
            barrier.inval = strand.actor(lanes), "invalidating it"
            strand.cta.world.emit(events.MBarrierInval(strand.actor(lanes), barrier.ref))

    return _once_usable(targets, act)


def _arrive(d: Decoder) -> Execute:
    results, (address, *given) = split_operands(d.op.instruction)
    number = given[0] if given else model.Integer(1)
    operands = (model.Integer(1), number) if d.has("expect_tx") else (number, model.Integer(0))
    targets, drops = _targets(d, address, *operands), d.words[0] == "arrive_drop"
    mode = Mode(scope=d.scope(Scope.CTA), releases=not d.has("relaxed"))
    must_not_complete = d.has("noComplete")
    has_token = bool(d.op.writes)
    write = d.result(results[0]) if idioms.result_is_used(d.op) else None

    def act(strand: Strand, found: _Targets) -> None:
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
                    # Only the token of a .noComplete arrival holds the count that was pending.
                    before = pending - each * np.arange(came.count) if must_not_complete else _ZERO
                    token = before + barrier.mark + (phase << PHASE_SHIFT)
                    tokens.append((came, token.astype(U64), None))
        if write:
            write(strand, *access.combined(tokens))

    return _once_usable(targets, act)


def _transact(d: Decoder) -> Execute:
    address, size = d.operands
    targets, sign = _targets(d, address, size), 1 if d.words[0] == "expect_tx" else -1

    def act(strand: Strand, found: _Targets) -> None:
        for lanes, barrier, (size,) in found:
            barrier.transact(strand, lanes, sign * size * lanes.count)

    return _once_usable(targets, act)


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
        if not by_parity and value % (1 << PHASE_SHIFT) & ~MOST_COUNTED != barrier.mark:
            raise Fault("bad-operand", f"the token comes from no arrival at {barrier.name}")
        if not by_parity and barrier.phase - (value >> PHASE_SHIFT) > 1:
            message = f"the token is of neither the current phase of {barrier.name} nor the last"
            strand.warn("barrier-overrun", message, "wait for every phase in turn", "waiting")
        if by_parity and value > 1:
            message = f"a parity must be 0 or 1, not {value}; only its lowest bit is taken"
            strand.warn("wide-parity", message, "and it with 1", "waiting")
        world, waits = strand.cta.world, idioms.wait_loop(d.op, evaluator(strand)) is not None
        if not waits:
            strand.depends_on_timing("tests an mbarrier outside a plain wait loop")
        has_ended = (value if by_parity else value >> PHASE_SHIFT) % 2 != barrier.phase % 2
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
    run = apply(lambda held: held & MOST_COUNTED, [tokens], d.reasons(token), [d.result(result)])

    def run_noted(strand: Strand) -> None:
        strand.depends_on_timing("reads a pending count")
        if strand.lanes.where(tokens(strand) & MOST_COUNTED == 0):
            raise Fault("bad-operand", "the token comes from no .noComplete arrival")
        run(strand)

    return run_noted


def _require_own(strand: Strand, lanes: Lanes, barrier: MBarrier, what: str) -> None:
    if barrier.cta is not strand.cta:
        raise Fault(
            "wrong-space", f"{barrier.name} can be {what} only in its own CTA", bits=lanes.bits
        )
