"""The kernels whose compile is timed are real: they give the right results."""

import numpy as np
import pytest

import nvsync
from ir_tests.toolchain import timed_kernels as kernels
from ir_tests.toolchain.bare import bare_ptx, link
from ir_tests.toolchain.modules import code_of


def start(build, size):
    x = np.random.default_rng(0).integers(0, 9, size).astype(np.float32)
    return nvsync.compile(build(3), kernels.ARCH), x, np.zeros_like(x)


def test_reduction(run):
    binary, x, out = start(kernels.reduction, 3 * 512)
    run(binary, x, out, x.size, grid=2)
    np.testing.assert_array_equal(out[:2], x.reshape(3, 2, 256).sum((0, 2)) + 3)


def test_pipeline(run):
    binary, x, out = start(kernels.pipeline, 9 * kernels.TILE)
    run(binary, x, out, 9, grid=1)
    np.testing.assert_array_equal(out, x + 3)


def test_grid_barrier(run):
    binary, x, _ = start(kernels.grid_barrier, 2 * 768)
    expected = np.roll(x[:768], -512) + 6
    run(binary, x, np.zeros(nvsync.grid.STATE_BYTES // 4, np.int32), 2, grid=3)
    np.testing.assert_array_equal(x[:768], expected)


def test_matmul(run):
    binary, x, out = start(kernels.matmul, (32, 32))
    run(binary, x, out, 32, grid=(2, 2))
    np.testing.assert_array_equal(out, x @ x + 3)


@pytest.mark.parametrize("name", kernels.KERNELS)
def test_the_bare_script_compiles_it(name):
    assert name in code_of(link(bare_ptx(str(kernels.KERNELS[name](1)))))
