"""Small inputs for the toolchain's tests."""

import os
import re
import struct
import subprocess
import sys
import textwrap
import warnings
from pathlib import Path

import nvsync
from ir_tests.support import ROOT

_NOP = b"\x18\x79"
PTX_HEADER = ".version 8.0\n.target sm_90\n.address_size 64\n"


def kernel(body="", declarations="", attributes="", name="k"):
    """IR with no triple. The kernel's header is line 1, so its body starts at line 2."""
    header = f"define ptx_kernel void @{name}(ptr addrspace(1) %p, i32 %n) {attributes} {{"
    return f"{header}\n{body}\nret void\n}}\n{declarations}\n"


def storing(value, name="k"):
    return kernel(f"store i32 {value}, ptr addrspace(1) %p", name=name)


def calling(function, typ="float"):
    return kernel(
        f"%x = uitofp i32 %n to {typ}\n"
        f"%y = call {typ} @{function}({typ} %x)\n"
        f"store {typ} %y, ptr addrspace(1) %p",
        f"declare {typ} @{function}({typ})",
    )


def asm(text):
    return f'call void asm sideeffect "{text}", "~{{memory}}"() convergent'


def slow():
    """A kernel that keeps LLVM busy for much longer than any test waits."""
    store = "store volatile i32 {}, ptr addrspace(1) %p\n"
    helpers = [f"define internal void @f0(ptr addrspace(1) %p) {{\n{store.format(1)}ret void\n}}"]
    for level in range(1, 8):
        calls = f"call void @f{level - 1}(ptr addrspace(1) %p) alwaysinline\n" * 7
        helpers.append(f"define internal void @f{level}(ptr addrspace(1) %p) {{\n{calls}ret void}}")
    return kernel("call void @f7(ptr addrspace(1) %p)", "\n".join(helpers))


def compile_quietly(*arguments, **options):
    with warnings.catch_warnings(action="ignore", category=nvsync.NvsyncWarning):
        return nvsync.compile(*arguments, **options)


def isa(binary):
    return re.search(r"\.version (\S+)", binary.ptx)[1]


def code_of(cubin):
    """The bytes of each function's machine code, from the ELF sections."""
    table, size, count, index_of_names = struct.unpack_from("<Q10xHHH", cubin, 0x28)
    headers = [struct.unpack_from("<I20xQQ", cubin, table + size * i) for i in range(count)]
    names = cubin[headers[index_of_names][1] :]
    sections = {
        names[name:].partition(b"\0")[0].decode(): cubin[start : start + length]
        for name, start, length in headers
    }
    return {name[6:]: data for name, data in sections.items() if name.startswith(".text.")}


def instruction_count(cubin):
    """An instruction is 16 bytes. The padding does not count."""
    code = b"".join(code_of(cubin).values())
    return sum(code[at : at + 2] != _NOP for at in range(0, len(code), 16))


def start_script(code, *arguments, **options):
    """A Python process that has imported nvsync and this module's names."""
    code = f"import sys, nvsync\nfrom {__name__} import *\n{textwrap.dedent(code)}"
    command = [sys.executable, "-c", code, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, cwd=ROOT, text=True, **pipes, **options)


def run_script(code, *arguments, **options):
    process = start_script(code, *arguments, **options)
    output, errors = process.communicate(timeout=120)
    assert (process.returncode, errors) == (0, "")
    return output


def resident_megabytes():
    """Of this process and its workers."""
    total = 0
    for path in Path("/proc").glob("[0-9]*/status"):
        try:
            fields = dict(re.findall(r"(\w+):\s+(\d+)", path.read_text()))
        except OSError:
            continue
        if str(os.getpid()) in (fields["Pid"], fields["PPid"]):
            total += int(fields.get("VmRSS", 0))
    return total * 1024 / 1e6
