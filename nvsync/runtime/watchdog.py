"""Gives a loaded module the host memory in which its watchdog reports."""

from __future__ import annotations

import ctypes
import mmap
import threading
import time
from collections.abc import Callable
from typing import Any

from nvsync.errors import LaunchError
from nvsync.ops import watchdog_record as layout

__all__ = ["Record", "attach"]

_SPIN_SECONDS = 0.01  # a sleep would lengthen a short kernel
_TRAP_SECONDS = 4 * layout.BYSTANDER_LINGERS_NS / 1e9  # from the first report


class Record:
    """Where the kernels of one CUDA context report. `bytes(record)` is what `decode` reads.

    The memory is the process's own, so it outlives the trap and the context.
    """

    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, layout.RECORD_BYTES, access=mmap.ACCESS_COPY)
        layout.HEADER.pack_into(self._memory, 0, layout.MAGIC, layout.VERSION, 0)
        keep_for_ever(self._memory)  # a kernel may write to it while the interpreter ends

    def __bytes__(self) -> bytes:
        return self._memory[:]

    def raise_if_expired(self) -> None:
        """Raises WatchdogError if a wait has expired. Call it when a launch or a sync fails."""
        if expiries := layout.decode(bytes(self)):
            raise layout.expired(expiries)


# A trap ends every kernel of a context, so one record serves all its modules, and is never freed.
_records: dict[int, tuple[Record, int]] = {}
_lock = threading.Lock()


def attach(get_global: Callable[[str], int | None]) -> Record | None:
    """Connects a module that is loaded in the current context. None if it has no watchdog.

    `get_global` gives the device address of the module's global of that name, or None.
    """
    symbol = get_global(layout.SYMBOL)
    if not symbol:
        return None
    (context,) = _driver("cuCtxGetCurrent")
    (key,) = _driver("cuCtxGetId", context)
    with _lock:
        if int(key) not in _records:
            _records[int(key)] = _map_new_record()
        record, address = _records[int(key)]
    _driver("cuMemcpyHtoD", int(symbol), address.to_bytes(8, "little"), 8)
    return record


def keep_for_ever(kept: object) -> None:
    """Not even the end of the interpreter frees it."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(kept))


def stream_ends(record: Record, stream: int) -> bool:
    """Polls until the stream ends. False if there is a report, and its trap has gone unheard."""
    from cuda.bindings import driver

    start = quiet = time.monotonic()
    while driver.cuStreamQuery(stream)[0] == driver.CUresult.CUDA_ERROR_NOT_READY:
        now = time.monotonic()
        if now - start < _SPIN_SECONDS:
            continue
        if not layout.decode(bytes(record)):
            quiet = now
        elif now - quiet > _TRAP_SECONDS:
            return False
        time.sleep(min(0.01, (now - start) / 100))
    return True


def _map_new_record() -> tuple[Record, int]:
    from cuda.bindings.driver import CU_MEMHOSTREGISTER_DEVICEMAP

    record = Record()
    host = ctypes.addressof(ctypes.c_char.from_buffer(record._memory))
    _driver("cuMemHostRegister", host, layout.RECORD_BYTES, CU_MEMHOSTREGISTER_DEVICEMAP)
    (device,) = _driver("cuMemHostGetDevicePointer", host, 0)
    return record, int(device)


def _driver(function: str, *arguments: object) -> list[Any]:
    from cuda.bindings import driver

    status, *results = getattr(driver, function)(*arguments)
    if status:
        raise LaunchError(
            f"cannot attach the watchdog: {function} gave {status.name}",
            cure="make current the CUDA context in which the module is loaded",
        )
    return [*results]
