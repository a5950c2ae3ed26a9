"""Kernels of the kinds that neural networks use. Its arguments name the functions to call."""

import math
import sys

import numpy as np
import triton
import triton.language as tl
from placing import host, show, tensor
from triton.language.extra import libdevice

random = np.random.default_rng(0)


def close(name, result, expected, tolerance=1e-5):
    np.testing.assert_allclose(host(result), expected, rtol=tolerance, atol=tolerance)
    print(name, "is close")


def softmax_of(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


@triton.jit
def normalise_rows(x, out, rows, width, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    for row in tl.range(tl.program_id(0), rows, tl.num_programs(0), num_stages=3):
        values = tl.load(x + row * width + i, i < width, -math.inf)
        powers = tl.exp(values - tl.max(values))
        tl.store(out + row * width + i, powers / tl.sum(powers), i < width)


def softmax():
    """Persistent, and launched from its compiled form."""
    x = random.standard_normal((37, 200), np.float32)
    arguments = tensor(x), tensor(np.zeros_like(x)), 37, 200, 256
    compiled = normalise_rows.warmup(*arguments, grid=(1,))
    units = triton.runtime.driver.active.utils.get_device_properties(0)["multiprocessor_count"]
    compiled[min(units, 37), 1, 1](*arguments)
    close("softmax", arguments[1], softmax_of(x))


@triton.jit
def drop(x, out, seed):
    i = tl.program_id(0) * 256 + tl.arange(0, 256)
    tl.store(out + i, tl.where(tl.rand(seed, i) < 0.25, 0, tl.load(x + i)))


def dropout():
    x, out = np.arange(1, 1025, dtype=np.int32), tensor(np.zeros(1024, np.int32))
    drop[(4,)](tensor(x), out, 7)
    assert 200 < np.count_nonzero(host(out) == 0) < 310
    show("dropout", out, np.where(host(out), x, 0))


@triton.jit
def activate(x):
    at = x + tl.arange(0, 512)
    tl.store(at, libdevice.erf(tl.load(at)))


def library_function():
    x = random.standard_normal(512, np.float32)
    result = tensor(x.copy())
    activate[(1,)](result)
    close("erf", result, [math.erf(each) for each in x])


@triton.jit
def sum_gradients(gradients, totals, locks):
    i, group = tl.arange(0, 256), tl.program_id(0) % 2
    own = tl.load(gradients + tl.program_id(0) * 256 + i)
    while tl.atomic_cas(locks + group, 0, 1):
        pass
    tl.store(totals + group * 256 + i, tl.load(totals + group * 256 + i) + own)
    tl.debug_barrier()
    tl.atomic_xchg(locks + group, 0)


def locked_sum():
    gradients, totals = (
        random.integers(0, 9, (3, 2, 256), np.int32),
        tensor(np.zeros((2, 256), np.int32)),
    )
    sum_gradients[(6,)](tensor(gradients), totals, tensor(np.zeros(2, np.int32)))
    show("locked sum", totals, gradients.sum(0))


@triton.jit
def attend(queries, keys, values, out, length):
    tile = tl.arange(0, 64)[:, None] * 32 + tl.arange(0, 32)
    own = tl.program_id(0) * 64 * 32 + tile
    q, result = tl.load(queries + own), tl.zeros((64, 32), tl.float32)
    top, total = tl.full((64,), -math.inf, tl.float32), tl.zeros((64,), tl.float32)
    for start in range(0, length, 64):
        scores = tl.dot(q, tl.load(keys + start * 32 + tile).T)
        higher = tl.maximum(top, tl.max(scores, 1))
        weights, decay = tl.exp(scores - higher[:, None]), tl.exp(top - higher)
        result = tl.dot(
            weights.to(tl.float16), tl.load(values + start * 32 + tile), result * decay[:, None]
        )
        top, total = higher, total * decay + tl.sum(weights, 1)
    tl.store(out + own, result / total[:, None])


def attention():
    q, k, v = (random.standard_normal((3, 192, 32)) / 2).astype(np.float16)
    out = tensor(np.zeros((192, 32), np.float32))
    attend[(3,)](tensor(q), tensor(k), tensor(v), out, 192)
    close("attention", out, softmax_of(q.astype(float) @ k.astype(float).T) @ v, 2e-3)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        globals()[name]()
