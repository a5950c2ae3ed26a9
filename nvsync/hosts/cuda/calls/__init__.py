"""Models of the runtime's functions, one module for each part of its interface."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from time import monotonic

from nvsync.errors import NvsyncError
from nvsync.hosts.cuda.call import Call, Refusal, error
from nvsync.hosts.cuda.calls import (  # noqa: F401
    copies,
    devices,
    driver_entries,
    graphs,
    host_accesses,
    kernels,
    launching,
    memory,
    modules,
    streams,
)
from nvsync.hosts.cuda.modelling import MODELS
from nvsync.hosts.cuda.state import CudaProcess

__all__ = ["MODELS", "answer", "unattended"]

# With these a runtime that is linked into a program or a library opens the driver.
_OPENING = ("cuGetProcAddress", "cuGetExportTable")


def answer(call: Call) -> int:
    """What the function returns."""
    model, allocations = MODELS.get(call.name), call.process.allocations
    try:
        allocations.pull(call.wire)
        result = model(call) if model else _refuse(call)
    except Refusal as refusal:
        result = refusal.code
    except KeyboardInterrupt:
        result = error("CudartUnloading")
    except ConnectionError:
        raise
    except Exception as cause:
        message, cure = _explained(cause)
        call.driver.note("unmodelled", f"{call.name}: {message}", cure, call.location, call.name)
        result = error("Unknown")
    allocations.push(call.wire)
    call.process.last_call = monotonic()
    if result and result != error("NotReady") and (not model or model.gives_error):
        call.thread.last_error = result
    return result


def unattended(process: CudaProcess, action: Callable[[], object]) -> None:
    """Runs queued work while no call of the program is waiting for it."""
    with process.turn, contextlib.suppress(KeyboardInterrupt):
        try:
            action()
        except Exception as cause:
            process.driver.note("unmodelled", *_explained(cause))


def _refuse(call: Call) -> int:
    if call.name in _OPENING:
        call.unmodelled(
            "a CUDA runtime that is linked into the program or into one of its libraries",
            "link with the `nvcc -cudart shared` of CUDA 13; cuBLAS and the like cannot be checked",
        )
    of_driver = "cuda" not in call.name
    call.unmodelled(call.name, "nvsync stands in for the runtime API only" if of_driver else None)


def _explained(cause: Exception) -> tuple[str, str | None]:
    if isinstance(cause, NvsyncError):
        return ": ".join(str(part) for part in (cause.location, cause.message) if part), cause.cure
    if isinstance(cause, MemoryError):
        return "nvsync ran out of memory", "check the program at a smaller size"
    return f"nvsync failed with {cause!r}", "this is a fault of nvsync: please report it"
