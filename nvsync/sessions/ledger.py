"""What a driver has found so far. It grows with the program's code, not with its launches."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from nvsync.checker.timeline import Event
from nvsync.errors import Location, NvsyncWarning
from nvsync.ptx.flow import Op
from nvsync.ptx.model import Function
from nvsync.reports import (
    Collector,
    Finding,
    Site,
    Sources,
    never_ran,
    untried_pairs,
)
from nvsync.sessions.labels import Labels
from nvsync.sessions.library import Library
from nvsync.sessions.report import ProcessOutcome, Tally, identity
from nvsync.simulator.tasks import Grid, Task

if TYPE_CHECKING:
    from nvsync.checker.exploring import Exploration


class Ledger:
    def __init__(self, ignore: Sequence[str]) -> None:
        self._ignore, self._texts = ignore, dict[str, str]()
        self._sources = Sources({})
        self.labels = Labels()
        self.start_anew()

    def start_anew(self) -> None:
        self.tally, self.has_news = Tally(), False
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
        self._sources = Sources(self._texts)
        return unique

    def enter_launch(self, library: Library, kernel: Function, location: Location | None) -> None:
        self._kernels.setdefault(library, {})[kernel.name] = kernel
        self.tally.launches += 1
        self.tally.unchecked += 1
        self.labels.add_launch(kernel.name, location)

    @property
    def wants_timeline(self) -> bool:
        """The page draws the first launches that fail, or else the last."""
        return not any(finding.severity == "error" for finding in self._findings.values())

    def enter_exploration(
        self, tasks: Iterable[Task], found: Exploration, collector: Collector
    ) -> None:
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
        self.enter_findings(collector)

    def enter_findings(self, collector: Collector) -> None:
        for kept, found in (
            (self._findings, collector.findings(self._sources, self.labels)),
            (self._ignored, collector.ignored(self._sources, self.labels)),
        ):
            for finding in map(_with_host_sites, found):
                self.has_news |= kept.setdefault(identity(finding), finding) is finding

    def enter_repairs(self, repairs: Iterable[NvsyncWarning], file: str) -> None:
        collector = Collector(self._ignore)
        collector.add_repairs(repairs, file)
        self.enter_findings(collector)

    def outcome(self, *, with_gaps: bool) -> ProcessOutcome:
        self.has_news = False
        found = ProcessOutcome(
            replace(self.tally),
            [*self._findings.values()],
            [*self._ignored.values()],
            timeline=self._timeline,
        )
        if not with_gaps:
            return found
        untried = untried_pairs(self._untried.values(), self._sources)
        return replace(found, never_ran=self._never_ran(), untried=untried)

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
