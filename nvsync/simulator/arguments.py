"""A kernel's arguments as simulated memory."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nvsync.errors import InputError
from nvsync.launches import TensorMap, host_spans, scalar_bytes, write_back
from nvsync.ptx.model import Variable
from nvsync.simulator import tensors
from nvsync.simulator.aggregates import Packer, arrays_in, is_aggregate
from nvsync.simulator.lanes import Array
from nvsync.simulator.memory import Buffer, RunResults
from nvsync.simulator.program import Program

MISSING = object()
_POINTER = Variable("", "param", "u64", 8, 8, 0)
_TENSOR_MAP = Variable("", "param", "b8", tensors.BYTES, 64, 0, is_array=True)


@dataclass(frozen=True)
class Growing:
    """A buffer that goes on with zeros after `start`, as far as it is used."""

    start: Array


class GivenFields(dict[int, Any]):
    """Some of a struct's fields, by their offsets. The rest of it is unknown."""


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
        spans = (range(*span) for span in host_spans(array for _, array in self._arrays))
        self._spans = [(span, self._add_span(span)) for span in sorted(spans, key=self._owner)]
        self.data = np.zeros(program.parameter_bytes, np.uint8)
        self.unknown = np.zeros_like(self.data)
        parameters = program.kernel.parameters
        for index, (parameter, value) in enumerate(zip(parameters, values, strict=True)):
            try:
                pieces = self._pieces(self._names[index], parameter, value)
            except InputError as error:
                message = f"parameter {index} of {program.kernel.name} {error.message}"
                raise InputError(message, cure=error.cure) from None
            start = program.parameter_offsets[parameter.name]
            if sum(map(len, pieces.values())) < parameter.size:
                what, key = self._names[index], (names and names[index]) or index
                what, key = (f"a field of {what}", f"{key}+OFFSET") if pieces else (what, key)
                cure = f"give it with args= (--arg {key}=VALUE)"
                reason = program.reasons.number(f"{what}, which is not given", cure)
                self.unknown[start:][: parameter.size] = reason
            for offset, data in pieces.items():
                where = slice(start + offset, start + offset + len(data))
                self.data[where], self.unknown[where] = np.frombuffer(data, np.uint8), 0

    @property
    def given(self) -> list[Buffer]:
        """The buffers that stand for arrays."""
        return [buffer for _, buffer in self._spans]

    def copy_back(self, results: RunResults) -> None:
        for _, array in self._arrays:
            buffer, offset = self._place(array)
            if buffer in results:
                write_back(array, results[buffer][0], offset)

    def _owner(self, span: range) -> int:
        return next(at for at, (_, array) in enumerate(self._arrays) if array.ctypes.data in span)

    def _add_span(self, span: range) -> Buffer:
        view: Any = (ctypes.c_uint8 * len(span)).from_address(span.start)
        view.owners = self._arrays  # which must live as long as the buffer
        return self._memory.add(self._arrays[self._owner(span)][0], np.ctypeslib.as_array(view))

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

    def _pieces(self, name: str, parameter: Variable, value: Any) -> dict[int, bytes]:
        """The bytes that are given, by their offsets."""
        if not isinstance(value, GivenFields):
            data = self._encode(name, parameter, value)
            return {} if data is None else {0: data}
        pieces = {}
        for offset, field in value.items():
            if isinstance(field, np.generic):
                pieces[offset] = field.tobytes()
            else:
                like = _TENSOR_MAP if isinstance(field, TensorMap) else _POINTER
                pieces[offset] = self._encode(f"{name}.{offset}", like, field) or b""
            if offset + len(pieces[offset]) > parameter.size:
                raise InputError(f"has {parameter.size} bytes, so no field fits at {offset}")
        return pieces

    def _encode(self, name: str, parameter: Variable, value: Any) -> bytes | None:
        def store(table: bytes) -> int:
            return self._memory.add(name, np.frombuffer(table, np.uint8).copy()).base

        if is_aggregate(value):
            return Packer(self._address, store).parameter(parameter, value)
        is_pointer = holds_address(parameter)
        if isinstance(value, TensorMap):
            value = tensors.encode(value, value.array, self._address(value.array))
            if not is_pointer and parameter.size != tensors.BYTES:
                raise InputError(f"has {parameter.size} bytes, so it is no tensor map")
        if is_pointer and (value is MISSING or isinstance(value, bytes | Growing)):
            content = np.frombuffer(value, np.uint8).copy() if isinstance(value, bytes) else None
            start = value.start.tobytes() if isinstance(value, Growing) else b""
            buffer = self._memory.add(name, content, start=start)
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
