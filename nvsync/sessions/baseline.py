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

# A finding's code, and for each of its sites the values of the keys below.
_Fingerprint: TypeAlias = tuple[str, tuple[tuple[str, ...], ...]]
_SITE_KEYS = ("kernel", "file", "text")


class Baseline:
    """It holds no undecided finding: that would pass code which nobody has checked."""

    def __init__(self, entries: Iterable[_Fingerprint]) -> None:
        self._entries = Counter(entries)

    @classmethod
    def of(cls, findings: Iterable[Finding]) -> Baseline:
        return cls(_fingerprint(each) for each in findings if each.severity != "undecided")

    @classmethod
    def read(cls, path: str) -> Baseline:
        text = read_file(path).text
        try:
            stored = json.loads(text)
            if (version := stored["version"]) == VERSION:
                return cls(map(_stored_fingerprint, stored["findings"]))
            message = f"this baseline has version {version!r:.20}, and nvsync reads {VERSION}"
        except json.JSONDecodeError as error:
            place = Location(path, error.lineno, error.colno)
            raise InputError(
                f"this is no baseline: {error.msg}", location=place, cure=_CURE
            ) from None
        except (KeyError, TypeError, ValueError, RecursionError):
            message = "this JSON is no baseline"
        raise InputError(message, location=Location(path), cure=_CURE)

    @classmethod
    def require_replaceable(cls, path: str) -> None:
        """A forgotten name would make the program's own file the one to write."""
        file = Path(path)
        if file.is_file() and file.stat().st_size and file.suffix != ".json":
            try:
                cls.read(path)
            except InputError:
                message = "this file is no baseline, so it stays"
                cure = "name another, or delete it"
                raise InputError(message, location=Location(path), cure=cure) from None
        if not file.parent.is_dir() or file.is_dir():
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
            left[entry := _fingerprint(finding)] -= 1
            (known if left[entry] >= 0 and finding.severity != "undecided" else new).append(finding)
        note = f" The baseline accepts {count(len(known), 'finding')}." if known else ""
        ignored, coverage = (*report.ignored, *known), report.coverage + note
        return replace(report, findings=tuple(new), ignored=ignored, coverage=coverage)


def _fingerprint(finding: Finding) -> _Fingerprint:
    return finding.code, tuple(sorted({*map(_site, finding.sites)}))


def _site(site: Site) -> tuple[str, ...]:
    """Registers are renumbered as lines are, so a line of PTX is known by its opcode."""
    has_file = not site.location.file.startswith("<")
    is_ptx = not has_file or site.location.line == site.ptx_line
    opcode, source = _OPCODE.findall(site.instruction)[0], site.source
    text = source if source and not (is_ptx and opcode in source) else opcode
    if not (source or is_ptx):  # the opcode alone would accept a new fault on another line
        text = f"line {site.location.line}" if site.location.line else ""
    file = Path(site.location.file).name if has_file else ""
    return site.launch.kernel if site.launch else "", file, " ".join(text.split())


def _stored_fingerprint(stored: Any) -> _Fingerprint:
    sites = {tuple(str(site[key]) for key in _SITE_KEYS) for site in stored["sites"]}
    return str(stored["code"]), tuple(sorted(sites))
