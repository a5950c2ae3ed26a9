"""Works back from the value that a register should have to the inputs that would give it.

It guesses: an operand that is not constant is taken to be neutral, as it is for the first thread.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator, Mapping
from math import isfinite
from typing import NamedTuple, TypeAlias

from nvsync.launches import Dim3
from nvsync.ptx import model
from nvsync.ptx.flow import Op
from nvsync.ptx.model import TYPE_BYTES, Operand
from nvsync.search.origins import Origin, addresses_of, sources_of, type_of
from nvsync.search.steering import Steering

Scalar: TypeAlias = int | float

_DEEPEST, _MOST_VISITS, _LARGEST = 12, 64, 1 << 127
_LARGEST_FIRST_INDEX = 1024
# Their result can be the value of a source.
_PASSED = frozenset(
    ("mov", "cvt", "abs", "min", "max", "selp", "and", "or", "rem", "shfl", "prmt", "redux")
)


class Guess(NamedTuple):
    origin: Origin
    value: Scalar
    offset: int = 0  # in bytes, of the element that the first thread loads


class Inverses:
    def __init__(self, steering: Steering, block: Dim3, known: Mapping[Origin, object]) -> None:
        """`known` has the values of the fields that count as constants."""
        self._steering, self._block, self._known = steering, block, known

    def constant(self, op: Op, operand: Operand, depth: int = 0) -> Scalar | None:
        if isinstance(operand, model.Integer):
            bits = 8 * TYPE_BYTES[type_of(op)]
            if type_of(op)[0] == "u" and op.instruction.opcode == "mul":
                return operand.value % (1 << bits)
            return (operand.value + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)
        if isinstance(operand, model.Float):
            data = operand.bits.to_bytes(operand.width // 8, "little")
            return float(struct.unpack("<f" if operand.width == 32 else "<d", data)[0])
        if isinstance(operand, model.Special) and operand.name.startswith("%ntid."):
            return self._block["xyz".find(operand.name[-1])]
        writers = self._steering.definitions.of(op, operand)
        if len(writers) != 1 or depth > 3:
            return None
        writer = writers[0][0]
        if writer.instruction.opcode in ("mov", "cvt") and len(sources_of(writer)) == 1:
            return self.constant(writer, sources_of(writer)[0], depth + 1)
        value = self._steering.flow.of(op, operand)
        if len(value.origins) == 1 and value.copies and writer.instruction.opcode == "ld":
            known = self._known.get(min(value.copies))
            return known if isinstance(known, int | float) else None
        return None

    def guesses(self, op: Op, operand: Operand, wanted: Scalar) -> Iterator[Guess]:
        """One for each way by which an input reaches the operand."""
        unvisited, seen = [(op, operand, wanted, 0)], set[Op]()
        while unvisited and len(seen) < _MOST_VISITS:
            op, operand, wanted, depth = unvisited.pop(0)
            if isinstance(operand, model.Special):
                yield from (Guess(o, wanted) for o in self._steering.flow.of(op, operand).copies)
            for writer, _ in self._steering.definitions.of(op, operand):
                if writer in seen or depth > _DEEPEST:
                    continue
                seen.add(writer)
                if addresses := addresses_of(writer):
                    for origin in sorted(self._steering.flow.of(op, operand).copies):
                        yield Guess(origin, wanted, addresses[0].offset)
                else:
                    unvisited += [
                        (writer, *each, depth + 1)
                        for each in self._wanted_of_sources(writer, wanted)
                    ]

    def least_index(self, data: Origin) -> int:
        """The least element that leads to no place before a buffer: 1 if indices count from 1."""
        indexed = (op for op, value in self._steering.addresses.items() if data in value.origins)
        needed = (
            int(guess.value)
            for op in indexed
            for address in addresses_of(op)
            if address.base
            for guess in self.guesses(op, address.base, -address.offset)
            if guess.origin == data and 0 < guess.value <= _LARGEST_FIRST_INDEX
        )
        return max(needed, default=0)

    def _wanted_of_sources(self, op: Op, wanted: Scalar) -> Iterator[tuple[Operand, Scalar]]:
        """Each source, with the value at which it makes the result `wanted`."""
        sources = sources_of(op)
        constants = [self.constant(op, x) for x in sources]
        for at, operand in enumerate(sources):
            others = [None if place == at else each for place, each in enumerate(constants)]
            if not isinstance(operand, model.Integer | model.Float):
                if not all(isfinite(each or 0) for each in (wanted, *others)):
                    yield operand, wanted
                elif (value := _undone(op, at, wanted, [*others, None, None])) is not None:
                    yield operand, max(-_LARGEST, min(value, _LARGEST))


def _undone(op: Op, at: int, wanted: Scalar, constants: list[Scalar | None]) -> Scalar | None:
    """What source number `at` must be."""
    opcode, other = op.instruction.opcode, constants[1 - at] if at < 2 else None
    is_float = type_of(op)[0] == "f"
    if opcode in _PASSED:
        return wanted if at < 2 and (at == 0 or opcode not in ("rem", "shfl")) else None
    if opcode in ("neg", "not"):
        return -wanted - (opcode == "not")
    if opcode == "add":
        return wanted - (other or 0)
    if opcode == "sub":
        return (other or 0) - wanted if at else wanted + (other or 0)
    if opcode in ("mul", "mad", "fma"):
        if at == 2:
            return wanted - (constants[0] or 0) * (constants[1] or 0)
        wanted -= constants[2] or 0
        wanted *= 256 ** TYPE_BYTES[type_of(op)] if "hi" in op.instruction.qualifiers else 1
        return wanted / (other or 1) if is_float else -(-wanted // (other or 1))
    if opcode == "xor":
        return int(wanted) ^ int(other or 0)
    if at:
        return None
    if opcode == "div":
        return wanted * (other or 1)
    distance = min(max(int(other or 0), 0), 64)
    if opcode in ("shr", "bfe"):
        return int(wanted) << distance
    return int(wanted) >> distance if opcode == "shl" else None
