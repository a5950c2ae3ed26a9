"""One report on many launches, which has each finding once."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from nvsync.checker.timeline import Event
from nvsync.errors import Location
from nvsync.reports import Finding, Report, Site
from nvsync.reports.findings import SEVERITIES
from nvsync.simulator.codes import CLASSES

_NO_SHAPE = (0, 0, 0)


@dataclass(frozen=True, repr=False)
class SessionReport(Report):
    """A `Report` on `launches` launches. `kernel` names the program, and it has no one shape."""

    launches: int = 0
    program_exit_code: int | None = None  # of `nvsync run`'s program

    def summary(self) -> str:
        return super().summary() if self.launches or self.findings else "nothing to check"

    def exit_code(self, strict: bool = False) -> int:
        """As a `Report`'s, or if that is 0 the program's own."""
        return super().exit_code(strict) or self.program_exit_code or 0

    def gaps(self) -> dict[str, list[str]]:
        labels = {site.launch for finding in self.findings for site in finding.sites}
        ordered = sorted(filter(None, labels), key=lambda label: label.number)
        lines = [f"{label.location}: {label}" for label in ordered if label.location]
        return ({"These launches were made at": lines} if lines else {}) | super().gaps()

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | dict.fromkeys(("grid", "block", "cluster"))


@dataclass
class Tally:
    launches: int = 0
    unchecked: int = 0  # of those
    schedules: int = 0
    steps: int = 0
    is_proved: bool = True


@dataclass(frozen=True)
class ProcessOutcome:
    """What one process has found."""

    tally: Tally
    findings: Sequence[Finding] = ()
    ignored: Sequence[Finding] = ()
    never_ran: Sequence[Site] = ()
    untried: Sequence[tuple[Site, Site]] = ()
    timeline: Sequence[Event] = ()


def report_on(name: str, outcomes: Sequence[ProcessOutcome]) -> SessionReport:
    tallies = [outcome.tally for outcome in outcomes]
    findings = [finding for outcome in outcomes for finding in outcome.findings]
    if unchecked := sum(tally.unchecked for tally in tallies):
        message = f"the program ended before the check of {_launches(unchecked)}"
        cure = "let it run to its end, or synchronize before it leaves"
        findings.append(program_finding(name, "interrupted", message, cure))
    report = SessionReport(
        kernel=name,
        grid=_NO_SHAPE,
        block=_NO_SHAPE,
        cluster=_NO_SHAPE,
        resident=None,
        findings=_each_once(findings),
        every_schedule=all(tally.is_proved for tally in tallies) and not unchecked,
        schedules=sum(tally.schedules for tally in tallies),
        steps=sum(tally.steps for tally in tallies),
        coverage="",
        timeline=tuple(next((each.timeline for each in outcomes if each.timeline), ())),
        ignored=_each_once(finding for outcome in outcomes for finding in outcome.ignored),
        never_ran=tuple({s.location: s for each in outcomes for s in each.never_ran}.values()),
        untried=tuple(pair for outcome in outcomes for pair in outcome.untried),
        launches=sum(tally.launches for tally in tallies),
    )
    every_schedule = report.every_schedule and report.ok
    return replace(report, coverage=_coverage(report), every_schedule=every_schedule)


def program_finding(program: str, code: str, message: str, cure: str) -> Finding:
    """One that has no line."""
    kind, severity, _ = CLASSES[code]
    return Finding(code, kind, severity, message, cure, (Site(Location(program), ""),))


def identity(finding: Finding) -> object:
    """The same lines may race with or without a weak link, in one launch or across two."""
    is_race = finding.code in ("data-race", "weak-ordering")
    sites = finding.sites[:2] if is_race else finding.sites
    places = frozenset(site.location for site in sites)
    is_placed = any(site.ptx_line for site in sites)
    return is_race or finding.code, places, is_placed or finding.message


def _each_once(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    first: dict[object, Finding] = {}
    for finding in findings:
        first.setdefault(identity(finding), finding)
    return tuple(sorted(first.values(), key=lambda each: SEVERITIES.index(each.severity)))


def _coverage(report: SessionReport) -> str:
    if not report.launches:
        return "No kernel was launched."
    if not report.ok:
        return f"Ran {_launches(report.launches)}."
    under = "every schedule" if report.every_schedule else "the schedules that were explored"
    return f"This holds for {_launches(report.launches)} and these inputs, under {under}."


def _launches(number: int) -> str:
    return "1 launch" if number == 1 else f"{number:,} launches"
