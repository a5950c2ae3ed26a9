"""Each protocol is verified by the checker and right when it runs. Weakened, it is caught."""

import re
import runpy
from functools import cache

import numpy as np
import pytest

import nvsync
from ir_tests.protocols.stresses import STRESSES
from ir_tests.readers import compile_with
from ir_tests.support import ROOT
from nvsync.testing import assert_verified

ROUNDS = 5  # more than a pipeline's stages
each_protocol = pytest.mark.parametrize("stress", STRESSES, ids=lambda stress: stress.name)


def ctas_for(stress):
    return 2 * stress.cluster if "tiles" in stress.name else max(2, stress.cluster)


def launch_of(stress):
    return {"grid": ctas_for(stress), "args": stress.arguments(ctas_for(stress), ROUNDS)}


def assert_no_stale_read(run, stress, binary, ctas, rounds):
    *_, tally, _ = arguments = stress.arguments(ctas, rounds)
    run(binary, *arguments, grid=ctas, cooperative=True)
    assert [*tally] == [0, stress.comparisons(ctas) * rounds]


@each_protocol
def test_runs_without_a_stale_read(run, stress):
    ctas, rounds = (16, 2000) if run is nvsync.launch else (ctas_for(stress), ROUNDS)
    assert_no_stale_read(run, stress, stress.compile(watchdog=2), ctas, rounds)


@each_protocol
def test_is_verified(stress):
    assert_verified(stress.compile(), strict=True, **launch_of(stress))


@each_protocol
def test_weakened_is_caught(stress):
    report = nvsync.check(stress.compile(weak=True), **launch_of(stress))
    assert "race" in {finding.kind for finding in report.errors}, report


@pytest.mark.parametrize(
    ("name", "needed", "weaker"),
    [
        ("grid_sync", "red.release", "red.relaxed"),
        ("grid_split", "red.release.gpu", "red.release.cta"),
        ("flags_counting", "red.release", "red.relaxed"),
        ("flags_resetting", "red.release", "red.relaxed"),
        ("semaphore", "st.release", "st.relaxed"),
        ("pipeline_threads", "bar.warp.sync", "// "),
        ("pipeline_cluster_threads", "fence.release.cluster", "// "),
        ("pipeline_cluster_threads", "acquire.cluster", "acquire.cta"),
    ],
)
def test_each_link_of_the_argument_is_needed(name, needed, weaker):
    (stress,) = (stress for stress in STRESSES if stress.name == name)
    report = nvsync.check(stress.compile().ptx.replace(needed, weaker), **launch_of(stress))
    assert report.verdict == "failed", report


def old_forms():
    return [
        pytest.param(stress, arch, id=f"{stress.name}-{arch}")
        for stress in STRESSES
        for arch in ("sm_60", "sm_80")
        if nvsync.Target.parse(arch) >= nvsync.Target.parse(stress.oldest)
    ]


@pytest.mark.parametrize(("stress", "arch"), old_forms())
def test_the_form_for_an_old_gpu_is_verified(stress, arch):
    ptx = nvsync.compile(stress.module(arch), arch, assemble=False).ptx
    assert_verified(ptx, strict=True, **launch_of(stress))


@pytest.mark.gpu
@pytest.mark.parametrize(("stress", "arch"), old_forms())
def test_the_form_for_an_old_gpu_runs(stress, arch):
    ptx = nvsync.compile(stress.module(arch, watchdog=2), arch, assemble=False).ptx
    assert_no_stale_read(nvsync.launch, stress, nvsync.compile(ptx), 16, 2000)


@pytest.mark.parametrize("dialect", ["libnvvm", "llvm20", "llvm21"])
@each_protocol
def test_is_right_from_the_real_reader_of_each_dialect(stress, dialect):
    ptx = compile_with(dialect, str(stress.module(dialect=dialect, watchdog=2)), "sm_90a")
    assert ("// nvsync: co-resident" in ptx) == stress.name.startswith("grid")
    binary = nvsync.compile(ptx, "sm_90a", whole_program=True)  # four crash nvJitLink 13.0
    assert_no_stale_read(nvsync.simulate, stress, binary, 2, ROUNDS)


def zeros(count, dtype=np.int32):
    return np.zeros(count, dtype)


STATE = zeros(nvsync.grid.STATE_BYTES, np.uint8)
_ACQUIRE = r"ld\.acquire[^;]*;"
EXAMPLES = {
    "grid_reduction": (_ACQUIRE, {"grid": 2, "args": (np.ones(600), 600, zeros(2, float), STATE)}),
    "jacobi": (_ACQUIRE, {"grid": (2, 2), "args": (zeros((2, 30, 30), np.float32), 30, 3, STATE)}),
    "split_k": (_ACQUIRE, {"grid": (1, 3)}),
    "bulk_pipeline": (r"@!done bra again;", {"args": {2: np.int32(9)}}),
    "cluster_histogram": (
        r"barrier\.cluster\.[^;]*;",
        {"grid": 4, "args": (np.arange(0, 4096, 3, np.int32), 1366, zeros(4096))},
    ),
}


@cache
def example(name):
    build = runpy.run_path(str(ROOT / "examples" / f"{name}.py"))["build"]
    return nvsync.compile(build("sm_90a"), "sm_90a")


@pytest.mark.parametrize("name", EXAMPLES)
def test_example_is_verified(name):
    assert_verified(example(name), strict=True, **EXAMPLES[name][1])


@pytest.mark.parametrize("name", EXAMPLES)
def test_example_weakened_is_caught(name):
    needed, launch = EXAMPLES[name]
    assert nvsync.check(re.sub(needed, "", example(name).ptx), **launch).verdict == "failed"
