"""The worker process: runs LLVM and the assemblers, where a crash costs the caller nothing.

A request is a pickled `(module, function, arguments)` on stdin. The reply, on the original stdout,
is `(True, result)` or `(False, exception)`. What the tools print lands in stderr, a file that the
caller reads.
"""

from __future__ import annotations

import os
import pickle
import select
import signal
import sys
import threading
from importlib import import_module


def serve() -> None:
    requests = sys.stdin.buffer
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    threading.Thread(target=_die_with_caller, daemon=True).start()
    while requests.peek(1):
        module, function, arguments = pickle.load(requests)
        try:
            reply = True, getattr(import_module(module), function)(*arguments)
        except Exception as error:
            reply = False, error
        pickle.dump(reply, replies, pickle.HIGHEST_PROTOCOL)
        replies.flush()
    os._exit(0)


def _die_with_caller() -> None:
    """Even a caller that was killed closes our stdin. The group holds a running ptxas too."""
    hangup = select.poll()
    hangup.register(0, 0)
    hangup.poll()
    os.killpg(0, signal.SIGKILL)
