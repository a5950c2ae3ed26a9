"""Time and memory of `nvsync upgrade`, against `opt -S` and against starting Python with click.

    NVSYNC_LLVM22=FOLDER python -m bench.upgrade FILE.ll...

The files, from any compilers, are copied under new names into one module of the wanted size.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from itertools import cycle
from pathlib import Path

NVSYNC = [str(Path(sys.executable).with_name("nvsync")), "upgrade"]
# What a module has only once, and debug records, which cannot share one with llvm.dbg calls.
DROPPED = re.compile(r'(?m)^(?:target |source_filename|!llvm\.module\.flags|@"?llvm\.| +#dbg_).*')
DECLARATION = re.compile(r"^declare .*?@\"?([\w.]+).*", re.MULTILINE)
DEFINED = re.compile(r"^(?:define .*?@|[@$]|%(?=.* = type ))\"?([\w.$]+)", re.MULTILINE)
REFERENCE = re.compile(r'(?<=[@$%"])[\w.$]+')
NUMBERED = re.compile(r"(?<=[!#])\d+")
HEADER = """target triple = "nvptx64-nvidia-cuda"
!llvm.module.flags = !{!0}
!0 = !{i32 2, !"Debug Info Version", i32 3}
"""


def write_module(path, texts, size):
    """Writes copies of `texts` until there are `size` bytes, with names and numbers kept apart."""
    declared, base = set(), 1

    def declare_once(match):
        is_new = match[1] not in declared
        declared.add(match[1])
        return match[0] if is_new else ""

    with path.open("w") as file:
        file.write(HEADER)
        for text in cycle([DROPPED.sub("", text) for text in texts]):
            if file.tell() >= size:
                return
            file.write(copy(DECLARATION.sub(declare_once, text), base) + "\n")
            base += 1 + max(map(int, NUMBERED.findall(text)), default=0)


def copy(text, base):
    defined = set(DEFINED.findall(text))
    text = REFERENCE.sub(lambda m: f"{m[0]}_{base}" if m[0] in defined else m[0], text)
    return NUMBERED.sub(lambda match: str(int(match[0]) + base), text)


def measure(commands, rounds):
    """For each command its least CPU time and its peak memory, with the commands taking turns."""
    runs = [[run(command) for command in commands] for _ in range(rounds)]
    return [min(results) for results in zip(*runs, strict=True)]


def run(command):
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {' '.join(map(str, command))}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024


def small_file(file, rounds):
    (ours, _), (peer, _) = measure(
        [[*NVSYNC, file], [sys.executable, "-c", "import click"]], rounds
    )
    print(f"one file: {ours * 1e3:.0f} ms, {ours / peer:.2f} times importing click (goal: 1.5)")


def large_file(module, texts, size, rounds):
    opt = Path(os.environ["NVSYNC_LLVM22"], "opt")
    write_module(module, texts, size)
    commands = [[*NVSYNC, module], [opt, "-S", module], [opt, "-S", "-disable-verify", module]]
    (ours, memory), *peers = measure(commands, rounds)
    print(f"{size / 1e6:.0f} MB: {ours:.2f} s, {memory / size:.1f} times its size in memory")
    for name, (peer, _) in zip(("opt -S", "opt -S -disable-verify"), peers, strict=True):
        print(f"  {name}: {peer:.2f} s, {peer / ours:.1f} times ours (goal: 5)", flush=True)

    write_module(module, texts, 10 * size)
    [(tenfold, memory)] = measure([[*NVSYNC, module]], rounds)
    print(
        f"{size / 1e5:.0f} MB: {tenfold:.2f} s, {tenfold / ours:.1f} times as long, "
        f"{memory / (10 * size):.1f} times its size in memory (goals: 10 and 4)"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--megabytes", type=int, default=50)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    texts = [file.read_text() for file in options.files]
    with tempfile.TemporaryDirectory() as folder:
        # An installed package has its bytecode; a checkout may not.
        os.environ.update(PYTHONDONTWRITEBYTECODE="", PYTHONPYCACHEPREFIX=folder)
        small_file(options.files[0], 10 * options.rounds)
        large_file(Path(folder, "module.ll"), texts, options.megabytes * 10**6, options.rounds)


if __name__ == "__main__":
    main()
