"""Real compilers' output and the known faults, from the corpus."""

import re

import pytest
from click.testing import CliRunner

import nvsync
from ir_tests.support import shared_files
from ir_tests.toolchain.modules import code_of, compile_quietly
from nvsync_cli.main import main

# What the message of each case that must not compile has to hold.
MESSAGES = {
    "renamed_barrier_no_id": r"barrier\.cta\.sync\.aligned\.all takes an i32 barrier id",
    "unknown_intrinsic": r"barrier\.cta\.sync\.aligned\n.*nearest.*aligned\.(all|count)",
    "asm_wait_duplicate_label": r"label 'AGAIN'",
    "cluster_barrier_on_sm80": r"needs sm_90, target is sm_80",
    "setmaxnreg_needs_sm90a": r"setmaxnreg.*needs sm_90a",
    "shuffle_double": r"no intrinsic llvm\.nvvm\.shfl\.sync\.bfly\.f64",
    "kernel_name_with_dot": r"'kernel\.1'.*letters, digits, _ and \$",
    "kernel_name_non_ascii": r"'scale<.>'.*letters, digits, _ and \$",
    "libdevice_not_linked": r"__nv_expf.*\n.*nvidia-nvvm",
}
# What the PTX of these cases has to hold, and how often.
INSTRUCTIONS = {
    "asm_barrier_not_convergent": (r"bar\.sync", 1),
    "asm_barrier_not_convergent_ok": (r"bar\.sync", 1),
    "asm_poll_no_clobber": (r"(\$L__\w+):[^$]*ld\.acquire[^$]*bra\s+\1;", 1),
    "atomicrmw_ordering": (r"atom\.acq_rel\.gpu", 1),
    "noalias_across_barrier": (r"bar\.sync[^$]*bar\.sync[^$]*ld\.global\.b32", 1),
}


@pytest.mark.parametrize("path", shared_files("corpus/**/*.ll", "corpus/**/*.bc"))
def test_upgrades_and_compiles(path, tmp_path):
    upgraded, cubin = tmp_path / "upgraded.ll", tmp_path / "out.cubin"
    for arguments in (
        ["upgrade", path, "-o", upgraded],
        ["compile", upgraded, "--arch", "sm_90", "-o", cubin],
    ):
        result = CliRunner().invoke(main, list(map(str, arguments)))
        assert result.exit_code == 0, result.output
    direct = compile_quietly(path, "sm_90")
    assert not re.search(r"\.extern \.func|\.target.*debug", direct.ptx)
    assert code_of(cubin.read_bytes()) == code_of(direct.cubin)
    assert set(direct.kernels) <= set(code_of(direct.cubin))


@pytest.mark.parametrize("path", shared_files("cases/*.ll"))
def test_case(path):
    row = rf"`{path.name}` \| (\w+) \| \*\*(.*?)\*\*"
    arch, outcome = re.search(row, (path.parent / "README.md").read_text()).groups()
    if outcome == "compile-error":
        with pytest.raises(nvsync.CompileError, match=MESSAGES[path.stem]) as caught:
            nvsync.compile(path, arch, libdevice=False)
        place = caught.value.location
        assert (place.file, bool(place.line), bool(place.function)) == (str(path), True, True)
        return
    binary = compile_quietly(path, arch)
    assert binary.cubin.startswith(b"\x7fELF")
    assert bool(binary.warnings) == (outcome == "repaired")
    if path.stem in INSTRUCTIONS:
        pattern, count = INSTRUCTIONS[path.stem]
        assert len(re.findall(pattern, binary.ptx)) == count


@pytest.mark.parametrize("path", shared_files("corpus/compilers/clang18-*-O2g.ll"))
def test_a_hosts_line_tables_leave_the_machine_code(path):
    located = compile_quietly(path, "sm_90")
    plain = compile_quietly(path.with_name(path.name.replace("O2g", "O2")), "sm_90")
    assert (".loc\t" in located.ptx, ".loc\t" in plain.ptx) == (True, False)
    assert code_of(located.cubin) == code_of(plain.cubin) != {}
