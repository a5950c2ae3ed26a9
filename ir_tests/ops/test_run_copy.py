"""cp.async, and the loads and stores that stand in for it, against NumPy."""

from itertools import product

import numpy as np
import pytest

from ir_tests.ops.sync_kernels import (
    ADDRESSING,
    DIALECTS,
    HOPPER,
    INTS,
    at,
    build,
    cta_mbarrier,
    random_words,
    start,
)
from nvsync import barrier, copy, mbarrier, memory, shared, sreg
from nvsync.ops.operands import I1, I32

THREADS = 64
WORDS = 4 * THREADS  # 16 bytes for each thread
ARCHS = pytest.mark.parametrize("arch", ["sm_60", "sm_75", "sm_80", HOPPER])


def piece(b, array, row=0):
    return at(b, array, b.mul(sreg.tid(b), I32(4)), row * WORDS)


def write_out(b, out, tile, row):
    """Each thread passes on words that other warps copied."""
    for quarter in range(4):
        index = b.add(sreg.tid(b), I32(row * WORDS + quarter * THREADS))
        b.store(b.load(at(b, tile, index)), at(b, out, index))


@ARCHS
@ADDRESSING
@pytest.mark.parametrize("size", [4, 8, 16])
def test_cp_async_copies_its_bytes_and_zeroes_the_rest(run, arch, view, size):
    b, out, source = start(INTS, INTS, arch=arch, block=THREADS)
    t, threads = sreg.tid(b), np.arange(THREADS)
    ragged = (b.urem(t, I32(size + 1)), threads % (size + 1))
    lengths = [(None, size), (0, 0), (3, 3), (size, size), ragged]
    preds = [(None, True), (b.trunc(b.lshr(t, I32(1)), I1), threads & 2)]
    hints = [{"cache": "ca"}, {"cache_hint": memory.createpolicy(b, "evict_first")}]
    hints += [{"prefetch": length} for length in (64, 128, 256)] + [{"cache": "cg"}] * (size == 16)
    copies = [(length, pred, {}) for length, pred in product(lengths, preds)]
    copies += [(length, preds[0], hint) for length, hint in product(lengths[::4], hints)]
    tile = shared.array(b, I32, len(copies) * WORDS, align=16)

    words = random_words(THREADS, 4)
    expected = np.full((len(copies), THREADS, 16), 255, np.uint8)
    for row, ((src_size, valid), (pred, active), hint) in enumerate(copies):
        for word in range(4):
            b.store(I32(-1), at(b, piece(b, tile, row), word))
        addresses = view(b, piece(b, tile, row)), view(b, piece(b, source))
        copy.cp_async(b, *addresses, size, src_size=src_size, pred=pred, **hint)
        copied = words.view(np.uint8)[:, :size] * (np.arange(size) < np.reshape(valid, (-1, 1)))
        expected[row, :, :size] = np.where(np.reshape(active, (-1, 1)), copied, 255)
    copy.wait_all(b)
    barrier.sync(b)
    for row in range(len(copies)):
        write_out(b, out, tile, row)
    result = np.zeros_like(expected)
    run(build(b), result, words)
    np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("arch", ["sm_75", "sm_80", HOPPER])
@DIALECTS
def test_groups_finish_oldest_first(run, arch, dialect):
    b, out, source = start(INTS, INTS, arch=arch, dialect=dialect, block=THREADS)
    tile = shared.array(b, I32, 3 * WORDS, align=16)
    for row in range(3):
        copy.cp_async(b, piece(b, tile, row), piece(b, source, row), 16)
        copy.commit_group(b)
    for row in range(3):
        copy.wait_group(b, 2 - row)
        barrier.sync(b)
        write_out(b, out, tile, row)
    words, result = random_words(3, WORDS), np.zeros((3, WORDS), np.int32)
    run(build(b), result, words)
    np.testing.assert_array_equal(result, words)


@pytest.mark.parametrize("arch", ["sm_80", HOPPER])
@ADDRESSING
@pytest.mark.parametrize("noinc", [False, True])
def test_an_mbarrier_waits_for_the_copies(run, arch, view, noinc):
    b, out, source = start(INTS, INTS, arch=arch, block=THREADS)
    tile, full = shared.array(b, I32, 2 * WORDS, align=16), view(b, cta_mbarrier(b, THREADS))
    odd = b.trunc(sreg.tid(b), I1)
    for row, preds in enumerate([[None], [odd, b.not_(odd)]]):
        copy.cp_async(b, piece(b, tile, row), piece(b, source, row), 16)
        for pred in preds:
            copy.mbarrier_arrive(b, full, noinc=noinc, pred=pred)
        if not noinc:
            mbarrier.arrive(b, full)
        mbarrier.wait(b, full, parity=row)
        write_out(b, out, tile, row)
    words, result = random_words(2, WORDS), np.zeros((2, WORDS), np.int32)
    run(build(b), result, words)
    np.testing.assert_array_equal(result, words)
