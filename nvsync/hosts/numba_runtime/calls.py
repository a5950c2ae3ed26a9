"""The driver's calls that numba-cuda makes, with the results that its wrappers return."""

from __future__ import annotations

import threading
from itertools import count
from typing import Any

import numpy as np
from cuda.bindings import driver as binding

from nvsync.hosts.intercepting import process
from nvsync.launches.allocations import bytes_at
from nvsync.sessions import MULTIPROCESSORS, Mark, Stream
from nvsync.sessions.callers import caller
from nvsync.sessions.driver import MAX_GPUS
from nvsync.simulator.memory import Buffer
from nvsync.target import MAX_THREADS

_PER_THREAD_STREAM, _HOST_ALIGNMENT, _MEMORY_BYTES = 2, 256, 16 << 30
_ATTRIBUTES = {
    "MULTIPROCESSOR_COUNT": MULTIPROCESSORS,
    "WARP_SIZE": 32,
    "MAX_THREADS_PER_BLOCK": MAX_THREADS,
    "MAX_THREADS_PER_MULTIPROCESSOR": MAX_THREADS,
    "MAX_BLOCK_DIM_X": MAX_THREADS,
    "MAX_BLOCK_DIM_Y": MAX_THREADS,
    "MAX_BLOCK_DIM_Z": 64,
    "MAX_GRID_DIM_X": 2**31 - 1,
    "MAX_GRID_DIM_Y": 65535,
    "MAX_GRID_DIM_Z": 65535,
    "MAX_SHARED_MEMORY_PER_BLOCK": 48 << 10,
    "MAX_REGISTERS_PER_BLOCK": 65536,
    "TOTAL_CONSTANT_MEMORY": 65536,
    "SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO": 2,
    **dict.fromkeys(("CAN_MAP_HOST_MEMORY", "MANAGED_MEMORY", "CONCURRENT_MANAGED_ACCESS"), 1),
    **dict.fromkeys(("COOPERATIVE_LAUNCH", "CONCURRENT_KERNELS", "UNIFIED_ADDRESSING"), 1),
    **dict.fromkeys(("PCI_DOMAIN_ID", "PCI_DEVICE_ID", "KERNEL_EXEC_TIMEOUT", "TCC_DRIVER"), 0),
}


