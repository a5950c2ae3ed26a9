"""A kernel's arguments as simulated memory."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from nvsync.errors import InputError
from nvsync.launches import TensorMap, scalar_bytes
from nvsync.ptx.model import Variable
from nvsync.simulator import memory, tensors
from nvsync.simulator.lanes import Array
from nvsync.simulator.memory import Buffer, region_base
from nvsync.simulator.program import Program

MISSING = object()
_FIRST_BYTES = memory.HALO_BYTES + 4096


def holds_address(parameter: Variable) -> bool:
    """Not every compiler marks its pointers, so any 64-bit integer may."""
    return parameter.size == 8 and parameter.type[0] != "f" and not parameter.is_array


class Arguments:
    """Each run gets fresh copies. Arrays that overlap share one buffer, as on the GPU."""

    def __init__(self, program: Program, values: Sequence[Any]) -> None:
        self._program = program
        self._regions: list[tuple[str, Array | None]] = []  # None grows as it is used
        self._arrays: list[tuple[int, Array]] = []
        for index, value in enumerate(values):
            array = value.array if isinstance(value, TensorMap) else value
            if isinstance(array, np.ndarray) and array.size and not array.dtype.hasobject:
                self._arrays.append((index, array))
        self._spans = self._merge()
        self._parameters = Buffer("the kernel's parameters", "const", 0, program.parameter_bytes)
        for index, (parameter, value) in enumerate(
            zip(program.kernel.parameters, values, strict=True)
        ):
            start = program.parameter_offsets[parameter.name]
            where = slice(start, start + parameter.size)
            try:
                data = self._encode(index, parameter, value)
            except InputError as error:
                message = f"parameter {index} of {program.kernel.name} {error.message}"
                raise InputError(message, cure=error.cure) from None
            if data is None:
                cure = f"give it with args= (--arg {index}=VALUE)"
                self._parameters.write(
                    where, 0, program.reason(f"argument {index}, which is not given", cure)
                )
            else:
                self._parameters.write(where, np.frombuffer(data, np.uint8))

    def buffers(self) -> dict[int, Buffer]:
        self._parameters.base = region_base(memory.PARAMETER_REGION)
        buffers = {memory.PARAMETER_REGION: self._parameters}
        for region, (name, data) in enumerate(self._regions, memory.FIRST_ARGUMENT_REGION):
            size = _FIRST_BYTES if data is None else len(data)
            buffers[region] = Buffer(name, "global", region_base(region), size, grows=data is None)
            if data is not None:
                buffers[region].data[:size] = data
        return buffers

    def given(self, buffers: dict[int, Buffer]) -> list[Buffer]:
        """Those of a run's buffers that stand for arrays."""
        return [buffers[memory.FIRST_ARGUMENT_REGION + at] for at in range(len(self._spans))]

    def copy_back(self, buffers: dict[int, Buffer]) -> None:
        for _, array in self._arrays:
            if array.flags.writeable:
                region, offset = self._place(array)
                array[...] = np.ndarray(
                    array.shape, array.dtype, buffers[region].data, offset, array.strides
                )

    def _merge(self) -> list[tuple[int, int]]:
        spans: list[tuple[int, int]] = []
        owners = []
        for start, end, index in sorted(
            (*byte_bounds(array), index) for index, array in self._arrays
        ):
            if spans and start < spans[-1][1]:
                spans[-1] = spans[-1][0], max(spans[-1][1], end)
            else:
                spans.append((start, end))
                owners.append(index)
        for index, (start, end) in zip(owners, spans, strict=True):
            data = np.ctypeslib.as_array((ctypes.c_uint8 * (end - start)).from_address(start))
            self._regions.append((f"argument {index}", data))
        return spans

    def _place(self, array: Array) -> tuple[int, int]:
        address = array.ctypes.data
        at = next(at for at, (start, end) in enumerate(self._spans) if start <= address < end)
        return memory.FIRST_ARGUMENT_REGION + at, address - self._spans[at][0]

    def _address(self, array: object) -> int:
        if not isinstance(array, np.ndarray) or array.dtype.hasobject:
            raise InputError(f"takes a NumPy array of numbers, not {type(array).__name__}")
        if not array.size:
            return 0
        region, offset = self._place(array)
        return region_base(region) + offset

    def _new_region(self, index: int, data: bytes | None) -> int:
        self._regions.append(
            (f"argument {index}", None if data is None else np.frombuffer(data, np.uint8))
        )
        base = region_base(memory.FIRST_ARGUMENT_REGION + len(self._regions) - 1)
        return base + memory.HALO_BYTES * (data is None)

    def _encode(self, index: int, parameter: Variable, value: Any) -> bytes | None:
        is_pointer = holds_address(parameter)
        if isinstance(value, TensorMap):
            value = tensors.encode(value, value.array, self._address(value.array))
            if not is_pointer and parameter.size != tensors.BYTES:
                raise InputError(f"has {parameter.size} bytes, so it is no tensor map")
        if is_pointer and (value is MISSING or isinstance(value, bytes)):
            value = self._new_region(index, value if isinstance(value, bytes) else None)
        elif is_pointer and (value is None or isinstance(value, ctypes.c_void_p)):
            value = getattr(value, "value", None) or 0
        elif is_pointer and (isinstance(value, np.ndarray) or hasattr(value, "__dlpack__")):
            value = self._address(value)
        elif isinstance(value, bytes) or (parameter.is_array and isinstance(value, np.ndarray)):
            data = value if isinstance(value, bytes) else value.tobytes()
            if len(data) != parameter.size:
                raise InputError(f"takes {parameter.size} bytes, not {len(data)}")
            return data
        return None if value is MISSING else scalar_bytes(parameter, value)
