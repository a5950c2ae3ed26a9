"""examples/gemm.py beside cuBLAS and Triton: their speed on a GPU, and their time to compile."""

import random
import statistics
import sys
import time

BURST_SECONDS, SUSTAINED_SECONDS, REST_SECONDS = 0.004, 0.04, 0.02
ROUGH_FLOPS = 7e14


def peers(a, b, c):
    """By name, what queues c = a b^T. Each has been checked against cuBLAS."""
    import torch

    from bench import gemm_triton

    runs = {"cuBLAS": lambda: torch.matmul(a, b.T, out=c)}
    sms = torch.cuda.get_device_properties(0).multi_processor_count
    for settings in gemm_triton.SETTINGS:
        run = gemm_triton.launcher(settings, a, b, c, sms)
        try:
            verify(run, a, b, c)
        except Exception as error:  # a release of Triton may lack a setting, or miscompile it
            print(f"Triton fails with {settings}: {str(error)[:80]}", file=sys.stderr)
        else:
            runs[f"Triton {settings}"] = run
    return runs


def verify(run, a, b, c):
    c.fill_(float("nan"))
    run()
    expected = (a @ b.T).float()
    error = ((c.float() - expected).norm() / expected.norm()).item()
    assert error < 1e-3, error


def race(runs, size, rounds):
    """By name, the median TFLOP/s in a short burst after a rest, and when sustained.

    Launches are replayed from a graph, so that no host is measured. The card's power limit sets
    its clock, so the contestants take turns in a new order each round.
    """
    import torch

    flops = 2 * size**3
    count = max(2, round(BURST_SECONDS * ROUGH_FLOPS / flops))
    graphs = {name: torch.cuda.CUDAGraph() for name in runs}
    for name, run in runs.items():
        run()
        with torch.cuda.graph(graphs[name]):
            for _ in range(count):
                run()

    def rate(name, replays):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        graphs[name].replay()  # keeps the GPU busy while the rest is queued
        start.record()
        for _ in range(replays):
            graphs[name].replay()
        end.record()
        end.synchronize()
        return flops * count * replays / start.elapsed_time(end) / 1e9

    found, order = {name: ([], []) for name in runs}, random.Random(0)
    for _ in range(rounds):
        for name in order.sample([*runs], len(runs)):
            time.sleep(REST_SECONDS)
            found[name][0].append(rate(name, 1))
    for _ in range(rounds):
        for name in order.sample([*runs], len(runs)):
            found[name][1].append(rate(name, round(SUSTAINED_SECONDS / BURST_SECONDS)))
    return {name: [*map(statistics.median, rates)] for name, rates in found.items()}
