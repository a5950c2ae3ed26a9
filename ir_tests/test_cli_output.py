"""What every command keeps from the terminal, and from its own inputs."""

import pytest

import nvsync
from ir_tests.support import run_cli

ESCAPE = "\x1bc"  # resets the terminal
KERNEL = "define ptx_kernel void @k() {\n  ret void\n}\n"
SYMBOL = '@"f\\1Bc"'
LEGACY = "declare void @llvm.nvvm.barrier0()\n"
FILES = {
    "comment.ll": f"define void @f() {{\n  nonsense ; {ESCAPE}\n}}\n",
    "symbol.ll": f"declare void {SYMBOL}()\n" + KERNEL.replace("ret", f"call void {SYMBOL}() ret"),
    f"{ESCAPE}.ll": KERNEL + LEGACY,
}


@pytest.mark.parametrize(
    "words",
    [
        "compile comment.ll --arch sm_90",
        "compile symbol.ll --arch sm_90",
        f"compile {ESCAPE}.ll --arch sm_90 -v --out-dir out",
        f"compile {ESCAPE}.ll -o {ESCAPE}.ll",
        f"upgrade --check {ESCAPE}.ll",
        f"place {ESCAPE}.ll -o placed.ll",
        f"check {ESCAPE}.ptx",
        f"run {ESCAPE}",
    ],
)
def test_a_control_character_is_spelled_out(tmp_path, words):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    assert "\\x1bc" in run_cli(*words.split(), cwd=tmp_path).stderr


def test_an_error_spells_it_out_too():
    with pytest.raises(nvsync.InputError) as raised:
        nvsync.check(FILES["comment.ll"])
    assert "\\x1bc" in str(raised.value) and ESCAPE not in str(raised.value)


def test_a_result_does_not_replace_the_file_behind_stdin(tmp_path):
    (path := tmp_path / "k.ll").write_text(KERNEL)
    with path.open() as stdin:
        done = run_cli("compile", "-", "--arch", "sm_90", "-o", path, stdin=stdin)
    assert (done.returncode, path.read_text()) == (2, KERNEL)
