"""A report as one HTML page that loads nothing: the verdict, the findings and the timeline."""

from __future__ import annotations

from importlib.resources import files
from string import Template
from typing import TYPE_CHECKING

from nvsync.checker.timeline import MAX_EVENTS
from nvsync.reports.parts import Finding, Site
from nvsync.reports.printable import escape
from nvsync.reports.timeline_chart import render_chart

if TYPE_CHECKING:
    from nvsync.reports.report import Report


def render_page(report: Report) -> str:
    template = Template(files(__package__).joinpath("page.html").read_text(encoding="utf-8"))
    shapes = {"grid": report.grid, "block": report.block, "cluster": report.cluster}
    facts = [f"{name} {'&times;'.join(map(str, shape))}" for name, shape in shapes.items()]
    if report.resident is not None:
        facts.append(f"{report.resident} resident")
    timeline = render_chart(report.timeline, report.findings)
    if len(report.timeline) == MAX_EVENTS:
        timeline = f"<p><b>Only the first {MAX_EVENTS:,} events are shown.</b></p>{timeline}"
    return template.substitute(
        kernel=escape(report.source_name or report.kernel),
        verdict=report.verdict,
        summary=report.summary(),
        facts=" &middot; ".join(facts),
        coverage=escape(report.coverage),
        findings="".join(_finding(*numbered) for numbered in enumerate(report.findings, 1)),
        gaps="".join(_list(*titled) for titled in report.gaps().items()),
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
