"""Arguments that hold pointers and tensor maps: a tuple is a struct, and a list is a table."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from nvsync.errors import InputError
from nvsync.launches import TensorMap
from nvsync.launches.arguments import takes_address
from nvsync.ptx.model import Variable
from nvsync.simulator import tensors
from nvsync.simulator.memory import round_up

MAX_DEPTH = 32
_MAP_ALIGNMENT = 64


def is_aggregate(value: object) -> bool:
    return isinstance(value, tuple | list | Mapping)


def arrays_in(value: object, name: str, depth: int = 0) -> Iterator[tuple[str, Any]]:
    """All that a value points to, under names such as `peers[1]`."""
    if depth > MAX_DEPTH:
        raise InputError(f"structs and tables may nest {MAX_DEPTH} deep, and {name:.40} goes on")
    if isinstance(value, TensorMap):
        yield name, value.array
    elif isinstance(value, Mapping):
        for key, member in value.items():
            yield from arrays_in(member, f"{name}.{key}", depth + 1)
    elif isinstance(value, tuple | list):
        for index, member in enumerate(value):
            yield from arrays_in(member, f"{name}[{index}]", depth + 1)
    elif _is_array(value):
        yield name, value


def _no_table(table: bytes) -> int:
    raise InputError("cannot point to a table here")


@dataclass(frozen=True)
class Packer:
    """Lays values out as C does. `store` puts a table in global memory, and gives its address."""

    address_of: Callable[[Any], int]
    store: Callable[[bytes], int] = _no_table

    def parameter(self, parameter: Variable, value: object) -> bytes:
        """A pointer parameter takes a struct or a tensor map by its address."""
        data, _ = self.laid_out(value)
        if takes_address(parameter):
            is_inline = isinstance(value, tuple | Mapping | TensorMap)
            return _pointer(self.store(data)) if is_inline else data
        if parameter.size not in (len(data), round_up(len(data), parameter.align)):
            raise InputError(
                f"takes {parameter.size} bytes, not {len(data)}",
                cure="give a struct as a tuple of arrays, TensorMaps, NumPy scalars and bytes",
            )
        return data.ljust(parameter.size, b"\0")

    def laid_out(self, value: Any) -> tuple[bytes, int]:
        """The bytes, and their alignment."""
        if isinstance(value, list):
            return _pointer(self.store(self.laid_out(tuple(value))[0])), 8
        if isinstance(value, tuple | Mapping):
            data, widest = bytearray(), 1
            for member in value.values() if isinstance(value, Mapping) else value:
                own, align = self.laid_out(member)
                data += bytes(-len(data) % align) + own
                widest = max(widest, align)
            return bytes(data) + bytes(-len(data) % widest), widest
        if isinstance(value, TensorMap):
            return tensors.encode(value, value.array, self.address_of(value.array)), _MAP_ALIGNMENT
        if isinstance(value, bytes):
            return value, 1
        if isinstance(value, np.generic):
            return value.tobytes(), value.dtype.alignment
        if value is None or isinstance(value, ctypes.c_void_p):
            return _pointer(getattr(value, "value", None) or 0), 8
        if _is_array(value):
            return _pointer(self.address_of(value)), 8
        raise InputError(
            f"cannot hold a {type(value).__name__} in a struct or a table, as it has no size",
            cure="give a NumPy scalar, such as np.int32(1)",
        )


def _is_array(value: object) -> bool:
    return hasattr(value, "shape") and not isinstance(value, np.generic)


def _pointer(address: int) -> bytes:
    return address.to_bytes(8, "little")
