"""A kernel's arguments as simulated memory."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np

from nvsync.errors import InputError
from nvsync.launches import TensorMap, host_spans, scalar_bytes, write_back
from nvsync.ptx.model import Variable
from nvsync.simulator import tensors
from nvsync.simulator.aggregates import Packer, arrays_in, is_aggregate
from nvsync.simulator.lanes import Array
from nvsync.simulator.memory import Buffer, Results
from nvsync.simulator.program import Program

MISSING = object()


def holds_address(parameter: Variable) -> bool:
    """Not every compiler marks its pointers, so any 64-bit integer may."""
    return parameter.size == 8 and parameter.type[0] != "f" and not parameter.is_array


class Arguments:
    """Adds a buffer for each array. Arrays that overlap share one, as on the GPU."""

    def __init__(
        self, program: Program, values: Sequence[Any], names: Sequence[str | None] = ()
    ) -> None:
        self._memory = program.image.memory
        self._names = [
            name or f"argument {at}" for at, name in enumerate(names or [None] * len(values))
        ]
        self._arrays: list[tuple[str, Array]] = [
            (name, array)
            for value, own in zip(values, self._names, strict=True)
            for name, array in arrays_in(value, own)
            if isinstance(array, np.ndarray) and array.size and not array.dtype.hasobject
        ]
        self._spans = [*map(self._add_span, host_spans(array for _, array in self._arrays))]
        self.data = np.zeros(program.parameter_bytes, np.uint8)
        self.unknown = np.zeros_like(self.data)
        parameters = program.kernel.parameters
        for index, (parameter, value) in enumerate(zip(parameters, values, strict=True)):
            start = program.parameter_offsets[parameter.name]
            where = slice(start, start + parameter.size)
            try:
                data = self._encode(index, parameter, value)
            except InputError as error:
                message = f"parameter {index} of {program.kernel.name} {error.message}"
                raise InputError(message, cure=error.cure) from None
            if data is None:
                cure = f"give it with args= (--arg {index}=VALUE)"
                reason = f"argument {index}, which is not given"
                self.unknown[where] = program.reasons.number(reason, cure)
            else:
                self.data[where] = np.frombuffer(data, np.uint8)

    @property
    def given(self) -> list[Buffer]:
        """The buffers that stand for arrays."""
        return [buffer for _, buffer in self._spans]

    def copy_back(self, results: Results) -> None:
        for _, array in self._arrays:
            buffer, offset = self._place(array)
            if buffer in results:
                write_back(array, results[buffer][0], offset)

    def _add_span(self, span: tuple[int, int]) -> tuple[range, Buffer]:
        addresses = range(*span)
        name = next(name for name, array in self._arrays if array.ctypes.data in addresses)
        data = np.ctypeslib.as_array((ctypes.c_uint8 * len(addresses)).from_address(span[0]))
        return addresses, self._memory.add(name, data)

    def _place(self, array: Array) -> tuple[Buffer, int]:
        address = array.ctypes.data
        return next(
            (buffer, address - span.start) for span, buffer in self._spans if address in span
        )

    def _address(self, array: object) -> int:
        if not isinstance(array, np.ndarray) or array.dtype.hasobject:
            raise InputError(f"takes a NumPy array of numbers, not {type(array).__name__}")
        if not array.size:
            return 0
        buffer, offset = self._place(array)
        return buffer.base + offset

    def _encode(self, index: int, parameter: Variable, value: Any) -> bytes | None:
        def store(table: bytes) -> int:
            return self._memory.add(self._names[index], np.frombuffer(table, np.uint8).copy()).base

        if is_aggregate(value):
            return Packer(self._address, store).parameter(parameter, value)
        is_pointer = holds_address(parameter)
        if isinstance(value, TensorMap):
            value = tensors.encode(value, value.array, self._address(value.array))
            if not is_pointer and parameter.size != tensors.BYTES:
                raise InputError(f"has {parameter.size} bytes, so it is no tensor map")
        if is_pointer and (value is MISSING or isinstance(value, bytes)):
            content = np.frombuffer(value, np.uint8).copy() if isinstance(value, bytes) else None
            buffer = self._memory.add(self._names[index], content)
            value = buffer.base + buffer.region.origin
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
