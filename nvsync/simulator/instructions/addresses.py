"""Instructions that move an address between state spaces and CTAs, or ask where it lies."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from nvsync.ptx import model
from nvsync.simulator import memory
from nvsync.simulator.dtypes import U32, U64, Dtype
from nvsync.simulator.instructions.arithmetic import apply
from nvsync.simulator.lanes import Array
from nvsync.simulator.memory import RANK_FIELD, RANK_SHIFT
from nvsync.simulator.operands import Decoder, Execute

_WINDOWS = {
    "shared": memory.SHARED_WINDOW,
    "shared::cluster": memory.SHARED_WINDOW,
    "local": memory.LOCAL_WINDOW,
    "param": memory.PARAMETER_WINDOW,
}


def cvta(d: Decoder) -> Execute:
    window = _WINDOWS.get(d.space, 0)
    step = np.array([-window % (1 << 64) if d.has("to") else window], U64)
    return _on_address(d, (lambda address: address + step) if window else lambda address: address)


def mapa(d: Decoder) -> Execute:
    def in_rank(address: Array, rank: Array) -> Array:
        moved: Array = (
            address & ~np.uint64(RANK_FIELD)
            | np.minimum(rank, RANK_FIELD >> RANK_SHIFT).astype(U64) << RANK_SHIFT
        )
        return moved

    return _on_address(d, in_rank, U32)


def getctarank(d: Decoder) -> Execute:
    return _on_address(d, lambda address: (address & RANK_FIELD) >> RANK_SHIFT)


def isspacep(d: Decoder) -> Execute:
    space, device_memory = d.space, d.program.image.memory

    def is_in(address: Array, rank: Array) -> Array:
        window = address >> memory.WINDOW_SHIFT
        if space in _WINDOWS:
            found: Array = window == _WINDOWS[space] >> memory.WINDOW_SHIFT
            if space == "shared":
                found &= (address & RANK_FIELD) >> RANK_SHIFT == rank
            return found
        constant = np.zeros(address.shape, bool)
        for buffer in device_memory.constants:
            constant |= address - np.uint64(buffer.base) < buffer.size
        found = (window >= memory.PARAMETER_WINDOW >> memory.WINDOW_SHIFT) & ~constant
        return constant if space == "const" else found

    result, address = d.operands
    readers = [d.source(address, U64), d.source(model.Special("%cluster_ctarank"), U32)]
    return apply(is_in, readers, d.reasons(address), [d.result(result)])


def _on_address(d: Decoder, function: Callable[..., Array], *more: Dtype) -> Execute:
    result, *sources = d.operands
    readers = [d.source(x, dtype) for x, dtype in zip(sources, (U64, *more), strict=True)]
    return apply(function, readers, d.reasons(*sources), [d.result(result)])
