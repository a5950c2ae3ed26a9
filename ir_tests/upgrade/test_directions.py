"""Each direction on its real reader, and there and back."""

import re
import shutil
import subprocess

import pytest

import nvsync
from ir_tests.assembler import ptxas_errors
from ir_tests.readers import compile_with, llvm_tool
from ir_tests.support import shared_files
from ir_tests.upgrade.generator import LEGACY, generate
from ir_tests.upgrade.oracle import barrier_names, parsed
from nvsync.target import DIALECTS

HEADER = """target triple = "nvptx64-nvidia-cuda"
target datalayout = "e-p:64:64:64-i1:8:8-i8:8:8-i16:16:16-i32:32:32-i64:64:64-i128:128:128\
-f32:32:32-f64:64:64-v16:16:16-v32:32:32-v64:64:64-v128:128:128-n16:32:64"
!nvvm.annotations = !{!0}
!0 = !{void (i32*, i32, i32)* @k, !"kernel", i32 1}
"""


def kernel(forms):
    """A kernel that makes each call of (name, result, arguments), and stores the results."""
    body, declarations = ["%p = icmp eq i32 %n, 96"], {}
    for index, (name, result, arguments) in enumerate(forms):
        call = f"call {result} @llvm.nvvm.{name}({', '.join(arguments)})"
        types = ", ".join(argument.split()[0] for argument in arguments)
        declarations[name] = f"declare {result} @llvm.nvvm.{name}({types})"
        if result == "i1":
            body += [f"%b{index} = {call}", f"%r{index} = select i1 %b{index}, i32 5, i32 7"]
        else:
            body.append(call if result == "void" else f"%r{index} = {call}")
        if result != "void":
            body.append(f"store volatile i32 %r{index}, i32* %out")
    head = "define void @k(i32* %out, i32 %id, i32 %n) {"
    return "\n".join([HEADER, head, *body, "ret void", "}", *declarations.values(), ""])


def unified_forms():
    """Every new name with id 0, a constant and a register, and the PTX that the ISA has for it."""
    actions = {"sync": "void", "arrive": "void", "red.popc": "i32", "red.and": "i1", "red.or": "i1"}
    for action, result in actions.items():
        suffix = {"void": "", "i32": ".u32", "i1": ".pred"}[result]
        for aligned, mnemonic in ((".aligned", "bar"), ("", "barrier")):
            for barrier_id, count in (
                ("0", None),
                ("3", None),
                ("%id", None),
                ("0", "64"),
                ("%id", "%n"),
            ):
                if action == "arrive" and not count:
                    continue
                name = f"barrier.cta.{action}{aligned}.{'count' if count else 'all'}"
                operands = [barrier_id, count] if count else [barrier_id]
                arguments = [f"i32 {x}" for x in operands] + ["i1 %p"] * bool(suffix)
                yield (name, result, arguments), (f"{mnemonic}.{action}{suffix}", *operands)


def barriers(ptx):
    """Each barrier's opcode, id and count, with registers traced to parameters or constants."""
    values = dict(re.findall(r"mov\.[bus]32\s+(%r\d+), (\d+);", ptx))
    for register, index in re.findall(r"ld\.param\.[bu]32\s+(%r\d+), \[k_param_([12])\]", ptx):
        values[register] = {"1": "%id", "2": "%n"}[index]
    found = []
    for opcode, text in re.findall(r"\b(bar(?:rier)?\.(?:sync|arrive|red)\S*)\s+(.*?);", ptx):
        operands = text.split(", ")[1:-1] if ".red" in opcode else text.split(", ")
        found.append((opcode, *(values.get(operand, operand) for operand in operands)))
    return found


NEW, NEW_PTX = map(list, zip(*unified_forms(), strict=True))
OLD = [
    (name, result, ["i32 %n"] if result == "i32" else ["i32 3", "i32 64"][: len(types)])
    for name, (result, types) in LEGACY.items()
]
OLD_PTX = [
    *[("bar.sync", "0"), ("bar.sync", "3"), ("bar.sync", "3"), ("bar.sync", "3", "64")],
    *[("barrier.sync", "3"), ("barrier.sync", "3", "64")],
    *[("bar.red.popc.u32", "0"), ("bar.red.and.pred", "0"), ("bar.red.or.pred", "0")],
]
ALL = kernel(NEW + OLD)


