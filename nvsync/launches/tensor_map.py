"""The host's description of a tensor map."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Any, Literal, NamedTuple, get_args

from nvsync.errors import InputError

__all__ = ["TensorMap"]

MapSwizzle = Literal["none", "32B", "64B", "128B"]
Promotion = Literal["none", "64B", "128B", "256B"]
OutsideFill = Literal["zero", "nan"]

TENSOR_MAP_BYTES = 128
_MOST_ELEMENTS, _STRIDE_LIMIT = 1 << 32, 1 << 40
_MOST_REMEMBERED = 1024
_FLOATS = ("float16", "bfloat16", "float32", "float64")


class ArrayLayout(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes
    itemsize: int
    dtype: str  # as NumPy names it


def array_layout(array: Any) -> ArrayLayout | None:
    """Of an array of NumPy, CuPy, Numba or PyTorch. None if only its exporter can tell."""
    dtype: Any = getattr(array, "dtype", None)
    if not hasattr(dtype, "itemsize"):
        return None
    if hasattr(array, "strides"):
        return ArrayLayout(tuple(array.shape), tuple(array.strides), dtype.itemsize, dtype.name)
    if hasattr(array, "stride"):
        strides = tuple(stride * dtype.itemsize for stride in array.stride())
        name = str(dtype).removeprefix("torch.")
        return ArrayLayout(tuple(array.shape), strides, dtype.itemsize, name)
    return None


@dataclass(frozen=True, eq=False)
class TensorMap:
    """A tiled view of `array`, to pass for a tensor map parameter of a kernel.

    `box` is the shape of one tile, in the array's own axis order. A kernel's coordinates run the
    other way, innermost first, as in PTX. Elements outside the array read as `fill`.
    """

    array: Any
    _: KW_ONLY
    box: tuple[int, ...]
    swizzle: MapSwizzle = "none"
    l2_promotion: Promotion = "none"
    fill: OutsideFill = "zero"

    def __post_init__(self) -> None:
        try:  # a program may describe its arrays anew for each launch
            object.__setattr__(self, "box", _valid_boxes[geometry(self)])
        except (AttributeError, KeyError, TypeError):
            self._check()
            if len(_valid_boxes) >= _MOST_REMEMBERED:
                _valid_boxes.clear()
            with suppress(AttributeError, TypeError):
                _valid_boxes[geometry(self)] = self.box

    def _check(self) -> None:
        for option, choices in (
            ("swizzle", MapSwizzle),
            ("l2_promotion", Promotion),
            ("fill", OutsideFill),
        ):
            if getattr(self, option) not in get_args(choices):
                raise InputError(
                    f"a tensor map's {option} cannot be {getattr(self, option)!r}",
                    cure=f"use one of {', '.join(map(repr, get_args(choices)))}",
                )
        shape = getattr(self.array, "shape", None)
        if shape is None:
            raise InputError(
                f"a tensor map needs an array with a shape, not {type(self.array).__name__}",
                cure="pass one of NumPy, CuPy or PyTorch, whose from_dlpack wraps any other",
            )
        if not 1 <= len(shape) <= 5:
            raise InputError("a tensor map needs an array of one to five dimensions")
        sizes = self.box if isinstance(self.box, tuple | list) else ()
        fit = all(isinstance(size, Integral) and 1 <= int(size) <= 256 for size in sizes)
        if len(sizes) != len(shape) or not fit:
            raise InputError(
                f"a tensor map's box must be {len(shape)} sizes from 1 to 256, not {self.box!r}"
            )
        object.__setattr__(self, "box", tuple(map(int, sizes)))
        if layout := array_layout(self.array):
            check_layout(self, layout)


_valid_boxes: dict[tuple[Any, ...], tuple[int, ...]] = {}


def geometry(tiles: TensorMap) -> tuple[Any, ...]:
    """All that a map encodes but the address, as a key. Not every kind of array has one."""
    array = tiles.array
    strides = array.stride() if hasattr(array, "stride") else array.strides
    return (
        array.shape,
        strides,
        array.dtype,
        tiles.box,
        tiles.swizzle,
        tiles.l2_promotion,
        tiles.fill,
    )


def check_layout(description: TensorMap, layout: ArrayLayout) -> None:
    """The rules of cuTensorMapEncodeTiled, which the driver reports only as an invalid value."""
    if layout.itemsize not in (1, 2, 4, 8):
        raise InputError(
            f"a tensor map cannot have elements of {layout.itemsize} bytes",
            cure="view the array as elements of 1, 2, 4 or 8 bytes",
        )
    if not all(1 <= size <= _MOST_ELEMENTS for size in layout.shape):
        raise InputError(
            f"a tensor map cannot describe the shape {layout.shape}",
            cure="give each axis from 1 to 2**32 elements",
        )
    *outer, inner = layout.strides
    if inner != layout.itemsize or any(not 0 < at < _STRIDE_LIMIT or at % 16 for at in outer):
        raise InputError(
            f"a tensor map cannot describe the strides {layout.strides}",
            cure="make the last axis contiguous, and the other strides multiples of 16 bytes"
            " below 2**40",
        )
    row = description.box[-1] * layout.itemsize
    most = row if description.swizzle == "none" else int(description.swizzle.removesuffix("B"))
    if row % 16 or row > most:
        raise InputError(
            f"a tensor map's box cannot have rows of {row} bytes",
            cure="make them a multiple of 16 bytes, and no longer than the swizzle",
        )
    if description.fill == "nan" and layout.dtype not in _FLOATS:
        raise InputError(
            f"a tensor map of {layout.dtype} cannot be filled with NaN",
            cure=f"use fill='zero', or one of {', '.join(_FLOATS)}",
        )
