"""One `nvsync run`. Its processes share a folder, where each keeps what it has found so far."""

from __future__ import annotations

import os
import pickle
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from secrets import token_hex
from time import monotonic_ns

from nvsync.sessions.driver import Driver
from nvsync.sessions.pending import KernelOutput
from nvsync.sessions.report import ProcessOutcome, SessionReport, Tally, program_finding, report_on
from nvsync.sessions.settings import DriverSettings


class Run:
    """Only its user can write to `folder`, so what is there can be unpickled."""

    def __init__(self, folder: Path, progress: Callable[[str], None] | None = None) -> None:
        self.folder, self._progress = folder, progress
        self._settings: DriverSettings = pickle.loads((folder / "settings").read_bytes())
        self.arch, self.gpus = self._settings.arch, self._settings.gpus
        self._interruption = threading.Event()

    @classmethod
    def begin(
        cls, folder: Path, settings: DriverSettings, progress: Callable[[str], None] | None = None
    ) -> Run:
        (folder / "settings").write_bytes(pickle.dumps(settings))
        return cls(folder, progress)

    @property
    def interrupted(self) -> bool:
        return self._interruption.is_set()

    def interrupt(self) -> None:
        """Stops the checks of this process."""
        self._interruption.set()

    def driver(self, show: Callable[[KernelOutput], None] | None = None) -> Driver:
        journal = _JournalFiles(self.folder)
        return Driver(self._settings, journal=journal, progress=self._tell, show=show)

    def report(self, program: str, *, is_late: bool = False) -> SessionReport:
        outcomes = [*_read_journals(self.folder)]
        if is_late:
            message = "the program has not ended in the time that it was given"
            cure = "give smaller inputs, or raise the timeout"
            late = program_finding(program, "time-limit", message, cure)
            outcomes.append(ProcessOutcome(Tally(), [late]))
        return report_on(program, outcomes)

    def _tell(self, text: str) -> None:
        if self.interrupted:
            raise KeyboardInterrupt
        if self._progress:
            self._progress(text)


class _JournalFiles:
    """Whenever the process dies, the files are whole. A forked process starts its own."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._process = folder, 0

    def __call__(self, tally: Tally, news: ProcessOutcome | None) -> None:
        if self._process != os.getpid():
            self._process = os.getpid()
            self._path = self._folder / f"{monotonic_ns():020}-{token_hex(4)}.tally"
            self._path.touch()
        if news:
            draft = self._path.with_suffix(".draft")
            draft.write_bytes(pickle.dumps(news))
            draft.replace(self._path.with_suffix(".found"))
        with self._path.open("r+b", buffering=0) as file:  # a pickle ignores what follows it
            file.write(pickle.dumps(tally))


def _read_journals(folder: Path) -> Iterator[ProcessOutcome]:
    for path in sorted(folder.glob("*.tally")):
        if data := path.read_bytes():
            tally, found = pickle.loads(data), path.with_suffix(".found")
            outcome = pickle.loads(found.read_bytes()) if found.exists() else ProcessOutcome(tally)
            yield replace(outcome, tally=tally)
