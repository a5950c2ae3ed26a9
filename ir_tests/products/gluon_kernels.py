"""Correct Gluon kernels. Each computes C = A B^T, with A and B of `k` columns."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import ampere, blackwell, hopper
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma

STAGES = gl.constexpr(2)


@gluon.jit
def gluon_ampere(a, b, c, m, n, k):
    blocked: gl.constexpr = gl.BlockedLayout([1, 8], [8, 4], [4, 1], [1, 0])
    sums: gl.constexpr = gl.NVMMADistributedLayout([2, 0], [2, 2], [16, 8])
    swizzled: gl.constexpr = gl.SwizzledSharedLayout(8, 2, 4, [1, 0])
    left = gl.allocate_shared_memory(gl.float16, [STAGES, 64, 32], swizzled)
    right = gl.allocate_shared_memory(gl.float16, [STAGES, 64, 32], swizzled)
    row, column = gl.program_id(0) % (m // 64) * 64, gl.program_id(0) // (m // 64) * 64
    at = gl.arange(0, 64, gl.SliceLayout(1, blocked))[:, None] * k
    at += gl.arange(0, 32, gl.SliceLayout(0, blocked))[None, :]
    total = gl.zeros([64, 64], gl.float32, sums)
    for step in range(k // 32 + 1):
        if step < k // 32:
            ampere.async_copy.async_load(left.index(step % 2), a + row * k + 32 * step + at)
            ampere.async_copy.async_load(right.index(step % 2), b + column * k + 32 * step + at)
        ampere.async_copy.commit_group()
        ampere.async_copy.wait_group(1)
        if step > 0:
            x = left.index(1 - step % 2).load(gl.DotOperandLayout(0, sums, 2))
            y = right.index(1 - step % 2).permute((1, 0)).load(gl.DotOperandLayout(1, sums, 2))
            total = ampere.mma_v2(x, y, total)
    rows = row + gl.arange(0, 64, gl.SliceLayout(1, sums))
    columns = column + gl.arange(0, 64, gl.SliceLayout(0, sums))
    gl.store(c + rows[:, None] * n + columns[None, :], total.to(gl.float16))


@gluon.jit
def _barriers(count: gl.constexpr, two_ctas: gl.constexpr = False):
    barriers = mbarrier.allocate_mbarrier(STAGES, two_ctas)
    for stage in gl.static_range(STAGES):
        mbarrier.init(barriers.index(stage), count)
    return barriers


@gluon.jit
def _ring(source):
    shape: gl.constexpr = [STAGES, source.block_shape[0], source.block_shape[1]]
    return gl.allocate_shared_memory(gl.float16, shape, source.layout)


@gluon.jit
def _tiles(c, m, n):
    return m // c.block_shape[0] * (n // c.block_shape[1])


@gluon.jit
def _corner(c, tile, m):
    down = m // c.block_shape[0]
    return tile % down * c.block_shape[0], tile // down * c.block_shape[1]


@gluon.jit
def _load(a, b, c, sizes, ring):
    m, n, k = sizes
    left, right, full, empty = ring
    turn = 0
    for tile in range(gl.program_id(0), _tiles(c, m, n), gl.num_programs(0)):
        row, column = _corner(c, tile, m)
        for along in range(0, k, a.block_shape[1]):
            stage = turn % STAGES
            mbarrier.wait(empty.index(stage), turn // STAGES % 2 ^ 1)
            mbarrier.expect(full.index(stage), a.nbytes_per_cta + b.nbytes_per_cta)
            tma.async_load(a, [row, along], full.index(stage), left.index(stage))
            tma.async_load(b, [column, along], full.index(stage), right.index(stage))
            turn += 1


@gluon.jit
def _store(c, tile, m, total, staging):
    row, column = _corner(c, tile, m)
    tma.store_wait(0)
    staging.store(total.to(gl.float16))
    hopper.fence_async_shared()
    tma.async_store(c, [row, column], staging)


@gluon.jit
def _multiply_on_hopper(c, sizes, ring):
    m, n, k = sizes
    left, right, full, empty = ring
    layout: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, c.block_shape[1], 16])
    staging = gl.allocate_shared_memory(gl.float16, c.block_shape, c.layout)
    turn = 0
    for tile in range(gl.program_id(0), _tiles(c, m, n), gl.num_programs(0)):
        total = gl.zeros(c.block_shape, gl.float32, layout)
        for along in range(0, k, left.shape[2]):
            stage = turn % STAGES
            mbarrier.wait(full.index(stage), turn // STAGES % 2)
            x, y = left.index(stage), right.index(stage).permute((1, 0))
            pending = hopper.warpgroup_mma(x, y, total, is_async=True)
            total = hopper.warpgroup_mma_wait(1, deps=(pending,))
            mbarrier.arrive(empty.index(1 - stage), pred=along > 0)
            turn += 1
        done = hopper.warpgroup_mma_wait(0, deps=(total,))
        mbarrier.arrive(empty.index(1 - turn % STAGES))
        _store(c, tile, m, done, staging)
    tma.store_wait(0)


@gluon.jit
def gluon_hopper(a, b, c, m, n, k):
    """Persistent, with a warp that loads."""
    sizes, ring = (m, n, k), (_ring(a), _ring(b), _barriers(1), _barriers(1))
    gl.warp_specialize(
        [(_multiply_on_hopper, (c, sizes, ring)), (_load, (a, b, c, sizes, ring))], [1], [24]
    )


@gluon.jit
def _multiply_on_blackwell(c, sizes, ring, results):
    m, n, k = sizes
    left, right, full, empty = ring
    sums, ready, drained = results
    turn, lap = 0, 0
    for _ in range(gl.program_id(0), _tiles(c, m, n), gl.num_programs(0)):
        mbarrier.wait(drained.index(lap % STAGES), lap // STAGES % 2 ^ 1)
        for along in range(0, k, left.shape[2]):
            stage = turn % STAGES
            mbarrier.wait(full.index(stage), turn // STAGES % 2)
            x, y = left.index(stage), right.index(stage).permute((1, 0))
            blackwell.tcgen05_mma(x, y, sums.index(lap % STAGES), use_acc=along > 0)
            blackwell.tcgen05_commit(empty.index(stage))
            turn += 1
        blackwell.tcgen05_commit(ready.index(lap % STAGES))
        lap += 1  # noqa: SIM113


@gluon.jit
def _drain(c, sizes, results):
    m, n, _ = sizes
    sums, ready, drained = results
    staging = gl.allocate_shared_memory(gl.float16, c.block_shape, c.layout)
    lap = 0
    for tile in range(gl.program_id(0), _tiles(c, m, n), gl.num_programs(0)):
        mbarrier.wait(ready.index(lap % STAGES), lap // STAGES % 2)
        total = sums.index(lap % STAGES).load()
        mbarrier.arrive(drained.index(lap % STAGES))
        _store(c, tile, m, total, staging)
        lap += 1  # noqa: SIM113
    tma.store_wait(0)


@gluon.jit
def gluon_blackwell(a, b, c, m, n, k, LAYOUT: gl.constexpr):
    """Persistent, with a warp that loads and one that multiplies. `LAYOUT` may be a pair's."""
    pair: gl.constexpr = LAYOUT.two_ctas
    sizes, ring = (m, n, k), (_ring(a), _ring(b), _barriers(1, pair), _barriers(1))
    shape: gl.constexpr = [STAGES, c.block_shape[0], c.block_shape[1]]
    sums = blackwell.allocate_tensor_memory(gl.float32, shape, LAYOUT)
    results = sums, _barriers(1), _barriers(1, pair)
    gl.warp_specialize(
        [
            (_drain, (c, sizes, results)),
            (_load, (a, b, c, sizes, ring)),
            (_multiply_on_blackwell, (c, sizes, ring, results)),
        ],
        [1, 1],
        [24, 24],
    )
