"""The errors and warnings that nvsync raises, and the source positions they name."""

from __future__ import annotations

from dataclasses import dataclass

from nvsync.printable import printable_lines

__all__ = [
    "BuilderError",
    "CompileError",
    "InputError",
    "LaunchError",
    "Location",
    "NvsyncError",
    "NvsyncWarning",
    "PlacementError",
    "TargetError",
    "ToolchainError",
]


@dataclass(frozen=True)
class Location:
    """A place in the user's source. Lines and columns count from 1."""

    file: str
    line: int | None = None
    column: int | None = None
    function: str | None = None

    def __str__(self) -> str:
        return ":".join(str(part) for part in (self.file, self.line, self.column) if part)


class _Diagnostic(Exception):
    """A cause, the place where it lies and its cure."""

    def __init__(
        self, message: str, *, location: Location | None = None, cure: str | None = None
    ) -> None:
        super().__init__(message)
        self.message = message
        self.location = location
        self.cure = cure

    def __str__(self) -> str:
        return self.render()

    def render(self, severity: str | None = None) -> str:
        """The text as a compiler prints it: `file:line: severity: in f: message`, then the cure."""
        function = self.location and self.location.function and f"in {self.location.function}"
        parts = (self.location, severity, function, self.message)
        text = ": ".join(str(part) for part in parts if part)
        return printable_lines(f"{text}\n  help: {self.cure}" if self.cure else text)


class NvsyncError(_Diagnostic):
    """The base of every error that nvsync raises."""


class BuilderError(NvsyncError, ValueError):
    """A builder was given an operand or an option that it cannot take."""


class InputError(NvsyncError, ValueError):
    """A file, a text or an argument is unreadable, malformed or past a limit."""


class CompileError(NvsyncError):
    """Well-formed input cannot be compiled to correct code."""


class PlacementError(CompileError):
    """Two accesses conflict where no barrier can stand. `other` is the place of the first."""

    other: Location | None = None


class TargetError(BuilderError, CompileError):
    """The target is unknown or lacks an operation. Builders and `compile` both raise it."""


class ToolchainError(NvsyncError):
    """A tool that the job needs is missing or too old."""


class LaunchError(NvsyncError):
    """A kernel cannot be loaded or launched, or failed on the GPU."""


class NvsyncWarning(_Diagnostic, UserWarning):
    """Something was repaired, or the result is correct but worse than the code asks for."""
