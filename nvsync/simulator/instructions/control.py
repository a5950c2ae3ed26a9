"""Branches, loops and the ends of threads."""

from __future__ import annotations

from nvsync.ptx import model
from nvsync.ptx.dependence import skippable
from nvsync.ptx.flow import STOP, Op
from nvsync.simulator import events
from nvsync.simulator.dtypes import BOOL, U32
from nvsync.simulator.instructions.calls import return_to_caller
from nvsync.simulator.lanes import lanes_of, whole
from nvsync.simulator.meetings import count_lap
from nvsync.simulator.operands import Decoder, Execute
from nvsync.simulator.problems import Fault
from nvsync.simulator.sleeping import end_lap
from nvsync.simulator.state import Strand
from nvsync.simulator.twins import marked


def _forget_earlier_laps(strand: Strand) -> None:
    """A store in a loop can come before a barrier as well as after it."""
    if strand.wrote and any(op.in_loop for op in strand.wrote):
        strand.wrote = ()


def diverge(strand: Strand, bits: int, taken: Op, other: Op) -> Op:
    _forget_earlier_laps(strand)
    split = whole(bits) & whole(strand.lanes.bits & ~bits)
    strand.cta.parted = strand.cta.parted & ~split | bits & split
    strand.split(bits).go(taken)
    return strand.go(other)


def branch(d: Decoder) -> Execute:
    (target,), guard, following = d.op.targets, d.op.instruction.guard, d.op.next
    if not guard:
        return lambda strand: target
    read = d.known(model.Register(guard.name), BOOL, "a branch")
    is_uniform = d.has("uni")
    if_true, if_false = (following, target) if guard.negated else (target, following)

    def run(strand: Strand) -> Op:
        bits = strand.lanes.where(read(strand))
        if strand.cta.world.memory.twins:
            registers, deciding = strand.registers, strand.registers[d.op.reads[0]]
            for slot in skippable(d.op):
                registers[slot] = marked(registers[slot], deciding)
        if bits == strand.lanes.bits:
            return if_true
        if not bits:
            return if_false
        if is_uniform and (split := whole(bits) & whole(strand.lanes.bits & ~bits)):
            message = "the lanes of a warp go different ways at bra.uni, which is undefined"
            strand.warn("divergent", message, "use bra without .uni", "branching", split)
        return diverge(strand, bits, if_true, if_false)

    return run


def indexed_branch(d: Decoder) -> Execute:
    read, targets = d.known(d.operands[0], U32, "a branch"), d.op.targets

    def run(strand: Strand) -> Op:
        groups = strand.lanes.by_value(read(strand))
        if any(index >= len(targets) for _, (index,) in groups):
            raise Fault("out-of-bounds", f"brx.idx has only {len(targets)} targets")
        _forget_earlier_laps(strand)
        for lanes, (index,) in groups:
            strand.split(lanes.bits).go(targets[index])
        return STOP

    return run


def latch(strand: Strand) -> Op | None:
    count_lap(strand)
    return end_lap(strand)


def trap(strand: Strand) -> None:
    cure = "if it checks its inputs there, give ones that pass"
    if "%envreg2" in strand.cta.specials and not strand.cta.cohort.grid.is_cooperative:
        cure = "this_grid().sync() needs a cooperative launch: use cudaLaunchCooperativeKernel"
    raise Fault("trap", "the kernel traps", cure)


def leave(d: Decoder) -> Execute:
    returns = d.opcode == "ret" and not d.op.routine.function.is_kernel
    return return_to_caller if returns else _exit


def _exit(strand: Strand) -> Op:
    cta, actor = strand.cta, strand.actor()
    cta.alive &= ~actor.lanes.bits
    writers = actor.lanes.bits & strand.writers
    for bits, wrote in ((writers, strand.wrote), (actor.lanes.bits & ~writers, ())):
        if bits:
            cta.exits.append((strand.actor(lanes_of(bits, actor.lanes.width)), wrote))
    cta.world.emit(events.Exit(actor))
    for obstacle in [*cta.obstacles.values(), cta.cohort.barrier]:
        if obstacle:
            obstacle.settle(cta)
    if not cta.alive:
        cta.trigger()
    return STOP
