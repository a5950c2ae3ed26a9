"""Solves Laplace's equation by Jacobi iteration, with all steps in one launch.

A CTA holds a square of the grid, a point to a thread. Each step leaves one more ring at the
square's edge out of date, so squares overlap by HALO and meet at a grid barrier every HALO steps.
"""

import numpy as np
from llvmlite import ir

import nvsync
from nvsync import barrier, grid, shared, sreg, tiles

I32, F32 = ir.IntType(32), ir.FloatType()
FLOATS = F32.as_pointer(1)  # address space 1 is global memory
SIDE, HALO = 32, 4


def within(b, coordinates, low, high):
    """Whether low <= c < high for both coordinates."""
    x, y = (b.icmp_unsigned("<", b.sub(c, I32(low)), b.sub(high, I32(low))) for c in coordinates)
    return b.and_(x, y)


def build(arch, side=SIDE, halo=HALO):
    module = ir.Module()
    nvsync.set_target(module, arch)
    parameters = {"planes": FLOATS, "n": I32, "rounds": I32, "state": I32.as_pointer(1)}
    kernel = nvsync.kernel(module, "jacobi", parameters, block=(side, side))
    planes, n, rounds, state = kernel.args
    b = ir.IRBuilder(kernel.append_basic_block())
    nvsync.record_lines(b)

    everyone = grid.create(b, state)
    local = [sreg.tid(b, axis) for axis in "xy"]
    corner = [b.sub(b.mul(sreg.ctaid(b, axis), I32(side - 2 * halo)), I32(halo)) for axis in "xy"]
    x, y = point = [b.add(*pair) for pair in zip(corner, local, strict=True)]
    exists = within(b, point, 0, n)
    inner = b.and_(exists, within(b, point, 1, b.sub(n, I32(1))))  # n - 2 wraps if n is below 2
    moves = b.and_(inner, within(b, local, 1, I32(side - 1)))
    owns = b.and_(moves, within(b, local, halo, I32(side - halo)))
    index, cell = b.select(exists, b.add(b.mul(y, n), x), I32(0)), sreg.thread_index(b)
    neighbours = [b.select(moves, b.add(cell, I32(d)), cell) for d in (-side, side, -1, 1)]
    squares = [shared.array(b, F32, side * side, name=name) for name in ("even", "odd")]

    def in_plane(number):
        return b.gep(planes, [b.add(b.mul(b.and_(number, I32(1)), b.mul(n, n)), index)])

    with tiles.each(b, rounds) as turn:
        value = b.load(in_plane(turn))
        for step in range(halo):
            square = squares[step % 2]
            b.store(value, b.gep(square, [cell]))
            barrier.sync(b)
            up, down, left, right = (b.load(b.gep(square, [at])) for at in neighbours)
            mean = b.fmul(b.fadd(b.fadd(up, down), b.fadd(left, right)), F32(0.25))
            value = b.select(moves, mean, value)
        with b.if_then(owns):
            b.store(value, in_plane(b.add(turn, I32(1))))
        grid.sync(b, everyone)
    b.ret_void()
    return module


def reference(u, steps):
    u = u.copy()
    for _ in range(steps):
        u[1:-1, 1:-1] = ((u[:-2, 1:-1] + u[2:, 1:-1]) + (u[1:-1, :-2] + u[1:-1, 2:])) / 4
    return u


def main():
    gpu = nvsync.local_target()
    binary = nvsync.compile(build(gpu or "sm_90a"))
    run = nvsync.launch if gpu else nvsync.simulate

    across = int(nvsync.load(binary).max_resident_ctas() ** 0.5) if gpu else 2
    n, rounds = across * (SIDE - 2 * HALO) - 3, 250 if gpu else 3
    u = np.random.default_rng(0).random((n, n), np.float32)
    planes = np.stack([u, u])
    run(binary, planes, n, rounds, np.zeros(grid.STATE_BYTES, np.uint8), grid=(across, across))
    np.testing.assert_array_equal(planes[rounds % 2], reference(u, rounds * HALO))
    print(f"jacobi equals NumPy {'on the GPU' if gpu else 'in the simulator (no GPU)'}")


if __name__ == "__main__":
    main()
