"""Instructions whose results depend on their operands alone."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from nvsync.ptx import model
from nvsync.ptx.flow import CARRY, flatten, split_operands
from nvsync.ptx.model import TYPE_BYTES
from nvsync.simulator.dtypes import BOOL, STORAGE, Dtype, storage
from nvsync.simulator.lanes import Array
from nvsync.simulator.operands import Decoder, Execute, Reader, ReasonReader, Writer
from nvsync.simulator.state import Strand
from nvsync.simulator.unknowns import KNOWN
from nvsync.simulator.values import value_op

_READ_ONLY_TEXTURES = ("tex", "tld4", "txq", "suq")


def compute(d: Decoder) -> Execute:
    results, sources = map(flatten, split_operands(d.op.instruction))
    meaning = value_op(d.op.instruction.mnemonic, len(sources), len(results))
    if meaning is None:
        touches_memory = any(isinstance(x, model.Address) for x in sources)
        is_harmless = d.opcode in (*_READ_ONLY_TEXTURES, "createpolicy") or not touches_memory
        if not results or not is_harmless or d.has("sync"):
            raise d.unmodelled()
        return unknown_results(d)
    sources += [model.Register(CARRY)] * meaning.carry_in
    results += [model.Register(CARRY)] * meaning.carry_out
    readers = [d.source(x, dtype) for x, dtype in zip(sources, meaning.inputs, strict=True)]
    reasons = d.reasons(*sources)
    if d.opcode == "selp":
        reasons = _selected_reasons(d)
    elif d.op.instruction.mnemonic in ("and.pred", "or.pred"):
        reasons = _unsettled_reasons(d, reasons)
    elif d.opcode in ("div", "rem") and d.type[0] != "f":
        reasons = _quotient_reasons(d, readers[1], reasons)
    return apply(meaning.compute, readers, reasons, [d.result(x) for x in results])


def apply(
    function: Callable[..., Array],
    readers: Sequence[Reader],
    reasons: ReasonReader,
    writers: Sequence[Writer],
) -> Execute:
    """With several writers, `function` returns a result for each."""
    write = writers[0]
    if len(writers) == 1 and len(readers) == 2:
        first, second = readers
        return lambda s: write(s, function(first(s), second(s)), reasons(s))
    if len(writers) == 1:
        return lambda s: write(s, function(*[read(s) for read in readers]), reasons(s))

    def run(strand: Strand) -> None:
        why = reasons(strand)
        for write, values in zip(
            writers, function(*[read(strand) for read in readers]), strict=True
        ):
            write(strand, values, why)

    return run


def unknown_results(d: Decoder) -> Execute:
    slots = d.op.writes
    reasons = dict.fromkeys(slots, d.unknown_result()) if slots else {}
    return lambda strand: strand.unknown.update(reasons)


def mov(d: Decoder) -> Execute:
    result, source = d.operands
    dtype, reasons = storage(d.type), d.reasons(source)
    if isinstance(source, model.Vector) and isinstance(result, model.Vector):
        readers = [d.source(x, dtype) for x in source.items]
        return apply(lambda *parts: parts, readers, reasons, d.results(result))  # type: ignore[arg-type]
    if isinstance(source, model.Vector):
        part = STORAGE[TYPE_BYTES[d.type] // len(source.items)]
        readers = [d.source(x, part) for x in source.items]
        return apply(lambda *parts: joined(parts, dtype), readers, reasons, [d.result(result)])
    read, writers = d.source(source, dtype), d.results(result)
    if len(writers) == 1:
        write = writers[0]
        return lambda strand: write(strand, read(strand), reasons(strand))
    part = STORAGE[TYPE_BYTES[d.type] // len(writers)]
    return apply(lambda whole: parts_of(whole, part), [read], reasons, writers)


def joined(parts: Sequence[Array], dtype: Dtype) -> Array:
    return np.stack(np.broadcast_arrays(*parts), -1).view(dtype)[..., 0]


def parts_of(whole: Array, dtype: Dtype) -> Array:
    """The parts along a new first axis, the lowest first."""
    parts = np.ascontiguousarray(whole).view(dtype).reshape(*whole.shape, -1)
    return parts.transpose(-1, *range(whole.ndim))


def _selected_reasons(d: Decoder) -> ReasonReader:
    """An operand that `selp` does not choose cannot make its result unknown."""
    each = [d.reasons(operand) for operand in d.operands[1:]]
    condition = d.source(d.operands[3], BOOL)

    def read(strand: Strand) -> Array | None:
        found = [reasons(strand) for reasons in each]
        if found[0] is found[1] is found[2] is None:
            return None
        first, second, third = (KNOWN if reasons is None else reasons for reasons in found)
        chosen: Array = np.maximum(np.where(condition(strand), first, second), third)
        return chosen

    return read


def _quotient_reasons(d: Decoder, divisor: Reader, reasons: ReasonReader) -> ReasonReader:
    def read(strand: Strand) -> Array | None:
        is_zero, found = divisor(strand) == 0, reasons(strand)
        if not strand.lanes.where(is_zero):
            return found
        own = is_zero * d.reason("a division by zero", "undefined-value")
        return own if found is None else np.where(found, found, own)

    return read


def _unsettled_reasons(d: Decoder, reasons: ReasonReader) -> ReasonReader:
    """A known false settles an `and`, and a known true an `or`, whatever the other is."""
    operands = [(d.source(x, BOOL), d.reasons(x)) for x in d.operands[1:]]
    settling = d.opcode == "or"

    def read(strand: Strand) -> Array | None:
        found = reasons(strand)
        if found is not None:
            for values, read_own in operands:
                own = read_own(strand)
                found = found * ((values(strand) != settling) | (own is not None and own != 0))
        return found

    return read
