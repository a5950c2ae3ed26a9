"""A program's work on simulated GPUs: memory, streams and launches, and one report on it all."""

from nvsync.sessions.driver import MULTIPROCESSORS, Driver
from nvsync.sessions.host_arrays import HostArrays
from nvsync.sessions.library import Library
from nvsync.sessions.order import Mark, Stream
from nvsync.sessions.report import SessionReport
from nvsync.sessions.run import Run
from nvsync.sessions.settings import DriverSettings

__all__ = [
    "MULTIPROCESSORS",
    "Driver",
    "DriverSettings",
    "HostArrays",
    "Library",
    "Mark",
    "Run",
    "SessionReport",
    "Stream",
]
