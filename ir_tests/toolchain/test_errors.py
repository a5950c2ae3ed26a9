"""What cannot compile is named, at its line, and the next compile is none the worse."""

import pytest

import nvsync
from ir_tests.assembler import machine_code
from ir_tests.kernels import finish, start_kernel
from ir_tests.toolchain.bare import TRIPLE, bare_ptx
from ir_tests.toolchain.modules import PTX_HEADER, asm, calling, isa, kernel, storing
from nvsync import CompileError, InputError, TargetError, ToolchainError

DEBUG_FLAG = '!llvm.module.flags = !{!0}\n!0 = !{i32 2, !"Debug Info Version", i32 3}'
USE_BEFORE_DEFINITION = "%x = add i32 %y, 1\n%y = add i32 %n, 1"
QUAD = "%x = load fp128, ptr addrspace(1) %p\n%y = fadd fp128 %x, %x\n"
LOOP = "@a = addrspace(1) global ptr addrspace(1) @b\n@b = addrspace(1) global ptr addrspace(1) @a"
CALLS_F = f"{PTX_HEADER}.extern .func f();\n.visible .entry k() {{ call f; ret; }}"

# name: the input, the kind of error, the line that it blames, and words of its message
FAULTS = {
    "syntax": (kernel("%x = ad i32 1, 2"), InputError, 2, "expected instruction opcode"),
    "truncated": (storing(1)[:-4], InputError, 3, "end"),
    "verifier": (kernel(USE_BEFORE_DEFINITION), InputError, 2, "does not dominate"),
    "verifier that aborts": (kernel(USE_BEFORE_DEFINITION, DEBUG_FLAG), InputError, 2, "dominate"),
    "signature": (
        kernel("call void @llvm.nvvm.bar.warp.sync()", "declare void @llvm.nvvm.bar.warp.sync()"),
        InputError, 2, "llvm.nvvm.bar.warp.sync",
    ),
    "misspelt intrinsic": (
        calling("llvm.nvvm.rcp.aprox.ftz.f"), CompileError, 3, "llvm.nvvm.rcp.approx.ftz.f",
    ),
    "misspelt and undeclared": (
        kernel("call void @llvm.nvvm.bar.warp.snyc(i32 1)"), CompileError, 2, "bar.warp.sync",
    ),
    "another target's intrinsic": (
        kernel("call void @llvm.x86.sse2.pause()"), CompileError, 2, "llvm.x86.sse2.pause",
    ),
    "cluster barrier": (
        kernel("call void @llvm.nvvm.barrier.cluster.wait()"),
        TargetError, 2, "needs sm_90, target is sm_80",
    ),
    "intrinsic with no record": (
        kernel("call void @llvm.nvvm.tcgen05.fence.before.thread.sync()"),
        TargetError, 2, "needs sm_100f or sm_110f, target is sm_80",
    ),
    "asm with no record": (
        kernel(asm("{ .reg .b32 a; add.s16x2 a, a, a; }")),
        TargetError, 2, "needs sm_90, target is sm_80",
    ),
    "barrier id": (
        kernel("call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 16)"), CompileError, 2, "16",
    ),
    "barrier count": (
        kernel("call void @llvm.nvvm.barrier.cta.sync.aligned.count(i32 1, i32 33)"),
        CompileError, 2, "33",
    ),
    "kernel name": (kernel(name="k.1"), CompileError, 1, "k.1"),
    "exact sine": (calling("llvm.sin.f32"), CompileError, 3, "call __nv_sinf"),
    "fp128": (kernel(f"{QUAD}store fp128 %y, ptr addrspace(1) %p"), CompileError, 2, "fp128"),
    "circular globals": (kernel("", LOOP), CompileError, None, "Circular"),
    "stack overflow in LLVM": (
        kernel("", f"@g = global {'{' * 10**5}i8{'}' * 10**5} zeroinitializer"),
        CompileError, None, "nesting",
    ),
    "bad asm": (kernel(f"\n{asm('nonsense;')}"), CompileError, 3, "nonsense"),
    "undefined function": (calling("elsewhere"), CompileError, 3, "elsewhere is used but not"),
    "undefined variable": (
        kernel("store i32 1, ptr addrspace(1) @g", "@g = external addrspace(1) global i32"),
        CompileError, 2, "g is used but not defined",
    ),
    "not in libdevice": (calling("__nv_exxpf"), CompileError, 3, "check the spelling"),
    "not libdevice's type": (calling("__nv_expf", "double"), CompileError, 3, "float (float)"),
    "launch bound": (kernel(attributes='"nvvm.reqntid"="abc"'), CompileError, 1, "abc"),
    "block": (kernel(attributes='"nvvm.reqntid"="64,32"'), CompileError, 1, "2048 threads"),
    "prototype": (
        [calling("f"), f"{PTX_HEADER}.visible .func f(.param .b64 x) {{ ret; }}"],
        CompileError, 4, "match for 'f'\n",
    ),
    "too much shared memory": (
        kernel(
            "store volatile i32 1, ptr addrspace(3) @s",
            "@s = addrspace(3) global [99999 x i32] undef",
        ),
        CompileError, 1, "use dynamic shared memory",
    ),
    "two kernels": ([kernel(), f"\n{kernel()}"], CompileError, 2, "k is defined twice, first at"),
    "a kernel in IR and PTX": (
        [kernel(), f"{PTX_HEADER}.visible .entry k() {{ ret; }}"], CompileError, 4, "twice",
    ),
    "two globals": ([f"{PTX_HEADER}.visible .global .u32 g;"] * 2, CompileError, 4, "g is defined"),
    "PTX syntax": (f"{PTX_HEADER}.entry k()\n{{\nmov ,;\n}}", InputError, 6, "syntax error"),
    "PTX from the future": (PTX_HEADER.replace("8.0", "99.0"), ToolchainError, None, "99.0"),
    "PTX for a later target": (PTX_HEADER.replace("_90", "_89"), TargetError, 2, "needs sm_89"),
}  # fmt: skip


