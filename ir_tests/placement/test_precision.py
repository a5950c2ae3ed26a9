"""Which barriers small programs get. Each result is also held to the checker and the reference."""

import numpy as np
import pytest

import nvsync
from ir_tests.placement.counting import COUNTER, compiled, counting
from ir_tests.placement.language import Lockstep, cleared, loop, to_ir

BLOCK = 128
MIRROR = ("sub", BLOCK - 1, "t")
SYNC = ("sync",)


def put(index, array="a"):
    return ("store", array, index, ("add", "x", "t"))


def get(index, array="a"):
    return ("call", [("load", "y", array, index), ("set", "x", ("add", ("mul", "x", 3), "y"))])


def half(which, index="t"):
    return ("add", ("mul", which, BLOCK), index)


def when(test, *body):
    return ("if", test, list(body), [])


def times(count, *body, name="k"):
    return loop(name, 0, ("slt", count), ("add", 1), *body)


def executed(program, block, known=True):
    """The barriers that a thread runs with n = 5 and m = 64: of the CTA, and of its warp."""
    placed = nvsync.place_barriers(
        to_ir([*cleared(), SYNC, *program]), block=block if known else None
    )
    assert not placed.warnings
    data = np.arange(block, dtype=np.int32) ** 2 % 1009
    out = np.zeros(COUNTER + 2, np.int32)
    report = nvsync.check(compiled(placed.text), args=[data, out, 5, 64], block=block)
    assert report.verdict == "verified", report
    nvsync.simulate(counting(placed.text), data, out, 5, 64, block=block)
    np.testing.assert_array_equal(out[:block], Lockstep([*cleared(), *program], data, 5, 64).result)
    return out[COUNTER + 1] / block - 1, (out[COUNTER] - out[COUNTER + 1]) / block


