"""LLVM's parse of our output equals its parse of the input, which it upgrades itself."""

import difflib
import re

import pytest

import nvsync
from ir_tests.support import shared_files
from ir_tests.upgrade.generator import DECOY, LEGACY, generate
from ir_tests.upgrade.oracle import barrier_names, parsed, verify
from nvsync.target import DIALECTS
from nvsync.upgrader import planning as upgrader

CORPUS = shared_files("corpus/**/*.ll")
SEEDS = range(60)


def check_against_llvm(text):
    result = nvsync.upgrade(text)
    assert parsed(result.text) == parsed(text)
    assert not barrier_names(result.text) & LEGACY.keys()
    verify(result.text)
    assert not nvsync.upgrade(result.text).changed
    return result


def check_generated(seed):
    text = generate(seed)
    assert check_against_llvm(text).text.count(DECOY) == text.count(DECOY)
    kept = upgrader.upgrade_text(text)
    assert parsed(kept) == parsed(text)
    assert line_of("attributes #0", kept) == line_of("attributes #0", text)
    for dialect in DIALECTS:
        converted = nvsync.upgrade(text, to=dialect).text
        verify(converted)
        assert not nvsync.upgrade(converted, to=dialect).changed
        assert ("\r\n" in text) == ("\n" not in converted.replace("\r\n", ""))


def line_of(needle, text):
    return text[: text.index(needle)].count("\n")


@pytest.mark.parametrize("path", CORPUS)
def test_corpus(path):
    text = path.read_text()
    result = check_against_llvm(text)
    for line in difflib.ndiff(text.splitlines(), result.text.splitlines()):
        if line[0] in "+-":
            assert re.search(r"llvm\.nvvm\.bar|%nvsync\.(pred|vote)", line)


@pytest.mark.parametrize("seed", SEEDS)
def test_generated(seed):
    check_generated(seed)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_the_shortcut_agrees_with_the_parser(dialect, monkeypatch):
    texts = [generate(seed) for seed in SEEDS]
    quick = [nvsync.upgrade(text, to=dialect) for text in texts]
    monkeypatch.setattr(upgrader, "_line_template", lambda *_: (None, []))
    assert [nvsync.upgrade(text, to=dialect) for text in texts] == quick


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("icmp ne i32 %x, 0", "trunc i32 %x to i1"),
        ("zext", "sext"),
        ("red.and", "red.or"),
        ("(i32 0, i1", "(i32 1, i1"),
    ],
)
def test_the_oracle_rejects_a_wrong_upgrade(right, wrong):
    text = "define i32 @f(i32 %x) {\n%r = call i32 @llvm.nvvm.barrier0.and(i32 %x)\nret i32 %r\n}"
    upgraded = nvsync.upgrade(text).text
    assert parsed(upgraded) == parsed(text) != parsed(upgraded.replace(right, wrong))


@pytest.mark.parametrize("path", shared_files("corpus/**/*.bc"))
def test_bitcode_of_llvm14_comes_out_as_its_text_does(path):
    from_text = parsed(path.with_suffix(".ll").read_text())
    result = nvsync.upgrade(path)
    assert result.changed and parsed(result.text) == from_text
    for refused in (result.diff, lambda: nvsync.upgrade(path, to="llvm20")):
        with pytest.raises(nvsync.InputError, match="upgrades it as it loads"):
            refused()
