"""Real compiler output and the known cases give their documented results once we compile them."""

import warnings

import numpy as np
import pytest

import nvsync
from ir_tests.support import SHARED, needs_shared, shared_files


def values(count):
    return np.random.default_rng(7).integers(-1000, 1000, count, dtype=np.int32)


def poison(*shape):
    return np.full(shape, -12345, np.int32)


def reduce(run):
    data, out = values(700), poison(3)
    run(data, out, 700, grid=3, block=256)
    return out, np.add.reduceat(data, [0, 256, 512])


def rust_reduce(run):
    data, out = values(256), poison(2)
    expected = data.reshape(2, 128).sum(1)
    run(data, out, grid=2, block=128)
    return out, expected


def transpose(run):
    data, out = values(20 * 37).reshape(20, 37), poison(37, 20)
    run(data, out, 20, 37, grid=(3, 2), block=(16, 16))
    return out, data.T


def scan(run):
    data, out = values(256).reshape(2, 128), poison(2, 128)
    run(data, out, grid=2, block=128)
    return out, data.cumsum(1)


def vote(run, columns=4):
    # Even values tell `!= 0` from a truncation to one bit.
    data = 2 * np.stack([values(128) % 3, np.ones(128, np.int32), np.zeros(128, np.int32)])
    out = poison(3, columns)
    run(data, out, grid=3, block=128)
    expected = [np.count_nonzero(data, 1), data.all(1), data.any(1), [128] * 3]
    return out, np.stack(expected[:columns], 1)


def named(run):
    data, out = values(256).reshape(2, 128), poison(2, 128)
    run(data, out, grid=2, block=128)
    t = np.arange(128)
    f = data[:, (159 - (t ^ 64)) & 127] + 1
    return out, np.where(t < 64, 2 * f[:, t ^ 1], f[:, t ^ 32])


def named_asm(run):
    data, out = values(5 * 32).reshape(5, 32), poison(32)
    run(data, out, 5, block=64)
    return out, data.sum(0)[::-1]


def warp(run):
    data, out = values(256).reshape(2, 128), poison(2, 2)
    run(data, out, grid=2, block=128)
    return out, np.stack([data.sum(1), (data & 1).sum(1)], 1)


def row_sum(run, nulls=0):
    data, out = values(3 * 512).reshape(3, 512), poison(3)
    run(data, out, *[None] * nulls, grid=3, block=128, shared=16)
    return out, data.sum(1)


KERNELS = {f.__name__: f for f in (reduce, transpose, scan, vote, named, named_asm, warp, row_sum)}
VARIANTS = {
    ("rust185", "reduce"): rust_reduce,
    ("numba", "vote"): lambda run: vote(run, columns=3),
    ("triton39", "row_sum"): lambda run: row_sum(run, nulls=2),
}


def compiled(source, arch="sm_90"):
    with warnings.catch_warnings(action="ignore", category=nvsync.NvsyncWarning):
        return nvsync.compile(source, arch)


@pytest.mark.parametrize("path", shared_files("corpus/compilers/*.ll", "corpus/compilers/*.bc"))
def test_corpus_kernel(path, run):
    producer, kernel, *_ = path.stem.split("-")
    binary = compiled(nvsync.upgrade(path).text)
    launcher = VARIANTS.get((producer, kernel), KERNELS[kernel])
    actual, expected = launcher(lambda *args, **shape: run(binary, *args, **shape))
    np.testing.assert_array_equal(actual, expected)


T = np.arange(64)
CASE_RESULTS = {
    "legacy_barriers": 63 - T + 33,
    "renamed_barrier_no_id_ok": 63 - T,
    "unknown_intrinsic_ok": 63 - T,
    "asm_barrier_not_convergent": 7 * (T > 0),
    "asm_barrier_not_convergent_ok": 7 * (T > 0),
    "asm_poll_no_clobber_ok": [7],
    "asm_wait_duplicate_label_ok": [3] * 64,
    "mbarrier_generic_address_ok": [1] * 64,
    "cluster_barrier_on_sm80_ok": [1] * 64,
    "setmaxnreg_needs_sm90a_ok": [1] * 128,
    "ptx_version_floor": [1] * 64,
    "named_barrier_shared_id_ok": np.arange(128) ^ 32,
    "expect_tx_without_arrive_ok": [1] * 64,
    "mbarrier_stale_parity_ok": [1, 2, 3, 4],
    "bulk_store_no_proxy_fence_ok": T,
    "cluster_exit_during_remote_read_ok": T ^ 32,
    "grid_barrier_too_many_ctas_ok": [1, 2, 3, 0],
    "early_return_before_barrier_ok": (T[:48] + 1) % 48,
    "trap_before_barrier": [7] * 64,
    "float_max_as_integer_ok": np.float32([-1]).view(np.int32),
    "shuffle_double_ok": ((T[:32] ^ 1) + 0.1).view(np.int32),
    "kernel_name_with_dot_ok": [1] * 64,
    "libdevice_not_linked": np.ones(64, np.float32).view(np.int32),
    "atomicrmw_ordering": [3],
    "noalias_across_barrier": [2] * 64,
    "noalias_across_barrier_ok": [2] * 64,
}
CASE_GRIDS = {"grid_barrier_too_many_ctas_ok": 4, "atomicrmw_ordering": 2}


@needs_shared
@pytest.mark.parametrize("name", CASE_RESULTS)
def test_correct_or_repaired_case(name, run):
    binary = compiled(SHARED / "cases" / f"{name}.ll", "sm_90a")
    (kernel,) = binary.kernels.values()
    buffers = [np.zeros(16384, np.int32) for _ in kernel.parameters]
    run(binary, *buffers, grid=CASE_GRIDS.get(name))
    expected = CASE_RESULTS[name]
    np.testing.assert_array_equal(buffers[0][: len(expected)], expected)
