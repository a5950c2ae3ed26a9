"""The local GPU, and CUDA's errors as ours."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from nvsync.errors import InputError, LaunchError, NvsyncError
from nvsync.target import TARGETS, Target

__all__ = ["gpu_available", "local_target"]

LEGACY_STREAM = 1  # the default stream, as the driver and DLPack both name it


def gpu_available() -> bool:
    """Whether this process can reach an NVIDIA GPU."""
    from cuda.bindings import driver

    try:
        return not driver.cuInit(0)[0] and call(driver.cuDeviceGetCount) > 0
    except RuntimeError:  # no driver library
        return False


def local_target() -> Target | None:
    """The richest target that the current GPU runs, such as sm_90a.

    None without a GPU, or with one that runs the machine code of no known target.
    """
    if not gpu_available():
        return None
    from cuda.bindings import driver

    no_context, device = driver.cuCtxGetDevice()
    major, minor = (
        call(driver.cuDeviceGetAttribute, attribute, 0 if no_context else device)
        for attribute in (
            driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
            driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
        )
    )
    return max(
        (each for each in TARGETS.values() if _suits(each, 10 * major + minor)), default=None
    )


def _suits(target: Target, sm: int) -> bool:
    return target.suffix != "f" and cubin_runs_on(target, sm)


def cubin_runs_on(target: Target, sm: int) -> bool:
    """Machine code runs on later chips of its own generation only, and `a` code on one chip."""
    if target.suffix == "a":
        return target.sm == sm
    return target.sm // 10 == sm // 10 and target.sm <= sm


def current_device() -> Any:
    """The `cuda.core.Device` of this thread, with a context. One that is current stays so."""
    if not gpu_available():
        raise LaunchError(
            "there is no NVIDIA GPU or driver here",
            cure="run `nvsync info`, or run the kernel on the CPU with nvsync.simulate",
        )
    from cuda.core import Device

    device = Device()
    ensure_context(device)
    return device


def ensure_context(device: Any) -> None:
    """A new thread has none."""
    from cuda.bindings import driver

    if not int(call(driver.cuCtxGetCurrent)):
        device.set_current()


def stream_handle(stream: Any) -> int:
    if stream is None:
        return LEGACY_STREAM
    handle = stream.__cuda_stream__()[1] if hasattr(stream, "__cuda_stream__") else stream
    if not isinstance(handle, int):
        raise InputError(
            f"a {type(stream).__name__} is not a stream",
            cure="pass an object with __cuda_stream__, or the stream's handle as an int",
        )
    return handle or LEGACY_STREAM


def call(function: Any, *args: Any) -> Any:
    """Calls the driver API, and returns its first result."""
    status, *results = function(*args)
    if status:
        raise LaunchError(f"{function.__name__} failed with {status.name}")
    return results[0] if results else None


@contextmanager
def cuda_errors(doing: str) -> Iterator[None]:
    """cuda.core's errors share no base class but Exception."""
    try:
        yield
    except NvsyncError:
        raise
    except Exception as error:
        raise LaunchError(f"cannot {doing}: {error}") from error
