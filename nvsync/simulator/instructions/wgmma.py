"""A warpgroup's products. The sums are there at once; the checker learns when they are due."""

from __future__ import annotations

import numpy as np

from nvsync.ptx import model
from nvsync.ptx.effects import WGMMA, Mode
from nvsync.simulator import descriptors, products
from nvsync.simulator.descriptors import STEP, Extent, SharedMatrix
from nvsync.simulator.dtypes import BOOL, U64
from nvsync.simulator.instructions import pending
from nvsync.simulator.instructions.arithmetic import unknown_results
from nvsync.simulator.instructions.collective import collective, uniform
from nvsync.simulator.instructions.copies import group_control
from nvsync.simulator.instructions.fragments import Fragment, shape_of
from nvsync.simulator.instructions.sparsity import metadata_check
from nvsync.simulator.lanes import WARP, units
from nvsync.simulator.operands import Decoder, Execute, Reader
from nvsync.simulator.products import BITS, Matrix
from nvsync.simulator.state import Strand
from nvsync.target import WARPGROUP

_READ = Mode(proxy="async", span=WARPGROUP)
_WARPS, _WARP_ROWS = WARPGROUP // WARP, 16


def wgmma(d: Decoder) -> Execute:
    if d.has("mma_async"):
        product = _WarpgroupProduct(d)
        return collective(product.run, *product.deciding, span=WARPGROUP, joins_warps=True)
    follow = pending.follower(d)
    control = (lambda strand: None) if d.has("fence") else group_control(d, WGMMA)
    return collective(lambda strand: (follow(strand), control(strand)), span=WARPGROUP)


class _WarpgroupProduct:
    def __init__(self, d: Decoder) -> None:
        (m, n, k), (sums, left, right, *rest) = shape_of(d), d.operands
        kind, *self._kinds = (word for word in d.words if word in BITS)
        self._sparse = (metadata_check(d, *rest[:2]), unknown_results(d)) if d.has("sp") else None
        adds, *options = rest[2:] if self._sparse else rest
        flags = [*map(d.immediate, options)]
        self._sign = flags[0] * flags[1] if flags else 1
        turns_left, turns_right = [0, 0, *flags[2:]][-2:]
        self._sums = Fragment(d, sums, kind, (_WARP_ROWS, n), is_sums=True, is_result=True)
        self._adds = d.known(adds, BOOL, "whether a product accumulates")
        self._follow = pending.follower(d)
        self._xor, self._saturates = d.has("xor"), d.has("satfinite")
        depth = STEP * (2 if self._sparse else 1)
        self._right = d.known(right, U64, "a matrix descriptor"), Extent(n, depth, 2 * turns_right)
        self.deciding = [self._adds, self._right[0]]
        self._left: Fragment | tuple[Reader, Extent]
        if isinstance(left, model.Vector):
            self._left = Fragment(d, left, self._kinds[0], (_WARP_ROWS, k * STEP // depth))
        else:
            self._left = d.known(left, U64, "a matrix descriptor"), Extent(m, STEP, 2 * turns_left)
            self.deciding.append(self._left[0])

    def run(self, strand: Strand) -> None:
        self._follow(strand)
        if isinstance(self._left, Fragment):
            left = self._left.matrix(strand).map(
                lambda x: x.reshape(*x.shape[:-3], -1, _WARPS * _WARP_ROWS, x.shape[-1])
            )
        else:
            left = _read(strand, *self._left, self._kinds[0], is_shared_out=True)
        right = _read(strand, *self._right, self._kinds[1], is_shared_out=False)
        if self._sparse:
            for step in self._sparse:
                step(strand)
            return
        sums, adds = self._sums, strand.lanes.take(self._adds(strand))
        product = products.multiplied(left, right, self._sign, xor=self._xor)
        product = product.map(lambda x: x.reshape(*x.shape[:-3], -1, *sums.shape))
        addends = sums.elements(strand) if adds.any() else None
        if addends and not adds.all():
            kept = np.tile(adds.reshape(-1, WARP).repeat(sums.per_word, -1), sums.registers.count)
            addends = addends.map(lambda x: np.where(kept, x, 0))
        total = products.summed(sums.dealt(product), addends, sums.kind, saturates=self._saturates)
        sums.registers.write(strand, total)


def _read(
    strand: Strand, read: Reader, extent: Extent, kind: str, *, is_shared_out: bool
) -> Matrix:
    """One matrix for each warpgroup. Each warp reads all of B, and its own rows of A."""
    matrices: dict[int, Matrix] = {}
    chosen = []
    for group in units(strand.lanes.bits, WARPGROUP):
        descriptor = uniform(strand, group, read, "descriptors")
        shared = SharedMatrix(strand.cta, descriptors.of_wgmma(descriptor), extent)
        leaders = strand.lanes.only(sum(warp & -warp for warp in units(group)))
        offsets = (
            shared.share_out(_WARPS) if is_shared_out else shared.share_out(1).repeat(_WARPS, 0)
        )
        shared.announce(strand, leaders, offsets, _READ, WGMMA)
        if descriptor not in matrices:
            matrices[descriptor] = shared.read(kind)
        chosen.append(matrices[descriptor])
    return products.stacked(chosen)
