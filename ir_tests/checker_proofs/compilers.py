"""Makes PTX from the kernels in sources/."""

import re
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path

from cuda.pathfinder import find_nvidia_header_directory

from nvsync.ptx.module import read_module

SOURCES = Path(__file__).parent / "sources"


@dataclass(frozen=True)
class Program:
    """PTX that has one kernel, and the dynamic shared bytes that it needs."""

    ptx: str
    shared: int = 0

    @cached_property
    def module(self):
        return read_module(self.ptx)

    @property
    def kernel(self):
        (kernel,) = self.module.kernels.values()
        return kernel

    @property
    def portable_ptx(self):
        """Any CUDA 13 assembles ISA 9.0, which has all that the subjects and their mutants use."""
        return re.sub(r"(?m)^\.version \S+", ".version 9.0", self.ptx)


def include_folders():
    return [find_nvidia_header_directory(name) for name in ("cccl", "cudart")]


def nvrtc(file, name):
    others = rf"^\.visible \.entry (?!{name}\().*?^\}}\n(?=\t// \.globl|\t\.file|\Z)"
    return Program(re.sub(others, "", _nvrtc_file(file), flags=re.MULTILINE | re.DOTALL))


@cache
def _nvrtc_file(file):
    from cuda.bindings import nvrtc

    path = SOURCES / file
    options = ["-arch=compute_90", "-std=c++17", "-lineinfo"]
    options += [f"-I{folder}" for folder in include_folders()]
    _, program = nvrtc.nvrtcCreateProgram(path.read_bytes(), bytes(path), 0, [], [])
    (failed,) = nvrtc.nvrtcCompileProgram(program, len(options), [o.encode() for o in options])
    output = "ProgramLog" if failed else "PTX"
    text = bytearray(getattr(nvrtc, f"nvrtcGet{output}Size")(program)[1])
    getattr(nvrtc, f"nvrtcGet{output}")(program, text)
    nvrtc.nvrtcDestroyProgram(program)
    assert not failed, text.decode()
    return text.decode().rstrip("\0")


def numba(name):
    import_module("nvsync.hosts.numba")  # which lets numba-cuda load under NumPy 2.5
    from numba import cuda, types

    from ir_tests.checker_proofs.sources import numba_kernels

    signature = (types.CPointer(types.int32),) * 3
    ptx, _ = cuda.compile_ptx(getattr(numba_kernels, name), signature, cc=(9, 0), lineinfo=True)
    return Program(ptx.replace(re.search(r"\.entry (\w+)", ptx)[1], name))


def triton(name, sm, types, **constants):
    """In a process of its own, since Triton lists its leaks on stderr when Python exits."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_triton, name, sm, types, constants).result()


def _triton(name, sm, types, constants):
    """Arguments are declared multiples of 16, without which Triton builds no pipeline."""
    import triton
    from triton.backends.compiler import GPUTarget

    from ir_tests.checker_proofs.sources import triton_kernels

    kernel = getattr(triton_kernels, name)
    kinds = types.split() + ["constexpr"] * len(constants)
    aligned = {(index,): [["tt.divisibility", 16]] for index in range(len(types.split()))}
    signature = dict(zip(kernel.arg_names, kinds, strict=True))
    compiled = triton.compile(
        triton.compiler.ASTSource(kernel, signature, constants, aligned),
        target=GPUTarget("cuda", sm, 32),
        options={"num_warps": 4, "num_stages": 3, "enable_fp_fusion": True},
    )
    return Program(compiled.asm["ptx"], compiled.metadata.shared)


def built(name, **bounds):
    from ir_tests.checker_proofs.sources import built_kernels

    return Program(built_kernels.build(getattr(built_kernels, name), **bounds))
