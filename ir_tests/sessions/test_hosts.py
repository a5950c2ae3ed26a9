"""Unchanged programs of each Python host under `nvsync run`."""

import os
import subprocess
import sys
from importlib.util import find_spec

import pytest

from ir_tests.sessions.running import PROGRAMS, checked, codes, remarks
from ir_tests.support import run_cli

NO_GPU = os.environ | {"CUDA_VISIBLE_DEVICES": ""}


def needs(package):
    return pytest.mark.skipif(not find_spec(package), reason=f"{package} is not installed")


TRITON, NUMBA = needs("triton"), needs("numba_cuda")
TRITON_CALLS = (
    "plain autotuned dependent early_read_in_stream_order descriptors device_descriptors"
    " pointer_table"
)
NUMBA_CALLS = (
    "host_arrays device_arrays streams shared_with_the_host grid_sync linked_source exception"
)
CORRECT = [
    pytest.param("with_nvsync.py", "correct", 3, id="nvsync"),
    pytest.param("with_triton.py", TRITON_CALLS, 12, marks=TRITON, id="triton"),
    pytest.param("with_triton.py", "matmul", 1, marks=TRITON, id="triton-matmul"),
    pytest.param(
        "with_triton_layers.py",
        "softmax dropout library_function",
        3,
        marks=TRITON,
        id="layers",
    ),
    pytest.param("with_triton_layers.py", "attention", 1, marks=TRITON, id="attention"),
    pytest.param("with_gluon.py", "", 1, marks=TRITON, id="gluon"),
    pytest.param("with_numba.py", NUMBA_CALLS, 11, marks=NUMBA, id="numba"),
]


# Its wait has no bound, so it stays off the GPU.
LOCK = pytest.param("with_triton_layers.py", "locked_sum", 1, marks=TRITON, id="lock")


@pytest.mark.parametrize(("program", "calls", "launches"), [*CORRECT, LOCK])
def test_correct_program_passes_its_own_assertions(program, calls, launches):
    done, report = checked(program, *calls.split(), env=NO_GPU)
    assert (done.returncode, report["launches"]) == (0, launches), done.stderr
    assert {*codes(report)} <= {"copy-without-fence", "shuffle-hand-over"}  # as Triton 3.6 has them


@pytest.mark.gpu
@pytest.mark.parametrize(("program", "calls", "launches"), CORRECT)
def test_the_gpu_prints_the_same(program, calls, launches):
    if "triton" in program or "gluon" in program:
        pytest.importorskip("torch")
    words = [PROGRAMS / program, *calls.split()]
    real = subprocess.run([sys.executable, *words], capture_output=True, text=True, timeout=120)
    assert real.returncode == 0 and real.stdout, real.stderr
    for environment in (NO_GPU, os.environ):  # in the second, Triton's launches reach the GPU too
        done = run_cli("run", *words, env=environment)
        assert done.returncode == 0, done.stdout + done.stderr
        assert done.stdout.startswith(real.stdout) and f"{launches} launch" in done.stdout


@TRITON
@needs("torch")
def test_triton_takes_cpu_tensors():
    done, report = checked(
        "with_triton.py", *TRITON_CALLS.split(), env=NO_GPU | {"TENSORS": "torch"}
    )
    assert (done.returncode, report["launches"]) == (0, 12), done.stderr


@TRITON
def test_triton_descriptors_before_tma():
    done, report = checked("with_triton.py", "descriptors", options=["--arch", "sm_80"], env=NO_GPU)
    assert (done.returncode, report["launches"]) == (0, 1), done.stderr


def fault(program, call, code, *lines, marks=()):
    return pytest.param(program, call, code, set(lines), marks=marks, id=call)


@pytest.mark.parametrize(
    ("program", "call", "code", "lines"),
    [
        fault("with_nvsync.py", "faulty", "data-race", "the load", "the store"),
        fault(
            "with_triton.py",
            "early_read",
            "data-race",
            "the producer",
            "the early read",
            marks=TRITON,
        ),
        fault(
            "with_triton.py",
            "early_write",
            "data-race",
            "the producer",
            "the early write",
            marks=TRITON,
        ),
        fault(
            "with_triton.py",
            "faulty_third_configuration",
            "data-race",
            "the overlapping store",
            marks=TRITON,
        ),
        fault("with_triton.py", "out_of_bounds", "out-of-bounds", marks=TRITON),
        fault("with_gluon.py", "no_wait", "missing-wait", "the copy", "the use", marks=TRITON),
        fault("with_numba.py", "no_barrier", "data-race", "the store", "the load", marks=NUMBA),
        fault("with_numba.py", "crash_after_a_fault", "data-race", "the store", marks=NUMBA),
        fault("with_numba.py", "no_event", "data-race", "the update", marks=NUMBA),
        fault("with_numba.py", "no_grid_sync", "data-race", marks=NUMBA),
    ],
)
def test_fault_is_named_at_its_source_lines(program, call, code, lines):
    switches = {
        "TRITON_DISABLE_LINE_INFO": "1",
        "TRITON_INTERPRET": "1",
        "NUMBA_ENABLE_CUDASIM": "1",
    }
    done, report = checked(program, call, env=NO_GPU | switches)
    assert done.returncode == 1, done.stderr
    named = [each for each in report["findings"] if each["code"] == code and lines <= remarks(each)]
    assert named, report["findings"]
    assert {site["location"]["file"] for site in named[0]["sites"]} == {str(PROGRAMS / program)}


@NUMBA
def test_numba_on_a_second_gpu():
    done, _ = checked("with_numba.py", "second_gpu", options=["--gpus", "2"])
    assert done.returncode == 0 and "device 1 32" in done.stderr, done.stderr


@NUMBA
def test_a_call_that_is_not_modelled_is_named():
    done, report = checked("with_numba.py", "ipc")
    (finding,) = report["findings"]
    assert done.returncode == 3 and "cuIpcGetMemHandle" in finding["message"]
    assert "get_ipc_handle" in finding["sites"][0]["source"]
