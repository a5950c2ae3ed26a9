"""From the addresses that threads hold to offsets in buffers."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from nvsync.simulator import memory
from nvsync.simulator.lanes import Array, Lanes
from nvsync.simulator.memory import RANK_SHIFT, REGION_SHIFT, WIDEST_ACCESS, Buffer
from nvsync.simulator.problems import Fault, count

if TYPE_CHECKING:
    from nvsync.simulator.cta import Cta

# The threads that touch one buffer, and their offsets: one each, or one for all.
Piece: TypeAlias = tuple[Buffer, Lanes, Array]

MAX_LOCAL_BYTES = 512 << 10
_LOW_WORD = 0xFFFF_FFFF
_WINDOWS = ("shared", "shared::cluster", "local")
_CONVERT = "convert it with cvta (in IR, addrspacecast), or name no state space in the instruction"


def locate(
    cta: Cta, lanes: Lanes, space: str, addresses: Array, size: int, align: int = 0
) -> list[Piece]:
    """Where each thread's access of `size` bytes falls. It is aligned to its size by default."""
    align = align or size
    held = lanes.take(addresses)
    first = int(held[0])
    try:
        buffer, offset = locate_one(cta, space, first, size, align)
    except Fault:
        return _locate_each(cta, lanes, space, addresses, size, align)
    if len(held) == 1:
        offsets = np.array([offset])
    else:
        base = np.uint64(first - offset)
        distances = held - base
        end = int(np.maximum.reduce(distances)) + size
        if buffer.grows and buffer.size < end <= memory.MAX_GROWN_BYTES:
            buffer.grow(offset, end)
        limit = cta.local_bytes if buffer.space == "local" else buffer.size
        if end > limit or int(np.bitwise_or.reduce(distances)) % align:
            return _locate_each(cta, lanes, space, addresses, size, align)
        offsets = distances.view(np.int64)
    if buffer.space == "local":
        offsets = interleave(offsets, lanes.index, lanes.width)
    return [(buffer, lanes, offsets)]


def _locate_each(
    cta: Cta, lanes: Lanes, space: str, addresses: Array, size: int, align: int
) -> list[Piece]:
    """Goes thread by thread. A fault names all the threads whose addresses are bad."""
    by_buffer: dict[Buffer, tuple[int, list[int]]] = {}
    faults = []
    for lane, address in zip(lanes.index.tolist(), lanes.each(addresses).tolist(), strict=True):
        try:
            buffer, offset = locate_one(cta, space, address, size, align, 1 << lane)
        except Fault as fault:
            faults.append(fault)
            continue
        bits, offsets = by_buffer.get(buffer, (0, []))
        offsets.append(offset)
        by_buffer[buffer] = bits | 1 << lane, offsets
    if faults:
        faults[0].bits = sum(fault.bits for fault in faults)
        raise faults[0]
    pieces = []
    for buffer, (bits, offsets) in by_buffer.items():
        part, found = lanes.only(bits), np.array(offsets)
        pieces.append(
            (
                buffer,
                part,
                interleave(found, part.index, part.width) if buffer.space == "local" else found,
            )
        )
    return pieces


def interleave(offsets: Array, threads: Array, width: int) -> Array:
    """Local memory takes turns among the threads, so that it can grow at its end."""
    within = offsets % WIDEST_ACCESS
    spread: Array = (offsets - within) * width + within + threads * WIDEST_ACCESS
    return spread


def locate_one(
    cta: Cta, space: str, address: int, size: int, align: int, bits: int = -1
) -> tuple[Buffer, int]:
    """The buffer and the offset of `size` bytes at `address` in a state space, or "" if generic."""
    try:
        buffer, offset = _find(cta, space, address)
        if buffer.grows and not 0 <= offset <= buffer.size - size:
            buffer.grow(offset, offset + size)
        limit = cta.local_bytes if buffer.space == "local" else buffer.size
        if not 0 <= offset <= limit - size:
            raise _outside(cta, buffer, offset, size, limit)
        if address % align:
            raise Fault("misaligned", f"{buffer.place(offset)} is not aligned to {align} bytes")
    except Fault as fault:
        fault.bits = bits
        raise
    return buffer, offset


def _find(cta: Cta, space: str, address: int) -> tuple[Buffer, int]:
    if space == "param":
        space = "local" if address <= _LOW_WORD else ""
    region = address >> REGION_SHIFT
    if space in _WINDOWS:
        address &= _LOW_WORD
        if address >> 30 and address < _LOW_WORD - MAX_LOCAL_BYTES:
            raise Fault("wrong-space", f"a generic address is used as a .{space} address", _CONVERT)
    elif region in (memory.SHARED_REGION, memory.LOCAL_REGION):
        is_shared = region == memory.SHARED_REGION
        if space:
            held = "shared" if is_shared else "local"
            raise Fault(
                "wrong-space",
                f"an address of {held} memory is used as a .{space} address",
                _CONVERT,
            )
        space = "shared::cluster" if is_shared else "local"
        address = address - (memory.SHARED_WINDOW if is_shared else memory.LOCAL_WINDOW) & _LOW_WORD
    else:
        buffer = cta.machine.buffer(region)
        if buffer is None:
            raise _nowhere(cta, address)
        return buffer, address - buffer.base
    return (cta.local, address) if space == "local" else _find_shared(cta, space, address)


def _find_shared(cta: Cta, space: str, address: int) -> tuple[Buffer, int]:
    rank, offset = address >> RANK_SHIFT, address % (1 << RANK_SHIFT)
    ctas = cta.cluster.ctas
    if rank >= len(ctas):
        raise Fault(
            "out-of-bounds",
            f"the shared address {address:#x} is in no CTA of this cluster of {len(ctas)}",
        )
    if rank != cta.rank and space == "shared":
        raise Fault(
            "wrong-space",
            f"an address in the CTA of rank {rank} is used as one in the thread's own CTA",
            "use .shared::cluster for the result of mapa",
        )
    buffer = ctas[rank].shared_near(offset)
    return buffer, offset - buffer.base


def _outside(cta: Cta, buffer: Buffer, offset: int, size: int, limit: int) -> Fault:
    is_dynamic = buffer.owner and buffer.base == cta.machine.program.shared_starts[0]
    return Fault(
        "out-of-bounds",
        f"an access of {count(size, 'byte')} at offset {offset:,} is outside {buffer.name}, "
        f"which has {count(limit, 'byte')}",
        "give the size of dynamic shared memory with shared= (--shared)" if is_dynamic else None,
    )


def _nowhere(cta: Cta, address: int) -> Fault:
    if cta.machine.program.shared_starts[0] <= address < len(cta.cluster.ctas) << RANK_SHIFT:
        message = f"the generic or global address {address:#x} looks like a .shared address"
        return Fault("wrong-space", message, _CONVERT)
    return Fault(
        "out-of-bounds",
        f"the address {address:#x} is in no buffer",
        "if it was loaded from an argument that is not given, it is null: give that argument",
    )
