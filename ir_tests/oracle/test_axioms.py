"""The oracle against the litmus tests and the rules of the ISA's chapter 8."""

import pytest

from ir_tests.oracle.executions import Reading, executions
from ir_tests.oracle.faults import find_fault
from ir_tests.oracle.programs import (
    Atomic,
    Barrier,
    Comparison,
    Fence,
    If,
    Load,
    Program,
    Store,
    Thread,
    Trap,
    Until,
)

X, Y, FLAG = 0, 1, 4


def ctas(*bodies, cluster=1):
    return Program(tuple(Thread(cta, 0, tuple(body)) for cta, body in enumerate(bodies)), cluster)


def in_one_cta(*bodies, stride=32):
    return Program(tuple(Thread(0, stride * n, tuple(body)) for n, body in enumerate(bodies)))


def ld(register, cell, *qualifiers):
    return Load((register,), cell, *qualifiers)


def st(cell, value, *qualifiers):
    return Store(cell, (value,), *qualifiers)


def wait(cell, value, *qualifiers):
    return Until(Comparison("seen", "eq", value), (ld("seen", cell, *qualifiers),))


def outcomes(program, *registers):
    return {tuple(run.register(*name) for name in registers) for run in executions(program)}


def fault(program, reading=None):
    found = find_fault(program, reading)
    return found and found.kind


@pytest.mark.parametrize(("scopes", "finals"), [(("sys", "sys"), {2}), (("cta", "gpu"), {1, 2})])
def test_atomicity_8_10_3(scopes, finals):
    program = ctas(*([Atomic("r", X, "add", 1, "relaxed", scope)] for scope in scopes))
    assert set().union(*(run.final_values(X) for run in executions(program))) == finals
    assert fault(program) == (None if finals == {2} else "race")


def test_no_thin_air_8_10_4():
    copies = ctas([ld("r", X), st(Y, "r")], [ld("r", Y), st(X, "r")])
    assert outcomes(copies, (0, "r"), (1, "r")) == {(0, 0)}
    seen = Comparison("r", "eq", 1)
    guarded = ctas([ld("r", X), If(seen, (st(Y, 1),))], [ld("r", Y), If(seen, (st(X, 1),))])
    assert fault(guarded) is None


def test_load_buffering_is_allowed_without_dependencies():
    program = ctas(*([ld("r", a, "relaxed"), st(b, 1, "relaxed")] for a, b in ((X, Y), (Y, X))))
    assert (1, 1) in outcomes(program, (0, "r"), (1, "r"))


@pytest.mark.parametrize(("order", "goes_back"), [("relaxed", False), ("weak", True)])
def test_coherent_reads_8_10_5(order, goes_back):
    program = ctas([st(X, 1, "relaxed")], [ld("a", X, order), ld("b", X, order)])
    assert outcomes(program, (1, "a"), (1, "b")) - {(0, 0), (0, 1), (1, 1)} == (
        {(1, 0)} if goes_back else set()
    )


@pytest.mark.parametrize(("scope", "stale"), [("sys", False), ("cta", True)])
def test_message_passing_8_10_6(scope, stale):
    program = ctas(
        [st(X, 1), Fence("acq_rel"), st(FLAG, 1, "relaxed")],
        [ld("flag", FLAG, "relaxed"), Fence("acq_rel", scope), ld("data", X)],
    )
    assert ((1, 0) in outcomes(program, (1, "flag"), (1, "data"))) == stale


@pytest.mark.parametrize(
    ("fence", "both_stale"),
    [(Fence("sc"), False), (Fence("acq_rel"), True), (Fence("sc", "cta"), True)],
)
def test_store_buffering_8_10_6(fence, both_stale):
    program = ctas([st(X, 1), fence, ld("r", Y)], [st(Y, 1), fence, ld("r", X)])
    assert ((0, 0) in outcomes(program, (0, "r"), (1, "r"))) == both_stale


@pytest.mark.parametrize(("register", "stale"), [(None, True), ("old", False)])
def test_a_reduction_does_not_acquire_8_11_1(register, stale):
    program = ctas(
        [st(X, 42), st(FLAG, 1, "release", "gpu")],
        [Atomic(register, FLAG, "add", 1), Fence("acquire", "gpu"), ld("r", X)],
    )
    runs = executions(program)
    assert any(run.register(1, "r") == 0 and 2 in run.final_values(FLAG) for run in runs) == stale


