"""`nvsync place`, `place_barriers` and `compile(place_barriers=True)` as a user meets them."""

import json

import numpy as np
import pytest
from llvmlite import binding, ir

import nvsync
from ir_tests.placement.language import loop, to_ir
from ir_tests.placement.snippets import READ, SYNC, WRITE, kernel, verdict, when
from ir_tests.readers import compile_with
from ir_tests.support import run_cli
from nvsync import shared, sreg
from nvsync.target import DIALECTS

I32 = ir.IntType(32)
RACY = kernel(WRITE, READ)
CERTAIN = kernel(when("x", "icmp ne i32 %t, 7", WRITE, READ))
POSSIBLE = kernel(when("x", "icmp slt i32 %t, %n", WRITE, READ))


def line_of(text, words):
    return text[: text.index(words)].count("\n") + 1


def saved(tmp_path, text):
    (path := tmp_path / "k.ll").write_text(text)
    return path


def test_the_text_is_printed_with_one_more_line_and_its_reason(tmp_path):
    done = run_cli("place", path := saved(tmp_path, RACY))
    assert done.returncode == 0
    assert done.stdout == kernel(WRITE, SYNC, READ)
    write, read = line_of(RACY, WRITE), line_of(RACY, "%v = load")
    assert f"the write at {path}:{write} from the read at {path}:{read}, in a" in done.stderr


def test_json(tmp_path):
    text = kernel(SYNC, WRITE, READ)
    done = run_cli("place", saved(tmp_path, text), "--prune", "--json", "-o", tmp_path / "out.ll")
    report = json.loads(done.stdout)
    assert (report["version"], report["changed"], report["errors"]) == (1, True, [])
    ((added,), (removed,)) = report["added"], report["removed"]
    assert (added["scope"], added["memory"]) == ("cta", "a")
    assert added["first"]["line"] == line_of(text, WRITE) == removed["line"] + 1
    assert (tmp_path / "out.ll").read_text() == kernel(WRITE, SYNC, READ)


def test_an_error_writes_nothing_and_a_warning_does(tmp_path):
    out = tmp_path / "out.ll"
    done = run_cli("place", saved(tmp_path, CERTAIN), "-o", out, "--json")
    assert (done.returncode, out.exists()) == (1, False)
    (error,) = json.loads(done.stdout)["errors"]
    assert error["other"]["line"] + 1 == error["location"]["line"] == line_of(CERTAIN, "%v = load")
    assert "error:" in done.stderr
    done = run_cli("place", "-", "-o", out, input=POSSIBLE)
    assert (done.returncode, out.read_text()) == (0, POSSIBLE)
    assert "warning:" in done.stderr


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        (RACY, ["--block", "32"], "requires the block (64, 1, 1)"),
        (RACY, ["--block", "64x2"], "expected X, X,Y or X,Y,Z"),
        (RACY, ["--block", "2048"], "must lie between"),
        (RACY, ["--json", "-o", "-"], "would mix"),
        (RACY.replace("xor", "xxor"), [], "invalid IR"),
        (".version 8.0\n.target sm_90\n", [], "this is PTX"),
    ],
)
def test_bad_input(text, options, words):
    done = run_cli("place", "-", *options, input=text)
    assert (done.returncode, done.stdout) == (2, "")
    assert words in done.stderr


def test_compile_raises_the_error_and_gives_the_warning():
    with pytest.raises(nvsync.PlacementError, match="only some threads would arrive"):
        nvsync.compile(CERTAIN, "sm_90", place_barriers=True)
    with pytest.warns(nvsync.NvsyncWarning, match="may conflict"):
        nvsync.compile(POSSIBLE, "sm_90", place_barriers=True)


def test_the_option_is_part_of_the_cache_key():
    counts = [
        nvsync.compile(RACY, "sm_90", place_barriers=on).ptx.count("bar.sync") for on in (0, 1, 0)
    ]
    assert counts == [0, 1, 0]


def test_compile_sees_into_the_other_modules():
    callee = (
        "define void @put(ptr addrspace(3) %p) {\n store i32 1, ptr addrspace(3) %p\n ret void\n}"
    )
    extra = "declare void @put(ptr addrspace(3))"
    for pointer, count in (("%own", 1), ("%other", 0)):
        caller = kernel(f"call void @put(ptr addrspace(3) {pointer})", READ, extra=extra)
        assert (
            nvsync.compile([caller, callee], "sm_90", place_barriers=True).ptx.count("bar.sync")
            == count
        )


