"""The ways in which nvcc can build a program, and the cure for each that cannot be checked."""

import random
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from ir_tests.hosts.cuda.building import ONLY_PTX, SHARED_RUNTIME, nvcc, toolkit_libraries
from ir_tests.support import run_cli
from nvsync import InputError, Target
from nvsync.hosts.cuda import calls, executable, fatbin, stand_in

pytest.importorskip("cramjam")

MAIN = """
#include <cstdio>
__device__ int seven();
__managed__ int out;
__global__ void k() { out = seven() + ARCH; }
int main() { k<<<1, 1>>>(); cudaDeviceSynchronize(); printf("got %d\\n", out); }
"""
ARCH = "#ifdef __CUDA_ARCH__\n#define ARCH __CUDA_ARCH__\n#else\n#define ARCH 0\n#endif\n"
SEVEN = "__device__ int seven() { return 7; }\n"


@pytest.fixture
def build(tmp_path):
    def build(*flags, output="program"):
        (tmp_path / "one.cu").write_text(ARCH + MAIN + SEVEN)
        return nvcc(tmp_path / output, *flags, tmp_path / "one.cu")

    return build


def test_a_static_runtime_is_refused_and_in_a_child_is_named(build):
    program = build(*ONLY_PTX)
    direct, child = run_cli("run", program), run_cli("run", "sh", "-c", '"$0"; true', program)
    assert (direct.returncode, child.returncode) == (2, 3)
    assert "-cudart shared" in direct.stderr and "-cudart shared" in child.stdout


def test_a_program_without_ptx_is_refused_and_in_a_child_is_named(build):
    program = build(*SHARED_RUNTIME, "-gencode", "arch=compute_90a,code=sm_90a")
    direct, child = run_cli("run", program), run_cli("run", "sh", "-c", '"$0"; true', program)
    assert (direct.returncode, child.returncode) == (2, 3)
    cure = "-gencode arch=compute_90a,code=compute_90a"
    assert cure in direct.stderr and cure in child.stdout


def test_the_arch_picks_the_ptx(build):
    targets = [f"-gencode=arch=compute_{sm},code=compute_{sm}" for sm in ("80", "100a")]
    rpath = f"-Xlinker=--disable-new-dtags,-rpath={toolkit_libraries()[0]}"
    program = build(*SHARED_RUNTIME, *targets, rpath)
    assert "got 807\n" in run_cli("run", program).stdout
    assert "got 1007\n" in run_cli("run", "--arch", "sm_100", program).stdout
    refused = run_cli("run", "--arch", "sm_75", program)
    assert refused.returncode == 2 and "--arch sm_80" in refused.stderr


def test_separate_compilation_in_a_shared_library(tmp_path):
    (tmp_path / "a.cu").write_text(ARCH + MAIN.replace("int main", 'extern "C" void work'))
    (tmp_path / "b.cu").write_text(SEVEN)
    (tmp_path / "main.c").write_text("void work(void); int main(void) { work(); }")
    flags = ("-rdc=true", "-arch=sm_90", "-shared", "-Xcompiler=-fPIC", *SHARED_RUNTIME)
    shared = nvcc(tmp_path / "libwork.so", *flags, tmp_path / "a.cu", tmp_path / "b.cu")
    program = nvcc(tmp_path / "main", *SHARED_RUNTIME, tmp_path / "main.c", f"-Xlinker={shared}")
    done = run_cli("run", program)
    assert done.returncode == 0 and "got 907\n" in done.stdout, done.stdout + done.stderr


def test_each_compression_gives_the_same_ptx(build):
    texts = set()
    for mode in ("none", "speed", "size"):
        data = build("-fatbin", *ONLY_PTX, f"-compress-mode={mode}", output=mode).read_bytes()
        texts.add(fatbin.best_ptx([*fatbin.entries(data)], Target(90)).text())
    assert len(texts) == 1 and ".entry _Z1kv" in texts.pop()


def test_a_damaged_file_is_refused_or_read_and_nothing_else(built, tmp_path):
    data, chance = built("correct").read_bytes(), random.Random(1)
    places = [0, *(found.start() for found in re.finditer(b"\x50\xed\x55\xba", data))]
    refused = 0
    for _ in range(40):
        damaged = bytearray(data)
        damaged[chance.choice(places) + chance.randrange(96)] = chance.randrange(256)
        (tmp_path / "damaged").write_bytes(damaged)
        try:
            executable.require_checkable(tmp_path / "damaged", Target(90))
            [each.text() for each in fatbin.entries(damaged) if each.is_ptx]
        except InputError:
            refused += 1
    assert refused


def test_another_major_version_is_refused(built, tmp_path):
    older = tmp_path / "older"
    older.write_bytes(built("correct").read_bytes().replace(b"libcudart.so.13", b"libcudart.so.12"))
    with pytest.raises(InputError, match=r"needs libcudart\.so\.12(?s:.*)CUDA 13"):
        executable.require_checkable(older, Target(90))


def test_the_stand_in_has_every_function_of_the_real_runtime(tmp_path):
    if not shutil.which("nvcc"):
        pytest.skip("there is no nvcc on PATH")

    def exports(path):
        listed = subprocess.check_output(["nm", "-D", "--defined-only", path], text=True)
        return {line.split()[-1] for line in listed.splitlines()}

    real = exports(Path(toolkit_libraries()[0], executable.SONAME))
    assert len(real) > 300 and real <= exports(stand_in.install(tmp_path, calls.MODELS))


def test_a_missing_compiler_is_named(built, tmp_path, monkeypatch):
    program = built("correct")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("CC", "no-such-compiler")
    done = run_cli("run", program)
    assert done.returncode == 2 and "no-such-compiler cannot compile" in done.stderr
    script = run_cli("run", "sh", "-c", "exit 5")
    assert script.returncode == 5 and "no-such-compiler cannot compile" in script.stderr
