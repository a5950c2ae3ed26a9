"""What a check found, as objects, as text and as JSON."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from nvsync.errors import Location
from nvsync.reports.printable import one_line, printable
from nvsync.reports.search_summary import Search
from nvsync.simulator.codes import Kind, Severity
from nvsync.simulator.problems import Threads, count

EventKind: TypeAlias = Literal["sync", "arrive", "wait", "copy", "product", "fence", "spin", "exit"]

FORMAT_VERSION = 1
MAX_EVENTS = 20_000
_SITES_SHOWN, _GROUPS_SHOWN, _FRAMES_SHOWN = 8, 3, 16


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
    kind: Kind
    severity: Severity
    message: str
    cure: str | None
    sites: tuple[Site, ...]

    @property
    def location(self) -> Location:
        return self.sites[0].location

    def render(self) -> str:
        lines = [printable(f"{self.location}: {self.severity}: {self.message} [{self.code}]")]
        lines += (site.render() for site in self.sites[:_SITES_SHOWN] if site.role)
        if len(self.sites) > _SITES_SHOWN:
            lines.append(f"  and {count(len(self.sites) - _SITES_SHOWN, 'more place')}")
        return "\n".join([*lines, f"  help: {self.cure}"] if self.cure else lines)

    def __str__(self) -> str:
        return self.render()

    def to_dict(self) -> dict[str, Any]:
        sites = [site.to_dict() for site in self.sites]
        return {**vars(self), "location": _as_dict(self.location), "sites": sites}


@dataclass(frozen=True)
class Event:
    """Warps synchronize, in logical time. `end` is None for a wait that is never released."""

    cta: int
    warps: tuple[int, ...]
    start: int
    end: int | None
    kind: EventKind
    object: str
    phase: int | None
    location: Location
    ptx_line: int


@dataclass(frozen=True, repr=False)
class Report:
    """The outcome of `nvsync.check`. `coverage` says what the verdict holds for."""

    kernel: str
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    cluster: tuple[int, int, int]
    resident: int | None
    findings: tuple[Finding, ...]
    every_schedule: bool
    schedules: int
    steps: int
    coverage: str
    timeline: tuple[Event, ...] = ()
    source_name: str = ""
    ignored: tuple[Finding, ...] = ()
    never_ran: tuple[Site, ...] = ()
    untried: tuple[tuple[Site, Site], ...] = ()
    search: Search | None = None

    @property
    def ignored_count(self) -> int:
        return len(self.ignored)

    @property
    def verdict(self) -> Literal["verified", "failed", "undecided"]:
        if self.errors:
            return "failed"
        return "undecided" if any(f.severity == "undecided" for f in self.findings) else "verified"

    @property
    def ok(self) -> bool:
        return self.verdict == "verified"

    @property
    def errors(self) -> tuple[Finding, ...]:
        return tuple(finding for finding in self.findings if finding.severity == "error")

    @property
    def warnings(self) -> tuple[Finding, ...]:
        return tuple(finding for finding in self.findings if finding.severity == "warning")

    def exit_code(self, strict: bool = False) -> int:
        """0 if verified, 1 for errors and, if `strict`, warnings, and 3 if undecided."""
        if self.errors or (strict and self.warnings):
            return 1
        return 0 if self.ok else 3

    def summary(self) -> str:
        """The verdict, with how many findings there are of each sort."""
        counts = [
            count(len(found), noun)
            for found, noun in ((self.errors, "error"), (self.warnings, "warning"))
            if found
        ]
        counts += [f"{count(self.ignored_count, 'finding')} ignored"] * bool(self.ignored)
        return ", ".join([self.verdict, *counts])

    def gaps(self) -> dict[str, list[str]]:
        """What the verdict does not cover and how to repeat it, as lists under their headings."""
        lists = {
            "These never ran": [f"{site.location}: {site.role}" for site in self.never_ran],
            "These pairs were tried in one order only": [
                f"{first.location} and {second.location}" for first, second in self.untried
            ],
        }
        # Threads stop at most errors, so all that follows one would be listed.
        lists = {} if self.errors else {title: lines for title, lines in lists.items() if lines}
        for repeat in self.search.repeats if self.search else ():
            lists.setdefault(f"To repeat the {repeat.code}", []).append(repeat.command)
        return lists

    def render(self) -> str:
        parts = [finding.render() for finding in self.findings]
        for title, lines in self.gaps().items():
            if len(lines) > _SITES_SHOWN + 1:
                lines[_SITES_SHOWN:] = [f"and {len(lines) - _SITES_SHOWN:,} more, listed by --json"]
            parts.append("\n  ".join([f"{title}:", *map(printable, lines)]))
        last = f"{self.source_name or self.kernel}: {self.summary()}. {self.coverage}"
        return "\n\n".join([*parts, printable(last)])

    def __str__(self) -> str:
        return self.render()

    def __repr__(self) -> str:
        codes = ", ".join(dict.fromkeys(finding.code for finding in self.findings))
        return f"<Report on {self.kernel}: {self.verdict}{f' ({codes})' if codes else ''}>"

    def to_dict(self) -> dict[str, Any]:
        """Ready for JSON. It leaves the timeline out."""
        fields = {name: value for name, value in vars(self).items() if name != "timeline"}
        shapes = {name: list(fields[name]) for name in ("grid", "block", "cluster")}
        return {
            "version": FORMAT_VERSION,
            "verdict": self.verdict,
            **fields,
            **shapes,
            "findings": [finding.to_dict() for finding in self.findings],
            "ignored": [finding.to_dict() for finding in self.ignored],
            "ignored_count": self.ignored_count,
            "never_ran": [site.to_dict() for site in self.never_ran],
            "untried": [[site.to_dict() for site in pair] for pair in self.untried],
            "search": self.search and self.search.to_dict(),
        }

    def to_html(self) -> str:
        """One self-contained page. It has a timeline if the check recorded one."""
        from nvsync.reports.page import render_page

        return render_page(self)


def _as_dict(location: Location) -> dict[str, Any]:
    return {"file": location.file, "line": location.line, "column": location.column}
