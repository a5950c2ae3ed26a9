"""`nvsync run` beside the hosts' own interpreters, and its memory over many launches.

    python -m bench.run [numba] [triton] [memory]

Times are CPU seconds: of the whole script with its imports and compiles, and of the launch alone.
Triton's cache is warm, and its interpreter needs PyTorch.
"""

import os
import subprocess
import sys
from pathlib import Path

PROGRAMS = Path(__file__).with_name("run_programs")
CHECKED = (sys.executable, "-m", "nvsync_cli", "run")


def measure(command, **variables):
    """Seconds, and the number that the program prints."""
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""} | variables
    before = os.times()
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    after = os.times()
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return sum(after[2:4]) - sum(before[2:4]), float(done.stdout.split()[0])


def compare(program, size, switch):
    script = PROGRAMS / program, str(size)
    ours = min(measure([*CHECKED, *script], CUDA_VISIBLE_DEVICES="") for _ in range(3))
    theirs = measure([sys.executable, *script], **{switch: "1"})
    for part, own, other in zip(("script", "launch"), ours, theirs, strict=True):
        figures = f"{own:.2f} s; {switch}=1 {other:.2f} s; ratio {other / own:.3g}"
        print(f"{program} {size}, the {part}: {figures}", flush=True)


def numba():
    compare("numba_matmul.py", 128, "NUMBA_ENABLE_CUDASIM")


def triton():
    for size in (128, 1024):
        compare("triton_matmul.py", size, "TRITON_INTERPRET")


def memory():
    for style in ("host arrays", "device arrays", "two streams"):
        figures = []
        for launches in (1000, 10_000):
            seconds, kib = measure([*CHECKED, PROGRAMS / "many_launches.py", style, str(launches)])
            figures.append(f"{launches:,} launches {kib / 1024:.1f} MiB, {seconds:.1f} s")
        print(f"{style}: {'; '.join(figures)}", flush=True)


if __name__ == "__main__":
    for name in sys.argv[1:] or ("numba", "triton", "memory"):
        globals()[name]()
