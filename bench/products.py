"""The checker on tensor cores.

    python -m bench.products speed [--beside FOLDER]   CPU time for Triton's 512-cubed products
    python -m bench.products mutants [SUBJECT...]      every mutant's outcome

A mutant that survives with no reason in ir_tests/products/reasons.txt is marked.
"""

import argparse
import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

from ir_tests.products import mutants
from ir_tests.products.compiling import Tiled, compiled

ROOT = Path(__file__).resolve().parent.parent
SIZE = 512


def speed(beside, count):
    pointers = ["*fp16"] * 3, {"M": 128, "N": 128, "K": 64}
    tma = [Tiled(128, 64), Tiled(128, 64), Tiled(128, 128)], {"SPECIALISES": False}
    jobs = [("pointers", 80, *pointers), ("pointers", 90, *pointers), ("tma", 90, *tma)]
    for name, sm, types, constants in [*jobs, ("tma", 100, *tma)]:
        kernel = compiled(name, sm, [*types, "i32", "i32", "i32"], **constants)
        job = {"ptx": kernel.ptx, "size": SIZE, "maps": kernel.maps, "grid": (SIZE // 128) ** 2}
        job |= {"block": kernel.block, "shared": kernel.shared}
        rounds = [[_once(job, x) for x in (ROOT, beside) if x] for _ in range(count)]
        best = [min(each, key=lambda x: x["seconds"]) for each in zip(*rounds, strict=True)]
        print(
            f"{name} sm_{sm}:",
            " | ".join(f"{x['seconds']:.2f} s, {x['verdict']}" for x in best),
            flush=True,
        )


def _once(job, folder):
    command = [sys.executable, ROOT / "bench" / "products_once.py"]
    environment = os.environ | {"PYTHONPATH": str(folder), "OPENBLAS_NUM_THREADS": "1"}
    return json.loads(
        subprocess.check_output(command, input=json.dumps(job).encode(), env=environment)
    )


def study(names):
    outcomes = Counter()
    for mutant in (each for name in names for each in mutants.mutants(name)):
        outcome = mutants.outcome(mutant)
        outcomes[outcome] += 1
        is_open = outcome not in ("error", "warning") and not mutants.reason(mutant)
        print(f"{outcome:9} {mutant.name}{'  UNEXPLAINED' * is_open}", flush=True)
    print(dict(outcomes))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["speed", "mutants"])
    parser.add_argument("subjects", nargs="*", default=mutants.MUTATED)
    parser.add_argument("--beside", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if options.what == "speed":
        speed(options.beside, options.rounds)
    else:
        study(options.subjects)
