"""Copies and fills. Pageable memory is read and written during the call, as the runtime does."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

from nvsync.hosts.cuda.allocations import Allocation
from nvsync.hosts.cuda.call import Call, Refusal
from nvsync.hosts.cuda.calls.modules import variable_at
from nvsync.hosts.cuda.modelling import Int32, models
from nvsync.hosts.cuda.state import Work
from nvsync.sessions import Stream
from nvsync.simulator.problems import count

# The values of cudaMemcpyKind, in which a bit is set for each end that is on a device.
_TO_DEVICE, _FROM_DEVICE, _DEFAULT = 1, 2, 4


@dataclass(frozen=True)
class CopySide:
    """Where the rows of a copy lie."""

    address: int
    pitch: int = 0
    slice_pitch: int = 0  # in bytes too

    def row(self, y: int, z: int) -> int:
        return self.address + y * self.pitch + z * self.slice_pitch


@dataclass(frozen=True)
class CopyExtent:
    width: int  # in bytes
    height: int = 1
    depth: int = 1

    def __bool__(self) -> bool:
        return bool(self.width and self.height and self.depth)

    def rows(self, *ends: CopySide) -> Iterator[tuple[int, ...]]:
        """The size of each run of bytes, and its address at each end."""
        size, height, depth = self.width, self.height, self.depth
        if height == 1 or all(end.pitch == size for end in ends):
            size, height = size * height, 1
        for z, y in product(range(depth), range(height)):
            yield size, *(end.row(y, z) for end in ends)


class TransferWork(NamedTuple):
    work: Work
    involves_host: bool


def _allocation(call: Call, end: CopySide, extent: CopyExtent, on_device: int) -> Allocation | None:
    """None for pageable memory."""
    if extent.height > 1 and extent.width > end.pitch:
        message = f"{call.name} is given rows of {extent.width} bytes, {end.pitch} apart"
        call.misuse("InvalidPitchValue", message)
    size = end.row(extent.height - 1, extent.depth - 1) + extent.width - end.address
    found = call.process.allocations.holding(end.address)
    if found and end.address + size > found.buffer.base + len(found.data):
        if found.kind == "registered" and not on_device:
            return None
        place = found.buffer.region.place(end.address - found.buffer.base)
        has = count(len(found.data), "byte")
        message = f"{call.name} takes {count(size, 'byte')} at {place}, which has {has}"
        call.misuse("InvalidValue", message, code="out-of-bounds")
    if not found and (on_device or not end.address):
        message = f"{call.name} is given an address that is in no live allocation"
        cure = "check the order of the arguments, and that the memory has not been freed"
        call.misuse("InvalidValue", message, cure, "out-of-bounds")
    return found


def copy_work(
    call: Call, target: CopySide, source: CopySide, extent: CopyExtent, kind: int
) -> TransferWork:
    if not 0 <= kind <= _DEFAULT:
        call.misuse("InvalidMemcpyDirection", f"{call.name} is given the kind {kind}")
    into = _allocation(call, target, extent, kind & _TO_DEVICE)
    out_of = _allocation(call, source, extent, kind & _FROM_DEVICE)
    name, location = call.name, call.location

    def work(call: Call, queue: Stream) -> None:
        driver, wire = call.driver, call.wire
        if not into:
            call.let_others_launch(queue)
        if not into and not out_of:
            call.wait(queue)
        for size, to, at in extent.rows(target, source):
            if into and out_of:
                driver.copy(to, at, size, stream=queue, call=name, location=location)
                call.guard(queue, at, size, reads=True)
                call.guard(queue, to, size)
            elif into:
                data = bytes(wire.read(at, size))
                driver.write(to, data, stream=queue, call=name, location=location)
            elif out_of:
                found = driver.read(at, size, stream=queue, call=name, location=location)
                wire.write(to, found.data)
            else:
                wire.write(to, wire.read(at, size))

    return TransferWork(work, not all(end and end.is_on_device for end in (into, out_of)))


def fill_work(call: Call, target: CopySide, extent: CopyExtent, pattern: bytes) -> TransferWork:
    into = _allocation(call, target, extent, True)
    name, location = call.name, call.location

    def work(call: Call, queue: Stream) -> None:
        for size, to in extent.rows(target):
            call.driver.write(to, pattern, size, stream=queue, call=name, location=location)
            call.guard(queue, to, size)

    return TransferWork(work, into is not None and not into.is_on_device)


def _queue(call: Call, transfer: TransferWork, handle: int) -> None:
    """Between devices, even the plain form returns before the bytes have moved."""
    is_async = call.name.endswith("Async")
    stream = call.stream(handle if is_async else 0)
    call.submit(stream, transfer.work)
    if transfer.involves_host and not is_async:
        call.require_uncaptured(stream)
        call.wait(stream.queue)


def _copy(
    call: Call, target: CopySide, source: CopySide, extent: CopyExtent, kind: int, stream: int
) -> None:
    if extent:
        _queue(call, copy_work(call, target, source, extent, kind), stream)


@models("cudaMemcpy", "cudaMemcpyAsync")
def copy(call: Call, target: int, source: int, size: int, kind: Int32, stream: int) -> None:
    _copy(call, CopySide(target), CopySide(source), CopyExtent(size), kind, stream)


@models("cudaMemcpy2D", "cudaMemcpy2DAsync")
def copy_2d(call: Call) -> None:
    words = call.words
    target, source, extent = CopySide(*words[:2]), CopySide(*words[2:4]), CopyExtent(*words[4:6])
    _copy(call, target, source, extent, words[6] % 2**32, words[7])


@models("cudaMemcpy3D", "cudaMemcpy3DAsync")
def copy_3d(call: Call, parameters: int, stream: int) -> None:
    _copy(call, *read_3d_copy(call, parameters), stream)


def read_3d_copy(call: Call, address: int) -> tuple[CopySide, CopySide, CopyExtent, int]:
    *words, kind = call.wire.get("19Qi", address)
    ends = []
    for array, x, y, z, base, pitch, _, rows in (words[8:16], words[:8]):
        if array:
            call.unmodelled("a copy with a CUDA array")
        whole = CopySide(base, pitch, pitch * rows)
        ends.append(replace(whole, address=whole.row(y, z) + x))
    return ends[0], ends[1], CopyExtent(*words[16:]), kind


@models("cudaMemcpyPeer", "cudaMemcpyPeerAsync")
def copy_between(
    call: Call, target: int, to: Int32, source: int, at: Int32, size: int, stream: int
) -> None:
    """The plain form is ordered with all work of the current device and of the two others."""
    devices = {call.thread.device, call.checked_device(to), call.checked_device(at)}
    driver, own = call.driver, call.stream(0).queue
    others = [] if call.name.endswith("Async") else [driver.default_stream(n) for n in devices]
    for other in others:
        driver.wait(own, driver.record(other))
    copy(call, target, source, size, _TO_DEVICE | _FROM_DEVICE, stream)
    for other in others:
        driver.wait(other, driver.record(own))


@models("cudaMemcpyToSymbol", "cudaMemcpyToSymbolAsync")
def copy_to_symbol(
    call: Call, symbol: int, source: int, size: int, offset: int, kind: Int32, stream: int
) -> None:
    target = _in_symbol(call, symbol, offset, kind, _TO_DEVICE)
    _copy(call, target, CopySide(source), CopyExtent(size), kind, stream)


@models("cudaMemcpyFromSymbol", "cudaMemcpyFromSymbolAsync")
def copy_from_symbol(
    call: Call, target: int, symbol: int, size: int, offset: int, kind: Int32, stream: int
) -> None:
    source = _in_symbol(call, symbol, offset, kind, _FROM_DEVICE)
    _copy(call, CopySide(target), source, CopyExtent(size), kind, stream)


def _in_symbol(call: Call, symbol: int, offset: int, kind: int, end: int) -> CopySide:
    if not kind & (end | _DEFAULT):
        raise Refusal("InvalidMemcpyDirection")
    return CopySide(variable_at(call, symbol).buffer.base + offset)


def _fill(call: Call, target: CopySide, extent: CopyExtent, value: int, stream: int) -> None:
    if extent:
        _queue(call, fill_work(call, target, extent, bytes([value % 256])), stream)


@models("cudaMemset", "cudaMemsetAsync")
def fill(call: Call, target: int, value: int, size: int, stream: int) -> None:
    _fill(call, CopySide(target), CopyExtent(size), value, stream)


@models("cudaMemset2D", "cudaMemset2DAsync")
def fill_2d(
    call: Call, target: int, pitch: int, value: int, width: int, height: int, stream: int
) -> None:
    _fill(call, CopySide(target, pitch), CopyExtent(width, height), value, stream)
