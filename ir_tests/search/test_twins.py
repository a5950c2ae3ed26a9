"""Given only the block, a search finds each fault, and none in its twin."""

import pytest

import nvsync
from ir_tests.search.twins import NAMES, twin

NEED_EQUAL_INDICES = {"padding_token"}


@pytest.mark.parametrize("name", NAMES)
def test_the_fault_is_found_and_its_launch_repeats_it(name):
    source, block = twin(name, faulty=True)
    report = nvsync.check(source, block=block, search=True)
    assert report.verdict == ("verified" if name in NEED_EQUAL_INDICES else "failed"), report
    (repeat,) = report.search.repeats
    again = nvsync.check(source, block=block, **repeat.options)
    assert again.errors[0].location == report.findings[0].location
    correct, _ = twin(name, faulty=False)
    assert nvsync.check(correct, block=block, **repeat.options).ok


@pytest.mark.parametrize("name", NAMES)
def test_the_twin_passes(name):
    source, block = twin(name, faulty=False)
    report = nvsync.check(source, block=block, search=True, budget=6)
    assert report.ok, report
