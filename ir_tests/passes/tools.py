"""IR written in a few words, and PTX from nvsync and from bare LLVM to compare."""

import re
import warnings

import llvmlite.binding as llvm
import pytest

import nvsync

TRIPLE = "nvptx64-nvidia-cuda"
BARRIER = "call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0)"
TID = "%t = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()"


def kernel(body, parameters="ptr addrspace(1) %out", *, name="k", attributes=""):
    """The body starts on line 2. LLVM declares intrinsics by itself."""
    return f"define ptx_kernel void @{name}({parameters}) {attributes} {{\n{body}\nret void\n}}\n"


def build(source, arch="sm_90", **options):
    """Compiles, and leaves the warnings to be read from the result."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", nvsync.NvsyncWarning)
        return nvsync.compile(source, arch, **{"cache": False, **options})


def generate(source, arch="sm_90", **options):
    return build(source, arch, assemble=False, **options)


def refusal(source, arch="sm_90", kind=nvsync.CompileError, **options):
    with pytest.raises(kind) as caught:
        build(source, arch, **options)
    return caught.value


def bare_ptx(text, arch="sm_90", version=86):
    """What LLVM makes of the text at -O3. It runs in this process, so it must not abort."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(TRIPLE).create_target_machine(arch, f"+ptx{version}", opt=3)
    if "target triple" not in text:
        text = f'target triple = "{TRIPLE}" target datalayout = "{machine.target_data}" {text}'
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.verify()
        builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(3))
        builder.getModulePassManager().run(module, builder)
        return machine.emit_assembly(module)


def opcodes(ptx):
    """The opcodes of each function, such as "ld.global.b32", without those of its parameters."""
    code = re.sub(r"//.*|^\s*\.loc\s.*", "", ptx, flags=re.MULTILINE)
    header = r"\.(?:entry|func)\s+(?:\([^)]*\)\s*)?([\w$]+)[^;{]*\{"
    statement = r"(?:^|(?<=[;{}:]))\s*(?:@\S+\s+)?([a-z][\w.:]*)(?=[\s;])"
    _, *parts = re.split(header, code)
    return {
        name: [o for o in re.findall(statement, body) if ".param" not in o]
        for name, body in zip(parts[::2], parts[1::2], strict=True)
    }


def count(ptx, prefix, function="k"):
    return sum(opcode.startswith(prefix) for opcode in opcodes(ptx)[function])
