import fcntl
import os

import pytest

from ir_tests.hosts.cuda.building import ONLY_PTX, PROGRAMS, SHARED_RUNTIME, nvcc


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    """One for all of xdist's workers."""
    own = tmp_path_factory.getbasetemp()
    return own.parent if "PYTEST_XDIST_WORKER" in os.environ else own


@pytest.fixture(scope="session")
def built(folder):
    def build(name):
        with (folder / f"{name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (folder / name).exists():
                lines = ["-g"] * (name == "faulty")
                nvcc(folder / name, *SHARED_RUNTIME, *ONLY_PTX, *lines, PROGRAMS / f"{name}.cu")
        return folder / name

    return build


@pytest.fixture(autouse=True)
def own_cache(folder, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder))
