"""Valid IR that few compilers print, or whose meaning shows only after inlining."""

import numpy as np
import pytest

import nvsync
from ir_tests.passes.tools import BARRIER, bare_ptx, build, count, generate, kernel, refusal

IDENTITY = "define internal ptr @same(ptr %a) { ret ptr %a }\n"
OUT_OF_LINE = "define internal ptr @same(ptr %a) noinline { ret ptr %a }\n"


def stored(text, *arguments, dtype=np.int32, **options):
    out = np.zeros(2, dtype)
    nvsync.simulate(build(text, **options), out, *arguments, block=1)
    return out.tolist()


def test_an_atomic_of_an_aliased_type_keeps_its_ordering():
    body = 'atomicrmw add ptr addrspace(1) %out, %word 1 syncscope("device") acq_rel'
    assert count(generate(f"%word = type i32 {kernel(body)}").ptx, "atom.acq_rel.gpu") == 1


def test_asm_is_repaired_with_no_space_after_call():
    body = (
        '%a = call{i32,i32} asm "ld.acquire.gpu.global.v2.u32 {$0,$1}, [$2];", "=r,=r,l"'
        "(ptr addrspace(1) %out)"
    )
    assert count(generate(kernel(body)).ptx, "ld.acquire") == 1


def test_a_store_stays_before_a_barrier_that_is_invoked():
    body = """store i32 1, ptr addrspace(1) %out
        invoke void @meet() to label %after unwind label %pad
        pad: landingpad { ptr, i32 } cleanup unreachable
        after: store i32 0, ptr addrspace(1) %out"""
    text = kernel(body, "ptr addrspace(1) noalias %out", attributes="personality ptr @unwind")
    text += f"define internal void @meet() convergent nounwind {{ {BARRIER} ret void }}"
    assert count(generate(f"{text} declare i32 @unwind(...)").ptx, "st.global") == 2


def test_a_tensor_map_is_followed_through_a_return():
    body = """%q = call ptr @same(ptr %map)
        call void asm sideeffect "prefetch.tensormap [$0];", "l,~{memory}"(ptr %q)"""
    error = refusal(kernel(body, "ptr byval([128 x i8]) align 64 %map") + IDENTITY)
    assert (error.location.line, "without grid_constant" in error.message) == (3, True)


@pytest.mark.parametrize("is_grid_constant", [False, True])
def test_a_tensor_map_is_followed_through_memory(is_grid_constant):
    body = """%slots = alloca [2 x ptr]
        %second = getelementptr ptr, ptr %slots, i32 1
        store ptr %map, ptr %second
        %q = load ptr, ptr %second
        call void asm sideeffect "prefetch.tensormap [$0];", "l,~{memory}"(ptr %q)"""
    attribute = '"nvvm.grid_constant"' * is_grid_constant
    text = kernel(body, f"ptr byval([128 x i8]) align 64 {attribute} %map")
    if is_grid_constant:
        assert ".local" not in generate(text).ptx
    else:
        assert str(refusal(text)).startswith("<text>:6: in k: the tensor map %map of k is a byval")


UPDATES = {
    "add": 12, "sub": -2, "and": 5, "or": 7, "xor": 2, "nand": -6, "xchg": 7, "max": 7, "min": 5,
    "umax": 7, "umin": 5, "uinc_wrap": 6, "udec_wrap": 4, "usub_cond": 5, "usub_sat": 0,
}  # fmt: skip


def on_the_stack(update):
    return kernel(f"""%slot = alloca i32
        store i32 5, ptr %slot
        %q = call ptr @same(ptr %slot)
        {update}
        %now = load i32, ptr %slot
        %pair = insertelement <2 x i32> poison, i32 %old, i32 0
        %both = insertelement <2 x i32> %pair, i32 %now, i32 1
        store <2 x i32> %both, ptr addrspace(1) %out, align 4""")


@pytest.mark.parametrize("operation", UPDATES)
def test_an_atomic_on_the_stack_gives_its_value(operation):
    text = on_the_stack(f"%old = atomicrmw {operation} ptr %q, i32 7 acq_rel")
    assert stored(text + OUT_OF_LINE, opt_level=0) == [5, UPDATES[operation]]


@pytest.mark.parametrize("opt_level", [0, None, 3])
def test_a_volatile_atomic_on_the_stack(opt_level):
    text = on_the_stack("%old = atomicrmw volatile add ptr %q, i32 7 seq_cst")
    assert stored(text + IDENTITY, opt_level=opt_level) == [5, 12]


@pytest.mark.parametrize("opt_level", [0, None])
@pytest.mark.parametrize("helper", [IDENTITY, OUT_OF_LINE])
def test_a_swap_on_the_stack(helper, opt_level):
    text = on_the_stack(
        "%r = cmpxchg ptr %q, i32 5, i32 9 seq_cst seq_cst\n%old = extractvalue {i32, i1} %r, 0"
    )
    assert stored(text + helper, opt_level=opt_level) == [5, 9]


@pytest.mark.parametrize(("use_stack", "expected"), [(1, [0, 6]), (0, [1, 5])])
def test_an_atomic_on_the_stack_or_elsewhere_keeps_its_ordering(use_stack, expected):
    body = """%slot = alloca i32
        store i32 5, ptr %slot
        %far = addrspacecast ptr addrspace(1) %out to ptr
        %near = icmp ne i32 %use_stack, 0
        %q = select i1 %near, ptr %slot, ptr %far
        atomicrmw add ptr %q, i32 1 acq_rel
        %now = load i32, ptr %slot
        %second = getelementptr i32, ptr addrspace(1) %out, i32 1
        store i32 %now, ptr addrspace(1) %second"""
    text = kernel(body, "ptr addrspace(1) %out, i32 %use_stack")
    assert count(generate(text).ptx, "atom.acq_rel.sys") == 1
    assert stored(text, use_stack) == expected


