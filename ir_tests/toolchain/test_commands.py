"""`nvsync compile` and `nvsync info`."""

import json
import os
import subprocess
import sys
import time
from dataclasses import fields
from importlib.metadata import version
from pathlib import Path

import pytest
from click.testing import CliRunner

import nvsync
from ir_tests.support import run_cli
from ir_tests.toolchain.modules import PTX_HEADER, calling, kernel, storing
from nvsync.api import environment
from nvsync_cli.main import main


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.ll").write_text(storing(1))
    Path("b.ll").write_text(storing(2, "other"))
    Path("bad.ll").write_text(calling("missing"))
    Path("extra.ptx").write_text(f"{PTX_HEADER}.visible .entry extra() {{ ret; }}")


def compile_(arguments):
    return CliRunner().invoke(main, ["compile", "--arch", "sm_90", *arguments.split()])


def expected(*files, **options):
    return nvsync.compile(list(files), "sm_90", **options)


class TestCompile:
    def test_stdin_to_stdout(self):
        done = run_cli("compile", "-", "--arch", "sm_90", input=storing(1))
        assert (done.returncode, done.stdout, done.stderr) == (0, expected("a.ll").ptx, "")

    def test_the_suffix_implies_the_kind_unless_emit_says_otherwise(self):
        binary = expected("a.ll", "b.ll")
        for arguments, contents in {
            "-o x.cubin": binary.cubin,
            "-o x.ll": binary.ir.encode(),
            "-o x.ptx": binary.ptx.encode(),
            "-o x": binary.ptx.encode(),
            "-o x.ptx --emit cubin": binary.cubin,
        }.items():
            assert compile_(f"a.ll b.ll {arguments}").exit_code == 0
            assert Path(arguments.split()[1]).read_bytes() == contents
        assert compile_("a.ll b.ll --emit cubin").stdout_bytes == binary.cubin

    def test_options(self):
        assert compile_("a.ll -O0 --lines").stdout == expected("a.ll", opt_level=0, lines=True).ptx
        whole = compile_("a.ll --whole-program --emit cubin").stdout_bytes
        assert whole == expected("a.ll", whole_program=True).cubin != expected("a.ll").cubin
        registers = expected("a.ll").kernels["k"].registers
        assert compile_("a.ll -v").stderr == f"k: {registers} registers, 0 bytes of shared memory\n"
        assert compile_("a.ll --cache kept").stdout == compile_("a.ll --cache kept").stdout
        assert len(list(Path("kept").iterdir())) == 1

    def test_a_warning_is_printed_once_and_is_no_failure(self):
        Path("a.ll").write_text(kernel(attributes='"nvvm.maxnreg"="8"'))
        result = compile_("a.ll")
        assert result.exit_code == 0
        (line,) = result.stderr.splitlines()
        assert line.startswith("a.ll:1:1: warning: in k: assembler: ")

    def test_a_cubin_with_no_kernel_gets_a_warning(self):
        Path("a.ll").write_text(storing(1).replace("ptx_kernel", ""))
        assert "x.cubin: warning: there is no kernel" in compile_("a.ll -o x.cubin").stderr

    def test_an_error_leaves_the_output_as_it_was(self):
        Path("x.ptx").write_text("before")
        done = run_cli("compile", "bad.ll", "--arch", "sm_90", "-o", "x.ptx")
        assert (done.returncode, done.stdout, Path("x.ptx").read_text()) == (2, "", "before")
        assert done.stderr.startswith("bad.ll:3:6: error: in k: missing is used but not defined")

    def test_out_dir_writes_each_file_when_it_is_done(self):
        os.mkfifo("stuck.ll")
        arguments = ["a.ll", "stuck.ll", "b.ll", "--arch", "sm_90", "--out-dir", "out", "-j", "2"]
        with subprocess.Popen([sys.executable, "-m", "nvsync_cli", "compile", *arguments]) as run:
            deadline = time.monotonic() + 60
            while not Path("out/b.ptx").exists() and time.monotonic() < deadline:
                time.sleep(0.02)
            is_early = Path("out/b.ptx").exists()
            Path("stuck.ll").write_text(Path("a.ll").read_text())
        assert (is_early, run.returncode, len(list(Path("out").iterdir()))) == (True, 0, 3)

    def test_out_dir_goes_on_past_a_bad_file(self):
        result = compile_("a.ll bad.ll none.ll b.ll --out-dir out --emit cubin -j 2")
        assert (result.exit_code, result.stderr.count("error:")) == (2, 2)
        written = {path.name: path.read_bytes() for path in Path("out").iterdir()}
        assert written == {"a.cubin": expected("a.ll").cubin, "b.cubin": expected("b.ll").cubin}

    @pytest.mark.parametrize(
        ("arguments", "words"),
        [
            ("none.ll", "none.ll: error: cannot read the file"),
            (".", "cannot read the file"),
            ("a.ll --arch sm_91", "unknown target"),
            ("a.ll -O 4", "0<=x<=3"),
            ("a.ll -o a.ll", "would replace the input"),
            ("a.ll --out-dir . --emit ll", "would replace the input"),
            ("a.ll -o x.bc", "cannot emit .bc"),
            ("a.ll -o none/x.ptx", "cannot write the file"),
            ("a.ll -o x --out-dir y", "exclude each other"),
            ("a.ll sub/a.ll --out-dir y", "would both be written"),
            ("- --out-dir y", "stdin has no name"),
            ("a.ll extra.ptx", "-o OUT.cubin"),
            ("extra.ptx --emit ll", "-o OUT.cubin"),
            ("a.ll --libdevice none.bc", "none.bc: error: cannot read"),
        ],
    )
    def test_refused(self, arguments, words):
        before = sorted(Path().iterdir())
        result = compile_(arguments)
        assert (result.exit_code, result.stdout, sorted(Path().iterdir())) == (2, "", before)
        assert words in result.stderr


class TestInfo:
    def test_versions_and_targets(self):
        info = nvsync.info()
        assert (info.llvmlite, info.problems) == (version("llvmlite"), ())
        assert "sm_90a" in info.targets
        assert "sm_70" in info.ptx_targets
        assert (info.gpu is not None) == nvsync.gpu_available()
        for arch in info.targets:
            assert nvsync.compile(storing(1), arch).cubin

    def test_command(self):
        info = nvsync.info()
        text = CliRunner().invoke(main, ["info"])
        assert text.exit_code == 0
        assert all(word in text.stdout for word in (info.llvm, info.nvjitlink, *info.targets))
        report = json.loads(CliRunner().invoke(main, ["info", "--json"]).stdout)
        assert list(report) == ["version", *(field.name for field in fields(info))]

    @pytest.mark.parametrize(
        ("driver", "target", "words"),
        [
            ("12.8", nvsync.Target(90, "a"), "install driver 580"),
            ("13.0", nvsync.Target(70), "a cubin needs sm_75"),
            ("13.0", nvsync.Target(130), "upgrade nvidia-nvjitlink"),
            ("13.0", None, "upgrade nvsync"),
        ],
    )
    def test_a_mismatch_comes_with_its_cure(self, monkeypatch, driver, target, words):
        monkeypatch.setattr(environment, "_driver", lambda: driver)
        monkeypatch.setattr(environment, "_gpu_name", lambda: "Test GPU")
        monkeypatch.setattr(environment.device, "gpu_available", lambda: True)
        monkeypatch.setattr(environment.device, "local_target", lambda: target)
        result = CliRunner().invoke(main, ["info"])
        assert (result.exit_code, result.stdout.count("problem:")) == (1, 1)
        assert words in result.stdout
