"""`tcgen05.mma`. In a pair, each CTA gives half of A's rows and half of B's, and gets its rows."""

from __future__ import annotations

import numpy as np

from nvsync.ptx import model
from nvsync.ptx.effects import TCGEN05
from nvsync.simulator import products
from nvsync.simulator.descriptors import STEP, Extent, SharedMatrix
from nvsync.simulator.dtypes import BOOL, U32, U64
from nvsync.simulator.events import TensorAccess
from nvsync.simulator.instructions.pairs import ctas_of
from nvsync.simulator.instructions.sparsity import is_invalid, warn_of_metadata
from nvsync.simulator.instructions.tcgen05_moves import SHARED_READ, address_of, each_thread
from nvsync.simulator.lanes import WARP, Lanes, lanes_of
from nvsync.simulator.operands import Decoder, Execute, Reader
from nvsync.simulator.problems import Fault, unmodelled
from nvsync.simulator.product_forms import ProductForm, Variant, form_of
from nvsync.simulator.products import BITS, Matrix
from nvsync.simulator.state import Cta, Strand
from nvsync.simulator.tensor_memory import (
    ALL_LANES,
    LANES,
    CellBlock,
    TensorMemory,
    block_at,
    lane_of,
)
from nvsync.simulator.unknowns import KNOWN, worst

_PADDED = ("e2m3", "e3m2", "padded e2m1")  # whose packing the ISA shows only in figures
_MASKS_COLUMNS = 1 << 39 | 0x3F << 56
_SCALES = {"scale_vec::1X": 1, "scale_vec::2X": 2, "scale_vec::4X": 4, "block16": 4}


def mma(d: Decoder) -> Execute:
    return _Product(d).run


