"""Draws a run's synchronization events as SVG: for each CTA, a row per warp and per barrier."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeAlias

from nvsync.checker.timeline import Event
from nvsync.reports.parts import Finding
from nvsync.reports.quoting import escape
from nvsync.simulator.lanes import runs

_ROW = 20  # pixels, as in page.html
_WIDTH = 900  # that a short run is stretched to
_NARROWEST, _WIDEST = 12, 90  # of one step of time
_MARK, _DIGIT = 8, 7  # the widths of an event's mark, and of a digit of a phase's number
_NUMBER = re.compile("[0-9]+")
_Phases: TypeAlias = "dict[int, list[Event]]"


def render_chart(events: Sequence[Event], findings: Sequence[Finding]) -> str:
    if not events:
        return (
            '<p class="faint">No events were recorded. Check with <code>timeline=True</code>.</p>'
        )
    chart = _Chart(events, findings)
    by_cta: dict[int, list[Event]] = defaultdict(list)
    barriers: dict[int, dict[str, _Phases]] = defaultdict(dict)
    for event in events:
        by_cta[event.cta].append(event)
        if event.object and event.phase is not None:
            name, _, owner = event.object.partition(" of CTA ")
            phases = barriers[int(owner or event.cta)].setdefault(name, {})
            phases.setdefault(event.phase, []).append(event)
    ctas = "\n".join(chart.cta(n, by_cta[n], barriers[n]) for n in sorted({*by_cta, *barriers}))
    return f'<div class="chart">{ctas}</div>'


class _Chart:
    """Only the order of events means anything, so each time at which one occurs gets a column."""

    def __init__(self, events: Sequence[Event], findings: Sequence[Finding]) -> None:
        times = {time for e in events for time in (e.start, e.end) if time is not None}
        step = min(max(_WIDTH // (len(times) + 1), _NARROWEST), _WIDEST)
        self._x: dict[int | None, int] = {t: 12 + step * i for i, t in enumerate(sorted(times))}
        self._width = self._x[None] = 12 + step * len(times) + 24
        self._findings: dict[int | None, int] = {}  # the first that names each line of PTX
        for number, finding in enumerate(findings, 1):
            for site in finding.sites:
                self._findings.setdefault(site.ptx_line, number)

    def cta(self, cta: int, events: list[Event], barriers: dict[str, _Phases]) -> str:
        warps = 1 + max((warp for event in events for warp in event.warps), default=0)
        in_order = sorted(barriers, key=lambda name: _NUMBER.sub(lambda n: n[0].zfill(9), name))
        names = [*(f"warp {warp}" for warp in range(warps)), *in_order]
        elements = [self._event(event) for event in events]
        for row, name in enumerate(in_order, warps):
            elements += self._phases(row, barriers[name].values())
        labels = "".join(f'<div title="{escape(name)}">{escape(name)}</div>' for name in names)
        return (
            f'<h3>CTA {cta}</h3><div class="cta"><div class="labels">{labels}</div>'
            f'<svg width="{self._width}" height="{_ROW * len(names)}" role="img"'
            f' aria-label="The events of CTA {cta}">{"".join(elements)}</svg></div>'
        )

    def _event(self, event: Event) -> str:
        left, right = self._x[event.start], self._x[event.end]
        finding = self._findings.get(event.ptx_line)
        elements = []
        for first, last in runs(sum(1 << warp for warp in event.warps)):
            box = f'y="{_ROW * first + 3}" height="{_ROW * (last - first + 1) - 6}"'
            if right > left:
                kind = "stuck" if event.end is None else "blocked"
                elements.append(f'<rect class="{kind}" x="{left}" width="{right - left}" {box}/>')
            elements.append(f'<rect class="mark" x="{left - _MARK // 2}" width="{_MARK}" {box}/>')
        notes = [
            " ".join(filter(None, (event.kind, _phase_name(event)))),
            "never released" if event.end is None else "",
            str(event.location),
            f"see finding {finding}" if finding else "",
        ]
        group = _group(f"{event.kind}{' blamed' * bool(finding)}", event, notes, elements)
        return f'<a href="#finding-{finding}">{group}</a>' if finding else group

    def _phases(self, row: int, phases: Iterable[list[Event]]) -> Iterator[str]:
        """A bar from each phase's first event to its last."""
        top = _ROW * row
        for events in phases:
            left = min(self._x[event.start] for event in events) - _MARK // 2
            width = max(self._x[event.end] for event in events) + _MARK // 2 - left
            is_stuck = any(event.end is None for event in events)
            kind, label = "stuck" if is_stuck else "phase", str(events[0].phase)
            elements = [
                f'<rect class="{kind}" x="{left}" y="{top + 3}" width="{width}" height="14"/>'
            ]
            if width >= _DIGIT * len(label):
                elements.append(f'<text x="{left + 1}" y="{top + 14}">{label}</text>')
            notes = [_phase_name(events[0]), "never ends" if is_stuck else ""]
            yield _group("barrier", events[0], notes, elements)


def _phase_name(event: Event) -> str:
    return event.object if event.phase is None else f"{event.object}, phase {event.phase}"


def _group(classes: str, event: Event, notes: list[str], elements: list[str]) -> str:
    """Groups with the same `data-phase` light up together."""
    is_shared = "CTA" in event.object or "cluster" in event.object
    key = _phase_name(event) + ("" if is_shared else f" of CTA {event.cta}")
    phase = f' data-phase="{escape(key)}"' if event.object else ""
    title = "\n".join(map(escape, filter(None, notes)))
    return f'<g class="{classes}"{phase}><title>{title}</title>{"".join(elements)}</g>'
