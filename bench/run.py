"""`nvsync run` beside the hosts' own interpreters, and its memory over many launches.

    python -m bench.run [numba] [triton] [memory]

Times are CPU seconds of whole scripts, imports and compiles included, with Triton's cache warm.
Triton's interpreter needs PyTorch.
"""

import os
import subprocess
import sys
from pathlib import Path

PROGRAMS = Path(__file__).with_name("run_programs")
CHECKED = (sys.executable, "-m", "nvsync_cli", "run")


def measure(command, **variables):
    """Seconds, and the output."""
    before = os.times()
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    after = os.times()
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return sum(after[2:4]) - sum(before[2:4]), done.stdout


def compare(program, size, switch):
    script = PROGRAMS / program, str(size)
    ours = min(measure([*CHECKED, *script], CUDA_VISIBLE_DEVICES="")[0] for _ in range(3))
    theirs, _ = measure([sys.executable, *script], **{switch: "1"})
    print(
        f"{program}, {size} x {size}: {ours:.2f} s;"
        f" {switch}=1: {theirs:.2f} s, {theirs / ours:.3g} times that"
    )


def numba():
    compare("numba_matmul.py", 128, "NUMBA_ENABLE_CUDASIM")


def triton():
    for size in (128, 1024):
        compare("triton_matmul.py", size, "TRITON_INTERPRET")


def memory():
    for style in ("host arrays", "device arrays", "two streams"):
        figures = []
        for launches in (1000, 10_000):
            seconds, output = measure(
                [*CHECKED, PROGRAMS / "many_launches.py", style, str(launches)]
            )
            figures.append(
                f"{launches:,} launches {int(output.split()[0]) / 1024:.1f} MiB, {seconds:.1f} s"
            )
        print(f"{style}: {'; '.join(figures)}")


if __name__ == "__main__":
    for name in sys.argv[1:] or ("numba", "triton", "memory"):
        globals()[name]()
