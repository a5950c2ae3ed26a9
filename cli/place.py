"""`nvsync place`."""

from __future__ import annotations

import json
import sys
from dataclasses import asdict
from typing import Any

import click

from nvsync.api.placing import Placed, attempt
from nvsync.errors import NvsyncError, NvsyncWarning, PlacementError
from nvsync.source import read_argument
from nvsync.target import DIALECTS, Dialect

from .notices import notify
from .options import shape_option

_JSON_VERSION = 1


@click.command("place")
@click.argument("file")
@shape_option("--block", "The only block that the result is for. Default: the kernel's, else any.")
@click.option("--prune", is_flag=True, help="Also remove plain barriers that order nothing.")
@click.option("--to", type=click.Choice(DIALECTS), help="The reader.  [default: the module's]")
@click.option("-o", "--output", metavar="OUT", help="Write to OUT, not to stdout.")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON report, not the text.")
def command(
    file: str,
    block: tuple[int, ...] | None,
    prune: bool,
    to: Dialect | None,
    output: str | None,
    as_json: bool,
) -> None:
    """Add the barriers that the shared-memory accesses in LLVM IR need.

    FILE is IR text or bitcode, or - for stdin. The result behaves as if the whole CTA made each
    access before the next. Each barrier is explained on stderr by two lines that it separates.

    Exit codes: 0 fine, with or without warnings; 1 a conflict that no barrier can mend, and
    nothing is written; 2 bad input or usage.
    """
    if output == "-" and as_json:
        raise click.UsageError("-o - would mix the text with the output of --json")
    if output and output.endswith(".bc"):
        raise click.UsageError("the result is text, not bitcode: give -o a name that ends in .ll")
    placed, errors = attempt(read_argument(file), block, prune, to)
    if not errors and output not in (None, "-"):
        placed.write(output or "")
    elif not errors and not as_json:
        click.echo(placed.data, nl=False)
    if as_json:
        click.echo(json.dumps(_report(placed, errors), indent=2))
    else:
        for place in placed.removed:
            notify(f"{place.file}:{place.line}: removed a barrier that orders nothing")
        for note in (*placed.added, *placed.left_alone):
            notify(str(note))
    for warning in placed.warnings:
        notify(warning.render("warning"))
    for error in errors:
        notify(error.render("error"))
    if errors:
        sys.exit(1)
    removed = f", {len(placed.removed)} removed" * prune
    count = len(placed.added)
    notify(f"{placed.source.name}: {count} barrier{'s' * (count != 1)} added{removed}")


def _report(placed: Placed, errors: list[PlacementError]) -> dict[str, Any]:
    return {
        "version": _JSON_VERSION,
        "file": placed.source.name,
        "changed": placed.changed,
        "added": [asdict(each) for each in placed.added],
        "removed": [asdict(each) for each in placed.removed],
        "left_alone": [asdict(each) for each in placed.left_alone],
        "warnings": [_diagnostic(each) for each in placed.warnings],
        "errors": [{**_diagnostic(e), "other": e.other and asdict(e.other)} for e in errors],
    }


def _diagnostic(diagnostic: NvsyncError | NvsyncWarning) -> dict[str, Any]:
    location = diagnostic.location and asdict(diagnostic.location)
    return {"location": location, "message": diagnostic.message, "cure": diagnostic.cure}
