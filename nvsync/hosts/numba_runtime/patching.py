"""Replaces each place where numba-cuda reaches the driver, itself or through cuda.core."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from functools import wraps
from importlib import import_module
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any

import numpy as np
from cuda.bindings import driver as binding

from nvsync.errors import LaunchError
from nvsync.hosts.intercepting import process
from nvsync.hosts.numba_runtime.calls import calls
from nvsync.hosts.numba_runtime.functions import LoadedFunction


def patch_numba(cuda: Any) -> None:
    if not find_spec("numba_cuda") or cuda.config.ENABLE_CUDASIM:
        cure = "install numba-cuda, and leave NUMBA_ENABLE_CUDASIM unset"
        process().unmodelled("numba's own simulator or built-in CUDA target", cure)
        return
    driver, arrays, dispatcher, codegen = (
        import_module(f"numba.cuda.{name}")
        for name in ("cudadrv.driver", "cudadrv.devicearray", "dispatcher", "codegen")
    )
    replacements: dict[Any, dict[str, Any]] = {
        driver: {
            "ExperimentalDevice": _CoreDevice,
            "_to_core_stream": _core_stream,
            "_logger": driver.make_logger(),
        },
        driver.driver: {"is_initialized": True, "initialization_error": None},
        driver.Driver: {"_cuda_python_wrap_fn": lambda _, name: _driver_call(name)},
        driver.Stream: {"add_callback": _add_callback},
        arrays: {
            "_to_strided_memory_view": _on_device(arrays),
            "_assign_kernel": _assigning(arrays._assign_kernel),
        },
        dispatcher: {
            "LaunchConfig": SimpleNamespace,
            "launch": lambda stream, config, kernel, *args: kernel.launch(stream, config, *args),
        },
        dispatcher.CUDADispatcher: {
            "__init__": _with_lines(dispatcher.CUDADispatcher.__init__),
            # What is cached may lack lines, and must not get ours.
            "enable_caching": lambda _: None,
        },
        codegen.CUDACodeLibrary: {"get_cufunc": _loaded},
        # cuda.core asks before NVRTC compiles linked source to PTX.
        binding: {"cuDriverGetVersion": lambda: (binding.CUresult(0), calls.cuDriverGetVersion())},
        cuda.config: {"CUDA_LOW_OCCUPANCY_WARNINGS": 0},
    }
    for owner, attributes in replacements.items():
        for name, value in attributes.items():
            setattr(owner, name, value)


def _driver_call(name: str) -> Callable[..., Any]:
    def unmodelled(*_: Any) -> None:
        process().unmodelled(name)
        raise LaunchError(f"{name} is not modelled")

    getattr(binding, name)  # raises for a name that the real driver lacks too
    call: Callable[..., Any] = getattr(calls, name, unmodelled)
    return call


class _CoreDevice:
    def __init__(self, number: int) -> None:
        self.device_id, self.name, self.uuid = number, "nvsync's simulated GPU", f"{number:032x}"
        self.compute_capability = divmod(process().driver.arch.sm, 10)
        self.context = SimpleNamespace(handle=binding.CUcontext(number + 1))

    def set_current(self) -> None:
        if calls.cuCtxGetCurrent() != self.context.handle:
            calls.cuCtxPushCurrent(self.context.handle)


def _core_stream(stream: Any) -> Any:
    from numba.cuda.cudadrv.driver import Stream

    if stream and not hasattr(stream, "handle"):
        raise TypeError(f"Expected a Stream object or 0, got {type(stream).__name__}")
    return Stream(binding.CUstream(int(stream.handle) if stream else 0))


def _add_callback(stream: Any, callback: Callable[..., None], arg: Any = None) -> None:
    stream.synchronize()
    try:
        callback(stream, 0, arg)
    except Exception as error:
        warnings.warn(f"Exception in stream callback: {error}", stacklevel=2)


def _on_device(arrays: Any) -> Callable[..., tuple[Any, bool]]:
    def view(value: Any, stream: Any = 0, copy: bool = True, **_: Any) -> tuple[Any, bool]:
        """And whether that is a copy."""
        is_host = isinstance(value, np.ndarray | np.void)
        if (
            not is_host
            and hasattr(value, "__dlpack__")
            and not hasattr(value, "__cuda_array_interface__")
        ):
            value = np.from_dlpack(value)
        array, is_copy = arrays.auto_device(value, stream=stream, copy=copy)
        pointer = array.device_ctypes_pointer.value or 0
        if not process().holds(pointer):
            what = "numba-cuda on an array of a real GPU"
            process().unmodelled(what, "pass NumPy arrays, or numba's own")
            raise LaunchError(f"{what} is not modelled")
        layout = SimpleNamespace(
            strides_in_bytes=array.strides, is_contiguous_c=True, is_contiguous_f=False
        )
        traits = {name: getattr(array, name) for name in ("shape", "size", "dtype")}
        return SimpleNamespace(ptr=pointer, _layout=layout, owner=array, **traits), is_copy

    return view


def _assigning(kernel_for: Callable[[int], Any]) -> Callable[[int], Any]:
    """Numba sets one element with a whole CTA, which would earn the user a warning."""

    def one_thread(count: int, stream: Any) -> Any:
        return kernel_for(0)[1, 1, stream]

    return lambda rank: kernel_for(rank) if rank else SimpleNamespace(forall=one_thread)


def _with_lines(initialize: Callable[..., None]) -> Callable[..., None]:
    @wraps(initialize)
    def wrapped(
        self: Any, py_func: Any, targetoptions: dict[str, Any], *rest: Any, **named: Any
    ) -> None:
        lines = {} if targetoptions.get("debug") else {"lineinfo": True}
        initialize(self, py_func, targetoptions | lines, *rest, **named)

    return wrapped


def _loaded(code: Any) -> LoadedFunction:
    if process() not in code._cufunc_cache:
        code._cufunc_cache[process()] = LoadedFunction(code)
    loaded: LoadedFunction = code._cufunc_cache[process()]
    return loaded
