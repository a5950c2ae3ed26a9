"""Loads a compiled kernel on the current GPU and launches it."""

from __future__ import annotations

import re
import time
from math import prod
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from nvsync.errors import InputError, LaunchError
from nvsync.launches import (
    LaunchShape,
    Sizes,
    checked_arguments,
    checked_shared,
    choose_kernel,
    launch_shape,
)
from nvsync.ptx.model import Function
from nvsync.ptx.signatures import read_signatures
from nvsync.ptx.syntax import CO_RESIDENT
from nvsync.runtime import watchdog
from nvsync.runtime.arguments import DeviceArguments
from nvsync.runtime.device import call, cubin_runs_on, cuda_errors, current_device, local_target
from nvsync.target import Target
from nvsync.watchdog_record import decode

if TYPE_CHECKING:
    from nvsync.api.compiling import Binary

__all__ = ["LoadedKernel", "launch", "load"]

_PORTABLE_CLUSTER_CTAS = 8
_SPIN_SECONDS = 0.01  # a sleep would lengthen a short kernel
_TRAP_SECONDS = 1.0  # from the first report; the trap is due far sooner


class _Library:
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


_libraries: WeakValueDictionary[tuple[bytes, int], _Library] = WeakValueDictionary()


class LoadedKernel:
    """A kernel on the GPU that was current when `load` made it."""

    def __init__(self, binary: Binary, signature: Function, co_resident: bool) -> None:
        self._signature, self._co_resident = signature, co_resident
        self._device = current_device()
        major, minor = self._device.compute_capability
        if not cubin_runs_on(Target.parse(binary.arch), 10 * major + minor):
            raise LaunchError(
                f"code for {binary.arch} does not run on this {self._device.name}",
                cure=f"compile for {local_target()}",
            )
        key = (binary.cubin, self._device.device_id)
        with cuda_errors(f"load {signature.name}"):
            library = _libraries.get(key) or _Library(binary.cubin, signature.name)
            self._library = _libraries.setdefault(key, library)
            self._kernel = self._library.code.get_kernel(signature.name)
        self._shared_allowed = 0

    @property
    def name(self) -> str:
        return self._signature.name

    def launch(
        self,
        *args: Any,
        grid: Sizes | None = None,
        block: Sizes | None = None,
        cluster: Sizes | None = None,
        shared: int = 0,
        cooperative: bool = False,
        dependent: bool = False,
        stream: Any = None,
    ) -> None:
        """Queues the kernel and returns. With arrays in host memory it waits, to copy them back.

        `grid` counts CTAs, and `shared` bytes of dynamic shared memory. `cooperative` keeps all
        CTAs resident at once, or refuses; a kernel with a grid barrier is always launched so.
        `dependent` lets the kernel start before the one ahead of it in the stream has ended.
        """
        from cuda.core import launch as queue

        shape = launch_shape(self._signature, grid, block, cluster)
        checked, shared = (
            checked_arguments(self._signature, args),
            checked_shared(self._signature, shared),
        )
        cooperative = cooperative or self._co_resident
        with cuda_errors(f"launch {self.name}"):
            stream = _as_stream(stream)
            self._allow(shape, shared)
            if cooperative:
                self._refuse_unless_resident(shape, shared)
            arguments = DeviceArguments(checked, self._device, stream)
            try:
                config = _config(shape, shared, cooperative, dependent)
                queue(stream, config, self._kernel, *arguments.values)
            except Exception:
                self._raise_if_expired()  # an earlier launch may have spoilt the context
                raise
        if arguments.host_arrays:
            self.wait(stream=stream)
            arguments.copy_back()

    def wait(self, *, stream: Any = None) -> None:
        """Waits for the stream. Raises if a kernel failed, with the watchdog's report if any."""
        from cuda.bindings import driver

        handle = _as_stream(stream).handle
        if self._library.watchdog:
            self._watch(handle)
        (status,) = driver.cuStreamSynchronize(handle)
        if status:
            self._raise_if_expired()
            raise LaunchError(
                f"{self.name}, or a kernel before it, failed with {status.name}",
                cure="restart the process, whose CUDA context is now unusable; "
                "nvsync.check may name the line",
            )

    def max_resident_ctas(
        self, *, block: Sizes | None = None, cluster: Sizes | None = None, shared: int = 0
    ) -> int:
        """The largest grid whose CTAs all run at once on this GPU."""
        shape, shared = (
            launch_shape(self._signature, None, block, cluster),
            checked_shared(self._signature, shared),
        )
        with cuda_errors(f"find the occupancy of {self.name}"):
            self._allow(shape, shared)
            occupancy = self._kernel.occupancy
            if shape.cluster:
                config = _config(shape, shared)
                clusters = occupancy.max_active_clusters(config, stream=_as_stream(None))
                return int(clusters) * prod(shape.cluster)
            per_sm = occupancy.max_active_blocks_per_multiprocessor(prod(shape.block), shared)
            return int(per_sm * self._device.properties.multiprocessor_count)

    def _refuse_unless_resident(self, shape: LaunchShape, shared: int) -> None:
        most = self.max_resident_ctas(block=shape.block, cluster=shape.cluster, shared=shared)
        if prod(shape.grid) > most:
            raise LaunchError(
                f"all CTAs of {self.name} must be resident at once, but {prod(shape.grid)} do not"
                f" fit on this {self._device.name}",
                cure=f"launch at most {most} CTAs, and loop over the work inside the kernel",
            )

    def _allow(self, shape: LaunchShape, shared: int) -> None:
        """Opts in to what CUDA refuses by default: over 48 KiB, and over 8 CTAs in a cluster."""
        if shared > self._shared_allowed:
            static = self._kernel.attributes.shared_size_bytes
            most = self._device.properties.max_shared_memory_per_block_optin - static
            if shared > most:
                raise LaunchError(
                    f"{self.name} can have {most} bytes of dynamic shared memory, not {shared}"
                )
            # The limit belongs to the kernel, which others may have loaded too, so never lower it.
            self._set_attribute("MAX_DYNAMIC_SHARED_SIZE_BYTES", most)
            self._shared_allowed = most
        if shape.cluster and prod(shape.cluster) > _PORTABLE_CLUSTER_CTAS:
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

    def _watch(self, stream: Any) -> None:
        """Polls until the stream ends, so that a report is raised even if the trap goes unheard."""
        from cuda.bindings import driver

        start = quiet = time.monotonic()
        while driver.cuStreamQuery(stream)[0] == driver.CUresult.CUDA_ERROR_NOT_READY:
            now = time.monotonic()
            if now - start < _SPIN_SECONDS:
                continue
            if not (self._library.watchdog and decode(bytes(self._library.watchdog))):
                quiet = now
            elif now - quiet > _TRAP_SECONDS:
                self._raise_if_expired()
            time.sleep(min(0.01, (now - start) / 100))

    def _raise_if_expired(self) -> None:
        if self._library.watchdog:
            self._library.watchdog.raise_if_expired()


