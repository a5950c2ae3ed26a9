"""The special registers. One that is missing here is unknown."""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import TYPE_CHECKING

import numpy as np

from nvsync.simulator import memory
from nvsync.simulator.lanes import WARP, Array

if TYPE_CHECKING:
    from nvsync.launches import Dim3
    from nvsync.simulator.cta import Cta
    from nvsync.simulator.strand import Strand

CLOCKS = {
    "%clock": 0, "%clock64": 0, "%clock_hi": 32,
    "%globaltimer": 0, "%globaltimer_lo": 0, "%globaltimer_hi": 32,
}  # fmt: skip
_MULTIPROCESSORS = 132
_WORKSPACE = memory.region_base(memory.WORKSPACE_REGION)


def _lane(cta: Cta) -> Array:
    return np.arange(cta.width) % WARP


def _thread(cta: Cta) -> tuple[Array, Array, Array]:
    x, y, _ = cta.machine.launch.block
    linear = np.arange(cta.width)
    zero = np.zeros(1, int)
    rows = linear // x if cta.machine.launch.threads > x else zero
    return linear % x, rows % y, rows // y


def _divided(first: Dim3, second: Dim3) -> list[int]:
    return [a // b for a, b in zip(first, second, strict=True)]


_VECTORS: dict[str, Callable[[Cta], object]] = {
    "%tid": _thread,
    "%ntid": lambda cta: cta.machine.launch.block,
    "%ctaid": lambda cta: cta.position,
    "%nctaid": lambda cta: cta.machine.launch.grid,
    "%clusterid": lambda cta: _divided(cta.position, cta.machine.launch.cluster),
    "%nclusterid": lambda cta: _divided(cta.machine.launch.grid, cta.machine.launch.cluster),
    "%cluster_ctaid": lambda cta: np.mod(cta.position, cta.machine.launch.cluster),
    "%cluster_nctaid": lambda cta: cta.machine.launch.cluster,
}
_SCALARS: dict[str, Callable[[Cta], int | Array]] = {
    "%laneid": _lane,
    "%warpid": lambda cta: np.arange(cta.width) // WARP,
    "%nwarpid": lambda cta: 64,
    "%smid": lambda cta: cta.index % _MULTIPROCESSORS,
    "%nsmid": lambda cta: _MULTIPROCESSORS,
    "%gridid": lambda cta: 1,
    "%cluster_ctarank": lambda cta: cta.rank,
    "%cluster_nctarank": lambda cta: prod(cta.machine.launch.cluster),
    "%is_explicit_cluster": lambda cta: cta.machine.launch.shape.cluster is not None,
    "%lanemask_eq": lambda cta: 1 << _lane(cta),
    "%lanemask_lt": lambda cta: (1 << _lane(cta)) - 1,
    "%lanemask_le": lambda cta: (2 << _lane(cta)) - 1,
    "%lanemask_ge": lambda cta: (1 << WARP) - (1 << _lane(cta)),
    "%lanemask_gt": lambda cta: (1 << WARP) - (2 << _lane(cta)),
    "%dynamic_smem_size": lambda cta: cta.machine.program.dynamic_shared,
    "%reserved_smem_offset_1": lambda cta: (
        cta.machine.program.address(memory.RESERVED, "") | cta.rank << memory.RANK_SHIFT
    ),
    # The driver's workspace, in which cooperative groups keep their grid barrier.
    "%envreg1": lambda cta: _WORKSPACE >> 32,
    "%envreg2": lambda cta: _WORKSPACE % (1 << 32),
}


def is_known(name: str) -> bool:
    return name in _SCALARS or name in CLOCKS or name[:-2] in _VECTORS


def read(strand: Strand, name: str) -> Array:
    cta = strand.cta
    if name in CLOCKS:
        return np.array([cta.machine.stalls.read_clock(strand) >> CLOCKS[name]], np.uint64)
    if name not in cta.specials:
        if name == "%smid":
            cta.machine.observer.depends_on_schedule(strand.op, "reads %smid")
        value = _SCALARS[name](cta) if name in _SCALARS else 0
        if name[:-2] in _VECTORS:
            value = [*_VECTORS[name[:-2]](cta), 0]["xyzw".index(name[-1])]  # type: ignore[misc]
        cta.specials[name] = np.array(value, np.uint32, ndmin=1)
    return cta.specials[name]
