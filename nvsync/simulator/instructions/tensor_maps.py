"""Instructions that edit a tensor map in memory."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nvsync.ptx.effects import Mode, Scope
from nvsync.ptx.flow import Op
from nvsync.simulator import events, tensors
from nvsync.simulator.addressing import locate_one
from nvsync.simulator.dtypes import U64
from nvsync.simulator.instructions import access
from nvsync.simulator.lanes import Array, Lanes, units
from nvsync.simulator.meetings import meet_aligned
from nvsync.simulator.operands import Decoder, Execute
from nvsync.simulator.problems import unmodelled
from nvsync.simulator.state import Strand

_FIELDS = {
    "global_address": "address",
    "global_dim": "shape",
    "global_stride": "strides",
    "box_dim": "box",
}
_ELEMENTS = ("u1", "u2", "u4", "i4", "u8", "i8", "f2", "f4", "f4", "f8", "b2", "f4", "f4")
# For the other fields, the values that are modelled and what each sets.
_CHOICES: dict[str, dict[int, dict[str, object]]] = {
    "rank": {rank: {"rank": rank + 1, "mark": tensors.MARK} for rank in range(5)},
    "elemtype": {
        n: {"kind": name[0], "itemsize": int(name[1])} for n, name in enumerate(_ELEMENTS)
    },
    "swizzle_mode": {n: {"swizzle": width} for n, width in enumerate((0, 32, 64, 128))},
    "fill_mode": {0: {"nan": 0}, 1: {"nan": 1}},
    "interleave_layout": {0: {}},
    "swizzle_atomicity": {n: {"atomicity": shift} for shift, n in enumerate((0, 1, 3))},
    "element_stride": {1: {}},
}


def tensor_map(d: Decoder) -> Execute:
    return _publish(d) if d.has("cp_fenceproxy") else _replace(d)


def _replace(d: Decoder) -> Execute:
    (name,) = (word for word in d.words if word in _FIELDS or word in _CHOICES)
    address, value = d.address(d.operands[0], d.space), d.known(d.operands[-1], U64, "a tensor map")
    # PTX counts strides from the second axis.
    axis = d.immediate(d.operands[1]) + (name == "global_stride") if len(d.operands) > 2 else ...

    def edit(fields: Array, new: int) -> None:
        if name in _FIELDS:
            fields[_FIELDS[name]][:, axis] = np.uint64(new)
        elif new not in _CHOICES[name]:
            raise unmodelled(f"a tensor map with the {name} {new}")
        else:
            for field, setting in _CHOICES[name][new].items():
                fields[field] = setting

    def run(strand: Strand) -> None:
        if d.space != "shared":
            strand.cta.cohort.dissolve()
        for lanes, (at, new) in strand.lanes.by_value(address(strand), value(strand)):
            buffer, offset = locate_one(strand.cta, d.space, at, tensors.BYTES, tensors.BYTES)
            data, reasons = buffer.read(slice(offset, offset + tensors.BYTES))
            edited = data.copy()
            edit(edited.view(tensors.LAYOUT).reshape(-1), new)
            _store(strand, lanes, d.space, at, edited, reasons)

    return run


def _publish(d: Decoder) -> Execute:
    """A warp copies a map from shared to global memory, and releases it to the tensormap proxy."""
    targets, sources = d.address(d.operands[0]), d.address(d.operands[1])

    def act(strands: list[Strand], groups: Sequence[int]) -> None:
        (strand,) = strands
        world, size = strand.cta.world, tensors.BYTES
        # Triton 3.6 has no warp barrier between one lane's edits and this.
        world.emit(events.Convergence(strand.actor(), [*units(strand.lanes.bits)], "exchange"))
        for warp in units(strand.lanes.bits):
            lanes = strand.lanes.only(warp)
            target, source = (int(lanes.take(read(strand))[0]) for read in (targets, sources))
            buffer, offset = locate_one(strand.cta, "shared", source, size, size)
            access.announce(strand, buffer, lanes, np.array([offset]), size, Mode())
            _store(strand, lanes, "global", target, *buffer.read(slice(offset, offset + size)))
        world.emit(events.ProxyFence(strand.actor(), "map release", scope=d.scope(Scope.SYS)))
        strand.resume()

    def run(strand: Strand) -> Op:
        strand.cta.cohort.dissolve()
        return meet_aligned(strand, act)

    return run


def _store(
    strand: Strand, lanes: Lanes, space: str, address: int, data: Array, reasons: Array | int
) -> None:
    size = tensors.BYTES
    buffer, offset = locate_one(strand.cta, space, address, size, size)
    access.require_writable(buffer)
    at, same = np.array([offset]), [np.zeros(1, bool)]
    access.announce(strand, buffer, lanes, at, size, Mode(writes=True), same)
    buffer.write(slice(offset, offset + size), data, reasons)
    access.note_write(strand, buffer, at, size)
