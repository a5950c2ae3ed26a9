"""The threads that a kernel's CTA may have."""

from __future__ import annotations

from functools import lru_cache
from math import prod
from typing import TypeAlias

import numpy as np
import numpy.typing as npt

from nvsync.target import MAX_THREADS

Numbers: TypeAlias = npt.NDArray[np.int64]
BlockSizes: TypeAlias = tuple[int, int, int]

WARP_SIZE = 32
_LONGEST = (MAX_THREADS, MAX_THREADS, 64)


class ThreadIds:
    """`ids` has each thread's x, y and z. With no `block`, they are those of every legal block."""

    def __init__(self, block: BlockSizes | None, ids: Numbers) -> None:
        self.block = block
        self.ids = ids
        self.count: int = ids.shape[1]
        self.numbers = np.arange(self.count)
        self.axes = [axis for axis in range(3) if ids[axis].any()]
        # In a block of unknown width, any two threads of different rows may be in two warps.
        self.knows_warps = block is not None or self.axes in ([], [0])
        self.warps = self.numbers // WARP_SIZE if self.knows_warps else self.numbers
        self.leaders = self.warps * WARP_SIZE if self.knows_warps else self.numbers

    def name(self, number: int) -> str:
        ids = [str(self.ids[axis, number]) for axis in range(max(self.axes, default=0) + 1)]
        return ids[0] if len(ids) == 1 else f"({', '.join(ids)})"


@lru_cache(maxsize=64)
def of_block(block: BlockSizes) -> ThreadIds:
    return ThreadIds(block, np.indices(block[::-1]).reshape(3, prod(block))[::-1].copy())


@lru_cache(maxsize=16)
def of_any_block(axes: frozenset[int], most: int) -> ThreadIds:
    """Blocks of at most `most` threads, one thread wide along all but `axes`."""
    x, y, z = (min(most, _LONGEST[axis]) if axis in axes else 1 for axis in range(3))
    rows = [(j, k) for k in range(z) for j in range(min(y, most // (k + 1)))]
    ids = [(i, j, k) for j, k in rows for i in range(min(x, most // ((j + 1) * (k + 1))))]
    return ThreadIds(None, np.array(ids).T.copy())
