"""Small kernels in IR, with `%t`, its element `%own` of `@a`, and another warp's `%other`."""

import numpy as np

import nvsync
from ir_tests.placement.counting import compiled

SYNC = "call void @llvm.nvvm.barrier0()"
WRITE = "store i32 %t, ptr addrspace(3) %own"
READ = "%v = load i32, ptr addrspace(3) %other\nstore i32 %v, ptr %mine"


def kernel(*body, extra="", parameters="ptr %out, i32 %n"):
    lines = "\n".join(f"  {line}" for part in body for line in part.split("\n"))
    return f"""target triple = "nvptx64-nvidia-cuda"
@a = internal addrspace(3) global [256 x i32] undef, align 16
@b = internal addrspace(3) global [256 x i32] undef, align 16
declare void @llvm.nvvm.barrier0()
{extra}
define ptx_kernel void @k({parameters}) "nvvm.reqntid"="64" {{
entry:
  %t = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %u = xor i32 %t, 32
  %own = getelementptr i32, ptr addrspace(3) @a, i32 %t
  %other = getelementptr i32, ptr addrspace(3) @a, i32 %u
  %mine = getelementptr i32, ptr %out, i32 %t
{lines}
  ret void
}}
"""


def asm(text, *operands, result="", constraints=None):
    """The operands are shared pointers, or what `constraints` says."""
    typed = ", ".join(each if " " in each else f"ptr addrspace(3) {each}" for each in operands)
    kinds = [constraints] if constraints else ["=r"] * bool(result) + ["l"] * len(operands)
    head = f"{result} = call i32" if result else "call void"
    listed = ",".join([*kinds, "~{memory}"])
    return f'{head} asm sideeffect "{text}", "{listed}"({typed}) convergent'


def when(name, test, *body):
    lines = (
        f"%{name}.c = {test}",
        f"br i1 %{name}.c, label %{name}, label %{name}.end",
        f"{name}:",
    )
    return "\n".join((*lines, *body, f"br label %{name}.end", f"{name}.end:"))


def scopes(text, **options):
    placed = nvsync.place_barriers(text, **options)
    assert not placed.warnings
    return [each.scope for each in placed.added]


def verdict(text):
    return nvsync.check(compiled(text), args=[np.zeros(256, np.int32), 3]).verdict
