"""Specialised warps: two load tiles and two transform them, over a double buffer.

Each buffer has two barriers. The producers arrive at `full` and go on; the consumers wait there.
At `empty` the roles are swapped.
"""

import numpy as np
from llvmlite import ir

import nvsync
from nvsync import barrier, shared, sreg

I32 = ir.IntType(32)
INTS = I32.as_pointer(1)
TILE = 64  # numbers in a tile, and threads in each role
BOTH_ROLES = 2 * TILE
BUFFERS = 2
FULL, EMPTY = 1, 1 + BUFFERS  # the first id of each kind


def for_each_tile(b, tiles, body):
    """Emits `for tile in range(tiles): body(tile)`, for one tile or more."""
    before, loop, after = b.block, b.append_basic_block("tile"), b.append_basic_block("done")
    b.branch(loop)
    b.position_at_end(loop)
    tile = b.phi(I32)
    tile.add_incoming(I32(0), before)
    body(tile)
    following = b.add(tile, I32(1))
    tile.add_incoming(following, b.block)
    b.cbranch(b.icmp_signed("<", following, tiles), loop, after)
    b.position_at_end(after)


def build(arch):
    module = ir.Module()
    nvsync.set_target(module, arch)
    parameters = {"source": INTS, "target": INTS, "tiles": I32}
    kernel = nvsync.kernel(module, "reverse_tiles", parameters, block=BOTH_ROLES)
    source, target, tiles = kernel.args
    b = ir.IRBuilder(kernel.append_basic_block())
    nvsync.record_lines(b)

    buffers = shared.array(b, I32, BUFFERS * TILE, name="buffers")
    slot = b.urem(sreg.tid(b), I32(TILE))

    def element(array, tile, index):
        return b.gep(array, [b.add(b.mul(tile, I32(TILE)), index)])

    def produce(tile):
        buffer = b.urem(tile, I32(BUFFERS))
        value = b.load(element(source, tile, slot))
        with b.if_then(b.icmp_signed(">=", tile, I32(BUFFERS))):
            barrier.sync(b, b.add(I32(EMPTY), buffer), count=BOTH_ROLES)
        b.store(value, element(buffers, buffer, slot))
        barrier.arrive(b, b.add(I32(FULL), buffer), count=BOTH_ROLES)

    def consume(tile):
        buffer = b.urem(tile, I32(BUFFERS))
        barrier.sync(b, b.add(I32(FULL), buffer), count=BOTH_ROLES)
        value = b.load(element(buffers, buffer, b.sub(I32(TILE - 1), slot)))
        # Nobody waits for the last buffers, and an arrival must not be left hanging.
        with b.if_then(b.icmp_signed("<", b.add(tile, I32(BUFFERS)), tiles)):
            barrier.arrive(b, b.add(I32(EMPTY), buffer), count=BOTH_ROLES)
        b.store(value, element(target, tile, slot))

    with b.if_else(b.icmp_unsigned("<", sreg.tid(b), I32(TILE))) as (producers, consumers):
        with producers:
            for_each_tile(b, tiles, produce)
        with consumers:
            for_each_tile(b, tiles, consume)
    b.ret_void()
    return module


def main():
    gpu = nvsync.local_target()
    binary = nvsync.compile(build(gpu or "sm_90a"))
    run = nvsync.launch if gpu else nvsync.simulate

    tiles = 10_000 if gpu else 7
    source = np.arange(tiles * TILE, dtype=np.int32).reshape(tiles, TILE)
    target = np.zeros_like(source)
    run(binary, source, target, tiles)
    np.testing.assert_array_equal(target, source[:, ::-1])
    print(f"reverse_tiles equals NumPy {'on the GPU' if gpu else 'in the simulator (no GPU here)'}")


if __name__ == "__main__":
    main()
