"""The special registers. One that is missing here is unknown."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from nvsync.ptx.idioms import TIMERS
from nvsync.simulator import memory
from nvsync.simulator.lanes import WARP, Array
from nvsync.simulator.state import Cta, Poll, Strand

_MULTIPROCESSORS, _END_OF_TIME = 132, 1 << 60


def _lane(cta: Cta) -> Array:
    return np.arange(cta.width) % WARP


def _thread(cta: Cta) -> tuple[Array, Array, Array]:
    x, y, _ = cta.cohort.grid.shape.block
    linear = np.arange(cta.width)
    rows = linear // x if cta.cohort.grid.threads > x else np.zeros(1, int)
    return linear % x, rows % y, rows // y


def _by_row(values: Array) -> Array:
    return values[:1] if (values == values[0]).all() else values[:, None]


def _position(cta: Cta) -> list[Array]:
    return [*map(_by_row, cta.cohort.grid.position(cta.cohort.roster.clusters, cta.rank))]


def _clusters(cta: Cta, sizes: Sequence[Array | int]) -> list[Array | int]:
    return [a // b for a, b in zip(sizes, cta.cohort.grid.cluster, strict=True)]


def _workspace(cta: Cta) -> int:
    return cta.program.workspace if cta.cohort.grid.is_cooperative else 0


_VECTORS: dict[str, Callable[[Cta], Sequence[Array | int]]] = {
    "%tid": _thread,
    "%ntid": lambda cta: cta.cohort.grid.shape.block,
    "%ctaid": _position,
    "%nctaid": lambda cta: cta.cohort.grid.shape.grid,
    "%clusterid": lambda cta: _clusters(cta, _position(cta)),
    "%nclusterid": lambda cta: _clusters(cta, cta.cohort.grid.shape.grid),
    "%cluster_ctaid": lambda cta: cta.cohort.grid.position(np.zeros(1, int), cta.rank),
    "%cluster_nctaid": lambda cta: cta.cohort.grid.cluster,
}
_SCALARS: dict[str, Callable[[Cta], int | Array]] = {
    "%laneid": _lane,
    "%warpid": lambda cta: np.arange(cta.width) // WARP,
    "%nwarpid": lambda cta: 64,
    "%smid": lambda cta: _by_row(cta.cohort.roster.ctas[cta.rank] % _MULTIPROCESSORS),
    "%nsmid": lambda cta: _MULTIPROCESSORS,
    "%gridid": lambda cta: cta.cohort.grid.number,
    "%cluster_ctarank": lambda cta: cta.rank,
    "%cluster_nctarank": lambda cta: cta.cohort.grid.ranks,
    "%is_explicit_cluster": lambda cta: cta.cohort.grid.shape.cluster is not None,
    "%lanemask_eq": lambda cta: 1 << _lane(cta),
    "%lanemask_lt": lambda cta: (1 << _lane(cta)) - 1,
    "%lanemask_le": lambda cta: (2 << _lane(cta)) - 1,
    "%lanemask_ge": lambda cta: (1 << WARP) - (1 << _lane(cta)),
    "%lanemask_gt": lambda cta: (1 << WARP) - (2 << _lane(cta)),
    "%dynamic_smem_size": lambda cta: cta.program.dynamic.size,
    "%reserved_smem_offset_1": lambda cta: (
        cta.program.shared_address(memory.RESERVED) | cta.rank << memory.RANK_SHIFT
    ),
    "%envreg1": lambda cta: _workspace(cta) >> 32,
    "%envreg2": lambda cta: _workspace(cta) % (1 << 32),
}


def is_known(name: str) -> bool:
    return name in _SCALARS or name in TIMERS or name[:-2] in _VECTORS


def read(strand: Strand, name: str) -> Array:
    cta = strand.cta
    if name in TIMERS:
        cta.world.time_was_read = True
        if cta.world.schedule.hurries:
            cta.world.time = min(cta.world.time * 3 // 2, _END_OF_TIME)
        strand.poll(Poll(strand.op))
        return np.array([cta.world.time >> TIMERS[name]], np.uint64)
    if name not in cta.specials:
        if name == "%smid":
            strand.depends_on_timing("reads %smid")
        value = _SCALARS[name](cta) if name in _SCALARS else 0
        if name[:-2] in _VECTORS:
            value = [*_VECTORS[name[:-2]](cta), 0]["xyzw".index(name[-1])]
        cta.specials[name] = np.array(value, np.uint32, ndmin=1)
    return cta.specials[name]
