"""The opaque fragments of `wmma`: their loads and stores, and their misuse."""

from __future__ import annotations

import numpy as np

from nvsync.ptx import model
from nvsync.ptx.effects import Mode
from nvsync.ptx.flow import Routine, closure, flatten, register_names
from nvsync.ptx.model import Instruction, Operand
from nvsync.simulator.addressing import locate_one
from nvsync.simulator.dtypes import STORAGE, U32
from nvsync.simulator.instructions import access
from nvsync.simulator.instructions.collective import collective, uniform
from nvsync.simulator.instructions.fragments import Fragment, shape_of
from nvsync.simulator.lanes import WARP, Array, units
from nvsync.simulator.memory import Buffer
from nvsync.simulator.operands import Decoder
from nvsync.simulator.problems import Fault, unmodelled
from nvsync.simulator.products import BITS, Matrix, transposed
from nvsync.simulator.state import Strand

_READ, _WRITE = Mode(span=WARP), Mode(writes=True, span=WARP)
_ALIGNMENT = 16
_OTHER_SUMS = {"f16": "f32", "f32": "f16"}
_LOCAL = -1  # all local memory, as one more slot


class FragmentMove:
    """`wmma.load` and `wmma.store`. Elements of less than a byte move as bytes."""

    def __init__(self, d: Decoder) -> None:
        m, n, k = shape_of(d)
        (kind,) = (word for word in d.words if word in BITS)
        self._loads, self._space, self._bits = d.has("load"), d.space, BITS[kind]
        is_sums, packing = d.has("c", "d"), max(8 // self._bits, 1)
        shape = (m, n) if is_sums else (m if d.has("a") else n, k // packing)
        registers, unit = d.operands[not self._loads], "u8" if packing > 1 else kind
        self._fragment = Fragment(d, registers, unit, shape, is_sums=is_sums, is_result=self._loads)
        self._held = self._fragment.registers.count * self._fragment.registers.dtype.itemsize
        self._is_turned = d.has("col") != d.has("b")
        self._rows, columns = shape[::-1] if self._is_turned else shape
        self._dtype = STORAGE[BITS[unit] // 8]
        self._size = columns * self._dtype.itemsize
        self._address = d.address(d.operands[self._loads], d.space)
        stride = [*d.operands, model.Integer(columns * packing)][2]
        self._stride = d.known(stride, U32, "a matrix's stride")
        if not self._loads:
            check_fragment(d, registers, kind)
        self.run = collective(
            self._load if self._loads else self._store, self._address, self._stride
        )

    def _load(self, strand: Strand) -> None:
        found = [buffer.read(where) for buffer, where in self._touch(strand, _READ)]
        data = np.stack(np.broadcast_arrays(*(each for each, _ in found)), -3)
        unknown = None
        if any(np.count_nonzero(why) for _, why in found):
            each = [np.broadcast_to(np.uint8(why), data[..., 0, :, :].shape) for _, why in found]
            unknown = np.stack(each, -3).reshape(*data.shape[:-1], -1, self._dtype.itemsize).max(-1)
        matrix = self._turned(Matrix(np.ascontiguousarray(data).view(self._dtype), unknown))
        self._fragment.registers.write(strand, self._fragment.dealt(matrix))

    def _store(self, strand: Strand) -> None:
        data, unknown = self._turned(self._fragment.matrix(strand))
        data = np.ascontiguousarray(data).view(np.uint8)
        for warp, (buffer, where) in enumerate(self._touch(strand, _WRITE)):
            why = (
                0 if unknown is None else unknown[..., warp, :, :].repeat(self._dtype.itemsize, -1)
            )
            access.require_writable(buffer)
            rows = data[..., warp, :, :]
            if rows.ndim > buffer.data.ndim + 1:  # clusters that share an address race anyway
                rows, why = rows[-1], why if isinstance(why, int) or why.ndim < 3 else why[-1]
            buffer.write(where, rows, why)
            access.note_write(strand, buffer, where[:, 0], self._size, why)

    def _turned(self, matrix: Matrix) -> Matrix:
        return matrix.map(transposed) if self._is_turned else matrix

    def _touch(self, strand: Strand, mode: Mode) -> list[tuple[Buffer, Array]]:
        """The bytes of each warp's matrix."""
        found = []
        for warp in units(strand.lanes.bits):
            start = uniform(strand, warp, self._address, "address")
            step = uniform(strand, warp, self._stride, "stride") * self._bits // 8
            if step % _ALIGNMENT:
                message = f"a matrix's stride must be a multiple of 16 bytes, not {step}"
                raise Fault("misaligned", message, bits=warp)
            if step < self._size:
                message = f"a stride of {step} bytes is less than the matrix's {self._size}"
                raise Fault("bad-operand", message, bits=warp)
            reach = (self._rows - 1) * step + self._size
            buffer, offset = locate_one(strand.cta, self._space, start, reach, _ALIGNMENT, warp)
            # A variable may lie on a wider boundary than it declares, and so than it does here.
            if start % self._held and offset % self._held:
                place = strand.cta.cohort.roster.place(buffer.region, offset)
                message = f"{place} is not aligned to the {self._held} bytes of a fragment"
                raise Fault("misaligned", message, bits=warp)
            offsets, leader = offset + np.arange(self._rows) * step, strand.lanes.only(warp & -warp)
            threads = leader.index.repeat(self._rows)
            access.announce(strand, buffer, leader, offsets, self._size, mode, threads=threads)
            found.append((buffer, np.add.outer(offsets, np.arange(self._size))))
        return found


def check_fragment(d: Decoder, fragment: Operand, kind: str, layout: str = "") -> None:
    """Its layout is opaque, so it must be used as it was made."""
    _require_alike(d, fragment, kind, layout)
    _refuse_converted(d, fragment, kind)


def _require_alike(d: Decoder, fragment: Operand, kind: str, layout: str) -> None:
    """With what made it, if nothing but `wmma` writes that register."""
    first, routine = flatten([fragment])[0], d.op.routine
    if "wmma" not in routine.facts:
        writers: dict[int, list[Instruction]] = {}
        for op in routine.ops:
            for slot in op.writes:
                writers.setdefault(slot, []).append(op.instruction)
        routine.facts["wmma"] = writers
    slot = routine.slots[first.name] if isinstance(first, model.Register) else -1
    wanted = {"m{}n{}k{}".format(*shape_of(d)), kind, layout} - {""}
    makers = routine.facts["wmma"].get(slot, [])
    if makers and all(x.opcode == "wmma" and not wanted <= {*x.qualifiers} for x in makers):
        message = f"{d.op.instruction.mnemonic} is given a fragment from {makers[0].mnemonic}"
        raise Fault("bad-operand", message, "give both the same shape, type and layout")


def _refuse_converted(d: Decoder, fragment: Operand, kind: str) -> None:
    """Fragments of f16 and f32 need not share a layout, as they do here."""
    other, routine = _OTHER_SUMS.get(kind), d.op.routine
    if other is None:
        return
    if (key := f"wmma.{other}") not in routine.facts:
        routine.facts[key] = _converted(routine, other)
    if any(routine.slots[name] in routine.facts[key] for name in register_names([fragment])):
        raise unmodelled(f"a fragment of {other} that is converted to one of {kind}")


def _converted(routine: Routine, kind: str) -> set[int]:
    """The slots that may hold what is made of `wmma`'s results of this kind, through a `cvt`."""
    results: list[int] = []
    feeds: dict[int, list[int]] = {}
    for op in routine.ops:
        opcode, words = op.instruction.opcode, op.instruction.qualifiers
        if opcode == "wmma":
            if next(word for word in words if word in BITS) == kind:
                results += op.writes
            continue
        local = [_LOCAL] * ("local" in words and opcode in ("ld", "st"))
        for slot in local if opcode == "ld" else op.reads:
            feeds.setdefault(slot, []).extend(local if opcode == "st" else op.writes)
    derived = closure(results, lambda slot: feeds.get(slot, ()))
    conversions = (op for op in routine.ops if op.instruction.opcode == "cvt")
    made = (slot for op in conversions if not derived.isdisjoint(op.reads) for slot in op.writes)
    return closure(made, lambda slot: feeds.get(slot, ()))
