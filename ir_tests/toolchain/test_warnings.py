"""Warnings of code that compiles, but hangs, reads stale data or loses its overlap."""

import re

import pytest

from ir_tests.passes.tools import TID, build, count, generate, kernel
from nvsync.toolchain.nvidia import find_ptxas

needs_ptxas = pytest.mark.skipif(not find_ptxas(), reason="ptxas is not installed")
BLOCK = '"nvvm.reqntid"="384" "nvvm.maxnreg"="168"'
ROLES = {
    "comparison": "%producer = icmp ult i32 %t, 128",
    "last group": "%g = udiv i32 %t, 128  %producer = icmp eq i32 %g, 2",
    "shuffle": "%g = lshr i32 %t, 7"
    "  %u = call i32 @llvm.nvvm.shfl.sync.idx.i32(i32 -1, i32 %g, i32 0, i32 31)"
    "  %producer = icmp eq i32 %u, 0",
    "unknown": "%g = load volatile i32, ptr addrspace(1) %out  %producer = icmp eq i32 %g, 0",
}


def specialised(decrease, increase, role="comparison", attributes=BLOCK):
    """The increase is on line 6."""
    request = "call void @llvm.nvvm.setmaxnreg.{}.sync.aligned.u32(i32 {})"
    body = f"""{TID}  {ROLES[role]}
        br i1 %producer, label %produce, label %consume
        produce: {request.format("dec", decrease) if decrease else ""} br label %end
        consume:
        {request.format("inc", increase)} br label %end
        end:"""
    return kernel(body, attributes=attributes)


@pytest.mark.parametrize("role", ["comparison", "last group", "shuffle"])
@pytest.mark.parametrize(
    ("decrease", "increase", "is_served"),
    [(24, 240, True), (40, 232, True), (40, 240, False), (None, 176, False), (None, 168, True)],
)
def test_a_request_for_registers(role, decrease, increase, is_served):
    found = generate(specialised(decrease, increase, role), "sm_90a").warnings
    assert [(w.location.line, "can never be served" in w.message) for w in found] == [(6, True)] * (
        not is_served
    )


def test_roles_that_cannot_be_told_get_the_benefit_of_the_doubt():
    assert not generate(specialised(40, 240, "unknown"), "sm_90a").warnings


@pytest.mark.parametrize(("decrease", "warnings"), [(None, 1), (40, 0)])
def test_without_a_block_size_every_one_must_starve(decrease, warnings):
    text = specialised(decrease, 240, attributes='"nvvm.maxnreg"="168"')
    assert len(generate(text, "sm_90a").warnings) == warnings


