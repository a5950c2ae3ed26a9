"""Made-up inputs that run beside the real ones, each in a row of its own.

They show which values depend on the inputs. The real row decides every branch and address, so a
twin that would have gone elsewhere gets a mark on the values that this could change.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from nvsync.simulator.lanes import Array

_SCRAMBLED, _MOST_PLANTED, _PLANTINGS = 9, 12, 4
_FIRST_BYTES = 4
_MIXER = np.uint64(0x9E37_79B9_7F4A_7C15)


class Twins:
    """`constants` are those that the kernel compares its inputs with, which chance would miss."""

    def __init__(self, constants: Iterable[bytes]) -> None:
        self._planted = ([*dict.fromkeys(constants)] * _PLANTINGS)[:_MOST_PLANTED]
        self.rows = 1 + _SCRAMBLED + 2 + len(self._planted)

    def of(self, data: Array, seed: int, origin: int | None = None) -> Array:
        """A row of bytes for each twin, below `data`. The kernel's pointer is at `origin`."""
        random, size = np.random.default_rng(seed), len(data)

        def half(width: int) -> Array:
            return random.integers(0, 2, size // width + 1, bool).repeat(width)[:size]

        def noise() -> Array:
            """Near one in every float format, so that arithmetic keeps the values apart."""
            halves = random.integers(0, 1 << 16, size // 2 + 1, np.uint16) & 0x87FF | 0x3800
            return np.asarray(halves).view(np.uint8)[:size]

        rows = [data, noise()]
        rows += (np.where(half(4), noise(), data * (row % 2)) for row in range(1, _SCRAMBLED))
        # One element that is not zero, or one that is, tells one vote from another.
        is_first = np.zeros(size, bool)
        if origin is not None:
            is_first[origin : origin + _FIRST_BYTES] = True
        rows += rows[1] * is_first, rows[1] * ~is_first
        for constant in self._planted:
            planted = np.tile(np.frombuffer(constant, np.uint8), size // len(constant) + 1)
            rows.append(np.where(half(len(constant)), planted[:size], data))
        return np.stack(rows)


def marked(values: Array, deciding: Array) -> Array:
    """Changes the lowest bits by how each twin's `deciding` differs from the real one."""
    if deciding.ndim == 1 or values.itemsize > 8:
        return values
    wide = deciding.astype(np.uint64)
    marks = (wide - wide[0]) * _MIXER >> np.uint64(57)
    if values.dtype == bool:
        flipped: Array = values ^ (marks != 0)
        return flipped
    bits = np.ascontiguousarray(values).view(f"u{values.itemsize}")
    changed: Array = (bits + marks.astype(bits.dtype)).view(values.dtype)
    return changed
