"""Kernels whose fault needs one size, trip count, grid or value, each with a correct twin."""

import re
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path

import pytest

from ir_tests.checker_proofs import compilers
from ir_tests.search.sources import built_kernels

SOURCES = Path(__file__).parent / "sources"
CUDA = re.findall(r"(?m)^KERNEL (\w+)", (SOURCES / "kernels.cu").read_text())
TRITON = re.findall(r"(?m)^def (\w+)", (SOURCES / "triton_kernels.py").read_text())
BUILT = re.findall(r"(?m)^def (\w+)\(b, rows, state", (SOURCES / "built_kernels.py").read_text())
NAMES = [*CUDA, *TRITON, *BUILT]


def twin(name, faulty):
    """Its source, and its block."""
    if name in BUILT:
        return built_kernels.build(getattr(built_kernels, name), faulty), 64
    if name in TRITON:
        if not find_spec("triton"):
            pytest.skip("Triton is not installed")
        return _triton_kernels()[name, faulty], 128
    if not all(compilers.include_folders()):
        pytest.skip("the headers of the CUDA runtime are not installed")
    return compilers.nvrtc(SOURCES / ("faulty.cu" if faulty else "correct.cu"), name).ptx, 64


@cache
def _triton_kernels():
    """In a process of its own, since Triton lists its leaks on stderr when Python exits."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_compile_triton).result()


def _compile_triton():
    import triton
    from triton.backends.compiler import GPUTarget

    from ir_tests.search.sources import triton_kernels

    kinds = {"FAULTY": "constexpr"} | dict.fromkeys(("n", "columns", "steps"), "i32")
    compiled = {}
    for name in TRITON:
        kernel = getattr(triton_kernels, name)
        signature = {each: kinds.get(each, "*i32") for each in kernel.arg_names}
        for faulty in (False, True):
            source = triton.compiler.ASTSource(kernel, signature, {"FAULTY": int(faulty)})
            built = triton.compile(source, GPUTarget("cuda", 90, 32), {"enable_fp_fusion": True})
            compiled[name, faulty] = built.asm["ptx"]
    return compiled
