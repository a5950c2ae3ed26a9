"""What the reader makes of well-formed PTX."""

import struct

import pytest

import nvsync
from ir_tests.ptx.samples import HEADER, SAMPLE, kernel
from ir_tests.support import ROOT
from nvsync.ptx.model import (
    Address,
    Float,
    Integer,
    Label,
    Pair,
    Register,
    Relocation,
    Sink,
    SourceLine,
    Special,
    Symbol,
    Vector,
)
from nvsync.ptx.module import read_module
from nvsync.ptx.signatures import read_signatures


def instructions(body):
    return read_module(kernel(body)).kernels["k"].instructions


def double(value):
    return Float(int.from_bytes(struct.pack("<d", value), "little"), 64)


def test_the_sample_is_real_ptx():
    assert list(nvsync.compile(SAMPLE, "sm_90a").kernels) == ["k"]


def test_header_and_signature():
    for module in (read_module(SAMPLE), read_signatures(SAMPLE)):
        assert (module.version, module.target, module.address_size) == (83, "sm_90a", 64)
        (k,) = module.kernels.values()
        assert (k.name, k.reqntid, k.reqnctapercluster) == ("k", (32, 2, 1), (2, 1, 1))
        assert [(p.name, p.type, p.size, p.align, p.pointer) for p in k.parameters] == [
            ("out", "u64", 8, 8, "global"),
            ("scale", "f32", 4, 4, None),
            ("map", "b8", 128, 64, None),
        ]


def test_variables():
    variables = read_module(SAMPLE).variables
    assert variables["table"].data == struct.pack("<5h", 1, -2, 0, 0x30, 5)
    assert variables["table"].size == 12
    assert variables["halves"].data == struct.pack("<2f", 0.5, -1.5)
    assert variables["halves"].size == 8
    assert variables["where"].relocations == (Relocation(0, 8, Symbol("table", 2, generic=True)),)
    assert (variables["dynamic"].size, variables["dynamic"].align) == (0, 128)


def test_source_lines_follow_inlining():
    by_opcode = {i.opcode: i for i in read_module(SAMPLE).kernels["k"].instructions}
    caller = SourceLine("/src/caf\u00e9.cu", 7, 3)
    assert by_opcode["ld"].source == caller
    assert by_opcode["mbarrier"].source == SourceLine("barrier.h", 40, 5, inlined_at=caller)
    assert SAMPLE.splitlines()[by_opcode["mbarrier"].line - 1].split()[0].startswith("mbarrier")


@pytest.mark.parametrize(
    ("text", "operand"),
    [
        ("%r1", Register("%r1")),
        ("!%p1", Register("%p1", negated=True)),
        ("%tid.y", Special("%tid.y")),
        ("_", Sink()),
        ("%r1|%p1", Pair(Register("%r1"), Register("%p1"))),
        ("{%r1, _}", Vector((Register("%r1"), Sink()))),
        ("[%rd1+-8]", Address(Register("%rd1"), -8)),
        ("[tile + 2*8]", Address(Symbol("tile"), 16)),
        ("tile[3]", Address(Symbol("tile"), 12)),
        ("tile+4", Symbol("tile", 4)),
        ("[64]", Address(None, 64)),
        (
            "[%rd1, {%r1, 0}]",
            Address(Register("%rd1"), 0, (Vector((Register("%r1"), Integer(0))),)),
        ),
        ("0x10", Integer(16)),
        ("010", Integer(8)),
        ("0b101U", Integer(5)),
        ("WARP_SZ", Integer(32)),
        ("-7 / 2", Integer(-3)),
        ("1 + 2 * 3 << 1", Integer(14)),
        ("-1 < 0U", Integer(0)),
        ("-8 >> 1", Integer(-4)),
        ("(.u64)-8 >> 60", Integer(15)),
        ("2 > 1 ? 10 : 20", Integer(10)),
        ("0f7FC00001", Float(0x7FC00001, 32)),
        ("0d3FF0000000000000", double(1.0)),
        ("-1.5e2", double(-150.0)),
    ],
)
def test_operand(text, operand):
    (instruction,) = instructions(f"@!%p0 some.thing::else.b32 {text};")
    assert instruction.operands == (operand,)
    assert instruction.qualifiers == ("thing::else", "b32")
    assert instruction.guard == Register("%p0", negated=True)


def test_each_scope_has_its_own_registers_and_labels():
    wait = "{ .reg .pred p; again: setp.eq.u32 p, %r1, 0; @p bra again; }"
    first, back, second, back_again = instructions(wait + wait)
    assert first.operands[0] == back.guard != second.operands[0] == back_again.guard
    assert (back.operands, back_again.operands) == ((Label("again", 0),), (Label("again", 2),))


def test_a_label_may_follow_its_use_and_end_the_body():
    assert instructions("bra end; ret; end:")[0].operands == (Label("end", 2),)


def test_a_call_has_results_a_callee_and_arguments():
    (call,) = (i for i in read_module(SAMPLE).kernels["k"].instructions if i.opcode == "call")
    assert call.operands == (Vector((Symbol("result"),)), Symbol("twice"), Vector((Symbol("x"),)))


def test_a_huge_register_range_costs_nothing():
    module = read_module(kernel(".reg .b32 v<4000000000>; mov.b32 v3999999999, 0;"))
    assert module.kernels["k"].registers == {"v3999999999": "b32"}


def test_comments_and_strings_hide_what_looks_like_code():
    text = f'{HEADER}// .entry a() {{}}\n/* .entry b() {{}} */\n.file 1 "c//.entry c() {{}}"\n'
    for read in (read_module, read_signatures):
        assert list(read(text + ".entry d() { ret; }").kernels) == ["d"]


@pytest.mark.parametrize(
    "saved",
    [
        SAMPLE.replace("\n", "\r\n"),
        "\ufeff" + SAMPLE,
        SAMPLE.replace("    ", "\t").rstrip(),
        SAMPLE + "\0",
        SAMPLE.replace(";\n", "; // na\u00efve \udcff; }\n"),
    ],
    ids=["crlf", "bom", "tabs", "nul", "comments"],
)
def test_a_file_as_people_save_it(saved):
    assert read_module(saved) == read_module(SAMPLE)


def test_every_golden_file_is_read_to_its_last_instruction():
    paths = sorted(ROOT.glob("ir_tests/golden/*/*.ptx"))
    assert len(paths) > 50
    for path in paths:
        text = path.read_text(encoding="utf-8")
        module = read_module(text, path.name)
        opcodes = [i.opcode for f in module.functions.values() for i in f.instructions]
        assert opcodes.count("ret") == text.split().count("ret;"), path
        assert module.kernels.keys() == read_signatures(text).kernels.keys()


def test_every_line_of_inline_asm_has_the_line_of_its_statement():
    module = read_module(
        ".version 8.0\n.target sm_80\n.entry k() {\n\t.loc\t1 14 3 // k.py:14:3\n"
        "\t// begin inline asm\n\t.loc\t1 15 3 // k.py:15:3\n\tmembar.gl;\n\t// end inline asm\n"
        '\t.loc\t1 16 1 // k.py:16:1\n\tret;\n}\n.file 1 "k.py"'
    )
    lines = [(each.line, each.source.line) for each in module.kernels["k"].instructions]
    assert lines == [(7, 14), (10, 16)]
