"""Launches a small kernel many times, and prints the process's peak memory in KiB."""

import resource
import sys
import warnings

import numpy as np
from numba import cuda


@cuda.jit
def count(data, total):
    data[cuda.grid(1)] += 1
    cuda.atomic.add(total, 0, 1)


warnings.simplefilter("ignore")
style, launches = sys.argv[1], int(sys.argv[2])
data, total = np.zeros(256, np.int32), cuda.to_device(np.zeros(1, np.int32))
if style != "host arrays":
    data = cuda.to_device(data)
streams, done = [cuda.stream(), cuda.stream()] if style == "two streams" else [0, 0], cuda.event()
for number in range(launches):  # only host arrays make it wait
    count[2, 128, streams[number % 2]](data, total)
    done.record(streams[number % 2])
    done.wait(streams[1 - number % 2])
assert total[0] == 256 * launches
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
