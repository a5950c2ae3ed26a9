"""What libNVVM, older LLVMs and newer ones accept, and LLVM 22 does not."""

import random
import re

import numpy as np
import pytest

import nvsync
from ir_tests.passes.tools import TID, TRIPLE, build, generate, kernel, refusal

SHUFFLE = "llvm.nvvm.shfl.sync.i32"
LANES = np.arange(32)


def stored(kind, literals):
    """The bits that a kernel stores for each constant."""
    size = {"double": 8, "float": 4}.get(kind, 2)
    body = "".join(
        f"%p{i} = getelementptr {kind}, ptr addrspace(1) %out, i32 {i}\n"
        f"store {kind} {literal}, ptr addrspace(1) %p{i}\n"
        for i, literal in enumerate(literals)
    )
    out = np.zeros(len(literals), f"u{size}")
    nvsync.simulate(generate(kernel(body)), out, grid=1, block=1)
    return out.tolist()


@pytest.mark.parametrize(
    ("kind", "bits"),
    [
        ("float", {"f0x3FB8AA3B": 0x3FB8AA3B, "-inf": 0xFF800000, "+qnan": 0x7FC00000}),
        ("float", {"+nan(0x5)": 0x7FC00005, "-snan(0x1)": 0xFF800001, "1.500000e+00": 0x3FC00000}),
        ("float", {"7.038531e-26": 0x15AE43FD}),  # through a double, it rounds up
        ("half", {"f0x3C01": 0x3C01, "+inf": 0x7C00, "9.997550e-02": 0x2E66}),
        ("bfloat", {"f0x3C01": 0x3C01, "+inf": 0x7F80, "-1.000980e-01": 0xBDCD}),
        ("double", {"f0x3FB999999999999B": 0x3FB999999999999B, "1.0e-01": 0x3FB999999999999A}),
    ],
)
def test_float_literals_of_llvm_23(kind, bits):
    assert stored(kind, bits) == list(bits.values())


@pytest.mark.parametrize(
    ("kind", "size", "powers"), [("half", 2, (-7, 4)), ("float", 4, (-44, 38))]
)
def test_decimals_round_as_numpy_does(kind, size, powers):
    rng = random.Random(0)
    literals = [f"{rng.choice((1, -1)) * 10 ** rng.uniform(*powers):e}" for _ in range(200)]
    expected = np.array([float(literal) for literal in literals], f"f{size}")
    assert stored(kind, literals) == expected.view(f"u{size}").tolist()


def test_a_literal_takes_the_type_of_its_instruction_and_text_stays():
    body = """%d = load double, ptr addrspace(1) %out
    %half = fptrunc double %d to float ; half f0x3C00
    %f0x1234 = fmul float %half, 1.000000e-01
    call void asm sideeffect "// float +inf", ""()
    store float %f0x1234, ptr addrspace(1) %out"""
    ptx = generate(kernel(body)).ptx
    assert "0f3DCCCCCD" in ptx and "// float +inf" in ptx


@pytest.mark.parametrize("literal", ["f0x3C00", "1.000000e+39"])
def test_a_literal_that_fits_no_float(literal):
    text = kernel(f"store float {literal}, ptr addrspace(1) %out")
    assert refusal(text, kind=nvsync.InputError).location.line == 2


def warp_kernel(name, arguments, result):
    body = f"""{TID}
    %low = icmp ult i32 %t, 5
    %pair = call {{i32, i1}} @"{name}"({arguments})
    %value = extractvalue {{i32, i1}} %pair, 0
    %flag = extractvalue {{i32, i1}} %pair, 1
    %wide = zext i1 %flag to i32
    %own = getelementptr i32, ptr addrspace(1) %out, i32 %t
    store i32 %{result}, ptr addrspace(1) %own"""
    types = re.sub(r" [^ ,]+(?=,|$)", "", arguments)
    return kernel(body) + f'declare {{i32, i1}} @"{name}"({types})'


@pytest.mark.parametrize(
    ("name", "arguments", "result", "expected"),
    [
        (SHUFFLE, "i32 0, i32 %t, i32 3, i32 31", "value", 3),
        (SHUFFLE, "i32 1, i32 %t, i32 3, i32 0", "value", np.where(LANES < 3, LANES, LANES - 3)),
        (SHUFFLE, "i32 2, i32 %t, i32 3, i32 31", "wide", LANES < 29),
        (SHUFFLE, "i32 3, i32 %t, i32 3, i32 31", "value", LANES ^ 3),
        ("llvm.nvvm.vote.sync", "i32 0, i1 %low", "wide", 0),
        ("llvm.nvvm.vote.sync", "i32 1, i1 %low", "wide", 1),
        ("llvm.nvvm.vote.sync", "i32 2, i1 false", "wide", 1),
        ("llvm.nvvm.vote.sync", "i32 3, i1 %low", "value", 31),
        ("llvm.nvvm.match.all.sync.i32", "i32 %t", "wide", 0),
        ("llvm.nvvm.match.all.sync.i64", "i64 7", "value", -1),
    ],
)
def test_warp_intrinsics_of_libnvvm(name, arguments, result, expected):
    binary = build(warp_kernel(name, f"i32 -1, {arguments}", result))
    out = np.full(32, 99, np.int32)
    nvsync.simulate(binary, out, grid=1, block=32)
    np.testing.assert_array_equal(out, expected)
    assert not binary.warnings


