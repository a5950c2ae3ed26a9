"""What a launch costs the host, against CuPy's: python -m bench.launch

It needs sm_90 or later, CuPy and PyTorch. Both sides queue the same empty kernel. CuPy has no
tensor maps, so it is handed their finished bytes.
"""

import sys
import time
from functools import partial
from itertools import cycle

import numpy as np

import nvsync
from ir_tests.kernels import finish, start_kernel
from nvsync.ops.kernel import TENSOR_MAP
from nvsync.ops.operands import F32, I32

LAUNCHES, TURNS = 300, 15  # a turn fits the driver's queue, so the host never waits for the GPU


def microseconds(*contenders):
    import cupy

    best = [float("inf")] * len(contenders)
    for _ in range(TURNS):
        for index, launch in enumerate(contenders):
            cupy.cuda.Device().synchronize()
            start = time.perf_counter()
            for _ in range(LAUNCHES):
                launch()
            best[index] = min(best[index], (time.perf_counter() - start) / LAUNCHES * 1e6)
    return best


def both_sides(parameter):
    import cupy

    b, *_ = start_kernel(*[parameter] * 3, I32, arch=nvsync.local_target(), block=128)
    binary, module = finish(b), cupy.cuda.function.Module()
    module.load(binary.cubin)
    return nvsync.load(binary), partial(module.get_function("k"), (4,), (128,))


def cases():
    import cupy
    import torch

    arrays = [cupy.zeros((256, 256), np.float32) for _ in range(3)]
    tensors = [torch.zeros(256, 256, device="cuda") for _ in range(3)]
    ours, theirs = both_sides(F32.as_pointer(1))
    peer = partial(theirs, (*arrays, np.int32(7)))
    yield "three CuPy arrays", peer, partial(ours.launch, *arrays, 7, grid=4)
    yield "three PyTorch tensors", peer, partial(ours.launch, *tensors, 7, grid=4)
    grids = cycle(range(1, 5000))
    yield "a new grid each time", peer, lambda: ours.launch(*arrays, 7, grid=next(grids))

    mapped, theirs = both_sides(TENSOR_MAP)
    peer = partial(theirs, (*[np.zeros(1, "V128")] * 3, np.int32(7)))
    describe = partial(nvsync.TensorMap, box=(32, 32), swizzle="128B")
    for name, three in (("CuPy arrays", arrays), ("PyTorch tensors", tensors)):
        launch = partial(mapped.launch, *map(describe, three), 7, grid=4)
        yield f"three tensor maps of {name}", peer, launch
    anew = lambda: mapped.launch(*map(describe, arrays), 7, grid=4)  # noqa: E731
    yield "three tensor maps, described anew each time", peer, anew


def main():
    if not nvsync.gpu_available():
        sys.exit("this needs a GPU")
    print("| Arguments, beside an integer | CuPy, µs | Ours, µs | Ratio |\n|---|---|---|---|")
    for name, *contenders in cases():
        peer, ours = microseconds(*contenders)
        print(f"| {name} | {peer:.1f} | {ours:.1f} | {ours / peer:.2f} |", flush=True)


if __name__ == "__main__":
    main()
