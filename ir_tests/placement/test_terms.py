"""Terms, and the two provers, against plain arithmetic on random expressions."""

import itertools
import random

import numpy as np
import pytest

from ir_tests.placement.language import Lockstep
from nvsync.placement import arithmetic, threads
from nvsync.placement.algebra import Algebra
from nvsync.placement.enumeration import Enumerator, OverlapQuestion
from nvsync.placement.footprints import Footprint
from nvsync.placement.inequalities import is_paired_off, widest_conflict
from nvsync.placement.memories import ANY_SHARED
from nvsync.placement.steps import IN_CTA
from nvsync.placement.terms import BY_WARP, TID, compute

BLOCK = 64
COMPARISONS = ("slt", "sge", "eq", "ne", "ult")
NUMBERS = (0, 1, 2, 3, 4, 7, 31, 32, 64, 96, -1, -32, 0x7FFFFFFF, -0x80000000, 0x1E3779B9)


def expression(rng, depth, numbers=NUMBERS):
    if not depth or rng.random() < 0.15:
        return rng.choice(["t", "t", "n", rng.choice(numbers)])
    a, b, c = (expression(rng, depth - 1, numbers) for _ in range(3))
    op = rng.choice(["add", "add", "sub", "mul", "and", "or", "xor", "shift", "divide", "select"])
    if op == "shift":
        return rng.choice(["shl", "lshr", "ashr"]), a, rng.choice([1, 2, 5, ("and", b, 7)])
    if op == "divide":
        divisor = rng.choice([2, 3, 32, ("add", ("and", b, 7), 1)])
        return rng.choice(["urem", "srem", "sdiv"]), a, divisor
    if op == "select":
        return op, (rng.choice(COMPARISONS), a, b), c, rng.choice([a, 0])
    return op, a, rng.choice([b, rng.choice(numbers)])


def term(algebra, e, n):
    if not isinstance(e, tuple):
        return {"t": algebra.tid(0), "n": n}.get(e) or algebra.constant(e)
    operands = [term(algebra, each, n) for each in e[1:]]
    if e[0] == "select":
        return algebra.select(*operands)
    if e[0] in COMPARISONS:
        return arithmetic.compare(algebra, e[0], 32, *operands)
    return arithmetic.binary(algebra, e[0], (), 32, *operands)


def values(e, n):
    return Lockstep([], np.zeros(BLOCK, np.int32), n, 0).value(e).astype(np.int64)


@pytest.mark.parametrize("seed", range(4))
def test_a_term_has_the_values_the_range_and_the_spread_of_its_expression(seed):
    rng, compared = random.Random(seed), 0
    for _ in range(100):
        algebra, e = Algebra(threads.of_block((BLOCK, 1, 1))), expression(rng, 3)
        n = algebra.symbol("turn", -(2**31), 2**31 - 1)
        found = term(algebra, e, n)
        for number in rng.sample(NUMBERS, 3):
            expected = values(e, number)
            assert found.lo <= expected.min() <= expected.max() <= found.hi, e
            groups = {0: 1, BY_WARP: 2}.get(found.spread, BLOCK)
            assert not np.ptp(expected.reshape(groups, -1), axis=1).any(), e
            fixed = algebra.replace(found, n, algebra.constant(number))
            if not fixed.symbols & ~TID:
                assert (compute(fixed, {}) == expected).all(), (e, number)
                compared += 1
    assert compared > 250


@pytest.mark.parametrize("seed", range(4))
def test_no_prover_rules_out_a_conflict_that_happens(seed):
    rng, small, proofs = random.Random(seed), NUMBERS[:10], 0
    pairs = list(itertools.product(range(BLOCK), repeat=2))
    reaches = np.array([(a != b) + (a // 32 != b // 32) for a, b in pairs]).reshape(BLOCK, BLOCK)
    for _ in range(60):
        algebra = Algebra(threads.of_block((BLOCK, 1, 1)))
        n = algebra.symbol("turn", 0, rng.choice([8, 5000]))
        sides = [
            (expression(rng, 2, small), (rng.choice(COMPARISONS), "t", expression(rng, 1, small)))
            for _ in range(2)
        ]
        a, b = (
            Footprint(ANY_SHARED, algebra.affine(term(algebra, i, n), 4), 4, term(algebra, test, n))
            for i, test in sides
        )
        truth = 0
        for number in (*range(9), *(each for each in (31, 32, 33, 64, 127) if each <= n.hi)):
            (x, runs_x), (y, runs_y) = ([values(e, number) for e in side] for side in sides)
            meet = (x[:, None] == y) & (runs_x[:, None] & runs_y).astype(bool)
            truth = max(truth, (meet * reaches).max())
        claims = (
            OverlapQuestion(Enumerator(algebra), a, b).overlap().reach,
            widest_conflict(algebra, a, b, IN_CTA),
            0 if is_paired_off(algebra, a, b) else IN_CTA,
        )
        assert min(claims) >= truth, (sides, claims)
        proofs += min(claims) < IN_CTA
    assert proofs > 15
