"""Every example runs as a user would run it, and checks its own result."""

import runpy
import subprocess
import sys

import numpy as np
import pytest

import nvsync
from ir_tests.support import ROOT
from nvsync.testing import assert_verified

EXAMPLES = ROOT / "examples"


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.stem)
def test_example_runs_and_says_where(path, tmp_path):
    done = subprocess.run(
        [sys.executable, path], cwd=tmp_path, capture_output=True, text=True, timeout=300
    )
    assert (done.returncode, done.stderr) == (0, "")
    if path.stem == "two_gpu_all_reduce":  # a session never uses a real one
        assert "simulated GPUs" in done.stdout
    else:
        assert ("no gpu" in done.stdout.lower()) != nvsync.gpu_available()


def builder_of(example):
    return runpy.run_path(str(EXAMPLES / f"{example}.py"))["build"]


@pytest.mark.parametrize("arch", ["sm_75", "sm_90a"])
@pytest.mark.parametrize(
    ("example", "launch"),
    [("block_reduction", {"grid": 2}), ("producer_consumer", {"args": {2: np.int32(7)}})],
)
def test_barrier_example_is_verified_under_every_schedule(example, launch, arch):
    report = assert_verified(builder_of(example)(arch), arch=arch, strict=True, **launch)
    assert report.every_schedule


def test_the_demo_names_both_lines_of_its_race():
    report = nvsync.check(builder_of("demo")(forget_the_barrier=True), arch="sm_90a")
    (race,) = report.findings
    source = (EXAMPLES / "demo.py").read_text().splitlines()
    assert sorted(source[site.location.line - 1].strip() for site in race.sites) == [
        "b.store(b.load(b.gep(tile, [b.sub(I32(127), thread)])), own)",
        "b.store(b.load(own), b.gep(tile, [thread]))",
    ]
