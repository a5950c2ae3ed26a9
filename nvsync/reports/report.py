"""What a check found, as objects, as text and as JSON."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from nvsync.checker.timeline import Event
from nvsync.printable import printable
from nvsync.reports.parts import SITES_SHOWN, Finding, Site
from nvsync.reports.search_summary import Search
from nvsync.simulator.problems import count

FORMAT_VERSION = 1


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
        if self.ignored:
            counts.append(f"{count(self.ignored_count, 'finding')} ignored")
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
            if len(lines) > SITES_SHOWN + 1:
                lines[SITES_SHOWN:] = [f"and {len(lines) - SITES_SHOWN:,} more, listed by --json"]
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
        return {
            "version": FORMAT_VERSION,
            "verdict": self.verdict,
            **fields,
            **self._sizes(),
            "findings": [finding.to_dict() for finding in self.findings],
            "ignored": [finding.to_dict() for finding in self.ignored],
            "ignored_count": self.ignored_count,
            "never_ran": [site.to_dict() for site in self.never_ran],
            "untried": [[site.to_dict() for site in pair] for pair in self.untried],
            "search": self.search and self.search.to_dict(),
        }

    def to_html(self) -> str:
        """One self-contained page. It has a timeline if the check recorded one."""
        from nvsync.reports.page import render_page  # few checks need it

        return render_page(
            kernel=self.source_name or self.kernel,
            verdict=self.verdict,
            summary=self.summary(),
            sizes=self._sizes(),
            resident=self.resident,
            coverage=self.coverage,
            findings=self.findings,
            gaps=self.gaps(),
            events=self.timeline,
        )

    def _sizes(self) -> dict[str, list[int]]:
        return {"grid": [*self.grid], "block": [*self.block], "cluster": [*self.cluster]}