def load(binary: Binary, *, kernel: str | None = None) -> LoadedKernel:
    """Loads a kernel for many launches. `kernel` may be left out if the binary has only one."""
    return LoadedKernel(binary, *_find(binary, kernel))


def launch(
    binary: Binary,
    *args: Any,
    kernel: str | None = None,
    grid: Sizes | None = None,
    block: Sizes | None = None,
    cluster: Sizes | None = None,
    shared: int = 0,
    cooperative: bool = False,
    dependent: bool = False,
    stream: Any = None,
) -> None:
    """Loads a kernel, launches it and waits for it. The options are `LoadedKernel.launch`'s."""
    signature, co_resident = _find(binary, kernel)
    # A wrong call is named as such even where there is no GPU.
    launch_shape(signature, grid, block, cluster)
    checked_arguments(signature, args)
    checked_shared(signature, shared)
    loaded = LoadedKernel(binary, signature, co_resident)
    loaded.launch(
        *args,
        grid=grid,
        block=block,
        cluster=cluster,
        shared=shared,
        cooperative=cooperative,
        dependent=dependent,
        stream=stream,
    )
    loaded.wait(stream=stream)


def _find(binary: Binary, name: str | None) -> tuple[Function, bool]:
    """The kernel's signature, and whether it or a function that it may call is CO_RESIDENT."""
    if not hasattr(binary, "ptx"):
        raise InputError(
            f"cannot launch a {type(binary).__name__}", cure="pass the result of nvsync.compile"
        )
    texts = (binary.ptx, *getattr(binary, "extra_ptx", ()))
    kernels = {name: k for text in texts for name, k in read_signatures(text).kernels.items()}
    signature = choose_kernel(kernels, name)
    return signature, any(_needs_co_residency(text, signature.name) for text in texts)


def _needs_co_residency(ptx: str, kernel: str) -> bool:
    _, *parts = re.split(r"\.(?:func\b|entry\s+([\w$]+))", ptx)
    bodies = zip(parts[::2], parts[1::2], strict=True)
    return any(CO_RESIDENT in body for entry, body in bodies if entry in (None, kernel))


def _config(
    shape: LaunchShape, shared: int, cooperative: bool = False, dependent: bool = False
) -> Any:
    from cuda.core import LaunchConfig

    # cuda.core counts the grid in clusters when there are any.
    cluster = shape.cluster or (1, 1, 1)
    return LaunchConfig(
        grid=tuple(ctas // size for ctas, size in zip(shape.grid, cluster, strict=True)),
        block=shape.block,
        cluster=shape.cluster,
        shmem_size=shared,
        is_cooperative=cooperative,
        programmatic_stream_serialization=dependent,
    )


def _as_stream(stream: Any) -> Any:
    from cuda.core import LEGACY_DEFAULT_STREAM, Stream

    if isinstance(stream, Stream):
        return stream
    handle = stream.__cuda_stream__()[1] if hasattr(stream, "__cuda_stream__") else stream
    if handle is not None and not isinstance(handle, int):
        raise InputError(
            f"a {type(stream).__name__} is not a stream",
            cure="pass an object with __cuda_stream__, or the stream's handle as an int",
        )
    return Stream.from_handle(handle) if handle else LEGACY_DEFAULT_STREAM
