"""The protocols take any pointer that a host has: typed or opaque, global or generic."""

import numpy as np
import pytest
from llvmlite import ir

from ir_tests.kernels import finish, start_kernel
from nvsync import collective, flags, grid, pipeline, semaphore, shared, sreg, tiles, watchdog
from nvsync.ops.operands import F64, I32


@pytest.mark.parametrize(
    "typ", [ir.PointerType(), ir.PointerType(addrspace=1), F64.as_pointer()], ids=str
)
def test_all_protocols_in_one_kernel(run, typ):
    b, state, words, out = start_kernel(typ, typ, I32.as_pointer(1), block=32)
    watchdog.enable(b.module)
    with tiles.persistent(b, 3, words):
        flags.arrive_range_inc(b, words, 1, 2)
    flags.wait_lt(b, words, 1, 3)
    with semaphore.take_turn(b, words, 3, sreg.ctaid(b), 2):
        flags.arrive_inc(b, words, 2)
    grid.sync(b, grid.create(b, state))

    tile = shared.array(b, I32, 4, align=16)
    pipe = pipeline.create(b, 1, producers=32, consumers=32, feed="bulk")
    first = b.icmp_unsigned("==", sreg.tid(b), I32(0))
    with pipeline.produce(b, pipe):
        pipeline.bulk_load(b, pipe, tile, collective.broadcast(b, out), 16, pred=first)
    with pipeline.consume(b, pipe):
        thread = b.add(b.mul(sreg.ctaid(b), I32(32)), sreg.tid(b))
        b.store(b.load(tile), b.gep(out, [b.add(thread, I32(4))]))

    flag_words, result = np.zeros(4, np.int32), np.array([7] + [0] * 67, np.int32)
    run(finish(b), np.zeros(grid.STATE_BYTES, np.uint8), flag_words, result, grid=2)
    assert [*flag_words] == [0, 3, 5, 0] and (result[4:] == 7).all()
