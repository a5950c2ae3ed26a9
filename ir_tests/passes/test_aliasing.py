"""`noalias` is dropped where it defeats a barrier, and kept where it is true."""

import pytest

from ir_tests.passes.tools import BARRIER, TID, bare_ptx, build, count, generate, kernel

POINTER = "ptr addrspace(1)"
PARAMETERS = f"{POINTER} %out, {POINTER} noalias %data"
ASM = 'call void asm sideeffect "{}", "l,~{{memory}}"(ptr addrspace(1) %data)'


def reread(use="", synchronization=BARRIER):
    """Reads `%data` on both sides of the synchronization."""
    return f"""{TID}
        {use}
        %before = load i32, {POINTER} %data
        {synchronization}
        %after = load i32, {POINTER} %data
        %change = sub i32 %after, %before
        store i32 %change, {POINTER} %out"""


WRITE = f"%slot = getelementptr i32, {POINTER} %data, i32 %t\nstore i32 1, {POINTER} %slot"
HELPERS = f"""
    @escaped = addrspace(1) global {POINTER} null
    define internal void @write({POINTER} %p) {{ store i8 1, {POINTER} %p ret void }}
    define internal i32 @read({POINTER} %p) {{ %v = load i32, {POINTER} %p ret i32 %v }}
    define internal void @meet() convergent {{ {BARRIER} ret void }}"""


@pytest.mark.parametrize(
    "synchronization",
    [
        BARRIER,
        "call void @llvm.nvvm.barrier0()",
        "call void @llvm.nvvm.bar.warp.sync(i32 -1)",
        "call void @llvm.nvvm.barrier.cluster.wait()",
        'call void asm sideeffect "bar.sync 0;", "~{memory}"() convergent',
        "call void @meet()",
    ],
)
def test_a_written_pointer_is_read_again_after_synchronization(synchronization):
    text = kernel(reread(WRITE, synchronization), PARAMETERS) + HELPERS
    assert count(bare_ptx(text), "ld.global") == 0
    binary = build(text)
    assert count(binary.ptx, "ld.global.b32") == 2
    [warning] = binary.warnings
    assert (warning.location.line, warning.location.function) == (1, "k")
    assert "noalias on %data" in warning.message


@pytest.mark.parametrize(
    "use",
    [
        f"%p = addrspacecast {POINTER} %data to ptr\nstore i8 1, ptr %p",
        f"%n = ptrtoint {POINTER} %data to i64\n%m = xor i64 %n, 4\n%p = inttoptr i64 %m to ptr\n"
        "store i8 1, ptr %p",
        f"%c = icmp eq i32 %t, 0\n%p = select i1 %c, {POINTER} %data, {POINTER} %out\n"
        f"store i8 1, {POINTER} %p",
        f"%s = alloca {POINTER}\nstore {POINTER} %data, ptr %s\n%p = load {POINTER}, ptr %s\n"
        f"store i8 1, {POINTER} %p",
        f"store {POINTER} %data, {POINTER} @escaped",
        f"call void @write({POINTER} %data)",
        f"atomicrmw add {POINTER} %data, i32 1 monotonic",
        f"%x = load volatile i32, {POINTER} %data",
        f"%x = load atomic i32, {POINTER} %data monotonic, align 4",
        f"call void @llvm.memset.p1.i32({POINTER} %data, i8 1, i32 %t, i1 false)",
        f"call void @llvm.memcpy.p1.p1.i32({POINTER} %data, {POINTER} %out, i32 4, i1 false)",
        ASM.format("st.global.u32 [$0], 1;"),
        ASM.format(
            "{ .reg .b64 p; .reg .b32 v; add.u64 p, $0, 4; atom.global.inc.u32 v, [p], 9; }"
        ),
        ASM.format("cp.async.bulk.global.shared::cta.bulk_group [$0], [16], 16;"),
    ],
)
def test_every_way_of_writing_or_polling_counts(use):
    binary = generate(kernel(reread(use), PARAMETERS) + HELPERS)
    assert ["noalias on %data" in warning.message for warning in binary.warnings] == [True]
    assert count(binary.ptx, "ld.global.nc") == 0


