"""Builds the programs with the real nvcc, and reads what their comments expect."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

PROGRAMS = Path(__file__).parent / "programs"
SHARED_RUNTIME = ("-cudart", "shared", "-lineinfo")
ONLY_PTX = ("-gencode", "arch=compute_90,code=compute_90")


def nvcc(output, *arguments):
    if not shutil.which("nvcc"):
        pytest.skip("there is no nvcc on PATH")
    command = ["nvcc", "-std=c++17", "-w", *map(str, arguments), "-o", str(output)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return output


def toolkit_libraries():
    command = ["nvcc", "--dryrun", "a.o"]
    plan = subprocess.run(command, capture_output=True, text=True).stderr
    return [path for path in re.findall(r'-L([^"\s]+)', plan) if "stubs" not in path]


def printed(program):
    """The output of each scene that states it."""
    _, *parts = re.split(r"(?m)^SCENE\((\w+)\)", (PROGRAMS / f"{program}.cu").read_text())
    lines = ("".join(re.findall(r"// prints (.*\n)", body)) for body in parts[1::2])
    return {name: text for name, text in zip(parts[::2], lines, strict=True) if text}


def line_of(program, text):
    lines = (PROGRAMS / f"{program}.cu").read_text().splitlines()
    return {number for number, line in enumerate(lines, 1) if text in line}
