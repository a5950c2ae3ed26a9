"""`nvsync check`."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import replace
from itertools import filterfalse
from typing import Any

import click

from nvsync.api.checking import check
from nvsync.reports import Repeat
from nvsync.source import read_argument

from .arguments import is_open, parse_arguments
from .options import count_option, shape_option
from .reporting import Reporting, report_options

_REPEATED = (
    "arch",
    "kernel",
    "block",
    "grid",
    "cluster",
    "shared",
    "resident",
    "schedules",
    "max_steps",
)


@click.command("check")
@click.argument("file", type=click.Path(readable=False))
@click.option("--arch", metavar="A", help="The target to compile IR for, such as sm_90a.")
@click.option("--kernel", metavar="K", help="The kernel to check, if the file has several.")
@shape_option("--block", "Threads in a CTA. Default: the kernel's own.")
@shape_option("--grid", "CTAs in the grid. Default: one cluster.")
@shape_option("--cluster", "CTAs in a cluster. Default: the kernel's own.")
@count_option("--shared", "BYTES", 0, "Dynamic shared memory. Default: none.")
@count_option("--resident", "CTAS", 1, "How many CTAs can run at once. Default: all.")
@click.option(
    "--arg",
    "arguments",
    metavar="NAME_OR_INDEX=VALUE",
    multiple=True,
    help="A kernel argument; indices count from 0. Repeat it for each.",
)
@click.option("--search", is_flag=True, help="Vary what is not given, to find a launch that fails.")
@count_option("--budget", "LAUNCHES", 1, "How many the search tries. Default: some seconds' worth.")
@count_option("--jobs", "N", 1, "Processes for the search. Default: 1.")
@report_options
def command(file: str, arguments: tuple[str, ...], reporting: Reporting, **options: Any) -> None:
    """Find a kernel's deadlocks and races, with no GPU.

    FILE is .ll, .bc or .ptx from any compiler, or - for stdin. The verdict covers one launch shape
    and one set of inputs. A pointer or 64-bit parameter that is not given gets a zeroed buffer of
    its own; any other scalar is unknown. A VALUE is one of:

    \b
      a number       42, 0xff, 0.5
      an array       data.npy, int32:3,1,7*4
      data           random, random:0..63, sorted:0..63, permutation
      a range        4..64, 16..4096/16 (with --search)
      pointers       table:a.npy,b.npy
      a tensor map   tensormap:shape=128x64,dtype=float16,box=64x32,swizzle=64B
                     tensormap:file=data.npy,box=64x32

    Exit codes: 0 verified, 1 findings, 2 bad input or usage, 3 undecided.
    """
    reporting.spare(file)
    args = parse_arguments(arguments)
    given = {name: value for name, value in options.items() if value is not None}
    report = check(read_argument(file), args=args, **given, **reporting.options)
    if report.search:
        others = {**given, **reporting.options}
        repeats = (
            replace(repeat, command=_command(file, arguments, others, repeat))
            for repeat in report.search.repeats
        )
        report = replace(report, search=replace(report.search, repeats=tuple(repeats)))
    reporting.finish(report)


def _command(file: str, arguments: Sequence[str], given: dict[str, Any], repeat: Repeat) -> str:
    """The user's own, with what the search has chosen in place of what it could vary."""
    words = ["nvsync", "check", f"./{file}" if file.startswith("-") and file != "-" else file]
    for name, value in {**given, **repeat.options}.items():
        if name == "ignore":
            words += (word for waiver in value for word in ("--ignore", waiver))
        elif name in _REPEATED:
            text = ",".join(map(str, value)) if isinstance(value, tuple | list) else str(value)
            words += (f"--{name.replace('_', '-')}", text)
    chosen = (f"{key}={value}" for key, value in repeat.options["args"].items())
    for argument in (*filterfalse(is_open, arguments), *chosen):
        words += ("--arg", argument)
    return shlex.join(words)
