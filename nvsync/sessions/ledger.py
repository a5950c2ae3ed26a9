"""What a driver has found so far. It grows with the program's code, not with its launches."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TypeAlias

from nvsync.checker.exploring import Exploration
from nvsync.checker.timeline import Event
from nvsync.errors import Location, NvsyncWarning
from nvsync.ptx.flow import Op
from nvsync.ptx.model import Function
from nvsync.reports import Collector, Finding, Site, Sources, never_ran, untried_pairs
from nvsync.sessions.labels import Labels
from nvsync.sessions.library import Library
from nvsync.sessions.report import ProcessOutcome, Tally, identity
from nvsync.simulator.problems import Problem
from nvsync.simulator.tasks import Grid, Task

# Is told the tally at each change, and all that has been found if any of that is new.
Journal: TypeAlias = Callable[[Tally, ProcessOutcome | None], None]


class Ledger:
    def __init__(self, ignore: Sequence[str], journal: Journal | None) -> None:
        self._ignore, self._journal = ignore, journal
        self._texts, self._sources = dict[str, str](), Sources({})
        self._trusted: dict[str, str] = {}  # the text of each file
        self.labels = Labels()
        self.start_anew()

    def start_anew(self) -> None:
        self.tally, self._process = Tally(), os.getpid()
        self._findings: dict[object, Finding] = {}
        self._ignored: dict[object, Finding] = {}
        self._kernels: dict[Library, dict[str, Function]] = {}
        self._ran: dict[int, Op] = {}
        self._untried: dict[tuple[int, int], tuple[Op, Op]] = {}
        self._timeline: Sequence[Event] = ()

    def unique_name(self, name: str, text: str) -> str:
        """Findings quote a module's text by this name."""
        is_free, stem = self._texts.get(name, text) == text, name.removesuffix(">")
        unique = name if is_free else f"{stem} {len(self._texts)}{name[len(stem) :]}"
        self._texts[unique] = text
        self._sources = Sources(self._trusted | self._texts)
        return unique

    def trust(self, files: Iterable[str]) -> None:
        """Findings may quote them, whatever their names."""
        reader = Sources({}, is_trusted=True)
        self._trusted |= {file: "\n".join(reader.lines(file)) for file in files}
        self._sources = Sources(self._trusted | self._texts)

    def enter_launch(self, library: Library, kernel: Function, location: Location | None) -> None:
        self._leave_parent()
        self._kernels.setdefault(library, {})[kernel.name] = kernel
        self.tally.launches += 1
        self.tally.unchecked += 1
        self.labels.add_launch(kernel.name, location)
        self._publish(has_news=False)

    @property
    def wants_timeline(self) -> bool:
        """The page draws the first launches that fail, or else the last."""
        return not any(finding.severity == "error" for finding in self._findings.values())

    def enter_exploration(
        self, tasks: Iterable[Task], found: Exploration, collector: Collector
    ) -> None:
        self._leave_parent()
        grids = [task for task in tasks if isinstance(task, Grid)]
        tally = self.tally
        tally.unchecked = max(tally.unchecked - len(grids), 0)
        tally.schedules += found.runs if grids else 0
        tally.steps += found.steps
        tally.is_proved &= found.is_proof
        for program in {grid.program for grid in grids}:
            self._ran.update((id(op.instruction), op) for op in program.ran)
        for first, second in found.untried:
            self._untried[id(first.instruction), id(second.instruction)] = first, second
        if grids and found.timeline:
            self._timeline = found.timeline
        self._enter_findings(collector)

    def enter_problem(self, problem: Problem) -> None:
        collector = Collector(self._ignore)
        collector.add(problem)
        self._enter_findings(collector)

    def enter_repairs(self, repairs: Iterable[NvsyncWarning], file: str) -> None:
        collector = Collector(self._ignore)
        collector.add_repairs(repairs, file)
        self._enter_findings(collector)

    def close(self) -> ProcessOutcome:
        """All that has been found, with what was never run or tried."""
        self._leave_parent()
        untried = untried_pairs(self._untried.values(), self._sources)
        outcome = replace(self._outcome(), never_ran=self._never_ran(), untried=untried)
        if self._journal:
            self._journal(outcome.tally, outcome)
        return outcome

    def _enter_findings(self, collector: Collector) -> None:
        self._leave_parent()
        has_news = False
        for kept, found in (
            (self._findings, collector.findings(self._sources, self.labels)),
            (self._ignored, collector.ignored(self._sources, self.labels)),
        ):
            for finding in map(_with_host_sites, found):
                has_news |= kept.setdefault(identity(finding), finding) is finding
        self._publish(has_news=has_news)

    def _leave_parent(self) -> None:
        """After a fork, what came before is the parent's to report."""
        if self._process != os.getpid():
            self.start_anew()

    def _publish(self, *, has_news: bool) -> None:
        if self._journal:
            self._journal(self.tally, self._outcome() if has_news else None)

    def _outcome(self) -> ProcessOutcome:
        findings, ignored = [*self._findings.values()], [*self._ignored.values()]
        return ProcessOutcome(replace(self.tally), findings, ignored, timeline=self._timeline)

    def _never_ran(self) -> list[Site]:
        ran = self._ran.values()
        return [
            site
            for library, kernels in self._kernels.items()
            for site in never_ran(library.modules, kernels.values(), ran, self._sources)
        ]


def _with_host_sites(finding: Finding) -> Finding:
    """To the checker a call of the host is a thread at a line of PTX."""
    sites = (
        site
        if site.launch or not site.ptx_line
        else replace(site, threads=(), ptx_line=None, instruction="")
        for site in finding.sites
    )
    return replace(finding, sites=tuple(sites))
