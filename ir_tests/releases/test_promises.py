"""Every name, argument, flag, finding code and JSON key of each release is still there."""

from pathlib import Path

import pytest

from ir_tests.releases.surface import surface

# Eight random schedules gave wrong verdicts. By default there are now as many as the races need.
# No `shared` is still no bytes, but a search must tell that from a 0 that was given.
CORRECTED = ["check has lost schedules=8", "check has lost shared=0"]


def broken(released, current):
    for name, *facts in map(str.split, released.splitlines()):
        if name not in current:
            yield f"{name} is gone"
            continue
        for fact in sorted({*facts} ^ current[name]):
            if fact[0] == "!" and fact not in facts:
                yield f"{name} now needs {fact[1:]}"
            elif fact[0] != "!" and fact in facts:
                yield f"{name} has lost {fact}"


@pytest.mark.parametrize(
    "release", sorted(Path(__file__).parent.glob("*.txt")), ids=lambda p: p.stem
)
def test_all_that_a_release_offered_is_still_there(release):
    pytest.importorskip("numba.cuda")
    assert [*broken(release.read_text("utf-8"), surface())] == CORRECTED


def test_a_loss_and_a_new_demand_are_breaks_but_an_addition_is_not():
    current = {"f": {"0:a", "a=1", "b", "!b", "c", "c=0"}}
    found = broken("f 0:a !a 1:b b=2\ng", current)
    assert [*found] == ["f now needs b", "f has lost 1:b", "f has lost b=2", "g is gone"]
