"""Matrices in shared memory, as the descriptors of wgmma and tcgen05 lay them out."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from nvsync.ptx.effects import Engine, Mode
from nvsync.simulator import products
from nvsync.simulator.addressing import locate_one
from nvsync.simulator.dtypes import U8
from nvsync.simulator.events import Access
from nvsync.simulator.lanes import Array, Lanes
from nvsync.simulator.memory import RANK_SHIFT, Buffer
from nvsync.simulator.problems import Fault, unmodelled
from nvsync.simulator.products import Matrix, transposed
from nvsync.simulator.state import Cta, Strand
from nvsync.simulator.tensors import swizzled

PIECE = 16  # bytes that always stay together
STEP = 32  # bytes of K in one dense product
_SWIZZLES = {0: 0, 2: 128, 4: 64, 6: 32}
_FIELD = 0x3FFF
_WIDE_ATOMS = 1


class Extent(NamedTuple):
    """`rows` along M or N, of `depth` bytes along K. A transposed one says its elements' bytes."""

    rows: int
    depth: int = STEP
    transposed: int = 0


class SharedMatrix:
    """`offsets` are of its pieces: by row and along K, or if it is transposed by K and across."""

    def __init__(self, cta: Cta, descriptor: int, extent: Extent) -> None:
        pieces, first, size = _pieces(descriptor, extent)
        buffer, offset = locate_one(cta, "shared", first | cta.rank << RANK_SHIFT, size, PIECE)
        self.buffer: Buffer = buffer
        self.offsets, self._extent = pieces + offset, extent

    def packed(self) -> Matrix:
        data, unknown = self.buffer.load(self.offsets.ravel(), U8, PIECE)
        shape = *data.shape[:-2], len(self.offsets), -1
        return Matrix(data.reshape(shape), None if unknown is None else unknown.reshape(shape))

    def read(self, kind: str) -> Matrix:
        """With K along the last axis."""
        matrix = products.decoded(self.packed(), kind)
        return matrix.map(transposed) if self._extent.transposed else matrix

    def share_out(self, parts: int) -> Array:
        """The offsets of each of so many bands of rows."""
        if not self._extent.transposed:
            return self.offsets.reshape(parts, -1)
        return self.offsets.T.reshape(parts, -1)

    def announce(
        self, strand: Strand, readers: Lanes, offsets: Array, mode: Mode, engine: Engine
    ) -> None:
        """`offsets` has a row for each reader."""
        region, threads = self.buffer.region, readers.index.repeat(offsets.size // readers.count)
        access = Access(
            strand.actor(readers), region, self.buffer.size, offsets.ravel(), PIECE, mode
        )
        strand.cta.world.emit(access._replace(ends=engine, threads=threads))


def of_wgmma(descriptor: int) -> int:
    """The same in the format of tcgen05, which has one more bit for the swizzle."""
    return descriptor & ~(0x1FF << 53 | 1 << 52 | 7 << 46) | 1 << 46


@lru_cache(maxsize=1024)
def _pieces(descriptor: int, extent: Extent) -> tuple[Array, int, int]:
    """Their distances from the lowest, its address, and the bytes that they span."""
    start, leading, stride = ((descriptor >> at & _FIELD) * PIECE for at in (0, 16, 32))
    swizzle, (rows, depth, element) = _swizzle(descriptor), extent
    pitch = swizzle or PIECE
    if element:
        across, along = (leading, stride) if swizzle else (stride, leading)
        k, byte = np.ogrid[: depth // element, : rows * element : PIECE]
        offsets = byte // pitch * across + byte % pitch + k % 8 * pitch + k // 8 * along
    else:
        row, byte = np.ogrid[:rows, :depth:PIECE]
        offsets = row // 8 * stride + row % 8 * pitch + byte // pitch * leading + byte % pitch
    origin = (descriptor >> 49 & 7) << 7  # the base offset, where the swizzle's pattern starts
    addresses = swizzled(start + offsets - origin, swizzle) + origin
    first = int(addresses.min())
    return addresses - first, first, int(addresses.max()) - first + PIECE


def _swizzle(descriptor: int) -> int:
    mode = descriptor >> 61
    if descriptor >> 46 & 7 != 1 or descriptor >> 53 & 0xFF or mode in (3, 5, 7):
        raise Fault(
            "bad-operand",
            f"{descriptor:#018x} is no matrix descriptor of tcgen05",
            "bits 46-48 must hold 1, bits 53-60 zero, and bits 61-63 one of 0, 1, 2, 4 and 6",
        )
    if mode == _WIDE_ATOMS:
        raise unmodelled("a swizzle in atoms of 32 bytes")
    if descriptor >> 52 & 1:
        raise unmodelled("a matrix descriptor with an absolute leading address")
    return _SWIZZLES[mode]
