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
    # Two refill a stage as CUTLASS does, and Triton 3.6 feeds wgmma from cp.async with no fence.
    tolerated = (
        {"refill-without-fence"} if subject.name in ("bulk_pipeline", "split_loads") else set()
    )
    if "wgmma.mma_async" in subject.program.ptx and "fence.proxy" not in subject.program.ptx:
        tolerated = {"copy-without-fence"}
    assert (report.verdict, {f.code for f in report.findings}) == ("verified", tolerated), report
    assert report.every_schedule or subject.spins, report


def test_result(subject, run):
    program = subject.program
    arguments, shape = subject.arguments(program), subject.shape(program)
    binary = nvsync.compile(program.portable_ptx, "sm_90a")
    run(binary, *arguments, cooperative=subject.cooperative, **shape)
    assert subject.is_right(arguments)
