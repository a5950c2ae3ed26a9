"""The kernels whose compile is timed. Each has a twin in bench/compile_kernels.cu.

`step` goes into the code as a constant, so that no two compiles are of the same kernel.
"""

from contextlib import contextmanager

from llvmlite import ir

import nvsync
from ir_tests.toolchain.bare import ARCH, TRIPLE

I32, F32 = ir.IntType(32), ir.FloatType()
WORDS, FLOATS = I32.as_pointer(1), F32.as_pointer(1)
STAGES, TILE = 4, 128


def start(module, name, parameters, block):
    if module is None:
        module = ir.Module()
        nvsync.set_target(module, ARCH)
        module.triple = TRIPLE
    kernel = nvsync.kernel(module, name, parameters, block=block)
    return ir.IRBuilder(kernel.append_basic_block()), *kernel.args


@contextmanager
def loop(b, first, stop, stride):
    before, test, body, after = b.block, *(b.append_basic_block() for _ in range(3))
    b.branch(test)
    b.position_at_end(test)
    index = b.phi(I32)
    index.add_incoming(first, before)
    b.cbranch(b.icmp_signed("<", index, stop), body, after)
    b.position_at_end(body)
    yield index
    index.add_incoming(b.add(index, stride, flags=["nsw"]), b.block)
    b.branch(test)
    b.position_at_end(after)


def reduction(step, module=None, name="reduction"):
    """out[CTA] is `step` plus the sum of the CTA's share of x[:n]."""
    sreg, warp = nvsync.sreg, nvsync.warp
    b, x, out, n = start(module, name, {"x": FLOATS, "out": FLOATS, "n": I32}, 256)
    partial, total = nvsync.shared.array(b, F32, 8), b.alloca(F32)
    b.store(F32(0), total)
    t, cta = sreg.tid(b), sreg.ctaid(b)
    with loop(b, b.add(b.mul(cta, I32(256)), t), n, b.mul(sreg.nctaid(b), I32(256))) as i:
        b.store(b.fadd(b.load(total), b.load(b.gep(x, [i]))), total)
    of_warp = warp.reduce(b, "add", b.load(total))
    with b.if_then(b.icmp_unsigned("==", b.and_(t, I32(31)), I32(0))):
        b.store(of_warp, b.gep(partial, [b.lshr(t, I32(5))]))
    nvsync.barrier.sync(b)
    of_cta = warp.reduce(b, "add", b.load(b.gep(partial, [b.and_(t, I32(7))])), lanes=8)
    with b.if_then(b.icmp_unsigned("==", t, I32(0))):
        b.store(b.fadd(of_cta, F32(step)), b.gep(out, [cta]))
    b.ret_void()
    return b.module


def pipeline(step):
    """Half of the CTA feeds n tiles of x through a ring to the other half, which adds `step`."""
    pipeline = nvsync.pipeline
    b, x, out, n = start(None, "pipeline", {"x": FLOATS, "out": FLOATS, "n": I32}, 2 * TILE)
    ring = nvsync.shared.array(b, F32, STAGES * TILE)
    pipe = pipeline.create(b, STAGES, producers=TILE, consumers=TILE)
    t = nvsync.sreg.tid(b)
    lane = b.and_(t, I32(TILE - 1))

    def element(base, tile):
        return b.gep(base, [b.add(b.mul(tile, I32(TILE)), lane)])

    with b.if_else(b.icmp_unsigned("<", t, I32(TILE))) as (producer, consumer):
        with producer, loop(b, I32(0), n, I32(1)) as tile, pipeline.produce(b, pipe) as stage:
            b.store(b.load(element(x, tile)), element(ring, stage))
        with consumer, loop(b, I32(0), n, I32(1)) as tile, pipeline.consume(b, pipe) as stage:
            b.store(b.fadd(b.load(element(ring, stage)), F32(step)), element(out, tile))
    b.ret_void()
    return b.module


def grid_barrier(step):
    """n times, each element of x becomes the one in the next CTA, plus `step`."""
    sreg = nvsync.sreg
    b, x, state, n = start(None, "grid_barrier", {"x": FLOATS, "state": WORDS, "n": I32}, 256)
    grid = nvsync.grid.create(b, state)
    size = b.mul(sreg.nctaid(b), I32(256))
    own = b.add(b.mul(sreg.ctaid(b), I32(256)), sreg.tid(b))
    beyond = b.add(own, I32(256))
    other = b.select(b.icmp_unsigned("<", beyond, size), beyond, sreg.tid(b))
    with loop(b, I32(0), n, I32(1)) as turn:
        source = b.mul(b.and_(turn, I32(1)), size)
        value = b.fadd(b.load(b.gep(x, [b.add(source, other)])), F32(step))
        b.store(value, b.gep(x, [b.add(b.sub(size, source), own)]))
        nvsync.grid.sync(b, grid)
    b.ret_void()
    return b.module


def matmul(step, tile=16, align=16):
    """out = x @ x + `step`, for an n by n matrix in square tiles."""
    sreg, side = nvsync.sreg, I32(tile)
    b, x, out, n = start(None, "matmul", {"x": FLOATS, "out": FLOATS, "n": I32}, (tile, tile))
    left, right = (nvsync.shared.array(b, F32, tile * tile, align=align) for _ in range(2))
    total = b.alloca(F32)
    b.store(F32(step), total)
    tx, ty = sreg.tid(b, "x"), sreg.tid(b, "y")
    row = b.add(b.mul(sreg.ctaid(b, "y"), side), ty)
    column = b.add(b.mul(sreg.ctaid(b, "x"), side), tx)

    def at(base, i, j, width):
        return b.gep(base, [b.add(b.mul(i, width, flags=["nsw"]), j, flags=["nsw"])])

    with loop(b, I32(0), n, side) as first:
        b.store(b.load(at(x, row, b.add(first, tx), n)), at(left, ty, tx, side))
        b.store(b.load(at(x, b.add(first, ty), column, n)), at(right, ty, tx, side))
        nvsync.barrier.sync(b)
        with loop(b, I32(0), side, I32(1)) as k:
            factors = b.load(at(left, ty, k, side)), b.load(at(right, k, tx, side))
            product = b.fmul(*factors, flags=["contract"])
            b.store(b.fadd(b.load(total), product, flags=["contract"]), total)
        nvsync.barrier.sync(b)
    b.store(b.load(total), at(out, row, column, n))
    b.ret_void()
    return b.module


KERNELS = {kernel.__name__: kernel for kernel in (reduction, pipeline, grid_barrier, matmul)}
