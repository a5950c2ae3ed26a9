"""`launch`, `load` and `LoadedKernel`: they validate, and leave the running to a backend."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from nvsync.errors import InputError
from nvsync.launches import (
    Launch,
    LaunchShape,
    Sizes,
    checked_shared,
    choose_kernel,
    describe_launch,
    launch_shape,
)
from nvsync.ptx.model import Function, Module
from nvsync.ptx.signatures import read_signatures
from nvsync.ptx.text import needs_co_residency
from nvsync.runtime.gpu_kernel import GpuKernel

if TYPE_CHECKING:
    from nvsync.toolchain.binary import Binary

__all__ = ["LoadedKernel", "launch", "load"]


class Backend(Protocol):
    """What runs one kernel of a binary."""

    def queue(self, launch: Launch, stream: Any) -> None: ...

    def queue_at_once(self, args: Sequence[Any], options: tuple[Any, ...], stream: Any) -> bool:
        """A shortcut past the record, given `launch`'s options in order. It may decline."""

    def wait(self, stream: Any) -> None: ...

    def max_resident_ctas(self, shape: LaunchShape, shared: int) -> int: ...


# The one place that binds the three to the GPU.
open_backend: Callable[[Binary, Function], Backend] = GpuKernel


class _KernelEntry(NamedTuple):
    """A kernel of a binary, read from its PTX."""

    binary: Binary
    modules: list[Module]  # signatures only
    kernel: Function
    co_resident: bool  # whether it, or a function that it may call, has a grid barrier

    def describe(self, args: Sequence[Any], *, cooperative: bool, **options: Any) -> Launch:
        return describe_launch(
            self.modules,
            args,
            kernel=self.kernel.name,
            target=self.binary.arch,
            cooperative=cooperative or self.co_resident,
            **options,
        )


class LoadedKernel:
    """A kernel on the GPU that was current when `load` made it."""

    def __init__(self, entry: _KernelEntry) -> None:
        self._entry = entry
        self._backend = open_backend(entry.binary, entry.kernel)

    @property
    def name(self) -> str:
        return self._entry.kernel.name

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
        options = grid, block, cluster, shared, cooperative or self._entry.co_resident, dependent
        if self._backend.queue_at_once(args, options, stream):
            return
        record = self._entry.describe(
            args,
            grid=grid,
            block=block,
            cluster=cluster,
            shared=shared,
            cooperative=cooperative,
            dependent=dependent,
        )
        self._backend.queue(record, stream)

    def wait(self, *, stream: Any = None) -> None:
        """Waits for the stream. Raises if a kernel failed, with the watchdog's report if any."""
        self._backend.wait(stream)

    def max_resident_ctas(
        self, *, block: Sizes | None = None, cluster: Sizes | None = None, shared: int = 0
    ) -> int:
        """The largest grid whose CTAs all run at once on this GPU."""
        kernel, arch = self._entry.kernel, self._entry.binary.arch
        shape = launch_shape(kernel, None, block, cluster, target=arch)
        return self._backend.max_resident_ctas(shape, checked_shared(kernel, shared, target=arch))


def load(binary: Binary, *, kernel: str | None = None) -> LoadedKernel:
    """Loads a kernel for many launches. `kernel` may be left out if the binary has only one."""
    return LoadedKernel(_find(binary, kernel))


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
    entry = _find(binary, kernel)
    # First, so that a wrong call is named as such even where there is no GPU.
    record = entry.describe(
        args,
        grid=grid,
        block=block,
        cluster=cluster,
        shared=shared,
        cooperative=cooperative,
        dependent=dependent,
    )
    backend = open_backend(binary, entry.kernel)
    backend.queue(record, stream)
    backend.wait(stream)


def _find(binary: Binary, name: str | None) -> _KernelEntry:
    if not hasattr(binary, "ptx"):
        raise InputError(
            f"cannot launch a {type(binary).__name__}", cure="pass the result of nvsync.compile"
        )
    texts = (binary.ptx, *getattr(binary, "extra_ptx", ()))
    modules = [*map(read_signatures, texts)]
    kernel = choose_kernel({n: k for module in modules for n, k in module.kernels.items()}, name)
    return _KernelEntry(
        binary, modules, kernel, any(needs_co_residency(t, kernel.name) for t in texts)
    )
