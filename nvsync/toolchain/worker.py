"""The worker process, where a crash of LLVM or of an assembler costs the caller nothing.

Stdin is a socket to the caller. A request is `(function, arguments, wants_reply)`, and a reply is
`(True, result)` or `(False, exception)`. What the tools print lands in a file of the caller's.
"""

from __future__ import annotations

import os
import pickle
import resource
import select
import signal
import socket
import threading
import time
from contextlib import suppress
from importlib import import_module
from typing import Any

# A worker retires, and its memory returns to the system, when it passes any of these.
_MOST_REPLIES = 1000  # llvmlite and nvJitLink each leak a few kB a compile
_LONGEST_REQUEST_SECONDS = 5
_LONGEST_IDLE_SECONDS = 300


def send(channel: socket.socket, message: object) -> None:
    data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    channel.sendall(len(data).to_bytes(8) + data, socket.MSG_NOSIGNAL)


def receive(channel: socket.socket) -> Any:
    return pickle.loads(_read(channel, int.from_bytes(_read(channel, 8))))


def _read(channel: socket.socket, size: int) -> bytearray:
    data = bytearray(size)
    missing = memoryview(data)
    while missing:
        count = channel.recv_into(missing)
        if not count:
            raise ConnectionError("the other process has ended")
        missing = missing[count:]
    return data


def serve(tool: str) -> None:
    """Runs functions of the module `nvsync.toolchain.<tool>` until it is time to retire."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # When an input uses up the machine's memory, the kernel is to end us, not the caller.
    with suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:  # noqa: PTH123
        score.write("1000")
    threading.Thread(target=_die_with_caller, daemon=True).start()
    channel = socket.socket(fileno=0)
    replies = 0
    while replies < _MOST_REPLIES and select.select([channel], [], [], _LONGEST_IDLE_SECONDS)[0]:
        function, arguments, wants_reply = receive(channel)
        start = time.process_time()
        try:
            reply = True, getattr(import_module(f"{__package__}.{tool}"), function)(*arguments)
        except Exception as error:
            reply = False, error
        if wants_reply:
            send(channel, reply)
            replies += 1
        if time.process_time() - start > _LONGEST_REQUEST_SECONDS:
            break
    os._exit(0)


def _die_with_caller() -> None:
    """Even a caller that was killed hangs up. The process group also holds a running ptxas."""
    hangup = select.poll()
    hangup.register(0, 0)
    hangup.poll()
    os.killpg(0, signal.SIGKILL)
