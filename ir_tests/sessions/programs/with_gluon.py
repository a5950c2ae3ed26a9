"""A Gluon kernel that loads a tile through TMA. With an argument, it does not wait for the tile."""

import sys

import numpy as np
from placing import show, tensor
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

load_tile = getattr(tma, "async_load", None) or tma.async_copy_global_to_shared


@gluon.jit
def negate(source, out, WAITS: gl.constexpr):
    layout: gl.constexpr = gl.BlockedLayout([1, 1], [1, 32], [4, 1], [1, 0])
    tile = gl.allocate_shared_memory(gl.float32, [32, 32], source.layout)
    full = gl.allocate_shared_memory(gl.int64, [1], mbarrier.MBarrierLayout())
    mbarrier.init(full, count=1)
    mbarrier.expect(full, 32 * 32 * 4)
    load_tile(source, [gl.program_id(0) * 32, 0], full, tile)  # the copy
    if WAITS:
        mbarrier.wait(full, 0)
    values = tile.load(layout)  # the use
    mbarrier.wait(full, 0)
    mbarrier.invalidate(full)
    rows = gl.program_id(0) * 32 + gl.arange(0, 32, gl.SliceLayout(1, layout))
    gl.store(
        out + rows[:, None] * 32 + gl.arange(0, 32, gl.SliceLayout(0, layout))[None, :], -values
    )


x = np.arange(64 * 32, dtype=np.float32).reshape(64, 32)
out = tensor(np.zeros_like(x))
swizzled = gl.NVMMASharedLayout.get_default_for([32, 32], gl.float32)
negate[(2,)](TensorDescriptor.from_tensor(tensor(x), [32, 32], swizzled), out, not sys.argv[1:])
show("gluon", out, -x)