@pytest.mark.parametrize(
    ("dialect", "arch"), [*((dialect, "sm_90") for dialect in DIALECTS), ("libnvvm", "sm_100")]
)
def test_every_form_on_its_real_reader(dialect, arch):
    ptx = compile_with(dialect, nvsync.upgrade(ALL, to=dialect).text, arch)
    assert barriers(ptx) == NEW_PTX + OLD_PTX
    assert not ptxas_errors(ptx)


@pytest.mark.parametrize("dialect", ["libnvvm", "llvm20", "llvm21"])
def test_older_readers_turn_the_new_names_into_external_calls(dialect):
    text = kernel([("barrier.cta.red.popc.aligned.all", "i32", ["i32 0", "i1 %p"])])
    with pytest.raises(AssertionError, match="lacks"):
        compile_with(dialect, text)


def test_llvm20_stands_for_older_versions_too():
    llc = shutil.which("llc-14") or pytest.skip("llc-14 is not installed")
    command = [llc, "-mcpu=sm_75", "-mattr=+ptx63", "-o", "-"]
    text = nvsync.upgrade(ALL, to="llvm20").text
    assert barriers(subprocess.check_output(command, input=text, text=True)) == NEW_PTX + OLD_PTX


@pytest.mark.parametrize(
    ("dialect", "names"),
    [
        ("llvm20", LEGACY.keys()),
        ("libnvvm", LEGACY.keys() - {"barrier"}),
        (
            "llvm21",
            {name for name, _, _ in NEW if ".red." not in name}
            | {"barrier0.popc", "barrier0.and", "barrier0.or"},
        ),
    ],
)
def test_asm_is_only_for_what_the_reader_lacks(dialect, names):
    assert barrier_names(nvsync.upgrade(ALL, to=dialect).text) == set(names)


def test_asm_option_undoes_the_fallback():
    text = kernel([form for form in NEW if form[1] == "void"])
    lowered = nvsync.upgrade(text, to="libnvvm").text
    assert parsed(nvsync.upgrade(lowered, asm=True).text) == parsed(text)


@pytest.mark.parametrize("seed", range(20))
def test_generated_modules_come_back(seed):
    text = generate(seed, LEGACY)
    back = nvsync.upgrade(nvsync.upgrade(text).text, to="llvm20").text
    assert "%nvsync.vote" not in back
    assert parsed(back) == parsed(text)


@pytest.mark.parametrize("path", shared_files("corpus/**/*.ll"))
def test_corpus_there_and_back_gives_the_same_ptx(path):
    text = path.read_text()
    there, home = ("llvm22", "llvm20") if nvsync.upgrade(text).changed else ("llvm20", "llvm22")
    back = nvsync.upgrade(nvsync.upgrade(text, to=there).text, to=home).text
    assert compile_with("llvm22", back) == compile_with("llvm22", text)


@pytest.mark.parametrize("path", shared_files("corpus/*/clang1[48]-*-O2.ll", "corpus/*/rust*.ll"))
def test_corpus_there_and_back_on_llvm20(path):
    text = path.read_text()
    back = nvsync.upgrade(nvsync.upgrade(text).text, to="llvm20").text
    # The new names cannot tell these apart, and LLVM 20 prints them differently.
    text = text.replace("popc(i32 2)", "popc(i32 1)")
    if "@llvm.nvvm.bar.sync" in text:
        text = text.replace("call void @llvm.nvvm.barrier.n(", "call void @llvm.nvvm.bar.sync(")
    assert compile_with("llvm20", back) == compile_with("llvm20", text)


@pytest.mark.parametrize("path", shared_files("corpus/*/numba*.ll"))
def test_corpus_there_and_back_on_libnvvm(path):
    text = path.read_text()
    back = nvsync.upgrade(nvsync.upgrade(text).text, to="libnvvm").text
    assert compile_with("libnvvm", back) == compile_with("libnvvm", text)


def test_opt_accepts_a_kept_convergence_token():
    text = """define i32 @f(i32 %x) convergent {
      %t = call token @llvm.experimental.convergence.entry()
      %r = call i32 @llvm.nvvm.barrier0.or(i32 %x) [ "convergencectrl"(token %t) ]
      ret i32 %r
    }"""
    command = [llvm_tool("llvm22", "opt"), "-S"]
    printed = subprocess.check_output(command, input=nvsync.upgrade(text).text, text=True)
    assert re.search(r'red\.or\.aligned\.all\(.*\) \[ "convergencectrl"\(token %t\) \]', printed)
