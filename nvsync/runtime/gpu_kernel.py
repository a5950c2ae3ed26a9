"""A kernel that is loaded on the current GPU."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from itertools import accumulate
from math import prod
from operator import index
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from nvsync.errors import LaunchError
from nvsync.launches import Launch, LaunchShape, checked_shared, launch_shape
from nvsync.launches.shared_memory import SharedMemoryError
from nvsync.ptx.model import Function
from nvsync.runtime import watchdog
from nvsync.runtime.arguments import DeviceArguments
from nvsync.runtime.device import (
    call,
    cubin_runs_on,
    cuda_errors,
    current_device,
    ensure_context,
    local_target,
    stream_handle,
)
from nvsync.runtime.shortcuts import Shortcuts
from nvsync.target import PORTABLE_CLUSTER_CTAS, Target

if TYPE_CHECKING:
    from nvsync.toolchain.binary import Binary

_MOST_CONFIGS = 1024
_MISSING_AXES = {1: (1, 1), 2: (1,), 3: ()}  # of a grid, by its length


class _LoadedCubin:
    """One loaded copy of a cubin: its kernels share its global variables."""

    def __init__(self, cubin: bytes, first_kernel: str) -> None:
        from cuda.core import ObjectCode

        self.code = ObjectCode.from_cubin(cubin)
        self.code.get_kernel(first_kernel)  # cuda.core loads on first use
        self.watchdog = watchdog.attach(self._address_of)

    def _address_of(self, name: str) -> int | None:
        from cuda.bindings import driver

        missing, address, _ = driver.cuLibraryGetGlobal(self.code.handle, name.encode())
        return None if missing else int(address)


_libraries: WeakValueDictionary[tuple[bytes, int], _LoadedCubin] = WeakValueDictionary()


class _LaunchBuffers:
    """What the driver reads during one launch: a configuration, arguments and their addresses."""

    def __init__(self, kernel: Function) -> None:
        *starts, size = accumulate((parameter.size for parameter in kernel.parameters), initial=0)
        self.data = ctypes.create_string_buffer(size)
        base = ctypes.addressof(self.data)
        self._pointers = (ctypes.c_void_p * len(starts))(*(base + start for start in starts))
        self.table = ctypes.addressof(self._pointers) if starts else 0
        self.configs: dict[tuple[Any, ...], Any] = {}


class GpuKernel:
    """The backend of `LoadedKernel` on a GPU."""

    def __init__(self, binary: Binary, signature: Function) -> None:
        self._signature, self._name, self._arch = signature, signature.name, binary.arch
        self._device = current_device()
        from cuda.bindings import driver

        major, minor = self._device.compute_capability
        if not cubin_runs_on(Target.parse(binary.arch), 10 * major + minor):
            raise LaunchError(
                f"code for {binary.arch} does not run on this {self._device.name}",
                cure=f"compile for {target}" if (target := local_target()) else "upgrade nvsync",
            )
        key = (binary.cubin, self._device.device_id)
        with cuda_errors(f"load {signature.name}"):
            library = _libraries.get(key) or _LoadedCubin(binary.cubin, signature.name)
            self._library = _libraries.setdefault(key, library)
            self._kernel = self._library.code.get_kernel(signature.name)
        self._function = driver.CUfunction(int(self._kernel.handle))
        self._launch = driver.cuLaunchKernelEx
        self._shortcuts = [*map(Shortcuts, signature.parameters)]
        self._spare: list[_LaunchBuffers] = []  # threads that launch at once need one each
        self._shared_allowed = 0

    def queue(self, launch: Launch, stream: Any) -> None:
        handle, shape = stream_handle(stream), launch.shape
        options = (shape.block, shape.cluster, launch.shared, launch.cooperative, launch.dependent)
        with cuda_errors(f"launch {self._name}"):
            ensure_context(self._device)
            arguments = DeviceArguments(launch.arguments, self._device, handle)
            status = self._send((shape.grid, *options), handle, arguments.values)
        if status:
            self._raise_if_expired()  # an earlier launch may have spoilt the context
            raise LaunchError(f"cannot launch {self._name}: the driver gave {status.name}")
        if arguments.host_arrays:
            self.wait(stream, arguments)
            arguments.copy_back()

    def queue_at_once(self, args: Sequence[Any], options: tuple[Any, ...], stream: Any) -> bool:
        try:
            handle = stream_handle(stream)
            values = [
                shortcuts[type(value)](value, handle)
                for shortcuts, value in zip(self._shortcuts, args, strict=True)
            ]
            return not self._send(options, handle, values)
        except Exception:  # the long way takes it, or says what is wrong
            return False

    def _send(self, options: tuple[Any, ...], stream: int, values: Sequence[bytes]) -> Any:
        """Returns the driver's status."""
        try:
            buffers = self._spare.pop()
        except IndexError:
            buffers = _LaunchBuffers(self._signature)
        try:
            buffers.data.raw = b"".join(values)
            config = self._config(buffers.configs, options, stream)
            return self._launch(config, self._function, buffers.table, 0)[0]
        finally:
            self._spare.append(buffers)

    def wait(self, stream: Any, arguments: DeviceArguments | None = None) -> None:
        from cuda.bindings import driver

        handle = stream_handle(stream)
        ensure_context(self._device)
        record = self._library.watchdog
        if record is not None and not watchdog.stream_ends(record, handle):
            self._raise_if_expired(arguments)
        (status,) = driver.cuStreamSynchronize(handle)
        if status:
            self._raise_if_expired(arguments)
            raise LaunchError(
                f"{self._name}, or a kernel before it, failed with {status.name}",
                cure="restart the process, whose CUDA context is now unusable; "
                "nvsync.check may name the line",
            )

    def _raise_if_expired(self, arguments: DeviceArguments | None = None) -> None:
        try:
            if self._library.watchdog is not None:
                self._library.watchdog.raise_if_expired()
        except LaunchError:
            # Unloading and freeing wait for the GPU, where the kernel may never have ended.
            watchdog.keep_for_ever((self, arguments, *_libraries.values()))
            raise

    def max_resident_ctas(self, shape: LaunchShape, shared: int) -> int:
        from cuda.bindings import driver

        with cuda_errors(f"find the occupancy of {self._name}"):
            ensure_context(self._device)
            self._allow(shape, shared)
            if shape.cluster:
                config = _driver_config(shape, shared, stream_handle(None))
                clusters = call(driver.cuOccupancyMaxActiveClusters, self._function, config)
                return int(clusters) * prod(shape.cluster)
            occupancy = self._kernel.occupancy
            per_sm = occupancy.max_active_blocks_per_multiprocessor(prod(shape.block), shared)
            return int(per_sm * self._device.properties.multiprocessor_count)

    def _config(self, known: dict[Any, Any], options: tuple[Any, ...], stream: int) -> Any:
        """The driver's form of `LoadedKernel.launch`'s options, which are validated only once.

        Most configurations serve any grid, since the driver itself refuses a wrong one.
        """
        grid, _, _, _, cooperative, _ = options
        any_grid = not (grid is None or cooperative or self._signature.blocksareclusters)
        key = options[1:] if any_grid else options, stream
        config = known.get(key)
        if config is None:
            if len(known) >= _MOST_CONFIGS:
                known.clear()
            config = known[key] = self._new_config(options, stream)
        elif any_grid:
            config.gridDimX, config.gridDimY, config.gridDimZ = (
                (*map(index, grid), *_MISSING_AXES[len(grid)])
                if type(grid) is tuple
                else (index(grid), 1, 1)
            )
        return config

    def _new_config(self, options: tuple[Any, ...], stream: int) -> Any:
        grid, block, cluster, shared, cooperative, dependent = options
        shape = launch_shape(self._signature, grid, block, cluster, target=self._arch)
        shared = checked_shared(self._signature, shared, target=self._arch)
        self._allow(shape, shared)
        if cooperative:
            self._refuse_unless_resident(shape, shared)
        if self._signature.blocksareclusters and shape.cluster:
            x, y, z = (ctas // size for ctas, size in zip(shape.grid, shape.cluster, strict=True))
            shape = LaunchShape((x, y, z), shape.block, None)
        return _driver_config(shape, shared, stream, cooperative, dependent)

    def _refuse_unless_resident(self, shape: LaunchShape, shared: int) -> None:
        most = self.max_resident_ctas(shape, shared)
        if prod(shape.grid) > most:
            raise LaunchError(
                f"all CTAs of {self._name} must be resident at once, but {prod(shape.grid)} do not"
                f" fit on this {self._device.name}",
                cure=f"launch at most {most} CTAs, and loop over the work inside the kernel",
            )

    def _allow(self, shape: LaunchShape, shared: int) -> None:
        """Opts in to what CUDA refuses by default: over 48 KiB, and over 8 CTAs in a cluster."""
        if shared > self._shared_allowed:
            static = self._kernel.attributes.shared_size_bytes
            most = self._device.properties.max_shared_memory_per_block_optin - static
            if shared > most:
                raise SharedMemoryError.of(self._name, shared, most, f"this {self._device.name}")
            # The limit belongs to the kernel, which others may have loaded too, so never lower it.
            self._set_attribute("MAX_DYNAMIC_SHARED_SIZE_BYTES", most)
            self._shared_allowed = most
        if shape.cluster and prod(shape.cluster) > PORTABLE_CLUSTER_CTAS:
            self._set_attribute("NON_PORTABLE_CLUSTER_SIZE_ALLOWED", 1)

    def _set_attribute(self, name: str, value: int) -> None:
        from cuda.bindings import driver

        attribute = getattr(driver.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
        call(
            driver.cuKernelSetAttribute,
            attribute,
            value,
            self._kernel.handle,
            self._device.device_id,
        )


def _driver_config(
    shape: LaunchShape, shared: int, stream: int, cooperative: bool = False, dependent: bool = False
) -> Any:
    from cuda.bindings import driver

    attributes = []

    def add(name: str) -> Any:
        attribute = driver.CUlaunchAttribute()
        attribute.id = getattr(driver.CUlaunchAttributeID, f"CU_LAUNCH_ATTRIBUTE_{name}")
        attributes.append(attribute)
        return attribute.value

    if shape.cluster:
        size = add("CLUSTER_DIMENSION").clusterDim
        size.x, size.y, size.z = shape.cluster
    if cooperative:
        add("COOPERATIVE").cooperative = 1
    if dependent:
        add("PROGRAMMATIC_STREAM_SERIALIZATION").programmaticStreamSerializationAllowed = 1
    config = driver.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = shape.grid
    config.blockDimX, config.blockDimY, config.blockDimZ = shape.block
    config.sharedMemBytes, config.hStream = shared, stream
    config.attrs, config.numAttrs = attributes, len(attributes)
    return config
