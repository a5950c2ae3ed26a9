"""The host's description of a tensor map."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

__all__ = ["TensorMap"]


@dataclass(frozen=True, eq=False)
class TensorMap:
    """A tiled view of `array`, to pass for a tensor map parameter of a kernel.

    `box` is the shape of one tile, in the array's own axis order. A kernel's coordinates run the
    other way, innermost first, as in PTX. Elements outside the array read as `fill`.
    """

    array: Any
    _: KW_ONLY
    box: tuple[int, ...]
    swizzle: Literal["none", "32B", "64B", "128B"] = "none"
    l2_promotion: Literal["none", "64B", "128B", "256B"] = "none"
    fill: Literal["zero", "nan"] = "zero"
