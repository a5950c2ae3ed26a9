"""Times one check for `bench.check`, in a fresh process, with the nvsync that PYTHONPATH names.

It reads the job from stdin and prints its figures, both as JSON. It uses only the public API, and
nothing else of this checkout, so that it can time any release.
"""

import json
import resource
import sys
import time
from pathlib import Path

import numpy as np

import nvsync

_EMPTY = ".version 8.0\n.target sm_90\n.address_size 64\n.entry k() { ret; }\n"


def measure(ptx, grid, size, floats, limit):
    resource.setrlimit(resource.RLIMIT_CPU, (limit, limit + 1))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    nvsync.check(_EMPTY, block=1)  # the imports
    args = {} if size is None else {2: size}
    if floats:
        args |= {0: np.arange(floats, dtype=np.float32), 1: np.zeros(floats, np.float32)}
    began = time.process_time()
    report = nvsync.check(ptx, grid=grid, args=args)
    seconds = time.process_time() - began
    # Unlike ru_maxrss, this does not start from the parent's.
    status = Path("/proc/self/status").read_text(encoding="utf-8")
    return {
        "seconds": seconds,
        "megabytes": int(status.split("VmHWM:")[1].split()[0]) / 1024,
        "verdict": report.verdict,
        "package": nvsync.__file__,
    }


if __name__ == "__main__":
    json.dump(measure(**json.load(sys.stdin)), sys.stdout)
