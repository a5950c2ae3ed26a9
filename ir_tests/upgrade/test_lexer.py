"""The lexer never crashes, hangs or disagrees with itself."""

import random

import pytest

import nvsync
from ir_tests.upgrade import fuzz
from nvsync.upgrader import lexer, quoting

CALL = "call void @llvm.nvvm.barrier0() "


def test_damaged_modules_are_upgraded_or_refused_with_a_location():
    assert {fuzz.check(seed) for seed in range(200)} == {True, False}


def test_searching_agrees_with_lexing_on_noise(monkeypatch):
    monkeypatch.setattr(lexer, "_BLOCK", 4)
    rng = random.Random(0)
    for _ in range(3000):
        fuzz.check_lexer("".join(rng.choices('""@@;;\n\n\r/*%a: \u20ac', k=rng.randrange(30))))


@pytest.mark.parametrize(
    ("head", "repeated", "count", "changes"),
    [
        ("", CALL, 3000, 3001),
        ("", f'!"two\nlines" {CALL}', 3000, 3001),
        ("; ", CALL, 50_000, 0),
        ("", ";", 500_000, 0),
        ("", 'asm "bar" ', 20_000, 0),
        ("!1 = !{", "ptr @llvm.nvvm.barrier0, ", 20_000, 0),
    ],
    ids=["one line", "line breaks in strings", "comment", "semicolons", "asm", "metadata"],
)
def test_inputs_that_would_take_a_quadratic_scan_minutes(head, repeated, count, changes):
    assert len(nvsync.upgrade(f"!0 = !{{}}\n{head}{repeated * count}", asm=True).changes) == changes


def test_nesting_has_no_limit():
    operand = "add (i32 1, i32 " * 5000 + "1" + ")" * 5000
    text = nvsync.upgrade(f"call void @llvm.nvvm.barrier.sync(i32 {operand})").text
    assert f"barrier.cta.sync.all(i32 {operand})" in text


def test_quoting_round_trips():
    value = 'a"b\\c\n\u00e9\udcff'
    assert quoting.quote(value) == '"a\\22b\\5Cc\\0A\\C3\\A9\\FF"'
    assert quoting.unquote(quoting.quote(value)) == value
