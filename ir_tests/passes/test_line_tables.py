"""Lines reach the PTX, beside a host's debug info too, and do not change the machine code."""

import re

import pytest
from llvmlite import ir

import nvsync
from ir_tests.assembler import machine_code
from ir_tests.ops.cases import all_cases
from ir_tests.passes.tools import BARRIER, bare_ptx, build, generate, kernel
from ir_tests.support import shared_files

MARKERS = '!90 = !{!"/src/jit.py", i32 42}\n!91 = !{!"/src/other.py", i32 7}\n'
HOST = """
!llvm.dbg.cu = !{!0}
!llvm.module.flags = !{!2}
!0 = distinct !DICompileUnit(language: DW_LANG_C, file: !1, emissionKind: FullDebug)
!1 = !DIFile(filename: "host.cu", directory: "/src")
!2 = !{i32 2, !"Debug Info Version", i32 3}
!3 = distinct !DISubprogram(name: "k", file: !1, line: 3, type: !DISubroutineType(types: !{}),
                            spFlags: DISPFlagDefinition, unit: !0)
!4 = !DILocation(line: 5, column: 9, scope: !3)
"""
STORE = "store volatile i32 1, ptr addrspace(1) %out"


def places(ptx, opcode):
    """The file and line in force at each instruction with this opcode."""
    files = dict(re.findall(r'\.file\s+(\d+) "(.*)"', ptx))
    found, place = [], None
    for line in ptx.splitlines():
        if location := re.match(r"\s*\.loc\s+(\d+) (\d+)", line):
            place = f"{files[location[1]]}:{location[2]}" if int(location[2]) else None
        elif re.match(rf"[\s{{]*{opcode}", line):
            found.append(place)
    return found


def test_markers_become_line_tables():
    body = f"{BARRIER}, !nvsync.line !90\n{STORE}\n{STORE}, !nvsync.line !91"
    binary = build(kernel(body) + MARKERS)
    assert places(binary.ptx, "bar") == ["/src/jit.py:42"]
    assert places(binary.ptx, "st") == [None, "/src/other.py:7"]
    assert "debug" not in re.search(r"\.target.*", binary.ptx)[0]
    assert "nvsync.line" not in binary.ir


def test_markers_beside_a_hosts_debug_info():
    body = f"""{STORE}, !dbg !4
        {BARRIER}, !nvsync.line !90
        {STORE}, !nvsync.line !90, !dbg !4
        call void @helper()"""
    text = kernel(body, attributes="!dbg !3") + MARKERS + HOST
    binary = build(
        text + f"define void @helper() convergent {{ {BARRIER}, !nvsync.line !91 ret void }}"
    )
    assert places(binary.ptx, "st") == ["/src/host.cu:5"] * 2
    assert places(binary.ptx, "bar") == ["/src/jit.py:42", "/src/other.py:7", "/src/other.py:7"]
    assert not binary.warnings


def test_a_marked_module_links_with_a_hosts():
    host = kernel(f"{STORE}, !dbg !4\ncall void @f(), !dbg !4", attributes="!dbg !3") + HOST
    ours = f"define void @f() convergent {{ {BARRIER}, !nvsync.line !90 ret void }}\n{MARKERS}"
    binary = build([host + "declare void @f() convergent", ours])
    assert places(binary.ptx, "st") == ["/src/host.cu:5"]
    assert set(places(binary.ptx, "bar")) == {"/src/jit.py:42"}
    assert not binary.warnings


@pytest.mark.parametrize("kind", ["FullDebug", "LineTablesOnly"])
def test_a_hosts_debug_info_does_not_switch_the_assembler_to_debugging(kind):
    text = kernel(f"{STORE}, !dbg !4", attributes="!dbg !3") + HOST.replace("FullDebug", kind)
    assert ".target sm_90, debug" in bare_ptx(text)
    ptx = build(text).ptx
    assert ".target sm_90\n" in ptx
    assert places(ptx, "st") == ["/src/host.cu:5"]


@pytest.mark.parametrize("arch", ["sm_60", "sm_90"])
def test_what_a_pass_rewrites_keeps_its_line(arch):
    body = """atomicrmw add ptr addrspace(1) %out, i32 1 seq_cst, align 4, !nvsync.line !90
        %all = call i32 @llvm.nvvm.barrier0.and(i32 1), !nvsync.line !91
        call void asm "bar.sync 1;", ""(), !nvsync.line !90"""
    ptx = generate(kernel(body) + MARKERS, arch).ptx
    assert set(places(ptx, "(atom|fence|membar)")) == {"/src/jit.py:42"}
    assert places(ptx, "bar") == ["/src/other.py:7", "/src/jit.py:42"]


def test_on_request_unmarked_instructions_get_their_ir_line():
    body = f"""{STORE}
        switch i32 %n, label %done [ i32 1, label %one
                                     i32 2, label %done ]
    one: {STORE} ; a comment
        {BARRIER}, !nvsync.line !90
        br label %done
    done:"""
    ptx = build(kernel(body, "ptr addrspace(1) %out, i32 %n") + MARKERS, lines=True).ptx
    assert places(ptx, "st") == ["<text>:2", "<text>:5"]
    assert places(ptx, "bar") == ["/src/jit.py:42"]


@pytest.mark.parametrize("path", ["a b.py", r"C:\5Cjit\5Ck.py", r"q\22; ret.py", r"\C3\A9\0A.py"])
def test_a_path_stays_text(path):
    text = kernel(f"{BARRIER}, !nvsync.line !0") + f'!0 = !{{!"{path}", i32 3}}'
    binary = build(text)
    assert [place[-5:] for place in places(binary.ptx, "bar")] == [".py:3"]


@pytest.mark.parametrize("node", ["!{}", '!{!"a.py"}', '!{!"a.py", i32 -1}', "!{i32 1, i32 2}"])
def test_a_malformed_marker_gives_no_line(node):
    assert places(build(kernel(f"{BARRIER}, !nvsync.line !0") + f"!0 = {node}").ptx, "bar") == [
        None
    ]


def module_of(cases, *, lines):
    module = ir.Module()
    nvsync.set_target(module, "sm_90a")
    if lines:
        nvsync.record_lines(module)
    for case in cases:
        b, arguments = case.start_kernel(module)
        case.emit(b, arguments)
        b.ret_void()
    return module


def test_recorded_lines_do_not_change_the_machine_code():
    cases = [case for case in all_cases()[::5] if case.builds_for("sm_90a")]
    plain, marked = (build(module_of(cases, lines=lines), "sm_90a") for lines in (False, True))
    assert "mbarrier.py" in marked.ptx
    assert machine_code(marked.cubin) == machine_code(plain.cubin)


@pytest.mark.parametrize("path", shared_files("corpus/compilers/clang18-[rs]*-O2g.ll"))
def test_a_hosts_debug_info_does_not_change_the_machine_code(path):
    debug, plain = build(path), build(path.with_name(path.name.replace("O2g", "O2")))
    assert ".loc" in debug.ptx
    assert machine_code(debug.cubin) == machine_code(plain.cubin)
