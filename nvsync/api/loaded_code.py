"""A source on the simulated GPUs of a driver."""

from __future__ import annotations

from nvsync.api.subject import Subject, read_ptx
from nvsync.reports import Sources, find_kernel
from nvsync.sessions import Driver
from nvsync.sessions.device_arrays import OwnedBuffer
from nvsync.simulator.memory import Buffer
from nvsync.source import Source
from nvsync.target import Target
from nvsync.toolchain.binary import Binary


class LoadedCode:
    """It `is_own` if it comes from a module that this process has built."""

    def __init__(
        self, driver: Driver, source: Binary | Source, arch: Target | None = None, *, is_own: bool
    ) -> None:
        texts, _, binary = read_ptx(source, arch)
        self.library = driver.load(texts, binary.warnings if binary else (), is_own=is_own)
        self.variables: dict[Buffer, OwnedBuffer] = {}
        self._ir = binary.ir if binary else ""
        self._subjects: dict[str | None, Subject] = {}

    def subject(self, kernel: str | None) -> Subject:
        if kernel not in self._subjects:
            modules, texts = self.library.modules, self.library.texts
            function = find_kernel(modules, kernel)
            self._subjects[kernel] = Subject(modules, function, Sources(texts), "", (), self._ir)
        return self._subjects[kernel]


def argument_names(subject: Subject) -> list[str]:
    """What findings call the arrays that its kernel is given."""
    return [name or f"argument {index}" for index, name in enumerate(subject.names)]
