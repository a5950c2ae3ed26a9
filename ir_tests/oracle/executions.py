"""Enumerates a program's executions by the axioms of chapter 8 of the PTX ISA.

An execution is one path of each thread, a write for each read to read from, a Fence-SC order, and
a coherence order for each cell. A relation is a list of each event's predecessors, as a mask.
Every axiom only forbids, and forbids more as relations grow. So a partial choice that breaks one is
dropped at once, and the two orders relate no more than they must.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import combinations, product

from ir_tests.oracle.paths import Assumption, Event, Path, Unfolder
from ir_tests.oracle.programs import Atomic, Barrier, Program

Relation = list[int]
ReadsFrom = dict[Event, Event]


@dataclass(frozen=True)
class Reading:
    """The two points that the ISA's text leaves open.

    Attributes:
        failed_cas_writes: Whether a `cas` that does not match writes the old value back.
        cta_fence_publishes: Whether a fence of CTA scope before a relaxed cluster arrival orders
            memory for the waiters in that CTA.
    """

    failed_cas_writes: bool = False
    cta_fence_publishes: bool = False


def _relate(order: Relation, events: Iterable[Event], first: Event, second: Event) -> bool:
    """Adds a pair to a transitive order, unless that would close a cycle."""
    added = order[first.index] | first.bit
    if added & second.bit:
        return False
    for event in events:
        if event is second or order[event.index] & second.bit:
            order[event.index] |= added
    return True


def _completions(
    order: Relation, events: list[Event], pairs: list[tuple[Event, Event]], allowed=lambda _: True
) -> Iterator[Relation]:
    """Each least extension of a transitive order that relates all of the pairs."""
    if not allowed(order):
        return
    for position, (a, b) in enumerate(pairs):
        if not (order[a.index] & b.bit or order[b.index] & a.bit):
            for first, second in ((a, b), (b, a)):
                larger = order.copy()
                _relate(larger, events, first, second)
                yield from _completions(larger, events, pairs[position + 1 :], allowed)
            return
    yield order


def _acyclic(predecessors: dict[int, int]) -> bool:
    """Takes each event's bit and its predecessors' mask."""
    left = sum(predecessors)
    while left:
        before = left
        for bit, mask in predecessors.items():
            if not mask & left:
                left &= ~bit
        if left == before:
            return False
    return True


def value_of(item: int | Event, reads_from: ReadsFrom, seen: int = 0) -> int | None:
    """What a read returns, or None while that is open."""
    if isinstance(item, int):
        return item
    if item not in reads_from or seen & item.bit:
        return None
    return written_by(reads_from[item], reads_from, seen | item.bit)


def written_by(write: Event, reads_from: ReadsFrom, seen: int = 0) -> int | None:
    value = value_of(write.value, reads_from, seen)
    if value is not None and write.reads and write.statement.operation == "add":
        old = value_of(write, reads_from, seen)
        return None if old is None else (old + value) % 2**32
    return value


def _satisfied(assumptions: list[Assumption], reads_from: ReadsFrom) -> bool:
    for assumption in assumptions:
        left = value_of(assumption.left, reads_from)
        if left is not None:
            right = value_of(assumption.right, reads_from)
            if right is not None and not assumption.allows(left, right):
                return False
    return True


class Model:
    """A program's paths, and which of their events are morally strong."""

    def __init__(self, program: Program, reading: Reading) -> None:
        self.program, self.reading = program, reading
        unfolder = Unfolder(reading.failed_cas_writes)
        self._paths = [
            unfolder.paths(index, thread.body, Path())
            for index, thread in enumerate(program.threads)
        ]
        cells = sorted({event.cell for event in unfolder.events} - {None})
        self.initial = {cell: unfolder.initial_write(cell) for cell in cells}
        self.size = len(unfolder.events)
        self.strong = [0] * self.size
        operations = [
            e for e in unfolder.events if e.thread >= 0 and (e.is_fence or e.cell in cells)
        ]
        for a, b in combinations(operations, 2):
            if (a.is_fence or b.is_fence or a.cell == b.cell) and (
                a.thread == b.thread or (self.includes(a, b) and self.includes(b, a))
            ):
                self.strong[a.index] |= b.bit
                self.strong[b.index] |= a.bit

    def includes(self, event: Event, other: Event) -> bool:
        """Whether an event is strong, with a scope that holds the other's thread."""
        if event.order == "weak":
            return False
        threads, group = self.program.threads, self.program.group
        return group(threads[event.thread], event.scope) == group(
            threads[other.thread], event.scope
        )

    def skeletons(self) -> Iterator[Skeleton]:
        for paths in product(*self._paths):
            yield Skeleton(self, self._stopped_at_barriers(list(paths)))

    def phases(self, paths: list[Path]) -> Iterator[tuple[Event, list[Event], bool]]:
        """Each wait at a barrier, the arrivals of its phase, and whether they are all there."""
        threads, group = self.program.threads, self.program.group
        arrivals, waits, counts = defaultdict(list), [], Counter()
        for thread, path in zip(threads, paths, strict=True):
            for step in path.steps:
                if isinstance(step, Event) and isinstance(step.statement, Barrier):
                    level = step.statement.level
                    counts[step.thread, level, step.acquires] += 1
                    phase = level, group(thread, level), counts[step.thread, level, step.acquires]
                    if step.acquires:
                        waits.append((step, phase))
                    else:
                        arrivals[phase].append(step)
        for wait, phase in waits:
            members = sum(group(thread, phase[0]) == phase[1] for thread in threads)
            yield wait, arrivals[phase], len(arrivals[phase]) == members

    def _stopped_at_barriers(self, paths: list[Path]) -> list[Path]:
        if all(path.ending == "exit" for path in paths):
            return paths
        while wait := next((w for w, _, complete in self.phases(paths) if not complete), None):
            path = paths[wait.thread]
            steps = path.steps[: path.steps.index(wait)]
            paths[wait.thread] = replace(path, steps=steps, ending="barrier", spinning=0)
        return paths


