"""CPU time and memory of `nvsync.check`, beside its peers and another checkout.

    python -m bench.check [--beside FOLDER] [--rounds N] [--only REGEX]

Each figure is the least of the rounds, in which the contenders take turns. Peak is the whole
process. Growth is the time over that of the row above, which has a tenth of the work. Oclgrind
(Debian's `oclgrind`) and SentryWard (the `peers` extra) run if they are installed.
"""

import argparse
import json
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import nvsync
from bench import check_kernels as kernels
from ir_tests.toolchain import timed_kernels

ROOT = Path(__file__).resolve().parent.parent


@dataclass(frozen=True)
class Job:
    """`floats` is the length of the first two arguments, which are otherwise not given."""

    name: str
    ptx: str
    grid: int | tuple[int, int] = 1
    size: int | None = None
    floats: int = 0
    peer: Callable[["Job", Path], float] | None = None
    tenfold: bool = False


def cpu_seconds():
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def oclgrind(job, folder):
    """Less the time of a launch of one CTA, so that its start and its compile do not count."""

    def seconds(threads):
        buffer = f"<size={4 * job.floats} float"
        lines = ["matmul.cl", "matmul", f"{threads} {threads} 1", f"{side} {side} 1"]
        lines += [f"{buffer} range=0:1:{job.floats - 1}>", f"{buffer} fill=0>"]
        lines += [f"<size=4 int> {job.size}\n"]
        (folder / "matmul.sim").write_text("\n".join(lines), encoding="utf-8")
        command = ["oclgrind-kernel", "--data-races", "--num-threads", "1", "matmul.sim"]
        began = cpu_seconds()
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
        if done.returncode or done.stderr.strip():
            sys.exit(f"Oclgrind objects:\n{done.stderr}")
        return cpu_seconds() - began

    side = kernels.SIDE
    (folder / "matmul.cl").write_text(kernels.OPENCL_MATMUL, encoding="utf-8")
    return seconds(job.size) - seconds(side)


def sentryward(job, folder):
    """The lesser of wall and CPU time, since it has threads."""
    from sentryward import verify

    block = int(re.search(r"\.reqntid (\d+)", job.ptx)[1])
    pointer = {"type": "pointer", "space": "global"}
    description = {
        "schema": "spverify.kernel-input/v1",
        "launch": {"grid_dim": [job.grid, 1, 1], "block_dim": [block, 1, 1]},
        "declarations": [{"parameter": at, "object": f"b{at}", **pointer} for at in (0, 1)],
        "arguments": [{"parameter": 2, "type": "u32", "value": job.size}],
    }
    ptx, options = folder / "kernel.ptx", folder / "kernel.json"
    ptx.write_text(job.ptx, encoding="utf-8")
    options.write_text(json.dumps(description), encoding="utf-8")
    wall, cpu = time.perf_counter(), cpu_seconds()
    result = verify(ptx, input=options, timeout_seconds=120)["result"]
    if result != "race_free":
        sys.exit(f"SentryWard says {result} of {job.name}")
    return min(time.perf_counter() - wall, cpu_seconds() - cpu)


def jobs():
    def ptx(module):
        return nvsync.compile(module, "sm_90a").ptx

    grind = oclgrind if shutil.which("oclgrind-kernel") else None
    sentry = sentryward if find_spec("sentryward") else None
    matmul, scale = ptx(kernels.matmul()), ptx(kernels.scale())
    yield Job("matmul 128 x 128, 256 CTAs", matmul, (16, 16), 128, 128 * 128, grind)
    yield Job("64 MB, 1024 CTAs of 256", scale, 1024, 2**23, 2**23)

    yield Job("one CTA: matmul", matmul, 1, 128, 128 * 128)
    yield Job("one CTA: tree reduction", ptx(kernels.tree_reduction()), size=256, peer=sentry)
    yield Job("one CTA: shuffles", ptx(timed_kernels.reduction(0)), size=256, peer=sentry)
    for arrival in ("thread", "warp"):
        name, pipeline = (
            f"one CTA: pipeline, each {arrival} arrives",
            ptx(kernels.pipeline(arrival)),
        )
        yield Job(f"{name}, 64 tiles", pipeline, size=64, peer=sentry)
        yield Job(f"{name}, 640 tiles", pipeline, size=640, tenfold=True)

    barrier = ptx(timed_kernels.grid_barrier(0))
    for name, text, fewer, size in (
        ("plain kernel", scale, 400, lambda ctas: 1024 * ctas),
        ("grid barrier, 4 rounds", barrier, 16, lambda _: 4),
        ("contended lock", kernels.LOCK, 32, lambda _: None),
        ("chain of flags", kernels.FLAG_CHAIN, 100, lambda _: None),
    ):
        for ctas in (fewer, 10 * fewer):
            yield Job(f"{name}, {ctas} CTAs", text, ctas, size(ctas), tenfold=ctas > fewer)


