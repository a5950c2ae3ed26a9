"""Four classic kernels. Each is built with its author's barriers, or with `by_hand` off, with none.

All take an input, an output and a size. `case` gives small arguments and NumPy's answer.
"""

from contextlib import contextmanager

import numpy as np
from llvmlite import ir

import nvsync
from nvsync import barrier, shared, sreg, tiles

I32, F32 = ir.IntType(32), ir.FloatType()
THREADS, TILE, STEPS = 256, 16, 16


def _start(name, element, by_hand, block=THREADS):
    module = ir.Module()
    pointer = element.as_pointer(1)
    kernel = nvsync.kernel(module, name, [pointer, pointer, I32], block=block)
    b = ir.IRBuilder(kernel.append_basic_block())
    return b, kernel.args, (lambda: barrier.sync(b)) if by_hand else (lambda: None)


def _finish(b):
    b.ret_void()
    return b.module


def _at(b, base, *terms):
    index = terms[0]
    for term in terms[1:]:
        index = b.add(index, term)
    return b.gep(base, [index])


@contextmanager
def _while_between(b, first, following, low, high):
    """`for (x = first; low <= x <= high; x = following(x))`, which runs at least once."""
    before, body, after = b.block, b.append_basic_block(), b.append_basic_block()
    b.branch(body)
    b.position_at_end(body)
    x = b.phi(I32)
    yield x
    x.add_incoming(first, before)
    x.add_incoming(later := following(x), b.block)
    goes_on = b.icmp_signed(">=", later, I32(low)) if low else b.icmp_signed("<=", later, I32(high))
    b.cbranch(goes_on, body, after)
    b.position_at_end(after)


def matmul(by_hand):
    """Squares an n by n matrix."""
    b, (a, out, n), sync = _start("matmul", F32, by_hand, (TILE, TILE))
    left, right = (shared.array(b, F32, TILE * TILE, align=16, name=name) for name in "lr")
    x, y, total = sreg.tid(b), sreg.tid(b, "y"), b.alloca(F32)
    column, row = (b.add(b.mul(sreg.ctaid(b, c), I32(TILE)), t) for c, t in (("x", x), ("y", y)))
    own_row = b.mul(y, I32(TILE))
    b.store(F32(0), total)
    with tiles.each(b, n, step=TILE) as start:
        b.store(b.load(_at(b, a, b.mul(row, n), start, x)), _at(b, left, own_row, x))
        b.store(b.load(_at(b, a, b.mul(b.add(start, y), n), column)), _at(b, right, own_row, x))
        sync()
        with tiles.each(b, TILE) as k:
            factors = (
                b.load(_at(b, left, own_row, k)),
                b.load(_at(b, right, b.mul(k, I32(TILE)), x)),
            )
            b.store(
                b.fadd(b.load(total), b.fmul(*factors, flags=["contract"]), flags=["contract"]),
                total,
            )
        sync()
    b.store(b.load(total), _at(b, out, b.mul(row, n), column))
    return _finish(b)


def scan(by_hand):
    """The prefix sums of each block's slice, in two buffers that take turns."""
    b, (data, out, _), sync = _start("scan", I32, by_hand)
    buffers, t = shared.array(b, I32, 2 * THREADS), sreg.tid(b)
    first = b.mul(sreg.ctaid(b), I32(THREADS))
    b.store(b.load(_at(b, data, first, t)), _at(b, buffers, t))
    sync()
    with tiles.each(b, THREADS.bit_length() - 1) as level:
        distance, source = b.shl(I32(1), level), b.mul(b.and_(level, I32(1)), I32(THREADS))
        has_left = b.icmp_signed(">=", t, distance)
        other = b.load(_at(b, buffers, source, b.select(has_left, b.sub(t, distance), t)))
        total = b.add(b.load(_at(b, buffers, source, t)), b.select(has_left, other, I32(0)))
        b.store(total, _at(b, buffers, b.sub(I32(THREADS), source), t))
        sync()
    b.store(b.load(_at(b, buffers, t)), _at(b, out, first, t))
    return _finish(b)


def stencil(by_hand):
    """n steps of a five-point average on each block's square, which wraps round."""
    b, (data, out, n), sync = _start("stencil", F32, by_hand, (TILE, TILE))
    square, x, y = shared.array(b, F32, TILE * TILE), sreg.tid(b), sreg.tid(b, "y")

    def cell(dx, dy):
        column, row = (b.and_(b.add(t, I32(d)), I32(TILE - 1)) for t, d in ((x, dx), (y, dy)))
        return _at(b, square, b.mul(row, I32(TILE)), column)

    own = b.add(b.mul(sreg.ctaid(b), I32(TILE * TILE)), b.add(b.mul(y, I32(TILE)), x))
    b.store(b.load(_at(b, data, own)), cell(0, 0))
    sync()
    with tiles.each(b, n):
        total = b.load(cell(0, 0))
        for step in ((1, 0), (-1, 0), (0, 1), (0, -1)):
            total = b.fadd(total, b.load(cell(*step)))
        sync()
        b.store(b.fmul(total, F32(0.2)), cell(0, 0))
        sync()
    b.store(b.load(cell(0, 0)), _at(b, out, own))
    return _finish(b)


def bitonic(by_hand):
    """Sorts each block's slice."""
    b, (data, out, _), sync = _start("bitonic", I32, by_hand)
    keys, t = shared.array(b, I32, THREADS), sreg.tid(b)
    first = b.mul(sreg.ctaid(b), I32(THREADS))
    b.store(b.load(_at(b, data, first, t)), _at(b, keys, t))
    sync()
    with (
        _while_between(b, I32(2), lambda k: b.shl(k, I32(1)), 0, THREADS) as k,
        _while_between(b, b.lshr(k, I32(1)), lambda j: b.lshr(j, I32(1)), 1, 0) as j,
    ):
        partner = b.xor(t, j)
        with b.if_then(b.icmp_signed(">", partner, t)):
            low, high = b.load(_at(b, keys, t)), b.load(_at(b, keys, partner))
            rises = b.icmp_signed("==", b.and_(t, k), I32(0))
            with b.if_then(b.icmp_signed("==", b.icmp_signed(">", low, high), rises)):
                b.store(high, _at(b, keys, t))
                b.store(low, _at(b, keys, partner))
        sync()
    b.store(b.load(_at(b, keys, t)), _at(b, out, first, t))
    return _finish(b)


TWINS = {build.__name__: build for build in (matmul, scan, stencil, bitonic)}


def case(name, blocks):
    """The input, the size, the grid and the answer. A matmul has `blocks` along each side."""
    rng = np.random.default_rng(blocks)
    if name == "matmul":
        a = rng.integers(-3, 4, (blocks * TILE,) * 2).astype(np.float32)
        return a, len(a), (blocks, blocks), a @ a
    if name == "stencil":
        data = result = rng.random((blocks, TILE, TILE), np.float32)
        for _ in range(STEPS):
            result = 0.2 * (result + sum(np.roll(result, d, a) for d in (1, -1) for a in (1, 2)))
        return data, STEPS, blocks, result
    data = rng.integers(-1000, 1000, (blocks, THREADS), np.int32)
    return data, 0, blocks, data.cumsum(1) if name == "scan" else np.sort(data)
