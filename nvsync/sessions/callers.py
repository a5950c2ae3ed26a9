"""The line of the user's program that asked for some work, and how findings name it."""

from __future__ import annotations

import sys

from nvsync.errors import Location
from nvsync.ptx.flow import Op
from nvsync.reports.sites import HOST
from nvsync.simulator.problems import Party
from nvsync.simulator.tasks import host_call

_RELAYING_PACKAGES = ("nvsync", "triton", "numba", "numba_cuda", "contextlib")


def caller() -> Location:
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").split(".")[0] in _RELAYING_PACKAGES:
        frame = frame.f_back
    return Location(frame.f_code.co_filename, frame.f_lineno)


def host_op(call: str, location: Location | None) -> Op:
    return host_call(call, location or HOST)


def host_party(
    call: str = "", location: Location | None = None, role: str = "called here"
) -> Party:
    return Party(host_op(call, location), role, {})
