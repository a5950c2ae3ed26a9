"""Makes Triton compile for the simulated GPU, take NumPy arrays, and hand us each launch."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import wraps
from importlib import import_module
from math import prod
from types import SimpleNamespace
from typing import Any

from nvsync.hosts.intercepting import process
from nvsync.hosts.triton.launching import check_launch, in_tuning
from nvsync.hosts.triton.tensors import as_tensor
from nvsync.sessions import MULTIPROCESSORS
from nvsync.target import MAX_THREADS

_LAUNCHER_ARGUMENTS = 5  # between the stream and the kernel's own
_MILLISECONDS = 1.0  # what every benchmark gives


def patch_triton(triton: Any) -> None:
    drivers = sys.modules["triton.runtime.driver"]
    find_real = drivers._create_driver

    def create_driver() -> Any:
        try:
            return find_real()
        except RuntimeError:
            return _TritonDriver(triton)

    drivers._create_driver = create_driver  # type: ignore[attr-defined]
    triton.knobs.compilation.disable_line_info = False
    triton.knobs.runtime.interpret = False
    tuner, compiled = triton.runtime.Autotuner, triton.compiler.CompiledKernel
    for kind in (triton.runtime.JITFunction, triton.runtime.Heuristics, tuner):
        kind.run = _taking_arrays(kind.run)
    tuner.do_bench = property(lambda _: _try_once)
    tuner.check_disk_cache = lambda _, key, configs, try_all: try_all()
    compiled.run = _checked(compiled.run.fget)
    callable_ = triton.runtime.jit.JITCallable
    callable_.cache_key = _with_file(callable_.cache_key.fget)
    triton.testing.do_bench = triton.testing.do_bench_cudagraph = _run_once


def patch_descriptors(module: Any) -> None:
    descriptor = module.TensorDescriptor
    descriptor.__init__ = _taking_arrays(descriptor.__init__)
    descriptor.from_tensor = staticmethod(_taking_arrays(descriptor.from_tensor))


def _taking_arrays(function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def wrapped(*args: Any, **named: Any) -> Any:
        return function(*map(as_tensor, args), **{k: as_tensor(v) for k, v in named.items()})

    return wrapped


def _checked(launcher_of: Callable[[Any], Any]) -> property:
    def get(compiled: Any) -> Callable[..., None]:
        launcher = launcher_of(compiled)

        def run(x: int, y: int, z: int, stream: int, *rest: Any) -> None:
            values = rest[_LAUNCHER_ARGUMENTS:]
            if prod((x, y, z)) and check_launch(compiled, (x, y, z), stream, values):
                launcher(x, y, z, stream, *rest)

        return run

    return property(get)


def _with_file(key_of: Callable[[Any], str]) -> property:
    """Triton's cache would give a kernel the line table of its like in another file."""
    return property(lambda jitted: key_of(jitted) + jitted.fn.__code__.co_filename)


def _try_once(call: Callable[[], None], quantiles: Any = None) -> Any:
    """All take the same time, so the autotuner keeps the first configuration that compiles."""
    token = in_tuning.set(True)
    try:
        return _run_once(call, quantiles=quantiles)
    finally:
        in_tuning.reset(token)


def _run_once(fn: Callable[[], None], *_: Any, quantiles: Any = None, **options: Any) -> Any:
    fn()
    if quantiles is not None and len(quantiles) > 1:
        return [_MILLISECONDS] * len(quantiles)
    return [_MILLISECONDS] if options.get("return_mode") == "all" else _MILLISECONDS


class _TritonDriver:
    """For a machine with no GPU. It loads and launches nothing, and its tensors are the CPU's."""

    def __init__(self, triton: Any) -> None:
        self._triton, self._arch = triton, process().driver.arch
        self.utils = SimpleNamespace(
            get_device_properties=self._properties,
            load_binary=lambda *_: (0, 0, 32, 0, MAX_THREADS),
            unload_module=lambda _: None,
            set_printf_fifo_size=lambda _: None,
        )

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"nvsync's stand-in for Triton's driver has no {name}")

    @staticmethod
    def launcher_cls(source: Any, metadata: Any) -> Callable[..., None]:
        return lambda *_: None

    @staticmethod
    def is_active() -> bool:
        return True

    def get_current_device(self) -> int:
        return 0

    def set_current_device(self, device: int) -> None:
        if device:
            process().unmodelled("Triton on a second GPU")

    def get_current_stream(self, device: int | None = None) -> int:
        return 0

    def get_device_capability(self, device: int | None = None) -> tuple[int, int]:
        return divmod(self._arch.sm, 10)

    def get_current_target(self) -> Any:
        return self._triton.backends.compiler.GPUTarget("cuda", self._arch.sm, 32)

    def get_active_torch_device(self) -> Any:
        return import_module("torch").device("cpu")

    def get_benchmarker(self) -> Callable[..., Any]:
        return _run_once

    def _properties(self, device: int | None) -> dict[str, int]:
        return {
            "max_shared_mem": self._arch.shared_bytes,
            "max_num_regs": 65536,
            "multiprocessor_count": MULTIPROCESSORS,
            "warpSize": 32,
            "sm_clock_rate": 1_000_000,
            "mem_clock_rate": 1_000_000,
            "mem_bus_width": 1024,
        }
