"""Random programs to start from. Most follow an idiom, in any of its forms, and are correct."""

from __future__ import annotations

from itertools import count
from random import Random

from ir_tests.oracle.programs import (
    SCOPES,
    Atomic,
    Barrier,
    Comparison,
    Fence,
    If,
    Load,
    Program,
    Statement,
    Store,
    Thread,
    Trap,
    Until,
)

Body = list[Statement]
DATA, FLAGS, VOTES = 0, 4, 8

# Outcomes that sequential consistency forbids. `Wx` stores, and `Rx1` loads what the first store to
# x wrote, or with 0 what was there at the start. `Xx1` is an exchange: it does both.
_CYCLES = (
    "Wx Ry0 | Wy Rx0",
    "Wx Xy0 | Wy Xx0",
    "Xx0 Ry0 | Xy0 Rx0",
    "Wx Ry0 | Wy Rz0 | Wz Rx0",
    "Wx Wy | Ry1 Rx0",
    "Wx Wy | Xy1 Xx0",
    "Rx1 Wy | Ry1 Wx",
    "Wx | Rx1 Wy | Ry1 Rx0",
    "Wx | Rx1 Ry0 | Wy Rx0",
    "Wx | Wy | Rx1 Ry0 | Ry1 Rx0",
    "Wx Wy Ry2 | Wy Wx Rx1",
    "Wx Wy | Ry1 Wx Rx1",
    "Wx | Rx1 Rx0",
    "Wx Rx2 | Wx Rx1",
    "Wx | Wx | Rx1 Rx2 | Rx2 Rx1",
    "Xx0 | Xx0",
)


def random_place(random: Random, spread: str) -> tuple[int, int]:
    cta = random.randrange(4) if spread == "ctas" else random.randrange(2) * (spread == "mixed")
    warp = random.randrange(3) if spread == "warps" else random.randrange(2) * (spread == "mixed")
    return cta, 32 * warp + random.choice((0, 1, 2, 31))


