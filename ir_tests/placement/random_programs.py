"""Random programs, and the trial of their placed barriers against the lockstep reference."""

import random
from typing import NamedTuple

import numpy as np

import nvsync
from ir_tests.placement.counting import COUNTER, compiled, counting, stripped
from ir_tests.placement.language import SIZE, Lockstep, cleared, loop, optimised, to_ir

BLOCKS = (32, 48, 64, 64, 96, 128, 128)


class Generator:
    """With `is_wild`, a branch that splits the threads may hold anything, conflicts too."""

    def __init__(self, seed, is_wild=False):
        self.random, self.is_wild = random.Random(seed), is_wild
        self.block = self.random.choice(BLOCKS)
        self.bodies = []
        self.program = cleared() + self.statements(0, [])

    def pick(self, *options):
        return self.random.choice(options)

    def uniform(self, counters):
        name = self.pick(*counters, *counters, "n", "m", self.random.randrange(40))
        return self.pick(name, name, ("add", name, 1), ("mul", name, 3), ("ashr", name, 1))

    def lane(self, counters):
        """Below 128, and another in each thread."""
        u = self.uniform(counters)
        return self.pick(
            *["t"] * 4,
            ("sub", self.block - 1, "t"),
            ("xor", "t", self.pick(1, 8, 31, 32, 64)),
            ("xor", "t", ("and", u, self.pick(7, 127))),
            ("and", ("add", "t", u), 127),
            ("and", ("add", ("mul", "t", self.pick(3, 5, 33)), self.pick(0, 1)), 127),
            ("urem", ("add", "t", self.pick(1, 32)), self.pick(self.block, "threads")),
            ("or", ("and", "t", -32), ("and", ("add", "t", 1), 31)),
        )

    def distinct(self, counters):
        lane, u = self.lane(counters), self.uniform(counters)
        buffer = self.pick(1, 2, ("and", u, 1), ("urem", u, 3), ("srem", u, 2), "p", "q")
        return self.pick(
            lane,
            lane,
            ("add", lane, ("mul", buffer, 128)),
            ("or", ("shl", buffer, 7), lane),
            ("add", ("mul", lane, 4), self.pick(0, 1, ("and", u, 3))),
            ("add", lane, self.pick(1, 64, ("and", u, 255))),
        )

    def any_index(self, counters):
        shared = (
            ("and", "x", self.pick(31, SIZE - 1)),
            ("and", self.uniform(counters), 255),
            ("lshr", "t", self.pick(1, 5)),
            ("select", ("slt", "t", 3), 0, ("sub", "t", 3)),
        )
        return self.pick(*shared) if self.random.random() < 0.3 else self.distinct(counters)

    def array(self, counters):
        return self.pick(
            "a", "a", "a", "b", "b", ("pick", self.pick("p", ("and", self.uniform(counters), 1)))
        )

    def access(self, counters):
        array, kind = self.array(counters), self.random.random()
        if kind < 0.12:
            return [
                (
                    "atomic",
                    self.pick("add", "add", "max", "xor"),
                    array,
                    self.any_index(counters),
                    "x",
                )
            ]
        if kind < 0.55:
            statement, mixing = ("store", array, self.distinct(counters), ("add", "x", "t")), []
        else:
            statement = ("load", "y", array, self.any_index(counters))
            mixing = [("set", "x", ("add", ("mul", "x", 31), "y"))]
        return [("asm", statement) if self.random.random() < 0.15 else statement, *mixing]

    def split(self, counters):
        return self.pick(
            ("slt", "t", self.pick(1, 16, 32, 64, self.uniform(counters))),
            ("eq", ("and", "t", self.pick(1, 31)), 0),
            ("eq", ("lshr", "t", 5), self.pick(0, 1, ("and", self.uniform(counters), 1))),
            ("ult", ("sub", "t", 8), 40),
            ("and", "x", 1),
        )

    def loop(self, depth, counters):
        free = [name for name in "ijk" if name not in counters]
        name = free[0]
        body = self.statements(depth + 1, [*counters, name])
        turning = self.pick(
            [],
            [("set", "p", ("xor", "p", 1))],
            [("set", "p", ("sub", 1, "p"))],
            [("set", "y", "p"), ("set", "p", "q"), ("set", "q", "y")],
        )
        heads = [
            (0, ("slt", self.pick(1, 2, 3, 4)), ("add", 1)),
            (0, ("slt", "n"), ("add", 1)),
            (0, ("ne", "n"), ("add", 1)),
            ("m", ("sgt", 0), ("sub", 2)),
            (self.pick(8, "m"), ("sgt", 0), self.pick(("ashr", 1), ("sdiv", 2))),
            (1, ("slt", self.pick(8, "m")), self.pick(("shl", 1), ("mul", 3))),
        ]
        if self.is_wild:
            heads.append((("and", "t", 3), ("slt", 3), ("add", 1)))
        start = self.pick([], [("set", "p", 0), ("set", "q", 1)])
        return start + loop(name, *self.pick(*heads), *body, *turning)

    def statement(self, depth, counters):
        kind = self.random.random() * (1 if depth < 3 else 0.62)
        if kind < 0.5:
            return self.access(counters)
        if kind < 0.62:
            if self.is_wild:
                arms = (self.statements(depth + 2, counters) for _ in "ab")
                return [("if", self.split(counters), next(arms), self.pick([], next(arms)))]
            return [("if", self.split(counters), self.access(counters), [])]
        if kind < 0.78:
            return self.loop(depth, counters)
        if kind < 0.88:
            test = self.pick(
                ("and", self.uniform(counters), 1), ("slt", self.uniform(counters), 3), "y"
            )
            read = [("load", "y", "a", 7), ("set", "y", ("and", "y", 2))] * (test == "y")
            arms = self.statements(depth + 1, counters), self.statements(depth + 1, counters)
            return [*read, ("if", test, arms[0], self.pick([], arms[1]))]
        if kind < 0.92 and not counters:
            array, own = self.pick("a", "b"), ("add", "x", "y")
            update = ("load", "y", array, "i"), ("store", array, "i", own)
            return loop(
                "i", "t", ("slt", self.pick(200, ("mul", "m", 30))), ("add", "threads"), *update
            )
        usable = [body for used, body in self.bodies if used == counters]
        if not usable or self.random.random() < 0.5:
            usable = [self.statements(depth + 1, counters)]
            self.bodies.append((counters, usable[0]))
        return [("call", self.pick(*usable))]

    def statements(self, depth, counters):
        count = self.random.randint(1, 3) if depth else self.random.randint(3, 8)
        return [each for _ in range(count) for each in self.statement(depth, counters)]


