"""The exact text of each rewrite, and the errors and warnings."""

import pytest
from llvmlite import ir

import nvsync
from ir_tests.upgrade.oracle import verify
from nvsync import Change

N = "@llvm.nvvm."
SYNC = f"{N}barrier.cta.sync.aligned.all"
AND = f"{N}barrier.cta.red.and.aligned.all"
POPC = f"{N}barrier.cta.red.popc.aligned.all"


def function(body):
    return f"define void @f(i32 %x, i1 %p) {{\n  {body}\n  ret void\n}}\n"


def body_after(body, **options):
    text = nvsync.upgrade(function(body), **options).text
    assert not nvsync.upgrade(text, **options).changed
    return text[text.index("{\n  ") + 4 : text.index("\n  ret void")]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (f"tail call void {N}barrier0() #3 ; why", f"tail call void {SYNC}(i32 0) #3 ; why"),
        (f"call void {N}barrier.n(i32 noundef %x)", f"call void {SYNC}(i32 noundef %x)"),
        (f"musttail call void {N}bar.sync(i32 1)", f"musttail call void {SYNC}(i32 1)"),
        ('call void @"llvm.nvvm.barrier\\30"()', f'call void @"{SYNC[1:]}"(i32 0)'),
        (f"call void () {N}barrier0()", f"call void (i32) {SYNC}(i32 0)"),
        (f'call void {N}barrier0() [ "a"() ], !k !1', f'call void {SYNC}(i32 0) [ "a"() ], !k !1'),
        (f"call\n void ; c\n {N}barrier0\n()", f"call\n void ; c\n {SYNC}\n(i32 0)"),
        (f"%r = call i32 {N}barrier0.popc(i32 2)", f"%r = call i32 {POPC}(i32 0, i1 true)"),
        (f"%r = call i32 {N}barrier0.popc(i32 0)", f"%r = call i32 {POPC}(i32 0, i1 false)"),
        (f"%r = call i32 {N}barrier0.popc(i32 undef)", f"%r = call i32 {POPC}(i32 0, i1 undef)"),
        (
            f"%1 = call range(i32 0, 2) i32 {N}barrier0.and(i32 %x), !dbg !7, !range !8",
            "%nvsync.pred1 = icmp ne i32 %x, 0, !dbg !7\n"
            f"  %nvsync.vote1 = call i1 {AND}(i32 0, i1 %nvsync.pred1), !dbg !7\n"
            "  %1 = zext i1 %nvsync.vote1 to i32, !dbg !7",
        ),
        (
            f"musttail call i32 {N}barrier0.and(i32 1)",
            f"%nvsync.vote1 = tail call i1 {AND}(i32 0, i1 true)\n  zext i1 %nvsync.vote1 to i32",
        ),
    ],
)
def test_call(old, new):
    assert body_after(old) == new


def test_a_call_that_goes_on_in_the_next_line_keeps_its_conversion_behind_it():
    assert body_after(f"%r = call i32 {N}barrier0.and(i32 1)\n ; c\n nounwind\n , !dbg !7") == (
        f"%nvsync.vote1 = call i1 {AND}(i32 0, i1 true)\n ; c\n nounwind\n , !dbg !7\n"
        "  %r = zext i1 %nvsync.vote1 to i32, !dbg !7"
    )


def test_converting_back_restores_the_text():
    declaration = f"declare i32 {N}barrier0.and(i32) #0\n"
    text = function(f"%r = tail call i32 {N}barrier0.and(i32 %x) #0, !dbg !7") + declaration
    assert nvsync.upgrade(nvsync.upgrade(text).text, to="llvm20").text == text


def test_declarations_merge_and_are_reported_with_their_lines():
    calls = f"call void {N}barrier0()\n  call void {N}bar.sync(i32 1)"
    declarations = (
        f"; Function Attrs: convergent\ndeclare void {N}barrier0() #1\n"
        f"declare void {N}bar.sync(i32)\ndeclare i32 {N}barrier0.or(i32) ; unused\n"
    )
    result = nvsync.upgrade(function(calls) + declarations)
    assert result.text == function(f"call void {SYNC}(i32 0)\n  call void {SYNC}(i32 1)") + (
        f"; Function Attrs: convergent\ndeclare void {SYNC}(i32) #1\n ; unused\n"
    )
    assert result.changes == (
        Change(2, "call", "llvm.nvvm.barrier0", SYNC[1:]),
        Change(3, "call", "llvm.nvvm.bar.sync", SYNC[1:]),
        Change(7, "declaration", "llvm.nvvm.barrier0", SYNC[1:]),
        Change(8, "declaration", "llvm.nvvm.bar.sync", None),
        Change(9, "declaration", "llvm.nvvm.barrier0.or", None),
    )


