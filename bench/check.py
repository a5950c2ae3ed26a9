"""Time and memory of `nvsync.check`, against SentryWard on the same PTX file.

    python -m bench.check [--rounds N]

The longer runs show how our cost grows. SentryWard takes minutes for them, so it is left out.
"""

import argparse
import json
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path

from llvmlite import ir

import nvsync
from bench import compile_kernels
from bench.compile_kernels import F32, FLOATS, I32, loop, start

STAGES, PRODUCERS, CONSUMERS, TILES = 4, 128, 256, 64


def tree_reduction():
    """Sums 256 values by halves, with a barrier after each of the eight steps."""
    b, x, out, _ = start(None, "reduction", {"x": FLOATS, "out": FLOATS, "n": I32}, 256)
    sums, t = nvsync.shared.array(b, F32, 256), nvsync.sreg.tid(b)
    own = b.gep(sums, [t])
    b.store(b.load(b.gep(x, [t])), own)
    for half in (I32(128 >> step) for step in range(8)):
        nvsync.barrier.sync(b)
        with b.if_then(b.icmp_unsigned("<", t, half)):
            b.store(b.fadd(b.load(own), b.load(b.gep(own, [half]))), own)
    with b.if_then(b.icmp_unsigned("==", t, I32(0))):
        b.store(b.load(sums), out)
    b.ret_void()
    return b.module


def pipeline(arrival):
    """One thread feeds n tiles by bulk copies to 256 others. Each arrives, or one for each warp."""
    mbarrier, parameters = nvsync.mbarrier, {"x": FLOATS, "out": FLOATS, "n": I32}
    b, x, out, n = start(None, "pipeline", parameters, PRODUCERS + CONSUMERS)
    ring = nvsync.shared.array(b, F32, STAGES * CONSUMERS, align=128)
    full, empty = (nvsync.shared.array(b, ir.IntType(64), STAGES) for _ in range(2))
    t, total = nvsync.sreg.tid(b), b.alloca(F32)
    with b.if_then(b.icmp_unsigned("==", t, I32(0))):
        for stage in map(I32, range(STAGES)):
            mbarrier.init(b, b.gep(full, [stage]), 1)
            mbarrier.init(b, b.gep(empty, [stage]), CONSUMERS // (32 if arrival == "warp" else 1))
        nvsync.fence.proxy_async(b)
    nvsync.barrier.sync(b)

    def place(tile):
        stage = b.urem(tile, I32(STAGES))
        parity = b.and_(b.udiv(tile, I32(STAGES)), I32(1))
        data = b.gep(ring, [b.mul(stage, I32(CONSUMERS))])
        return data, b.gep(full, [stage]), b.gep(empty, [stage]), parity

    with b.if_then(b.icmp_unsigned("==", t, I32(0))), loop(b, I32(0), n, I32(1)) as tile:
        data, filled, freed, parity = place(tile)
        mbarrier.wait(b, freed, parity=b.xor(parity, I32(1)))
        mbarrier.arrive(b, filled, expect_tx=4 * CONSUMERS)
        source = b.gep(x, [b.mul(tile, I32(CONSUMERS))])
        nvsync.copy.bulk_load(b, data, source, 4 * CONSUMERS, mbarrier=filled)
    with b.if_then(b.icmp_unsigned(">=", t, I32(PRODUCERS))):
        own = b.sub(t, I32(PRODUCERS))
        b.store(F32(0), total)
        with loop(b, I32(0), n, I32(1)) as tile:
            data, filled, freed, parity = place(tile)
            mbarrier.wait(b, filled, parity=parity)
            b.store(b.fadd(b.load(total), b.load(b.gep(data, [own]))), total)
            if arrival == "warp":
                nvsync.warp.sync(b)
            leads = b.icmp_unsigned("==", b.and_(t, I32(31)), I32(0))
            mbarrier.arrive(b, freed, pred=leads if arrival == "warp" else None)
        b.store(b.load(total), b.gep(out, [own]))
    b.ret_void()
    return b.module


@dataclass(frozen=True)
class Job:
    name: str
    path: Path
    grid: int
    block: int
    n: int
    with_peer: bool = True

    def ours(self):
        report = nvsync.check(self.path, grid=self.grid, args={2: self.n})
        if not report.ok:
            sys.exit(str(report))
        return f"{report.steps:,} steps, {'every' if report.every_schedule else report.schedules}"

    def sentryward(self):
        from sentryward import verify

        pointer = {"type": "pointer", "space": "global"}
        description = {
            "schema": "spverify.kernel-input/v1",
            "launch": {"grid_dim": [self.grid, 1, 1], "block_dim": [self.block, 1, 1]},
            "declarations": [{"parameter": at, "object": f"b{at}", **pointer} for at in (0, 1)],
            "arguments": [{"parameter": 2, "type": "u32", "value": self.n}],
        }
        options = self.path.with_suffix(".json")
        options.write_text(json.dumps(description), encoding="utf-8")
        return verify(self.path, input=options, timeout_seconds=60)["result"]


def jobs(folder):
    def written(name, module):
        path = Path(folder, f"{name}.ptx")
        path.write_text(nvsync.compile(module, "sm_90a").ptx, encoding="utf-8")
        return path

    yield Job("reduction, tree", written("tree", tree_reduction()), 1, 256, 256)
    yield Job("reduction, shuffles", written("shuffle", compile_kernels.reduction(0)), 1, 256, 256)
    for arrival in ("thread", "warp"):
        path = written(arrival, pipeline(arrival))
        for tiles in (TILES, 10 * TILES):
            name = f"pipeline, {arrival} arrivals, {tiles} tiles"
            yield Job(name, path, 1, PRODUCERS + CONSUMERS, tiles, with_peer=tiles == TILES)
    path = written("grid", compile_kernels.grid_barrier(0))
    for rounds in (4, 40):
        yield Job(
            f"grid barrier, 8 CTAs, {rounds} rounds", path, 8, 256, rounds, with_peer=rounds == 4
        )


def cpu_seconds():
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def timed(call):
    """The lesser of wall and CPU time, so that neither a busy machine nor threads count against."""
    wall, cpu = time.perf_counter(), cpu_seconds()
    outcome = call()
    return min(time.perf_counter() - wall, cpu_seconds() - cpu), outcome


def measure(job, rounds):
    """The least time of each, taking turns, and our process's peak memory."""
    calls = [job.ours, job.sentryward] if job.with_peer and find_spec("sentryward") else [job.ours]
    runs = [[timed(call) for call in calls] for _ in range(rounds)]
    status = Path("/proc/self/status").read_text(encoding="utf-8")
    peak = int(status.split("VmHWM:")[1].split()[0]) / 1024
    return [min(results) for results in zip(*runs, strict=True)], peak


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    rounds = parser.parse_args().rounds
    print("| Kernel | nvsync | Work, schedules | Peak | SentryWard | Its verdict | Ratio |")
    print("|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for job in jobs(folder):
            with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
                ((ours, work), *peers), peak = fresh.submit(measure, job, rounds).result()
            theirs = ["not run", "", ""]
            for seconds, verdict in peers:
                ratio = f"{seconds / ours:.1f}x" if verdict == "race_free" else ""
                theirs = [f"{seconds * 1e3:,.1f} ms", verdict, ratio]
            cells = [job.name, f"{ours * 1e3:,.1f} ms", work, f"{peak:.0f} MB", *theirs]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
