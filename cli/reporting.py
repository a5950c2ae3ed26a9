"""The options and the output that every command with a verdict shares."""

from __future__ import annotations

import functools
import json
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from time import monotonic
from typing import Any, NoReturn

import click

from nvsync.api.files import replace_file
from nvsync.reports import Report
from nvsync.reports.sources import SOURCE_SUFFIXES

from .inputs import replaced_input
from .notices import notify
from .options import Decorator, count_option

_PROGRESS_SECONDS = 5


_OPTIONS: tuple[Decorator, ...] = (
    count_option("--schedules", "N", 1, "The most runs, where one does not speak for all."),
    count_option("--max-steps", "N", 1, "Give up, undecided, after this many steps."),
    click.option(
        "--timeout",
        metavar="SECONDS",
        type=click.FloatRange(0, min_open=True),
        help="Give up, undecided, after this long.",
    ),
    click.option(
        "--ignore",
        metavar="CODE[@FILE[:LINE]]",
        multiple=True,
        help="Waive a finding. Repeat it for each.",
    ),
    click.option("--strict", is_flag=True, help="Fail on warnings too."),
    click.option("--json", "as_json", is_flag=True, help="Print the report as JSON."),
    click.option("--html", metavar="OUT", help="Also write a page with findings and a timeline."),
)


@dataclass(frozen=True)
class Reporting:
    """What the user chose. `options` are keywords of `nvsync.check`."""

    strict: bool
    as_json: bool
    html: str | None
    options: dict[str, Any]

    def spare(self, path: str) -> None:
        """Refuses to let the page replace an input. `-` is stdin."""
        if self.html and replaced_input([self.html], [path]):
            raise click.UsageError(f"--html would replace the input {self.html!r}")

    def finish(self, report: Report) -> NoReturn:
        """Prints the report, writes its page, and exits with its code."""
        click.echo(json.dumps(report.to_dict(), indent=2) if self.as_json else str(report).encode())
        if self.html is not None:
            replace_file(self.html, report.to_html().encode())
        sys.exit(report.exit_code(strict=self.strict))


def report_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the options, and hands them to `command` as `reporting`."""

    @functools.wraps(command)
    def wrapped(strict: bool, as_json: bool, html: str | None, **others: Any) -> None:
        # `--html` looks like a flag, so the word after it may have been meant as something else.
        if html and (html.startswith("-") or _is_input_name(html)):
            raise click.UsageError(f"--html takes the name of the page to write, not {html!r}")
        given = {name: others.pop(name) for name in ("schedules", "max_steps", "timeout", "ignore")}
        options = {name: value for name, value in given.items() if value is not None}
        options |= {"timeline": html is not None, "progress": _Progress()}
        command(reporting=Reporting(strict, as_json, html, options), **others)

    decorated: Callable[..., None] = wrapped
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return decorated


def _is_input_name(name: str) -> bool:
    suffixes = {Path(each).suffix.lower() for each in (name, os.path.realpath(name))}
    return bool(suffixes & {*SOURCE_SUFFIXES, ".bc", ".npy"})


class _Progress:
    """Short work prints nothing."""

    def __init__(self) -> None:
        self._start = self._last = monotonic()

    def __call__(self, text: str) -> None:
        if monotonic() - self._last >= _PROGRESS_SECONDS:
            self._last = monotonic()
            with suppress(OSError):  # a closed stderr must not cost the verdict
                notify(f"nvsync: after {self._last - self._start:.0f} s: {text}")
