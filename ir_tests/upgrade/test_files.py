"""Whole files as they are found in source trees."""

import os
import struct

import pytest

import nvsync
from ir_tests.upgrade.generator import generate

PART = """define void @f() {
  call void @llvm.nvvm.barrier0()
  ret void
}
declare void @llvm.nvvm.barrier0()
"""
RUN = "; RUN: split-file %s %t\n"


@pytest.mark.parametrize("seed", range(5))
def test_bare_carriage_returns_count_as_lines(seed):
    text = generate(seed).replace("\r\n", "\n")
    clean, result = nvsync.upgrade(text), nvsync.upgrade(text.replace("\n", "\r"))
    assert result.changes == clean.changes
    assert result.text == clean.text.replace("\n", "\r")


@pytest.mark.parametrize("verb", [nvsync.upgrade, lambda text: nvsync.compile(text, "sm_90")])
def test_an_error_among_bare_carriage_returns_has_its_line(verb):
    with pytest.raises(nvsync.InputError, match=r"^<text>:2:13: "):
        verb(PART.replace("()\n  ret", "(i32 1)\n  ret").replace("\n", "\r"))


def test_each_part_of_a_split_file_keeps_a_declaration():
    result = nvsync.upgrade(f"{RUN};--- a.ll\n{PART};--- b.ll\n{PART}")
    part = nvsync.upgrade(PART).text
    assert result.text == f"{RUN};--- a.ll\n{part};--- b.ll\n{part}"
    assert [change.line for change in result.changes] == [4, 7, 10, 13]


def test_an_error_in_a_split_file_has_the_line_of_the_whole():
    bad = PART.replace("()\n  ret", "(i32 1)\n  ret")
    with pytest.raises(nvsync.InputError, match=r"^<text>:10:13: "):
        nvsync.upgrade(f"{RUN};--- a.ll\n{PART};--- b.ll\n{bad}")


@pytest.mark.parametrize(
    ("source", "message"), [("\n; \ud800", "<text>:2: .* surrogate"), ("a\0.ll", "null byte")]
)
def test_text_that_cannot_be_encoded_or_opened(source, message):
    with pytest.raises(nvsync.InputError, match=message):
        nvsync.upgrade(source)


def acl(user):
    """The owner and one user may write, and the group nothing."""
    entries = [(1, 6, -1), (2, 6, user), (4, 0, -1), (0x10, 6, -1), (0x20, 0, -1)]
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)


@pytest.mark.parametrize("attributes", [{}, {"system.posix_acl_access": acl(12), "user.a": b"b"}])
def test_a_replaced_file_has_its_own_acl_and_attributes(tmp_path, attributes):
    path = tmp_path / "k.ll"
    path.write_text(PART)
    try:
        os.setxattr(tmp_path, "system.posix_acl_default", acl(34))
        for name, value in attributes.items():
            os.setxattr(path, name, value)
    except OSError as error:
        pytest.skip(f"this file system lacks extended attributes: {error}")
    before = {name: os.getxattr(path, name) for name in os.listxattr(path)}, path.stat().st_mode
    nvsync.upgrade(path).write(path)
    after = {name: os.getxattr(path, name) for name in os.listxattr(path)}, path.stat().st_mode
    assert (after, "barrier0" in path.read_text()) == (before, False)