def for_sm80(source):
    return source.replace("sm_90", "sm_80") if isinstance(source, str) else [*map(for_sm80, source)]


@pytest.fixture(scope="module")
def before():
    return nvsync.compile(storing(1), "sm_80", cache=False)


@pytest.mark.parametrize("name", FAULTS)
def test_fault(name, before, capfd):
    source, kind, line, words = FAULTS[name]
    with pytest.raises(kind) as caught:
        nvsync.compile(for_sm80(source), "sm_80")
    assert words in str(caught.value)
    assert caught.value.location.file.startswith("<text")
    assert caught.value.location.line == line
    assert nvsync.compile(storing(1), "sm_80", cache=False) == before
    assert capfd.readouterr() == ("", "")


def test_an_unknown_target_is_refused():
    with pytest.raises(TargetError, match=r"(?s)unknown target 'sm_91'.*sm_90a"):
        nvsync.compile(storing(1), "sm_91")


def test_features_in_the_ir_cannot_lower_the_isa():
    text = kernel(attributes='"target-cpu"="sm_50" "target-features"="+ptx70"')
    assert isa(nvsync.compile(text, "sm_100a")) == "8.6"


@pytest.mark.parametrize("assemble", [True, False])
def test_without_libdevice(assemble):
    with pytest.raises(CompileError, match=r"(?s):3:.*__nv_expf.*nvidia-nvvm"):
        nvsync.compile(calling("__nv_expf"), "sm_90", libdevice=False, assemble=assemble)


def test_a_later_isa_does_not_blind_the_linker():
    with pytest.raises(ToolchainError):
        nvsync.compile("// a comment\n" + PTX_HEADER.replace("8.0", "/**/ 9.9"), "sm_90")
    with pytest.raises(CompileError, match="f is used but not defined"):
        nvsync.compile(CALLS_F, "sm_90")


def test_a_crash_of_nvjitlink(before):
    """It has a bug with a token that comes straight from a parameter. A later one may not."""
    ptx = """.version 7.8\n.target sm_80\n.address_size 64
    .visible .entry k(.param .u64 token, .param .u64 out) {
        .shared .b64 barrier; .reg .b64 t, o; .reg .pred p; .reg .b32 r;
        ld.param.u64 t, [token]; ld.param.u64 o, [out];
        mbarrier.test_wait.shared.b64 p, [barrier], t;
        selp.b32 r, 1, 0, p; st.global.b32 [o], r; ret;
    }"""
    try:
        assert machine_code(nvsync.compile(ptx, "sm_80").cubin)["k"]
    except CompileError as error:
        assert "nvJitLink crashed" in error.message
        assert error.location.line == 7
    assert nvsync.compile(storing(1), "sm_80", cache=False) == before


def test_the_assembler_blames_the_python_line():
    (b,) = start_kernel()
    nvsync.record_lines(b.module)
    call = compile('nvsync.asm(b, "nonsense;")', "my kernels.py", "exec")
    exec(call)
    with pytest.raises(CompileError, match="nonsense") as caught:
        finish(b)
    place = caught.value.location
    assert (place.file.rpartition("/")[2], place.line, place.function) == ("my kernels.py", 1, "k")


class TestWhatLlvmWouldMiscompile:
    def test_an_ordered_atomic(self):
        atomic = 'atomicrmw add ptr addrspace(1) %p, i32 %n syncscope("device") acq_rel'
        assert "atom.acq_rel.gpu" in nvsync.compile(kernel(f"%x = {atomic}"), "sm_80").ptx

    def test_a_barrier_in_bare_asm(self):
        branch = "br i1 %c, label %{0}, label %{1}\n{0}:\n{2}\nbr label %{1}\n{1}:\n"
        store = "store volatile i32 1, ptr addrspace(1) %p"
        body = (
            f"%c = icmp eq i32 %n, 0\n{branch.format('a', 'b', store)}"
            f'call void asm sideeffect "bar.sync 0;", ""()\n{branch.format("d", "e", store)}'
        )
        assert bare_ptx(f'target triple = "{TRIPLE}"\n{kernel(body)}').count("bar.sync") == 2
        with pytest.warns(nvsync.NvsyncWarning, match="convergent"):
            assert nvsync.compile(kernel(body), "sm_90a", opt_level=3).ptx.count("bar.sync") == 1

    def test_a_tensor_map_on_the_stack(self):
        prefetch = 'call void asm sideeffect "prefetch.tensormap [$0];", "l,~{memory}"(ptr %map)'
        text = kernel(prefetch).replace("i32 %n", "ptr byval([128 x i8]) align 64 %map")
        with pytest.raises(CompileError, match="grid_constant"):
            nvsync.compile(text, "sm_90")
