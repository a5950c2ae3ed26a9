"""The protocols against CUDA C++ on the GPU: python -m bench.protocols [--plot FILE] [--variants]

It needs sm_90 or later, nvcc, ptxas and CuPy, which launches both sides. Contenders take turns,
each turn on fresh buffers, and the median counts. The floor is our loop with no ordering.
"""

import argparse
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
BARRIER_ROUNDS, MBARRIER_ROUNDS, JACOBI_STEPS = 2000, 20_000, 1000
STREAM_BYTES = 1 << 31


@dataclass(frozen=True)
class Row:
    case: str
    goal: float | None  # the peer's time over ours
    unit: str
    peer: float
    ours: float  # assembled as a whole program, as nvcc does
    linked: float  # assembled by nvJitLink
    floor: float

    def __str__(self):
        ratio = self.peer / self.ours
        verdict = f"{self.goal}: {'met' if ratio >= self.goal else 'missed'}" if self.goal else ""
        times = (f"{time:.1f} {self.unit}" for time in (self.peer, self.ours, self.floor))
        cells = (self.case, *times, f"{ratio:.2f}", verdict, f"{self.peer / self.linked:.2f}")
        return f"| {' | '.join(cells)} |"


class Bench:
    def __init__(self):
        import cupy

        self.cupy, self.arch = cupy, str(nvsync.local_target())
        self.sms = cupy.cuda.Device().attributes["MultiProcessorCount"]
        self._buffers = []  # kept, so that each turn's state lies at a new address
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
        self._buffers.append(self.cupy.zeros(words, np.uint32))
        return self._buffers[-1]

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
    return map(median, zip(*times, strict=True))


def grid_rows(bench):
    *modules, floor = bench.peers, *bench.three_ways(kernels.grid_barriers(bench.arch))
    for name, case, goal in (("grid_empty", "", 1.3), ("grid_exchange", " with data", 1)):
        for shape in bench.grid_shapes():
            time = partial(bench.grid_time, name=name, ctas=shape[0], threads=shape[1])
            times = race(*(partial(time, m) for m in modules), partial(time, floor, ordered=False))
            yield Row(f"grid barrier{case}, {shape[0]} x {shape[1]}", goal, "ns", *times)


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
        yield Row(f"mbarrier round trip {case}", 1, "ns", *times)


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
    yield Row(f"pipeline, {STREAM_BYTES >> 30} GiB", 0.95, "us", peer, *times[:2], floor)
    yield Row("pipeline, watchdog on against off", 0.952, "us", times[0], *times[2:], floor)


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
            yield Row(case, 1.5, "ns", min(peers), whole, linked, floor)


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
        print(f"| {name} |", " | ".join(f"{time:.0f}" for time in race(*timers, turns=7)), "|")


def plot(rows, path):
    import matplotlib.pyplot as plt

    plt.rcParams["svg.fonttype"] = "none"
    figure, axes = plt.subplots(figsize=(8, 0.4 * len(rows) + 1), layout="constrained")
    places = np.arange(len(rows))
    for shift, name, color in ((-0.2, "ours", "#7fb0f5"), (0.2, "floor", "#d5d9e0")):
        shares = [getattr(row, name) / row.peer for row in rows]
        bars = axes.barh(places + shift, shares, 0.4, color=color, label=name)
        axes.bar_label(bars, fmt="%.2f", label_type="center", fontsize=7)
    goals = [1 / (row.goal or np.nan) for row in rows]
    axes.scatter(goals, places - 0.2, s=90, color="#dc2626", marker="|", label="goal")
    axes.axvline(1, color="black", linewidth=0.8, label="peer")
    axes.set_yticks(places, [row.case for row in rows], fontsize=8)
    axes.set(xlabel="time as a share of the peer's (less is better)", ylim=(len(rows) - 0.4, -0.6))
    axes.margins(x=0.08)
    figure.legend(loc="outside upper right", ncols=4, frameon=False)
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", metavar="FILE", help="also draw the table, as .svg or .png")
    parser.add_argument("--variants", action="store_true", help="time the other grid barriers")
    options = parser.parse_args()
    if not nvsync.gpu_available():
        sys.exit("this needs a GPU")
    bench, rows = Bench(), []
    if options.variants:
        print_variants(bench)
        return
    print("| Case | Peer | Ours | Floor | Speed-up | Goal | Speed-up by nvJitLink |")
    print("|---" * 7 + "|")
    for measure in (grid_rows, mbarrier_rows, pipeline_rows, jacobi_rows):
        for row in measure(bench):
            print(row, flush=True)
            rows.append(row)
    if options.plot:
        plot(rows, options.plot)


if __name__ == "__main__":
    main()
