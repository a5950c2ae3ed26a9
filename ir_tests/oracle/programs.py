"""Tiny programs: a few threads, each with a place in the launch and its own statements.

Memory is a row of 32-bit cells that start at zero. A register is a string, and starts at zero too.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

Operand = int | str
SCOPES = ("cta", "cluster", "gpu", "sys")


@dataclass(frozen=True)
class Load:
    """Several registers make it a vector, which starts at `cell`."""

    registers: tuple[str, ...]
    cell: int
    order: str = "weak"
    scope: str = "sys"


@dataclass(frozen=True)
class Store:
    cell: int
    values: tuple[Operand, ...]
    order: str = "weak"
    scope: str = "sys"


@dataclass(frozen=True)
class Atomic:
    """An `atom` (add, exch or cas), or a `red` if it has no register."""

    register: str | None
    cell: int
    operation: str
    value: Operand
    order: str = "relaxed"
    scope: str = "sys"
    expected: Operand = 0


@dataclass(frozen=True)
class Fence:
    order: str
    scope: str = "sys"


@dataclass(frozen=True)
class Barrier:
    """All threads of a program run the same barriers in the same order, outside any branch.

    A warp's or a CTA's is a `sync`. A cluster's is an `arrive`, which may be relaxed, and a `wait`.
    """

    level: str
    action: str = "sync"
    relaxed: bool = False


@dataclass(frozen=True)
class Comparison:
    left: Operand
    relation: str  # eq, ne, ge or lt
    right: Operand


@dataclass(frozen=True)
class If:
    condition: Comparison
    body: tuple[Statement, ...]


@dataclass(frozen=True)
class Until:
    """Repeats its body until the condition holds. A lap that fails must not change memory."""

    condition: Comparison
    body: tuple[Statement, ...]


@dataclass(frozen=True)
class Trap:
    pass


Statement = Load | Store | Atomic | Fence | Barrier | If | Until | Trap


@dataclass(frozen=True)
class Thread:
    cta: int
    tid: int
    body: tuple[Statement, ...]


@dataclass(frozen=True)
class Program:
    """`shared` and `merged` change only how it is printed, not what it means.

    Attributes:
        cluster: How many CTAs make one.
        shared: The groups of four cells that are in shared memory, if there is just one CTA.
        merged: Whether threads that differ only in operands run the very same instructions.
    """

    threads: tuple[Thread, ...]
    cluster: int = 1
    shared: frozenset[int] = frozenset()
    merged: bool = False

    def group(self, thread: Thread, level: str) -> object:
        """What two threads have in common if they share a warp, or an instance of a scope."""
        if level == "warp":
            return thread.cta, thread.tid // 32
        return {"cta": thread.cta, "cluster": thread.cta // self.cluster}.get(level)

    def statements(self) -> Iterator[Statement]:
        for thread in self.threads:
            yield from walk(thread.body)


def walk(body: tuple[Statement, ...]) -> Iterator[Statement]:
    for statement in body:
        yield statement
        if isinstance(statement, If | Until):
            yield from walk(statement.body)
