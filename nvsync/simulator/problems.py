"""What went wrong in a run, and which threads at which instructions had a part in it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TypeAlias

from nvsync.errors import LaunchError
from nvsync.ptx.flow import Op
from nvsync.simulator.lanes import runs

Ranges: TypeAlias = tuple[tuple[int, int], ...]

_RANGES_SHOWN = 6


@dataclass(frozen=True)
class Threads:
    """The same threads in each of some CTAs, as inclusive ranges of linear indices."""

    ctas: Ranges
    threads: Ranges

    def __str__(self) -> str:
        return f"{spell('thread', self.threads)} of {spell('CTA', self.ctas)}"


@dataclass
class Party:
    op: Op
    role: str
    threads: dict[int, int]  # the set of threads in each CTA
    launch: int = 0
    calls: tuple[Op, ...] = ()  # that the threads are inside, outermost first


@dataclass
class Problem:
    code: str
    message: str
    cure: str | None
    parties: list[Party]
    doubt: int = 1  # of a wait: from 0 for a sure cause, to 2 if it is probably behind another

    def as_error(self) -> LaunchError:
        notes = (
            f"\n  {party.op.location}: {'; '.join(map(str, group(party.threads)))}: {party.role}"
            for party in self.parties
        )
        location = self.parties[0].op.location if self.parties else None
        return LaunchError(self.message + "".join(notes), location=location, cure=self.cure)


class Fault(Exception):
    """The running threads, or those in `bits`, cannot go on."""

    def __init__(
        self, code: str, message: str, cure: str | None = None, *others: Party, bits: int = -1
    ) -> None:
        super().__init__(message)
        self.problem = Problem(code, message, cure, list(others))
        self.bits = bits


def unmodelled(what: str) -> Fault:
    return Fault("unmodelled", f"{what} is not modelled, and may touch memory or other threads")


def group(threads: dict[int, int]) -> tuple[Threads, ...]:
    ctas_with: dict[int, int] = {}
    for cta, bits in sorted(threads.items()):
        ctas_with[bits] = ctas_with.get(bits, 0) | 1 << cta
    return tuple(Threads(tuple(runs(c)), tuple(runs(t))) for t, c in ctas_with.items() if t)


def merged(parties: Iterable[Party]) -> list[Party]:
    """One party for each line and role."""
    found: dict[object, Party] = {}
    for party in parties:
        into = found.setdefault(
            (party.op.location, party.role, party.launch), replace(party, threads={})
        )
        for cta, bits in party.threads.items():
            into.threads[cta] = into.threads.get(cta, 0) | bits
    return list(found.values())


def spell(noun: str, ranges: Ranges) -> str:
    """Such as "threads 0-31, 64"."""
    words = [str(first) if first == last else f"{first}-{last}" for first, last in ranges]
    if len(words) > _RANGES_SHOWN:
        words[_RANGES_SHOWN - 2 : -1] = ["..."]
    is_one = len(ranges) == 1 and ranges[0][0] == ranges[0][1]
    return f"{noun}{'' if is_one else 's'} {', '.join(words)}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
