"""What a search tried, and how to repeat what it found."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Repeat:
    """A launch with the finding `code`. `options` are what it adds to the keywords of `check`."""

    code: str
    options: dict[str, Any]
    command: str


@dataclass(frozen=True)
class Search:
    """`ranges` says what each varied input was, in the launches that ran to their end.

    `causes` has the code and line that stopped the first "dropped" and the first "undecided" one.
    """

    launches: int
    dropped: int
    undecided: int
    ranges: dict[str, str]
    repeats: tuple[Repeat, ...]
    causes: dict[str, str] = field(default_factory=dict)

    def coverage(self, *, has_failed: bool) -> str:
        if has_failed:
            return f"Found by a search, at launch {self.launches:,}."
        ranges = ", ".join(f"{name} {values}" for name, values in self.ranges.items())
        counts = f"{self.dropped:,} dropped for a broken precondition, {self.undecided:,} undecided"
        over = f" over {ranges}" if ranges else ""
        launches = f"{self.launches:,} launch{'es' * (self.launches != 1)}"
        causes = "".join(f" First {verdict}: {cause}." for verdict, cause in self.causes.items())
        return f"Searched {launches}{over}; {counts}.{causes} Other inputs are not proved."

    def to_dict(self) -> dict[str, Any]:
        return {**vars(self), "repeats": [dict(vars(repeat)) for repeat in self.repeats]}
