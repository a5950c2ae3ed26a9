"""Prepares each instruction when a thread first reaches it."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from nvsync.simulator import idioms
from nvsync.simulator.flow import LATCH, Op, Run
from nvsync.simulator.instructions import (
    access,
    arithmetic,
    atomics,
    barriers,
    bulk,
    control,
    copies,
    fences,
    matrix,
    mbarriers,
    modifiers,
    tensor_maps,
    warp,
)
from nvsync.simulator.operands import BOOL, Decoder, require_known
from nvsync.simulator.problems import Fault, Problem
from nvsync.simulator.strand import KNOWN, Strand

_PREPARE: dict[str, Callable[[Decoder], Run]] = {
    "activemask": warp.activemask,
    "atom": atomics.atomic,
    "bar": barriers.barrier,
    "barrier": barriers.barrier,
    "bra": control.branch,
    "brx": control.indexed_branch,
    "call": control.call,
    "clusterlaunchcontrol": bulk.launch_control,
    "cp": copies.copy,
    "cvta": arithmetic.cvta,
    "elect": warp.elect,
    "exit": control.leave,
    "fence": fences.fence,
    "getctarank": arithmetic.getctarank,
    "isspacep": arithmetic.isspacep,
    "ld": access.load,
    "ldmatrix": matrix.move_rows,
    "ldu": access.load,
    "mapa": arithmetic.mapa,
    "match": warp.match,
    "mbarrier": mbarriers.mbarrier,
    "membar": fences.fence,
    "mma": matrix.in_registers,
    "mov": arithmetic.mov,
    "movmatrix": matrix.in_registers,
    "red": lambda d: bulk.remote_store(d) if d.has("async") else atomics.atomic(d),
    "redux": warp.redux,
    "ret": control.leave,
    "setmaxnreg": matrix.setmaxnreg,
    "shfl": warp.shuffle,
    "st": lambda d: bulk.remote_store(d) if d.has("async") else access.store(d),
    "stmatrix": matrix.move_rows,
    "tcgen05": lambda d: _nothing(d) if d.words[0].startswith(("wait", "fence")) else _refuse(d),
    "tensormap": tensor_maps.tensor_map,
    "trap": control.trap,
    "vote": warp.vote,
    "wgmma": matrix.wgmma,
    "wmma": matrix.wmma,
    LATCH: control.latch,
}
_HINTS = frozenset(
    ("applypriority", "griddepcontrol", "nanosleep", "pmevent", "prefetch", "prefetchu")
)
# These never hold a thread back, so a guard need not split the strand.
_IMMEDIATE = idioms.PURE | _HINTS | {"atom", "cp", "fence", "ld", "membar", "red", "st"}


def first_run(strand: Strand) -> Op | None:
    op = strand.op
    d = Decoder(strand.cta.machine.program, op)
    try:
        if d.opcode in _PREPARE and not modifiers.are_modelled(op.instruction):
            raise d.unmodelled()
        run = _nothing(d) if d.opcode in _HINTS else _PREPARE.get(d.opcode, arithmetic.compute)(d)
    except Fault as fault:
        run = _failing(fault.problem)  # only for the threads that a guard lets through
    ran = strand.cta.machine.program.ran

    def noted(strand: Strand) -> Op | None:
        ran.add(op)
        return run(strand)

    if op.instruction.guard and d.opcode != "bra":
        op.run = _guarded(d, noted)
        return op.run(strand)
    op.run = run
    return noted(strand)


def _nothing(d: Decoder) -> Run:
    return lambda strand: None


def _failing(problem: Problem) -> Run:
    def run(strand: Strand) -> None:
        raise Fault(problem.code, problem.message, problem.cure)

    return run


def _refuse(d: Decoder) -> Run:
    raise d.unmodelled()


def _guarded(d: Decoder, run: Run) -> Run:
    op, guard = d.op, d.op.instruction.guard
    assert guard
    read, read_reasons = d.source(guard, BOOL), d.reasons(guard)
    is_immediate = d.opcode in _IMMEDIATE and not any("mbarrier" in word for word in d.words)

    def run_guarded(strand: Strand) -> Op | None:
        lanes, reasons = strand.lanes, read_reasons(strand)
        if reasons is not None and d.opcode not in idioms.PURE:
            require_known(strand, reasons, f"whether {op.instruction.mnemonic} runs")
        bits = lanes.where(read(strand))
        following = None
        if bits == lanes.bits:
            following = run(strand)
        elif bits and not is_immediate:
            return control.diverge(strand, bits, op, op.next)
        elif bits:
            before = {slot: strand.registers[slot] for slot in op.writes}, strand.unknown.copy()
            strand.lanes = lanes.only(bits)
            following = run(strand)
            strand.lanes = lanes
            strand.restore(bits, *before)
        if reasons is not None and d.opcode in idioms.PURE:
            for slot in op.writes:
                strand.unknown[slot] = np.maximum(reasons, strand.unknown.get(slot, KNOWN))
        return following

    return run_guarded
