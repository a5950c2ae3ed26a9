"""What `nvsync ops` and the reference say is what the builders do, and the cases cover it all."""

import inspect
import json
import sys
from collections import defaultdict

import pytest

import nvsync
from ir_tests.ops.cases import all_cases
from ir_tests.support import run_cli
from nvsync.api.operations import builders
from nvsync.ops.builder import literal_options
from nvsync.target import TARGETS

BUILDERS = dict(builders())


@pytest.fixture(scope="module")
def calls():
    """By builder: the target and the arguments of each call that a case made with success."""
    names = {function.__wrapped__.__code__: name for name, function in BUILDERS.items()}
    found = defaultdict(list)
    for arch in TARGETS:
        for case in all_cases():
            made = []

            def trace(frame, event, _, made=made):
                if event == "call" and frame.f_code in names:
                    made.append((names[frame.f_code], dict(frame.f_locals)))

            previous = sys.gettrace()
            sys.settrace(trace)
            try:
                accepted = case.builds_for(arch)
            finally:
                sys.settrace(previous)
            for name, arguments in made if accepted else ():
                found[name].append((arch, arguments))
    return found


@pytest.mark.parametrize("operation", nvsync.operations(), ids=lambda o: o.name.replace(".", "/"))
class TestOperation:
    def test_stated_targets_are_those_where_a_case_builds(self, operation, calls):
        assert {arch for arch, _ in calls[operation.name]} == operation.targets

    def test_every_option_has_a_case(self, operation, calls):
        function = BUILDERS[operation.name]
        assert inspect.getdoc(function)
        for _, option, valid in literal_options(function):
            used = {arguments[option] for _, arguments in calls[operation.name]}
            assert used == set(valid), option


def test_the_command_lists_what_a_target_has():
    rows = {line.split()[0]: line for line in run_cli("ops", "--arch", "sm_75").stdout.splitlines()}
    assert "sm_50" in rows["barrier.sync"]
    assert "emulated" in rows["warp.redux"]
    assert "mbarrier.init" not in rows


def test_the_command_prints_json():
    rows = {row["name"]: row for row in json.loads(run_cli("ops", "--json").stdout)}
    assert rows["wgmma.fence"]["targets"] == ["sm_90a"]


def test_the_command_refuses_an_unknown_target():
    done = run_cli("ops", "--arch", "sm_91")
    assert (done.returncode, done.stdout) == (2, "")
    assert "sm_90a" in done.stderr
