"""Triton launches. Its arguments name the functions to call."""

import sys
from collections import namedtuple

import numpy as np
import triton
import triton.language as tl
from placing import address, show, tensor
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait
from triton.tools.tensor_descriptor import TensorDescriptor

Pair = namedtuple("Pair", "data factor")


@triton.jit
def scale(pair, out, n, unused, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(pair.data + i, i < n) * pair.factor, i < n)


def plain():
    x, out = np.arange(1003, dtype=np.float32), tensor(np.zeros(1000, np.float32))
    scale[(0,)](Pair(tensor(x), 2.0), out, 1000, None, BLOCK=128)
    scale[lambda meta: (triton.cdiv(1000, meta["BLOCK"]),)](
        Pair(tensor(x)[3:], 2.0), out, 1000, None, BLOCK=128
    )
    show("plain", out, 2 * x[3:])


def out_of_bounds():
    scale[(1,)](
        Pair(tensor(np.ones(100, np.float32)), 2.0),
        tensor(np.ones(128, np.float32)),
        128,
        None,
        128,
    )


@triton.autotune(
    [triton.Config({"BLOCK": size}) for size in (128, 256, 512)], key=["n"], reset_to_zero=["total"]
)
@triton.heuristics({"EVEN": lambda args: args["x"].shape[0] % args["BLOCK"] == 0})
@triton.jit
def add_up(x, total, n, STEP: tl.constexpr, BLOCK: tl.constexpr, EVEN: tl.constexpr):
    i = tl.program_id(0) * min(BLOCK, STEP) + tl.arange(0, BLOCK)
    value = tl.load(x + i, i < n, 0)
    tl.store(x + i, value + 0 * i, i < n)  # the overlapping store
    tl.atomic_add(total, tl.sum(value))


def autotuned(step=512):
    x, total = np.arange(1024, dtype=np.int32), tensor(np.zeros(1, np.int32))
    add_up[lambda meta: (1024 // meta["BLOCK"],)](tensor(x), total, 1024, step)
    show("autotuned", total, [x.sum()])


def faulty_third_configuration():
    autotuned(step=256)


@triton.jit
def produce(data, scratch):
    gdc_launch_dependents()
    i = tl.arange(0, 128)
    tl.store(data + i, tl.load(scratch + i) + i)  # the producer


@triton.jit
def consume(data, scratch, EARLY: tl.constexpr):
    i = tl.arange(0, 128)
    if EARLY == "read":
        tl.store(data + 128 + i, tl.load(data + i))  # the early read
    if EARLY == "write":
        tl.store(scratch + i, i)  # the early write
    gdc_wait()
    tl.store(scratch + i, tl.load(data + i) + 1)


def dependent(early="", launch_pdl=True):
    data, scratch = tensor(np.zeros(256, np.int32)), tensor(np.ones(128, np.int32))
    produce[(1,)](data, scratch)
    consume[(1,)](data, scratch, early, launch_pdl=launch_pdl)
    if early != "write":
        show("dependent", scratch, np.arange(128) + 2)


def early_read():
    dependent("read")


def early_write():
    dependent("write")


def early_read_in_stream_order():
    dependent("read", launch_pdl=False)


@triton.jit
def double_tiles(source, target):
    at = [tl.program_id(0) * 32, tl.program_id(1) * 64]
    target.store(at, source.load(at) * 2)


@triton.jit
def double_tiles_described_here(source, target, rows, columns):
    double_tiles(
        tl.make_tensor_descriptor(source, [rows, columns], [columns, 1], [32, 64]),
        tl.make_tensor_descriptor(target, [rows, columns], [columns, 1], [32, 64]),
    )


def descriptors():
    x = (np.arange(50 * 96) % 101).astype(np.float16).reshape(50, 96)
    source, target = tensor(x), tensor(np.zeros_like(x))
    double_tiles[2, 2](*(TensorDescriptor.from_tensor(each, [32, 64]) for each in (source, target)))
    show("descriptors", target, 2 * x)


def device_descriptors():
    x = (np.arange(50 * 96) % 101).astype(np.float16).reshape(50, 96)
    triton.set_allocator(lambda size, *_: tensor(np.zeros(size, np.int8)))
    target = tensor(np.zeros_like(x))
    double_tiles_described_here[2, 2](tensor(x), target, 50, 96)
    show("device descriptors", target, 2 * x)


@triton.jit
def increment_each(table):
    data = tl.load(table + tl.program_id(0)).to(tl.pointer_type(tl.int32)) + tl.arange(0, 128)
    tl.store(data, tl.load(data) + 1)


def pointer_table():
    group = [tensor(np.full(128, value, np.int32)) for value in (3, 7)]
    increment_each[(2,)](tensor(np.array([address(each) for each in group], np.int64)))
    for each, value in zip(group, (4, 8), strict=True):
        show("pointer table", each, np.full(128, value))


@triton.jit
def multiply(a, b, c, depth):
    rows = tl.program_id(0) * 64
    total = tl.zeros((64, 64), tl.float32)
    for k in range(0, depth, 32):
        total = tl.dot(a.load([rows, k]), b.load([k, 0]), total)
    tl.store(c + (rows + tl.arange(0, 64))[:, None] * 64 + tl.arange(0, 64), total)


def matmul():
    random = np.random.default_rng(0)
    a, b = (random.integers(-3, 4, shape).astype(np.float16) for shape in ((128, 160), (160, 64)))
    c = tensor(np.zeros((128, 64), np.float32))
    tiles = (
        TensorDescriptor.from_tensor(tensor(a), [64, 32]),
        TensorDescriptor.from_tensor(tensor(b), [32, 64]),
    )
    multiply[(2,)](*tiles, c, 160)
    show("matmul", c, a.astype(np.float32) @ b.astype(np.float32))


if __name__ == "__main__":
    for name in sys.argv[1:]:
        globals()[name]()
