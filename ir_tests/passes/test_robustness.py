"""Any text gives a result or an nvsync error, and its layout does not change the result."""

import random
import re

import pytest

import nvsync
from ir_tests.passes.tools import BARRIER, generate, opcodes
from nvsync.toolchain.job import Job
from nvsync.toolchain.reading import read
from nvsync.toolchain.unit import Unit

# Every pass has something to do in this.
SAMPLE = f"""; call void asm "bar.sync 99;", ""() and an odd quote: "
target triple = "nvptx64-nvidia-cuda"
%pair = type {{ i32, i64 }}
@tile = internal addrspace(3) global [64 x i32] undef, align 16
@text = private constant [26 x i8] c"define noalias atomicrmw ;"

define internal void @meet(%pair* byval %copy) #0 {{
  call void @llvm.nvvm.barrier0(), !nvsync.line !1
  ret void
}}

define void @"k"(ptr addrspace(1) noalias %out, ptr byval([128 x i8]) align 64 %map, ptr %p) {{
entry:
  %slot = alloca ptr addrspace(1)
  store ptr addrspace(1) %out, ptr %slot
  %old = atomicrmw sub ptr addrspace(1) %out, i32 1 syncscope("device") acq_rel, align 4
  %low = atomicrmw and ptr addrspace(3) @tile, i8 1 seq_cst, !nvsync.line !1
  %pair = cmpxchg ptr %p, i32 0, i32 %old syncscope("singlethread") release acquire
  call void @meet(%pair* byval %p) memory(none)
  switch i32 %old, label %poll [ i32 0, label %done ]
poll:
  %seen = tail call i32 asm "ld.acquire.gpu.u32 $0, [$1];", "=r,l"(ptr %p) #0
  call void asm sideeffect "prefetch.tensormap [$0];", "l"(ptr %map)
  fence syncscope("block") seq_cst
  {BARRIER}, !noalias !3
  %set = icmp eq i32 %seen, 0
  br i1 %set, label %poll, label %done
done:
  ret void
}}

declare void @llvm.nvvm.barrier0()
attributes #0 = {{ nounwind memory(none) }}
!nvvm.annotations = !{{!0}}
!nvsync.target = !{{!2}}
!0 = !{{ptr @k, !"kernel", i32 1, !"grid_constant", !{{i32 2}}, !"cluster_dim_x", i32 2}}
!1 = !{{!"jit.py", i32 7}}
!2 = !{{!"sm_90", !"llvm22"}}
!3 = !{{}}
"""
CODE = SAMPLE.partition("\n")[2]
TOKEN = re.compile(r'[c!@%]?"[^"]*"|[-\w$.%@!#]+:?|\S')
LAYOUTS = {
    "crlf": SAMPLE.replace("\n", "\r\n").encode(),
    "bom": SAMPLE.encode("utf-8-sig"),
    "tabs": SAMPLE.replace("  ", "\t").encode(),
    "no final newline": (SAMPLE + "; end").encode(),
    "latin-1 comments": SAMPLE.replace("\n", ' ; café "noalias\n').encode("latin-1"),
    "one line": CODE.replace("\n", " ").encode(),
    "a line per token": "\n".join(TOKEN.findall(CODE)).encode(),
    "a comment per token": ' ; call "(\n'.join(TOKEN.findall(CODE)).encode(),
    "block comments": " /* @k( */ ".join(TOKEN.findall(CODE)).encode(),
}


def outcome(source, **options):
    binary = generate(source, **options)
    messages = [warning.message.partition(" (IR line")[0] for warning in binary.warnings]
    return opcodes(binary.ptx), messages, ".loc" in binary.ptx


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("lines", [False, True])
def test_the_layout_changes_nothing(layout, lines):
    expected = outcome(SAMPLE)
    assert len(expected[1]) == 5
    assert outcome(LAYOUTS[layout], lines=lines) == expected


def prepared(text, sm=90, lines=False):
    source = nvsync.Source("a.ll", text.encode(errors="surrogateescape"))
    job = Job((source,), nvsync.Target(sm), None, False, False, lines, True)
    return Unit([read(source)], job, lines=lines)


def test_a_second_run_finds_nothing_to_repair():
    assert prepared(prepared(SAMPLE).texts[0]).program.warnings == []


def mutant(text, rng):
    spans = [match.span() for match in TOKEN.finditer(text)]
    for start, end in sorted(rng.sample(spans, rng.randint(1, 2)), reverse=True):
        other, length = rng.choice(spans), rng.randint(1, 200)
        replacement = rng.choice(
            [
                "",
                text[slice(*other)],
                f"{text[start:end]} {text[start:end]}",
                text[other[0] : other[0] + length],
                rng.choice('"();{}[]<>,=*%@!#\\\0²\udcff'),
                "9" * 5000,
            ]
        )
        text = text[:start] + replacement + text[end:]
    return text[: rng.randrange(len(text))] if rng.random() < 0.1 else text


def survivors(text, seed, rounds):
    """How many mutants pass. Any exception that is not nvsync's own fails the test."""
    rng, passed = random.Random(seed), 0
    for _ in range(rounds):
        sm, lines = rng.choice([60, 90, 90]), rng.random() < 0.5
        try:
            prepared(mutant(text, rng), sm, lines)
        except nvsync.NvsyncError:
            continue
        passed += 1
    return passed


def test_two_statements_run_into_one():
    body = f"%x = load (\n{BARRIER}\n{BARRIER}, !tbaa !0)"
    with pytest.raises(nvsync.InputError, match=r"^<text>:2:.* invalid IR"):
        generate(f"define void @f() {{\n{body}\nret void\n}}")


def test_fuzz():
    assert survivors(SAMPLE, seed=1, rounds=1000) > 100
