"""Correct kernels from four compilers are verified, and compute what NumPy does."""

import pytest

import nvsync
from ir_tests.checker_proofs.subjects import SUBJECTS, available
from ir_tests.checker_proofs.verdicts import check


@pytest.fixture(params=SUBJECTS)
def subject(request):
    return available(request.param)


def test_verified(subject):
    report = check(subject, subject.program)
    if "wgmma.mma_async" in subject.program.ptx and "fence.proxy" not in subject.program.ptx:
        # Triton 3.6 feeds wgmma from cp.async without the fence that later versions emit.
        assert {finding.code for finding in report.findings} == {"missing-proxy-fence"}
        return
    assert (report.verdict, report.findings) == ("verified", ()), report
    assert report.every_schedule or subject.spins, report


def test_result(subject, run):
    program = subject.program
    arguments, shape = subject.arguments(program), subject.shape(program)
    binary = nvsync.compile(program.portable_ptx, "sm_90a")
    run(binary, *arguments, cooperative=subject.cooperative, **shape)
    assert subject.is_right(arguments)
