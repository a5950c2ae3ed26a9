"""Allocating and freeing."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from cuda.bindings import runtime

from nvsync.hosts.cuda.allocations import Allocation, MemoryKind
from nvsync.hosts.cuda.call import Call, Refusal
from nvsync.hosts.cuda.hardware import GLOBAL_BYTES
from nvsync.hosts.cuda.modelling import Int32, models
from nvsync.hosts.cuda.state import CudaStream, Work
from nvsync.simulator.memory import round_up

_PITCH_STEP = 512
_MEMORY_TYPES = {"pinned": 1, "registered": 1, "device": 2, "variable": 2, "managed": 3}
_FREED_BY = {
    "device": "cudaFree",
    "managed": "cudaFree",
    "pinned": "cudaFreeHost",
    "registered": "cudaHostUnregister",
}


@dataclass
class MemoryPool:
    device: int
    release_threshold: int = 0


def allocate(
    call: Call, size: int, kind: MemoryKind, device: int, flags: int = 0, name: str | None = None
) -> Allocation:
    """It is named for the call and its place among all allocations, such as cudaMalloc#2."""
    call.require_alive(device)
    allocations = call.process.allocations
    try:
        if size > GLOBAL_BYTES - (allocations.used[device] if kind == "device" else 0):
            raise MemoryError
        data, address = (
            (np.zeros(size, np.uint8), None)
            if kind == "device"
            else allocations.shared_bytes(call.wire, size)
        )
    except MemoryError:
        raise Refusal("MemoryAllocation") from None
    owner = device if kind == "device" else None
    buffer = call.driver.allocate(name or _name(call), data, device=owner, address=address)
    allocations.add(allocation := Allocation(buffer, data, kind, device, flags))
    return allocation


def release(call: Call, allocation: Allocation) -> None:
    call.process.allocations.remove(allocation)
    call.driver.free(allocation.buffer)


def _name(call: Call) -> str:
    call.process.allocations.made += 1
    return f"{call.name}#{call.process.allocations.made}"


def _give_new(
    call: Call, out: int, size: int, kind: MemoryKind, device: int, flags: int = 0
) -> None:
    call.give("Q", out, size and allocate(call, size, kind, device, flags).buffer.base)


@models("cudaMalloc")
def malloc(call: Call, out: int, size: int) -> None:
    _give_new(call, out, size, "device", call.thread.device)


@models("cudaMallocPitch")
def malloc_pitch(call: Call, out: int, pitch: int, width: int, height: int) -> None:
    malloc(call, out, round_up(width, _PITCH_STEP) * height)
    call.give("Q", pitch, round_up(width, _PITCH_STEP))


@models("cudaMallocManaged")
def malloc_managed(call: Call, out: int, size: int) -> None:
    _give_new(call, out, size, "managed", call.thread.device)


@models("cudaMallocHost", "cudaHostAlloc")
def malloc_host(call: Call, out: int, size: int, flags: Int32) -> None:
    flags = flags if call.name == "cudaHostAlloc" else 0
    _give_new(call, out, size, "pinned", call.thread.device, flags)


@models("cudaMallocAsync")
def malloc_async(call: Call, out: int, size: int, handle: int) -> None:
    stream = call.stream(handle)
    call.give("Q", out, size and _lease(call, size, stream.queue.device, stream))


@models("cudaMallocFromPoolAsync")
def malloc_from_pool(call: Call, out: int, size: int, pool: int, handle: int) -> None:
    stream, device = call.stream(handle), call.find(pool, MemoryPool, "a pool").device
    call.give("Q", out, size and _lease(call, size, device, stream))


def _lease(call: Call, size: int, device: int, stream: CudaStream) -> int:
    allocation = allocate(call, size, "device", device)
    allocation.is_from_pool = True
    if stream.capture:  # it cannot be used until its graph is launched
        _lease_work(call, call.driver.end_lease, allocation)(call, stream.queue)
    call.submit(stream, _lease_work(call, call.driver.start_lease, allocation))
    return allocation.buffer.base


def _lease_work(call: Call, start_or_end: Callable[..., None], allocation: Allocation) -> Work:
    name, location = call.name, call.location
    return lambda _, queue: start_or_end(
        allocation.buffer, stream=queue, call=name, location=location
    )


@models("cudaHostRegister")
def register(call: Call, address: int, size: int, flags: Int32) -> None:
    allocations = call.process.allocations
    if not address or not 0 < size <= GLOBAL_BYTES:
        raise Refusal("InvalidValue")
    if allocations.holding(address, size):
        raise Refusal("HostMemoryAlreadyRegistered")
    data = np.zeros(size, np.uint8)
    buffer = call.driver.allocate(_name(call), data, device=None, address=address)
    allocations.add(Allocation(buffer, data, "registered", call.thread.device, flags))


