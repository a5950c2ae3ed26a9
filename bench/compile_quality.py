"""Whether our kernels run as fast as those of the bare -O3 script. Needs a GPU and CuPy.

python -m bench.compile_quality
"""

import sys

import cupy as cp

import nvsync
from ir_tests.toolchain.bare import bare_ptx
from ir_tests.toolchain.timed_kernels import ARCH, KERNELS, TILE

# For each kernel: the floats of its input, its n and its grid.
SIZES = {
    "reduction": (1 << 26, 1 << 26, 1056),
    "pipeline": (2048 * TILE, 2048, 1),
    "grid_barrier": (2 * 132 * 256, 1000, 132),
    "matmul": (2048 * 2048, 2048, (128, 128)),
}


def run(kernel, name):
    """The milliseconds of a launch, and the memory that it leaves."""
    size, n, grid = SIZES[name]
    x = (cp.arange(size) % 7).astype(cp.float32)
    second = cp.zeros(size, cp.int32 if name == "grid_barrier" else cp.float32)
    start, end = cp.cuda.Event(), cp.cuda.Event()
    kernel.launch(x, second, n, grid=grid)  # keeps the GPU busy until the timed one is queued
    start.record()
    kernel.launch(x, second, n, grid=grid)
    end.record()
    kernel.wait()
    end.synchronize()
    return cp.cuda.get_elapsed_time(start, end), x if name == "grid_barrier" else second


def main():
    for name, build in KERNELS.items():
        binaries = [nvsync.compile(source, ARCH) for source in (build(1), bare_ptx(str(build(1))))]
        kernels = list(map(nvsync.load, binaries))
        if not cp.array_equal(*(run(kernel, name)[1] for kernel in kernels)):
            sys.exit(f"{name}: the results differ")
        rounds = [[run(kernel, name)[0] for kernel in kernels] for _ in range(30)]
        ours, bare = map(min, zip(*rounds, strict=True))
        print(f"{name}: {ours:.4f} ms against {bare:.4f} ms, a ratio of {ours / bare:.3f}")


if __name__ == "__main__":
    main()