class Skeleton:
    """One path of each thread, ordered by program order and barriers alone."""

    def __init__(self, model: Model, paths: list[Path]) -> None:
        self.model, self.paths = model, paths
        steps = [step for path in paths for step in path.steps]
        self.events = [step for step in steps if isinstance(step, Event)]
        self.assumptions = [step for step in steps if isinstance(step, Assumption)]
        self.fences = [event for event in self.events if event.is_fence]
        self.spinning = sum(path.spinning for path in paths)
        self.accesses: dict[int, list[Event]] = defaultdict(list)
        self.base = [0] * model.size
        for event in self.events:
            self.base[event.index] = event.earlier
            if event.cell is not None:
                self.accesses[event.cell].append(event)
        self._needs = {event.bit: event.needs for event in self.events}
        for wait, arrivals, _ in model.phases(paths):
            for arrival in arrivals:
                self._needs[wait.bit] |= arrival.bit
                for first in self._published_by(arrival, wait):
                    _relate(self.base, self.events, first, wait)

    def _published_by(self, arrival: Event, wait: Event) -> list[Event]:
        """8.9.4, items 2 and 3. A relaxed arrival orders memory only through an earlier fence."""
        if arrival.releases:
            return [arrival]
        return [
            fence
            for fence in self.fences
            if fence.bit & arrival.earlier
            and fence.releases
            and self.model.includes(fence, wait)
            and (fence.scope != "cta" or self.model.reading.cta_fence_publishes)
        ]

    def conflicts(self) -> list[tuple[Event, Event]]:
        """8.7.1: the pairs that race unless reading or a `fence.sc` brings them into order."""
        return [
            (a, b)
            for accesses in self.accesses.values()
            for a, b in combinations(accesses, 2)
            if (a.writes or b.writes)
            and not (self.model.strong[a.index] | self.base[a.index]) & b.bit
            and not self.base[b.index] & a.bit
        ]

    def candidates(self) -> Iterator[Candidate]:
        """Each choice of reads-from and Fence-SC order that is not ruled out before coherence."""
        choices = []
        for cell, accesses in self.accesses.items():
            assumptions = [
                a for a in self.assumptions if isinstance(a.left, int) or a.left.cell == cell
            ]
            reads = [event for event in accesses if event.reads]
            choices.append(list(self._sources(cell, reads, assumptions, {})))
            if not choices[-1]:
                return
        sc = [fence for fence in self.fences if fence.order == "sc"]
        sc_pairs = [(a, b) for a, b in combinations(sc, 2) if self.model.strong[a.index] & b.bit]
        for parts in product(*choices):
            reads_from = {read: write for part in parts for read, write in part.items()}
            if not (_satisfied(self.assumptions, reads_from) and self._grounded(reads_from)):
                continue
            base = self.base.copy()
            # A cycle would put a read before the write that it observes, against 8.10.6.
            if all(_relate(base, self.events, *pair) for pair in self._synchronizes(reads_from)):
                # 8.9.3 and 8.10.2: fences that causality has not ordered take either order.
                for complete in _completions(base, self.events, sc_pairs):
                    yield Candidate(self, reads_from, complete)

    def _sources(
        self, cell: int, reads: list[Event], assumptions: list[Assumption], chosen: ReadsFrom
    ) -> Iterator[ReadsFrom]:
        if len(chosen) == len(reads):
            yield chosen
            return
        read = reads[len(chosen)]
        for write in (self.model.initial[cell], *self.accesses[cell]):
            origin = write
            while origin in chosen:
                origin = chosen[origin]
            if write.writes and origin is not read and not self.base[write.index] & read.bit:
                more = chosen | {read: write}
                if _satisfied(assumptions, more) and Candidate(self, more, self.base).coherent(
                    cell
                ):
                    yield from self._sources(cell, reads, assumptions, more)

    def _grounded(self, reads_from: ReadsFrom) -> bool:
        """8.10.4: no value or branch justifies itself."""
        needs = self._needs.copy()
        for read, write in reads_from.items():
            needs[read.bit] |= write.bit
        return _acyclic(needs)

    def observed(self, read: Event, reads_from: ReadsFrom) -> Iterator[Event]:
        """8.9.2: the writes that precede a read in observation order."""
        while read in reads_from and self.model.strong[read.index] & reads_from[read].bit:
            read = reads_from[read]
            yield read

    def _synchronizes(self, reads_from: ReadsFrom) -> Iterator[tuple[Event, Event]]:
        """8.8 and 8.9.4, item 4: from a release pattern's start to an acquire pattern's end."""
        for read in reads_from:
            if read.order == "weak" or read.is_reduction:
                continue
            related = (*self.accesses[read.cell], *self.fences)
            ends = [e for e in related if e.acquires and (e is read or e.earlier & read.bit)]
            for write in self.observed(read, reads_from) if ends else ():
                for start in related if write.order != "weak" else ():
                    if (
                        start.releases
                        and (start.writes or start.is_fence)
                        and (start is write or write.earlier & start.bit)
                    ):
                        for end in ends:
                            if start is not end and self.model.strong[start.index] & end.bit:
                                yield start, end


