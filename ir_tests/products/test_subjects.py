"""Triton's and Gluon's products and attention are verified and right, and their mutants caught."""

import random

import pytest

from ir_tests.products import mutants
from ir_tests.products.subjects import SUBJECTS

pytest.importorskip("triton", minversion="3.9")


@pytest.mark.parametrize("name", [name for name in SUBJECTS if not name.startswith("gemm")])
def test_verified_and_equal_to_numpy(name):
    subject = SUBJECTS[name]
    report = subject.check()
    assert report.verdict == "verified" and report.every_schedule, report
    assert subject.error() <= subject.tolerance


@pytest.mark.parametrize("name", ["gluon_sm90", "gluon_sm100", "attention_sm90", "tma_sm100"])
def test_a_mutant_is_caught_unless_it_is_known_to_be_harmless(name):
    """A seeded sample. `python -m bench.products mutants` runs all."""
    for mutant in random.Random(name).sample(mutants.mutants(name), 4):
        is_caught = mutants.outcome(mutant) in ("error", "warning")
        assert is_caught != bool(mutants.reason(mutant)), mutant.name
