"""Real compilers' IR and the builders' own is neither refused nor repaired without cause."""

import re

import pytest

import nvsync
from ir_tests.ops.cases import FAMILIES, module_of
from ir_tests.passes.tools import bare_ptx, build, count, generate, opcodes, refusal
from ir_tests.support import SHARED, needs_shared, shared_files

REFUSED = {
    "asm_wait_duplicate_label": ["label 'AGAIN'"],
    "cluster_barrier_on_sm80": ["barrier.cluster", "needs sm_90, target is sm_80"],
    "kernel_name_non_ascii": ["scale<\u03b1>", "ASCII letters"],
    "kernel_name_with_dot": ["kernel.1", "ASCII letters"],
    "libdevice_not_linked": ["__nv_expf", "libdevice"],
    "renamed_barrier_no_id": ["barrier.cta.sync.aligned.all", "an i32 barrier id"],
    "setmaxnreg_needs_sm90a": ["setmaxnreg", "needs sm_90a"],
    "shuffle_double": ["llvm.nvvm.shfl.sync.bfly.f64"],
    "unknown_intrinsic": ["has no intrinsic", "nearest"],
}
REPAIRED = ["asm_barrier_not_convergent", "asm_poll_no_clobber", "noalias_across_barrier"]


def target_of(case):
    return re.search(r"; Launch: (sm_\w+)", case.read_text())[1]


@pytest.mark.parametrize("case", shared_files("cases/*.ll"))
def test_each_case_gets_its_outcome(case):
    if case.stem in REFUSED:
        error = refusal(case, target_of(case), libdevice=False)
        assert [word for word in REFUSED[case.stem] if word not in str(error)] == []
        assert error.location.file == str(case)
        assert error.location.line
        assert error.location.function
    else:
        binary = build(case, target_of(case))
        assert binary.cubin
        assert len(binary.warnings) == (case.stem in REPAIRED)


@needs_shared
@pytest.mark.parametrize("name", REPAIRED)
def test_a_repaired_case_becomes_its_correct_twin(name):
    faulty, twin = (SHARED / "cases" / f"{name}{suffix}.ll" for suffix in ("", "_ok"))
    expected = opcodes(bare_ptx(twin.read_text(), version=78))
    assert opcodes(bare_ptx(faulty.read_text(), version=78)) != expected
    assert opcodes(generate(faulty).ptx) == expected


@needs_shared
def test_the_ordered_atomicrmw_case():
    assert count(generate(SHARED / "cases/atomicrmw_ordering.ll").ptx, "atom.acq_rel.gpu", "kernel")


@pytest.mark.parametrize("path", shared_files("corpus/*/*.ll", "corpus/*/*.bc"))
def test_the_corpus_compiles_without_a_warning_and_with_lines(path):
    plain, with_lines = generate(path), generate(path, lines=True)
    assert plain.warnings == with_lines.warnings == ()
    assert ".loc" in with_lines.ptx
    assert opcodes(with_lines.ptx) == opcodes(plain.ptx)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("dialect", ["llvm22", "libnvvm"])
@pytest.mark.parametrize("arch", ["sm_60", "sm_90a", "sm_100a"])
def test_the_builders_need_no_repair(arch, dialect, family):
    cases = [case for case in FAMILIES[family] if builds(case, arch, dialect)]
    binary = generate(module_of(cases, arch, dialect), arch)
    assert binary.warnings == ()
    assert len(binary.kernels) == len(cases)


def builds(case, arch, dialect):
    try:
        return module_of([case], arch, dialect)
    except nvsync.BuilderError:
        return None