@pytest.mark.parametrize(
    ("name", "arguments", "arch", "message"),
    [
        (SHUFFLE, "i32 %t, i32 %t, i32 3, i32 31", "sm_90", "has the mode %t"),
        ("llvm.nvvm.vote.sync", "i32 4, i1 %low", "sm_90", "has the mode 4"),
        ("llvm.nvvm.vote.sync", "i1 %low", "sm_90", "is called as {i32, i1} (i32, i1)"),
        ("llvm.nvvm.match.all.sync.i32", "i32 %t", "sm_60", "needs sm_70"),
    ],
)
def test_a_wrong_call_of_libnvvm(name, arguments, arch, message):
    error = refusal(warp_kernel(name, f"i32 -1, {arguments}", "value"), arch)
    assert error.location.line == 4
    assert error.message.startswith(f"{name} {message}")


def test_inrange_as_clang_18_prints_it():
    table = "@table = addrspace(1) constant { [3 x ptr] } zeroinitializer\n"
    slot = "getelementptr ({ [3 x ptr] }, ptr addrspace(1) @table, i32 0, inrange i32 0, i32 2)"
    text = table + kernel(f"store ptr addrspace(1) {slot}, ptr addrspace(1) %out")
    assert re.search(r"table.*add\.s64.*, 16;", generate(text).ptx, re.DOTALL)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (
            "void @llvm.nvvm.barrier.cta.arrive(i32 1, i32 64)",
            "is llvm.nvvm.barrier.cta.arrive.count",
        ),
        ("void @llvm.nvvm.barrier.cta.sync(i32 1, i32 64)", "is llvm.nvvm.barrier.cta.sync.count"),
        ("i1 @llvm.nvvm.barrier.cta.red.or(i32 1, i1 true)", "is llvm.nvvm.barrier.cta.red.or.all"),
        ("i32 @llvm.nvvm.shfl.down.i32(i32 1, i32 1, i32 31)", "use its .sync form"),
        ("i32 @llvm.nvvm.vote.ballot(i1 true)", "use its .sync form"),
        ("void @llvm.amdgcn.s.barrier()", "use its llvm.nvvm counterpart"),
    ],
)
def test_an_intrinsic_from_elsewhere_has_a_cure(call, words):
    error = refusal(kernel(f"call {call}"))
    assert error.location.line == 2
    assert words in error.cure


def test_thread_local_is_refused():
    error = refusal(kernel("store i32 1, ptr @g") + "@g = thread_local(initialexec) global i32 0")
    assert (error.location.line, "all threads would share it" in error.message) == (5, True)


@pytest.mark.parametrize(
    ("body", "warns"),
    [
        ("%p = load ptr addrspace(3), ptr addrspace(1) %out", True),
        ("store i8 addrspace(3)* null, ptr addrspace(1) %out", True),
        ("store i32 1, ptr addrspace(3) null\n%v = load i32, ptr addrspace(3) null", False),
    ],
)
def test_short_pointers_in_memory_get_a_warning(body, warns):
    header = f'target triple = "{TRIPLE}" target datalayout = "e-p3:32:32-i64:64" '
    found = [(w.location.line, w.message) for w in generate(header + kernel(body)).warnings]
    assert (
        found == [(2, "addrspace(3) pointers take 8 bytes, not the 4 of the data layout")] * warns
    )


@pytest.mark.parametrize("size", [0, 1])
def test_global_constructors_get_a_warning(size):
    entry = "{ i32, ptr, ptr } { i32 1, ptr @setup, ptr null }" * size
    table = f"@llvm.global_ctors = appending global [{size} x {{ i32, ptr, ptr }}] [{entry}]\n"
    found = generate(f"{table}define void @setup() {{ret void}}\n{kernel('')}").warnings
    assert [(w.location.line, "constructors" in w.message) for w in found] == [(1, True)] * size


def test_an_annotation_of_zero_makes_no_kernel():
    annotations = '!nvvm.annotations = !{!0}\n!0 = !{ptr @f, !"kernel", i32 0}'
    text = f"define i32 @f() {{ret i32 1}}\n{kernel('call i32 @f()')}{annotations}"
    assert list(build(text).kernels) == ["k"]


@pytest.mark.parametrize(
    ("cast", "is_refused"),
    [
        ("ptr addrspace(1) %out to ptr addrspace(3)", True),
        ("i8 addrspace(1)* %out to i8 addrspace(4)*", True),
        ("i8 addrspace(1)* %out to i8 addrspace(3)**", False),
        ("ptr addrspace(3) @s to ptr addrspace(7)", False),
    ],
)
def test_a_cast_between_specific_spaces(cast, is_refused):
    text = kernel(f"%p = addrspacecast {cast}") + "@s = addrspace(3) global i32 undef"
    if is_refused:
        assert str(refusal(text)).startswith("<text>:2:6: in k: an address in addrspace(1) cannot")
    else:
        assert ".entry k" in generate(text).ptx


@pytest.mark.parametrize("text", ["bar.sync 0", "membar.gl; bar.sync 0 // ;", "{ bar.sync 0 }"])
def test_asm_without_its_final_semicolon(text):
    error = refusal(kernel(f'call void asm sideeffect "{text}", ""()'))
    assert (error.location.line, error.message) == (2, "the asm 'bar.sync' lacks its final ';'")