class Outcome(NamedTuple):
    verdict: str  # such as placed, warned or refused
    executed: float = 0  # by one thread, warp barriers too
    fewest: int = 0
    by_hand: int = 0


def trial(seed, is_wild=False):
    """Raises if the barriers that were placed without a warning leave a race or a wrong result.

    The seeds take turns at unoptimised and optimised IR, at a known block, and at pruning.
    """
    generator = Generator(seed, is_wild)
    block, rng = generator.block, np.random.default_rng(seed)
    text, verdict = to_ir(generator.program), "placed"
    options = {"block": None if seed % 4 == 3 else block}
    try:
        placed = nvsync.place_barriers(text, **options)
        if seed % 2 == 0 and not placed.warnings:
            # LLVM may reorder the accesses of a racy program, so it optimises a sound one.
            text, prunes = optimised(placed.text), seed % 4 == 2
            again = nvsync.place_barriers(
                text if prunes else stripped(text), prune=prunes, **options
            )
            # It can also merge two loads of one uniform value at the end of a thread's branch.
            verdict, placed = ("placed before -O3", placed) if again.warnings else (verdict, again)
    except nvsync.PlacementError:
        assert is_wild
        return Outcome("refused")
    if placed.warnings:
        return Outcome("warned")
    binary, counter = compiled(placed.text, lines=True), counting(placed.text)
    varied = ["random:-1000..1000", np.zeros(block, np.int32), range(8), range(8)]
    report = nvsync.check(binary, args=varied, grid=1, block=block, search=True, budget=4)
    assert report.verdict == "verified", f"seed {seed}\n{report}"
    for run, (n, m) in ((binary, map(int, rng.integers(0, 6, 2))), (counter, (3, 6))):
        data = rng.integers(-1000, 1000, block, dtype=np.int32)
        expected = Lockstep(generator.program, data, n, m)
        out = np.zeros(COUNTER + 2, np.int32)
        report = nvsync.check(binary, args=[data, out, n, m], block=block)
        assert report.verdict == "verified", f"seed {seed}, n={n}, m={m}\n{report}"
        nvsync.simulate(run, data, out, n, m, block=block)
        np.testing.assert_array_equal(out[:block], expected.result, f"seed {seed}")
    return Outcome(verdict, out[COUNTER] / block, expected.fewest, expected.by_hand)
