"""Turns an instruction's operands into functions that read and write a strand's registers."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, reduce
from typing import Protocol, TypeAlias

import numpy as np

from nvsync.ptx import idioms, model
from nvsync.ptx.effects import SPACES, Scope, scope_of
from nvsync.ptx.flow import Op, flatten
from nvsync.ptx.model import TYPE_BYTES, Operand
from nvsync.simulator import memory, specials
from nvsync.simulator.dtypes import U64, Dtype, convert, dtype_of, storage
from nvsync.simulator.lanes import Array
from nvsync.simulator.problems import Fault, Party, unmodelled
from nvsync.simulator.program import Program
from nvsync.simulator.state import Strand

# Runs one instruction, and returns where to go on if that is not the next one.
Execute: TypeAlias = Callable[[Strand], Op | None]
Reader: TypeAlias = Callable[[Strand], Array]
ReasonReader: TypeAlias = Callable[[Strand], Array | None]


class Writer(Protocol):
    def __call__(self, strand: Strand, values: Array, reasons: Array | None = None, /) -> None: ...


class Decoder:
    """One instruction, as the function that prepares it sees it."""

    def __init__(self, program: Program, op: Op) -> None:
        self.program, self.op = program, op
        self.opcode, self.words = op.instruction.opcode, op.instruction.qualifiers
        self.operands, self._words = op.instruction.operands, frozenset(self.words)

    @property
    def spaces(self) -> list[str]:
        return [SPACES[word] for word in self.words if word in SPACES]

    @property
    def space(self) -> str:
        """The state space, or "" for generic addressing."""
        return next(iter(self.spaces), "")

    @property
    def type(self) -> str:
        return [word for word in self.words if word in TYPE_BYTES][-1]

    @property
    def dtype(self) -> Dtype:
        return dtype_of(self.type)

    def scope(self, default: Scope) -> Scope:
        return scope_of(self.op.instruction, default)

    def has(self, *words: str) -> bool:
        return not self._words.isdisjoint(words)

    def unmodelled(self) -> Fault:
        return unmodelled(self.op.instruction.mnemonic)

    def unknown_result(self) -> Array:
        return self.reason(f"the result of {self.op.instruction.mnemonic}, which is not modelled")

    def reason(self, text: str, code: str = "") -> Array:
        return np.array([self.program.reasons.number(text, op=self.op, code=code)], np.uint8)

    def immediate(self, operand: Operand) -> int:
        if not isinstance(operand, model.Integer):
            raise self.unmodelled()
        return operand.value

    def source(self, operand: Operand, dtype: Dtype) -> Reader:
        """Reads values whether they are known or not."""
        if isinstance(operand, model.Register):
            slot = self.op.routine.slots[operand.name]
            held = storage(self.op.routine.types[slot])
            if operand.negated:
                return lambda strand: ~strand.registers[slot]
            if held == dtype:
                return lambda strand: strand.registers[slot]
            if held.itemsize == dtype.itemsize:
                return lambda strand: strand.registers[slot].view(dtype)
            return lambda strand: convert(strand.registers[slot], dtype)
        if isinstance(operand, model.Special):
            name = operand.name
            return lambda strand: convert(read_special(strand, name), dtype)
        if isinstance(operand, model.Symbol):
            return self._symbol(operand, dtype)
        value = self._constant(operand, dtype)
        return lambda strand: value

    def reasons(self, *operands: Operand) -> ReasonReader:
        """Reads why any of `operands` is unknown, or None if all are known."""
        flat = flatten(operands)
        slots = [self.op.routine.slots[x.name] for x in flat if isinstance(x, model.Register)]
        for operand in flat:
            if isinstance(operand, model.Special) and not specials.is_known(operand.name):
                always = self.reason(operand.name)
                return lambda strand: always

        def read(strand: Strand) -> Array | None:
            unknown = strand.unknown
            found = [unknown[slot] for slot in slots if slot in unknown] if unknown else None
            if not found:
                return None
            reasons: Array = reduce(np.maximum, found)
            # The inputs of all twins but the first are made up, so what only they lose is no loss.
            return reasons[0] if reasons.ndim > 1 and strand.cta.cohort.is_single else reasons

        return read

    def known(self, operand: Operand, dtype: Dtype, use: str, *, by_row: bool = False) -> Reader:
        """Reads values that decide what happens, such as `use` = "an address".

        The cohort is forked where its clusters differ in them, unless they are wanted `by_row`.
        """
        read = self.source(operand, dtype)
        if not isinstance(operand, model.Register | model.Special):
            return read
        read_reasons = self.reasons(operand)

        def read_known(strand: Strand) -> Array:
            reasons = read_reasons(strand)
            if reasons is not None:
                require_known(strand, reasons, use)
            values = read(strand)
            if values.ndim == 1 or (by_row and not strand.cta.cohort.is_single):
                return values
            return strand.alike(values)

        return read_known

    def address(self, operand: Operand, space: str = "shared", *, by_row: bool = False) -> Reader:
        """Reads an address. A variable's own is made generic if `space` is ""."""
        if not isinstance(operand, model.Address):
            raise self.unmodelled()
        base, offset = operand.base or model.Integer(0), operand.offset
        if isinstance(base, model.Symbol):
            return self._symbol(model.Symbol(base.name, base.offset + offset, not space), U64)
        dtype = U64
        if isinstance(base, model.Register):
            dtype = storage(self.op.routine.types[self.op.routine.slots[base.name]])
        read, step = self.known(base, dtype, "an address", by_row=by_row), _integer(offset, dtype)
        moved = (lambda strand: read(strand) + step) if offset else read
        return moved if dtype == U64 else lambda strand: moved(strand).astype(U64)

    def result(self, operand: Operand) -> Writer:
        """Writes values of any type. Narrower ones are extended as their sign says."""
        if isinstance(operand, model.Sink):
            return lambda strand, values, reasons=None: None
        if not isinstance(operand, model.Register):
            raise self.unmodelled()
        return self.slot_writer(self.op.routine.slots[operand.name])

    def results(self, operand: Operand) -> list[Writer]:
        each = flatten([operand])
        registers = [x for x in each if isinstance(x, model.Register)]
        if len(set(registers)) < len(registers):
            raise Fault(
                "bad-operand", "a register stands twice among the results, which is undefined"
            )
        return [*map(self.result, each)]

    def slot_writer(self, slot: int) -> Writer:
        held = storage(self.op.routine.types[slot])

        def write(strand: Strand, values: Array, reasons: Array | None = None) -> None:
            strand.registers[slot] = values if values.dtype is held else convert(values, held)
            if reasons is not None:
                strand.unknown[slot] = reasons
            elif strand.unknown:
                strand.unknown.pop(slot, None)

        return write

    def _constant(self, operand: Operand, dtype: Dtype) -> Array:
        if isinstance(operand, model.Float):
            size = operand.width // 8
            bits = np.array([operand.bits], f"u{size}")
            if size == dtype.itemsize:
                return bits.view(dtype)
            return bits.view(f"f{size}").astype(f"f{min(max(dtype.itemsize, 2), 8)}").view(dtype)
        return _integer(self.immediate(operand), dtype)

    def _symbol(self, symbol: model.Symbol, dtype: Dtype) -> Reader:
        program, routine = self.program, self.op.routine
        offsets, _ = program.frame(routine)

        def at(address: int) -> Array:
            return _integer(address + symbol.offset, dtype)

        if symbol.name in offsets:
            start = offsets[symbol.name] + memory.LOCAL_WINDOW * symbol.generic
            return _cached(lambda strand: strand.stack, lambda stack: at(start + stack))
        if routine.function.is_kernel and symbol.name in program.parameter_offsets:
            start = memory.FIRST_PARAMETER + program.parameter_offsets[symbol.name]
            fixed = at(start + memory.PARAMETER_WINDOW * symbol.generic)
            return lambda strand: fixed
        own = routine.function.variables.get(symbol.name)
        found, file = (
            (own, routine.file) if own else program.image.lookup(symbol.name, routine.file)
        )
        if isinstance(found, model.Variable) and found.space == "shared":
            start = program.shared_address(found) + memory.SHARED_WINDOW * symbol.generic
            return _cached(
                lambda strand: strand.cta.rank, lambda rank: at(start + (rank << memory.RANK_SHIFT))
            )
        fixed = at(program.image.address(found, file))
        return lambda strand: fixed


