"""What a cache hit costs, and how compiling scales with cores, kernels and time.

python -m bench.compile_scaling [cache] [cores] [kernels] [memory] [--compiles N]
"""

import argparse
import os
import subprocess
import sys
import tempfile
from functools import partial
from statistics import median

import nvsync
from bench.compile import seconds
from ir_tests.toolchain.modules import resident_megabytes
from ir_tests.toolchain.timed_kernels import ARCH, KERNELS, reduction

compile_ = partial(nvsync.compile, arch=ARCH)


def cache(_):
    for name, build in KERNELS.items():
        with tempfile.TemporaryDirectory() as folder:
            on_disk = nvsync.Cache(folder, memory_bytes=0)
            rounds = []
            for step in range(21):
                text = str(build(step))
                miss = seconds(compile_, build(step))
                compile_(text), compile_(text, cache=on_disk)
                hits = (
                    (compile_, text),
                    (compile_, build(step)),
                    (partial(compile_, cache=on_disk), text),
                )
                rounds.append([seconds(*hit) / miss for hit in hits])
        as_text, as_module, from_disk = map(median, zip(*rounds, strict=True))
        print(
            f"a hit for {name}, as a share of the compile (goal: 5%): {as_text:.1%} for text, "
            f"{as_module:.1%} for a new ir.Module, {from_disk:.1%} from disk"
        )


def seconds_for_batch():
    """Runs in a process that is confined to some cores, as its workers then are."""
    texts = [str(build(step)) for step in range(10) for build in KERNELS.values()]
    batch = partial(nvsync.compile_many, texts, ARCH, cache=False)
    batch()
    print(min(seconds(batch) for _ in range(3)))


def cores(_):
    usable = sorted(os.sched_getaffinity(0))
    times = {}
    for count in (n for n in (1, 2, 8) if n <= len(usable)):
        chosen = ",".join(map(str, usable[:: len(usable) // count][:count]))
        code = "from bench.compile_scaling import seconds_for_batch; seconds_for_batch()"
        command = ["taskset", "-c", chosen, sys.executable, "-c", code]
        times[count] = float(subprocess.check_output(command))
        print(
            f"compile_many on {count} cores: {times[count]:.2f} s, "
            f"{times[1] / times[count]:.2f} times as fast as on one (goal for two: 1.7)"
        )


def kernels(_):
    times = {}
    for count in (3, 30, 300):
        module = reduction(0)
        for step in range(1, count):
            reduction(step, module, f"reduction_{step}")
        compile_once = partial(compile_, str(module), cache=False)
        times[count] = min(seconds(compile_once) for _ in range(1 + 60 // count))
        ratio = f", {times[count] / times[count // 10]:.1f} times a tenth" if count > 3 else ""
        print(f"{count} kernels in a module: {times[count]:.3f} s{ratio}")


def memory(options):
    """Every module is new, and the default cache fills up."""
    for step in range(20):
        compile_(reduction(-1 - step))
    start = peak = resident_megabytes()
    for step in range(options.compiles):
        compile_(reduction(step))
        if step % 100 == 99:
            peak = max(peak, resident_megabytes())
    print(
        f"{options.compiles} compiles: the process and its workers grow from {start:.0f} MB "
        f"by at most {peak - start:.1f} MB (goal for 10,000: 30)"
    )


def main():
    parts = {part.__name__: part for part in (memory, cache, cores, kernels)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(parts)}")
    parser.add_argument("--compiles", type=int, default=10_000)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"there is no part {', '.join(unknown)}")
    for name, part in parts.items():
        if name in options.parts or not options.parts:
            part(options)


if __name__ == "__main__":
    main()
