"""The backend of `LoadedKernel` on a simulated GPU."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any
from weakref import WeakSet

import numpy as np

from nvsync.api.loaded_code import LoadedCode, argument_names
from nvsync.hosts.intercepting import process
from nvsync.launches import Launch, LaunchShape
from nvsync.ptx.model import Function
from nvsync.runtime.device import stream_handle
from nvsync.sessions import MULTIPROCESSORS
from nvsync.sessions.callers import caller
from nvsync.sessions.parameters import packed
from nvsync.simulator.aggregates import Packer, arrays_in
from nvsync.toolchain.binary import Binary


class SimulatedKernel:
    def __init__(self, binary: Binary, signature: Function, *, is_own: bool) -> None:
        self._process = process()
        driver, loaded = self._process.driver, self._process.loaded
        with driver.lock:
            if binary not in loaded:
                loaded[binary] = LoadedCode(driver, binary, is_own=is_own), WeakSet()
            code, users = loaded[binary]
            if not users:  # a GPU would load it anew
                for variable in code.library.unload():
                    driver.free(variable)
            users.add(self)
        self._library, self._subject = code.library, code.subject(signature.name)

    def queue(self, launch: Launch, stream: Any) -> None:
        driver, kernel = self._process.driver, self._subject.kernel
        named = zip(launch.arguments, argument_names(self._subject), strict=True)
        arrays = dict(found for value, name in named for found in arrays_in(value, name))
        hosts = {name: array for name, array in arrays.items() if isinstance(array, np.ndarray)}
        if not all(self._is_simulated(arrays[name]) for name in arrays.keys() - hosts):
            self._process.unmodelled("nvsync.launch on an array of a real GPU", "pass NumPy arrays")
            return
        own = self._process.stream(stream_handle(stream))
        with self._process.in_place(hosts, own, dependent=launch.dependent):
            packer = Packer(self._address_of)
            values = map(packer.parameter, kernel.parameters, launch.arguments)
            driver.launch(
                self._library,
                kernel,
                launch.shape,
                packed(kernel, values),
                shared=launch.shared,
                stream=own,
                dependent=launch.dependent,
                cooperative=launch.cooperative,
                location=caller(),
            )

    def queue_at_once(self, args: Sequence[Any], options: tuple[Any, ...], stream: Any) -> bool:
        return False

    def wait(self, stream: Any) -> None:
        self._process.catch_up()
        self._process.driver.synchronize(self._process.stream(stream_handle(stream)))

    def max_resident_ctas(self, shape: LaunchShape, shared: int) -> int:
        cluster = prod(shape.cluster or ())
        return max(MULTIPROCESSORS // cluster, 1) * cluster

    def _address_of(self, array: Any) -> int:
        if isinstance(array, np.ndarray):
            return self._process.arrays.address(array)
        return int(array.__cuda_array_interface__["data"][0] or 0)

    def _is_simulated(self, array: Any) -> bool:
        return hasattr(array, "__cuda_array_interface__") and self._process.holds(
            self._address_of(array)
        )
