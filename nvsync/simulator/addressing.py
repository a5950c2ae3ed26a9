"""From the addresses that threads hold to offsets in buffers."""

from __future__ import annotations

from typing import TypeAlias

import numpy as np

from nvsync.simulator import memory
from nvsync.simulator.forking import Asymmetry, alike
from nvsync.simulator.lanes import Array, Lanes
from nvsync.simulator.memory import RANK_SHIFT, WIDEST_ACCESS, WINDOW_SHIFT, Buffer
from nvsync.simulator.problems import Fault, count
from nvsync.simulator.program import DYNAMIC_SHARED_START, MAX_SHARED_BYTES
from nvsync.simulator.state import Cta

# The threads that touch one buffer, and their offsets: one each, or one for all.
Piece: TypeAlias = tuple[Buffer, Lanes, Array]

MAX_LOCAL_BYTES = 512 << 10
_LOW_WORD = 0xFFFF_FFFF
_WINDOWS = {
    window >> WINDOW_SHIFT: (window, space, name)
    for window, space, name in (
        (memory.SHARED_WINDOW, "shared::cluster", "shared"),
        (memory.LOCAL_WINDOW, "local", "local"),
        (memory.PARAMETER_WINDOW, "param", "parameter"),
    )
}
_CONVERT = "convert it with cvta (in IR, addrspacecast), or name no state space in the instruction"


def locate(
    cta: Cta, lanes: Lanes, space: str, addresses: Array, size: int, align: int = 0
) -> list[Piece]:
    """Where each thread's access of `size` bytes falls. It is aligned to its size by default."""
    align = align or size
    held = lanes.take(addresses)
    first = held.item(0)
    try:
        buffer, offset = locate_one(cta, space, first, size, align)
    except Fault:
        return _locate_each(cta, lanes, space, addresses, size, align)
    if held.ndim > 1 and buffer.region.space == "shared":
        return locate(cta, lanes, space, alike(lanes, addresses), size, align)
    is_local = buffer is cta.local
    if held.size == 1:
        offsets = np.array([offset])
    else:
        distances = held - np.uint64((first - offset) % (1 << 64))
        end = int(np.maximum.reduce(distances, None)) + size
        if buffer.grows and buffer.size < end <= memory.MAX_GROWN_BYTES:
            buffer.grow(offset, end)
        limit = cta.local_bytes if is_local else buffer.size
        if end > limit or int(np.bitwise_or.reduce(distances, None)) % align:
            if held.ndim > 1:
                fits = ((distances <= limit - size) & (distances % align == 0)).all(1)
                raise Asymmetry([-1 if fit else row for row, fit in enumerate(fits)])
            return _locate_each(cta, lanes, space, addresses, size, align)
        offsets = distances.view(np.int64)
    return [(buffer, lanes, interleave(offsets, lanes.index, lanes.width) if is_local else offsets)]


def _locate_each(
    cta: Cta, lanes: Lanes, space: str, addresses: Array, size: int, align: int
) -> list[Piece]:
    """Goes thread by thread. A fault names all the threads whose addresses are bad."""
    if addresses.ndim > 1:
        addresses = alike(lanes, addresses)
    by_buffer: dict[Buffer, tuple[int, list[int]]] = {}
    faults = []
    for lane, address in zip(lanes.index.tolist(), lanes.each(addresses).tolist(), strict=True):
        try:
            buffer, offset = locate_one(cta, space, address, size, align, 1 << lane)
        except Fault as fault:
            faults.append((address, fault))
            continue
        bits, offsets = by_buffer.get(buffer, (0, []))
        offsets.append(offset)
        by_buffer[buffer] = bits | 1 << lane, offsets
    if faults:
        first, furthest = faults[0][1], max(faults, key=lambda each: each[0])[1]
        first.bits = sum(fault.bits for _, fault in faults)
        if furthest.problem.code == first.problem.code:
            first.problem.cure = furthest.problem.cure
        raise first
    pieces = []
    for buffer, (bits, offsets) in by_buffer.items():
        part, found = lanes.only(bits), np.array(offsets)
        if buffer is cta.local:
            found = interleave(found, part.index, part.width)
        pieces.append((buffer, part, found))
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
        limit = cta.local_bytes if buffer is cta.local else buffer.size
        if not 0 <= offset <= limit - size:
            raise _outside(buffer, offset, size, limit)
        if address % align:
            place = cta.cohort.roster.place(buffer.region, offset)
            raise Fault("misaligned", f"{place} is not aligned to {align} bytes")
        if buffer.base % min(align, WIDEST_ACCESS):  # its cells are counted from its start
            message = f"a wide access is not modelled, as {buffer.region.name} starts unaligned"
            raise Fault("unmodelled", message, f"start it at a multiple of {align} bytes")
    except Fault as fault:
        fault.bits = bits
        raise
    return buffer, offset


