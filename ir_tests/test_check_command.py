"""`nvsync check`: its options, output and exit codes."""

import json
import re

import numpy as np
import pytest
from click.testing import CliRunner
from llvmlite import binding, ir

import nvsync
from ir_tests.kernels import start_kernel
from ir_tests.support import ROOT, run_cli
from nvsync.api.checking import CODES
from nvsync_cli.arguments import parse_arguments
from nvsync_cli.main import main

I32 = ir.IntType(32)
PTX = """\
.version 8.3
.target sm_90
.address_size 64
.extern .shared .align 128 .b8 dynamic[];

// Each thread takes the value of the thread 32 away, and waits first if `waits` is not 0.
.entry swap(.param .u64 out, .param .u32 waits) .reqntid 64 {
    .reg .pred p; .reg .b32 t, own, other, w; .reg .b64 to;
    .shared .b32 slots[64];
    mov.u32 t, %tid.x; mov.u32 own, slots; xor.b32 w, t, 32;
    mad.lo.u32 other, w, 4, own; mad.lo.u32 own, t, 4, own;
    ld.param.u32 w, [waits]; setp.ne.u32 p, w, 0;
    st.shared.b32 [own], t;
    @p bar.sync 0;
    ld.shared.b32 w, [other];
    ld.param.u64 to, [out]; mad.wide.u32 to, t, 4, to; st.global.b32 [to], w;
    ret;
}

// Waits until the counter, to which each CTA adds 1, has reached 4.
.entry gather(.param .u64 counter) {
    .reg .pred p; .reg .b32 seen; .reg .b64 at;
    ld.param.u64 at, [counter]; red.global.add.u32 [at], 1;
poll:
    ld.relaxed.gpu.global.u32 seen, [at]; setp.lt.u32 p, seen, 4; @p bra poll;
    ret;
}

// Half a warp leaves before an aligned barrier.
.entry leave() .reqntid 64 {
    .reg .pred p; .reg .b32 t;
    mov.u32 t, %tid.x; setp.ge.u32 p, t, 48; @p ret;
    bar.sync 0;
    ret;
}

// Waits for a tile of 1024 bytes.
.entry tile(.param .align 64 .b8 map[128]) .reqntid 1 {
    .reg .pred p; .reg .b64 at;
    .shared .b64 full;
    mov.u64 at, map; cvta.param.u64 at, at;
    mbarrier.init.shared.b64 [full], 1;
    mbarrier.arrive.expect_tx.shared.b64 _, [full], 1024;
    cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes
        [dynamic], [at, {0, 0}], [full];
wait:
    mbarrier.try_wait.parity.shared.b64 p, [full], 0; @!p bra wait;
    ret;
}
"""
STORE_LINE, BARRIER_LINE, LOAD_LINE = 13, 14, 15
TILE = "--kernel tile --shared 2048 --arg map=tensormap:"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "k.ptx").write_text(PTX)
    np.save("three.npy", np.int32([3]))
    np.save("matrix.npy", np.ones((32, 64), np.float16))
    return tmp_path


def check(options, file="k.ptx", **more):
    arguments = ["check", file, *options.split()]
    return CliRunner().invoke(main, arguments, catch_exceptions=False, **more)


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ("--kernel swap --arg waits=1", 0),
        ("--kernel swap --arg 1=0x10 --strict", 0),
        ("--kernel swap --arg 1=0", 1),
        ("--kernel swap", 3),
        ("--kernel swap --arg 1=1 --max-steps 5", 3),
        ("--kernel swap --arg 1=1 --grid 2", 1),
        ("--kernel leave", 0),
        ("--kernel leave --strict", 1),
        ("--kernel gather --block 1 --grid 2,2", 0),
        ("--kernel gather --block 1 --grid 4 --cluster 2 --schedules 3", 0),
        ("--kernel gather --block 1 --grid 4 --resident 3", 1),
        ("--kernel gather --block 1", 1),
        ("--kernel gather --block 1 --arg counter=three.npy", 0),
        ("--kernel gather --block 2,1,2", 0),
        (TILE + "shape=32x64,dtype=float16,box=8x64,swizzle=128B", 0),
        (TILE + "file=matrix.npy,box=16x32", 0),
        (TILE + "file=matrix.npy,box=8x32", 1),
        (TILE.replace("2048", "512") + "file=matrix.npy,box=16x32", 1),
    ],
)
def test_exit_code(options, code):
    result = check(options)
    assert (result.exit_code, result.stderr) == (code, ""), result.stdout
    assert check(f"{options} --json").exit_code == code