class _Writer:
    def __init__(self, random: Random) -> None:
        self.random = random
        self.cluster = random.choice((1, 1, 2))
        spread = random.choice(("lanes", "warps", "ctas", "ctas", "mixed", "mixed"))
        self.places: list[tuple[int, int]] = []
        while len(self.places) < 4:
            if (place := random_place(random, spread)) not in self.places:
                self.places.append(place)
        self._values = count(10)
        self._registers = count()

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def value(self) -> int:
        """Each store has its own, since equal ones are excused."""
        return next(self._values)

    def register(self) -> str:
        return f"r{next(self._registers)}"

    def scope(self, *threads: int) -> str:
        """One that holds the threads, most often the narrowest."""
        ctas = {self.places[thread][0] for thread in threads}
        least = 0 if len(ctas) == 1 else 1 if len({c // self.cluster for c in ctas}) == 1 else 2
        return SCOPES[least] if self.chance(0.7) else self.random.choice(SCOPES[least:])

    def fence(self, half: str, scope: str) -> Fence:
        return Fence(self.random.choice((half, half, "acq_rel", "sc")), scope)

    def access(self, cell: int, writes: bool, order: str = "weak", scope: str = "sys") -> Statement:
        """A load or a store that covers the cell, at times as one element of a vector."""
        width = self.random.choice((1, 1, 1, 2, 4))
        cell -= cell % width
        if writes:
            return Store(cell, tuple(self.value() for _ in range(width)), order, scope)
        return Load(tuple(self.register() for _ in range(width)), cell, order, scope)

    def signal(self, flag: int, value: int, order: str, scope: str) -> Statement:
        form = self.random.choice(("st", "st", "exch", "add", "red", "cas"))
        if form == "st":
            return Store(flag, (value,), order, scope)
        register = None if form == "red" else self.register()
        return Atomic(register, flag, form.replace("red", "add"), value, order, scope)

    def release(self, flag: int, scope: str) -> tuple[Body, int]:
        """A release pattern in one of its three forms, and the value that it leaves."""
        first, value = self.value(), self.value()
        if self.chance(0.4):
            return [self.signal(flag, value, "release", scope)], value
        if self.chance(0.3):
            start = self.signal(flag, first, "release", scope)
            return [start, Store(flag, (value,), "relaxed", scope)], value
        return [self.fence("release", scope), self.signal(flag, value, "relaxed", scope)], value

    def acquire(self, flag: int, value: int, scope: str, waits: bool, then: Body) -> Body:
        """An acquire pattern in one of its three forms, and what follows once it sees the value."""
        form = self.random.choice(("operation", "operation", "fence", "fence", "second read"))
        order, register = "acquire" if form == "operation" else "relaxed", self.register()
        read: Statement = Load((register,), flag, order, scope)
        if self.chance(0.2) and not waits:
            read = Atomic(register, flag, "add", 0, order, scope)
        elif self.chance(0.1):
            read = Atomic(register, flag, "cas", 1000 + self.value(), order, scope, value)
        if form == "fence":
            then = [self.fence("acquire", scope), *then]
        elif form == "second read":
            then = [Load((self.register(),), flag, "acquire", scope), *then]
        seen = Comparison(register, "eq" if isinstance(read, Atomic) else "ge", value)
        return [Until(seen, (read,)), *then] if waits else [read, If(seen, tuple(then))]

    def barrier(self, *threads: int) -> Body:
        """One that joins the threads, if any does."""
        places = [self.places[thread] for thread in threads]
        if len({(cta, tid // 32) for cta, tid in places}) == 1 and self.chance(0.6):
            return [Barrier("warp")]
        if len({cta for cta, _ in places}) == 1 and self.chance(0.85):
            return [Barrier("cta")]
        if len({cta // self.cluster for cta, _ in places}) > 1:
            return []
        relaxed = self.chance(0.3)
        fences = [self.fence("release", "cluster")] * relaxed
        return [*fences, Barrier("cluster", "arrive", relaxed), Barrier("cluster", "wait")]

    def ends(self, scope: str) -> tuple[Body, Body]:
        """What a hand-over must order: a conflict, or a strong load that traps if it is stale."""
        cell = DATA + self.random.randrange(4)
        if self.chance(0.25):
            register, value = self.register(), self.value()
            stale = If(Comparison(register, "ne", value), (Trap(),))
            read: Statement = Load((register,), cell, "relaxed", scope)
            if self.chance(0.3):
                read = Atomic(register, cell, "add", 1, "relaxed", scope)
            return [Store(cell, (value,), "relaxed", scope)], [read, stale]
        first, second = self.random.choice(((1, 0), (1, 0), (0, 1), (1, 1)))
        return [self.access(cell, bool(first))], [self.access(cell, bool(second))]

    def chain(self) -> list[Body]:
        """Data passes from the first thread to the last, by flags and barriers."""
        size = self.random.choice((2, 2, 2, 3, 3, 4))
        start, end = self.ends(self.scope(0, size - 1))
        bodies: list[Body] = [[] for _ in range(size)]
        waits = self.chance(0.6)
        # Built backwards, because what follows a flag may lie inside the branch on it.
        bodies[-1] = end
        for giver in reversed(range(size - 1)):
            barrier = self.barrier(giver, giver + 1) if waits and self.chance(0.35) else []
            if barrier:
                bodies = [barrier + body for body in bodies]
                continue
            scope = self.scope(giver, giver + 1)
            release, value = self.release(FLAGS + giver, scope)
            bodies[giver] = release + bodies[giver]
            bodies[giver + 1] = self.acquire(FLAGS + giver, value, scope, waits, bodies[giver + 1])
        bodies[0] = start + bodies[0]
        return bodies

    def relay(self) -> list[Body]:
        """A third thread changes the flag between the release and the acquire."""
        scope, register = self.scope(0, 1, 2), self.register()
        start, end = self.ends(scope)
        release, value = self.release(FLAGS, scope)
        middle: Body = [
            Until(Comparison(register, "eq", value), (Load((register,), FLAGS, "relaxed", scope),)),
            self.signal(FLAGS, 500, "relaxed", scope),
        ]
        taker = self.acquire(FLAGS, 500, scope, self.chance(0.6), end)
        return [start + release, middle, taker]

    def counter(self) -> list[Body]:
        """Each thread writes its cell and counts itself. The last, or a waiter, reads them all."""
        size = self.random.choice((2, 2, 3))
        scope = self.scope(*range(size + 1))
        fenced, waiter = self.chance(0.5), self.chance(0.4)
        before = [self.fence("release", scope)] * fenced
        after = [self.fence("acquire", scope)] * fenced
        order = "relaxed" if fenced else "release" if waiter else "acq_rel"
        gather = Load(("a", "b", "c", "d"), DATA)
        count_: Body = [Atomic(None if waiter else "n", FLAGS, "add", 1, order, scope)]
        if not waiter:
            count_.append(If(Comparison("n", "eq", size - 1), (*after, gather)))
        bodies = [[Store(DATA + t, (self.value(),)), *before, *count_] for t in range(size)]
        if waiter:
            bodies.append(self.acquire(FLAGS, size, scope, True, [gather]))
        return bodies

    def lock(self) -> list[Body]:
        """A spin lock, a lock that is tried once, or a ticket lock."""
        form = self.random.choice(("spin", "try", "ticket"))
        size = 3 if form == "try" and self.chance(0.3) else 2
        scope, fenced = self.scope(*range(size)), self.chance(0.5)
        take, give = ("relaxed", "relaxed") if fenced else ("acquire", "release")
        enter = [self.fence("acquire", scope)] * fenced
        leave = [self.fence("release", scope)] * fenced
        bodies: list[Body] = []
        for thread in range(size):
            inside = [*enter, Load(("old",), DATA), Store(DATA, (self.value(),)), *leave]
            if form == "ticket":
                poll = Load(("now",), FLAGS, take, scope)
                draw = Atomic("mine", FLAGS + 1, "add", 1, "relaxed", scope)
                wait = Until(Comparison("now", "eq", "mine"), (poll,))
                bodies.append([draw, wait, *inside, Atomic(None, FLAGS, "add", 1, give, scope)])
                continue
            attempt = Atomic("held", FLAGS, "cas", self.value(), take, scope)
            free = Comparison("held", "eq", 0)
            inside.append(
                Store(FLAGS, (0,), give, scope)
                if thread == 0 and self.chance(0.5)
                else Atomic("was", FLAGS, "exch", 0, give, scope)
            )
            spins = form == "spin"
            bodies.append(
                [Until(free, (attempt,)), *inside] if spins else [attempt, If(free, tuple(inside))]
            )
        return bodies

    def cycle(self) -> list[Body]:
        """A litmus test with fences. It traps if every thread sees its part of the outcome."""
        threads = [part.split() for part in self.random.choice(_CYCLES).split("|")]
        scope = self.scope(*range(len(threads)))
        values = {name: [0] + [self.value() for _ in range(4)] for name in "xyz"}
        stores = {name: iter(row[1:]) for name, row in values.items()}
        voters = sum(any(len(word) == 3 for word in words) for words in threads)
        vote: tuple[Statement, ...] = (Trap(),)
        if voters > 1:
            last = If(Comparison("votes", "eq", voters - 1), vote)
            vote = (Atomic("votes", VOTES, "add", 1, "relaxed", "gpu"), last)
        bodies = []
        for words in threads:
            body: Body = []
            outcome = vote
            for kind, name, *source in words:
                cell, register = FLAGS + "xyz".index(name), self.register()
                body += [Fence("sc", scope)] * bool(body)
                if kind == "W":
                    body.append(Store(cell, (next(stores[name]),), "relaxed", scope))
                    continue
                body.append(
                    Load((register,), cell, "relaxed", scope)
                    if kind == "R"
                    else Atomic(register, cell, "exch", next(stores[name]), "relaxed", scope)
                )
                outcome = (If(Comparison(register, "eq", values[name][int(*source)]), outcome),)
            bodies.append(body + list(outcome) * (outcome is not vote))
        return bodies

    def fence_order(self) -> list[Body]:
        """Only the order of two `fence.sc`, which a load gives away, protects the data."""
        scope = self.scope(0, 1)
        start, end = self.ends(scope)
        fence, unseen = Fence("sc", scope), Comparison("other", "eq", 0)

        def announce(thread: int) -> Body:
            mine = Store(FLAGS + thread, (self.value(),), "relaxed", scope)
            return [mine, fence, Load(("other",), FLAGS + 1 - thread, "relaxed", scope)]

        if self.chance(0.5):
            return [[*announce(t), If(unseen, (self.access(DATA, True),))] for t in range(2)]
        tell = If(unseen, (Store(FLAGS + 2, (self.value(),), "relaxed", scope),))
        told = Load(("told",), FLAGS + 2, "relaxed", scope)
        return [
            [*start, *announce(0)[1:], tell],
            [*announce(1)[:2], told, If(Comparison("told", "ne", 0), tuple(end))],
        ]

    def observation(self) -> list[Body]:
        """Seeing a strong store orders it before later accesses of its own cell, and no other."""
        scope, cell = self.scope(0, 1, 2), DATA + self.random.randrange(4)
        seen, read = Comparison("seen", "ne", 0), Load(("seen",), cell, "relaxed", scope)
        first = [self.access(cell, True, "relaxed", scope)]
        use = [self.access(cell, self.chance(0.5))]
        if self.chance(0.6):
            return [first, [Until(seen, (read,)), *use]]
        release, value = self.release(FLAGS, scope)
        taker = self.acquire(FLAGS, value, scope, False, use)
        return [first, [read, If(seen, tuple(release))], taker]

    def exchange(self) -> list[Body]:
        """Each thread writes its cell, reads its neighbour's and writes again, between barriers."""
        size = self.random.choice((2, 3, 4))
        barrier, again = self.barrier(*range(size)), self.chance(0.5)
        return [
            [Store(DATA + t, (self.value(),)), *barrier, Load(("next",), DATA + (t + 1) % size)]
            + [*barrier, Store(DATA + t, (self.value(),))] * again
            for t in range(size)
        ]

    def jumble(self) -> list[Body]:
        """Statements that follow no idiom, mostly strong so that not all of them race."""
        size = self.random.choice((2, 2, 3))
        bodies: list[Body] = [[] for _ in range(size)]
        for body in bodies:
            for _ in range(self.random.randint(1, 5 - size)):
                cell, scope = FLAGS + self.random.randrange(2), self.scope(*range(size))
                kind = self.random.choice(
                    ("signal", "signal", "vector", "branch", "branch", "fence")
                )
                if kind == "signal":
                    order = self.random.choice(("relaxed", "release"))
                    body.append(self.signal(cell, self.value(), order, scope))
                elif kind == "vector":
                    body.append(self.access(cell, self.chance(0.5), "relaxed", scope))
                elif kind == "fence":
                    body.append(Fence(self.random.choice(("sc", "acq_rel")), scope))
                else:
                    register = self.register()
                    order = self.random.choice(("relaxed", "acquire"))
                    then = Trap() if self.chance(0.15) else self.access(DATA, self.chance(0.7))
                    condition = Comparison(register, self.random.choice(("eq", "ne")), 0)
                    body += [Load((register,), cell, order, scope), If(condition, (then,))]
        return bodies


_WEIGHTS = {
    _Writer.chain: 32,
    _Writer.relay: 7,
    _Writer.counter: 10,
    _Writer.lock: 8,
    _Writer.cycle: 14,
    _Writer.fence_order: 6,
    _Writer.observation: 6,
    _Writer.exchange: 7,
    _Writer.jumble: 10,
}


def random_program(random: Random) -> tuple[str, Program]:
    """The idiom's name, and a program that follows it."""
    writer = _Writer(random)
    (idiom,) = random.choices(list(_WEIGHTS), list(_WEIGHTS.values()))
    threads = zip(writer.places, idiom(writer), strict=False)
    return idiom.__name__, Program(
        tuple(Thread(*place, tuple(body)) for place, body in threads),
        cluster=writer.cluster,
        shared=frozenset(group for group in range(3) if writer.chance(0.4)),
        merged=writer.chance(0.7),
    )
