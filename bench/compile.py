"""The time from a kernel's first line to its cubin: nvsync against its peers, with no cache.

    python -m bench.compile [--rounds N] [--jobs N] [ROAD...]

Each road compiles each kernel in a process of its own: once, then again and again with a new
constant in it. Importing the road's packages is timed apart from that first call.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from importlib.util import find_spec
from statistics import median

from bench.compile_roads import ROADS

KERNELS = "reduction", "pipeline", "grid_barrier", "matmul"
STEADY_SECONDS = 0.8
SLOW_SECONDS = 3  # A measurement that takes longer is made only once.


def seconds(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def measure(name, kernel):
    road = ROADS[name]
    imports = sum(seconds(import_module, module) for module in road.imports)
    first, steady = seconds(road.compile, kernel, 1), []
    while sum(steady) < STEADY_SECONDS or len(steady) < 2:
        steady.append(seconds(road.compile, kernel, 2 + len(steady)))
    return {"imports": imports, "first": first, "steady": median(steady)}


def measure_in_new_process(pair):
    # As in an installed package, Python may keep its bytecode.
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}
    command = [sys.executable, "-m", "bench.compile", "--child", *pair]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{pair} failed:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def measure_all(pairs, rounds, jobs):
    """The roads take turns, and each keeps its best round."""
    best = {}
    with ThreadPoolExecutor(jobs) as threads:
        for _ in range(rounds):
            for pair, times in zip(pairs, threads.map(measure_in_new_process, pairs), strict=True):
                best[pair] = {k: min(v, best.get(pair, times)[k]) for k, v in times.items()}
            pairs = [pair for pair in pairs if 3 * best[pair]["steady"] < SLOW_SECONDS]
    return best


def print_row(label, cells):
    print(label.ljust(28) + "".join(cell.rjust(19) for cell in cells))


def print_table(title, times):
    """`times` has the seconds of each (road, kernel). In brackets: how many times ours that is."""
    print()
    print_row(title, KERNELS)
    for road in dict.fromkeys(road for road, _ in times):
        cells = [
            f"{times[road, k] * 1e3:.1f} ({times[road, k] / times['nvsync', k]:.2f})"
            if (road, k) in times
            else "-"
            for k in KERNELS
        ]
        print_row(road, cells)


def stage_times(kernel):
    import nvsync
    from ir_tests.toolchain.timed_kernels import ARCH, KERNELS

    rounds = []
    for step in range(31):
        start = time.perf_counter()
        module = KERNELS[kernel](step)
        built = time.perf_counter()
        text = str(module)
        printed = time.perf_counter()
        stages = nvsync.compile(text, ARCH, cache=False).timings
        rest = time.perf_counter() - printed - sum(stages.values())
        rounds.append({"build": built - start, "print": printed - built, **stages, "rest": rest})
    return {stage: median(each[stage] for each in rounds) for stage in rounds[0]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("roads", nargs="*", metavar="ROAD", help="the start of a peer's name")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=1, help="at most a third of the idle cores")
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        return print(json.dumps(measure(*options.child)))
    pairs = []
    for name, road in ROADS.items():
        if not find_spec(road.imports[0].partition(".")[0]):
            print(f"{name} is not installed")
        elif name == "nvsync" or name.startswith(tuple(options.roads) or ""):
            pairs += [(name, kernel) for kernel in KERNELS if kernel not in road.lacks]
    best = measure_all(pairs, options.rounds, options.jobs)
    print_table("steady state, ms", {pair: each["steady"] for pair, each in best.items()})
    print_table("first call, ms", {pair: each["first"] for pair, each in best.items()})
    with_imports = {pair: each["first"] + each["imports"] for pair, each in best.items()}
    print_table("first call and imports, ms", with_imports)
    print()
    print_row("stages of nvsync, ms", KERNELS)
    stages = list(map(stage_times, KERNELS))
    for stage in stages[0]:
        print_row(stage, [f"{each[stage] * 1e3:.2f}" for each in stages])
    return None


if __name__ == "__main__":
    main()
