"""The bytes of the commonest arguments, in a fraction of a microsecond each.

A shortcut takes a value and our stream. It gives what `checked_arguments` and `DeviceArguments`
would, or raises anything, which leaves the launch to them.
"""

from __future__ import annotations

import ctypes
import struct
import sys
from collections.abc import Callable
from typing import Any, NoReturn, TypeAlias

import numpy as np

from nvsync.launches.arguments import parameter_kind, takes_address
from nvsync.launches.tensor_map import TensorMap, array_layout, geometry
from nvsync.ptx.model import Variable
from nvsync.runtime.device import LEGACY_STREAM
from nvsync.runtime.tensor_maps import PlacedMap

Shortcut: TypeAlias = Callable[[Any, int], bytes]

_INTEGERS, _FLOATS = {1: "b", 2: "h", 4: "i", 8: "q"}, {4: "f", 8: "d"}
_MOST_MAPS = 1024
_address = struct.Struct("<Q").pack


class _NoShortcut(Exception):
    pass


def _refuse(value: object, stream: int) -> NoReturn:
    raise _NoShortcut


class Shortcuts(dict[type, Shortcut]):
    """One parameter's shortcuts, by the type of the value."""

    def __init__(self, parameter: Variable) -> None:
        self._parameter = parameter

    def __missing__(self, kind: type) -> Shortcut:
        return self.setdefault(kind, _shortcut(self._parameter, kind))


def _shortcut(parameter: Variable, kind: type) -> Shortcut:
    if parameter.is_array:
        is_map = kind is TensorMap and parameter_kind(parameter) == "tensor map"
        return _tensor_map if is_map else _refuse
    if kind is int or issubclass(kind, np.integer):
        codes = _FLOATS if parameter.type[0] == "f" else _INTEGERS
        return _refuse if parameter.pointer else _number(codes.get(parameter.size))
    if kind is float or issubclass(kind, np.floating):
        fits = parameter.type[0] in "fb" and not parameter.pointer
        return _number(_FLOATS.get(parameter.size)) if fits else _refuse
    if not takes_address(parameter):
        return _refuse
    if kind is ctypes.c_void_p or kind is type(None):
        return lambda value, _: _address(getattr(value, "value", None) or 0)
    return _arrays[kind]


def _number(code: str | None) -> Shortcut:
    if code is None:
        return _refuse
    pack = struct.Struct(f"<{code}").pack
    return lambda value, _: pack(value)


class _ArrayShortcuts(dict[type, Shortcut]):
    """The address of an array on the GPU, where its producer works on our stream."""

    def __missing__(self, kind: type) -> Shortcut:
        cupy, torch = sys.modules.get("cupy"), sys.modules.get("torch")
        shortcut: Shortcut = _refuse
        if cupy and kind is cupy.ndarray:
            shortcut = _cupy_array(cupy.cuda.get_current_stream)
        elif torch and kind in (torch.Tensor, torch.nn.Parameter):
            # The public query builds a stream object, which costs more than the launch.
            shortcut = _torch_tensor(getattr(torch._C, "_cuda_getCurrentRawStream", _refuse))
        elif hasattr(kind, "__cuda_array_interface__") and not hasattr(kind, "__dlpack__"):
            shortcut = _array_interface
        return self.setdefault(kind, shortcut)


_arrays = _ArrayShortcuts()


def _cupy_array(current_stream: Callable[[], Any]) -> Shortcut:
    def shortcut(array: Any, stream: int) -> bytes:
        if (current_stream().ptr or LEGACY_STREAM) != stream:
            raise _NoShortcut
        return _address(array.data.ptr)

    return shortcut


def _torch_tensor(current_stream: Callable[..., int]) -> Shortcut:
    def shortcut(tensor: Any, stream: int) -> bytes:
        if not tensor.is_cuda or (current_stream(tensor.get_device()) or LEGACY_STREAM) != stream:
            raise _NoShortcut
        return _address(tensor.data_ptr())

    return shortcut


def _array_interface(array: Any, stream: int) -> bytes:
    interface = array.__cuda_array_interface__
    if interface.get("stream") not in (None, stream) or interface.get("mask") is not None:
        raise _NoShortcut
    return _address(interface["data"][0])


_maps: dict[tuple[Any, ...], bytes] = {}


def _tensor_map(tiles: TensorMap, stream: int) -> bytes:
    """Keyed by all that it encodes, since an array may be reshaped or moved in place."""
    array = tiles.array
    address = _arrays[type(array)](array, stream)
    key = address, geometry(tiles)
    encoded = _maps.get(key)
    if encoded is None:
        layout = array_layout(array) or _refuse(array, stream)
        if len(_maps) >= _MOST_MAPS:
            _maps.clear()
        encoded = _maps[key] = bytes(PlacedMap(tiles, int.from_bytes(address, "little"), layout))
    return encoded