def reversal(dialect):
    module = ir.Module()
    nvsync.set_target(module, "sm_90", dialect=dialect)
    function = nvsync.kernel(module, "k", [I32.as_pointer(1), I32], block=64)
    b = ir.IRBuilder(function.append_basic_block())
    nvsync.record_lines(b)
    tile, t = shared.array(b, I32, 64), sreg.tid(b)
    value = t
    for line, written, read in ((10, 0, 63), (20, 63, 62)):
        with nvsync.source_line("user.py", line):
            b.store(value, b.gep(tile, [b.xor(t, I32(written))]))
        with nvsync.source_line("user.py", line + 1):
            value = b.load(b.gep(tile, [b.xor(t, I32(read))]))
    b.store(value, b.gep(function.args[0], [t]))
    b.ret_void()
    return module


@pytest.mark.parametrize("dialect", DIALECTS)
def test_each_dialect_gets_barriers_that_its_reader_knows(dialect):
    module = reversal(dialect)
    before = str(module)
    placed = nvsync.place_barriers(module)
    assert str(module) == before
    found = [
        (each.scope, each.first.file, each.first.line, each.second.line) for each in placed.added
    ]
    assert found == [("cta", "user.py", 10, 11), ("warp", "user.py", 20, 21)]
    assert not nvsync.upgrade(placed.text, to=dialect).changed
    assert verdict(placed.text) == "verified"
    ptx = compile_with(dialect, placed.text)
    assert (ptx.count("bar.sync"), ptx.count("bar.warp.sync")) == (1, 1)


def test_bitcode_comes_out_as_text():
    placed = nvsync.place_barriers(binding.parse_assembly(RACY).as_bitcode())
    assert "barrier.cta.sync.aligned.all(i32 0)" in placed.text
    assert verdict(placed.text) == "verified"


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("  ", "\t").encode(),
        lambda text: f"; größe ✓\n{text}".encode(),
        lambda text: f"; größe\n{text}".encode("latin-1"),
        lambda text: text.rstrip().encode(),
        lambda text: text.replace("\n  ", " ").encode(),
    ],
)
def test_a_file_stays_as_it_was_saved(save):
    assert nvsync.place_barriers(save(RACY)).data == save(kernel(WRITE, SYNC, READ))


def test_old_intrinsics_that_llvm_rewrites_do_not_shift_a_barrier():
    extra = "declare i32 @llvm.nvvm.barrier0.and(i32)\ndeclare i32 @llvm.nvvm.abs.i(i32)"
    old = "%x = call i32 @llvm.nvvm.barrier0.and(i32 %n)", "%y = call i32 @llvm.nvvm.abs.i(i32 %x)"
    placed = nvsync.place_barriers(kernel(*old, WRITE, READ, extra=extra))
    assert placed.text == kernel(*old, WRITE, SYNC, READ, extra=extra)


def test_placing_again_changes_nothing():
    placed = nvsync.place_barriers(reversal("llvm22"))
    assert not nvsync.place_barriers(placed.text, prune=True).changed


def test_a_module_with_no_kernel_gets_a_warning():
    (warning,) = nvsync.place_barriers(RACY.replace("ptx_kernel ", "")).warnings
    assert "no kernel" in warning.message


def test_long_chains_and_deep_nests_do_not_overflow_the_stack():
    exchange = [("store", "a", "t", "x"), ("load", "x", "a", ("xor", "t", 32))]
    hashing = [("set", "p", ("xor", ("mul", "p", 31), "n"))] * 400
    branches = [("if", ("slt", "n", k), [("set", "q", ("add", "q", k))], []) for k in range(300)]
    nest = exchange
    for name in "ijkpqy":
        nest = loop(name, 0, ("slt", "n"), ("add", 1), *nest)
    for program in (hashing, branches, nest):
        text = to_ir([*program, ("if", ("add", "p", "q"), exchange, [])], 64)
        placed = nvsync.place_barriers(text)
        assert placed.added
        assert not placed.warnings


def test_loops_that_change_the_counters_around_them_take_bounded_work():
    nest = [("store", "a", "t", "x"), ("load", "x", "a", ("xor", "t", 32))]
    for name in "ijk" * 4:
        nest = loop(name, 0, ("slt", "n"), ("add", 1), *nest)
    placed = nvsync.place_barriers(to_ir(nest, 64))
    assert placed.added or placed.warnings


def test_a_kernel_past_the_limit_is_refused():
    functions = "\n".join(
        f"define void @f{n}() {{\n" + f"call void @f{n + 1}()\n" * 2 * (n < 30) + "ret void\n}"
        for n in range(31)
    )
    with pytest.raises(nvsync.InputError, match="over 1,000,000 instructions"):
        nvsync.place_barriers(kernel("call void @f0()", extra=functions))


def test_the_result_runs(run):
    out = np.zeros(64, np.int32)
    run(nvsync.compile(RACY, "sm_90", place_barriers=True), out, 0)
    np.testing.assert_array_equal(out, np.arange(64) ^ 32)