TREE = when(("slt", "t", "k"), get(("add", "t", "k")), put("t"))
PARTNER = ("xor", "t", "k")
EXCHANGE = when(("sgt", PARTNER, "t"), get("t"), get(PARTNER), put("t"), put(PARTNER))
FLIP = ("set", "p", ("xor", "p", 1))
SWAP = [("set", "y", "p"), ("set", "p", "q"), ("set", "q", "y")]
BIN = ("and", "x", 15)
CASES = {
    "write then read": ([put("t"), get(MIRROR)], (1, 0)),
    "read then write": ([get(MIRROR), put("t")], (1, 0)),
    "two writes": ([put("t"), put(MIRROR)], (1, 0)),
    "two reads": ([get("t"), get(MIRROR)], (0, 0)),
    "two variables": ([put("t"), get(MIRROR, "b")], (0, 0)),
    "two ranges": ([put("t"), get(half(1, MIRROR))], (0, 0)),
    "ranges that touch": ([put("t"), get(("add", MIRROR, BLOCK - 1)), get(BLOCK - 1)], (1, 0)),
    "even and odd": ([put(("mul", "t", 2)), get(("or", ("shl", ("and", "x", 63), 1), 1))], (0, 0)),
    "own element": ([put("t"), get("t"), put("t")], (0, 0)),
    "own element, shifted": ([put(("add", "t", "m")), get(("add", "m", "t"))], (0, 0)),
    "own element, rotated": ([put(r := ("and", ("add", "t", "n"), 127)), get(r)], (0, 0)),
    "own run": (
        times(4, put(("add", ("mul", "t", 4), "k"))) + times(4, get(("add", ("mul", "t", 4), "k"))),
        (0, 0),
    ),
    "own stride": (
        loop("k", "t", ("slt", ("mul", "n", 99)), ("add", "threads"), get("k"), put("k")),
        (0, 0),
    ),
    "one thread": ([when(("eq", "t", 0), put(5)), when(("eq", "t", 0), get(5))], (0, 0)),
    "broadcast": ([when(("eq", "t", 0), put(5)), get(5)], (1, 0)),
    "gather": ([put("t"), get(("and", "x", 127))], (1, 0)),
    "one barrier for two": ([put("t"), put("t", "b"), get(MIRROR), get(MIRROR, "b")], (1, 0)),
    "one for overlapping pairs": (
        [put("t"), put("t", "b"), get(("xor", "t", 1)), get(MIRROR, "b")],
        (1, 0),
    ),
    "one that is there": ([put("t"), SYNC, get(MIRROR)], (1, 0)),
    "one that may be skipped": ([put("t"), when(("slt", "n", 3), SYNC), get(MIRROR)], (1, 0)),
    "inside a warp": ([put("t"), get(("xor", "t", 1))], (0, 1)),
    "in one warp's branch": ([when(("slt", "t", 32), put("t"), get(("xor", "t", 31)))], (0, 0.25)),
    "same atomics": ([("atomic", "add", "a", BIN, 1), ("atomic", "add", "a", 3, "t")], (0, 0)),
    "other atomics": (
        [("atomic", "add", "a", BIN, 1), ("atomic", "max", "a", 3, "t"), get(3)],
        (2, 0),
    ),
    "histogram": ([put("t"), *times("n", ("atomic", "add", "a", BIN, 1)), get("t")], (2, 0)),
    "asm": (
        [("asm", put("t")), ("asm", ("load", "x", "a", MIRROR)), ("asm", put(half(1)))],
        (1, 0),
    ),
    "out of the loop": ([put("t"), *times("n", get("k")), put("t")], (2, 0)),
    "carried": (times("n", put("t"), get(MIRROR)), (10, 0)),
    "carried two turns": (
        times("n", when(("and", "k", 1), get(MIRROR)), put(half(("and", "k", 1)))),
        (5, 0),
    ),
    "a fresh buffer each turn": (times(4, put(half("k")), get(half("k", MIRROR))), (4, 0)),
    "double buffer by parity": (
        times("n", put(half(p := ("and", "k", 1))), get(half(p, MIRROR))),
        (5, 0),
    ),
    "triple buffer": (times("n", put(half(p := ("urem", "k", 3))), get(half(p, MIRROR))), (5, 0)),
    "double buffer by flag": (times("n", put(half("p")), get(half("p", MIRROR)), FLIP), (5, 0)),
    "swapped arrays": (
        [("set", "q", 1), *times("n", get(MIRROR, ("pick", "p")), put("t", ("pick", "q")), *SWAP)],
        (5, 0),
    ),
    "round the loop": (
        times("n", get(MIRROR), put("t", "b"), put(half(1)), get(MIRROR, "b"), put("t")),
        (10, 0),
    ),
    "tree": (loop("k", 64, ("sgt", 0), ("ashr", 1), TREE), (7, 0)),
    "tree of any size": (loop("k", "m", ("sgt", 0), ("sdiv", 2), TREE), (7, 0)),
    "tree of the block": (loop("k", ("lshr", "threads", 1), ("sgt", 0), ("lshr", 1), TREE), (7, 0)),
    "exchanges": (loop("k", 64, ("sgt", 0), ("ashr", 1), EXCHANGE), (7, 0)),
    "exchanges of any size": (loop("k", "m", ("sgt", 0), ("ashr", 1), EXCHANGE), (7, 0)),
    "a rare writer": ([when(("eq", "n", 0), put("t")), get(MIRROR)], (0, 0)),
    "a rare reader": ([put("t"), when(("eq", "n", 0), get(MIRROR))], (0, 0)),
    "many readers": ([put("t"), *(when(("sgt", "n", k), get(k + 40)) for k in range(3))], (1, 0)),
    "a uniform value in memory": (
        [("load", "p", "b", 9), when("p", put("t"), get(MIRROR))],
        (1, 0),
    ),
    "a branch that all take": ([when(("slt", "t", 1024), put("t"), get(MIRROR))], (1, 0)),
    "one function, two calls": ([call := ("call", [put("t"), get(MIRROR)]), call], (3, 0)),
}


@pytest.mark.parametrize("name", CASES)
def test_barriers_executed(name):
    program, expected = CASES[name]
    assert executed(program, BLOCK) == expected


