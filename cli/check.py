"""`nvsync check`."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from nvsync.api.arguments import parse_arguments
from nvsync.api.checking import check
from nvsync.api.files import replace_file
from nvsync.source import read_argument

_SHAPE = re.compile(r"[0-9]{1,10}(?:,[0-9]{1,10}){0,2}")
_Decorator = Callable[[Callable[..., None]], Callable[..., None]]


def _shape(ctx: click.Context, option: click.Parameter, text: str | None) -> tuple[int, ...] | None:
    if text is None:
        return None
    if not _SHAPE.fullmatch(text.replace(", ", ",")):
        raise click.BadParameter(f"expected X, X,Y or X,Y,Z, such as 16,16, not {text!r:.40}")
    return tuple(map(int, text.split(",")))


def _shape_option(name: str, meaning: str) -> _Decorator:
    return click.option(name, metavar="X[,Y[,Z]]", callback=_shape, help=meaning)


def _count_option(name: str, metavar: str, least: int, meaning: str) -> _Decorator:
    return click.option(name, metavar=metavar, type=click.IntRange(least), help=meaning)


@click.command("check")
@click.argument("file", type=click.Path(readable=False))
@click.option("--arch", metavar="A", help="The target to compile IR for, such as sm_90a.")
@click.option("--kernel", metavar="K", help="The kernel to check, if the file has several.")
@_shape_option("--block", "Threads in a CTA. Default: the kernel's own.")
@_shape_option("--grid", "CTAs in the grid. Default: one cluster.")
@_shape_option("--cluster", "CTAs in a cluster. Default: the kernel's own.")
@_count_option("--shared", "BYTES", 0, "Dynamic shared memory. Default: none.")
@_count_option("--resident", "CTAS", 1, "How many CTAs can run at once. Default: all.")
@click.option(
    "--arg",
    "arguments",
    metavar="NAME_OR_INDEX=VALUE",
    multiple=True,
    help="A kernel argument; indices count from 0. Repeat it for each.",
)
@_count_option("--schedules", "N", 1, "How many to explore where one does not speak for all.")
@_count_option("--max-steps", "N", 1, "Give up, undecided, after this many steps.")
@click.option("--strict", is_flag=True, help="Fail on warnings too.")
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
@click.option("--html", metavar="OUT", help="Also write a page with the findings and a timeline.")
def command(
    file: str,
    arguments: tuple[str, ...],
    strict: bool,
    as_json: bool,
    html: str | None,
    **options: Any,
) -> None:
    """Find a kernel's deadlocks and races, with no GPU.

    FILE is .ll, .bc or .ptx from any compiler, or - for stdin. The verdict covers one launch shape
    and one set of inputs. A pointer or 64-bit parameter that is not given gets a zeroed buffer of
    its own; any other scalar is unknown. A VALUE is one of:

    \b
      a number       42, 0xff, 0.5
      an array       data.npy
      a tensor map   tensormap:shape=128x64,dtype=float16,box=64x32,swizzle=64B
                     tensormap:file=data.npy,box=64x32

    Exit codes: 0 verified, 1 findings, 2 bad input or usage, 3 undecided.
    """
    if html is not None:
        _check_page_name(html)
    args = parse_arguments(arguments)
    source = read_argument(file)
    given = {name: value for name, value in options.items() if value is not None}
    report = check(source, args=args, timeline=html is not None, **given)
    text = json.dumps(report.to_dict(), indent=2) if as_json else report.render()
    click.echo(text.encode("utf-8", "replace"))
    if html is not None:
        replace_file(html, report.to_html().encode())
    sys.exit(report.exit_code(strict=strict))


def _check_page_name(name: str) -> None:
    """`--html` looks like a flag, so the word after it may have been meant as something else."""
    if name.startswith("-") or Path(name).suffix in (".ll", ".bc", ".ptx", ".npy"):
        raise click.UsageError(f"--html takes the name of the page to write, not {name!r}")
