"""Branches, loops, calls and the ends of threads."""

from __future__ import annotations

import numpy as np

from nvsync.ptx import model
from nvsync.ptx.flow import STOP, Op, Routine, flatten
from nvsync.ptx.model import Function, Operand, Variable
from nvsync.simulator import events, memory, printing
from nvsync.simulator.addressing import MAX_LOCAL_BYTES, interleave
from nvsync.simulator.instructions.arithmetic import unknown_results
from nvsync.simulator.lanes import Array, lanes_of, whole
from nvsync.simulator.meetings import count_lap
from nvsync.simulator.memory import storage
from nvsync.simulator.operands import BOOL, U32, U64, Decoder, Execute
from nvsync.simulator.problems import Fault, unmodelled
from nvsync.simulator.sleeping import end_lap
from nvsync.simulator.state import Frame, Strand, unset_registers
from nvsync.simulator.unknowns import LOCAL_NEVER_WRITTEN

MAX_CALL_DEPTH = 256
_PRINTERS = {"vprintf": 2, "__assertfail": 5}  # with the number of their parameters


def _forget_earlier_laps(strand: Strand) -> None:
    """A store in a loop can come before a barrier as well as after it."""
    if strand.wrote and any(op.in_loop for op in strand.wrote):
        strand.wrote = ()


def diverge(strand: Strand, bits: int, taken: Op, other: Op) -> Op:
    _forget_earlier_laps(strand)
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


def latch(d: Decoder) -> Execute:
    def run(strand: Strand) -> Op | None:
        count_lap(strand)
        return end_lap(strand)

    return run


def trap(d: Decoder) -> Execute:
    def run(strand: Strand) -> None:
        cure = "if it checks its inputs there, give ones that pass"
        if "%envreg2" in strand.cta.specials and not strand.cta.cohort.grid.is_cooperative:
            cure = "this_grid().sync() needs a cooperative launch: use cudaLaunchCooperativeKernel"
        raise Fault("trap", "the kernel traps", cure)

    return run


def leave(d: Decoder) -> Execute:
    returns = d.opcode == "ret" and not d.op.routine.function.is_kernel
    return _return if returns else _exit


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


def call(d: Decoder) -> Execute:
    _, callee, _ = d.operands
    if isinstance(callee, model.Symbol):
        function, file = d.program.image.lookup(callee.name, d.op.routine.file)
        if not isinstance(function, Function):
            raise ValueError(callee.name)
        return _call(d, function, file)
    read = d.known(callee, U64, "the target of a call")

    def run(strand: Strand) -> Op | None:
        (lanes, (address,)), *others = strand.lanes.by_value(read(strand))
        if others:
            strand.split(~lanes.bits).go(d.op)
        number = address - memory.CODE_WINDOW
        if not 0 <= number < len(d.program.image.functions):
            raise Fault("out-of-bounds", f"there is no function at the address {address:#x}")
        return _call(d, *d.program.image.functions[number])(strand)

    return run


def _call(d: Decoder, function: Function, file: str) -> Execute:
    if function.name in _PRINTERS and not function.is_defined:
        return _print(d, function)
    if not function.is_defined or function.is_kernel:
        raise unmodelled(f"the external function {function.name}")
    callee, arguments = d.program.routine(function, file), flatten(d.operands[2:])
    if (len(arguments), len(flatten(d.operands[:1]))) != (
        len(function.parameters),
        len(function.results),
    ):
        raise Fault("unmodelled", f"the call does not match the signature of {function.name}")
    own_bytes, callee_bytes = (d.program.frame(each)[1] for each in (d.op.routine, callee))
    has_variables = any(each.space == "local" for each in function.variables.values())

    def run(strand: Strand) -> Op:
        stack = strand.stack + own_bytes
        if len(strand.frames) == MAX_CALL_DEPTH or stack + callee_bytes > MAX_LOCAL_BYTES:
            raise Fault(
                "memory-limit", f"calls nest {len(strand.frames)} deep, which overflows the stack"
            )
        strand.cta.reserve_local(stack + callee_bytes)
        if has_variables:  # what an earlier call left on the stack is no value of this one's
            stale = np.arange(stack, stack + callee_bytes)
            stale = interleave(stale, strand.lanes.index[:, None], strand.lanes.width)
            strand.cta.local.write(stale, 0, LOCAL_NEVER_WRITTEN)
        caller = strand.copy()
        strand.calls += (d.op,)
        strand.frames += (Frame(d.op, caller.registers, caller.unknown, caller.stack),)
        strand.registers, strand.unknown = (
            d.program.registers(callee).copy(),
            unset_registers(callee.entry),
        )
        strand.op, strand.stack = callee.entry, stack
        for argument, parameter in zip(arguments, function.parameters, strict=True):
            _pass(caller, argument, strand, _operand_of(parameter), parameter)
        return strand.go(callee.entry)

    return run


