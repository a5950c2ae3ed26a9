"""Python objects as a kernel's arguments, checked against its parameters."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from nvsync.errors import InputError
from nvsync.launches.host_memory import HostArray, host_as_numpy
from nvsync.launches.tensor_map import TENSOR_MAP_BYTES, TensorMap

if TYPE_CHECKING:
    from nvsync.ptx.model import Function, Variable

# A parameter's own bytes, an array in host memory, a tensor map, or an array on a GPU as given.
Argument: TypeAlias = bytes | HostArray | TensorMap | Any


def checked_arguments(kernel: Function, args: Sequence[Any]) -> tuple[Argument, ...]:
    require_count(kernel, args)
    return tuple(checked_argument(kernel, index, value) for index, value in enumerate(args))


def require_count(kernel: Function, args: Sequence[Any]) -> None:
    if len(args) != len(kernel.parameters):
        kinds = ", ".join(map(parameter_kind, kernel.parameters))
        raise InputError(
            f"{kernel.name} takes {len(kernel.parameters)} arguments ({kinds}), not {len(args)}"
        )


def checked_argument(kernel: Function, index: int, value: Any) -> Argument:
    try:
        return _checked(kernel.parameters[index], value)
    except InputError as error:
        message = f"parameter {index} of {kernel.name} {error.message}"
        raise InputError(message, cure=error.cure) from None


def parameter_kind(parameter: Variable) -> str:
    if parameter.is_array:
        return "tensor map" if parameter.size == TENSOR_MAP_BYTES else f"{parameter.size} bytes"
    return "pointer" if parameter.pointer else parameter.type


def takes_address(parameter: Variable) -> bool:
    """Not every compiler marks its pointers, so any 64-bit integer may be one."""
    return parameter_kind(parameter) in ("pointer", "u64", "s64", "b64")


def _checked(parameter: Variable, value: Any) -> Argument:
    kind = parameter_kind(parameter)
    if kind == "tensor map" and not isinstance(value, np.void):  # a struct may have its size
        if not isinstance(value, TensorMap) or not _is_array(value.array):
            raise InputError(f"takes an nvsync.TensorMap of an array, not {type(value).__name__}")
        array = host_as_numpy(value.array)
        return value if array is value.array else replace(value, array=array)
    if takes_address(parameter):
        if _is_array(value):
            return host_as_numpy(value)
        if value is None or isinstance(value, ctypes.c_void_p):
            return scalar_bytes(parameter, getattr(value, "value", None) or 0)
    if kind == "pointer":
        raise InputError(
            f"takes a pointer, not {type(value).__name__}",
            cure="pass an array, None for null, or an address as ctypes.c_void_p",
        )
    return scalar_bytes(parameter, value)


def _is_array(value: object) -> bool:
    if isinstance(value, np.generic):
        return False
    return hasattr(value, "__dlpack__") or hasattr(value, "__cuda_array_interface__")


def scalar_bytes(parameter: Variable, value: object) -> bytes:
    """A number as the parameter holds it. Raises InputError if its kind or size does not fit."""
    # PTX spells half floats and small structs as bytes, so only the caller can know their type.
    if parameter.is_array:
        if isinstance(value, np.generic) and value.nbytes == parameter.size:
            return value.tobytes()
        raise InputError(f"takes a NumPy scalar of {parameter.size} bytes, not {value!r:.40}")
    if isinstance(value, Integral | np.bool_) and not parameter.type.startswith("f"):
        bits = 8 * parameter.size
        if not -(1 << bits - 1) <= int(value) < 1 << bits:
            raise InputError(f"takes a {bits}-bit integer, which cannot hold {value}")
        return (int(value) % (1 << bits)).to_bytes(parameter.size, "little")
    if isinstance(value, Real) and parameter.type[0] in "fb" and parameter.size > 1:
        try:
            with np.errstate(over="raise"):
                return np.array(value, f"<f{parameter.size}").tobytes()
        except (FloatingPointError, OverflowError):
            raise InputError(f"takes an f{8 * parameter.size}, which cannot hold {value}") from None
    kind = "a float" if parameter.type.startswith("f") else "an integer"
    if takes_address(parameter) and not isinstance(value, Real):
        kind = "an array or an integer"
    raise InputError(f"takes {kind} (.{parameter.type}), not {type(value).__name__}")
