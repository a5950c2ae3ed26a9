"""A kernel's parameters, as the one block of bytes that a launch is given."""

from __future__ import annotations

from collections.abc import Iterable

from nvsync.ptx.model import Function
from nvsync.simulator.memory import round_up


def parameter_offsets(kernel: Function) -> list[int]:
    offsets, end = [], 0
    for parameter in kernel.parameters:
        offsets.append(round_up(end, max(parameter.align, 1)))
        end = offsets[-1] + parameter.size
    return offsets


def packed(kernel: Function, parameters: Iterable[bytes | bytearray]) -> bytes:
    data = bytearray()
    for offset, parameter in zip(parameter_offsets(kernel), parameters, strict=True):
        data += bytes(offset - len(data)) + parameter
    return bytes(data)
