"""`nvsync upgrade`, as a user runs it."""

import json
import os
import resource
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from llvmlite import binding

import nvsync
from ir_tests.support import ROOT, run_cli
from ir_tests.upgrade.generator import generate
from nvsync_cli.main import main

OLD = b"""; caf\xe9\r
define void @k() {\r
  call void @llvm.nvvm.barrier0()\r
  ret void\r
}\r
declare void @llvm.nvvm.barrier0()"""
NEW = OLD.replace(b"barrier0()\r", b"barrier.cta.sync.aligned.all(i32 0)\r").replace(
    b"barrier0()", b"barrier.cta.sync.aligned.all(i32)"
)
BAD = OLD.replace(b"barrier0()\r", b"barrier0(i32 1)\r")
old, new, bad = Path("old.ll"), Path("new.ll"), Path("bad.ll")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    old.write_bytes(OLD)
    new.write_bytes(NEW)


def upgrade(*args, stdin=None):
    return CliRunner().invoke(main, ["upgrade", *map(str, args)], stdin, catch_exceptions=False)


def test_one_file_is_printed_with_a_summary_on_stderr():
    done = run_cli("upgrade", old, text=False)
    assert (done.returncode, done.stdout, old.read_bytes()) == (0, NEW, OLD)
    assert done.stderr == b"old.ll: changed 1 call, 1 declaration\n1 file changed, 0 unchanged\n"


def test_stdin():
    assert run_cli("upgrade", "-", "--to", "llvm20", input=NEW, text=False).stdout == OLD
    assert upgrade("-", stdin=BAD).stderr.startswith("<stdin>:3:13: error: ")


@pytest.mark.parametrize("source", [old, new])
def test_output(source):
    done = upgrade(source, "-o", "out.ll")
    assert (done.exit_code, done.stdout, Path("out.ll").read_bytes()) == (0, "", NEW)


def test_asm():
    text = 'define void @k() { call void asm sideeffect "bar.sync 1;", ""() ret void }'
    assert upgrade("-", stdin=text).stdout == text
    assert "sync.aligned.all(i32 1)" in upgrade("-", "--asm", stdin=text).stdout


def test_check():
    done = upgrade("--check", old, new)
    assert (done.exit_code, done.stdout, old.read_bytes()) == (1, "", OLD)
    assert done.stderr.endswith("1 file would change, 1 unchanged\n")
    assert upgrade("--check", new).exit_code == 0
    assert upgrade("--check", "--diff", old).exit_code == 1


@pytest.mark.skipif(not shutil.which("patch"), reason="patch is not installed")
@pytest.mark.parametrize("dialect", ["llvm22", "libnvvm"])
def test_patch_applies_the_diff(dialect):
    for seed in range(30):
        Path(f"module {seed}.ll").write_bytes(generate(seed).encode())
    wanted = {path: nvsync.upgrade(path, to=dialect).data for path in Path().iterdir()}
    done = upgrade("--diff", "--to", dialect, ".")
    assert (done.exit_code, old.read_bytes()) == (0, OLD)
    subprocess.run(["patch", "-p0", "--binary", "--fuzz=0"], input=done.stdout_bytes, check=True)
    assert {path: path.read_bytes() for path in Path().iterdir()} == wanted


def test_json():
    bad.write_bytes(BAD)
    new.write_bytes(b"; CHECK: llvm.nvvm.barrier0\n")
    done = upgrade("--json", old, new, bad)
    names = {"old": "llvm.nvvm.barrier0", "new": "llvm.nvvm.barrier.cta.sync.aligned.all"}
    changes = [{"line": 3, "kind": "call", **names}, {"line": 6, "kind": "declaration", **names}]
    warning = {
        "line": 1,
        "column": 10,
        "message": "this FileCheck line still names llvm.nvvm.barrier0",
        "cure": f"expect {names['new']} instead",
    }
    error = {
        "line": 3,
        "column": 13,
        "message": "llvm.nvvm.barrier0 is called as void (i32)",
        "cure": "its type is void ()",
    }
    nothing = {"changed": False, "changes": [], "warnings": [], "error": None}
    assert json.loads(done.stdout) == {
        "version": 1,
        "to": "llvm22",
        "files": [
            {**nothing, "file": "old.ll", "changed": True, "changes": changes},
            {**nothing, "file": "new.ll", "warnings": [warning]},
            {**nothing, "file": "bad.ll", "error": error},
        ],
    }
    assert "new.ll:1:10: warning: this FileCheck line" in done.stderr
    assert (done.exit_code, old.read_bytes()) == (2, OLD)
    [report] = json.loads(upgrade("--json", "--diff", old).stdout)["files"]
    assert report["diff"].encode("utf-8", "surrogateescape") == upgrade("--diff", old).stdout_bytes