def test_a_race_names_both_lines_in_a_process_of_its_own():
    result = run_cli("check", "k.ptx", "--kernel", "swap", "--arg", "waits=0")
    assert result.returncode == 1
    assert f"k.ptx:{STORE_LINE}" in result.stdout
    assert f"k.ptx:{LOAD_LINE}" in result.stdout
    assert result.stdout == f"{nvsync.check('k.ptx', kernel='swap', args={'waits': 0})}\n"


def test_json_is_the_report():
    printed = json.loads(check("--kernel swap --json").stdout)
    report = nvsync.check("k.ptx", kernel="swap")
    assert printed == json.loads(json.dumps(report.to_dict()))
    assert (printed["version"], printed["verdict"]) == (1, "undecided")
    assert report.findings[0].location.line == BARRIER_LINE


def test_html_is_written_beside_the_usual_output(folder):
    result = check("--kernel swap --arg 1=1 --html page.html")
    assert (result.exit_code, result.stdout) == (0, check("--kernel swap --arg 1=1").stdout)
    assert "barrier 0, phase 0" in (folder / "page.html").read_text(encoding="utf-8")


def test_stdin_and_a_file_saved_on_windows():
    saved = b"\xef\xbb\xbf" + PTX.replace("\n", " // \xe9\r\n").encode("latin-1")
    result = check("--kernel swap --arg 1=0", "-", input=saved)
    assert result.exit_code == 1
    assert f"<stdin>:{LOAD_LINE}" in result.stdout


def test_ir_and_bitcode_are_compiled_first(folder):
    b, out = start_kernel(I32.as_pointer(1), block=32)
    b.store(nvsync.sreg.tid(b), out)
    b.ret_void()
    text = str(b.module)
    (folder / "k.ll").write_text(text)
    (folder / "k.bc").write_bytes(binding.parse_assembly(text).as_bitcode())
    line = 1 + next(i for i, line in enumerate(text.splitlines()) if "store" in line)
    assert f"k.ll:{line}" in check("", "k.ll").stdout
    assert [check("--arch sm_90a", file).exit_code for file in ("k.ll", "k.bc")] == [1, 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "name one of swap, gather, leave, tile"),
        ("--kernel gather", "give the block"),
        ("--kernel swap --block 32", "requires the block (64, 1, 1)"),
        ("--kernel swap --block 8x8", "expected X, X,Y or X,Y,Z"),
        ("--kernel swap --grid 0", "must lie between 1 and"),
        ("--kernel swap --resident 0", "--resident"),
        ("--kernel swap --arch sm_91", "unknown target 'sm_91'"),
        ("--kernel swap --html --json", "--html takes the name of the page"),
        ("--kernel swap --html k.ptx", "--html takes the name of the page"),
        ("--kernel swap --html missing/page.html", "cannot write the file"),
        ("--kernel swap --arg 7", "expected NAME_OR_INDEX=VALUE"),
        ("--kernel swap --arg 2=1", "parameter"),
        ("--kernel swap --arg wait=1", "waits"),
        ("--kernel swap --arg 1=1 --arg 1=2", "1 is given twice"),
        ("--kernel swap --arg 1=1 --arg waits=2", "twice"),
        ("--kernel swap --arg 1=0.5", "takes an integer"),
        ("--kernel swap --arg 1=4294967296", "cannot hold"),
        ("--kernel swap --arg 1=1,024", "not a number, a .npy file or a tensor map"),
        ("--kernel swap --arg 0=missing.npy", "cannot read missing.npy: No such file"),
        (TILE + "box=8x64", "needs a box, and either a file or a shape and a dtype"),
        (TILE + "file=matrix.npy,box=8,64", "unexpected '64' in a tensor map"),
        (TILE + "file=matrix.npy,box=64", "box must be 2 sizes"),
        (TILE + "file=matrix.npy,box=8x64,swizzle=128", "use one of 'none', '32B'"),
        (TILE + "shape=8x0,dtype=int8,box=8x64", "expected one to five sizes"),
        (TILE + "shape=8x64,dtype=bf16,box=8x64", "unknown dtype 'bf16'"),
        (TILE + "shape=999999x999999,dtype=int8,box=8x64", "larger than 1 GiB"),
    ],
)
def test_bad_usage(options, message, folder):
    result = check(options)
    assert result.exit_code == 2
    assert message in result.stderr
    assert (folder / "k.ptx").read_text() == PTX