def check(job, checkout, limit):
    """Its figures, or None if it runs past the limit."""
    request = {key: getattr(job, key) for key in ("ptx", "grid", "size", "floats")}
    done = subprocess.run(
        [sys.executable, Path(__file__).with_name("check_once.py")],
        input=json.dumps(request | {"limit": limit}),
        env=os.environ | {"PYTHONPATH": str(checkout), "OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode == -signal.SIGXCPU:
        return None
    if done.returncode:
        sys.exit(f"{job.name}, in {checkout}:\n{done.stderr}")
    figures = json.loads(done.stdout)
    if Path(figures["package"]).parent.parent != checkout:
        sys.exit(f"{checkout} holds no nvsync")
    return figures


def duration(seconds):
    return f"{seconds * 1e3:,.1f} ms" if seconds < 1 else f"{seconds:.2f} s"


def cells(best, above, limit):
    """Time, peak and growth. Every kernel is correct, so any other verdict is shown."""
    if not best:
        return [f"over {limit} s", "", ""]
    verdict = "" if best["verdict"] == "verified" else f" ({best['verdict']})"
    growth = f"{best['seconds'] / above['seconds']:.1f}x" if above else ""
    return [duration(best["seconds"]) + verdict, f"{best['megabytes']:.0f} MB", growth]


def contest(job, checkouts, rounds, limit):
    """The best run of each checkout, and the peer's least time."""
    runs, peer = [[] for _ in checkouts], []
    for _ in range(rounds):
        for checkout, own in zip(checkouts, runs, strict=True):
            if None not in own:
                own.append(check(job, checkout, limit))
        if job.peer:
            with tempfile.TemporaryDirectory() as folder:
                peer.append(job.peer(job, Path(folder)))
    best = [min(filter(None, own), key=lambda run: run["seconds"], default=None) for own in runs]
    return best, min(peer, default=None)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--beside", type=Path, metavar="FOLDER", help="another checkout to time")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", default="", metavar="REGEX", help="the rows to run")
    parser.add_argument("--limit", type=int, default=60, help="CPU seconds for one check")
    options = parser.parse_args()
    checkouts = [ROOT, options.beside.resolve()] if options.beside else [ROOT]
    header = ["Kernel", "nvsync", "Peak", "Growth", "Peer", "Ratio"]
    header += ["Other checkout", "Peak", "Growth", "Ratio"] if options.beside else []
    print(f"| {' | '.join(header)} |\n{'|---' * len(header)}|")
    best = nothing = [None] * len(checkouts)
    for job in jobs():
        if not re.search(options.only, job.name):
            best = nothing
            continue
        above = best if job.tenfold else nothing
        best, peer = contest(job, checkouts, options.rounds, options.limit)

        def ratio(seconds, ours=best[0]):
            return f"{seconds / ours['seconds']:.2f}x" if seconds and ours else ""

        row = [job.name, *cells(best[0], above[0], options.limit)]
        row += [f"{job.peer.__name__} {duration(peer)}" if peer else "", ratio(peer)]
        if options.beside:
            row += [*cells(best[1], above[1], options.limit), ratio(best[1] and best[1]["seconds"])]
        print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
