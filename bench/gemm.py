"""examples/gemm.py beside cuBLAS and Triton: the time to compile, and on a Hopper GPU the speed.

    python -m bench.gemm [SIZE...]

The speed needs PyTorch.
"""

import os
import random
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from unittest import mock

import nvsync
from examples import gemm
from nvsync import fence, mbarrier
from nvsync.protocols import cluster_fences

BURST_SECONDS, SUSTAINED_SECONDS, REST_SECONDS = 0.004, 0.2, 0.05
ROUGH_FLOPS, ROUNDS = 7e14, 7
# What is replaced in the pipeline, to time other forms of its synchronization across the cluster.
FORMS = {
    "nvsync": [],
    "nvsync, unrestricted fences": [
        (
            cluster_fences,
            "release_own_shared",
            partial(fence.thread, sem="release", scope="cluster"),
        ),
        (
            cluster_fences,
            "acquire_shared_for_copies",
            partial(fence.proxy_async, space="shared::cluster"),
        ),
    ],
    "nvsync, CTA scope as in CUTLASS": [
        (cluster_fences, "release_own_shared", lambda b: None),
        (cluster_fences, "acquire_shared_for_copies", lambda b: None),
        (
            mbarrier,
            "_ordering",
            lambda b, at, *_, **__: {"sem": None, "scope": None, "space": at.space},
        ),
    ],
}


def compiled(form):
    with ExitStack() as stack:
        for replacement in FORMS[form]:
            stack.enter_context(mock.patch.object(*replacement))
        return nvsync.compile(gemm.build())


def ours(a, b, c):
    import torch

    def launch(kernel, shape):
        kernel.launch(
            *gemm.arguments(a, b, c), **shape, stream=torch.cuda.current_stream().cuda_stream
        )

    runs = {}
    for form in FORMS:
        kernel = nvsync.load(compiled(form))
        runs[form] = partial(launch, kernel, gemm.launch_options(kernel, *c.shape))
        verify(runs[form], a, b, c)
    return runs


def peers(a, b, c):
    """By name, what queues c = a b^T. Each has been checked against cuBLAS."""
    import torch

    from bench import gemm_triton

    runs = {"cuBLAS": lambda: torch.matmul(a, b.T, out=c)}
    sms = torch.cuda.get_device_properties(0).multi_processor_count
    for settings in gemm_triton.SETTINGS:
        run = gemm_triton.launcher(settings, a, b, c, sms)
        verify(run, a, b, c)
        runs[f"Triton {settings}"] = run
    return runs


def verify(run, a, b, c):
    c.fill_(float("nan"))
    run()
    expected = (a @ b.T).float()
    error = ((c.float() - expected).norm() / expected.norm()).item()
    assert error < 1e-3, error


def race(runs, size, rounds=ROUNDS):
    """By name, the median TFLOP/s in each of the three ways.

    The card's power limit sets its clock, so the contestants take turns in a new order each round.
    Launches are replayed from a graph, so that no host is measured.
    """
    import torch
    from triton.testing import do_bench

    flops = 2 * size**3
    count = max(2, round(BURST_SECONDS * ROUGH_FLOPS / flops))

    def captured(run, times):
        run()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            for _ in range(times):
                run()
        return graph.replay

    once, bursts = ({name: captured(run, n) for name, run in runs.items()} for n in (1, count))

    def milliseconds(name, replays):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        for _ in range(1 + replays // 2):  # the clock settles, and the rest is queued meanwhile
            bursts[name]()
        start.record()
        for _ in range(replays):
            bursts[name]()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) / (count * replays)

    def after_a_rest(name):
        time.sleep(REST_SECONDS)
        return milliseconds(name, 1)

    def with_l2_flushed(name):
        time.sleep(4 * REST_SECONDS)
        return do_bench(once[name], return_mode="median")

    ways = (
        after_a_rest,
        with_l2_flushed,
        lambda name: milliseconds(name, round(SUSTAINED_SECONDS / BURST_SECONDS)),
    )
    found, order = {name: [[] for _ in ways] for name in runs}, random.Random(0)
    for index, way in enumerate(ways):
        for _ in range(rounds):
            for name in order.sample([*runs], len(runs)):
                found[name][index].append(flops / way(name) / 1e9)
    return {name: [*map(statistics.median, rates)] for name, rates in found.items()}


def compile_times(rounds=5):
    """By name, the least seconds from the kernel's source to its cubin, with no cache."""
    from bench import gemm_triton

    roads = {"nvsync": lambda: nvsync.compile(gemm.build(), cache=False)}
    roads["nvsync, with source lines"] = lambda: nvsync.compile(gemm.build(True), cache=False)
    roads |= {
        f"Triton {each}": partial(gemm_triton.compiled, each) for each in gemm_triton.SETTINGS
    }
    times = {name: [] for name in roads}
    for _ in range(rounds):
        for name, road in roads.items():
            with (
                tempfile.TemporaryDirectory() as empty,
                mock.patch.dict(os.environ, TRITON_CACHE_DIR=empty),
            ):
                start = time.perf_counter()
                road()
                times[name].append(time.perf_counter() - start)
    return {name: min(each) for name, each in times.items()}


def main(sizes):
    times = compile_times()
    for name, seconds in times.items():
        print(f"{seconds * 1e3:6.0f} ms {seconds / times['nvsync']:5.2f}  {name}", flush=True)
    if str(nvsync.local_target()) != "sm_90a":
        return print("The speed needs a Hopper GPU.")
    import torch

    for size in sizes:
        a, b, c = torch.randn(3, size, size, device="cuda", dtype=torch.float16)
        rates = race(ours(a, b, c) | peers(a, b, c), size)
        print(f"{size} cubed on {torch.cuda.get_device_name()}: TFLOP/s")
        print("   burst do_bench sustained")
        for name, each in rates.items():
            print(*(f"{rate:8.1f}" for rate in each), f" {name}", flush=True)
    return None


if __name__ == "__main__":
    main([*map(int, sys.argv[1:])] or [4096, 8192])
