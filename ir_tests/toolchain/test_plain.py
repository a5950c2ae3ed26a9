"""The short pipeline is taken only where it does as well as -O3."""

import pytest

import nvsync
from ir_tests.support import shared_files
from ir_tests.toolchain.modules import calling, compile_quietly, instruction_count, kernel
from ir_tests.toolchain.timed_kernels import KERNELS

BARRIER = "call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0)"
STORE = "%a = getelementptr i32, ptr addrspace(1) %p, i32 %i\nstore i32 %i, ptr addrspace(1) %a"


def loop(body=STORE, step="1", stop="%n"):
    return kernel(
        f'br label %"the loop"\n"the loop":\n%i = phi i32 [0, %0], [%next, %latch]\n{body}\n'
        f"br label %latch\nlatch:\n%next = add nsw i32 %i, {step}\n"
        f'%more = icmp slt i32 %next, {stop}\nbr i1 %more, label %"the loop", label %done\ndone:'
    )


def computing(operation, typ):
    return kernel(
        f"%x = load {typ}, ptr addrspace(1) %p\n%y = {operation} {typ} %x, %x\n"
        f"store {typ} %y, ptr addrspace(1) %p"
    )


def is_short(source, arch="sm_90a", **options):
    """Only the passes over the whole module infer this attribute."""
    return "local_unnamed_addr" not in compile_quietly(source, arch, assemble=False, **options).ir


INNER = (
    f"br label %inner\ninner:\n{BARRIER}\n%flag = load volatile i1, ptr addrspace(1) %p\n"
    "br i1 %flag, label %inner, label %out\nout:"
)
PLAIN = {
    "straight": computing("fadd", "float"),
    "loop with a barrier": loop(f"{STORE}\n{BARRIER}"),
    "grid-stride loop": loop(step="%n"),
    "32-bit division": computing("udiv", "i32"),
    **{name: KERNELS[name](1) for name in ("reduction", "pipeline", "grid_barrier")},
}
NOT_PLAIN = {
    "counted loop": loop(),
    "known number of turns": loop(f"{STORE}\n{BARRIER}", stop="4"),
    "nested loops": loop(INNER),
    "array on the stack": kernel("%a = alloca i32, i32 %n\nstore volatile i32 1, ptr %a"),
    "helper": calling("f").replace(
        "declare float @f(float)", "define float @f(float) {ret float %0}"
    ),
    "libdevice": calling("__nv_expf"),
    "noalias": kernel().replace("%p", "noalias %p"),
    "signed division": computing("sdiv", "i32"),
    "64-bit division": computing("udiv", "i64"),
    "half precision": computing("fmul fast", "half"),
    "private table": kernel(
        "store ptr @table, ptr addrspace(1) %p", "@table = internal global i32 3"
    ),
    "long": kernel("store volatile i32 1, ptr addrspace(1) %p\n" * 700),
    "matmul": KERNELS["matmul"](1),
}


@pytest.mark.parametrize("name", [*PLAIN, *NOT_PLAIN])
def test_verdict(name):
    source = {**PLAIN, **NOT_PLAIN}[name]
    named = nvsync.Source("noalias.ll", str(source).encode())
    assert is_short(source) == is_short(named, lines=True) == (name in PLAIN)
    chosen, full = (nvsync.compile(source, "sm_90a", opt_level=level) for level in (None, 3))
    assert instruction_count(chosen.cubin) <= instruction_count(full.cubin)
    assert name in PLAIN or chosen.ptx == full.ptx


def test_floats_may_pair_up_on_blackwell():
    assert not is_short(PLAIN["straight"], "sm_100")


def test_an_explicit_level_is_llvms_own():
    assert not is_short(PLAIN["straight"], opt_level=3)


@pytest.mark.parametrize("path", shared_files("corpus/compilers/*.ll"))
def test_real_compilers_output_grows_no_longer(path):
    chosen, full = (compile_quietly(path, "sm_90", opt_level=level) for level in (None, 3))
    assert 0 < instruction_count(chosen.cubin) <= instruction_count(full.cubin)
