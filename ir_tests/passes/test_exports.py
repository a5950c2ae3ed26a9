"""`export="kernels"`."""

import numpy as np
import pytest

import nvsync
from ir_tests.passes.tools import build, kernel, opcodes, refusal

MAIN = (
    kernel('%v = call i32 @"twice.of"(i32 20)\nstore i32 %v, ptr addrspace(1) %out')
    + 'declare i32 @"twice.of"(i32)'
)
LIBRARY = """
@offset = addrspace(1) global i32 2
@unused = addrspace(1) global i32 3
@table = addrspace(1) constant ptr @through_table
define i32 @through_table(i32 %x) { %y = add i32 %x, %x  ret i32 %y }
define i32 @"twice.of"(i32 %x) {
  %f = load ptr, ptr addrspace(1) @table
  %y = call i32 %f(i32 %x)
  %o = load i32, ptr addrspace(1) @offset
  %sum = add i32 %y, %o
  ret i32 %sum
}
define void @for_the_host() { call void @puts()  call void @llvm.x86.sse2.pause()  ret void }
define void @helper() { ret void }
declare void @puts()
"""


def test_only_what_a_kernel_reaches_is_checked_and_kept():
    assert "twice.of" in refusal([MAIN, LIBRARY]).message
    binary, out = build([MAIN, LIBRARY], export="kernels"), np.zeros(1, np.int32)
    nvsync.simulate(binary, out, block=1)
    assert out[0] == 42
    assert set(opcodes(binary.ptx)) <= {"k", "through_table"}
    assert (".visible .global .align 4 .u32 offset" in binary.ptx, "unused" in binary.ptx) == (
        True,
        False,
    )


def test_what_linked_ptx_calls_stays():
    ptx = """.version 7.8 .target sm_90 .address_size 64
        .extern .func helper();
        .visible .entry other() { call helper; ret; }"""
    assert list(build([MAIN, LIBRARY, ptx], export="kernels").kernels) == ["k", "other"]


def test_llvm_used_keeps_a_symbol():
    used = '@llvm.used = appending global [1 x ptr] [ptr @helper], section "llvm.metadata"'
    assert ".visible .func helper" in build([MAIN, LIBRARY + used], export="kernels").ptx


def test_inline_asm_keeps_the_variable_that_it_names():
    body = '%v = call i32 asm "ld.global.u32 $0, [unused];", "=r"()'
    binary = build(
        [kernel(f"{body}\nstore i32 %v, ptr addrspace(1) %out"), LIBRARY], export="kernels"
    )
    out = np.zeros(1, np.int32)
    nvsync.simulate(binary, out, block=1)
    assert out[0] == 3


def test_a_mistake_after_a_dropped_function_keeps_its_line():
    text = "define void @dropped() {\nret void\n}\n" + kernel('fence syncscope("gpu") seq_cst')
    assert refusal(text, export="kernels").location.line == 5


def test_the_cache_tells_them_apart():
    text, cache = kernel("") + "define void @helper() { ret void }", nvsync.Cache()
    kept = ["helper" in build(text, export=e, cache=cache).ptx for e in ("all", "kernels")]
    assert kept == [True, False]


def test_another_value_is_refused():
    with pytest.raises(nvsync.InputError, match='"all" or "kernels"'):
        build(MAIN, export="kernel")