class _Product:
    def __init__(self, d: Decoder) -> None:
        (kind,) = (word.removeprefix("kind::") for word in d.words if word.startswith("kind::"))
        self._d = d
        self._variant = Variant(kind, 1 + d.has("cta_group::2"), d.has("sp"), d.has("ws"))
        self._scales = next((_SCALES[x] for x in d.words if x in _SCALES), 1 + ("mxf4" in kind))
        self._collector = next((x.split("::")[1:] for x in d.words if "collector" in x), None)
        self._opaque = d.unknown_result()
        names = ["D", "A", "B", *["metadata"] * d.has("sp"), "form"]
        names += ["scales of A", "scales of B"] * d.has("block_scale")
        operands = [x for x in d.operands if not isinstance(x, model.Vector)]
        names += ["adds", "columns" if d.has("ws") else "halvings"]
        self._readers = {n: self._reader(n, x) for n, x in zip(names, operands, strict=False)}
        masks = (x for each in d.operands if isinstance(each, model.Vector) for x in each.items)
        self._readers |= {f"mask {at}": self._reader("", x) for at, x in enumerate(masks)}
        self._is_a_shared = not isinstance(d.operands[1], model.Address)

    def _reader(self, name: str, operand: model.Operand) -> Reader:
        if isinstance(operand, model.Address):
            return address_of(self._d, operand)
        dtype = BOOL if name == "adds" else U64 if name in ("A", "B", "columns") else U32
        return self._d.known(operand, dtype, "an operand of tcgen05.mma")

    def run(self, strand: Strand) -> None:
        for thread, values in each_thread(strand, *self._readers.values()):
            try:
                self._issue(strand, thread, dict(zip(self._readers, values, strict=True)))
            except Fault as fault:
                fault.bits = thread.bits
                raise

    def _issue(self, strand: Strand, thread: Lanes, given: dict[str, int]) -> None:
        form, ctas = form_of(given["form"], self._variant), ctas_of(self._d, strand)
        if given.get("columns", 0) & _MASKS_COLUMNS:
            raise unmodelled("a mask of zero columns")
        self._use_collector(strand)
        blocks = self._blocks(form, given)
        is_opaque = self._variant.is_sparse or not {*form.types}.isdisjoint(_PADDED)
        is_opaque |= "scales of A" in given and len(form.lanes) > 1

        def shared(cta: Cta, side: int, rows: int, depth: int) -> Matrix:
            kind = form.types[side]
            extent = Extent(rows, depth, form.transposed[side] * BITS[kind] // 8)
            matrix = SharedMatrix(cta, given["AB"[side]], extent)
            matrix.announce(strand, thread, matrix.offsets, SHARED_READ, TCGEN05)
            return matrix.read(kind)

        depth, parts = STEP * (1 + self._variant.is_sparse), len(form.lanes)
        right = products.stacked([shared(cta, 1, form.n // len(ctas), depth) for cta in ctas])
        right = right.map(lambda x: x.reshape(*x.shape[:-3], parts, -1, x.shape[-1]))
        footprints = []
        for at, cta in enumerate(ctas):
            memory, sums = cta.part(TensorMemory), blocks["D"]
            if self._is_a_shared:
                left = products.stacked([shared(cta, 0, form.lanes.shape[1], STEP)])
            else:
                left = products.decoded(memory.read(blocks["A"]), form.types[0])
            if "metadata" in blocks:
                indices, unknown = memory.read(blocks["metadata"])
                if unknown is None and is_invalid(indices, form.types[0]).any():
                    warn_of_metadata(strand, thread.bits)
            masked = sum(given.get(f"mask {4 * at + i}", 0) << WARP * i for i in range(4))
            total = (
                Matrix(np.zeros(1, U32), self._opaque)
                if is_opaque
                else self._summed(cta, form, given, blocks, left, right)
            )
            memory.write(sums, *_but_for(masked, sums, total, memory))
            for name, block in blocks.items():
                each = block.footprint(cta.rank, name, writes=name == "D")
                footprints.append(
                    each._replace(lanes=each.lanes & ~masked) if each.writes else each
                )
        chain = given["D"], form.m, form.n
        strand.cta.world.emit(TensorAccess(strand.actor(thread), "mma", footprints, chain))

    def _blocks(self, form: ProductForm, given: dict[str, int]) -> dict[str, CellBlock]:
        """Of each operand in tensor memory."""
        parts, rows = form.lanes.shape
        widths = {} if self._is_a_shared else {"A": STEP // 4}
        if "metadata" in given:
            widths["metadata"] = 1 if self._variant.kind in ("f16", "tf32") else 2
        widths["D"] = form.n // parts
        starts = {lane_of(given[name]) for name in widths}
        if len(starts) > 1 or not starts <= ({0} if form.fills_lanes else {0, 16}):
            raise Fault(
                "misaligned",
                f"the matrices of {form.m} rows cannot start at lanes {sorted(starts)}",
                "start all at lane 0" + ", or all at 16" * (not form.fills_lanes),
            )
        if not self._is_a_shared and form.transposed[0]:
            raise Fault("bad-operand", "an A in tensor memory cannot be transposed")
        starts_at = given | {"metadata": given.get("metadata", 0) + form.selector}
        blocks = {x: block_at(starts_at[x], form.lanes, width) for x, width in widths.items()}
        for name, length in (("scales of A", rows), ("scales of B", form.n // parts)):
            if name in given:  # the top bits of such an address may repeat the descriptor's
                blocks[name] = block_at(given[name] % (1 << 30), ALL_LANES, -(-length // WARP))
        return blocks

    def _summed(
        self,
        cta: Cta,
        form: ProductForm,
        given: dict[str, int],
        blocks: dict[str, CellBlock],
        left: Matrix,
        right: Matrix,
    ) -> Matrix:
        memory, kind, addends = cta.part(TensorMemory), form.types[2], None
        if "scales of A" in blocks:
            left = self._scaled(left, memory.read(blocks["scales of A"]), form, 0)
            right = self._scaled(right, memory.read(blocks["scales of B"]), form, 1)
        if given["adds"]:
            words, unknown = memory.read(blocks["D"])
            values = products.numbers(words.astype(f"u{BITS[kind] // 8}", copy=False), kind)
            halvings = given.get("halvings", 0)
            addends = Matrix(np.ldexp(values, -halvings) if halvings else values, unknown)
        product = products.multiplied(left, right, form.sign)
        total, unknown = products.summed(product, addends, kind, saturates=form.saturates)
        return Matrix(total.view(f"u{total.itemsize}"), unknown)

    def _scaled(self, matrix: Matrix, cells: Matrix, form: ProductForm, side: int) -> Matrix:
        """Row r has its scales in column r // 32 of lane r % 32, which each warp's lanes repeat."""
        (rows, depth), first = matrix.values.shape[-2:], form.scale_bytes[side]
        if first % self._scales:
            message = f"{self._scales} scale factors cannot start at byte {first} of a cell"
            raise Fault("bad-operand", message)
        row, k = np.ogrid[:rows, :depth]
        index = ..., None, row % WARP, row // WARP * 4 + first + k * self._scales // depth
        scales, unknown = products.decoded(cells, form.scale_type).map(lambda x: x[index])
        return Matrix(matrix.values * scales, worst(matrix.unknown, unknown))

    def _use_collector(self, strand: Strand) -> None:
        buffer, use = self._collector or ("b0" if self._variant.is_stationary else "a", "discard")
        filled = strand.cta.part(TensorMemory).collectors
        if use in ("use", "lastuse") and not filled.get(buffer):
            message = f"the collector buffer {buffer} is used, but no product has left it filled"
            raise Fault("bad-operand", message, f"give the product before it ::{buffer}::fill")
        filled[buffer] = use in ("fill", "use")


def _but_for(masked: int, sums: CellBlock, total: Matrix, memory: TensorMemory) -> Matrix:
    """The lanes in `masked` keep what they hold."""
    if not masked:
        return total
    is_kept, old = lanes_of(masked, LANES).mask[sums.lanes, None], memory.read(sums)
    values, unknown = (
        np.where(is_kept, *(KNOWN if x is None else x for x in pair))
        for pair in zip(old, total, strict=True)
    )
    return Matrix(values, unknown)
