"""Devices, peer access, versions and errors."""

from __future__ import annotations

import ctypes
import struct

from cuda.bindings import runtime

from nvsync.hosts.cuda import hardware
from nvsync.hosts.cuda.call import Call, Refusal
from nvsync.hosts.cuda.calls.memory import release
from nvsync.hosts.cuda.modelling import Int32, models
from nvsync.hosts.cuda.state import CudaDevice

RUNTIME_VERSION = 13000
# CUTLASS works round older drivers by changing a bit of each tensor map, whose layout here is ours.
DRIVER_VERSION = 13020
_PROPERTIES_BYTES = 1008
_LIMITS = {0: 1 << 10, 1: 1 << 20, 2: 8 << 20, 4: 2048, 5: 64}  # by cudaLimit
_ACCESS_SUPPORTED, _NATIVE_ATOMICS = 2, 3


@models("cudaGetLastError", "cudaPeekAtLastError", gives_error=False)
def last_error(call: Call) -> int:
    last = call.thread.last_error
    if call.name == "cudaGetLastError":
        call.thread.last_error = 0
    return call.device.failure or last


@models("cudaGetErrorName", "cudaGetErrorString", gives_error=False)
def describe_error(call: Call, code: Int32) -> int:
    if code not in set(runtime.cudaError_t):
        return call.constant(b"unrecognized error code")
    return call.constant(getattr(runtime, call.name)(runtime.cudaError_t(code))[1])


@models("cudaRuntimeGetVersion", "cudaDriverGetVersion", "cuDriverGetVersion")
def version(call: Call, out: int) -> None:
    call.give("i", out, DRIVER_VERSION if "Driver" in call.name else RUNTIME_VERSION)


@models("cudaGetDeviceCount")
def device_count(call: Call, out: int) -> None:
    call.give("i", out, call.driver.gpus)


@models("cudaGetDevice")
def current_device(call: Call, out: int) -> None:
    call.give("i", out, call.thread.device)


@models("cudaChooseDevice")
def choose_device(call: Call, out: int) -> None:
    call.give("i", out, 0)


@models("cudaSetDevice")
def set_device(call: Call, device: Int32) -> None:
    call.thread.device = call.checked_device(device)


@models("cudaInitDevice")
def init_device(call: Call, device: Int32) -> None:
    call.checked_device(device)


@models("cudaGetDeviceProperties")
def properties(call: Call, out: int, device: Int32) -> None:
    facts = hardware.facts(call.driver.arch, call.checked_device(device))
    found = runtime.cudaDeviceProp()
    for name, _, value in facts:
        if name:
            setattr(found, name, value)
    found.maxThreadsDim, found.maxGridSize = (
        [value for _, name, value in facts if name and name.startswith(which)]
        for which in ("MaxBlockDim", "MaxGridDim")
    )
    data = bytearray(ctypes.string_at(found.getPtr(), _PROPERTIES_BYTES))
    # It begins with the name and the uuid.
    struct.pack_into("256sB", data, 0, f"nvsync simulated {call.driver.arch}".encode(), device + 1)
    call.give(f"{len(data)}s", out, data)


@models("cudaDeviceGetAttribute")
def attribute(call: Call, out: int, which: Int32, device: Int32) -> None:
    facts = hardware.facts(call.driver.arch, call.checked_device(device))
    if which not in set(runtime.cudaDeviceAttr):
        raise Refusal("InvalidValue")
    wanted = runtime.cudaDeviceAttr(which).name.removeprefix("cudaDevAttr")
    call.give("i", out, next((value for _, name, value in facts if name == wanted), 0))


@models("cudaDeviceGetPCIBusId")
def bus_id(call: Call, out: int, room: Int32, device: Int32) -> None:
    text = f"0000:{call.checked_device(device) + 1:02X}:00.0".encode()[: max(room - 1, 0)]
    call.give(f"{len(text) + 1}s", out, text)


@models("cudaDeviceSynchronize")
def synchronize(call: Call) -> None:
    call.wait(device=call.thread.device)


@models("cudaDeviceReset")
def reset(call: Call) -> None:
    process, device = call.process, call.thread.device
    try:
        call.wait(device=device)
    except Refusal:
        call.thread.last_error = 0
    for allocation in process.allocations:
        if allocation.device == device and allocation.buffer.base not in process.managed_variables:
            release(call, allocation)
    for library in process.libraries.values():
        library.reset(device)
    process.kernels = {key: kernel for key, kernel in process.kernels.items() if key[1] != device}
    process.devices[device] = CudaDevice(call.device.legacy)
    _peers(call).difference_update([pair for pair in _peers(call) if device in pair])


@models("cudaSetDeviceFlags")
def set_flags(call: Call, flags: Int32) -> None:
    call.device.flags = flags


@models("cudaGetDeviceFlags")
def flags(call: Call, out: int) -> None:
    call.give("i", out, call.device.flags | runtime.cudaDeviceMapHost)


@models("cudaDeviceSetLimit")
def set_limit(call: Call, limit: Int32, value: int) -> None:
    call.device.limits[limit] = value


@models("cudaDeviceGetLimit")
def limit(call: Call, out: int, limit: Int32) -> None:
    call.give("Q", out, call.device.limits.get(limit, _LIMITS.get(limit, 0)))


@models("cudaDeviceSetCacheConfig", "cudaDeviceSetSharedMemConfig")
def set_preference(call: Call, value: Int32) -> None:
    call.device.preferences[call.name.replace("Set", "Get")] = value


@models("cudaDeviceGetCacheConfig", "cudaDeviceGetSharedMemConfig")
def preference(call: Call, out: int) -> None:
    call.give("i", out, call.device.preferences.get(call.name, 0))


@models("cudaProfilerStart", "cudaProfilerStop", "cudaCtxResetPersistingL2Cache")
def affect_only_speed(call: Call) -> None:
    call.require_alive(call.thread.device)


@models("cudaDeviceCanAccessPeer")
def can_access_peer(call: Call, out: int, device: Int32, peer: Int32) -> None:
    call.give("i", out, call.checked_device(device) != call.checked_device(peer))


@models("cudaDeviceGetP2PAttribute")
def peer_attribute(call: Call, out: int, which: Int32, device: Int32, peer: Int32) -> None:
    if call.checked_device(device) == call.checked_device(peer):
        raise Refusal("InvalidDevice")
    call.give("i", out, which in (_ACCESS_SUPPORTED, _NATIVE_ATOMICS))


@models("cudaDeviceEnablePeerAccess", "cudaDeviceDisablePeerAccess")
def set_peer_access(call: Call, peer: Int32) -> None:
    pair, enables = (call.thread.device, call.checked_device(peer)), "Enable" in call.name
    if peer == call.thread.device:
        raise Refusal("InvalidDevice")
    if (pair in _peers(call)) == enables:
        raise Refusal("PeerAccessAlreadyEnabled" if enables else "PeerAccessNotEnabled")
    call.process.run_what_can_end()  # under the access that it was launched with
    _peers(call).symmetric_difference_update([pair])


def _peers(call: Call) -> set[tuple[int, int]]:
    assert call.driver.memory.peers is not None
    return call.driver.memory.peers