@needs_ptxas
@pytest.mark.parametrize(
    "attributes",
    [
        BLOCK,
        '"nvvm.maxntid"="384" "nvvm.minctasm"="1"',
        '"nvvm.maxntid"="384" "nvvm.minctasm"="2"',
        '"nvvm.reqntid"="512" "nvvm.maxnreg"="100"',
    ],
)
def test_the_pool_is_what_the_assembler_gives(attributes):
    binary = build(specialised(40, 256, attributes=attributes), "sm_90a")
    launched = -(-binary.kernels["k"].registers // 8) * 8
    assert [w.message.rpartition(" x ")[2] for w in binary.warnings] == [str(launched)]


@needs_ptxas
def test_a_request_in_a_ptx_input():
    ptx = generate(specialised(40, 240), "sm_90a").ptx
    (warning,) = build(ptx, "sm_90a").warnings
    assert "setmaxnreg.inc" in ptx.split("\n")[warning.location.line - 1]
    assert "40 + 240 + 240" in warning.message


def asm(text, result="void", operands='""()'):
    constraints, _, arguments = operands.partition('"(')
    constraints = ",".join(filter(None, (constraints[1:], "~{memory}")))
    return f'call {result} asm sideeffect "{text}", "{constraints}"({arguments} convergent'


SUMS = "{float, float, float, float}"
PRODUCT = "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {$0,$1,$2,$3}, $8, $8, 1,1,1,0,0;"
DESCRIPTOR = (",l", ", i64 %d")


def tied(name, text, source, extra=("", "")):
    parts = " ".join(f"%{name}.{i} = extractvalue {SUMS} %{source}, {i}" for i in range(4))
    inputs = ", ".join(f"float %{name}.{i}" for i in range(4))
    operands = f'"=f,=f,=f,=f,0,1,2,3{extra[0]}"({inputs}{extra[1]})'
    return f"{parts} %{name} = {asm(text, SUMS, operands)}"


def products(before_wait="", after_wait=""):
    """The products are on line 4, and `before_wait` on line 7."""
    body = f"""%start = load {SUMS}, ptr addrspace(1) %out
        {tied("fenced", "wgmma.fence.sync.aligned;", "start")}
        {tied("first", PRODUCT, "fenced", DESCRIPTOR)} {tied("sums", PRODUCT, "first", DESCRIPTOR)}
        {asm("wgmma.commit_group.sync.aligned;")}
        %one = extractvalue {SUMS} %sums, 0
        {before_wait}
        {tied("done", "wgmma.wait_group.sync.aligned 0;", "sums")}
        store {SUMS} %done, ptr addrspace(1) %out"""
    return kernel(body, "ptr addrspace(1) %out, i64 %d") + "declare void @far() convergent"


def advice(text, **options):
    return [(w.location.line, w.cure) for w in build(text, "sm_90a", **options).warnings]


def test_products_that_overlap_get_no_warning():
    assert advice(products()) == []


def test_an_early_use_of_the_accumulator_is_named():
    found = advice(products("store volatile float %one, ptr addrspace(1) %out"))
    assert {(line, "wait_group first" in cure) for line, cure in found} == {(7, True)}


def looped(assumption):
    """The product is on line 6, in a loop that leaves it pending."""
    body = f"""%runs = icmp sgt i32 %n, 0  {assumption}  br i1 %runs, label %loop, label %skip
        loop: %i = phi i32 [0, %0], [%next, %loop]
        %start = phi {SUMS} [zeroinitializer, %0], [%left, %loop]
        {tied("fenced", "wgmma.fence.sync.aligned;", "start")}
        {tied("sums", PRODUCT, "fenced", DESCRIPTOR)}
        {asm("wgmma.commit_group.sync.aligned;")}
        {tied("left", "wgmma.wait_group.sync.aligned 1;", "sums")}
        %next = add i32 %i, 1  %again = icmp slt i32 %next, %n
        br i1 %again, label %loop, label %end
        skip: %other = load volatile {SUMS}, ptr addrspace(1) %out  br label %end
        end: %last = phi {SUMS} [%other, %skip], [%left, %loop]
        {tied("done", "wgmma.wait_group.sync.aligned 0;", "last")}
        store {SUMS} %done, ptr addrspace(1) %out"""
    return kernel(body, "ptr addrspace(1) %out, i64 %d, i32 %n")


def test_a_loop_that_may_not_run_is_explained_and_the_cure_works():
    assert [(line, "b.assume" in cure) for line, cure in advice(looped(""))] == [(6, True)]
    assert advice(looped("call void @llvm.assume(i1 %runs)")) == []


def test_a_call_between_product_and_wait_is_explained():
    text = products("call void @far()").replace("declare void @far() convergent", "")
    text += "define void @far() convergent noinline { fence seq_cst ret void }"
    assert [(line, cure.split()[0]) for line, cure in advice(text)] == [(4, "inline")]


WAIT = "call void @llvm.nvvm.griddepcontrol.wait()"
LDG = "i32 @llvm.nvvm.ldg.global.i.i32.p1(ptr addrspace(1)"
LOADS = {
    "invariant": "load i32, ptr addrspace(1) %in, !invariant.load !{}",
    "ldg": f"call {LDG} %in, i32 4)",
    "asm": 'call i32 asm "ld.global.nc.u32 $0, [$1];", "=r,l"(ptr addrspace(1) %in)',
}


def dependent(load, wait, attributes=""):
    body = f"{wait}\n%v = {load}\nstore i32 %v, ptr addrspace(1) %out"
    text = kernel(body, f"ptr addrspace(1) {attributes} %in, ptr addrspace(1) %out")
    return generate(
        f"{text}declare {LDG}, i32) define void @wait() convergent {{ {WAIT} ret void }}"
    )


@pytest.mark.parametrize("load", LOADS)
@pytest.mark.parametrize("wait", [WAIT, "call void @wait()", ""])
def test_a_non_coherent_load_in_a_dependent_kernel(load, wait):
    binary = dependent(LOADS[load], wait)
    assert count(binary.ptx, "ld.global.nc") == 1
    found = [w.location.line for w in binary.warnings if re.search("ld.global.nc", w.message)]
    assert found == [3] * bool(wait)


@pytest.mark.parametrize("attributes", ["noalias", "noalias readonly"])
def test_noalias_gives_no_such_load_there(attributes):
    load = "load i32, ptr addrspace(1) %in"
    binary = dependent(load, WAIT, attributes)
    assert (count(binary.ptx, "ld.global.nc"), len(binary.warnings)) == (0, 1)
    assert count(dependent(load, "", attributes).ptx, "ld.global.nc") == 1
