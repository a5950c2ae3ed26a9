"""The real reader of each dialect, to prove that it understands the IR written for it.

NVSYNC_LLVM20, NVSYNC_LLVM21 and NVSYNC_LLVM22 each name a folder that holds llc and opt.
"""

import os
import subprocess
from pathlib import Path

import pytest

from nvsync.target import TRIPLE, Target


def llvm_tool(dialect, name):
    """The path of `llc` or `opt` for "llvm20", "llvm21" or "llvm22". Skips the test without."""
    variable = f"NVSYNC_{dialect.upper()}"
    if not os.environ.get(variable):
        pytest.skip(f"{variable} names no folder with llc and opt")
    return Path(os.environ[variable], name)


def compile_with(dialect, ir_text, arch="sm_90"):
    """The PTX that the reader of `dialect` makes. Fails if it refuses or lacks an intrinsic."""
    target = Target.parse(arch)
    if dialect == "libnvvm":
        ptx = _libnvvm(ir_text, target)
    else:
        ptx = _llc(llvm_tool(dialect, "llc"), ir_text, target)
    # A reader turns an intrinsic that it lacks into an external function.
    unknown = [line for line in ptx.splitlines() if ".extern" in line and "llvm" in line]
    assert not unknown, f"{dialect} lacks: {unknown}"
    return ptx


def _llc(llc, ir_text, target):
    ptx_isa = max(target.oldest_ptx, 87)  # the newest that LLVM 20 knows
    done = subprocess.run(
        [llc, f"-mtriple={TRIPLE}", f"-mcpu={target}", f"-mattr=+ptx{ptx_isa}", "-o", "-"],
        input=ir_text,
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def _libnvvm(ir_text, target):
    nvvm = pytest.importorskip("cuda.bindings.nvvm")
    pathfinder = pytest.importorskip("cuda.pathfinder")
    try:
        pathfinder.load_nvidia_dynamic_lib("nvvm")
    except pathfinder.DynamicLibNotFoundError:
        pytest.skip("libNVVM is not installed")
    if "nvvmir.version" not in ir_text:
        ir_text += "\n!nvvmir.version = !{!999999}\n!999999 = !{i32 2, i32 0}\n"
    data = ir_text.encode()
    program = nvvm.create_program()
    try:
        nvvm.add_module_to_program(program, data, len(data), "module.ll")
        nvvm.compile_program(program, 1, [f"-arch=compute_{target.sm}{target.suffix}"])
        return _read(program, nvvm.get_compiled_result_size, nvvm.get_compiled_result)
    except nvvm.nvvmError:
        log = _read(program, nvvm.get_program_log_size, nvvm.get_program_log)
        raise AssertionError(f"libNVVM refused the module: {log}") from None
    finally:
        nvvm.destroy_program(program)


def _read(program, get_size, get):
    buffer = bytearray(get_size(program))
    get(program, buffer)
    return buffer.rstrip(b"\0").decode()
