"""Reductions and broadcasts against NumPy, for ragged blocks and undeclared shapes too."""

from math import prod

import numpy as np
import pytest
from llvmlite import ir

import nvsync
from ir_tests.kernels import finish, start_kernel
from nvsync import collective, named, sreg
from nvsync.ops.operands import F64, I32
from nvsync.testing import assert_verified

PAIR = ir.LiteralStructType([I32, I32])


def compose(b, first, then):
    """Of the maps x -> a * x + c: associative, but not commutative."""
    (a, c), (d, e) = ([b.extract_value(pair, i) for i in (0, 1)] for pair in (first, then))
    return b.insert_value(b.insert_value(first, b.mul(a, d), 0), b.add(b.mul(c, d), e), 1)


def composed(pairs):
    a, c = 1, 0
    for d, e in pairs.tolist():
        a, c = a * d % 2**32, (c * d + e) % 2**32
    return a, c


def odd_pairs(*shape):
    return np.random.default_rng(0).integers(0, 2**32, (*shape, 2), np.uint32) | 1


def in_place(element, function, **options):
    """A kernel that replaces each thread's element by what `function` makes of it."""
    b, values = start_kernel(element.as_pointer(1), **options)
    index = b.add(b.mul(sreg.cta_index(b), sreg.thread_count(b)), sreg.thread_index(b))
    b.store(function(b, b.load(b.gep(values, [index]))), b.gep(values, [index]))
    return finish(b)


@pytest.mark.parametrize("block", [(1,), (20,), (33,), (96,), (5, 7, 3), (256,), (1000,)], ids=str)
@pytest.mark.parametrize("declared", [True, False])
def test_reduce_keeps_the_order_of_threads(run, block, declared):
    shape = block if declared else None
    binary = in_place(PAIR, lambda b, pair: collective.reduce(b, compose, pair), block=shape)
    pairs = odd_pairs(2, prod(block))
    expected = [[composed(cta)] * prod(block) for cta in pairs]
    run(binary, pairs, grid=2, block=block)
    np.testing.assert_array_equal(pairs, expected)


@pytest.mark.parametrize("block", [33, 100])
def test_a_ragged_block_is_verified(block):
    binary = in_place(I32, lambda b, value: collective.reduce(b, "add", value))
    assert assert_verified(binary, block=block, strict=True).every_schedule


@pytest.mark.parametrize(
    ("op", "dtype", "reference"),
    [
        ("add", np.float64, np.sum),
        ("max", np.float64, np.max),
        ("min", np.int32, np.min),
        ("min", np.uint32, np.min),
        ("xor", np.int32, np.bitwise_xor.reduce),
    ],
)
def test_named_operators(run, op, dtype, reference):
    def reduce(b, value):
        return collective.reduce(b, op, value, signed=dtype is not np.uint32)

    values = np.random.default_rng(1).integers(-999, 999, 160).astype(dtype)
    expected = reference(values)
    run(in_place(F64 if dtype is np.float64 else I32, reduce, block=160), values)
    np.testing.assert_array_equal(values, expected)


def test_groups_work_apart(run):
    b, values = start_kernel(I32.as_pointer(1), block=160)
    own = b.gep(values, [sreg.tid(b)])
    with b.if_else(b.icmp_unsigned("<", sreg.tid(b), I32(64))) as (left, right):
        with left:
            group = named.Group("left", count=64)
            b.store(collective.broadcast(b, b.load(own), thread=40, group=group), own)
        with right:
            group = named.Group("right", first=64, count=96)
            b.store(collective.reduce(b, "add", b.load(own), group=group), own)
    values, binary = np.arange(160, dtype=np.int32), finish(b)
    run(binary, values)
    np.testing.assert_array_equal(values, [40] * 64 + [sum(range(64, 160))] * 96)
    assert assert_verified(binary, strict=True).every_schedule


@pytest.mark.parametrize("dialect", ["llvm22", "libnvvm"])
@pytest.mark.parametrize("declared", [True, False])
def test_cluster_reduce_and_broadcast(run, declared, dialect):
    def both(b, pair):
        chosen = collective.cluster_broadcast(b, pair, rank=2, thread=39)
        return compose(b, chosen, collective.cluster_reduce(b, compose, pair))

    binary = in_place(PAIR, both, block=40, cluster=3 if declared else None, dialect=dialect)
    pairs = odd_pairs(2, 120)
    expected = [[composed(np.vstack([cluster[-1], cluster]))] * 120 for cluster in pairs]
    run(binary, pairs, grid=6, cluster=3)
    np.testing.assert_array_equal(pairs, expected)


def test_before_sm_90_a_cluster_is_one_cta():
    def both(b, value):
        return b.add(
            collective.cluster_reduce(b, "add", value), collective.cluster_broadcast(b, value)
        )

    values = np.arange(1, 65, dtype=np.int32)
    nvsync.simulate(in_place(I32, both, block=64, arch="sm_75"), values)
    np.testing.assert_array_equal(values, sum(range(65)) + 1)