RELEASES = [
    ([st(FLAG, 1, "release")], True),
    ([st(FLAG, 2, "release"), st(FLAG, 1, "relaxed")], True),
    ([Fence("release"), Atomic(None, FLAG, "add", 1)], True),
    ([st(Y, 2, "release"), st(FLAG, 1, "relaxed")], False),
    ([Fence("acquire"), st(FLAG, 1, "relaxed")], False),
    ([st(FLAG, 1, "relaxed"), Fence("sc")], False),
]
ACQUIRES = [
    ([wait(FLAG, 1, "acquire")], True),
    ([wait(FLAG, 1, "relaxed"), ld("r", FLAG, "acquire")], True),
    ([wait(FLAG, 1, "relaxed"), Fence("acquire")], True),
    ([wait(FLAG, 1, "relaxed"), ld("r", Y, "acquire")], False),
    ([wait(FLAG, 1, "relaxed"), Fence("release")], False),
    ([wait(FLAG, 1, "acquire", "cluster")], False),
]


def test_release_and_acquire_patterns_8_8():
    for release, releases in RELEASES:
        for acquire, acquires in ACQUIRES:
            program = ctas([st(X, 1), *release], [*acquire, ld("data", X)])
            assert fault(program) == (None if releases and acquires else "race"), program


@pytest.mark.parametrize(
    ("change", "expected"),
    [(Atomic(None, FLAG, "add", 1), None), (st(FLAG, 2, "relaxed"), "race")],
)
def test_only_atomics_carry_observation_on_8_9_2(change, expected):
    program = ctas(
        [st(X, 1), st(FLAG, 1, "release")],
        [wait(FLAG, 1, "relaxed"), change],
        [wait(FLAG, 2, "acquire"), ld("r", X)],
    )
    assert fault(program) == expected


@pytest.mark.parametrize(("cell", "expected"), [(X, None), (Y, "race")])
def test_observation_orders_its_own_cell_8_9_5(cell, expected):
    program = ctas([st(Y, 2), st(X, 1, "relaxed")], [wait(X, 1, "relaxed"), ld("r", cell)])
    assert fault(program) == expected


def test_a_vectors_elements_are_in_no_order_8_2_4():
    program = ctas([Store(X, (1, 2), "release")], [Load(("a", "b"), X, "acquire")])
    assert outcomes(program, (1, "a"), (1, "b")) == {(0, 0), (0, 2), (1, 0), (1, 2)}


def test_a_failed_poll_can_race():
    assert fault(ctas([st(X, 1), st(X, 2, "release")], [wait(X, 2, "acquire")])) == "race"


@pytest.mark.parametrize(
    ("level", "stride", "expected"), [("cta", 32, None), ("warp", 1, None), ("warp", 32, "race")]
)
def test_a_barrier_orders_its_members(level, stride, expected):
    bodies = [st(X, 1), Barrier(level)], [Barrier(level), ld("r", X)]
    assert fault(in_one_cta(*bodies, stride=stride)) == expected


@pytest.mark.parametrize(
    ("fences", "relaxed", "expected"),
    [([], False, None), ([], True, "race"), ([Fence("release", "cluster")], True, None)],
)
def test_a_cluster_barrier(fences, relaxed, expected):
    barrier = [Barrier("cluster", "arrive", relaxed), Barrier("cluster", "wait")]
    assert fault(ctas([st(X, 1), *fences, *barrier], [*barrier, ld("r", X)], cluster=2)) == expected


def test_waiting_for_ever():
    set_flag, waiter = st(FLAG, 1, "relaxed"), wait(FLAG, 1, "relaxed")
    assert fault(ctas([set_flag], [waiter])) is None
    assert fault(ctas([set_flag, st(FLAG, 2, "relaxed")], [waiter])) == "hang"
    assert fault(in_one_cta([Barrier("cta"), set_flag], [waiter, Barrier("cta")])) == "hang"
    assert fault(ctas([waiter, st(X, 1, "relaxed")], [wait(X, 1, "relaxed"), set_flag])) == "hang"


def test_a_trap_comes_with_its_witness():
    early = If(Comparison("r", "eq", 0), (Trap(),))
    found = find_fault(ctas([st(X, 1, "relaxed")], [ld("r", X, "relaxed"), early]))
    assert found.kind == "trap"
    assert "reads 0 from the start" in str(found)


def test_the_readings_differ_on_a_failed_cas():
    program = ctas([Atomic("r", X, "cas", 1, expected=7)], [ld("r", X)])
    assert (fault(program), fault(program, Reading(failed_cas_writes=True))) == (None, "race")
