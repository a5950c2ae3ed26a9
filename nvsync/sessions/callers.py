"""The line of the user's program that asked for some work."""

from __future__ import annotations

import sys

from nvsync.errors import Location

_RELAYING_PACKAGES = ("nvsync", "triton", "numba", "numba_cuda", "contextlib")


def caller() -> Location:
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").split(".")[0] in _RELAYING_PACKAGES:
        frame = frame.f_back
    return Location(frame.f_code.co_filename, frame.f_lineno)
