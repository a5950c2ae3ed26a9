"""The checker and the reference agree on random kernels.

For a long run, set NVSYNC_RANDOM_KERNELS to their number. Each takes about half a second.
"""

import os

import pytest

from ir_tests.checker_proofs.random_kernels import random_kernel
from ir_tests.checker_proofs.verdicts import assert_agreement


@pytest.mark.parametrize("seed", range(int(os.environ.get("NVSYNC_RANDOM_KERNELS", "20"))))
def test_agreement(seed):
    subject = random_kernel(seed)
    # The reference sees a wait that passes a phase early only if some access depends on it.
    assert_agreement(subject, subject.program, subject.name, excused=["barrier-overrun"])
