"""Divides a vector by its sum in one launch: a grid-wide reduction, then a second pass."""

import numpy as np
from llvmlite import ir

import nvsync
from nvsync import collective, grid, sreg, tiles

I32, F64 = ir.IntType(32), ir.DoubleType()
DOUBLES = F64.as_pointer(1)  # address space 1 is global memory
THREADS = 256


def block_sum(b, array, count, *, start, step):
    """Each thread adds `array[start:count:step]`, and all get the CTA's total."""
    with b.goto_entry_block():
        total = b.alloca(F64)
    b.store(F64(0), total)
    with tiles.each(b, count, start=start, step=step) as i:
        b.store(b.fadd(b.load(total), b.load(b.gep(array, [i]))), total)
    return collective.reduce(b, "add", b.load(total))


def build(arch):
    module = ir.Module()
    nvsync.set_target(module, arch)
    parameters = {"x": DOUBLES, "n": I32, "partial": DOUBLES, "state": I32.as_pointer(1)}
    kernel = nvsync.kernel(module, "share_of_total", parameters, block=THREADS)
    x, n, partial, state = kernel.args
    b = ir.IRBuilder(kernel.append_basic_block())
    nvsync.record_lines(b)

    everyone = grid.create(b, state)
    thread, cta, ctas = sreg.tid(b), sreg.ctaid(b), sreg.nctaid(b)
    mine = {"start": b.add(b.mul(cta, I32(THREADS)), thread), "step": b.mul(ctas, I32(THREADS))}
    own = block_sum(b, x, n, **mine)
    with b.if_then(b.icmp_unsigned("==", thread, I32(0))):
        b.store(own, b.gep(partial, [cta]))
    grid.sync(b, everyone)
    # Every CTA adds the same numbers in the same order, so all get the same bits.
    total = block_sum(b, partial, ctas, start=thread, step=THREADS)
    with tiles.each(b, n, **mine) as i:
        b.store(b.fdiv(b.load(b.gep(x, [i])), total), b.gep(x, [i]))
    b.ret_void()
    return module


def main():
    gpu = nvsync.local_target()
    binary = nvsync.compile(build(gpu or "sm_90a"))
    run = nvsync.launch if gpu else nvsync.simulate

    ctas = nvsync.load(binary).max_resident_ctas() if gpu else 3
    state = np.zeros(grid.STATE_BYTES, np.uint8)  # zeroed once, for all launches
    for n in (10_000_019, 1000) if gpu else (1000,):
        x = np.random.default_rng(n).random(n)
        expected = x / x.sum()
        run(binary, x, n, np.zeros(ctas), state, grid=ctas)
        np.testing.assert_allclose(x, expected, rtol=1e-12)
    print(f"share_of_total equals NumPy {'on the GPU' if gpu else 'in the simulator (no GPU)'}")


if __name__ == "__main__":
    main()
