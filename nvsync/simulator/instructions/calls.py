"""Calls and returns, and how their arguments and results are passed."""

from __future__ import annotations

import numpy as np

from nvsync.ptx import model
from nvsync.ptx.flow import Op, flatten
from nvsync.ptx.model import Function, Operand, Variable
from nvsync.simulator import memory, printing
from nvsync.simulator.addressing import MAX_LOCAL_BYTES, interleave
from nvsync.simulator.dtypes import U64, storage
from nvsync.simulator.instructions.arithmetic import unknown_results
from nvsync.simulator.lanes import Array
from nvsync.simulator.operands import Decoder, Execute
from nvsync.simulator.problems import Fault, unmodelled
from nvsync.simulator.state import Frame, Strand, unset_registers
from nvsync.simulator.unknowns import LOCAL_NEVER_WRITTEN

MAX_CALL_DEPTH = 256
_PRINTERS = {"vprintf": 2, "__assertfail": 5}  # with the number of their parameters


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
    results = flatten(d.operands[:1])
    if len(arguments) != len(function.parameters) or len(results) != len(function.results):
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
        strand.registers = d.program.registers(callee).copy()
        strand.unknown = unset_registers(callee.entry)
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


def return_to_caller(strand: Strand) -> Op:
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
        local.write(_bytes_of(target, taken.name, declared.size), data, reasons)
    else:
        why = None if isinstance(reasons, int) else lanes.spread(reasons.max(-1))
        values = lanes.spread(np.ascontiguousarray(data).view(storage(declared.type))[..., 0])
        Decoder(program, target.op).result(taken)(target, values, why)


def _argument(source: Strand, given: Operand, declared: Variable) -> tuple[Array, Array | int]:
    """Each thread's bytes, and their reasons."""
    program, lanes, local = source.cta.program, source.lanes, source.cta.local
    if isinstance(given, model.Symbol) and given.name in program.frame(source.op.routine)[0]:
        return local.read(_bytes_of(source, given.name, declared.size))
    d = Decoder(program, source.op)
    values, why = d.source(given, storage(declared.type))(source), d.reasons(given)(source)
    data = np.ascontiguousarray(lanes.each(values))[..., None].view(np.uint8)
    return data, 0 if why is None else lanes.each(why)[..., None]


def _bytes_of(strand: Strand, name: str, size: int) -> Array:
    offsets, frame_bytes = strand.cta.program.frame(strand.op.routine)
    if offsets.get(name, frame_bytes) + size > frame_bytes:
        raise Fault("out-of-bounds", f"{name} is no parameter of {size} bytes")
    start = strand.stack + offsets[name]
    return interleave(
        np.arange(start, start + size), strand.lanes.index[:, None], strand.lanes.width
    )
