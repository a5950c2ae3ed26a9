"""Tensor maps as 128 bytes in simulated memory, and the rows that a tile covers."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from nvsync.launches import TensorMap
from nvsync.simulator.lanes import Array

BYTES = 128
# The GPU's layout is opaque, so this one is ours. Axes run from the innermost out.
LAYOUT = np.dtype(
    {
        "names": [
            "mark",
            "address",
            "rank",
            "itemsize",
            "kind",
            "swizzle",
            "nan",
            "shape",
            "strides",
            "box",
            "atomicity",  # the swizzle moves pieces of 16 bytes, shifted left by this
        ],
        "formats": ["S8", "u8", "u1", "u1", "S1", "u1", "u1", "5u4", "5u8", "5u4", "u1"],
        "itemsize": BYTES,
    }
)
MARK = b"tensmap"


def encode(description: TensorMap, array: Array, address: int) -> bytes:
    def axes(sizes: tuple[int, ...]) -> list[int]:
        return [*reversed(sizes), 1, 1, 1, 1][:5]

    swizzle = 0 if description.swizzle == "none" else int(description.swizzle.removesuffix("B"))
    kind = array.dtype.kind if array.dtype.kind in "iuf" else "b"  # the rest is bfloat16 or bytes
    fields = (MARK, address, array.ndim, array.itemsize, kind, swizzle, description.fill == "nan")
    sizes = map(axes, (array.shape, array.strides, description.box))
    record = np.zeros(1, LAYOUT)
    record[0] = (*fields, *sizes, 0)
    return record.tobytes()


def swizzled(addresses: Array, width: int, atom: int = 16) -> Array:
    """Where the 16-byte pieces at these shared addresses lie under a swizzle of `width` bytes."""
    return addresses ^ (addresses >> 7 & width // atom - 1) * atom if width else addresses


class Tile:
    """A box at some coordinates. Of its rows, those that are `inside` keep bytes `left:right`."""

    def __init__(self, fields: np.void, coordinates: list[int]) -> None:
        rank, itemsize = int(fields["rank"]), int(fields["itemsize"])
        shape, strides, box = (fields[name][:rank].tolist() for name in ("shape", "strides", "box"))
        self.row_bytes = box[0] * itemsize
        self.first_byte = coordinates[0] * itemsize
        self.left = min(max(-coordinates[0], 0), box[0]) * itemsize
        self.right = max(min(shape[0] - coordinates[0], box[0]) * itemsize, self.left)
        starts = np.array([self.first_byte + self.left])
        inside = np.array([self.right > self.left])
        for axis in range(1, rank):
            along = np.arange(box[axis]) + coordinates[axis]
            starts = np.add.outer(along * strides[axis], starts).ravel()
            inside = np.logical_and.outer((along >= 0) & (along < shape[axis]), inside).ravel()
        self.inside: Array = inside
        self.starts: Array = starts[inside]  # from the tensor's address
        self.size: int = len(inside) * self.row_bytes
        self._swizzle, self._atom = int(fields["swizzle"]), 16 << int(fields["atomicity"])
        self._pitch = max(self.row_bytes, self._swizzle)  # short rows are padded to the swizzle
        self.shared_bytes = len(inside) * self._pitch

    def shared_offsets(self, address: int) -> Array:
        """Of each byte of each row, from the tile's own `address`."""
        return _laid_out(
            len(self.inside), self._pitch, self.row_bytes, self._swizzle, self._atom, address % 1024
        )


@lru_cache(maxsize=64)
def _laid_out(
    rows: int, pitch: int, row_bytes: int, swizzle: int, atom: int, address: int
) -> Array:
    plain = np.add.outer(np.arange(rows) * pitch, np.arange(row_bytes))
    return swizzled(plain + address, swizzle, atom) - address
