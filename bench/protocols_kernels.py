"""Our side of `bench.protocols`: the same kernels as in protocols_peers.cu."""

from llvmlite import ir

import nvsync
from nvsync import barrier, grid, mbarrier, shared, sreg, tiles

I32, I64 = ir.IntType(32), ir.IntType(64)
INTS = I32.as_pointer(1)


def _module(arch):
    module = ir.Module()
    nvsync.set_target(module, arch)
    nvsync.watchdog.enable(module, None)
    return module


def _start(module, name, *parameters, **bounds):
    function = nvsync.kernel(module, name, parameters, **bounds)
    return ir.IRBuilder(function.append_basic_block()), *function.args


def shipped(b, state):
    everyone = grid.create(b, state)
    return lambda: grid.sync(b, everyone)


def grid_barriers(arch, prepare=shipped, cluster=None):
    """`prepare(b, state)` emits a barrier's set-up, and returns the function that emits one."""
    module = _module(arch)
    bounds = {"max_threads": 1024, "min_ctas_per_sm": 2, "cluster": cluster}
    b, state, _, rounds = _start(module, "grid_empty", INTS, INTS, I32, **bounds)
    sync = prepare(b, state)
    with tiles.each(b, rounds):
        sync()
    b.ret_void()

    b, state, data, rounds = _start(module, "grid_exchange", INTS, INTS, I32, **bounds)
    sync, value = prepare(b, state), b.alloca(I32)
    b.store(I32(0), value)
    threads = b.mul(sreg.nctaid(b), sreg.ntid(b))
    me = b.add(b.mul(sreg.ctaid(b), sreg.ntid(b)), sreg.tid(b))
    other = b.urem(b.add(me, sreg.ntid(b)), threads)
    with tiles.each(b, rounds) as turn:
        half = b.mul(b.and_(turn, I32(1)), threads)
        b.store(b.add(b.load(value), I32(1)), b.gep(data, [b.add(half, me)]))
        sync()
        b.store(b.load(b.gep(data, [b.add(half, other)])), value)
    b.store(b.load(value), b.gep(data, [b.add(b.mul(threads, I32(2)), me)]))
    b.ret_void()
    return module


def mbarriers(arch, ordered=True):
    module = _module(arch)
    release, acquire = ("release", "acquire") if ordered else ("relaxed", "relaxed")

    def create(b, count):
        bar = shared.array(b, I64)
        mbarrier.init(b, bar, count, pred=b.icmp_unsigned("==", sreg.tid(b), I32(0)))
        return bar

    b, rounds = _start(module, "mbarrier_all", I32)
    bar = create(b, sreg.ntid(b))
    barrier.sync(b)
    with tiles.each(b, rounds) as turn:
        mbarrier.arrive(b, bar, sem=release, token=False)
        mbarrier.wait(b, bar, parity=b.and_(turn, I32(1)), sem=acquire)
    b.ret_void()

    b, rounds = _start(module, "mbarrier_ping_pong", I32)
    ping, pong = create(b, 32), create(b, 32)
    barrier.sync(b)
    with b.if_else(b.icmp_unsigned("<", sreg.tid(b), I32(32))) as (first, second):
        with first, tiles.each(b, rounds) as turn:
            mbarrier.arrive(b, ping, sem=release, token=False)
            mbarrier.wait(b, pong, parity=b.and_(turn, I32(1)), sem=acquire)
        with second, tiles.each(b, rounds) as turn:
            mbarrier.wait(b, ping, parity=b.and_(turn, I32(1)), sem=acquire)
            mbarrier.arrive(b, pong, sem=release, token=False)
    b.ret_void()
    return module
