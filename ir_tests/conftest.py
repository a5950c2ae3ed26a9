import ctypes
import re

import pytest

import nvsync


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not nvsync.gpu_available():
        pytest.skip("no NVIDIA GPU or driver on this machine")


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call():
    try:
        return (yield)
    except nvsync.ToolchainError as error:
        if re.search(r"needs PTX ISA 9\.\d, and the assembler stops at 9\.", error.message):
            pytest.skip(error.message)
        raise


@pytest.fixture(params=[pytest.param("gpu", marks=pytest.mark.gpu), "simulator"])
def run(request):
    """`nvsync.launch` or `nvsync.simulate`: one test holds both to the same reference.

    The simulator's results do not depend on fences, so its kernels must pass the checker too.
    """
    return nvsync.launch if request.param == "gpu" else check_and_simulate


def check_and_simulate(source, *arguments, **options):
    given = [ctypes.c_void_p() if each is None else each for each in arguments]
    report = nvsync.check(source, *given, **options, schedules=2)
    nvsync.simulate(source, *arguments, **options)
    assert report.ok, str(report)


@pytest.fixture(autouse=True)
def bounded_waits(request, monkeypatch):
    """On a GPU, a wrong wait must trap instead of hanging."""
    if request.node.get_closest_marker("gpu"):
        monkeypatch.setenv("NVSYNC_WATCHDOG", "10")
