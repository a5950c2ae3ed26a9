"""What a report is made of: findings and their sites."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from nvsync.errors import Location
from nvsync.printable import printable
from nvsync.reports.quoting import one_line
from nvsync.simulator.codes import ProblemKind, Severity
from nvsync.simulator.problems import Threads, count

SITES_SHOWN, _GROUPS_SHOWN, _FRAMES_SHOWN = 8, 3, 16


@dataclass(frozen=True)
class LaunchLabel:
    """Which of several launches a site belongs to. `location` is the host's line, if known."""

    kernel: str
    number: int
    location: Location | None = None

    def __str__(self) -> str:
        return f"launch {self.number} ({self.kernel})"

    def to_dict(self) -> dict[str, Any]:
        return {**vars(self), "location": self.location and _as_dict(self.location)}


@dataclass(frozen=True)
class Site:
    """A line that has a part in a finding, and the threads that play it there.

    `stack` leads from the instruction's own line, through each call, to the kernel's.
    """

    location: Location
    role: str
    instruction: str = ""
    ptx_line: int | None = None
    source: str | None = None
    threads: tuple[Threads, ...] = ()
    stack: tuple[Location, ...] = ()
    launch: LaunchLabel | None = None

    def who(self) -> str:
        groups = [*map(str, self.threads[:_GROUPS_SHOWN])]
        groups += ["others"] * (len(self.threads) > _GROUPS_SHOWN)
        return " in ".join(filter(None, ("; ".join(groups), str(self.launch or ""))))

    def calls(self) -> list[str]:
        """The stack in words, unless the location says it all."""
        if len(self.stack) < 2:
            return []
        lines = [f"at {self.stack[0]}", *(f"called from {frame}" for frame in self.stack[1:])]
        if len(lines) > _FRAMES_SHOWN:
            kept = _FRAMES_SHOWN // 2
            lines[kept:-kept] = [f"through {count(len(lines) - 2 * kept, 'more call')}"]
        return lines

    def render(self) -> str:
        title = ": ".join(filter(None, (str(self.location), self.who(), self.role)))
        quoted = dict.fromkeys(one_line(text) for text in (self.source, self.instruction) if text)
        details = [*(f"| {text}" for text in quoted), *self.calls()]
        return "\n    ".join(map(printable, [f"  {title}", *details]))

    def to_dict(self) -> dict[str, Any]:
        threads = [
            {"ctas": [*map(list, t.ctas)], "threads": [*map(list, t.threads)]} for t in self.threads
        ]
        return {
            **vars(self),
            "location": _as_dict(self.location),
            "threads": threads,
            "stack": [*map(_as_dict, self.stack)],
            "launch": self.launch and self.launch.to_dict(),
        }


@dataclass(frozen=True)
class Finding:
    """`code` is stable; `CODES` says what each means. The first site is the main one."""

    code: str
    kind: ProblemKind
    severity: Severity
    message: str
    cure: str | None
    sites: tuple[Site, ...]

    @property
    def location(self) -> Location:
        return self.sites[0].location

    def render(self) -> str:
        lines = [printable(f"{self.location}: {self.severity}: {self.message} [{self.code}]")]
        lines += (site.render() for site in self.sites[:SITES_SHOWN] if site.role)
        if len(self.sites) > SITES_SHOWN:
            lines.append(f"  and {count(len(self.sites) - SITES_SHOWN, 'more place')}")
        return "\n".join([*lines, f"  help: {self.cure}"] if self.cure else lines)

    def __str__(self) -> str:
        return self.render()

    def to_dict(self) -> dict[str, Any]:
        sites = [site.to_dict() for site in self.sites]
        return {**vars(self), "location": _as_dict(self.location), "sites": sites}


def _as_dict(location: Location) -> dict[str, Any]:
    return {"file": location.file, "line": location.line, "column": location.column}
