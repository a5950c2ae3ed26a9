"""The host's description of a tensor map."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Any, Literal, get_args

from nvsync.errors import InputError

__all__ = ["TensorMap"]

Swizzle = Literal["none", "32B", "64B", "128B"]
Promotion = Literal["none", "64B", "128B", "256B"]
Fill = Literal["zero", "nan"]


@dataclass(frozen=True, eq=False)
class TensorMap:
    """A tiled view of `array`, to pass for a tensor map parameter of a kernel.

    `box` is the shape of one tile, in the array's own axis order. A kernel's coordinates run the
    other way, innermost first, as in PTX. Elements outside the array read as `fill`.
    """

    array: Any
    _: KW_ONLY
    box: tuple[int, ...]
    swizzle: Swizzle = "none"
    l2_promotion: Promotion = "none"
    fill: Fill = "zero"

    def __post_init__(self) -> None:
        for option, choices in (("swizzle", Swizzle), ("l2_promotion", Promotion), ("fill", Fill)):
            if getattr(self, option) not in get_args(choices):
                raise InputError(
                    f"a tensor map's {option} cannot be {getattr(self, option)!r}",
                    cure=f"use one of {', '.join(map(repr, get_args(choices)))}",
                )
        shape = getattr(self.array, "shape", None)
        if shape is None or not 1 <= len(shape) <= 5:
            raise InputError("a tensor map needs an array of one to five dimensions")
        sizes = self.box if isinstance(self.box, tuple | list) else ()
        fit = all(isinstance(size, Integral) and 1 <= int(size) <= 256 for size in sizes)
        if len(sizes) != len(shape) or not fit:
            raise InputError(
                f"a tensor map's box must be {len(shape)} sizes from 1 to 256, not {self.box!r}"
            )
        if hasattr(self.array, "strides"):
            self._check_layout()

    def _check_layout(self) -> None:
        """The hardware's rules, which the driver reports only as an invalid value."""
        itemsize = self.array.dtype.itemsize
        *outer, inner = self.array.strides
        if inner != itemsize or any(stride <= 0 or stride % 16 for stride in outer):
            raise InputError(
                f"a tensor map cannot describe the strides {tuple(self.array.strides)}",
                cure="make the last axis contiguous, and pad each row to a multiple of 16 bytes",
            )
        row = self.box[-1] * itemsize
        most = row if self.swizzle == "none" else int(self.swizzle.removesuffix("B"))
        if row % 16 or row > most:
            raise InputError(
                f"a tensor map's box cannot have rows of {row} bytes",
                cure="make them a multiple of 16 bytes, and no longer than the swizzle",
            )