@pytest.mark.parametrize(
    "name",
    [
        *("own element", "own element, shifted", "own stride", "one thread", "inside a warp"),
        *("tree of any size", "tree of the block", "exchanges of any size", "histogram"),
    ],
)
def test_the_block_need_not_be_known(name):
    program, expected = CASES[name]
    assert executed(program, BLOCK, known=False) == expected


def test_one_warp_needs_no_cta_barrier():
    assert executed([put("t"), get(("sub", 31, "t"))], 32) == (0, 1)


def test_a_warp_barrier_suits_a_last_warp_that_is_not_whole():
    assert executed([put("t"), get(("xor", "t", 1))], 40) == (0, 1)


def test_ranges_that_only_a_small_block_keeps_apart():
    text = to_ir([put("t"), get(half(1))])
    assert [len(nvsync.place_barriers(text, block=b).added) for b in (128, 129, None)] == [0, 1, 1]


def test_rows_of_a_block_are_told_apart():
    x, y = ("t", "x"), ("t", "y")
    own = ("add", ("mul", y, "threads"), x)
    for block in ((16, 16), None):
        assert not nvsync.place_barriers(to_ir([put(own), get(own)]), block=block).added
    row = to_ir([put(("add", ("mul", y, 32), x)), get(("add", ("mul", y, 32), 5))])
    assert [each.scope for each in nvsync.place_barriers(row, block=(32, 8)).added] == ["warp"]
    assert [each.scope for each in nvsync.place_barriers(row, block=(24, 8)).added] == ["cta"]
    by_column = to_ir([("set", "x", y), put(x), get(x)])
    assert nvsync.place_barriers(by_column).added


CERTAIN = {
    "in a branch": [when(("slt", "t", 64), put("t"), get(("sub", 63, "t")))],
    "in part of a warp": [when(("slt", "t", 16), put("t"), get(("xor", "t", 1)))],
    "in two arms": [("if", ("slt", "t", 64), [put("t")], [get(("sub", "t", 64))])],
    "in a callee": [when(("and", "t", 1), ("call", [put("t"), get(("xor", "t", 64))]))],
    "over turns": [when(("slt", "t", 64), *times(2, put(("add", "t", "k"))))],
    "under a uniform branch too": [when("n", when(("slt", "t", 64), put("t"), get(0)))],
}
POSSIBLE = {
    "up to a parameter": [when(("slt", "t", "n"), put("t"), get(("xor", "t", 1)))],
    "by data": [when(("slt", "t", 64), put("t"), get(("and", "x", 127)))],
    "in a loop that some leave early": times(("and", "x", 3), put("t"), get(MIRROR)),
    "under a value that a branch chose": [
        when(("and", "x", 1), ("set", "p", 1)),
        when("p", put("t"), get(MIRROR)),
    ],
    "under the count of such a loop": [
        *times(("and", "x", 3)),
        when(("eq", "k", 2), put("t"), get(MIRROR)),
    ],
}


@pytest.mark.parametrize("name", CERTAIN)
@pytest.mark.parametrize("block", [BLOCK, None])
def test_a_certain_conflict_that_no_barrier_can_mend_is_an_error(name, block):
    text = to_ir(CERTAIN[name])
    with pytest.raises(nvsync.PlacementError) as caught:
        nvsync.place_barriers(text, block=block)
    lines = text.split("\n")
    for place in (caught.value.other, caught.value.location):
        assert (
            " = load i32, ptr addrspace(3)" in lines[place.line - 1]
            or "store" in lines[place.line - 1]
        )
        assert f"<text>:{place.line}" in caught.value.message
    binary, args = compiled(text, opt_level=0), [np.ones(BLOCK, np.int32)] * 2
    assert nvsync.check(binary, args=[*args, 1, 1], block=BLOCK).verdict == "failed"


@pytest.mark.parametrize("name", POSSIBLE)
def test_a_possible_one_is_a_warning_and_gets_no_barrier(name):
    placed = nvsync.place_barriers(to_ir(POSSIBLE[name]), block=BLOCK)
    assert not placed.added
    assert placed.warnings
    assert all("may conflict" in each.message for each in placed.warnings)