def test_a_missing_declaration_is_added():
    result = nvsync.upgrade(function(f"call void {N}barrier0()"))
    assert result.text.endswith(f"}}\ndeclare void {SYNC}(i32)\n")
    assert result.changes[-1] == Change(5, "declaration", None, SYNC[1:])


def test_a_name_that_metadata_refers_to_stays_declared():
    tail = f"declare void {N}barrier0()\n!n = !{{!0}}\n!0 = !{{ptr {N}barrier0}}\n"
    text = nvsync.upgrade(function(f"call void {N}barrier0()") + tail).text
    assert text == function(f"call void {SYNC}(i32 0)") + tail.replace(
        "\n", f"\ndeclare void {SYNC}(i32)\n", 1
    )
    assert not nvsync.upgrade(text).changed


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize("bom", [b"", b"\xef\xbb\xbf"])
def test_every_other_byte_survives(bom, line_end):
    def saved(text):
        comments = b"; caf\xe9 \xff\xfe \xc3\xa9 \x85 \x0c\t \n"
        return bom + (comments + text.encode() + comments[:-1]).replace(b"\n", line_end)

    old = function(f"%r = call i32 {N}barrier0.or(i32 %x)") + f"declare i32 {N}barrier0.or(i32)\n"
    result = nvsync.upgrade(saved(old))
    assert result.data == saved(nvsync.upgrade(old).text) != saved(old)
    assert nvsync.upgrade(saved(old).decode("utf-8", "surrogateescape")).text == result.text


def test_a_bom_may_stand_before_a_declaration_that_goes():
    assert nvsync.upgrade(f"\ufeffdeclare void {N}barrier0()\n; c\n").text == "\ufeff; c\n"


def asm(template, constraints="~{memory}", arguments=""):
    return f'call void asm sideeffect "{template}", "{constraints}"({arguments})'


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (asm("bar.sync 0;"), "sync.aligned.all(i32 0)"),
        (asm("\\0A\\09bar.cta.sync\\090x1, 0100 ;\\0A"), "sync.aligned.count(i32 1, i32 64)"),
        (asm("barrier.sync $0;", "r", "i32 %x"), "sync.all(i32 %x)"),
        (asm("barrier.cta.sync.aligned 2;"), "sync.aligned.all(i32 2)"),
        (asm("barrier.sync $1, $0;", "r,n", "i32 %x, i32 3"), "sync.count(i32 3, i32 %x)"),
        (asm("bar.arrive ${0}, 64;", "r", "i32 %x"), "arrive.aligned.count(i32 %x, i32 64)"),
        (asm("barrier.cta.arrive 1, 64;"), "arrive.count(i32 1, i32 64)"),
        (asm("barrier.arrive.aligned 1,64;"), "arrive.aligned.count(i32 1, i32 64)"),
    ],
)
def test_asm_that_is_one_barrier(old, new):
    assert body_after(old) == old
    assert body_after(old, asm=True) == f"call void {N}barrier.cta.{new}"
    verify(nvsync.upgrade(function(old), asm=True).text)


@pytest.mark.parametrize(
    "call",
    [
        asm("bar.sync 0; bar.sync 1;"),
        asm("membar.gl; bar.sync 0;"),
        asm("@p bar.sync 0;"),
        asm("bar.warp.sync 1;"),
        asm("barrier.cluster.arrive;"),
        asm("bar.arrive 1;"),
        asm("bar.sync id;"),
        asm("bar.sync $1;", "r", "i32 %x"),
        asm("bar.sync $0;", "b", "i1 %p"),
        '%r = call i32 asm sideeffect "bar.red.popc.u32 $0, 0, $1;", "=r,b"(i1 %p)',
    ],
)
def test_other_asm_is_left_alone(call):
    assert not nvsync.upgrade('module asm "bar.sync 0;"\n' + function(call), asm=True).changed


def test_asm_becomes_an_intrinsic_only_if_the_reader_has_one():
    arrive = asm("bar.arrive 1, 64;")
    assert body_after(arrive, asm=True, to="llvm20") == arrive
    assert body_after(asm("bar.sync 0;"), asm=True, to="llvm20") == f"call void {N}barrier0()"


