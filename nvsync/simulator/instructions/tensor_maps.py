"""Instructions that edit a tensor map in memory."""

from __future__ import annotations

import numpy as np

from nvsync.simulator import tensors
from nvsync.simulator.addressing import locate_one
from nvsync.simulator.events import Footprint, Mode
from nvsync.simulator.flow import Run
from nvsync.simulator.instructions import access
from nvsync.simulator.lanes import Array, Lanes, units
from nvsync.simulator.operands import U64, Decoder
from nvsync.simulator.strand import Strand

_FIELDS = {
    "global_address": "address",
    "global_dim": "shape",
    "global_stride": "strides",
    "box_dim": "box",
}


def tensor_map(d: Decoder) -> Run:
    return _publish(d) if d.has("cp_fenceproxy") else _replace(d)


def _replace(d: Decoder) -> Run:
    field = next((_FIELDS[word] for word in d.words if word in _FIELDS), None)
    if field is None:
        raise d.unmodelled()
    address, value = d.address(d.operands[0], d.space), d.known(d.operands[-1], U64, "a tensor map")
    # PTX counts strides from the second axis.
    axis = d.immediate(d.operands[1]) + (field == "strides") if field != "address" else ...
    np.zeros(1, tensors.LAYOUT)[field][0, axis] = 0  # refuses an axis that does not exist

    def run(strand: Strand) -> None:
        for lanes, (at, new) in strand.lanes.by_value(address(strand), value(strand)):
            buffer, offset = locate_one(strand.cta, d.space, at, tensors.BYTES, tensors.BYTES)
            data, reasons = buffer.read(slice(offset, offset + tensors.BYTES))
            edited = data.copy()
            edited.view(tensors.LAYOUT)[field][0, axis] = np.uint64(new)
            _store(strand, lanes, d.space, at, edited, reasons)

    return run


def _publish(d: Decoder) -> Run:
    """A warp copies a map from shared to global memory, and releases it to the tensormap proxy."""
    targets, sources = d.address(d.operands[0]), d.address(d.operands[1])

    def run(strand: Strand) -> None:
        observer = strand.cta.machine.observer
        for warp in units(strand.lanes.bits):
            lanes = strand.lanes.only(warp)
            target, source = (int(lanes.take(read(strand))[0]) for read in (targets, sources))
            buffer, offset = locate_one(strand.cta, "shared", source, tensors.BYTES, tensors.BYTES)
            observer.load(
                strand,
                Footprint(buffer, lanes, lanes.index, np.array([offset]), tensors.BYTES),
                Mode(),
            )
            _store(
                strand, lanes, "global", target, *buffer.read(slice(offset, offset + tensors.BYTES))
            )
        observer.proxy_fence(strand, "tensormap release")

    return run


def _store(
    strand: Strand, lanes: Lanes, space: str, address: int, data: Array, reasons: Array | int
) -> None:
    buffer, offset = locate_one(strand.cta, space, address, tensors.BYTES, tensors.BYTES)
    access.require_writable(buffer)
    at = Footprint(buffer, lanes, lanes.index, np.array([offset]), tensors.BYTES)
    strand.cta.machine.observer.store(strand, at, Mode(writes=True), [], None)
    buffer.write(slice(offset, offset + tensors.BYTES), data, reasons)
    strand.cta.machine.changes += 1
