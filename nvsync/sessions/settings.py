"""What the user has asked of a driver."""

from __future__ import annotations

from dataclasses import dataclass

from nvsync.target import Target


@dataclass(frozen=True)
class DriverSettings:
    arch: Target
    gpus: int = 1
    schedules: int | None = None
    max_steps: int = 100_000_000  # for each launch
    deadline: float | None = None  # as `time.monotonic` counts
    ignore: tuple[str, ...] = ()
    timeline: bool = False
