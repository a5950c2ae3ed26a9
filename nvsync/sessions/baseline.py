"""Findings that a project has accepted for now. Each is known by its lines' text, not numbers."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

from nvsync.errors import InputError, Location
from nvsync.reports import Finding, Site
from nvsync.sessions.report import SessionReport
from nvsync.simulator.problems import count
from nvsync.source import read_file

VERSION = 1
_CURE = "write it again with --write-baseline"
_OPCODE = re.compile(r"(?:@\S+\s+)?([\w.:]*)")

_Entry: TypeAlias = tuple[str, tuple[tuple[str, ...], ...]]
_SITE_KEYS = ("kernel", "file", "text")


class Baseline:
    """It holds no undecided finding: that would pass code which nobody has checked."""

    def __init__(self, entries: Iterable[_Entry]) -> None:
        self._entries = Counter(entries)

    @classmethod
    def of(cls, findings: Iterable[Finding]) -> Baseline:
        return cls(_entry(each) for each in findings if each.severity != "undecided")

    @classmethod
    def read(cls, path: str) -> Baseline:
        text = read_file(path).text
        try:
            stored = json.loads(text)
            if (version := stored["version"]) == VERSION:
                return cls(map(_stored_entry, stored["findings"]))
            problem = f"this baseline has version {version!r:.20}, and nvsync reads {VERSION}"
        except json.JSONDecodeError as error:
            place = Location(path, error.lineno, error.colno)
            raise InputError(
                f"this is no baseline: {error.msg}", location=place, cure=_CURE
            ) from None
        except (KeyError, TypeError, ValueError, RecursionError):
            problem = "this JSON is no baseline"
        raise InputError(problem, location=Location(path), cure=_CURE)

    @classmethod
    def require_replaceable(cls, path: str) -> None:
        """A forgotten name would make the program's own file the one to write."""
        if Path(path).is_file() and Path(path).stat().st_size and Path(path).suffix != ".json":
            try:
                cls.read(path)
            except InputError:
                message, cure = (
                    "this file is no baseline, so it stays",
                    "name another, or delete it",
                )
                raise InputError(message, location=Location(path), cure=cure) from None
        if not Path(path).parent.is_dir() or Path(path).is_dir():
            raise InputError("cannot write a file here", location=Location(path or "''"))

    def __or__(self, other: Baseline) -> Baseline:
        return Baseline((self._entries | other._entries).elements())

    def __bytes__(self) -> bytes:
        findings = [
            {"code": code, "sites": [dict(zip(_SITE_KEYS, site, strict=True)) for site in sites]}
            for code, sites in sorted(self._entries.elements())
        ]
        return f"{json.dumps({'version': VERSION, 'findings': findings}, indent=2)}\n".encode()

    def applied(self, report: SessionReport) -> SessionReport:
        """Each entry moves one finding to `ignored`, so a copy of a known fault is new."""
        left, new, known = self._entries.copy(), list[Finding](), list[Finding]()
        for finding in report.findings:
            left[entry := _entry(finding)] -= 1
            (known if left[entry] >= 0 and finding.severity != "undecided" else new).append(finding)
        note = f" The baseline accepts {count(len(known), 'finding')}." if known else ""
        ignored, coverage = (*report.ignored, *known), report.coverage + note
        return replace(report, findings=tuple(new), ignored=ignored, coverage=coverage)


def _entry(finding: Finding) -> _Entry:
    return finding.code, tuple(sorted({*map(_site, finding.sites)}))


def _site(site: Site) -> tuple[str, ...]:
    """Registers are renumbered as lines are, so a line of PTX is known by its opcode."""
    is_ptx = site.location.file.startswith("<") or site.location.line == site.ptx_line
    opcode = _OPCODE.match(site.instruction)
    is_quoted = site.source and not (is_ptx and opcode and opcode[1] in site.source)
    text = site.source if is_quoted else opcode and opcode[1]
    file = "" if site.location.file.startswith("<") else Path(site.location.file).name
    return site.launch.kernel if site.launch else "", file, " ".join((text or "").split())


def _stored_entry(stored: Any) -> _Entry:
    sites = {tuple(str(site[key]) for key in _SITE_KEYS) for site in stored["sites"]}
    return str(stored["code"]), tuple(sorted(sites))