def in_rank(address: int, rank: int) -> int:
    return address & ~memory.RANK_FIELD | rank << RANK_SHIFT


def _find(cta: Cta, space: str, address: int) -> tuple[Buffer, int]:
    if space in ("shared", "shared::cluster", "local"):
        address &= _LOW_WORD
        if address >> 30 and address < _LOW_WORD - MAX_LOCAL_BYTES:
            raise Fault("wrong-space", f"a generic address is used as a .{space} address", _CONVERT)
    elif address >> WINDOW_SHIFT in _WINDOWS:
        window, inner, name = _WINDOWS[address >> WINDOW_SHIFT]
        if space and (inner != "param" or space == "const"):
            message = f"an address of {name} memory is used as a .{space} address"
            raise Fault("wrong-space", message, _CONVERT)
        space, address = inner, address - window & _LOW_WORD
    elif space != "param" or address > _LOW_WORD:
        return _find_global(cta, space, address)
    if space == "param" and address >= memory.FIRST_PARAMETER // 2:
        return cta.cohort.progress.parameters, address - memory.FIRST_PARAMETER
    if space in ("local", "param"):
        return cta.local, address
    return _find_shared(cta, space, address)


def _find_global(cta: Cta, space: str, address: int) -> tuple[Buffer, int]:
    buffer = cta.world.memory.near(address)
    if buffer is None:
        raise _nowhere(cta, address)
    region, peers, device = buffer.region, cta.world.memory.peers, cta.cohort.grid.device
    if space and space != region.space:
        message = f"{region.name} is in {region.space} memory, and is used as .{space}"
        raise Fault("wrong-space", message, _CONVERT)
    is_remote = region.device not in (None, device)
    if is_remote and peers is not None and (device, region.device) not in peers:
        message = f"GPU {device} uses {region.name}, which is on GPU {region.device}"
        raise Fault("wrong-space", message, "enable peer access first")
    return buffer, address - buffer.base


def _find_shared(cta: Cta, space: str, address: int) -> tuple[Buffer, int]:
    rank, offset = address >> RANK_SHIFT, address % (1 << RANK_SHIFT)
    ctas = cta.cohort.ctas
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


def _outside(buffer: Buffer, offset: int, size: int, limit: int) -> Fault:
    fault = Fault(
        "out-of-bounds",
        f"an access of {count(size, 'byte')} at offset {offset:,} is outside "
        f"{buffer.region.name}, which has {count(limit, 'byte')}",
    )
    is_dynamic = buffer.region.space == "shared" and buffer.base == DYNAMIC_SHARED_START
    if is_dynamic and 0 <= offset <= MAX_SHARED_BYTES - size:
        fault.problem.cure = dynamic_shared_cure(offset + size)
    return fault


def dynamic_shared_cure(size: int) -> str:
    return (
        f"give the size of dynamic shared memory at the launch, or with shared= (--shared {size})"
    )


def _nowhere(cta: Cta, address: int) -> Fault:
    if DYNAMIC_SHARED_START <= address < len(cta.cohort.ctas) << RANK_SHIFT:
        message = f"the generic or global address {address:#x} looks like a .shared address"
        return Fault("wrong-space", message, _CONVERT)
    cure = "check that it has not been freed, and that it is not pageable memory of the host"
    if address <= _LOW_WORD:
        cure = "if it was loaded from an argument that is not given, it is null: give that argument"
    return Fault("out-of-bounds", f"the address {address:#x} is in no buffer", cure)