@pytest.mark.parametrize(
    "use",
    [
        "",
        f"%p = getelementptr i32, {POINTER} %data, i32 %t\n%x = load i32, {POINTER} %p",
        f"%null = icmp eq {POINTER} %data, null",
        f"%s = alloca {POINTER}\nstore {POINTER} %data, ptr %s\n%p = load {POINTER}, ptr %s\n"
        f"%x = load i32, {POINTER} %p",
        f"%x = call i32 @read({POINTER} %data)",
        f"call void @llvm.memcpy.p1.p1.i32({POINTER} %out, {POINTER} %data, i32 4, i1 false)",
        ASM.format("cp.async.ca.shared.global [16], [$0], 4;"),
        ASM.format("prefetch.global.L2 [$0];"),
    ],
)
def test_a_pointer_that_is_only_read_keeps_it(use):
    binary = generate(kernel(reread(use), PARAMETERS) + HELPERS)
    assert not binary.warnings
    assert " noalias " in binary.ir


def test_a_pointer_that_is_only_read_uses_the_read_only_cache():
    body = f"{BARRIER}\n%v = load i32, {POINTER} %data\nstore i32 %v, {POINTER} %out"
    assert count(build(kernel(body, PARAMETERS)).ptx, "ld.global.nc") == 1


def test_a_kernel_without_synchronization_keeps_it():
    binary = generate(kernel(reread(WRITE, f"store volatile i8 0, {POINTER} %out"), PARAMETERS))
    assert not binary.warnings
    assert count(binary.ptx, "ld.global") == 0


def test_what_the_previous_grid_writes_is_not_read_only():
    text = kernel(reread("", "call void @llvm.nvvm.griddepcontrol.wait()"), PARAMETERS)
    assert count(build(text).ptx, "ld.global.b32") == 2


def test_a_helper_that_only_reads_may_read_what_its_caller_writes():
    text = f"define internal void @f({PARAMETERS}) convergent {{ {reread()} ret void }}\n"
    parameters = f"{POINTER} %out, {POINTER} %data"
    text += kernel(f"{TID}\n{WRITE}\ncall void @f({parameters})", parameters)
    assert count(bare_ptx(text), "ld.global") == 0
    binary = build(text)
    assert count(binary.ptx, "ld.global.b32") == 2
    assert [warning.location.function for warning in binary.warnings] == ["f"]


def test_a_helper_that_is_only_given_the_stack_keeps_it():
    text = f"""define internal void @f(ptr noalias %result) convergent {{
        {BARRIER} store i32 1, ptr %result ret void }}\n"""
    assert not generate(text + kernel("%slot = alloca i32\ncall void @f(ptr %slot)")).warnings


def test_the_scopes_that_inlining_left_on_a_barrier_are_dropped():
    body = reread("", f"{BARRIER}, !noalias !0").replace("%data\n", "%data, !alias.scope !0\n")
    text = kernel(body, f"{POINTER} %out, {POINTER} %data")
    text += "!0 = !{!1}\n!1 = distinct !{!1, !2}\n!2 = distinct !{!2}"
    assert count(bare_ptx(text), "ld.global") == 0
    binary = build(text)
    assert count(binary.ptx, "ld.global.b32") == 2
    assert [warning.location.line for warning in binary.warnings] == [5]


def test_unnamed_parameters_of_an_annotated_kernel_with_typed_pointers():
    text = f"""define void @k(i32* noalias, i32* noalias) {{
        %3 = load i32, i32* %0
        store i32 %3, i32* %1
        {BARRIER}
        ret void }}
        !nvvm.annotations = !{{!0}}
        !0 = !{{void (i32*, i32*)* @k, !"kernel", i32 1}}"""
    binary = build(text)
    assert count(binary.ptx, "ld.global.nc") == 1
    assert ["noalias on %1 " in warning.message for warning in binary.warnings] == [True]


@pytest.mark.parametrize("attribute", ["", "readonly"])
def test_a_polled_pointer_loses_it_without_any_barrier(attribute):
    """LLVM would take the atomic load for an invariant one, and abort."""
    text = f"define internal i32 @poll({POINTER} %p) {{\n"
    text += f"%v = load atomic i32, {POINTER} %p monotonic, align 4 ret i32 %v }}\n"
    body = f"%v = call i32 @poll({POINTER} %flag)\nstore i32 %v, {POINTER} %out"
    text += kernel(body, f"{POINTER} %out, {POINTER} noalias {attribute} %flag")
    assert count(build(text).ptx, "ld.relaxed") == 1