@pytest.mark.parametrize(
    ("text", "place", "message"),
    [
        (function(f"call void {N}barrier0(i32 0)"), "2:13", "called as void (i32)"),
        (function(f"call void {N}barrier(i32 0)"), "2:13", "its type is void (i32, i32)"),
        (function(f"call void {N}bar.sync(i64 0)"), "2:13", "called as void (i64)"),
        (function(f"call i1 {N}barrier0.or(i32 0)"), "2:11", "called as i1 (i32)"),
        (function(f"call void (...) {N}barrier0()"), "2:19", "called as void (...)"),
        (function(f"call void {N}bar.sync(i32)"), "2:13", "without a value"),
        (function(f"call void {N}bar.sync(i32 0"), "4:1", "expected ',' or ')'"),
        (function(f'call void {N}barrier0() "a" = call void {N}barrier0()'), "2:3", "cut short"),
        (function(f"invoke void {N}barrier0() to label %a unwind label %b"), "2:15", "'invoke'"),
        (function(f"call void @g(ptr {N}barrier0)"), "2:20", "address of llvm.nvvm.barrier0"),
        (function(f"store ptr {N}barrier0, ptr null"), "2:13", "address"),
        (f"!0 = !{{}}\n@p = global ptr {N}barrier0", "2:17", "address"),
        (f"declare void {N}barrier0(i32)", "1:14", "declared as void (i32)"),
        (f"define void {N}barrier0() {{ ret void }}", "1:13", "'define'"),
        ('; c\n@s = constant [1 x i8] c"a\n', "2:25", "never closed"),
        ("// made by nvcc\n.version 8.0\n.target sm_90\n", "1:1", "this is PTX"),
        ("__global__ void k() { __syncthreads(); }", "1:1", "CUDA or C++ source"),
        ("/* c */\n#include <cuda.h>\n", "1:1", "CUDA or C++ source"),
        ("; c\n".encode("utf-16"), "1:1", "UTF-16"),
        (b"\x7fELF\x02\x01\0\0", "1:1", "a binary file"),
        ("\n  hello\n", "2:3", "not LLVM IR"),
    ],
)
def test_error(text, place, message):
    with pytest.raises(nvsync.InputError) as caught:
        nvsync.upgrade(text)
    assert str(caught.value.location).endswith(f">:{place}")
    assert message in str(caught.value)


def test_filecheck_lines_that_name_what_the_dialect_lacks_get_a_warning():
    text = f"""; RUN: opt {N}barrier0
; CHECK-NEXT: call void {N}barrier0()
;; SM_70: {N}barrier0.popc(
; CHECK: call void {SYNC}(i32 0)
; CHECK: {N}bar.warp.sync
; about {N}barrier0
!0 = !{{!"; CHECK: {N}barrier0"}}
"""
    upgraded = nvsync.upgrade(text)
    assert not upgraded.changed
    assert [str(w.location) for w in upgraded.warnings] == ["<text>:2:26", "<text>:3:12"]
    assert upgraded.warnings[0].cure == f"expect {SYNC[1:]} instead"
    assert [w.location.line for w in nvsync.upgrade(text, to="llvm20").warnings] == [4]


def test_a_module_is_read_and_left_as_it_is():
    module = ir.Module()
    no_arguments = ir.FunctionType(ir.VoidType(), [])
    builder = ir.IRBuilder(ir.Function(module, no_arguments, "k").append_basic_block())
    builder.call(ir.Function(module, no_arguments, "llvm.nvvm.barrier0"), [])
    builder.ret_void()
    before = str(module)
    result = nvsync.upgrade(module)
    assert str(module) == before
    line = result.text.splitlines()[result.changes[0].line - 1]
    assert line == f'  call void @"{SYNC[1:]}"(i32 0)'


def test_a_path_is_read_and_left_as_it_is(tmp_path):
    path, text = tmp_path / "k.ll", function(f"call void {N}barrier0()")
    path.write_text(text)
    assert nvsync.upgrade(path).text == nvsync.upgrade(str(path)).text == nvsync.upgrade(text).text
    assert path.read_text() == text


def test_bad_arguments():
    with pytest.raises(nvsync.InputError, match="use one of libnvvm, llvm20"):
        nvsync.upgrade("", to="llvm19")
    with pytest.raises(nvsync.InputError, match="cannot read a list"):
        nvsync.upgrade([])


def test_a_type_may_be_spelt_by_an_alias():
    aliases = '%int = type i32\n%"a word" = type %int\n'
    text = aliases + function(f'%r = call %int {N}barrier0.and(%"a word" %x)')
    verify(nvsync.upgrade(text).text)
    with pytest.raises(nvsync.InputError, match="is called as"):
        nvsync.upgrade(text.replace("type i32", "type i32*"))
