"""Bulk and tensor copies with their proxy fences and tensor maps, against NumPy."""

from functools import partial
from math import prod

import numpy as np
import pytest

import nvsync
from ir_tests.ops.sync_kernels import (
    ADDRESSING,
    DIALECTS,
    INTS,
    at,
    build,
    cluster_mbarrier,
    counting,
    equals,
    generic,
    grid_thread,
    is_first,
    next_rank,
    random_words,
    start,
)
from nvsync import TensorMap, barrier, cluster, copy, fence, mbarrier, memory, shared, sreg
from nvsync.ops.operands import I32

THREADS = 64
BYTES = 4 * THREADS
HINTED = pytest.mark.parametrize("hinted", [False, True], ids=["plain", "hinted"])


def policy(b, hinted):
    return memory.createpolicy(b, "evict_last") if hinted else None


def move_words(b, destination, source, words):
    with counting(b, I32(words // THREADS)) as row:
        index = b.add(b.mul(row, I32(THREADS)), sreg.tid(b))
        b.store(b.load(at(b, source, index)), at(b, destination, index))


def receive(b, out, load, words=THREADS, align=128):
    """Lets `load` fill a tile, which then goes to `out`."""
    tile, full = shared.array(b, I32, words, align=align), cluster_mbarrier(b, 1)
    mbarrier.arrive(b, full, expect_tx=4 * words, pred=is_first(b))
    load(tile, mbarrier=full, pred=is_first(b))
    mbarrier.wait(b, full, parity=0)
    move_words(b, out, tile, words)


@DIALECTS
@ADDRESSING
@HINTED
def test_bulk_load(run, dialect, view, hinted):
    b, out, source, size = start(INTS, INTS, I32, block=THREADS, dialect=dialect)

    def load(tile, mbarrier, pred):
        options = {"mbarrier": view(b, mbarrier), "cache_hint": policy(b, hinted), "pred": pred}
        copy.bulk_load(b, view(b, tile), view(b, source), 16, **options)
        copy.bulk_load(b, view(b, at(b, tile, 4)), at(b, source, 8), size, **options)

    receive(b, out, load, 2 * THREADS)
    words, result = random_words(2 * THREADS + 4), np.zeros(2 * THREADS, np.int32)
    run(build(b), result, words, 2 * BYTES - 16)
    np.testing.assert_array_equal(result, np.delete(words, range(4, 8)))


@ADDRESSING
@HINTED
@pytest.mark.parametrize("space", [None, "shared::cta", "shared::cluster"])
def test_bulk_store_frees_its_source_before_it_ends(run, view, hinted, space):
    b, out, source = start(INTS, INTS, block=THREADS)
    tile, first = shared.array(b, I32, 2 * THREADS, align=16), is_first(b)
    for row in range(4):
        half = at(b, tile, row % 2 * THREADS)
        copy.bulk_wait_group(b, 1, read=True, pred=first)
        barrier.sync(b)
        move_words(b, half, at(b, source, row * THREADS), THREADS)
        fence.proxy_async(b, space=space)
        barrier.sync(b)
        addresses = view(b, at(b, out, row * THREADS)), view(b, half)
        copy.bulk_store(b, *addresses, BYTES, cache_hint=policy(b, hinted), pred=first)
        copy.bulk_commit_group(b, pred=first)
    copy.bulk_wait_group(b)
    words, result = random_words(4, THREADS), np.zeros((4, THREADS), np.int32)
    run(build(b), result, words)
    np.testing.assert_array_equal(result, words)


def test_a_bulk_load_sees_global_memory_that_the_kernel_wrote(run):
    b, out, source, scratch = start(INTS, INTS, INTS, block=THREADS)
    move_words(b, scratch, source, THREADS)
    fence.proxy_async(b, space="global")
    barrier.sync(b)
    receive(b, out, partial(copy.bulk_load, b, src=scratch, size=BYTES))
    words, (result, between) = random_words(THREADS), np.zeros((2, THREADS), np.int32)
    run(build(b), result, words, between)
    np.testing.assert_array_equal(result, words)


def from_memory(b, tile, source, tensor_map, **options):
    row = at(b, source, b.mul(sreg.ctaid(b), I32(THREADS)))
    copy.bulk_load(b, tile, row, BYTES, **options)


def from_tensor(b, tile, source, tensor_map, **options):
    copy.tensor_load(b, tile, tensor_map, [0, sreg.ctaid(b)], **options)


def from_shared(b, tile, source, tensor_map, **options):
    own = shared.array(b, I32, THREADS, align=16)
    b.store(b.load(at(b, source, grid_thread(b))), at(b, own, sreg.tid(b)))
    fence.proxy_async(b, space="shared::cta")
    barrier.sync(b)
    copy.bulk_to_peer(b, tile, own, BYTES, **options)


def run_cluster(run, dialect, send):
    """Two clusters of four CTAs, each with a row of the input to `send`, and one to receive."""
    b, out, *sources = start(INTS, INTS, copy.TENSOR_MAP, block=THREADS, cluster=4, dialect=dialect)
    tile, full = shared.array(b, I32, THREADS, align=128), cluster_mbarrier(b, 1)
    mbarrier.arrive(b, full, expect_tx=BYTES, pred=is_first(b))
    send(b, tile, sources, full)
    mbarrier.wait(b, full, parity=0, scope="cluster")
    b.store(b.load(at(b, tile, sreg.tid(b))), at(b, out, grid_thread(b)))
    cluster.sync(b)
    words, result = random_words(8, THREADS), np.zeros((2, 4, THREADS), np.int32)
    run(build(b), result, words, TensorMap(words, box=(1, THREADS)), grid=8)
    return words.reshape(result.shape), result


@DIALECTS
@pytest.mark.parametrize("route", ["rank", "mapa", "generic rank"])
@pytest.mark.parametrize("load", [from_memory, from_tensor, from_shared])
def test_a_copy_into_the_next_cta(run, dialect, route, load):
    def send(b, tile, sources, full):
        rank = next_rank(b)
        if route == "mapa":
            tile, full, rank = cluster.mapa(b, tile, rank), cluster.mapa(b, full, rank), None
        elif route == "generic rank":
            tile, full = generic(b, tile), generic(b, full)
        load(b, tile, *sources, mbarrier=full, rank=rank, pred=is_first(b))

    words, result = run_cluster(run, dialect, send)
    np.testing.assert_array_equal(result, np.roll(words, 1, axis=1))


@DIALECTS
@HINTED
@pytest.mark.parametrize("load", [from_memory, from_tensor])
def test_multicast_reaches_the_ranks_in_its_mask(run, dialect, hinted, load):
    def send(b, tile, sources, full):
        rank = sreg.cluster_ctarank(b)
        for sender, mask in ((0, 0b1011), (2, b.shl(I32(1), rank))):
            options = {"multicast": mask, "cache_hint": policy(b, hinted)}
            sends = b.and_(is_first(b), equals(b, rank, sender))
            load(b, tile, *sources, mbarrier=full, pred=sends, **options)

    words, result = run_cluster(run, dialect, send)
    np.testing.assert_array_equal(result, words[:, [0, 0, 2, 0]])


# The array's shape and the box, outermost first.
TENSORS = [
    ((100,), (64,)),
    ((5, 20), (4, 16)),
    ((3, 5, 12), (2, 4, 8)),
    ((3, 2, 5, 12), (2, 2, 4, 8)),
    ((2, 3, 2, 3, 12), (2, 2, 2, 2, 8)),
]
RANKS = pytest.mark.parametrize(("shape", "box"), TENSORS, ids=["1d", "2d", "3d", "4d", "5d"])


def far_corner(shape):
    return [*(size - 1 for size in shape[:-1]), shape[-1] - 4]


def window(array, corner, box, fill=0):
    padded = np.pad(array, [(size, size) for size in box], constant_values=fill)
    return padded[tuple(slice(n + at, 2 * n + at) for at, n in zip(corner, box, strict=True))]


@DIALECTS
@RANKS
def test_tensor_load_fills_what_overhangs_with_zeros(run, dialect, shape, box):
    parameters = [INTS, copy.TENSOR_MAP, *[I32] * len(shape)]
    b, out, tensor_map, *coords = start(*parameters, block=THREADS, dialect=dialect)
    copy.prefetch_tensor_map(b, tensor_map, pred=is_first(b) if len(shape) % 2 else None)
    hint = policy(b, len(shape) % 2)
    load = partial(copy.tensor_load, b, tensor_map=tensor_map, coords=coords, cache_hint=hint)
    receive(b, out, load, prod(box))
    binary, words = build(b), random_words(*shape)
    for corner in ([0] * len(shape), far_corner(shape), [*[-1] * (len(shape) - 1), -4]):
        result = np.full(box, -1, np.int32)
        run(binary, result, TensorMap(words, box=box), *corner[::-1])
        np.testing.assert_array_equal(result, window(words, corner, box))


@DIALECTS
@RANKS
def test_tensor_store_clips_what_overhangs(run, dialect, shape, box):
    parameters = [copy.TENSOR_MAP, INTS, *[I32] * len(shape)]
    b, tensor_map, source, *coords = start(*parameters, block=THREADS, dialect=dialect)
    tile = shared.array(b, I32, prod(box), align=128)
    move_words(b, tile, source, prod(box))
    fence.proxy_async(b, space="shared::cta")
    barrier.sync(b)
    hint = policy(b, len(shape) % 2)
    copy.tensor_store(b, tensor_map, coords, tile, cache_hint=hint, pred=is_first(b))
    copy.bulk_commit_group(b)
    copy.bulk_wait_group(b)
    binary, words = build(b), random_words(*box)
    for corner in ([0] * len(shape), far_corner(shape)):
        result, expected = np.zeros(shape, np.int32), np.zeros(np.add(shape, box), np.int32)
        run(binary, TensorMap(result, box=box), words, *corner[::-1])
        expected[tuple(map(slice, corner, np.add(corner, box)))] = words
        np.testing.assert_array_equal(result, expected[tuple(map(slice, shape))])


def load_box(run, tensor_map, corner):
    b, out, parameter = start(INTS, copy.TENSOR_MAP, block=THREADS)
    result = np.zeros(tensor_map.box, tensor_map.array.dtype)
    load = partial(copy.tensor_load, b, tensor_map=parameter, coords=corner[::-1])
    receive(b, out, load, result.nbytes // 4, align=1024)
    run(build(b), result, tensor_map)
    return result


@pytest.mark.parametrize("row", [32, 64, 128])
def test_a_swizzle_permutes_the_16_byte_chunks(run, row):
    words = random_words(16, row // 4)
    result = load_box(run, TensorMap(words, box=words.shape, swizzle=f"{row}B"), [0, 0])
    chunks = np.arange(words.nbytes // 16)
    moved = chunks ^ (chunks // 8 % (row // 16))
    np.testing.assert_array_equal(result.reshape(-1, 4)[moved], words.reshape(-1, 4))


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        (np.uint8, {}),
        (np.int16, {"l2_promotion": "64B"}),
        (np.int64, {"l2_promotion": "128B"}),
        (np.float16, {"fill": "nan", "l2_promotion": "256B"}),
        (np.float32, {"fill": "nan"}),
        (np.float64, {"fill": "nan"}),
    ],
)
def test_a_map_of_a_strided_view_of_each_type(run, dtype, options):
    array = (random_words(24, 64) % 100).astype(dtype)[::2, 16:48]
    result = load_box(run, TensorMap(array, box=(8, 32), **options), [8, 16])
    fill = np.nan if "fill" in options else 0
    np.testing.assert_array_equal(result, window(array, [8, 16], (8, 32), fill))


@pytest.mark.gpu  # the simulator's tensor maps have no bytes to copy
@pytest.mark.parametrize("scope", ["cta", "cluster", "gpu", "sys"])
def test_a_tensor_map_that_the_kernel_wrote_to_global_memory(scope):
    b, out, slot, *parameters = start(INTS, INTS, *[copy.TENSOR_MAP] * 2, block=THREADS)
    for row, parameter in enumerate(parameters):
        with b.if_then(is_first(b)):
            words = b.bitcast(parameter, I32.as_pointer())
            for word in range(32):
                b.store(b.load(at(b, words, word)), at(b, slot, word))
            fence.proxy_tensormap_release(b, scope=scope)
            fence.proxy_tensormap_acquire(b, slot, scope=scope)
            copy.prefetch_tensor_map(b, slot)
        load = partial(copy.tensor_load, b, tensor_map=slot, coords=[0])
        receive(b, at(b, out, row * THREADS), load)
    words, result = random_words(2, THREADS), np.zeros((2, THREADS), np.int32)
    maps = [TensorMap(row, box=(THREADS,)) for row in words]
    nvsync.launch(build(b), result, np.zeros(32, np.int32), *maps)
    np.testing.assert_array_equal(result, words)
