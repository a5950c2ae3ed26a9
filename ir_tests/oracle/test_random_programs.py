"""A seeded slice of `python -m bench.oracle`."""

import pytest

from ir_tests.assembler import ptxas_errors
from ir_tests.oracle.comparison import compare
from ir_tests.oracle.generator import generate
from ir_tests.oracle.printer import to_ptx
from ir_tests.oracle.programs import Store


@pytest.fixture(scope="module")
def cases():
    return [generate(0, index) for index in range(300)]


def test_the_programs_are_balanced_and_near_the_boundary(cases):
    faults = [case.fault.kind for case in cases if case.fault]
    assert len(cases) / 4 <= len(faults) <= 3 * len(cases) / 4
    assert set(faults) == {"race", "trap", "hang"}
    assert sum(case.on_boundary for case in cases) > len(cases) / 2
    assert generate(0, 17).program == cases[17].program != generate(1, 17).program


def test_the_programs_assemble(cases):
    kernels = [to_ptx(case.program).partition(".visible") for case in cases[:60]]
    entries = [".visible" + k[2].replace("tiny", f"tiny{n}") for n, k in enumerate(kernels)]
    assert not ptxas_errors(kernels[0][0] + "".join(entries))


def test_the_checker_agrees_with_the_oracle(cases):
    outcomes = [compare(case) for case in cases]
    wrong = [outcome for outcome in outcomes if outcome.result.startswith("false")]
    assert not [outcome.case.index for outcome in wrong], str(wrong[0])
    undecided = [outcome.case.index for outcome in outcomes if outcome.result == "undecided"]
    assert len(undecided) <= len(cases) / 100


def test_no_fault_is_one_that_a_warning_may_excuse(cases):
    """Of the patterns that only get a warning, these programs could hold one: equal stores."""
    for case in cases:
        stored = [
            (cell, value)
            for statement in case.program.statements()
            if isinstance(statement, Store)
            for cell, value in enumerate(statement.values, statement.cell)
        ]
        assert len(stored) == len(set(stored)), case.index