@pytest.mark.parametrize(
    "detour",
    [
        "store volatile ptr %a, ptr addrspace(1) @cell"
        "  %q = load volatile ptr, ptr addrspace(1) @cell",
        "%n = ptrtoint ptr %a to i64  %m = call i64 @hide(i64 %n)  %q = inttoptr i64 %m to ptr",
        '%q = call ptr asm "mov.b64 $0, $1;", "=l,l"(ptr %a)',
        "%q = call ptr @llvm.launder.invariant.group.p0(ptr %a)",
        "%n = ptrtoint ptr %a to i64  %m = lshr i64 %n, 2  %h = call i64 @hide(i64 %m)"
        "  %r = shl i64 %h, 2  %q = inttoptr i64 %r to ptr",
    ],
)
def test_a_stack_address_that_takes_a_detour(detour):
    text = on_the_stack("%old = atomicrmw add ptr %q, i32 7 monotonic")
    text += f"""@cell = addrspace(1) global ptr null
        define internal ptr @same(ptr %a) {{ {detour} ret ptr %q }}
        define i64 @hide(i64 %n) noinline optnone {{ ret i64 %n }}"""
    assert stored(text) == [5, 12]


def test_an_atomic_on_a_parameter_changes_the_threads_copy():
    body = """%field = getelementptr float, ptr %pair, i32 %which
        atomicrmw fadd ptr %field, float 1.0 monotonic
        %now = load float, ptr %field
        store float %now, ptr addrspace(1) %out"""
    text = kernel(body, "ptr addrspace(1) %out, ptr byval([2 x float]) align 4 %pair, i32 %which")
    pair = np.array([3, 4], np.float32).view(np.uint64)[0]
    assert stored(text, pair, 1, dtype=np.float32) == [5, 0]


def reading(value, linkage=""):
    body = "%v = load i32, ptr addrspace(1) @table\nstore i32 %v, ptr addrspace(1) %out"
    return f"{kernel(body)}@table = {linkage} addrspace(1) {value}"


@pytest.mark.parametrize(
    "value",
    [
        "global <4 x i7> <i7 1, i7 2, i7 3, i7 4>",
        "global <4 x i20> <i20 1, i20 2, i20 3, i20 4>",
        "global [2 x i24] [i24 1, i24 2]",
        "global [2 x i96] [i96 1, i96 2]",
        "global { <3 x i8>, i8 } { <3 x i8> splat (i8 1), i8 2 }",
        "global i48 1",
        "global <32 x i1> splat (i1 true)",
        "global { i32, <8 x i4> } { i32 1, <8 x i4> splat (i4 3) }",
        "global [2 x <3 x i32>] [<3 x i32> splat (i32 1), <3 x i32> splat (i32 2)]",
    ],
)
def test_an_initial_value_that_llvm_lays_out_wrongly(value):
    error = refusal(reading(value))
    assert (error.location.line, "'table'" in error.message) == (6, True)


@pytest.mark.parametrize(
    ("value", "word"),
    [
        ("<{ i24, i8 }> <{ i24 1, i8 2 }>", 1),
        ("<2 x i24> <i24 1, i24 2>", 0x02000001),
        ("[4 x i7] [i7 1, i7 2, i7 3, i7 4]", 0x04030201),
        ("{ i8, <3 x i8> } { i8 1, <3 x i8> splat (i8 2) }", 1),
    ],
)
def test_an_odd_initial_value_that_llvm_lays_out_rightly(value, word):
    assert stored(reading(f"global {value}")) == [word, 0]


def test_llvm_does_leave_out_the_padding_of_a_vector():
    value = "global [2 x <3 x i8>] [<3 x i8> splat (i8 1), <3 x i8> splat (i8 2)]"
    assert "{1, 1, 1, 2, 2, 2}" in bare_ptx(reading(value))


def test_an_odd_vector_that_the_optimiser_folds_is_fine():
    assert stored(reading("constant <8 x i4> splat (i4 3)", "internal")) == [0x33333333, 0]


EXPANDED = """%a = call i32 @llvm.nvvm.abs.i(i32 %n), !nvsync.line !0
    call void @llvm.dbg.value(metadata i32 %a, metadata !{}, metadata !DIExpression())
    store i32 %a, ptr addrspace(1) %out
    call void asm "bar.sync 0;", ""()"""


def test_lines_survive_an_intrinsic_that_llvm_expands():
    text = kernel(EXPANDED, "ptr addrspace(1) %out, i32 %n")
    binary = generate(text + 'declare i32 @llvm.nvvm.abs.i(i32) !0 = !{!"jit.py", i32 77}')
    assert [each.location.line for each in binary.warnings if "bar.sync" in each.message] == [5]
    assert " 77 0\n\tabs.s32" in binary.ptx


def test_an_old_atomic_intrinsic_stays_relaxed():
    name = "float @llvm.nvvm.atomic.load.add.f32.p1f32(ptr addrspace(1)"
    text = kernel(f"call {name} %out, float 1.0)") + f"declare {name}, float)"
    assert (
        generate(text, opt_level=3).ptx.partition(".entry")[2]
        == bare_ptx(text).partition(".entry")[2]
    )


def test_the_ptx_does_not_depend_on_earlier_compiles():
    text = kernel("call void @f()") + "declare void @f()"
    assert generate(text).ptx == generate(text).ptx
