"""A seeded sample of the mutation study. bench/check_study.py runs all of it."""

import random

import pytest

from ir_tests.checker_proofs import sentry
from ir_tests.checker_proofs.mutants import KINDS, mutants
from ir_tests.checker_proofs.reference import judge
from ir_tests.checker_proofs.subjects import SUBJECTS, available
from ir_tests.checker_proofs.verdicts import assert_agreement, check

EACH_KIND = 6


@pytest.fixture(scope="module")
def all_mutants():
    found = []
    for name, subject in SUBJECTS.items():
        if subject.compiler in ("NVRTC", "nvsync"):
            opinion = judge(available(name), subject.program, schedules=1)
            assert opinion.harms == {}, name
            found += mutants(subject, opinion.executed)
    return found


@pytest.fixture(params=KINDS)
def sample(request, all_mutants):
    of_kind = [mutant for mutant in all_mutants if mutant.kind == request.param]
    assert len(of_kind) >= 15
    return random.Random(request.param).sample(of_kind, EACH_KIND)


def test_a_mutant_is_caught_unless_it_is_harmless(sample):
    for mutant in sample:
        assert_agreement(mutant.subject, mutant.program, mutant.name)


def test_we_object_wherever_sentryward_does(all_mutants):
    pytest.importorskip("sentryward")
    names = ("named_pairs", "pipeline_sum", "split_loads")
    objections = [
        mutant
        for mutant in all_mutants
        if mutant.subject.name in names
        and sentry.sentryward(mutant.subject, mutant.program) in sentry.FINDINGS
    ]
    assert len(objections) >= 20
    assert [m.name for m in objections if check(m.subject, m.program).verdict != "failed"] == []
