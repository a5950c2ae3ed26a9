"""Gathers the problems of all runs into findings: one for each code and set of lines."""

from __future__ import annotations

import linecache
from collections.abc import Iterable, Mapping
from pathlib import Path

from nvsync.checker.report import CLASSES, Finding, Site
from nvsync.errors import Location, NvsyncWarning
from nvsync.simulator.flow import Op
from nvsync.simulator.problems import Party, Problem, group, merged

MAX_FINDINGS = 50
_MAX_QUOTED_BYTES = 64 << 20
_SEVERITIES = ("error", "undecided", "warning")
_KINDS = ("misuse", "deadlock", "race", "limit", "repair")


class Collector:
    def __init__(self) -> None:
        self._problems: dict[object, Problem] = {}
        self._codes: set[str] = set()

    def has(self, *severities: str, ignoring: str = "") -> bool:
        return any(CLASSES[code][1] in severities for code in self._codes if code != ignoring)

    def add(self, problem: Problem) -> None:
        code, parties = problem.code, problem.parties
        if code == "weak-ordering":  # the same two lines may race with or without a weak link
            code, parties = "data-race", parties[:2]
        key = code, frozenset(party.op.location for party in parties)
        if known := self._problems.get(key):
            known.parties = merged([*known.parties, *problem.parties])
        elif len(self._problems) < MAX_FINDINGS or problem.code not in self._codes:
            self._problems[key] = problem
            self._codes.add(problem.code)

    def findings(
        self, texts: Mapping[str, str], repairs: Iterable[NvsyncWarning], file: str
    ) -> tuple[Finding, ...]:
        """`texts` holds the inputs that are no files. Errors come first."""
        lines = (
            {name: text.split("\n") for name, text in texts.items()}
            if self._problems or repairs
            else {}
        )
        found = [
            _finding(p.code, p.message, p.cure, [_site(party, lines) for party in p.parties])
            for p in self._problems.values()
        ]
        for repair in repairs:
            location = repair.location or Location(file)
            site = Site(location, "", source=_source_line(location, lines))
            found.append(_finding("compile-warning", repair.message, repair.cure, [site]))
        return tuple(
            sorted(found, key=lambda f: (_SEVERITIES.index(f.severity), _KINDS.index(f.kind)))
        )


def _finding(code: str, message: str, cure: str | None, sites: list[Site]) -> Finding:
    kind, severity, _ = CLASSES[code]
    return Finding(code, kind, severity, message, cure, tuple(sites))


def _site(party: Party, lines: Mapping[str, list[str]]) -> Site:
    op = party.op
    return Site(
        op.location,
        party.role,
        _ptx_text(op, lines),
        op.instruction.line,
        _source_line(op.location, lines),
        group(party.threads),
    )


def _ptx_text(op: Op, lines: Mapping[str, list[str]]) -> str:
    """The statement, of the several that a line of inline asm may hold."""
    line = _source_line(Location(op.routine.file, op.instruction.line), lines) or ""
    statements = [each for each in line.split(";") if op.instruction.mnemonic in each]
    return f"{' '.join(statements[0].split())};" if statements else line


def _source_line(location: Location, lines: Mapping[str, list[str]]) -> str | None:
    number = location.line or 0
    if location.file in lines:
        return "".join(lines[location.file][number - 1 : number]).strip() or None
    try:
        path = Path(location.file)
        if path.exists() and (not path.is_file() or path.stat().st_size > _MAX_QUOTED_BYTES):
            return None
    except (OSError, ValueError):
        return None
    linecache.checkcache(location.file)
    return linecache.getline(location.file, number).strip() or None
