"""What came of a trial, in records that can leave a worker. Instructions go by their numbers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple

from nvsync.ptx.flow import Op
from nvsync.search.effort import Allowance
from nvsync.search.inputs import Trial
from nvsync.search.steering import Steering
from nvsync.search.watching import Nearest
from nvsync.simulator.codes import CLASSES

RACES = ("data-race", "weak-ordering", "narrow-scope", "missing-wait")


class Flaw(NamedTuple):
    """A problem, without its message."""

    code: str
    ops: tuple[int, ...]  # of each party; -1 for an instruction that the PTX does not spell out
    ctas: tuple[tuple[int, ...], ...]  # of each party
    is_ignored: bool

    @property
    def severity(self) -> str:
        return "warning" if self.is_ignored else CLASSES[self.code][1]

    @property
    def is_race(self) -> bool:
        return self.code in RACES

    @property
    def pair(self) -> frozenset[int]:
        """The instructions that race, in no order."""
        return frozenset(self.ops[:2])

    def ops_in(self, steering: Steering) -> list[Op]:
        return [steering.ops[number] for number in self.ops if number >= 0]


@dataclass(frozen=True)
class TrialOutcome:
    flaws: tuple[Flaw, ...]
    traps_plainly: bool  # under the first schedule
    ran: frozenset[int]
    comparisons: dict[int, Nearest]
    conditions: dict[int, int]  # the ways that each went: TRUE, FALSE or both
    length: int  # of the invented buffers
    allowance: Allowance
    untried: tuple[tuple[int, int], ...]
    schedules: int
    steps: int
    effort: float

    def of(self, severity: str) -> list[Flaw]:
        return [flaw for flaw in self.flaws if flaw.severity == severity]


@dataclass(frozen=True, eq=False)
class Judgement:
    """`flaw` is the reason for the verdict. `trial` may be a variant of the one judged."""

    verdict: Literal["passed", "failed", "dropped", "undecided"]
    trial: Trial
    outcome: TrialOutcome
    flaw: Flaw | None = None
    excused: tuple[tuple[Flaw, str], ...] = ()  # races, with the code of the warning for each
