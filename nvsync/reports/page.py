"""A report as one HTML page that loads nothing: the verdict, the findings and the timeline."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from importlib.resources import files
from string import Template

from nvsync.checker.timeline import MAX_EVENTS, Event
from nvsync.reports.parts import Finding, Site
from nvsync.reports.quoting import escape
from nvsync.reports.timeline_chart import render_chart


def render_page(
    *,
    kernel: str,
    verdict: str,
    summary: str,
    sizes: Mapping[str, Sequence[int]],
    resident: int | None,
    coverage: str,
    findings: Sequence[Finding],
    gaps: Mapping[str, list[str]],
    events: Sequence[Event],
) -> str:
    template = Template(files(__package__).joinpath("page.html").read_text(encoding="utf-8"))
    facts = [f"{name} {'&times;'.join(map(str, size))}" for name, size in sizes.items()]
    if resident is not None:
        facts.append(f"{resident} resident")
    timeline = render_chart(events, findings)
    if len(events) == MAX_EVENTS:
        timeline = f"<p><b>Only the first {MAX_EVENTS:,} events are shown.</b></p>{timeline}"
    return template.substitute(
        kernel=escape(kernel),
        verdict=verdict,
        summary=summary,
        facts=" &middot; ".join(facts),
        coverage=escape(coverage),
        findings="".join(_finding(*numbered) for numbered in enumerate(findings, 1)),
        gaps="".join(_list(*titled) for titled in gaps.items()),
        timeline=timeline,
    )


def _list(title: str, lines: list[str]) -> str:
    items = "".join(f"<li><code>{escape(line)}</code></li>" for line in lines)
    return f"<h2>{title}</h2><ul>{items}</ul>"


def _finding(number: int, finding: Finding) -> str:
    cure = f'<p class="cure"><b>help:</b> {escape(finding.cure)}</p>' if finding.cure else ""
    return f"""
<article class="{finding.severity}" id="finding-{number}">
<h3><span class="number">{number}</span> <span class="severity">{finding.severity}</span>
<code>{escape(finding.code)}</code></h3>
<p>{escape(finding.message)}</p>{"".join(map(_site, finding.sites))}{cure}
</article>"""


def _site(site: Site) -> str:
    lines = [escape(site.source.strip())] if site.source else []
    if site.instruction and site.instruction.split()[0] not in (site.source or ""):
        lines.append(f'<span class="faint">{escape(site.instruction)}</span>')
    lines += (f'<span class="faint">  {escape(call)}</span>' for call in site.calls())
    code = "<pre>{}</pre>".format("\n".join(lines)) if lines else ""
    role = escape(": ".join(filter(None, (site.who(), site.role))))
    return f'\n<div class="site"><code>{escape(str(site.location))}</code> {role}{code}</div>'