def test_in_place_keeps_mode_and_symlinks_and_spares_unchanged_files():
    old.chmod(0o751)
    Path("link.ll").symlink_to(old)
    untouched = new.stat()
    assert upgrade("-i", "link.ll", new).exit_code == 0
    assert (old.read_bytes(), old.stat().st_mode & 0o777) == (NEW, 0o751)
    assert Path("link.ll").readlink() == old
    assert (new.stat().st_ino, new.stat().st_mtime_ns) == (untouched.st_ino, untouched.st_mtime_ns)
    assert len(list(Path().iterdir())) == 3


def test_folders_are_searched_for_ll_files_once_each():
    for name in ("a/b/deep.ll", ".git/hidden.ll", "a/other.txt"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(OLD)
    Path("a/loop").symlink_to("..")
    os.mkfifo("a/pipe.ll")
    files = json.loads(upgrade("--json", ".", old).stdout)["files"]
    assert [report["file"] for report in files] == ["./new.ll", "./old.ll", "./a/b/deep.ll"]


def test_bad_files_are_reported_and_the_others_done():
    bad.write_bytes(BAD)
    Path("k.ptx").write_text(".version 8.0\n")
    done = upgrade("-i", bad, "missing.ll", "k.ptx", old)
    assert (done.exit_code, bad.read_bytes(), old.read_bytes()) == (2, BAD, NEW)
    assert "bad.ll:3:13: error: llvm.nvvm.barrier0 is called as void (i32)" in done.stderr
    assert "missing.ll: error: cannot read the file: No such file" in done.stderr
    assert "k.ptx:1:1: error: this is PTX, not LLVM IR" in done.stderr
    assert done.stderr.endswith("1 file changed, 0 unchanged, 3 failed\n")
    assert upgrade("--check", bad, "--to", "llvm20", old).exit_code == 2


def limit_file_size():
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(NEW) // 2, len(NEW) // 2))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def test_a_write_that_runs_out_of_room_leaves_the_old_file():
    done = run_cli("upgrade", "-i", old, preexec_fn=limit_file_size)
    assert (done.returncode, old.read_bytes()) == (2, OLD)
    assert done.stderr.startswith("old.ll: error: cannot write the file: File too large")
    assert sorted(Path().iterdir()) == [new, old]


def test_a_kill_in_the_middle_of_the_write_leaves_the_old_file():
    """At the size limit, the kernel kills a process that does not ignore SIGXFSZ."""
    script = """import signal, nvsync_cli.main
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
nvsync_cli.main.main(["upgrade", "-i", "old.ll"])"""
    done = subprocess.run([sys.executable, "-Bc", script], preexec_fn=limit_file_size, check=False)
    assert (done.returncode, old.read_bytes()) == (-signal.SIGXFSZ, OLD)
    assert (upgrade("-i", ".").exit_code, old.read_bytes()) == (0, NEW)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full")
def test_a_full_disk_behind_stdout_is_an_error():
    with Path("/dev/full").open("wb") as full:
        done = run_cli("upgrade", old, capture_output=False, stdout=full, stderr=subprocess.PIPE)
    assert done.returncode == 2
    assert "No space left on device" in done.stderr and "Traceback" not in done.stderr


def in_shell(line):
    nvsync = f"{shlex.quote(sys.executable)} -m nvsync_cli"
    script = f'set -o pipefail; nvsync() {{ {nvsync} "$@"; }}; {line}'
    return subprocess.run(["bash", "-c", script], capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("nvsync upgrade - <&-", "<stdin>: error: cannot read the file: Bad file descriptor"),
        ("nvsync upgrade old.ll >&-", "nvsync: error: Bad file descriptor"),
        ("nvsync --help >/dev/full", "nvsync: error: No space left on device"),
        ("nvsync upgrade old.ll 2>/dev/full >/dev/null", ""),
        ("ulimit -v 400000; nvsync upgrade /dev/zero", "nvsync: error: out of memory"),
        ("nvsync upgrade -i <(cat old.ll)", "-i cannot replace a pipe"),
        ("nvsync upgrade old.ll -o missing/", "missing/: error: cannot write the file"),
        ("nvsync upgrade ''", "'': error: cannot read the file"),
    ],
)
def test_a_broken_surrounding_is_an_error_and_never_a_finding(line, message):
    done = in_shell(line)
    assert done.returncode == 2
    assert message in done.stderr
    assert "Traceback" not in done.stderr and "Exception" not in done.stderr
    assert sorted(Path().iterdir()) == [new, old]


