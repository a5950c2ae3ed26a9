"""Unfolds a thread into its paths: the operations of each, and what its reads must return.

A wait loop has three paths: it passes at once, it fails once and then passes, or it fails for ever.
More failed laps only add order, so they show no fault that these three do not.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from ir_tests.oracle.programs import (
    Atomic,
    Barrier,
    Comparison,
    Fence,
    If,
    Load,
    Operand,
    Statement,
    Store,
    Trap,
    Until,
)


@dataclass(eq=False)
class Event:
    """One scalar operation. Sets of events are bit masks.

    Attributes:
        earlier: What precedes it in program order.
        needs: The reads and barriers that decide whether it happens, or what it writes.
        value: What it stores or adds: a number, or the read that supplies one.
    """

    index: int
    thread: int
    statement: Statement | None
    order: str
    scope: str = "sys"
    cell: int | None = None
    reads: bool = False
    writes: bool = False
    value: int | Event = 0
    earlier: int = 0
    needs: int = 0

    def __post_init__(self) -> None:
        self.bit = 1 << self.index
        self.releases = self.order in ("release", "acq_rel", "sc")
        self.acquires = self.order in ("acquire", "acq_rel", "sc")
        self.is_fence = isinstance(self.statement, Fence)
        self.is_reduction = isinstance(self.statement, Atomic) and self.statement.register is None


@dataclass(frozen=True)
class Assumption:
    left: int | Event
    relation: str
    right: int | Event
    outcome: bool

    def allows(self, left: int, right: int) -> bool:
        return getattr(operator, self.relation)(left, right) == self.outcome


@dataclass(frozen=True)
class Path:
    """`ending` is exit, trap, spin or barrier. `spinning` is the lap that repeats for ever."""

    steps: tuple[Event | Assumption, ...] = ()
    registers: dict[str, Event] = field(default_factory=dict)
    done: int = 0
    control: int = 0
    ending: str = "exit"
    spinning: int = 0

    def operand(self, operand: Operand) -> int | Event:
        return self.registers.get(operand, 0) if isinstance(operand, str) else operand

    def assuming(self, condition: Comparison, outcome: bool) -> Path:
        left, right = self.operand(condition.left), self.operand(condition.right)
        step = Assumption(left, condition.relation, right, outcome)
        control = self.control | _bit(left) | _bit(right)
        return replace(self, steps=(*self.steps, step), control=control)

    def after(self, events: list[Event], registers: tuple[str | None, ...] = ()) -> Path:
        loaded = {name: event for name, event in zip(registers, events, strict=False) if name}
        done = self.done | sum(event.bit for event in events)
        return Path((*self.steps, *events), self.registers | loaded, done, self.control)


def _bit(value: int | Event) -> int:
    return value.bit if isinstance(value, Event) else 0


class Unfolder:
    """Numbers the events of all paths of all threads in one sequence."""

    def __init__(self, failed_cas_writes: bool) -> None:
        self.events: list[Event] = []
        self._failed_cas_writes = failed_cas_writes

    def initial_write(self, cell: int) -> Event:
        self.events.append(Event(len(self.events), -1, None, "weak", cell=cell, writes=True))
        return self.events[-1]

    def paths(self, thread: int, body: tuple[Statement, ...], start: Path) -> list[Path]:
        paths = [start]
        for statement in body:
            paths = [
                longer
                for path in paths
                for longer in (
                    self._step(thread, statement, path) if path.ending == "exit" else [path]
                )
            ]
        return paths

    def _step(self, thread: int, statement: Statement, path: Path) -> Iterator[Path]:
        def event(order: str, scope: str = "sys", value: int | Event = 0, **rest) -> Event:
            rest |= {"value": value, "earlier": path.done, "needs": path.control | _bit(value)}
            self.events.append(Event(len(self.events), thread, statement, order, scope, **rest))
            return self.events[-1]

        match statement:
            case Load(registers, cell, order, scope):
                # 8.2.4: a vector's elements are separate operations, in no order.
                cells = range(cell, cell + len(registers))
                yield path.after(
                    [event(order, scope, cell=c, reads=True) for c in cells], registers
                )
            case Store(cell, values, order, scope):
                yield path.after(
                    [
                        event(order, scope, path.operand(value), cell=c, writes=True)
                        for c, value in enumerate(values, cell)
                    ]
                )
            case Atomic(register, cell, operation, value, order, scope, expected):
                for swaps in (True, False) if operation == "cas" else (True,):
                    writes = swaps or self._failed_cas_writes
                    atomic = event(
                        order, scope, path.operand(value), cell=cell, reads=True, writes=writes
                    )
                    longer = path.after([atomic], (register,))
                    if operation == "cas":
                        match_ = Assumption(atomic, "eq", path.operand(expected), swaps)
                        longer = replace(longer, steps=(*longer.steps, match_))
                    if not swaps:
                        atomic.value = atomic
                    yield longer
            case Fence(order, scope):
                yield path.after([event(order, scope)])
            case Barrier(_, action, relaxed):
                if action != "wait":
                    path = path.after([event("relaxed" if relaxed else "release")])
                if action != "arrive":
                    wait = event("acquire")
                    path = replace(path.after([wait]), control=path.control | wait.bit)
                yield path
            case Trap():
                yield replace(path, ending="trap")
            case If(condition, body):
                taken = self.paths(thread, body, path.assuming(condition, True))
                rejoins = all(arm.ending == "exit" for arm in taken)
                for arm in (path.assuming(condition, False), *taken):
                    yield replace(arm, control=path.control) if rejoins else arm
            case Until(condition, body):
                for lap in self.paths(thread, body, path):
                    yield lap.assuming(condition, True)
                    failed = lap.assuming(condition, False)
                    yield replace(failed, ending="spin", spinning=lap.done & ~path.done)
                    for second in self.paths(thread, body, failed):
                        yield second.assuming(condition, True)