def read_special(strand: Strand, name: str) -> Array:
    if name in idioms.TIMERS and idioms.time_matters(strand.op.routine, evaluator(strand)):
        strand.depends_on_timing("reads a clock")
    return specials.read(strand, name)


def evaluator(strand: Strand) -> idioms.Evaluate:
    """Folds constants with the instructions' own meaning."""

    def evaluate(op: Op, values: dict[int, bytes]) -> dict[int, bytes]:
        scratch = strand.copy()
        scratch.op, scratch.unknown = op, {}
        for slot in op.reads:
            scratch.registers[slot] = np.frombuffer(values[slot], storage(op.routine.types[slot]))
        try:
            (op.run or strand.cta.world.decode)(scratch)
        except Fault:
            return {}
        return {} if scratch.unknown else {s: scratch.registers[s].tobytes() for s in op.writes}

    return evaluate


@lru_cache(maxsize=4096)
def _integer(value: int, dtype: Dtype) -> Array:
    if dtype.kind in "bf":
        return np.array([value], dtype)
    return np.frombuffer((value % 256**dtype.itemsize).to_bytes(dtype.itemsize, "little"), dtype)


def _cached(key_of: Callable[[Strand], int], make: Callable[[int], Array]) -> Reader:
    made: dict[int, Array] = {}

    def read(strand: Strand) -> Array:
        key = key_of(strand)
        if key not in made:
            made[key] = make(key)
        return made[key]

    return read


def require_known(strand: Strand, reasons: Array, use: str) -> None:
    if bits := strand.lanes.where(reasons):
        raise unknown_fault(strand, int(strand.lanes.take(reasons).max()), use, bits)


def unknown_fault(strand: Strand, number: int, use: str, bits: int = -1) -> Fault:
    reason = strand.cta.program.reasons[number]
    origin = [Party(reason.op, "the unknown value comes from here", {})] if reason.op else []
    return Fault(
        "unknown-value", f"{use} depends on {reason.text}", reason.cure, *origin, bits=bits
    )