def _print(d: Decoder, function: Function) -> Execute:
    given, finish = flatten(d.operands[2:]), unknown_results(d)
    is_whole = len(given) == len(function.parameters) == _PRINTERS[function.name]

    def run(strand: Strand) -> Op | None:
        if is_whole:
            pairs = zip(given, function.parameters, strict=True)
            data = [(_argument(strand, each, declared)[0], declared) for each, declared in pairs]
            words = [np.ascontiguousarray(x).view(f"u{each.size}")[..., 0] for x, each in data]
            if function.name == "__assertfail":
                raise printing.failed_assertion(strand, words)
            printing.print_formatted(strand, words)
        elif function.name == "__assertfail":
            raise Fault("trap", "an assertion fails")
        return finish(strand)

    return run


def _return(strand: Strand) -> Op:
    callee = strand.copy()
    frame, strand.frames = strand.frames[-1], strand.frames[:-1]
    strand.registers, strand.unknown = frame.registers.copy(), frame.unknown.copy()
    strand.op, strand.stack, strand.calls = frame.call, frame.stack, strand.calls[:-1]
    results = flatten(frame.call.instruction.operands[:1])
    for declared, result in zip(callee.op.routine.function.results, results, strict=True):
        _pass(callee, _operand_of(declared), strand, result, declared)
    return strand.go(frame.call.next)


def _operand_of(variable: Variable) -> Operand:
    return model.Register(variable.name) if variable.space == "reg" else model.Symbol(variable.name)


def _pass(
    source: Strand, given: Operand, target: Strand, taken: Operand, declared: Variable
) -> None:
    """Copies an argument or a result. Either side may be a register or a `.param` variable."""
    program, lanes, local = source.cta.program, source.lanes, source.cta.local
    data, reasons = _argument(source, given, declared)
    if isinstance(taken, model.Symbol):
        local.write(_bytes_of(target, target.op.routine, taken.name, declared.size), data, reasons)
    else:
        why = None if isinstance(reasons, int) else lanes.spread(reasons.max(-1))
        values = lanes.spread(np.ascontiguousarray(data).view(storage(declared.type))[..., 0])
        Decoder(program, target.op).result(taken)(target, values, why)


def _argument(source: Strand, given: Operand, declared: Variable) -> tuple[Array, Array | int]:
    """Each thread's bytes, and their reasons."""
    program, lanes, local = source.cta.program, source.lanes, source.cta.local
    if isinstance(given, model.Symbol) and given.name in program.frame(source.op.routine)[0]:
        data, reasons = local.read(_bytes_of(source, source.op.routine, given.name, declared.size))
    else:
        d = Decoder(program, source.op)
        values, why = d.source(given, storage(declared.type))(source), d.reasons(given)(source)
        data = np.ascontiguousarray(lanes.each(values))[..., None].view(np.uint8)
        reasons = 0 if why is None else lanes.each(why)[..., None]
    return data, reasons


def _bytes_of(strand: Strand, routine: Routine, name: str, size: int) -> Array:
    offsets, frame_bytes = strand.cta.program.frame(routine)
    if offsets.get(name, frame_bytes) + size > frame_bytes:
        raise Fault("out-of-bounds", f"{name} is no parameter of {size} bytes")
    start = strand.stack + offsets[name]
    return interleave(
        np.arange(start, start + size), strand.lanes.index[:, None], strand.lanes.width
    )
