"""Checks one launch of a compiled Triton kernel."""

from __future__ import annotations

from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from nvsync.hosts.intercepting import process
from nvsync.hosts.triton.pointer_tables import follow_pointers
from nvsync.hosts.triton.tensors import as_tensor
from nvsync.launches import Dim3, TensorMap, launch_shape
from nvsync.launches.allocations import Allocations, ForeignTensorError
from nvsync.launches.triton import TritonKernel, UnmodelledDescriptorError
from nvsync.sessions.callers import caller
from nvsync.sessions.parameters import packed
from nvsync.simulator.aggregates import Packer
from nvsync.simulator.lanes import Array

# The autotuner's launches leave no results.
in_tuning = ContextVar("in_tuning", default=False)
# Of tensors on a GPU. A chain of dependent launches shares them, so that those can race.
_copies: dict[int, Array] = {}


def check_launch(compiled: Any, programs: Dim3, handle: int, values: Sequence[Any]) -> bool:
    """Tells whether the real launch is to follow, as its tensors are on a GPU."""
    own = process()
    key = "triton", compiled.hash
    if key not in own.loaded:
        described = TritonKernel(compiled)
        texts = {f"<ptx of {described.name}>": described.ptx}
        own.loaded[key] = described, own.driver.load(texts, is_own=True)
    kernel, library = own.loaded[key]
    function, grid = library.kernels[kernel.name], kernel.grid(programs)
    if not kernel.is_dependent:
        _copies.clear()
    allocations = Allocations(_copies, is_tuning=in_tuning.get())
    values = [*map(as_tensor, values)]
    try:
        arguments = kernel.arguments(values, allocations.view) + kernel.scratch(grid)
    except (ForeignTensorError, UnmodelledDescriptorError) as error:
        own.driver.note("unmodelled", error.message, None, caller())
        return allocations.is_on_gpu or isinstance(error, ForeignTensorError)
    targets = follow_pointers(values, allocations)
    whole = allocations.by_address
    arrays = {
        name: _whole(value, whole) for name, value in arguments if not isinstance(value, np.generic)
    }
    arrays |= {f"the tensor at {address:#x}": whole[address] for address in targets}
    at = {whole[address].ctypes.data: address for address in targets}
    stream = own.stream(handle or 0)
    with own.in_place(arrays, stream, dependent=kernel.is_dependent, at=at) as placed:
        packer = Packer(placed.address)
        parameters = map(packer.parameter, function.parameters, (value for _, value in arguments))
        own.driver.launch(
            library,
            function,
            launch_shape(function, grid, kernel.block, kernel.cluster),
            packed(function, parameters),
            shared=kernel.shared,
            stream=stream,
            dependent=kernel.is_dependent,
            location=caller(),
        )
    return allocations.is_on_gpu and not in_tuning.get()


def _whole(value: Array | TensorMap, allocations: dict[int, Array]) -> Array:
    array = value.array if isinstance(value, TensorMap) else value
    inside = (a for a in allocations.values() if 0 <= array.ctypes.data - a.ctypes.data < a.size)
    return next(inside, array)