@pytest.mark.parametrize(
    ("name", "data", "start"),
    [
        ("bad.ptx", PTX.replace("[own], t", "[own], u").encode(), f"bad.ptx:{STORE_LINE}: error:"),
        ("bad.ptx", PTX.replace("[own], t", "[own]").encode(), f"bad.ptx:{STORE_LINE}: error:"),
        ("bad.ll", b"\ndefine void @k( {", "bad.ll:2:"),
        ("bad.bc", b"BC\xc0\xde damaged", "bad.bc: error:"),
        ("missing.ptx", None, "missing.ptx: error: cannot read the file"),
    ],
)
def test_a_bad_file(name, data, start, folder):
    if data is not None:
        (folder / name).write_bytes(data)
    result = check("--kernel swap --arg 1=1 --json", name)
    assert (result.exit_code, result.stdout) == (2, "")
    assert result.stderr.startswith(start)


def test_numbers():
    given = parse_arguments(["0=010", "1=-0x10", "n = 1e3", "x=-inf"])
    assert given == {0: 10, 1: -16, "n": 1000.0, "x": -np.inf}
    assert list(map(type, given.values())) == [int, int, float, float]


def test_an_array_reaches_the_kernel_row_major_and_little_endian():
    np.save("odd.npy", np.arange(6, dtype=">i4").reshape(2, 3).T)
    np.save("scalar.npy", np.float16(1.5))
    given = parse_arguments(["0=odd.npy", "1=scalar.npy"])
    assert given[0].tobytes("A") == np.array([0, 3, 1, 4, 2, 5], "<i4").tobytes()
    assert (type(given[1]), given[1]) == (np.float16, 1.5)


@pytest.mark.parametrize("damage", ["empty", "text", "truncated", "header", "objects"])
def test_a_bad_array_file(damage, folder):
    whole = (folder / "matrix.npy").read_bytes()
    np.save("objects.npy", np.array([{}]))
    data = {
        "empty": b"",
        "text": b"1, 2, 3\n",
        "truncated": whole[:-1],
        "header": whole.replace(b"(32, 64)", b"((((((((("),
        "objects": (folder / "objects.npy").read_bytes(),
    }
    (folder / "bad.npy").write_bytes(data[damage])
    with pytest.raises(nvsync.InputError, match=r"--arg 0=bad\.npy: cannot read bad\.npy as a"):
        parse_arguments(["0=bad.npy"])


def test_the_manual_lists_every_option_code_and_json_key():
    manual = (ROOT / "docs" / "check.md").read_text(encoding="utf-8")
    report = json.loads(check("--kernel swap --arg 1=0 --json").stdout)
    (finding,) = report["findings"]
    names = [*report, *finding, *finding["sites"][0], *finding["location"], *CODES]
    assert [name for name in names if f"`{name}`" not in manual] == []
    options = re.findall(r"(?m)^  (--[\w-]+)", check("--help").stdout)
    assert set(options) == set(re.findall(r"(?m)^\| `(--[\w-]+)", manual))
