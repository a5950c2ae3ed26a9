"""Reading the text of inline asm."""

import pytest

from nvsync.ptx.asm import integer, placeholder, read_asm


def test_instructions_labels_and_directives():
    text = """{ .reg .pred p; // bar.sync 1;
        again: mbarrier.try_wait.parity.shared::cta.b64 p, [$0+8], ${1:r};
        @!p bra again; } end${:uid}: ld.v2.b32 {$2, $3}, [$4]"""
    asm = read_asm(text)
    assert [(i.guard, i.mnemonic, i.operands) for i in asm.instructions] == [
        ("", "mbarrier.try_wait.parity.shared::cta.b64", ("p", "[$0+8]", "${1:r}")),
        ("!p", "bra", ("again",)),
        ("", "ld.v2.b32", ("{$2, $3}", "[$4]")),
    ]
    assert text[asm.instructions[1].offset :].startswith("@!p bra")
    assert [(label.name, label.scoped, label.unique) for label in asm.labels] == [
        ("again", True, False),
        ("end${:uid}", False, True),
    ]
    assert asm.directives == (".reg .pred p",)
    assert asm.complete


def test_what_cannot_be_read_is_admitted_and_the_rest_is_kept():
    asm = read_asm("#if X; bar.sync 0; }")
    assert [i.mnemonic for i in asm.instructions] == ["bar.sync"]
    assert not asm.complete


@pytest.mark.parametrize(
    ("text", "index", "value"),
    [
        ("$3", 3, None),
        ("${12:x}", 12, None),
        ("$$3", None, None),
        ("0x10", None, 16),
        ("-017", None, -15),
        ("08", None, None),
        ("18446744073709551616", None, None),
    ],
)
def test_operand_texts(text, index, value):
    assert (placeholder(text), integer(text)) == (index, value)
