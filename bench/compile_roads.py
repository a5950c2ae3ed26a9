"""The roads to a cubin that are compared. Each imports its tools when it is first taken.

A road takes the name of a kernel and its `step`, and returns the cubin. No cache is on.
"""

import os
import tempfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from ir_tests.toolchain.bare import ARCH, bare_ptx, link


def ours(kernel, step):
    import nvsync
    from ir_tests.toolchain.timed_kernels import KERNELS

    return nvsync.compile(KERNELS[kernel](step), ARCH, cache=False).cubin


def bare(kernel, step):
    """The same module through llvmlite and nvJitLink, in the caller's process, with no check."""
    from ir_tests.toolchain.timed_kernels import KERNELS

    return link(bare_ptx(str(KERNELS[kernel](step))))


@cache
def _scratch():
    """A folder in memory, for the peers that insist on writing files."""
    return tempfile.TemporaryDirectory(dir="/dev/shm" if Path("/dev/shm").is_dir() else None)


@cache
def _cuda_source(kernel, headers):
    """The includes come first and stand alone, as a precompiled header needs."""
    text = Path(__file__).with_name("compile_kernels.cu").read_text()
    section = text.partition(f"#ifdef {kernel.upper()}\n#ifdef HEADERS\n")[2]
    with_headers, _, rest = section.partition("#else\n")
    without, common, *_ = rest.split("#endif\n")
    return (with_headers if headers else without) + common


@cache
def _include_options():
    from cuda.pathfinder import find_nvidia_header_directory

    return [f"-I{find_nvidia_header_directory(name)}" for name in ("cccl", "cudart")]


def _nvrtc(kernel, step, headers, precompiled=False):
    from cuda.bindings import nvrtc

    options = [f"-arch={ARCH}", "-no-cache", "-std=c++17"]
    options += _include_options() if headers else ["-minimal"]
    if precompiled:
        options += ["-pch", f"-pch-dir={_scratch().name}"]
        if step == 1:  # libcu++ does not fit into the default heap, whose resizing voids a header
            nvrtc.nvrtcSetPCHHeapSize(1 << 30)
    source = _cuda_source(kernel, headers).replace("STEP", str(step))
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), f"{kernel}.cu".encode(), 0, [], [])
    (failed,) = nvrtc.nvrtcCompileProgram(program, len(options), [o.encode() for o in options])
    output = "ProgramLog" if failed else "CUBIN"
    data = bytearray(getattr(nvrtc, f"nvrtcGet{output}Size")(program)[1])
    getattr(nvrtc, f"nvrtcGet{output}")(program, data)
    nvrtc.nvrtcDestroyProgram(program)
    if failed:
        raise RuntimeError(data.decode())
    return bytes(data)


def triton(kernel, step):
    os.environ["TRITON_CACHE_DIR"] = _scratch().name
    import triton
    from triton.backends.compiler import GPUTarget

    from bench import compile_triton

    function = getattr(compile_triton, kernel)
    second = "*i32" if kernel == "grid_barrier" else "*fp32"
    signature = dict(zip(function.arg_names, ["*fp32", second, "i32", "constexpr"], strict=True))
    source = triton.compiler.ASTSource(function, signature, {"step": step})
    options = {"num_warps": 8, "enable_fp_fusion": True}
    return triton.compile(source, GPUTarget("cuda", 90, 32), options).asm["cubin"]


def numba(kernel, step):
    from bench import compile_numba

    return link(compile_numba.ptx(kernel, step))


class Road(NamedTuple):
    compile: Callable[[str, int], bytes]
    imports: tuple[str, ...]
    lacks: tuple[str, ...] = ()  # the kernels that its language cannot express


_NVRTC = "cuda.bindings.nvrtc", "cuda.pathfinder"
_NVJITLINK = "cuda.bindings.nvjitlink"
ROADS = {
    "nvsync": Road(ours, ("nvsync", "ir_tests.toolchain.timed_kernels")),
    "bare script": Road(bare, ("llvmlite.binding", _NVJITLINK, "ir_tests.toolchain.timed_kernels")),
    "NVRTC, no headers": Road(partial(_nvrtc, headers=False), _NVRTC),
    "NVRTC, headers": Road(partial(_nvrtc, headers=True), _NVRTC),
    "NVRTC, precompiled headers": Road(partial(_nvrtc, headers=True, precompiled=True), _NVRTC),
    "Triton": Road(triton, ("triton.compiler", "bench.compile_triton"), ("pipeline",)),
    "numba-cuda": Road(numba, ("numba", "bench.compile_numba", _NVJITLINK), ("pipeline",)),
}
