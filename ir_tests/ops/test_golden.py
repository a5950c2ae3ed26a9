import pytest

from ir_tests.ops.cases import all_cases
from ir_tests.support import ROOT

CASES = all_cases()


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_case_assembles_and_matches_its_golden_file(case, golden_ptx, recwarn):
    golden_ptx(case.module(case.arch), case.arch, name=case.name)
    assert [str(warning.message) for warning in recwarn] == []


def test_every_golden_file_has_a_case():
    golden = ROOT / "ir_tests" / "golden"
    stored = {path.relative_to(golden).with_suffix("").as_posix() for path in golden.rglob("*.ptx")}
    assert stored == {case.name for case in CASES}
