"""The protocols against CUDA C++ on the GPU: python -m bench.protocols [--variants]

It needs sm_90 or later, nvcc, ptxas and CuPy, which launches both sides. Contenders take turns,
each turn on a state buffer at another address. The floor is our loop with no ordering.
"""

import argparse
import random
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np

import nvsync
from bench import protocols_kernels as kernels
from bench.protocols_grid_variants import VARIANTS
from examples import bulk_pipeline, jacobi

TURNS = 15
BARRIER_ROUNDS, MBARRIER_ROUNDS, JACOBI_STEPS = 1000, 20_000, 1000
STREAM_BYTES = 1 << 31


@dataclass(frozen=True)
class Row:
    case: str
    unit: str
    peer: list[float]  # a time for each turn
    ours: list[float]  # assembled as a whole program, as nvcc does
    linked: list[float]  # assembled by nvJitLink
    floor: list[float]

    def __str__(self):
        peer, ours, linked, floor = map(median, (self.peer, self.ours, self.linked, self.floor))
        times = (f"{time:.0f} {self.unit}" for time in (peer, ours, floor))
        ratios = (f"{peer / time:.3f}" for time in (ours, max(self.ours), linked))
        return f"| {' | '.join((self.case, *times, *ratios))} |"


class Bench:
    def __init__(self):
        import cupy

        self.cupy, self.arch = cupy, str(nvsync.local_target())
        self.sms = cupy.cuda.Device().attributes["MultiProcessorCount"]
        self._buffers, self._random = [], random.Random(0)
        with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
            source = Path(__file__).with_name("protocols_peers.cu")
            options = ["-O3", "-std=c++17", "-cubin", f"-arch={self.arch}"]
            subprocess.run(["nvcc", *options, source, "-o", cubin.name], check=True)
            self.peers = self.load(Path(cubin.name).read_bytes())

    def load(self, cubin):
        module = self.cupy.cuda.function.Module()
        module.load(cubin)
        return module

    def ours(self, source, whole_program=True):
        return self.load(nvsync.compile(source, self.arch, whole_program=whole_program).cubin)

    def three_ways(self, module):
        """As a whole program, linked, and with no release and no acquire."""
        ptx = nvsync.compile(module, self.arch, assemble=False).ptx
        unordered = re.sub(r"\b(ld|red)\.(?:acquire|release)", r"\1.relaxed", ptx)
        return self.ours(module), self.ours(module, whole_program=False), self.ours(unordered)

    def zeros(self, words):
        """At a new address, and at any multiple of 256 bytes within a page."""
        start = 64 * self._random.randrange(16)
        self._buffers.append(self.cupy.zeros(start + words, np.uint32))
        return self._buffers[-1][start:]

    def nanoseconds(self, launch):
        """The second of two launches is timed, so that the GPU is never idle in between."""
        start, end = self.cupy.cuda.Event(), self.cupy.cuda.Event()
        launch()
        start.record()
        launch()
        end.record()
        end.synchronize()
        return self.cupy.cuda.get_elapsed_time(start, end) * 1e6

    def grid_time(self, module, name, ctas, threads, rounds=BARRIER_ROUNDS, ordered=True):
        state = self.zeros(1 << 16)
        data = self.cupy.zeros((3, ctas * threads), np.uint32)
        kernel, arguments = module.get_function(name), (state, data, np.uint32(rounds))
        launch = partial(kernel, (ctas,), (threads,), arguments, enable_cooperative_groups=True)
        time = self.nanoseconds(launch) / rounds
        assert name == "grid_empty" or not ordered or (data[2] == rounds).all()
        return time

    def grid_shapes(self):
        return [
            (self.sms, 256),
            *((self.sms * 2048 // size, size) for size in (1024, 512, 256, 64)),
        ]


def race(*contenders, turns=TURNS):
    times = [[measure() for measure in contenders] for _ in range(turns)]
    return [*zip(*times, strict=True)]


def grid_rows(bench):
    *modules, floor = bench.peers, *bench.three_ways(kernels.grid_barriers(bench.arch))
    for name, case in (("grid_empty", ""), ("grid_exchange", " with data")):
        for shape in bench.grid_shapes():
            time = partial(bench.grid_time, name=name, ctas=shape[0], threads=shape[1])
            times = race(*(partial(time, m) for m in modules), partial(time, floor, ordered=False))
            yield Row(f"grid barrier{case}, {shape[0]} x {shape[1]}", "ns", *times)


def mbarrier_rows(bench):
    module, floor = (kernels.mbarriers(bench.arch, ordered) for ordered in (True, False))
    modules = bench.peers, bench.ours(module), bench.ours(module, False), bench.ours(floor)

    def time(module, name, threads):
        launch = partial(module.get_function(name), (1,), (threads,), (np.uint32(MBARRIER_ROUNDS),))
        return bench.nanoseconds(launch) / MBARRIER_ROUNDS

    for name, case, threads in (
        ("mbarrier_ping_pong", "between two warps", 64),
        ("mbarrier_all", "of 256 threads", 256),
    ):
        times = race(*(partial(time, module, name, threads) for module in modules))
        yield Row(f"mbarrier round trip {case}", "ns", *times)


def pipeline_rows(bench):
    cupy, count = bench.cupy, STREAM_BYTES // (16 * bulk_pipeline.TILE)
    x = cupy.random.default_rng(0).random(STREAM_BYTES // 4, np.float32)
    y, expected = cupy.empty_like(x), 2 * x + 1

    def time(launch, wanted=expected):
        y.fill(np.nan)
        microseconds = bench.nanoseconds(launch) / 1000
        assert (y == wanted).all()
        return microseconds

    def stream(whole_program, watchdog=None):
        module = bulk_pipeline.build(bench.arch, watchdog)
        kernel = nvsync.load(nvsync.compile(module, bench.arch, whole_program=whole_program))
        ctas = count // bulk_pipeline.TILES_PER_CTA
        return partial(time, partial(kernel.launch, x, y, count, grid=ctas))

    copy = partial(y.data.copy_from_device_async, x.data, STREAM_BYTES)
    plain = partial(bench.peers.get_function("stream"), (len(x) // 1024,), (256,), (x, y))
    ours, watched = ([stream(whole, watchdog) for whole in (True, False)] for watchdog in (None, 2))
    peer, *times, floor = race(partial(time, copy, x), *ours, *watched, partial(time, plain))
    yield Row(f"pipeline, {STREAM_BYTES >> 30} GiB", "us", peer, *times[:2], floor)
    yield Row("pipeline, watchdog on against off", "us", times[0], *times[2:], floor)


def jacobi_rows(bench):
    for n in (128, 256):
        u = np.random.default_rng(0).random((n, n), np.float32)
        time = partial(_jacobi_time, bench, u)
        expected = jacobi.reference(u, 2 * JACOBI_STEPS)
        graphs = [partial(time, partial(_as_graph, bench, rows), expected) for rows in (4, 8, 32)]
        for halo in (jacobi.HALO, 1):
            modules = bench.three_ways(jacobi.build(bench.arch, halo=halo))
            ours = [
                partial(time, partial(_persistent, bench, module, halo), wanted)
                for module, wanted in zip(modules, (expected, expected, None), strict=True)
            ]
            *peers, whole, linked, floor = race(*graphs, *ours, turns=7)
            case = (
                f"Jacobi {n} x {n}, a grid barrier every {f'{halo} steps' if halo > 1 else 'step'}"
            )
            yield Row(case, "ns", min(peers, key=median), whole, linked, floor)


def _jacobi_time(bench, u, prepare, expected):
    planes = bench.cupy.asarray(np.stack([u, u]))
    time = bench.nanoseconds(prepare(planes)) / JACOBI_STEPS
    assert expected is None or (planes[0].get() == expected).all()
    return time


def _as_graph(bench, rows, planes):
    step, n = bench.peers.get_function("jacobi_step"), planes.shape[1]
    with bench.cupy.cuda.Stream() as stream:
        stream.begin_capture()
        for index in range(JACOBI_STEPS):
            arguments = (planes[index % 2], planes[1 - index % 2], np.int32(n))
            step((-(-n // 32), -(-n // rows)), (32, rows), arguments)
        return stream.end_capture().launch


def _persistent(bench, module, halo, planes):
    n, side = planes.shape[1], jacobi.SIDE
    across, state = -(-n // (side - 2 * halo)), bench.zeros(nvsync.grid.STATE_BYTES // 4)
    arguments = (planes, np.int32(n), np.int32(JACOBI_STEPS // halo), state)
    kernel = module.get_function("jacobi")
    return partial(kernel, (across,) * 2, (side,) * 2, arguments, enable_cooperative_groups=True)


def print_variants(bench):
    shapes = bench.grid_shapes()
    print("| Grid barrier, ns |", " | ".join(f"{ctas} x {size}" for ctas, size in shapes), "|")
    print("|---" * (1 + len(shapes)) + "|")
    modules = {"`grid.sync()`": bench.peers, "ours": bench.ours(kernels.grid_barriers(bench.arch))}
    for variant in VARIANTS:
        cluster = variant.cluster if variant.cluster > 1 else None
        modules[variant] = bench.ours(kernels.grid_barriers(bench.arch, variant.prepare, cluster))
    for name, module in modules.items():
        # The GPU holds fewer CTAs in clusters.
        fitting = shapes[:4] if getattr(name, "cluster", 1) > 1 else shapes
        timers = [partial(bench.grid_time, module, "grid_empty", *shape, 500) for shape in fitting]
        print(f"| {name} |", " | ".join(f"{median(t):.0f}" for t in race(*timers, turns=7)), "|")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--variants", action="store_true", help="time the other grid barriers")
    options = parser.parse_args()
    if not nvsync.gpu_available():
        sys.exit("this needs a GPU")
    bench = Bench()
    if options.variants:
        print_variants(bench)
        return
    print("| Case | Peer | Ours | Floor | Speed-up | In the worst turn | By nvJitLink |")
    print("|---" * 7 + "|")
    for measure in (grid_rows, mbarrier_rows, pipeline_rows, jacobi_rows):
        for row in measure(bench):
            print(row, flush=True)


if __name__ == "__main__":
    main()
