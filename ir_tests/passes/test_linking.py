"""Uses that do not match their definition, which LLVM compiles to garbage without a word."""

import pytest

from ir_tests.passes.tools import bare_ptx, generate, kernel, refusal

HELPER = "define i32 @h(i64 %a, ptr addrspace(3) %p) noinline {\nret i32 1\n}\n"


@pytest.mark.parametrize(
    ("call", "found"),
    [
        ("i32 @h(i32 1, ptr addrspace(3) null)", "i32 (i32, ptr addrspace(3))"),
        ("i32 @h(i64 1, ptr null)", "i32 (i64, ptr)"),
        ("i32 @h(i64 1)", "i32 (i64)"),
        ("float @h(i64 noundef 1, i8 addrspace(3)* null)", "float (i64, ptr addrspace(3))"),
    ],
)
def test_a_call_with_other_types_than_the_definition(call, found):
    error = refusal(kernel(f"%r = call {call}") + HELPER)
    assert error.location.line == 2
    assert error.message == (
        f"h is called as {found}, but defined as i32 (i64, ptr addrspace(3)) at <text>:5:1"
    )


def test_a_declaration_that_another_module_defines_otherwise():
    caller = kernel("%r = call i32 @h(i32 1)\nstore i32 %r, ptr addrspace(1) %out")
    assert ".callprototype" in bare_ptx(caller + HELPER)
    assert "at <text 2>:1:1" in refusal([caller + "declare i32 @h(i32)", HELPER]).message


def test_a_call_with_other_types_than_the_declaration():
    error = refusal(kernel("call void @h(i64 1)") + "declare void @h(i32)")
    assert "called as void (i64), but declared as void (i32)" in error.message


@pytest.mark.parametrize(
    ("call", "definition"),
    [
        ("void @h(i32 addrspace(1)* %out)", "ptr addrspace(1) nocapture"),
        ("void @h(i32 addrspace(3)** null, i8 addrspace(0)* null)", "ptr %a, ptr %b"),
        ("void @h(%S zeroinitializer, %S undef)", "%S %a, %S"),
        ("void @h(i64 ptrtoint (i32* null to i64), <2 x half> undef)", "i64, <2 x half> %v"),
        ("void @h(ptr byval(%S) align 4 null, void (i32)* null)", 'ptr byval(%S) %"a b", ptr'),
        ("void (i32, ...) @h(i32 1, double 2.0)", "i32 %n, ..."),
    ],
)
def test_the_same_types_in_other_spellings(call, definition):
    text = f"%S = type {{ i32 }}\n{kernel(f'call {call}')}define void @h({definition}) {{ret void}}"
    assert ".callprototype" not in generate(text, opt_level=0).ptx


def test_libdevice_called_by_another_convention():
    text = kernel("call fastcc float @__nv_expf(float 1.0)")
    error = refusal(text + "declare fastcc float @__nv_expf(float)")
    assert error.message == "__nv_expf has the calling convention ccc, but is called with fastcc"


def linked(declared, defined):
    user = kernel(
        f"%v = load i32, ptr addrspace({declared}) @g\nstore i32 %v, ptr addrspace(1) %out"
    )
    return [f"@g = external addrspace({declared}) global i32\n{user}", f"@g = {defined} i32 5"]


@pytest.mark.parametrize(
    ("declared", "defined"), [(3, "addrspace(1) global"), (4, "global"), (1, "addrspace(4) global")]
)
def test_a_variable_declared_in_another_space(declared, defined):
    error = refusal(linked(declared, defined))
    assert (error.location.file, error.location.line) == ("<text 1>", 1)
    assert f"g is declared in addrspace({declared}), but <text 2> defines it" in error.message


@pytest.mark.parametrize(
    ("declared", "defined"), [(0, "addrspace(1) global"), (1, "global"), (1, "addrspace(1) global")]
)
def test_a_variable_declared_in_a_space_that_holds_it(declared, defined):
    assert "ld.global" in generate(linked(declared, defined)).ptx