@dataclass
class Candidate:
    """An execution, if every cell has a coherence order. `base` is base causality order."""

    skeleton: Skeleton
    reads_from: ReadsFrom
    base: Relation

    def causes(self, event: Event) -> int:
        """8.9.5: the accesses of its cell that precede an access in causality order."""
        mask = 0
        for other in self.skeleton.accesses[event.cell]:
            if self.base[event.index] & other.bit:
                mask |= other.bit
                for write in self.skeleton.observed(other, self.reads_from):
                    mask |= write.bit
        return mask

    def consistent(self) -> bool:
        return all(self.coherent(cell) for cell in self.skeleton.accesses)

    def coherent(self, cell: int) -> bool:
        return next(self.coherence_orders(cell), None) is not None

    def coherence_orders(self, cell: int) -> Iterator[Relation]:
        model, accesses = self.skeleton.model, self.skeleton.accesses[cell]
        writes = [event for event in accesses if event.writes]
        causes = {event: self.causes(event) for event in accesses}
        reads = [(event, self.reads_from[event]) for event in accesses if event in self.reads_from]
        # 8.10.6, item 1.
        if any(causes.get(source, 0) & read.bit for read, source in reads):
            return
        order = [0] * model.size
        for write in writes:
            order[write.index] = model.initial[cell].bit
        # 8.10.1.
        for first, second in product(writes, repeat=2):
            if causes[second] & first.bit and not _relate(order, writes, first, second):
                return
        spinning = self.skeleton.spinning

        def allowed(order: Relation) -> bool:
            communication = {event.bit: order[event.index] for event in accesses}
            for read, source in reads:
                communication[read.bit] |= source.bit
                for newer in writes:
                    if order[newer.index] & source.bit and newer is not read:
                        # 8.10.6, item 2.
                        if causes[read] & newer.bit:
                            return False
                        # A loop sees each write in the end, so it can spin only on the last.
                        if read.bit & spinning and not newer.bit & spinning:
                            return False
                        communication[newer.bit] |= read.bit
            # 8.10.5. An atomic is one event, so a write inside it (8.10.3) is such a cycle too.
            return _acyclic(
                {e.bit: e.earlier | communication[e.bit] & model.strong[e.index] for e in accesses}
            )

        # 8.9.6.
        pairs = [(a, b) for a, b in combinations(writes, 2) if model.strong[a.index] & b.bit]
        yield from _completions(order, writes, pairs, allowed)

    def final_values(self, cell: int) -> set[int]:
        """What the writes that can come last in a cell's coherence order wrote."""
        writes = [event for event in self.skeleton.accesses.get(cell, ()) if event.writes]
        if not writes:
            return {0}
        return {
            written_by(write, self.reads_from)
            for order in self.coherence_orders(cell)
            for write in writes
            if not any(order[other.index] & write.bit for other in writes)
        }

    def register(self, thread: int, name: str) -> int:
        return value_of(self.skeleton.paths[thread].operand(name), self.reads_from)


def executions(program: Program, reading: Reading | None = None) -> Iterator[Candidate]:
    """The consistent executions in which every thread exits, with or without races."""
    for skeleton in Model(program, reading or Reading()).skeletons():
        if all(path.ending == "exit" for path in skeleton.paths):
            yield from filter(Candidate.consistent, skeleton.candidates())


def other_readings(program: Program) -> Iterator[Reading]:
    """The readings, beside the default, that could judge a program differently."""
    statements = list(program.statements())
    if any(isinstance(s, Atomic) and s.operation == "cas" for s in statements):
        yield Reading(failed_cas_writes=True)
    if any(isinstance(s, Barrier) and s.relaxed for s in statements):
        yield Reading(cta_fence_publishes=True)
