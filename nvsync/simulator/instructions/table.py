"""Prepares each instruction when a thread first reaches it."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from nvsync.ptx import idioms
from nvsync.ptx.effects import is_contested
from nvsync.ptx.flow import LATCH, Op
from nvsync.simulator.dtypes import BOOL
from nvsync.simulator.instructions import (
    access,
    addresses,
    arithmetic,
    atomics,
    barriers,
    bulk,
    calls,
    control,
    copies,
    fences,
    grids,
    matrix,
    mbarriers,
    mma,
    modifiers,
    pending,
    register_pool,
    tcgen05,
    tensor_maps,
    warp,
    wgmma,
)
from nvsync.simulator.operands import Decoder, Execute, require_known
from nvsync.simulator.problems import Fault, Problem
from nvsync.simulator.sleeping import hold
from nvsync.simulator.state import Strand, blend
from nvsync.simulator.unknowns import KNOWN

_PREPARE: dict[str, Callable[[Decoder], Execute]] = {
    "activemask": warp.activemask,
    "atom": atomics.atomic,
    "bar": barriers.barrier,
    "barrier": barriers.barrier,
    "bra": control.branch,
    "brx": control.indexed_branch,
    "call": calls.call,
    "clusterlaunchcontrol": grids.launch_control,
    "cp": copies.copy,
    "cvta": addresses.cvta,
    "elect": warp.elect,
    "exit": control.leave,
    "fence": fences.fence,
    "getctarank": addresses.getctarank,
    "griddepcontrol": grids.dependency,
    "isspacep": addresses.isspacep,
    "ld": access.load,
    "ldmatrix": matrix.move_rows,
    "ldu": access.load,
    "mapa": addresses.mapa,
    "match": warp.match,
    "mbarrier": mbarriers.mbarrier,
    "membar": fences.fence,
    "mma": mma.mma,
    "mov": arithmetic.mov,
    "movmatrix": matrix.movmatrix,
    "red": lambda d: bulk.remote_store(d) if d.has("async") else atomics.atomic(d),
    "redux": warp.redux,
    "ret": control.leave,
    "setmaxnreg": register_pool.setmaxnreg,
    "shfl": warp.shuffle,
    "st": lambda d: bulk.remote_store(d) if d.has("async") else access.store(d),
    "stmatrix": matrix.move_rows,
    "tcgen05": tcgen05.tcgen05,
    "tensormap": tensor_maps.tensor_map,
    "trap": lambda d: control.trap,
    "vote": warp.vote,
    "wgmma": wgmma.wgmma,
    "wmma": mma.wmma,
    LATCH: lambda d: control.latch,
}
_HINTS = frozenset(("applypriority", "nanosleep", "pmevent", "prefetch", "prefetchu"))
# These never hold a thread back of themselves, so a guard need not split the strand.
_IMMEDIATE = _HINTS | {"atom", "cp", "fence", "ld", "membar", "red", "st"}


def decode(strand: Strand) -> Op | None:
    """Prepares the strand's instruction, and runs it."""
    op = strand.op
    d = Decoder(strand.cta.program, op)
    try:
        if d.opcode in _PREPARE and not modifiers.are_modelled(op.instruction):
            raise d.unmodelled()
        run = _nothing if d.opcode in _HINTS else _PREPARE.get(d.opcode, arithmetic.compute)(d)
    except Fault as fault:
        run = _failing(fault.problem)  # only for the threads that a guard lets through
    run = pending.watched(d, run)
    if can_be_held := is_contested(op.instruction, d.program.image.sm):
        run = _scheduled(op, run)
    if op.instruction.guard and d.opcode != "bra":
        run = _predicated(d, run) if d.opcode in idioms.PURE else _guarded(d, run, can_be_held)
    else:
        d.program.ran.add(op)
    op.run = run
    return run(strand)


def _nothing(strand: Strand) -> None:
    pass


def _failing(problem: Problem) -> Execute:
    def run(strand: Strand) -> None:
        raise Fault(problem.code, problem.message, problem.cure)

    return run


def _scheduled(op: Op, run: Execute) -> Execute:
    """For an instruction whose outcome the schedule has a say in."""

    def run_scheduled(strand: Strand) -> Op | None:
        schedule = strand.cta.world.schedule
        if op in schedule.deferred and not strand.is_admitted:
            if op.instruction.opcode != "mbarrier":  # so that they can come one at a time
                strand.cta.cohort.dissolve()
            return hold(strand)
        if schedule.chooses_at(op):
            strand.cta.cohort.dissolve()
            if schedule.goes_singly and strand.lanes.count > 1:
                strand.split(~(1 << strand.lanes.first)).go(op)
                return run(strand) or strand.go(op.next)
        following = run(strand)
        strand.is_admitted = False
        return following

    return run_scheduled


def _predicated(d: Decoder, run: Execute) -> Execute:
    """A pure instruction runs for all, and its guard selects. So the guard may be unknown."""
    slots, guard = d.op.writes, d.op.instruction.guard
    assert guard
    read, read_reasons = d.source(guard, BOOL), d.reasons(guard)

    def run_predicated(strand: Strand) -> None:
        mask, reasons = read(strand), read_reasons(strand)
        if strand.lanes.where(mask):
            before = {slot: strand.registers[slot] for slot in slots}, strand.unknown.copy()
            run(strand)
            if not strand.lanes.take(mask).all():
                blend(mask, slots, strand.registers, strand.unknown, *before)
        if reasons is not None:
            for slot in slots:
                strand.unknown[slot] = np.maximum(reasons, strand.unknown.get(slot, KNOWN))

    return run_predicated


def _guarded(d: Decoder, run: Execute, can_be_held: bool) -> Execute:
    op, guard, ran = d.op, d.op.instruction.guard, d.program.ran
    assert guard
    read, read_reasons = d.source(guard, BOOL), d.reasons(guard)
    is_immediate = d.opcode in _IMMEDIATE and not any("mbarrier" in word for word in d.words)

    def run_guarded(strand: Strand) -> Op | None:
        lanes, reasons = strand.lanes, read_reasons(strand)
        if reasons is not None:
            require_known(strand, reasons, f"whether {op.instruction.mnemonic} runs")
        bits = lanes.where(strand.alike(read(strand)))
        if not bits:
            return None
        ran.add(op)
        if bits == lanes.bits:
            return run(strand)
        if not is_immediate or (can_be_held and strand.cta.world.schedule.may_hold(op)):
            return control.diverge(strand, bits, op, op.next)
        before = {slot: strand.registers[slot] for slot in op.writes}, strand.unknown.copy()
        strand.lanes = part = lanes.only(bits)
        try:
            run(strand)
        except Fault as fault:
            fault.bits &= bits
            raise
        finally:
            strand.lanes = lanes
        blend(part.mask, op.writes, strand.registers, strand.unknown, *before)
        return None

    return run_guarded