def test_a_reader_that_leaves_ends_the_command_quietly():
    old.write_bytes(OLD + b"\n;" * 500_000)
    done = in_shell("nvsync upgrade old.ll | true")
    assert (done.returncode, done.stderr) == (141, "")


def test_a_file_behind_stdout_is_appended_to_and_not_replaced():
    in_shell("echo first > log; nvsync upgrade old.ll -o /dev/stdout >> log")
    assert Path("log").read_bytes() == b"first\n" + NEW


def test_an_endless_input_is_refused_at_the_limit(monkeypatch):
    monkeypatch.setattr(nvsync.source, "MAX_SOURCE_BYTES", 3 << 20)
    assert "/dev/zero: error: the file is larger than" in upgrade("/dev/zero").stderr


def test_progress_on_long_runs(monkeypatch):
    assert "files done" not in upgrade("--check", ".").stderr
    monkeypatch.setattr("nvsync_cli.progress._SECONDS", 0)
    assert "1 of 2 files done" in upgrade("--check", ".").stderr


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("", "Missing argument"),
        ("old.ll new.ll", "several files"),
        (". -o out.ll", "a folder"),
        ("old.ll -i --check", "exclude each other"),
        ("old.ll -i -o out.ll", "exclude each other"),
        ("- -i", "cannot replace stdin"),
        ("old.ll -o - --json", "would mix"),
        ("old.ll -o out.bc", "not bitcode"),
        ("old.ll -o missing/out.ll", "cannot write the file"),
        ("old.ll --to llvm19", "llvm20"),
    ],
)
def test_usage(args, message):
    done = upgrade(*args.split())
    assert (done.exit_code, done.stdout, old.read_bytes()) == (2, "", OLD)
    assert message in done.stderr


@pytest.fixture
def bitcode():
    path = Path("k.bc")
    path.write_bytes(binding.parse_assembly(OLD.decode("latin-1")).as_bitcode())
    return path


def test_bitcode_comes_out_as_text(bitcode):
    assert "call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0)" in upgrade(bitcode).stdout
    assert upgrade("--check", bitcode).exit_code == 0
    bitcode.write_bytes(bitcode.read_bytes()[:100])
    assert "k.bc: error: cannot read the bitcode" in upgrade(bitcode).stderr


@pytest.mark.parametrize("args", ["-i", "--diff", "--to llvm20", "--to llvm22"])
def test_what_bitcode_refuses(bitcode, args):
    before = bitcode.read_bytes()
    done = upgrade(bitcode, *args.split())
    assert (done.exit_code, done.stdout, bitcode.read_bytes()) == (2, "", before)
    assert "LLVM upgrades it as it loads" in done.stderr


def test_help_warns_of_silent_readers():
    assert "into external calls without a word" in " ".join(upgrade("--help").stdout.split())


def test_pre_commit_hooks():
    lines = (ROOT / ".pre-commit-hooks.yaml").read_text().splitlines()
    fix, check = (shlex.split(line)[3:] for line in lines if "entry: nvsync upgrade" in line)
    codes = [upgrade(*args, old, new).exit_code for args in (check, fix, check)]
    assert (codes, old.read_bytes()) == ([1, 0, 0], NEW)


def test_text_needs_neither_llvm_nor_cuda():
    script = """import sys, nvsync_cli.main
nvsync_cli.main.main(["upgrade", "old.ll", "-o", "out.ll"], standalone_mode=False)"""
    done = subprocess.run([sys.executable, "-Ximporttime", "-c", script], capture_output=True)
    imported = {line.split()[-1] for line in done.stderr.decode().splitlines()}
    assert Path("out.ll").read_bytes() == NEW and "click" in imported
    assert not imported & {"llvmlite", "numpy", "cuda.core", "nvsync.ops", "nvsync.toolchain"}
