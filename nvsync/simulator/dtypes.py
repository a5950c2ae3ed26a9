"""The NumPy types that hold PTX's values."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

from nvsync.ptx.model import TYPE_BYTES
from nvsync.simulator.lanes import Array

Dtype: TypeAlias = np.dtype[Any]

BOOL: Dtype = np.dtype(bool)
U8: Dtype = np.dtype(np.uint8)
U16: Dtype = np.dtype(np.uint16)
U32: Dtype = np.dtype(np.uint32)
U64: Dtype = np.dtype(np.uint64)
S32: Dtype = np.dtype(np.int32)
# Registers hold bits. NumPy has no integer of 16 bytes, so a complex number carries those.
STORAGE: dict[int, Dtype] = {1: U8, 2: U16, 4: U32, 8: U64, 16: np.dtype("c16")}


def storage(type_name: str) -> Dtype:
    """Of a register that is declared with this type."""
    return BOOL if type_name == "pred" else STORAGE[TYPE_BYTES[type_name]]


def unsigned(dtype: Dtype) -> Dtype:
    return STORAGE[dtype.itemsize]


def dtype_of(type_name: str) -> Dtype:
    """The bits of a value in memory, signed if a load extends its sign."""
    size = TYPE_BYTES[type_name]
    return np.dtype(f"i{size}") if type_name[0] == "s" else STORAGE[size]


def convert(values: Array, dtype: Dtype) -> Array:
    """The same bits as another type: cut, or extended by the sign if they are signed."""
    if values.dtype.itemsize != dtype.itemsize:
        if values.dtype.kind == "f":
            values = values.view(unsigned(values.dtype))
        values = values.astype(unsigned(dtype))
    return values.view(dtype)
