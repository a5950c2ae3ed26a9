"""The builders of single operations, and where each is available."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from importlib import import_module
from operator import or_
from typing import Any

from nvsync.ops.builder import EMITTED
from nvsync.ops.records import FAMILIES
from nvsync.target import ANY, Target, describe_targets

__all__ = ["Operation", "operations"]


@dataclass(frozen=True)
class Operation:
    """A builder. Some of its options may need a newer target than its plainest form does."""

    name: str  # as in "mbarrier.arrive"
    summary: str
    targets: frozenset[str]  # where it can be called
    native_targets: frozenset[str]  # on the other targets it emits an equivalent sequence

    @property
    def needs(self) -> str:
        """The oldest targets where it can be called, such as "sm_90a or sm_100f"."""
        return describe_targets(map(Target.parse, self.targets))


def operations(arch: str | Target | None = None) -> tuple[Operation, ...]:
    """Every builder of a single operation, or those that `arch` has."""
    wanted = None if arch is None else str(Target.parse(arch))
    found = (describe(name, function) for name, function in builders())
    return tuple(operation for operation in found if wanted in (None, *operation.targets))


def builders() -> Iterator[tuple[str, Callable[..., Any]]]:
    for family in FAMILIES:
        module = import_module(f"nvsync.ops.{family}")
        for name in module.__all__:
            if inspect.isfunction(function := getattr(module, name)):
                yield f"{family}.{name}", function


def describe(name: str, function: Callable[..., Any]) -> Operation:
    records, fallback = EMITTED[function]
    native = reduce(or_, [record.needs for record in records] or [ANY])
    everywhere = native | fallback if fallback else native
    return Operation(
        name,
        (inspect.getdoc(function) or "").partition("\n")[0],
        frozenset(map(str, everywhere.targets)),
        frozenset(map(str, native.targets)),
    )
