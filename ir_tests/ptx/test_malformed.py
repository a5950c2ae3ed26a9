"""Malformed PTX gets `file:line`, and nothing else ever comes out of the reader.

For a long run: NVSYNC_FUZZ_ROUNDS=300000 pytest ir_tests/ptx/test_malformed.py -k fuzz
"""

import os
import random
import re

import pytest

from ir_tests.ptx.samples import BODY_LINE, HEADER, SAMPLE, kernel
from ir_tests.support import ROOT
from nvsync.errors import InputError
from nvsync.ptx import declarations
from nvsync.ptx.asm import read_asm
from nvsync.ptx.module import read_module
from nvsync.ptx.signatures import read_signatures

ROUNDS = int(os.environ.get("NVSYNC_FUZZ_ROUNDS", "3000"))
WORDS = """/* */ // :: << 0x 0f 1e999 99999999999999999999 -1 0 call
    .reg .param .entry .func .extern .loc .file .v4 .align .alias .branchtargets"""
SPLINTERS = [*'{}[]()<>,;:|!@-+*/%="\\.\n\0_?~\u00b2\u0663\udcff\u00a0', *WORDS.split()]


def refusal(text):
    with pytest.raises(InputError) as caught:
        read_module(text, "bad.ptx")
    return str(caught.value)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("mov.b32 %r4, 0;", "%r4 is not declared"),
        ("bra nowhere;", "nowhere is not declared"),
        ("bra %r1;", "bra takes one label"),
        ("@%r1 ret;", "the guard %r1 is not a predicate register"),
        ("again: again: ret;", "again is declared twice"),
        (".reg .b32 x, x;", "x is declared twice"),
        (".reg .b33 x;", "expected a type, found '.b33'"),
        (".shared .align 3 .b8 x[4];", "the alignment 3 is not a usable power of two"),
        (".shared .b8 x[-4];", "the size of x is not between 0 and 1 TiB"),
        ("mov.b32 %r1, 0 mov.b32 %r2, 0;", "expected ',' or ';' after an operand, found 'mov'"),
        ("add.s32 %r1, , 1;", "expected an operand, found nothing more"),
        ("ld.b32 %r1, [%rd1;", "expected ']', found nothing more"),
        ("mov.b32 %r1, 1 / 0;", "the constant expression has no value"),
        ("mov.b64 %rd1, 0x10000000000000000;", "expected an integer of at most 64 bits"),
        ("mov.b32 %r1, \u0663;", "expected an integer of at most 64 bits"),
        (".loc 9 1 1", "no .file has the number 9"),
        ("call tile;", "call takes a function"),
        ("ret", "expected an instruction that ends in ';'"),
        ("{ .reg .b32 x; } mov.b32 x, 0;", "x is not declared"),
    ],
)
def test_a_fault_in_a_body(body, message):
    assert refusal(kernel(body)).startswith(f"bad.ptx:{BODY_LINE}: {message}")


@pytest.mark.parametrize(
    ("text", "start"),
    [
        ("", "bad.ptx:1: expected the `.version`"),
        ("\n\ndefine void @k() {}", "bad.ptx:3: expected the `.version`"),
        (".version 8\n", "bad.ptx:1: expected a PTX ISA version"),
        (HEADER + ".entry k() {\nret;\n", "bad.ptx:5: the file ends inside the body of k"),
        (HEADER + ".entry k() {}\n.entry k() {}", "bad.ptx:5: k is defined twice, first on line 4"),
        (HEADER + ".entry k(.u32 n) {}", "bad.ptx:4: expected a parameter"),
        (HEADER + ".global .u8 a[1] =\n{1, 2};", "bad.ptx:5: more than 1 values"),
        (HEADER + ".global .u64 a = b;", "bad.ptx:4: b is not declared"),
        (HEADER + "/* two\nlines */ }", "bad.ptx:5: expected a function, a variable or a"),
    ],
)
def test_a_fault_outside_a_body(text, start):
    assert refusal(text).startswith(start)


@pytest.mark.parametrize(
    "body",
    [
        "{" * 100_000,
        "mov.b32 %r1, " + "(" * 100_000 + ";",
        "mov.b32 %r1, " + "-" * 100_000 + "1;",
        "mov.b32 %r1, " + "1 ? 1 : " * 100_000 + "1;",
        "ld.b32 %r1, " + "[" * 100_000 + ";",
        ".shared .b8 x" + "[1]" * 100_000 + ";",
    ],
    ids=["scopes", "parentheses", "signs", "conditions", "addresses", "dimensions"],
)
def test_depth_is_limited(body):
    assert refusal(kernel(body)) == f"bad.ptx:{BODY_LINE}: nested more than 64 deep"


def test_size_is_limited(monkeypatch):
    monkeypatch.setattr(declarations, "MAX_INITIALISED_BYTES", 1 << 20)
    sparse = "".join(f".global .u8 {name}[2][600000] = {{{{1}}, {{1}}}};\n" for name in "ab")
    assert refusal(HEADER + sparse) == "bad.ptx:5: the initialisers exceed 1 MiB in all"
    monkeypatch.setattr(declarations, "MAX_TEXT_CHARACTERS", 1 << 20)
    assert refusal(HEADER + " " * (1 << 20)).startswith("bad.ptx: the PTX is larger than 1 MiB")


def damaged(text, rng):
    pieces = re.findall(r"\s+|\w+|.", text)
    for _ in range(rng.choice((1, 1, 2, 5))):
        start = rng.randrange(len(pieces) + 1)
        other = rng.randrange(len(pieces) + 1)
        new = rng.choice(([], [rng.choice(SPLINTERS)], pieces[other : other + rng.randrange(9)]))
        pieces[start : start + rng.choice((0, 1, 1, 1, 6, 6000))] = new
    return "".join(pieces)


def test_fuzz():
    goldens = [path.read_text("utf-8") for path in sorted(ROOT.glob("ir_tests/golden/*/*.ptx"))]
    refused = 0
    for seed in range(ROUNDS):
        rng = random.Random(seed)
        text = damaged(SAMPLE if seed % 2 else rng.choice(goldens), rng)
        read_asm(text)
        for read in (read_signatures, read_module):
            try:
                read(text, "bad.ptx")
            except InputError as error:
                refused += read is read_module
                assert error.location.file == "bad.ptx", seed
                assert 1 <= error.location.line <= text.count("\n") + 1, seed
                assert len(str(error).encode("utf-8")) < 400, seed
    assert 0.3 < refused / ROUNDS < 0.95
