"""Runs a program on simulated GPUs, and gathers what all its processes found."""

from __future__ import annotations

import os
import re
import shutil
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from nvsync.errors import InputError, Location
from nvsync.hosts.intercepting import ATTACHED_FILE, FOLDER_VARIABLE
from nvsync.hosts.supervising import Supervisor
from nvsync.sessions import DriverSettings, Run, SessionReport

_PYTHON = re.compile(r"python[0-9.]*t?")
_STARTUP = Path(__file__).with_name("startup")


def run_program(
    command: Sequence[str],
    settings: DriverSettings,
    *,
    progress: Callable[[str], None] | None = None,
    stdout: int | None = None,
) -> tuple[SessionReport, bool]:
    """And whether it has run to its end: it has exited with 0, and nothing has interrupted it.

    A program that dies of a signal has 128 and the signal's number as its exit code.
    """
    name, *arguments = command
    words = [*_start_of(name), *arguments]
    is_python = bool(_PYTHON.fullmatch(Path(words[0]).name)) or words[0] == sys.executable
    with TemporaryDirectory(prefix="nvsync-run-") as folder:
        run = Run.begin(Path(folder), settings, progress)
        paths = filter(None, (str(_STARTUP), os.environ.get("PYTHONPATH")))
        ours = {FOLDER_VARIABLE: folder, "PYTHONPATH": os.pathsep.join(paths)}
        with (
            Supervisor(run.interrupt, settings.deadline) as supervisor,
            nullcontext({}) if is_python else _standing_in(Path(words[0]), run) as theirs,
        ):
            code = supervisor.run(words, {**os.environ, **ours, **theirs}, stdout)
        if is_python and not run.interrupted and not Path(folder, ATTACHED_FILE).exists():
            raise InputError(
                "this Python did not load nvsync, so nothing was checked",
                location=Location(name),
                cure="install nvsync into it, and leave out -E, -I and -S",
            )
        script = next((word for word in command if is_python and word.endswith(".py")), name)
        report = run.report(script, is_late=supervisor.is_late)
    ending = f" The program exited with code {code}." if code else ""
    report = replace(report, program_exit_code=code, coverage=report.coverage + ending)
    return report, not (code or run.interrupted)


def _standing_in(program: Path, run: Run) -> AbstractContextManager[Any]:
    from nvsync.hosts.cuda import standing_in  # which takes a while to load

    return standing_in(program, run)


def _start_of(name: str) -> list[str]:
    if name in ("python", "python3"):
        return [sys.executable]
    if name.endswith(".py") and Path(name).is_file():
        return [sys.executable, name]
    if found := shutil.which(name):
        return [found]
    path, place = Path(name), Location(name or "''")
    if path.is_file() and os.access(path, os.X_OK):
        return [str(path.absolute())]
    if path.is_file():
        cure = "build it first, or use `nvsync check` for IR and PTX"
        raise InputError("this file is not executable", location=place, cure=cure)
    raise InputError(
        "there is no such program", location=place, cure="name an executable or a .py file"
    )
