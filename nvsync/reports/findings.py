"""Gathers the problems of all runs into findings: one for each code and set of lines."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from nvsync.errors import Location, NvsyncWarning
from nvsync.printable import printable
from nvsync.reports.parts import Finding, LaunchLabel, Site
from nvsync.reports.sites import place_of, site_of, stack_of
from nvsync.reports.sources import Sources
from nvsync.reports.waivers import read_waivers
from nvsync.simulator.codes import CLASSES
from nvsync.simulator.problems import Party, Problem

MAX_FINDINGS = 50
SEVERITIES = ("error", "undecided", "warning")
_KINDS = ("misuse", "deadlock", "race", "limit", "repair")


class Collector:
    """What `ignore` names is kept apart, and has no say in the verdict."""

    def __init__(self, ignore: str | Iterable[str] = ()) -> None:
        self._waivers = read_waivers(ignore)
        self._kept, self._ignored = _MergedProblems(), _MergedProblems()
        self.times: Counter[str] = Counter()  # that each code was added, with its repeats

    @property
    def problems(self) -> list[Problem]:
        """Those that are not ignored."""
        return list(self._kept.problems.values())

    @property
    def ignored_problems(self) -> list[Problem]:
        return list(self._ignored.problems.values())

    def emptied(self) -> Collector:
        """A new one that ignores the same."""
        other = Collector()
        other._waivers = self._waivers
        return other

    def ignores(self, problem: Problem) -> bool:
        return any(waiver.covers(problem.code, _places(problem)) for waiver in self._waivers)

    def add(self, problem: Problem, *, stops: bool = False) -> None:
        """If it `stops` threads, ignoring it leaves the rest of their work unchecked."""
        self.times[problem.code] += 1
        if not self.ignores(problem):
            self._kept.add(problem)
            return
        self._ignored.add(problem)
        if stops and CLASSES[problem.code][1] == "error":
            message = f"threads cannot go on past the ignored {problem.code}"
            self._kept.add(Problem("ignored-stop", message, "mend it instead", problem.parties))

    def add_repairs(self, repairs: Iterable[NvsyncWarning], file: str) -> None:
        """`file` is blamed for one that has no place of its own."""
        for repair in repairs:
            place = repair.location or Location(file)
            is_ignored = any(each.covers("compile-warning", [place]) for each in self._waivers)
            (self._ignored if is_ignored else self._kept).repairs.append((repair, place))

    def findings(
        self, sources: Sources, launches: Mapping[int, LaunchLabel] | None = None
    ) -> tuple[Finding, ...]:
        """Errors come first. `launches` labels each party's launch, if there are several."""
        return self._kept.findings(sources, launches or {})

    def ignored(
        self, sources: Sources, launches: Mapping[int, LaunchLabel] | None = None
    ) -> tuple[Finding, ...]:
        return self._ignored.findings(sources, launches or {})


class _MergedProblems:
    """Problems with one code at the same lines become one."""

    def __init__(self) -> None:
        self.problems: dict[object, Problem] = {}
        self._codes: set[str] = set()
        self.repairs: list[tuple[NvsyncWarning, Location]] = []

    def add(self, problem: Problem) -> None:
        code, parties = problem.code, problem.parties
        if code == "weak-ordering":  # the same two lines may race with or without a weak link
            code, parties = "data-race", parties[:2]
        key = code, frozenset(place_of(stack_of(party)) for party in parties)
        if known := self.problems.get(key):
            launches = {party.launch for party in known.parties}
            # A loop of launches repeats a fault: its first launches stand for the rest.
            if all(party.launch in launches for party in problem.parties):
                known.parties = _by_line([*known.parties, *problem.parties])
        elif len(self.problems) < MAX_FINDINGS or problem.code not in self._codes:
            self.problems[key] = replace(problem)
            self._codes.add(problem.code)

    def findings(
        self, sources: Sources, launches: Mapping[int, LaunchLabel]
    ) -> tuple[Finding, ...]:
        found = [
            _finding(
                p.code, p, [site_of(party, sources, launches) for party in _by_line(p.parties)]
            )
            for p in self.problems.values()
        ]
        for repair, place in self.repairs:
            site = Site(place, "", source=sources.quote(place), stack=(place,))
            found.append(_finding("compile-warning", repair, [site]))
        return tuple(
            sorted(found, key=lambda f: (SEVERITIES.index(f.severity), _KINDS.index(f.kind)))
        )


def _finding(code: str, cause: Problem | NvsyncWarning, sites: list[Site]) -> Finding:
    kind, severity, _ = CLASSES[code]
    cure = cause.cure and printable(cause.cure)
    return Finding(code, kind, severity, printable(cause.message), cure, tuple(sites))


def _places(problem: Problem) -> Iterator[Location]:
    for party in problem.parties:
        yield from stack_of(party)
        if party.op:
            yield Location(party.op.routine.file, party.op.instruction.line)


def _by_line(parties: Iterable[Party]) -> list[Party]:
    found: dict[object, Party] = {}
    for party in parties:
        key = place_of(stack_of(party)), party.role, party.launch
        into = found.setdefault(key, replace(party, threads={}))
        for cta, bits in party.threads.items():
            into.threads[cta] = into.threads.get(cta, 0) | bits
    return list(found.values())
