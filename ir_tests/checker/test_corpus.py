"""The known cases get their stated outcomes, and real compilers' kernels are proved."""

import re

import pytest

import nvsync
from ir_tests.support import shared_files

FINDINGS = {
    "check-error": lambda report: report.errors[0].kind == "misuse",
    "race": lambda report: {finding.kind for finding in report.errors} == {"race"},
    "deadlock": lambda report: {finding.kind for finding in report.errors} == {"deadlock"},
    "race or deadlock": lambda report: report.errors[0].kind in ("race", "deadlock"),
    "warning": lambda report: report.ok and [f.kind for f in report.findings] == ["misuse"],
    "repaired": lambda report: report.ok and [f.kind for f in report.findings] == ["repair"],
    "ok": lambda report: report.ok and not report.findings,
    "wrong value": lambda report: report.ok and not report.findings,
}
# The tests have libdevice, so this one compiles.
OUTCOMES = {"libdevice_not_linked.ll": "ok"}
LAUNCHES = {
    "reduce": {"grid": 3, "block": 256, "args": {2: 700}},
    "transpose": {"grid": (3, 2), "block": (16, 16), "args": {2: 20, 3: 37}},
    "named_asm": {"block": 64, "args": {2: 5}},
    "row_sum": {"grid": 2, "block": 128, "shared": 16},
}


@pytest.mark.parametrize("path", shared_files("cases/*.ll"))
def test_case(path):
    table = path.with_name("README.md").read_text(encoding="utf-8")
    arch, outcome = re.search(
        rf"`{re.escape(path.name)}` \| (\w+) \| \*\*(.+?)\*\*", table
    ).groups()
    outcome = OUTCOMES.get(path.name, outcome)
    grid = re.search(r"Launch: .*?grid (\d+)", path.read_text(encoding="utf-8"))
    launch = {"arch": arch, "grid": grid and int(grid[1]), "resident": 8}
    if outcome == "compile-error":
        with pytest.raises((nvsync.CompileError, nvsync.InputError)):
            nvsync.check(path, **launch)
    else:
        report = nvsync.check(path, **launch)
        assert FINDINGS[outcome](report), report
        assert all(finding.location.file == str(path) for finding in report.findings)


@pytest.mark.parametrize("path", shared_files("corpus/compilers/*.ll", "corpus/compilers/*.bc"))
def test_compiler_output_is_proved_for_every_schedule(path):
    producer, kernel, *_ = path.stem.split("-")
    launch = LAUNCHES.get(kernel) if not producer.startswith("rust") else None
    report = nvsync.check(path, **launch or {"grid": 2, "block": 128})
    assert report.every_schedule, report
    assert all(finding.kind == "repair" for finding in report.findings), report
