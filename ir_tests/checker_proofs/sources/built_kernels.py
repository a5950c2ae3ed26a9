"""Correct kernels on nvsync's own protocols. Each takes three pointers to int32."""

from contextlib import contextmanager

from llvmlite import ir

import nvsync
from nvsync import collective, copy, flags, grid, pipeline, semaphore, shared, sreg

I32 = ir.IntType(32)
TILES = 5


def build(body, **bounds):
    module = ir.Module()
    nvsync.set_target(module, "sm_90a")
    nvsync.record_lines(module)
    parameters = dict.fromkeys(("values", "out", "work"), I32.as_pointer(1))
    function = nvsync.kernel(module, body.__name__, parameters, **bounds)
    b = ir.IRBuilder(function.append_basic_block())
    body(b, *function.args)
    b.ret_void()
    return nvsync.compile(module, "sm_90a", assemble=False, lines=True).ptx


def _at(b, pointer, row, column):
    return b.gep(pointer, [b.add(b.mul(row, I32(64)), column)])


def _add_to(b, pointer, value):
    b.store(b.add(b.load(pointer), value), pointer)


@contextmanager
def _tiles(b):
    before, loop = b.block, b.append_basic_block()
    b.branch(loop)
    b.position_at_end(loop)
    tile = b.phi(I32)
    tile.add_incoming(I32(0), before)
    yield tile
    following, after = b.add(tile, I32(1)), b.append_basic_block()
    tile.add_incoming(following, b.block)
    b.cbranch(b.icmp_unsigned("<", following, I32(TILES)), loop, after)
    b.position_at_end(after)


def flag_gather(b, values, out, work):
    """CTA 0 sums the rows of three CTAs, reversed."""
    t, cta = sreg.tid(b), sreg.ctaid(b)
    b.store(b.load(_at(b, values, cta, t)), _at(b, work, b.add(cta, I32(1)), t))
    flags.arrive_inc(b, work, 0)
    with b.if_then(b.icmp_unsigned("==", cta, I32(0))):
        flags.wait_eq_reset(b, work, 0, 3)
        for row in range(1, 4):
            _add_to(b, b.gep(out, [t]), b.load(_at(b, work, I32(row), b.sub(I32(63), t))))


def ordered_sum(b, values, out, work):
    t, cta = sreg.tid(b), sreg.ctaid(b)
    with semaphore.take_turn(b, work, 0, cta, 3):
        _add_to(b, b.gep(out, [t]), b.load(_at(b, values, cta, t)))


def grid_swap(b, values, out, work):
    """Two CTAs swap their rows, and then reverse them in place."""
    t, cta, barrier = sreg.tid(b), sreg.ctaid(b), grid.create(b, work)
    b.store(b.load(_at(b, values, cta, t)), _at(b, out, cta, t))
    grid.sync(b, barrier)
    value = b.load(_at(b, out, b.xor(cta, I32(1)), t))
    grid.sync(b, barrier)
    b.store(value, _at(b, out, cta, b.sub(I32(63), t)))


def cluster_total(b, values, out, work):
    t, cta = sreg.tid(b), sreg.ctaid(b)
    total = collective.cluster_reduce(b, "add", b.load(_at(b, values, cta, t)))
    b.store(total, _at(b, out, cta, t))


def _ring(b, values, out, feed, **ranks):
    """Threads 64 and up of CTA 0 feed two stages. In each CTA, 64 threads sum them reversed."""
    t, cta = sreg.tid(b), sreg.ctaid(b)
    stages, producers = shared.array(b, I32, 128, align=16), 1 if feed == "bulk" else 32
    pipe = pipeline.create(b, 2, producers=producers, consumers=64, feed=feed, **ranks)
    with b.if_then(b.icmp_unsigned("<", t, I32(64))), _tiles(b), pipeline.consume(b, pipe) as stage:
        _add_to(b, _at(b, out, cta, t), b.load(_at(b, stages, stage, b.sub(I32(63), t))))
    lane = b.sub(t, I32(64))
    feeds = b.and_(b.icmp_unsigned("<", lane, I32(producers)), b.icmp_unsigned("==", cta, I32(0)))
    with b.if_then(feeds):
        with _tiles(b) as tile, pipeline.produce(b, pipe) as stage:
            for column in [lane] if feed == "bulk" else [lane, b.add(lane, I32(32))]:
                to, source = _at(b, stages, stage, column), _at(b, values, tile, column)
                if feed == "bulk":
                    pipeline.bulk_load(b, pipe, to, source, 256)
                elif feed == "cp_async":
                    copy.cp_async(b, to, source, 4)
                else:
                    b.store(b.load(source), to)
        if ranks:
            pipeline.tail(b, pipe)


def thread_ring(b, values, out, work):
    _ring(b, values, out, "threads")


def cp_async_ring(b, values, out, work):
    _ring(b, values, out, "cp_async")


def bulk_ring(b, values, out, work):
    _ring(b, values, out, "bulk")


def multicast_ring(b, values, out, work):
    _ring(b, values, out, "bulk", producer_ranks=[0], consumer_ranks=[0, 1])
