"""`nvsync run`."""

from __future__ import annotations

import sys
from pathlib import Path

import click

from nvsync.api.files import replace_file
from nvsync.api.session import driver_settings
from nvsync.hosts.programs import run_program
from nvsync.sessions.baseline import Baseline

from .reporting import Reporting, report_options


@click.command("run", context_settings={"allow_interspersed_args": False})
@click.option("--arch", metavar="A", help="The simulated GPU. Default: sm_90a.")
@click.option("--gpus", metavar="N", type=int, default=1, help="How many there are. Default: 1.")
@click.option("--baseline", metavar="FILE", help="Fail only on findings that it does not hold.")
@click.option("--write-baseline", metavar="FILE", help="Accept all findings, and write them here.")
@report_options
@click.argument("program")
@click.argument("args", nargs=-1, type=click.UNPROCESSED)
def command(
    program: str,
    args: tuple[str, ...],
    arch: str | None,
    gpus: int,
    baseline: str | None,
    write_baseline: str | None,
    reporting: Reporting,
) -> None:
    """Run a program with no GPU, and check each of its launches.

    PROGRAM is a .py file, `python` with its arguments, or an executable from nvcc -cudart shared.
    Python may launch with Triton, Gluon, numba-cuda or nvsync. The report follows the program's
    output. With --json, that output goes to stderr.

    Exit codes, the first that applies: 2 it cannot be started, 1 findings, 3 undecided, or else the
    program's own.
    """
    options = dict(reporting.options)
    progress = options.pop("progress")
    settings = driver_settings(arch, gpus, **options)
    for path in filter(None, (program, *args, baseline, write_baseline)):
        reporting.spare(path)
    known = Baseline(()) if baseline is None else Baseline.read(baseline)
    if write_baseline is not None:
        Baseline.require_replaceable(write_baseline)
    output = sys.stderr.fileno() if reporting.as_json else None
    report, has_ended = run_program((program, *args), settings, progress=progress, stdout=output)
    if write_baseline is not None:
        if has_ended or not Path(write_baseline).exists():
            known = Baseline.of(report.findings)
            replace_file(write_baseline, bytes(known))
        else:  # it may hold findings of launches that this run has not reached
            why = "the program failed or was interrupted; delete it to write it anyway"
            click.echo(f"nvsync: {write_baseline!r} stays as it was: {why}", err=True)
    reporting.finish(known.applied(report))
