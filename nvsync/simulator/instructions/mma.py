"""A warp's products, `mma` and `wmma`. The opaque fragments of `wmma` are laid out as `mma`'s."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from nvsync.ptx import model
from nvsync.ptx.effects import Mode
from nvsync.ptx.flow import Routine, closure, flatten, register_names
from nvsync.ptx.model import Instruction, Operand
from nvsync.simulator import products
from nvsync.simulator.addressing import locate_one
from nvsync.simulator.instructions import access
from nvsync.simulator.instructions.arithmetic import unknown_results
from nvsync.simulator.instructions.collective import collective, uniform
from nvsync.simulator.instructions.fragments import Fragment, lanes_and_elements, shape_of
from nvsync.simulator.lanes import WARP, Array, units
from nvsync.simulator.memory import STORAGE, Buffer
from nvsync.simulator.operands import U32, Decoder, Execute
from nvsync.simulator.problems import Fault, unmodelled
from nvsync.simulator.products import BITS, Matrix, transposed
from nvsync.simulator.state import Strand

_READ, _WRITE = Mode(span=WARP), Mode(writes=True, span=WARP)
_ALIGNMENT = 16
_LAYOUTS = ("row", "col")
_OTHER_SUMS = {"f16": "f32", "f32": "f16"}
_LOCAL = -1  # all local memory, as one more slot


def mma(d: Decoder) -> Execute:
    is_sparse = d.has("sp", "sp::ordered_metadata")
    if is_sparse or d.has("block_scale"):
        check = metadata_check(d, d.operands[4], d.operands[5]) if is_sparse else lambda _: None
        forget = unknown_results(d)
        return collective(lambda strand: (check(strand), forget(strand)))
    m, n, k = shape_of(d)
    kinds = [word for word in d.words if word in BITS]
    if d.has("kind::f8f6f4"):
        kinds = [kind.replace("e2m1", "padded e2m1") for kind in kinds]
    kinds[1:1] = ["f16"] * (4 - len(kinds))  # wmma does not name halves
    result = Fragment(d, d.operands[0], kinds[0], (m, n), is_sums=True, is_result=True)
    left = Fragment(d, d.operands[1], kinds[1], (m, k))
    right = Fragment(d, d.operands[2], kinds[2], (n, k))
    addends = Fragment(d, d.operands[3], kinds[3], (m, n), is_sums=True)
    layouts = [word for word in d.words if word in _LAYOUTS]
    if d.opcode == "wmma":
        for at, (layout, kind) in enumerate(zip([*layouts, ""], kinds[1:], strict=True), 1):
            _require_alike(d, d.operands[at], kind, layout)
            _refuse_converted(d, d.operands[at], kind)
    elif (m, k, kinds[1]) == (8, 4, "f16"):
        _in_quad_pairs([left, right], layouts, [addends, result])
    xor, saturates = d.has("xor"), d.has("satfinite")

    def run(strand: Strand) -> None:
        product = products.multiplied(left.matrix(strand), right.matrix(strand), xor=xor)
        if addends.kind == result.kind:
            added = addends.elements(strand)
        else:
            added = result.dealt(addends.matrix(strand))
        total = products.summed(result.dealt(product), added, result.kind, saturates=saturates)
        result.registers.write(strand, total)

    return collective(run)


def metadata_check(d: Decoder, metadata: Operand, selector: Operand) -> Callable[[Strand], None]:
    """Of a sparse product. Some lanes of each four say where the elements of A lie."""
    kind = [word for word in d.words if word in BITS][1]
    givers = shape_of(d)[2] * (8 if d.has("kind::f8f6f4", "kind::mxf8f6f4") else BITS[kind]) // 256
    givers, chosen = givers * (1 + (BITS[kind] <= 8)), d.immediate(selector)
    if not 0 <= chosen < 4 // givers:
        raise Fault("bad-operand", f"the sparsity selector must be below {4 // givers}")
    read, read_reasons = d.source(metadata, U32), d.reasons(metadata)

    def check(strand: Strand) -> None:
        gives = np.arange(strand.lanes.width) % 4 // givers == chosen
        wrong = is_invalid(read(strand), kind, is_ordered=d.has("sp::ordered_metadata"))
        if read_reasons(strand) is None and (bits := strand.lanes.where(wrong & gives)):
            warn_of_metadata(strand, bits)

    return check


def is_invalid(metadata: Array, kind: str, *, is_ordered: bool = False) -> Array:
    """Of each word, which holds eight indices of two positions each."""
    indices = metadata[..., None] >> np.arange(0, 32, 4, dtype=np.uint32) & 15
    high, low = np.divmod(indices, 4)
    wrong = low >= high if is_ordered else low == high
    return np.asarray((~np.isin(indices, (0b0100, 0b1110)) if kind == "tf32" else wrong).any(-1))


def warn_of_metadata(strand: Strand, bits: int) -> None:
    """No error, since the zeros of a buffer that is not given are invalid too."""
    message = "the sparsity metadata holds an index for which the product is undefined"
    cure = "give each four elements two different positions, the lower one first"
    strand.warn("sparse-metadata", message, cure, "multiplying", bits)


def wmma(d: Decoder) -> Execute:
    return mma(d) if d.has("mma") else _FragmentMove(d).prepared()


class _FragmentMove:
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
            _require_alike(d, registers, kind)
            _refuse_converted(d, registers, kind)

    def prepared(self) -> Execute:
        return collective(self._load if self._loads else self._store, self._address, self._stride)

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
            event = access.describe(strand, buffer, leader, offsets, self._size, mode)
            strand.cta.world.emit(event._replace(threads=leader.index.repeat(self._rows)))
            found.append((buffer, np.add.outer(offsets, np.arange(self._size))))
        return found


def _require_alike(d: Decoder, fragment: Operand, kind: str, layout: str = "") -> None:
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


def _in_quad_pairs(factors: list[Fragment], layouts: list[str], sums: list[Fragment]) -> None:
    """`m8n8k4` of halves is four products, each by four lanes and the four that lie 16 on."""
    for fragment, layout, along_k in zip(factors, layouts, _LAYOUTS, strict=True):
        lane, i = lanes_and_elements(2, 2)
        row, k = (lane % 4, i) if layout == along_k else (i, lane % 4)
        fragment.shape = 4, 8, 4
        fragment.place((lane // 4 % 4 * 8 + lane // 16 * 4 + row) * 4 + k)
    for fragment in sums:
        lane, i = lanes_and_elements(fragment.registers.count, fragment.per_word)
        row, column = lane % 4, i
        if fragment.kind == "f32":
            row, column = (lane & 1) + (i & 2), (i & 5) + (lane & 2)
        fragment.shape = 4, 8, 8
        fragment.place((lane // 4 % 4 * 8 + lane // 16 * 4 + row) * 8 + column)
