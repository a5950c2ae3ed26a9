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
    """`nvsync.launch` or `nvsync.simulate`: one test holds both to the same reference."""
    return nvsync.launch if request.param == "gpu" else nvsync.simulate


@pytest.fixture(autouse=True)
def bounded_waits(request, monkeypatch):
    """On a GPU, a wrong wait must trap instead of hanging."""
    if request.node.get_closest_marker("gpu"):
        monkeypatch.setenv("NVSYNC_WATCHDOG", "10")