class DriverCalls(threading.local):
    """A context's handle is its device's number plus one. Each thread has a stack of them."""

    _handles = count(16)  # these three are shared by all threads
    _buffers: dict[int, Buffer] = {}  # noqa: RUF012
    _marks: dict[int, Mark | None] = {}  # noqa: RUF012

    def __init__(self) -> None:
        self._contexts: list[int] = []
        self._own_stream = next(self._handles)

    @property
    def device(self) -> int:
        return self._contexts[-1] - 1 if self._contexts else 0

    def stream(self, handle: Any) -> Stream:
        number = int(handle or 0)
        process().catch_up()
        if number == _PER_THREAD_STREAM:  # a key for each thread and device, which no handle has
            number = -self._own_stream * MAX_GPUS - self.device
        return process().stream(number, self.device)

    def _nothing(self, *_: Any) -> None:
        pass

    cuInit = cuDevicePrimaryCtxRelease = cuProfilerStart = cuProfilerStop = _nothing

    def cuDriverGetVersion(self) -> int:
        return int(binding.CUDA_VERSION)

    def cuDeviceGetCount(self) -> int:
        return process().driver.gpus

    def cuDeviceGetAttribute(self, attribute: Any, device: int) -> int:
        name, arch = attribute.name.removeprefix("CU_DEVICE_ATTRIBUTE_"), process().driver.arch
        known = _ATTRIBUTES | {
            "PCI_BUS_ID": device,
            "COMPUTE_CAPABILITY_MAJOR": arch.sm // 10,
            "COMPUTE_CAPABILITY_MINOR": arch.sm % 10,
            "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": arch.shared_bytes,
            "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR": arch.shared_bytes,
        }
        if name not in known:
            process().unmodelled(f"the device attribute {name}")
        return known.get(name, 0)

    def cuDeviceCanAccessPeer(self, device: int, peer: Any) -> bool:
        return device != int(peer)

    cuCtxEnablePeerAccess = _nothing

    def cuCtxGetCurrent(self) -> Any:
        return binding.CUcontext(self._contexts[-1] if self._contexts else 0)

    def cuCtxGetDevice(self) -> int:
        return self.device

    def cuCtxPushCurrent(self, context: Any) -> None:
        self._contexts.append(int(context))

    def cuCtxPopCurrent(self) -> Any:
        return binding.CUcontext(self._contexts.pop())

    def cuCtxSynchronize(self) -> None:
        process().driver.synchronize(device=self.device)

    def cuDevicePrimaryCtxReset(self, device: int) -> None:
        process().driver.synchronize(device=device)

    def cuMemGetInfo(self) -> tuple[int, int]:
        return _MEMORY_BYTES, _MEMORY_BYTES

    def cuMemAlloc(self, size: int) -> Any:
        data, name = np.zeros(size, np.uint8), f"the array made at {caller()}"
        return binding.CUdeviceptr(
            self._keep(process().driver.allocate(name, data, device=self.device))
        )

    def cuMemHostAlloc(self, size: int, flags: int) -> int:
        room = np.zeros(size + _HOST_ALIGNMENT, np.uint8)
        return self._map(room[-room.ctypes.data % _HOST_ALIGNMENT :][:size])

    def cuMemAllocManaged(self, size: int, flags: int) -> Any:
        return binding.CUdeviceptr(self.cuMemHostAlloc(size, flags))

    def cuMemHostRegister(self, address: int, size: int, flags: int) -> None:
        self._map(bytes_at(int(address), size))

    def cuMemHostGetDevicePointer(self, address: int, flags: int) -> Any:
        return binding.CUdeviceptr(int(address))

    def cuMemFree(self, address: Any) -> None:
        process().driver.free(self._buffers.pop(int(address)))

    cuMemFreeHost = cuMemFree

    def cuMemHostUnregister(self, address: Any) -> None:
        self.cuMemFree(address)
        process().driver.synchronize()  # the memory is not ours to keep

    def cuMemGetAddressRange(self, address: int) -> tuple[int, int]:
        buffer = process().driver.memory.near(int(address))
        return (buffer.base, buffer.size) if buffer else (0, 0)

    def cuPointerGetAttribute(self, attribute: Any, address: Any) -> Any:
        return address

    def cuMemcpyHtoDAsync(self, target: Any, source: Any, size: int, stream: Any) -> None:
        driver, where = process().driver, self._where(stream, "copy to the device")
        if self._is_pinned(source):
            driver.copy(int(target), int(source), size, **where)
        elif size:
            driver.write(int(target), bytes_at(int(source), size), **where)

    def cuMemcpyHtoD(self, target: Any, source: Any, size: int) -> None:
        self.cuMemcpyHtoDAsync(target, source, size, 0)
        self.cuStreamSynchronize(0)

    def cuMemcpyDtoHAsync(self, target: Any, source: Any, size: int, stream: Any) -> None:
        driver, where = process().driver, self._where(stream, "copy to the host")
        if self._is_pinned(target):
            driver.copy(int(target), int(source), size, **where)
        elif size:
            bytes_at(int(target), size)[:] = driver.read(int(source), size, **where)

    def cuMemcpyDtoH(self, target: Any, source: Any, size: int) -> None:
        self.cuMemcpyDtoHAsync(target, source, size, 0)
        self.cuStreamSynchronize(0)

    def cuMemcpyDtoDAsync(self, target: Any, source: Any, size: int, stream: Any = 0) -> None:
        process().driver.copy(
            int(target or 0), int(source or 0), size, **self._where(stream, "copy")
        )

    cuMemcpyDtoD = cuMemcpyDtoDAsync

    def cuMemsetD8Async(self, target: Any, byte: int, size: int, stream: Any = 0) -> None:
        process().driver.write(
            int(target or 0), bytes([byte % 256]), size, **self._where(stream, "fill")
        )

    cuMemsetD8 = cuMemsetD8Async

    def cuStreamCreate(self, flags: int) -> Any:
        handle = next(self._handles)
        process().streams[handle] = process().driver.stream(self.device, blocking=not flags)
        return binding.CUstream(handle)

    def cuStreamDestroy(self, stream: Any) -> None:
        process().streams.pop(int(stream), None)

    def cuStreamSynchronize(self, stream: Any) -> None:
        process().driver.synchronize(self.stream(stream))

    def cuStreamWaitEvent(self, stream: Any, stream_event: Any, flags: int) -> None:
        process().driver.wait(self.stream(stream), self._marks[int(stream_event)])

    def cuEventCreate(self, flags: int) -> Any:
        self._marks[handle := next(self._handles)] = None
        return binding.CUevent(handle)

    def cuEventDestroy(self, stream_event: Any) -> None:
        del self._marks[int(stream_event)]

    def cuEventRecord(self, stream_event: Any, stream: Any) -> None:
        self._marks[int(stream_event)] = process().driver.record(self.stream(stream))

    def cuEventSynchronize(self, stream_event: Any) -> None:
        if mark := self._marks[int(stream_event)]:
            process().driver.synchronize(mark)

    cuEventQuery = cuEventSynchronize

    def cuEventElapsedTime(self, start: Any, end: Any) -> float:
        return 1.0

    def cuOccupancyMaxActiveBlocksPerMultiprocessor(self, *_: Any) -> int:
        return 1

    def _where(self, stream: Any, call: str) -> dict[str, Any]:
        return {"stream": self.stream(stream), "call": call, "location": caller()}

    def _keep(self, buffer: Buffer) -> int:
        self._buffers[buffer.base] = buffer
        return buffer.base

    def _map(self, data: Any) -> int:
        name = f"the host's array from {caller()}"
        return self._keep(
            process().driver.allocate(name, data, device=None, address=data.ctypes.data)
        )

    def _is_pinned(self, address: Any) -> bool:
        buffer = process().driver.memory.near(int(address or 0))
        return bool(buffer and 0 <= int(address) - buffer.base < buffer.size)


calls = DriverCalls()
