"""Real programs from nvcc under `nvsync run`."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from ir_tests.hosts.cuda.building import line_of, printed
from ir_tests.support import run_cli

pytest.importorskip("cramjam")

STORE, LOAD, POOL = "void store(", "void load(", "// from the pool"


def checked(*command, gpus=1):
    """The exit code, the program's output, and the report."""
    done = run_cli("run", "--json", "--gpus", gpus, *command)
    assert done.stdout, done.stderr
    output = re.sub(r"(?m)^nvsync: after .*\n", "", done.stderr)
    return done.returncode, output, json.loads(done.stdout)


def lines(finding):
    places = (site["location"] for site in finding["sites"])
    return {place["line"] for place in places if place["file"].endswith("faulty.cu")}


def marked(*texts):
    return {number for text in texts for number in line_of("faulty", text)}


@pytest.mark.parametrize("program", ["correct", "libraries"])
def test_a_correct_program_verifies_and_prints_what_a_gpu_does(built, program):
    scenes = printed(program)
    code, output, report = checked(built(program), *scenes, gpus=2)
    assert report["findings"] == []
    assert (code, output) == (0, "".join(scenes.values()))


@pytest.mark.parametrize(
    ("scene", "expected", "marks"),
    [
        ("missing_barrier", "data-race", ["// reverse"]),
        ("two_streams", "data-race", [STORE, LOAD]),
        ("one_query", "data-race", [STORE, LOAD]),
        ("callback", "data-race", [STORE, LOAD]),
        ("graph_without_edge", "data-race", [STORE, LOAD]),
        ("early_copy", "data-race", [STORE, "// early copy"]),
        ("early_free", "data-race", [STORE, "// early free"]),
        ("early_free_far_in", "data-race", [STORE, "// far free"]),
        ("early_plain_free", "data-race", [STORE, "// plain free"]),
        ("early_use", "data-race", [STORE, POOL]),
        ("rare_early_use", "data-race", ["// only if it overtakes", POOL]),
        ("early_fill", "data-race", ["// early fill", POOL]),
        ("free_before_allocation", "data-race", ["// unordered free", POOL]),
        ("use_after_queued_free", "out-of-bounds", [STORE, "// queued free"]),
        ("use_after_graph", "out-of-bounds", [STORE, "// free in a graph"]),
        ("overlap_across_an_allocation", "data-race", ["// after the trigger", LOAD]),
        ("no_dependency_wait", "data-race", ["// after the trigger", LOAD]),
        ("narrow_scope", "narrow-scope", ["ready.store", "ready.load"]),
        ("host_reads_early", "data-race", [STORE, "// early load"]),
        ("host_refills_early", "data-race", ["// late copy", "// early store"]),
        ("never_sent", "deadlock", []),
        ("no_peer_access", "wrong-space", [STORE]),
        ("overrun", "out-of-bounds", [STORE]),
        ("use_after_free", "out-of-bounds", [STORE]),
        ("pageable_argument", "out-of-bounds", [STORE]),
        ("not_cooperative", "trap", []),
    ],
)
def test_a_fault_is_named_at_its_lines(built, scene, expected, marks):
    code, _, report = checked(built("faulty"), scene, gpus=2)
    assert code == 1
    assert any(
        each["code"] == expected and marked(*marks) <= lines(each) for each in report["findings"]
    ), report["findings"]


def test_a_failed_assertion_is_printed_and_poisons_the_device(built):
    code, output, report = checked(built("faulty"), "assertion")
    (line,) = marked("void expect(")
    said = (
        "void expect(int): block: [0,0,0], thread: [3,0,0] Assertion `value != threadIdx.x` failed."
    )
    assert f"faulty.cu:{line}: {said}\n" in output
    assert printed("faulty")["assertion"] in output
    assert (code, [each["code"] for each in report["findings"]]) == (1, ["trap"])
    assert "value != threadIdx.x" in report["findings"][0]["message"]


def test_what_a_gpu_refuses_gets_its_error_code_and_a_finding(built):
    code, output, report = checked(built("faulty"), "refused")
    assert (code, output) == (1, printed("faulty")["refused"])
    assert len(report["findings"]) == output.count("\n")
    at = {line: each for each in report["findings"] for line in lines(each)}
    assert "(2048, 1, 1)" in at[min(marked("// large block"))]["message"]
    assert "MaxDynamicSharedMemorySize" in at[min(marked("// no opt-in"))]["cure"]
    assert "256 bytes at cudaMalloc#1, which has 128" in at[min(marked("// long copy"))]["message"]


@pytest.mark.parametrize(
    ("scene", "name"),
    [
        ("texture", "cudaMallocArray"),
        ("driver_call", "cuMemAlloc"),
        ("remote_launch", "cudaLaunchAttributeMemSyncDomain"),
        ("remote_stream", "cudaLaunchAttributeMemSyncDomain"),
    ],
)
def test_a_call_that_is_not_modelled_is_undecided_and_named(built, scene, name):
    code, _, report = checked(built("faulty"), scene)
    (finding,) = report["findings"]
    assert (code, finding["message"]) == (3, f"{name} is not modelled")


def test_a_clean_run_has_the_programs_exit_code(built):
    code, _, report = checked(built("faulty"), "own_status")
    assert (code, report["verdict"]) == (42, "verified")


def test_a_crash_loses_no_launch(built):
    code, _, report = checked(built("faulty"), "crash")
    assert (code, report["program_exit_code"]) == (1, 128 + signal.SIGSEGV)
    assert lines(report["findings"][0]) == marked("// reverse")


def test_a_guard_lets_a_real_crash_through(built):
    code, _, report = checked(built("faulty"), "crash_beside_a_guard")
    assert (code, report["launches"], report["findings"]) == (128 + signal.SIGSEGV, 1, [])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_gives_the_report_so_far_and_leaves_nothing(built, tmp_path, number):
    command = [sys.executable, "-m", "nvsync_cli", "run", built("faulty"), "hang"]
    environment = {**os.environ, "TMPDIR": str(tmp_path)}
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        text=True,
        env=environment,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # off in a background job
    ) as run:
        program = int(run.stdout.readline())
        run.send_signal(number)
        report = run.communicate(timeout=60)[0]
    assert run.returncode == 1 and "data-race" in report
    assert not Path(f"/proc/{program}").exists() and not [*tmp_path.iterdir()]


def test_a_script_has_each_of_its_programs_checked(built, tmp_path, monkeypatch):
    awkward = tmp_path / f"a folder with a {'very ' * 20}long name"
    awkward.mkdir()
    monkeypatch.setenv("TMPDIR", str(awkward))
    script = '"$0" memory && "$1" missing_barrier && "$1" missing_barrier'
    code, output, report = checked("sh", "-c", script, built("correct"), built("faulty"))
    assert (code, output) == (1, printed("correct")["memory"])
    assert (report["launches"], len(report["findings"])) == (3, 1)
