"""Each kernel is correct unless `faulty`, and then fails for some launches only."""

from llvmlite import ir

import nvsync
from nvsync import barrier, flags, grid, pipeline, shared, sreg, tiles

I32 = ir.IntType(32)


def build(body, faulty):
    module = ir.Module()
    nvsync.set_target(module, "sm_90a")
    nvsync.record_lines(module)
    parameters = {"rows": I32.as_pointer(1), "state": I32.as_pointer(1), "n": I32}
    function = nvsync.kernel(module, body.__name__, parameters, block=64)
    b = ir.IRBuilder(function.append_basic_block())
    body(b, *function.args, faulty)
    b.ret_void()
    return module


def _at(b, array, row, column):
    return b.gep(array, [b.add(b.mul(row, I32(64)), column)])


def _ring(b, rows, produced, consumed, releases_early):
    ring, lane = shared.array(b, I32, 4 * 64), sreg.laneid(b)
    pipe = pipeline.create(b, 4, producers=32, consumers=32)
    with b.if_else(b.icmp_unsigned("<", sreg.tid(b), I32(32))) as (producers, consumers):
        with producers, tiles.each(b, produced) as step, pipeline.produce(b, pipe) as stage:
            b.store(step, _at(b, ring, stage, lane))
        with consumers, tiles.each(b, consumed) as step:
            stage = pipeline.wait(b, pipe)
            if releases_early:
                pipeline.release(b, pipe)
            b.store(b.load(_at(b, ring, stage, lane)), _at(b, rows, step, lane))
            if not releases_early:
                pipeline.release(b, pipe)


def stage_released_early(b, rows, state, n, faulty):
    _ring(b, rows, n, n, faulty)


def tiles_rounded_apart(b, rows, state, n, faulty):
    def tiles_with(extra):
        return b.udiv(b.add(n, I32(extra)), I32(48))

    _ring(b, rows, tiles_with(47), tiles_with(47 + faulty), False)


def gather_of_at_most_four(b, rows, state, n, faulty):
    t, cta, others = sreg.tid(b), sreg.ctaid(b), b.sub(sreg.nctaid(b), I32(1))
    with b.if_else(b.icmp_unsigned("<", cta, others)) as (contributors, owner):
        with contributors:
            b.store(cta, _at(b, rows, cta, t))
            flags.arrive_inc(b, state, 0)
        with owner:
            capped = b.select(b.icmp_unsigned("<", others, I32(4)), others, I32(4))
            flags.wait_lt(b, state, 0, capped if faulty else others)
            with tiles.each(b, others) as row:
                b.store(b.load(_at(b, rows, row, t)), _at(b, rows, others, t))


def one_grid_barrier_a_round(b, rows, state, n, faulty):
    t, cta, everyone = sreg.tid(b), sreg.ctaid(b), grid.create(b, state)
    following = b.urem(b.add(cta, I32(1)), sreg.nctaid(b))
    with tiles.each(b, n):
        value = b.load(_at(b, rows, following, t))
        grid.sync(b, everyone)
        b.store(b.add(value, cta), _at(b, rows, cta, t))
        if not faulty:
            grid.sync(b, everyone)


def barrier_skipped_by_data(b, rows, state, n, faulty):
    t, tile = sreg.tid(b), shared.array(b, I32, 64)
    b.store(t, b.gep(tile, [t]))
    is_special = b.icmp_signed("==", b.xor(b.load(state), I32(0x55)), I32(0x1234))
    with b.if_then(b.not_(is_special) if faulty else ir.IntType(1)(1)):
        barrier.sync(b)
    b.store(b.load(b.gep(tile, [b.sub(I32(63), t)])), b.gep(rows, [t]))
