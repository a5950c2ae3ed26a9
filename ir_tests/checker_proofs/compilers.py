"""Makes PTX from the kernels in sources/, with compilers that are not ours."""

import re
from functools import cache
from pathlib import Path

SOURCES = Path(__file__).parent / "sources"


@cache
def nvrtc(file):
    from cuda.bindings import nvrtc
    from cuda.pathfinder import find_nvidia_header_directory

    path = SOURCES / file
    options = ["-arch=compute_90", "-std=c++17", "-lineinfo"]
    options += [f"-I{find_nvidia_header_directory(name)}" for name in ("cccl", "cudart")]
    _, program = nvrtc.nvrtcCreateProgram(path.read_bytes(), bytes(path), 0, [], [])
    (failed,) = nvrtc.nvrtcCompileProgram(program, len(options), [o.encode() for o in options])
    output = "ProgramLog" if failed else "PTX"
    text = bytearray(getattr(nvrtc, f"nvrtcGet{output}Size")(program)[1])
    getattr(nvrtc, f"nvrtcGet{output}")(program, text)
    nvrtc.nvrtcDestroyProgram(program)
    assert not failed, text.decode()
    return text.decode().rstrip("\0")


@cache
def numba(name):
    from numba import cuda, types

    from ir_tests.checker_proofs.sources import numba_kernels

    signature = (types.CPointer(types.int32),) * 3
    ptx, _ = cuda.compile_ptx(getattr(numba_kernels, name), signature, cc=(9, 0), lineinfo=True)
    return ptx.replace(re.search(r"\.entry (\w+)", ptx)[1], name)


@cache
def triton(name, sm, types, **constants):
    """The PTX and its dynamic shared bytes. Arguments are multiples of 16, which pipelines need."""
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
    return compiled.asm["ptx"], compiled.metadata.shared
