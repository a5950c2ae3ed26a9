"""`nvsync upgrade`."""

from __future__ import annotations

import os
import sys
from dataclasses import asdict
from itertools import compress
from typing import Any

import click
from click.core import ParameterSource

from nvsync.api.files import ir_files
from nvsync.api.upgrading import Upgraded, bitcode_error, count_changes, upgrade
from nvsync.errors import InputError, Location, NvsyncError, NvsyncWarning
from nvsync.source import read_argument
from nvsync.target import DIALECTS, Dialect

from .notices import notify
from .progress import with_progress

_JSON_VERSION = 1


@click.command("upgrade")
@click.argument(
    "paths", metavar="PATH...", nargs=-1, required=True, type=click.Path(readable=False)
)
@click.option(
    "--to",
    type=click.Choice(DIALECTS),
    default="llvm22",
    show_default=True,
    help="The reader to write barriers for. llvm20 stands for older versions too.",
)
@click.option("--asm", is_flag=True, help="Also convert inline asm that is exactly one barrier.")
@click.option("-o", "--output", metavar="OUT", help="Write the one input's result to OUT.")
@click.option("-i", "--in-place", is_flag=True, help="Replace the files that change, atomically.")
@click.option("--check", is_flag=True, help="Write nothing; exit with 1 if anything would change.")
@click.option("--diff", is_flag=True, help="Print a unified diff, not the text.")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON report, not the text.")
def command(
    paths: tuple[str, ...],
    to: Dialect,
    asm: bool,
    output: str | None,
    in_place: bool,
    check: bool,
    diff: bool,
    as_json: bool,
) -> None:
    """Rewrite the NVVM barrier calls in LLVM IR, and no other byte.

    PATH is a .ll or .bc file, a folder to search for .ll files, or - for stdin. One file is
    printed; for more, use -i, --check, --diff or --json. Bitcode comes out as LLVM 22 text.

    Choose --to by the oldest tool that will read the result. Older readers (LLVM 20, libNVVM, and
    for reductions LLVM 21) turn the new names into external calls without a word, so the kernel
    compiles with no barrier in it.

    Exit codes: 0 fine, 1 --check found something to change, 2 bad input or usage.
    """
    files = ir_files(paths)
    if output is None and not (in_place or check or diff or as_json):
        output = "-"
    _check_usage(paths, files, output, in_place, check, prints=diff or as_json)
    verb = "would change" if output is None and not in_place else "changed"
    has_to = click.get_current_context().get_parameter_source("to") != ParameterSource.DEFAULT
    text_only = list(compress(("-i", "--diff", "--to"), (in_place, diff, has_to)))
    reports, changed, failed = [], 0, 0
    for path in with_progress(files):
        try:
            source = read_argument(path)
            if in_place and not os.path.isfile(path):  # noqa: PTH113 - pathlib loads slowly
                message, cure = "-i cannot replace a pipe or a device", "use -o, or print it"
                raise InputError(message, location=Location(path), cure=cure)
            if source.is_bitcode and text_only:
                raise bitcode_error(source, f"use {text_only[0]} on")
            result = upgrade(source, to=to, asm=asm)
            _write(result, path if in_place and result.changed else output)
        except NvsyncError as error:
            failed += 1
            notify(error.render("error"))
            reports.append(_report(path, error=_diagnostic(error)))
            continue
        changed += result.changed
        if as_json:
            reports.append(_report(path, **_details(result, diff)))
        elif diff:
            _print(result.diff())
        _tell(result, verb)
    if as_json:
        import json

        click.echo(json.dumps({"version": _JSON_VERSION, "to": to, "files": reports}, indent=2))
    summary = f"{_count(changed, 'file')} {verb}, {len(files) - changed - failed} unchanged"
    notify(summary + (f", {failed} failed" if failed else ""))
    sys.exit(2 if failed else int(check and changed > 0))


def _check_usage(
    paths: tuple[str, ...],
    files: list[str],
    output: str | None,
    in_place: bool,
    check: bool,
    prints: bool,
) -> None:
    if (output is not None) + in_place + check > 1:
        raise click.UsageError("-o, -i and --check exclude each other")
    if in_place and "-" in paths:
        raise click.UsageError("-i cannot replace stdin")
    if output is None:
        return
    if files != list(paths) or len(files) > 1:
        raise click.UsageError("for a folder or several files, use -i, --check, --diff or --json")
    if output == "-" and prints:
        raise click.UsageError("-o - would mix the text with the output of --diff or --json")
    if output.endswith(".bc"):
        raise click.UsageError("the result is text, not bitcode: give -o a name that ends in .ll")


def _write(result: Upgraded, path: str | None) -> None:
    if path == "-":
        _print(result.data)
    elif path is not None:
        result.write(path)


def _print(data: bytes) -> None:
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def _tell(result: Upgraded, verb: str) -> None:
    for warning in result.warnings:
        notify(warning.render("warning"))
    if result.changed and result.source.is_bitcode:
        notify(f"{result.source.name}: bitcode, which LLVM upgrades as it loads")
    elif result.changed:
        kinds = count_changes(result)
        counts = ", ".join(_count(kinds[kind], kind) for kind in ("call", "declaration"))
        notify(f"{result.source.name}: {verb} {counts}")


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def _report(path: str, **fields: Any) -> dict[str, Any]:
    return {"file": path, "changed": False, "changes": [], "warnings": [], "error": None, **fields}


def _details(result: Upgraded, diff: bool) -> dict[str, Any]:
    return {
        "changed": result.changed,
        "changes": [asdict(change) for change in result.changes],
        "warnings": [_diagnostic(warning) for warning in result.warnings],
        **({"diff": result.diff().decode("utf-8", "surrogateescape")} if diff else {}),
    }


def _diagnostic(diagnostic: NvsyncError | NvsyncWarning) -> dict[str, Any]:
    place = diagnostic.location or Location("")
    return {
        "line": place.line,
        "column": place.column,
        "message": diagnostic.message,
        "cure": diagnostic.cure,
    }