def _to_free(call: Call, address: int) -> Allocation:
    found, freer = call.process.allocations.starting_at(address), call.name.removesuffix("Async")
    if not found or found.kind == "variable" or address in call.process.managed_variables:
        if freer == "cudaHostUnregister":
            raise Refusal("HostMemoryNotRegistered")
        message = f"{call.name} is given an address at which no live allocation starts"
        call.misuse("InvalidValue", message, "free each allocation once, by its own pointer")
    if _FREED_BY[found.kind] != freer:
        message = f"{call.name} cannot free {found.buffer.region.name}"
        call.misuse("InvalidValue", message, f"use {_FREED_BY[found.kind]}")
    return found


@models("cudaFree", "cudaFreeHost", "cudaHostUnregister")
def free(call: Call, address: int) -> None:
    if address:
        allocation = _to_free(call, address)
        if allocation.is_from_pool:  # for such memory the runtime does not wait
            _lease_work(call, call.driver.end_lease, allocation)(call, call.process.host_stream)
        else:
            call.wait(device=allocation.device if allocation.is_on_device else None)
        call.process.allocations.push(call.wire)
        release(call, allocation)


@models("cudaFreeAsync")
def free_async(call: Call, address: int, handle: int) -> None:
    if not address:
        return
    stream, allocation = call.stream(handle), _to_free(call, address)
    call.submit(stream, _lease_work(call, call.driver.end_lease, allocation))
    if not stream.capture:  # a graph keeps its addresses, since it may be launched again
        if not allocation.is_on_device:
            call.driver.flush(stream.queue)
        release(call, allocation)


@models("cudaMemGetInfo")
def memory_info(call: Call, free: int, total: int) -> None:
    for out, size in ((free, call.process.allocations.used[call.thread.device]), (total, 0)):
        if out:
            call.give("Q", out, GLOBAL_BYTES - size)


def _of_host(call: Call, address: int) -> Allocation:
    found = call.process.allocations.holding(address)
    if not found or found.is_on_device:
        raise Refusal("InvalidValue")
    return found


@models("cudaHostGetDevicePointer")
def device_pointer(call: Call, out: int, address: int) -> None:
    _of_host(call, address)
    call.give("Q", out, address)


@models("cudaHostGetFlags")
def host_flags(call: Call, out: int, address: int) -> None:
    call.give("i", out, _of_host(call, address).flags | runtime.cudaHostAllocMapped)


@models("cudaPointerGetAttributes")
def pointer_attributes(call: Call, out: int, address: int) -> None:
    if found := call.process.allocations.holding(address):
        on_host = 0 if found.is_on_device else address
        call.give("iiQQ64x", out, _MEMORY_TYPES[found.kind], found.device, address, on_host)
    else:
        call.give("iiQQ64x", out, 0, runtime.cudaInvalidDeviceId, 0, address)


@models("cudaMemAdvise", "cudaMemPrefetchAsync")
def advise(call: Call, address: int, size: int) -> None:
    """Where the pages lie changes no value and no order."""
    found = call.process.allocations.holding(address)
    if not found or found.kind != "managed" or address + size > found.buffer.base + len(found.data):
        raise Refusal("InvalidValue")


@models("cudaStreamAttachMemAsync")
def attach(call: Call, stream: int, address: int, size: int) -> None:
    call.stream(stream)
    advise(call, address, size)


@models("cudaDeviceGetDefaultMemPool", "cudaDeviceGetMemPool")
def default_pool(call: Call, out: int, number: Int32) -> None:
    device = call.process.devices[call.checked_device(number)]
    device.default_pool = device.default_pool or call.process.handle_for(MemoryPool(number))
    call.give("Q", out, device.default_pool)


@models("cudaMemPoolCreate")
def create_pool(call: Call, out: int, properties: int) -> None:
    _, exports, where, device = call.wire.get("4i", properties)
    if exports or where != runtime.cudaMemLocationType.cudaMemLocationTypeDevice:
        call.unmodelled("a pool that is shared or is not on a device")
    call.give("Q", out, call.process.handle_for(MemoryPool(call.checked_device(device))))


@models("cudaMemPoolDestroy", "cudaMemPoolTrimTo")
def trim_pool(call: Call, pool: int) -> None:
    call.find(pool, MemoryPool, "a pool")
    if call.name == "cudaMemPoolDestroy":
        del call.process.objects[pool]


@models("cudaMemPoolSetAttribute", "cudaMemPoolGetAttribute")
def pool_attribute(call: Call, handle: int, which: Int32, value: int) -> None:
    pool = call.find(handle, MemoryPool, "a pool")
    is_threshold = which == runtime.cudaMemPoolAttr.cudaMemPoolAttrReleaseThreshold
    if "Get" in call.name:
        if not is_threshold:
            call.unmodelled(f"{call.name} of anything but the release threshold")
        call.give("Q", value, pool.release_threshold)
    elif is_threshold:
        (pool.release_threshold,) = call.wire.get("Q", value)
