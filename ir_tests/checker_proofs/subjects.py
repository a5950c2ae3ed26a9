"""Correct kernels from four compilers: how to make and launch each, and its result by NumPy."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pytest

from ir_tests.checker_proofs import compilers

X = np.random.RandomState(1).randint(1, 1000, 512).astype(np.int32)
ROWS = X.reshape(8, 64)
T = np.arange(128)
A, B = (np.float16(np.random.RandomState(2).randint(-3, 4, s)) for s in ((64, 160), (160, 64)))
LOGITS = np.float32(X / 200)


@dataclass(frozen=True)
class Subject:
    """Its arguments are `inputs`, the output, `scalars`, then zeroed buffers for any others."""

    name: str
    compiler: str
    make: Callable
    expected: np.ndarray
    block: int = 64
    grid: int = 1
    inputs: tuple = (X,)
    scalars: tuple = ()
    cooperative: bool = False
    spins: bool = False  # on a flag in memory, so that no proof covers every schedule
    multiplies_matrices: bool = False  # whose products the reference does not compute

    @cached_property
    def program(self):
        return self.make()

    def shape(self, program):
        return {"grid": self.grid, "block": self.block, "shared": program.shared}

    def arguments(self, program):
        given = [*map(np.copy, self.inputs), np.zeros_like(self.expected), *self.scalars]
        spare = len(program.kernel.parameters) - len(given)
        return given + [np.zeros(1024, np.int32) for _ in range(spare)]

    def is_right(self, arguments):
        return np.allclose(arguments[len(self.inputs)], self.expected, rtol=1e-5, atol=0)


def _subject(compiler, name, expected, make, **options):
    expected = np.ascontiguousarray(expected, "f4" if compiler == "Triton" else "i4").ravel()
    return Subject(name, compiler, make, expected, **options)


def _cuda(file, name, expected, **options):
    return _subject("NVRTC", name, expected, lambda: compilers.nvrtc(file, name), **options)


def _numba(name, expected):
    return _subject("numba-cuda", name, expected, lambda: compilers.numba(name), block=128)


def _built(name, expected, block=64, cluster=None, **options):
    def make():
        return compilers.built(name, block=block, cluster=cluster)

    return _subject("nvsync", name, expected, make, block=block, **options)


def _softmax():
    def make():
        return compilers.triton("triton_softmax", 90, "*fp32 *fp32 i32", BLOCK=512)

    expected = np.exp(LOGITS[:400]) / np.exp(LOGITS[:400]).sum()
    options = {"block": 128, "inputs": (LOGITS,), "scalars": (400,)}
    return _subject("Triton", "triton_softmax", expected, make, **options)


def _matmul(sm):
    def make():
        return compilers.triton("triton_matmul", sm, "*fp16 *fp16 *fp32 i32", SIDE=64, STEP=32)

    options = {"block": 128, "inputs": (A, B), "scalars": (160,), "multiplies_matrices": True}
    return _subject("Triton", f"triton_matmul_sm{sm}", np.float32(A) @ B, make, **options)


def _sum_reversed(rows):
    return ROWS[:rows].sum(0)[::-1]


_ALL = [
    _cuda("libcudacxx.cu", "barrier_rotate", X[(T + 96) % 128], block=128),
    _cuda("libcudacxx.cu", "barrier_memcpy", X[127 - T], block=128),
    _cuda("libcudacxx.cu", "pipeline_sum", _sum_reversed(4)),
    _cuda("libcudacxx.cu", "atomic_handoff", _sum_reversed(1), grid=2, spins=True),
    _cuda("libcudacxx.cu", "bulk_pipeline", _sum_reversed(6), block=96),
    _cuda("groups.cu", "group_reduce", X[T].sum(), block=128),
    _cuda("groups.cu", "group_scan", X[T].reshape(16, 8).cumsum(1)[:, ::-1], block=128),
    _cuda("groups.cu", "group_memcpy", X[127 - T], block=128),
    _cuda("groups.cu", "cluster_swap", X[T ^ 64], grid=2),
    _cuda("groups.cu", "grid_reverse", X[255::-1], grid=4, cooperative=True, spins=True),
    _cuda("patterns.cu", "named_pairs", X[T ^ 63], block=128),
    _cuda("patterns.cu", "named_ring", _sum_reversed(4), block=96),
    _cuda("patterns.cu", "last_block", _sum_reversed(3), grid=3, spins=True),
    _cuda("patterns.cu", "spin_lock", ROWS[:3].sum(0), grid=3, spins=True),
    _cuda("patterns.cu", "fenced_chain", ROWS[:3].sum(0), grid=3, spins=True),
    _cuda("patterns.cu", "bulk_store", X[T ^ 63]),
    _cuda("patterns.cu", "split_loads", _sum_reversed(3)),
    _cuda("patterns.cu", "cluster_mailbox", X[T ^ 64], grid=2),
    _cuda("patterns.cu", "peer_copy", X[T ^ 64], grid=2),
    _numba("numba_scan", X[T].cumsum()),
    _numba("numba_histogram", np.bincount(X[T] & 15, minlength=16)),
    _numba("numba_shuffle", X[T].reshape(4, 32).sum(1)),
    _softmax(),
    _matmul(80),
    _matmul(90),
    _built("flag_gather", _sum_reversed(3), grid=3, spins=True),
    _built("ordered_sum", ROWS[:3].sum(0), grid=3, spins=True),
    _built("grid_swap", X[127 - T], grid=2, spins=True),
    _built("cluster_total", [X[T].sum()] * 128, grid=2, cluster=2),
    _built("thread_ring", _sum_reversed(5), block=96),
    _built("cp_async_ring", _sum_reversed(5), block=96),
    _built("bulk_ring", _sum_reversed(5), block=96),
    _built("multicast_ring", [_sum_reversed(5)] * 2, block=96, grid=2, cluster=2),
]
SUBJECTS = {subject.name: subject for subject in _ALL}
_PACKAGES = {"numba-cuda": "numba_cuda", "Triton": "triton"}


def available(name):
    """The subject. Skips the test where its compiler is not installed."""
    subject = SUBJECTS[name]
    pytest.importorskip(_PACKAGES.get(subject.compiler, "nvsync"))
    if subject.compiler == "NVRTC" and not all(compilers.include_folders()):
        pytest.skip("the headers of libcu++ or of the CUDA runtime are not installed")
    return subject
