"""Barrier placement: python -m bench.place [cost] [scaling] [corpus] [random] [gpu]

cost      what `place_barriers=True` adds to the compile of a hand-placed twin
scaling   the analysis alone, at ten times the stages
corpus    the compilers' kernels without their barriers (needs NVSYNC_SHARED)
random    1,000 programs against the lockstep reference, and 300 with conflicts in branches
gpu       four kernels against their hand-placed twins (needs CuPy)
"""

import os
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from statistics import median

import numpy as np

import nvsync
from ir_tests.placement import language, twins
from ir_tests.placement.counting import compiled, stripped
from ir_tests.placement.random_programs import Outcome, trial
from nvsync.passes.program import IrProgram
from nvsync.placement.plan import BarrierPlan
from nvsync.source import read_source
from nvsync.toolchain.reading import read

SHARED = os.environ.get("NVSYNC_SHARED") and Path(os.environ["NVSYNC_SHARED"])
ROUNDS = 25
GPU_BLOCKS = {"matmul": 128, "scan": 1 << 17, "stencil": 1 << 15, "bitonic": 1 << 15}


def seconds(function, *arguments, clock=time.perf_counter, **options):
    start = clock()
    function(*arguments, **options)
    return clock() - start


def cost():
    pairs = {name: (str(build(True)), str(build(False))) for name, build in twins.TWINS.items()}
    for path in sorted(SHARED.glob("corpus/compilers/clang18-[rstw]*-O[02].ll")) if SHARED else ():
        pairs[path.stem] = path.read_text(), stripped(path.read_text())
    print("| Kernel | By hand, ms | Placed, ms | Ratio |\n|---|---|---|---|")
    for name, texts in pairs.items():
        times = [
            [
                seconds(compiled, text, place_barriers=bool(n), cache=False)
                for n, text in enumerate(texts)
            ]
            for _ in range(ROUNDS)
        ]
        by_hand, placed = np.median(times, axis=0) * 1e3
        print(f"| {name} | {by_hand:.1f} | {placed:.1f} | {placed / by_hand:.2f} |")


def scaling():
    mirror = ("sub", 127, "t")
    exchange = [("store", "a", "t", "x"), ("load", "x", "a", mirror)]
    shapes = {
        "exchanges": lambda k: exchange,
        "own elements": lambda k: [("store", "a", "t", "x"), ("load", "x", "a", "t")],
        "fresh ranges": lambda k: [("store", "a", ("add", "t", 128 * k), "x")],
        "branches": lambda k: [("if", ("slt", "t", "n"), [each], []) for each in exchange],
        "loops": lambda k: language.loop("k", 0, ("slt", "n"), ("add", 1), *exchange),
        "calls": lambda k: [("call", exchange)],
    }
    print("| Stages | 50, ms | 500, ms | Ratio |\n|---|---|---|---|")
    for name, stage in shapes.items():
        times = []
        for count in (50, 500):
            text = language.to_ir([each for k in range(count) for each in stage(k)], 128)
            reading = read(read_source(text))
            programs = (
                IrProgram([reading.module()], nvsync.Target.parse("sm_90")) for _ in range(3)
            )
            times.append(
                min(seconds(BarrierPlan, each, clock=time.process_time) for each in programs)
            )
        print(
            f"| {name} | {times[0] * 1e3:.0f} | {times[1] * 1e3:.0f} | {times[1] / times[0]:.1f} |"
        )


def corpus():
    from ir_tests.placement.corpus import corpus_trial, is_eligible

    paths = list(filter(is_eligible, sorted(SHARED.glob("corpus/compilers/*.ll"))))
    for knows_block in (True, False):
        counts = np.array([corpus_trial(path, knows_block, budget=32) for path in paths])
        placed, authors = counts.sum(axis=0)
        worst = (counts[:, 0] / counts[:, 1]).max()
        given = "with" if knows_block else "without"
        print(
            f"{len(paths)} kernels verify {given} the block: {placed / authors:.2f} times", end=""
        )
        print(f" their authors' barriers, {worst:.2f} at most")


def outcome(is_wild, seed):
    try:
        return trial(seed, is_wild)
    except Exception as error:
        print(f"seed {seed}, wild: {is_wild}: {error!r:.600}", flush=True)
        return Outcome("WRONG")


def random():
    for is_wild, count in ((False, 1000), (True, 300)):
        with ProcessPoolExecutor(len(os.sched_getaffinity(0)), get_context("spawn")) as pool:
            outcomes = list(pool.map(partial(outcome, is_wild), range(count)))
        executed, fewest, by_hand = np.sum([each[1:] for each in outcomes], axis=0)
        print(dict(Counter(each.verdict for each in outcomes)), end=": ")
        print(f"{executed / by_hand:.2f} times an author's barriers,", end=" ")
        print(f"{executed / fewest:.2f} times the fewest for the inputs that were tried")


def gpu():
    import cupy

    def microseconds(kernel, shape, arguments):
        start, end = cupy.cuda.Event(), cupy.cuda.Event()
        kernel(*shape, arguments)
        start.record()
        for _ in range(5):
            kernel(*shape, arguments)
        end.record()
        end.synchronize()
        return cupy.cuda.get_elapsed_time(start, end) * 1e3 / 5

    print("| Kernel | By hand, µs | Placed, µs | Ratio | By hand, again |\n|---|---|---|---|---|")
    for name, build in twins.TWINS.items():
        data, size, grid, expected = twins.case(name, GPU_BLOCKS[name])
        block = (twins.TILE,) * 2 if data.dtype == np.float32 else (twins.THREADS,)
        shape, given = (grid if name == "matmul" else (grid,), block), cupy.asarray(data)
        runs, out = [], cupy.empty_like(given)
        for by_hand in (True, False, True):
            module = cupy.cuda.function.Module()
            module.load(nvsync.compile(build(by_hand), place_barriers=not by_hand).cubin)
            runs.append((module.get_function(name), shape, (given, out, np.int32(size))))
            out.fill(-12345)
            microseconds(*runs[-1])
            np.testing.assert_allclose(out.get(), expected, rtol=1e-4)
        turns = [[microseconds(*run) for run in runs] for _ in range(ROUNDS)]
        first, placed, again = map(median, zip(*turns, strict=True))
        print(
            f"| {name} | {first:.1f} | {placed:.1f} | {placed / first:.3f} | {again / first:.3f} |"
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (cost, scaling, corpus, random, gpu)}
    for name in sys.argv[1:] or ("cost", "scaling"):
        parts[name]()
