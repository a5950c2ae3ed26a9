"""Times one check of a square product for `bench.products`, with the nvsync that PYTHONPATH names.

It reads the job from stdin and prints its figures, both as JSON.
"""

import json
import sys
import time

import numpy as np

import nvsync

_EMPTY = ".version 8.0\n.target sm_90\n.address_size 64\n.entry k() { ret; }\n"


def measure(ptx, size, maps, **launch):
    a, b, c = np.random.default_rng(0).normal(size=(3, size, size)).astype("f2")
    args = [] if maps else [a, b, c]
    for matrix, (box, swizzle) in zip((a, b, c), maps, strict=False):
        args += [nvsync.TensorMap(matrix, box=tuple(box), swizzle=swizzle), size, size, size, 1]
    nvsync.check(_EMPTY, block=1)  # the imports
    began = time.process_time()
    report = nvsync.check(ptx, args=dict(enumerate([*args, size, size, size])), **launch)
    return {"seconds": time.process_time() - began, "verdict": report.verdict}


if __name__ == "__main__":
    json.dump(measure(**json.load(sys.stdin)), sys.stdout)
