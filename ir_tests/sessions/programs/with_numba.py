"""numba-cuda launches. Its arguments name the functions to call."""

import os
import sys

import numpy as np
from numba import cuda

import nvsync.hosts.numba.loading  # noqa: F401


def show(name, array, expected):
    np.testing.assert_array_equal(array, expected)
    print(name, array.sum())


@cuda.jit
def reverse(data, waits):
    tile, t = cuda.shared.array(64, np.int32), cuda.threadIdx.x
    tile[t] = data[cuda.grid(1)]  # the store
    if waits:
        cuda.syncthreads()
    data[cuda.grid(1)] = tile[63 - t]  # the load


@cuda.jit
def add(data, amount):
    if cuda.grid(1) < data.size:
        data[cuda.grid(1)] += amount  # the update


def host_arrays(waits=True):
    data = np.arange(128, dtype=np.int32)
    reverse[2, 64](data, waits)
    show("host arrays", data, np.arange(128).reshape(2, 64)[:, ::-1].ravel())


def no_barrier():
    host_arrays(waits=False)


def crash_after_a_fault():
    reverse[1, 64](cuda.to_device(np.zeros(64, np.int32)), False)
    os.abort()


def device_arrays():
    data = cuda.to_device(np.arange(100, dtype=np.float32))
    add.forall(50)(data[::2], np.float32(0.5))
    data[1] = 7
    copy = cuda.device_array_like(data)
    copy.copy_to_device(data)
    expected = np.arange(100) + 0.5 * (np.arange(100) % 2 == 0)
    expected[1] = 7
    show("device arrays", copy.copy_to_host(), expected)
    assert copy[2] == 2.5


def streams(with_event=True):
    first, second, done = cuda.stream(), cuda.stream(), cuda.event()
    pinned = cuda.pinned_array(64, np.int64)
    pinned[:] = 1
    data = cuda.to_device(pinned, stream=first)
    add[1, 64, first](data, 2)
    done.record(first)
    if with_event:
        done.wait(second)
    add[1, 64, second](data, 4)  # the second launch
    data.copy_to_host(pinned, stream=second)
    second.synchronize()
    show("streams", pinned, np.full(64, 7))


def no_event():
    streams(with_event=False)


def shared_with_the_host():
    for data in (cuda.mapped_array(64, np.int32), cuda.managed_array(64, np.int32)):
        data[:] = 1
        add[1, 64](data, 2)
        cuda.synchronize()
        show("shared with the host", np.array(data), np.full(64, 3))


@cuda.jit
def rotate(data, steps, waits):
    grid, i = cuda.cg.this_grid(), cuda.grid(1)
    for _ in range(steps):
        value = data[(i + 32) % data.size]
        if waits:
            grid.sync()
        data[i] = value
        grid.sync()


def grid_sync(waits=True):
    data = np.arange(96)
    rotate[3, 32](data, 2, waits)
    (kernel,) = rotate.overloads.values()
    assert kernel.max_cooperative_grid_blocks(32) >= 3
    show("grid sync", data, np.roll(np.arange(96), -64))


def no_grid_sync():
    grid_sync(waits=False)


TWICE = (
    """extern "C" __device__ int twice(int *result, int value) { *result = 2 * value; return 0; }"""
)


def linked_source():
    twice = cuda.declare_device("twice", "int32(int32)", link=cuda.CUSource(TWICE))

    @cuda.jit
    def double(data):
        data[cuda.grid(1)] = twice(data[cuda.grid(1)])

    data = np.arange(32, dtype=np.int32)
    double[1, 32](data)
    show("linked source", data, 2 * np.arange(32))


def exception():
    @cuda.jit(debug=True, opt=False)
    def refuse(limit):
        if cuda.threadIdx.x == limit:
            raise ValueError("too far")

    refuse[1, 4](4)
    try:
        refuse[1, 4](3)
    except ValueError as error:
        print("exception", str(error).rpartition(": ")[2])


def second_gpu():
    with cuda.gpus[1]:
        data = cuda.to_device(np.zeros(32))
        add[1, 32](data, 1.0)
        show(f"device {cuda.get_current_device().id}", data.copy_to_host(), np.ones(32))


def ipc():
    cuda.to_device(np.zeros(4)).get_ipc_handle()


if __name__ == "__main__":
    for name in sys.argv[1:]:
        globals()[name]()
