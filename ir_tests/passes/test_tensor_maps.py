"""A tensor map must not be read from the stack."""

import pytest

from ir_tests.passes.tools import bare_ptx, build, kernel, refusal

BYVAL = "ptr byval([128 x i8]) align 64"
SHARED = "ptr addrspace(3) null"
USES = {
    "load": "call void @llvm.nvvm.cp.async.bulk.tensor.g2s.tile.1d(ptr addrspace(7) null,"
    f" {SHARED}, ptr %map, i32 0, i16 0, i64 0, i1 false, i1 false, i32 0)",
    "store": f"call void @llvm.nvvm.cp.async.bulk.tensor.s2g.tile.1d({SHARED}, ptr %map, i32 0,"
    " i64 0, i1 false)",
    "asm load": 'call void asm sideeffect "cp.async.bulk.tensor.1d.shared::cluster.global'
    '.mbarrier::complete_tx::bytes [$0], [$1, {$0}], [$0];", "r,l,~{memory}"(i32 0, ptr %map)',
    "asm store": '%address = ptrtoint ptr %map to i64\ncall void asm sideeffect "cp.async.bulk'
    '.tensor.1d.global.shared::cta.bulk_group [$0, {$1}], [$1];", "l,r"(i64 %address, i32 0)',
    "asm prefetch": 'call void asm sideeffect "prefetch.tensormap [$0];", "l"(ptr %map)',
}
each_use = pytest.mark.parametrize("use", USES.values(), ids=USES)


@each_use
def test_a_parameter_without_grid_constant(use):
    text = kernel(use, f"{BYVAL} %map")
    assert "__local_depot" in bare_ptx(text)
    error = refusal(text)
    assert (error.location.line, error.location.function) == (2 + use.count("\n"), "k")
    assert "%map of k is a byval parameter without grid_constant" in error.message


@each_use
@pytest.mark.parametrize(
    ("parameters", "rest"),
    [
        (f'{BYVAL} "nvvm.grid_constant" %map', ""),
        (
            f"{BYVAL} %other, {BYVAL} %map",
            '!nvvm.annotations = !{!0} !0 = !{ptr @k, !"grid_constant", !1} !1 = !{i32 2}',
        ),
        ("ptr %map", ""),
    ],
)
def test_a_grid_constant_or_a_pointer_is_used_where_it_lies(use, parameters, rest):
    assert "__local_depot" not in build(kernel(use, parameters) + rest).ptx


def test_grid_constant_on_another_parameter():
    text = kernel(USES["load"], f"{BYVAL} %other, {BYVAL} %map")
    text += '!nvvm.annotations = !{!0} !0 = !{ptr @k, !"grid_constant", !1} !1 = !{i32 1}'
    assert "%map of k" in refusal(text).message


def test_a_copy_on_the_stack():
    copy = """%map = alloca [128 x i8], align 64
        call void @llvm.memcpy.p0.p0.i32(ptr %map, ptr %given, i32 128, i1 false)"""
    text = kernel(f"{copy}\n{USES['store']}", f'{BYVAL} "nvvm.grid_constant" %given')
    assert "%map of k is an alloca" in refusal(text).message


@pytest.mark.parametrize("attribute", ["", '"nvvm.grid_constant"'])
def test_through_a_spill_an_offset_and_a_helper(attribute):
    body = """%slot = alloca ptr
        store ptr %maps, ptr %slot
        %reloaded = load ptr, ptr %slot
        %second = getelementptr [128 x i8], ptr %reloaded, i32 1
        call void @copy(i32 0, ptr %second)"""
    text = kernel(body, f"ptr byval([256 x i8]) align 64 {attribute} %maps")
    text += f"define internal void @copy(i32, ptr %map) convergent {{ {USES['load']} ret void }}"
    if attribute:
        assert "__local_depot" not in build(text).ptx
    else:
        assert refusal(text).location.function == "copy"


def test_a_helper_that_takes_the_map_by_value():
    text = kernel(f"call void @copy({BYVAL} %given)", f'{BYVAL} "nvvm.grid_constant" %given')
    text += f"define void @copy({BYVAL} %map) convergent noinline {{ {USES['load']} ret void }}"
    assert "%map of copy" in refusal(text).message


def test_the_address_of_a_map_may_lie_in_a_struct_on_the_stack():
    body = f"%map = load ptr, ptr %arguments\n{USES['load']}"
    assert build(kernel(body, "ptr byval({ptr, i32}) %arguments")).cubin
