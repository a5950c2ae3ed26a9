"""Tensor maps in the driver's own encoding."""

from __future__ import annotations

import ctypes
from dataclasses import dataclass

from nvsync.errors import InputError
from nvsync.launches.tensor_map import TENSOR_MAP_BYTES, ArrayLayout, TensorMap, check_layout
from nvsync.runtime.device import call

# A reduction depends on these types. No reduction takes any other, so those go as plain bits.
_TYPED = ("int32", "int64", "float16", "bfloat16", "float32", "float64")


@dataclass(frozen=True)
class PlacedMap:
    """A tensor map whose array is at a device address. `bytes` of it is a CUtensorMap."""

    description: TensorMap
    address: int
    layout: ArrayLayout

    def __bytes__(self) -> bytes:
        from cuda.bindings import driver

        options, (shape, strides, itemsize, dtype) = self.description, self.layout
        check_layout(options, self.layout)
        if self.address % 16:
            raise InputError(
                "a tensor map's array must start at a multiple of 16 bytes",
                cure="describe the whole array, and move the offset into the coordinates",
            )
        element = dtype.upper() if dtype in _TYPED else f"UINT{8 * itemsize}"
        promotion = "NONE" if options.l2_promotion == "none" else f"L2_{options.l2_promotion}"
        fill = "NAN_REQUEST_ZERO_FMA" if options.fill == "nan" else "NONE"
        encoded = call(
            driver.cuTensorMapEncodeTiled,
            getattr(driver.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{element}"),
            len(shape),
            self.address,
            [*map(driver.cuuint64_t, shape[::-1])],
            # The driver reads one stride fewer than the rank, and refuses an empty list.
            [*map(driver.cuuint64_t, (*strides[-2::-1], 0))],
            [*map(driver.cuuint32_t, options.box[::-1])],
            [driver.cuuint32_t(1)] * len(shape),
            driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
            getattr(driver.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{options.swizzle.upper()}"),
            getattr(driver.CUtensorMapL2promotion, f"CU_TENSOR_MAP_L2_PROMOTION_{promotion}"),
            getattr(driver.CUtensorMapFloatOOBfill, f"CU_TENSOR_MAP_FLOAT_OOB_FILL_{fill}"),
        )
        return ctypes.string_at(encoded.getPtr(), TENSOR_MAP_BYTES)
