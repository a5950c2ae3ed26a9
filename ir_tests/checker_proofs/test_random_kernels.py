"""The checker and the reference agree on random kernels.

For a long run, set NVSYNC_RANDOM_KERNELS to their number. Each takes about a second.
"""

import os

import pytest

from ir_tests.checker_proofs.random_kernels import random_kernel
from ir_tests.checker_proofs.reference import judge
from ir_tests.checker_proofs.verdicts import check


@pytest.mark.parametrize("seed", range(int(os.environ.get("NVSYNC_RANDOM_KERNELS", "20"))))
def test_agreement(seed):
    subject = random_kernel(seed)
    report = check(subject, subject.program)
    harms = judge(subject, subject.program, schedules=2).harms
    harms = harms or judge(subject, subject.program, schedules=6 if report.ok else 100).harms
    assert report.verdict == ("failed" if harms else "verified"), (harms, str(report))
