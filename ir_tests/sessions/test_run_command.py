"""`nvsync run`: its exit codes, its report, baselines, and programs that end badly."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from ir_tests.sessions.running import PROGRAMS, checked, codes
from ir_tests.support import run_cli

PROGRAM = PROGRAMS / "with_nvsync.py"


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def test_one_report_follows_the_output_with_each_finding_once():
    done = run_cli("run", "python", PROGRAM, "correct", "faulty", "exit_7")
    assert (done.returncode, done.stderr) == (1, "")
    assert done.stdout.startswith("swapped") and done.stdout.count("[data-race]") == 1
    line = next(
        n for n, text in enumerate(PROGRAM.read_text().splitlines(), 1) if "# the launch" in text
    )
    assert f"{PROGRAM}:{line}: launch 4 (swap)" in done.stdout
    assert done.stdout.endswith(
        "failed, 1 error. Ran 6 launches. The program exited with code 7.\n"
    )


@pytest.mark.parametrize(("call", "code"), [("exit_7", 7), ("crash", 128 + signal.SIGSEGV)])
def test_with_no_finding_the_exit_code_is_the_programs(call, code):
    done, report = checked(PROGRAM, "correct", call)
    assert (done.returncode, report["verdict"], report["launches"]) == (code, "verified", 3)


def test_arguments_and_input_reach_the_program():
    script = "import sys; print(sys.argv[1:], input())"
    done = run_cli("run", "python", "-c", script, "--json", "--help", input="typed\n")
    assert done.returncode == 0
    assert done.stdout.splitlines() == [
        "['--json', '--help'] typed",
        "python: nothing to check. No kernel was launched.",
    ]


def test_the_programs_own_sitecustomize_still_loads(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("WHOSE = 'theirs'")
    path = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
    script = "import sitecustomize; print(sitecustomize.WHOSE)"
    assert run_cli(
        "run", "python", "-c", script, env=os.environ | {"PYTHONPATH": path}
    ).stdout.startswith("theirs")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["missing.py"], "no such program"),
        ([PROGRAMS], "no such program"),
        ([Path(__file__).parents[2] / "examples/legacy.ll"], "not executable"),
        (["python", "-I", "-c", "pass"], "did not load nvsync"),
        (["--gpus", "0", PROGRAM], "gpus must be"),
        (["--arch", "sm_91", PROGRAM], "unknown target"),
        (["--ignore", "date-race", PROGRAM], "data-race"),
        (["--baseline", "missing.json", PROGRAM], "cannot read"),
        (["--write-baseline", PROGRAM, PROGRAM], "no baseline, so it stays"),
    ],
)
def test_what_cannot_be_started(words, message):
    done = run_cli("run", *words)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr and "Traceback" not in done.stderr


def test_children_of_a_shell_script_are_checked(tmp_path):
    script = tmp_path / "tests.sh"
    script.write_text(f"#!/bin/sh\n'{sys.executable}' '{PROGRAM}' correct in_children\n")
    script.chmod(0o755)
    done, report = checked(script)
    assert (done.returncode, codes(report), report["launches"]) == (1, ["data-race"], 9)


def test_a_crash_keeps_the_report_and_leaves_no_process(tmp_path):
    done, report = checked(
        PROGRAM, "faulty", "daemon", "crash", env=os.environ | {"TMPDIR": str(tmp_path)}
    )
    assert (done.returncode, codes(report)) == (1, ["data-race"])
    assert not is_alive(int(done.stderr.split()[1])) and not [*tmp_path.iterdir()]


@pytest.mark.parametrize(
    ("calls", "number", "code", "text"),
    [
        ("faulty sleep", signal.SIGINT, 1, "[data-race]"),
        ("faulty deaf sleep", signal.SIGINT, 1, "[data-race]"),
        ("correct sleep", signal.SIGTERM, 128 + signal.SIGTERM, "verified"),
        ("count_for_ever", signal.SIGINT, 3, "[interrupted]"),
        ("sleep", signal.SIGKILL, -signal.SIGKILL, ""),
    ],
)
def test_a_signal_gets_the_report_so_far(calls, number, code, text, tmp_path):
    with subprocess.Popen(
        [sys.executable, "-m", "nvsync_cli", "run", PROGRAM, *calls.split()],
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | {"TMPDIR": str(tmp_path)},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as command:
        ready = next(line for line in command.stdout if line.startswith(("sleeping", "counting")))
        time.sleep(0.5)
        command.send_signal(number)
        output = command.stdout.read()
    assert command.returncode == code and text in output
    time.sleep(0.2 * (number == signal.SIGKILL))
    assert not is_alive(int(ready.split()[1]))


@pytest.mark.parametrize(
    ("call", "option", "code"),
    [
        ("count_for_ever", "--max-steps=1000", "step-limit"),
        ("count_for_ever", "--timeout=2", "time-limit"),
        ("sleep", "--timeout=1", "time-limit"),
    ],
)
def test_a_limit_is_undecided(call, option, code):
    done, report = checked(PROGRAM, call, options=[option])
    assert done.returncode == 3 and code in codes(report)


def test_ignore_and_page(tmp_path):
    page = tmp_path / "report.html"
    assert checked(PROGRAM, "faulty", options=["--html", page])[0].returncode == 1
    done, report = checked(PROGRAM, "faulty", options=["--ignore=data-race"])
    assert (done.returncode, report["ignored_count"]) == (0, 1)
    assert "# the store" in page.read_text()


def test_a_baseline_survives_moved_lines_and_folders_but_hides_nothing_new(tmp_path):
    baseline, moved = tmp_path / "known.json", Path(shutil.copy(PROGRAM, tmp_path))
    assert checked(PROGRAM, "faulty", options=["--write-baseline", baseline])[0].returncode == 0
    assert json.loads(baseline.read_text())["version"] == 1
    baseline.write_bytes(b"\xef\xbb\xbf" + baseline.read_bytes().replace(b"\n", b"\r\n"))
    text = PROGRAM.read_text()
    moved.write_text("\n\n\n" + text)
    done, report = checked(moved, "faulty", options=["--baseline", baseline])
    assert (done.returncode, codes(report), report["ignored_count"]) == (0, [], 1)
    copy = text[text.index("def swap_kernel") : text.index("def correct")]
    moved.write_text(f"{text}\n{copy}\nfaulty()\n")
    done, report = checked(moved, "faulty", options=["--baseline", baseline])
    assert (done.returncode, codes(report), report["ignored_count"]) == (1, ["data-race"], 1)


@pytest.mark.parametrize(
    ("call", "quoted"), [("race_at_the_stated_line", "second"), ("race_in_text", None)]
)
def test_a_baseline_tells_apart_the_lines_of_a_file_with_any_suffix(call, quoted, tmp_path):
    (file := tmp_path / "saxpy.kernel").write_text("first\nsecond\n")

    def at(line, option):
        environment = os.environ | {"FILE": str(file), "LINE": str(line)}
        return checked(PROGRAM, call, options=[option, tmp_path / "b.json"], env=environment)[1]

    assert at(1, "--write-baseline")["ignored_count"] == 1
    (finding,) = at(2, "--baseline")["findings"]
    assert finding["sites"][0]["source"] == quoted


def test_a_program_that_fails_leaves_the_baseline(tmp_path):
    options = ["--write-baseline", known := tmp_path / "known.json"]
    checked(PROGRAM, "faulty", "exit_7", options=options)
    done, _ = checked(PROGRAM, "exit_7", options=options)
    assert "data-race" in known.read_text()
    assert done.returncode == 7 and "stays as it was" in done.stderr


def test_a_baseline_holds_nothing_undecided(tmp_path):
    options = ["--max-steps=100", "--write-baseline", tmp_path / "known.json"]
    assert checked(PROGRAM, "count_for_ever", options=options)[0].returncode == 3
    assert json.loads((tmp_path / "known.json").read_text())["findings"] == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{\n<<<<<<<", "known.json:2:1"),
        ('{"version": 2}', "version 2"),
        ('{"version": 1, "findings": [{"code": "trap"}]}', "no baseline"),
        ("[]", "no baseline"),
    ],
)
def test_a_bad_baseline_is_refused(text, message, tmp_path):
    (tmp_path / "known.json").write_text(text)
    done = run_cli("run", "--baseline", tmp_path / "known.json", PROGRAM)
    assert done.returncode == 2 and message in done.stderr


def test_the_page_does_not_replace_the_baseline(tmp_path):
    known, text = tmp_path / "known.json", '{"version": 1, "findings": []}'
    known.write_text(text)
    done = run_cli("run", "--baseline", known, "--html", known, PROGRAM)
    assert (done.returncode, known.read_text()) == (2, text)


def test_pytest_fails_a_test_whose_forked_child_launched(tmp_path):
    shutil.copy(PROGRAM, tmp_path)
    (tmp_path / "test_forks.py").write_text(
        "import multiprocessing, with_nvsync\n"
        "def in_child(work):\n"
        "    child = multiprocessing.get_context('fork').Process(target=work)\n"
        "    child.start(), child.join()\n"
        "def test_launches(): in_child(with_nvsync.faulty)\n"
        "def test_idles(): in_child(print)\n"
    )
    words = [sys.executable, "-m", "pytest", "-q", "-p", "nvsync.hosts.pytest_run", "--nvsync"]
    output = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, timeout=120).stdout
    assert "1 failed, 1 passed" in output and "a forked process" in output


def test_pytest_does_not_write_a_baseline_over_a_test(tmp_path):
    (path := tmp_path / "test_own.py").write_text(text := "def test_own(): pass\n")
    words = [sys.executable, "-m", "pytest", "--nvsync", "--nvsync-write-baseline", path.name]
    words += ["-p", "nvsync.hosts.pytest_run"]
    done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert path.read_text() == text and "this file is no baseline" in done.stderr


SUITE = """
import pytest
import with_nvsync

@pytest.fixture
def faulty_setup():
    with_nvsync.faulty()

def test_faulty():
    with_nvsync.faulty()

def test_correct():
    with_nvsync.correct()

def test_faulty_again():
    with_nvsync.faulty()
    assert False

def test_fixture(faulty_setup):
    pass
"""


def test_pytest_fails_the_tests_that_made_a_faulty_launch(tmp_path):
    (tmp_path / "test_suite.py").write_text(SUITE)
    shutil.copy(PROGRAM, tmp_path)

    def pytest_with(*options):
        words = [
            sys.executable,
            "-m",
            "pytest",
            "-q",
            "-rN",  # where CI is set, pytest's summary repeats each failure in full
            "-p",
            "nvsync.hosts.pytest_run",
            "--nvsync",
            *options,
        ]
        return subprocess.run(
            words, cwd=tmp_path, capture_output=True, text=True, timeout=120
        ).stdout

    output = pytest_with()
    assert "2 failed, 1 passed, 1 error" in output and "launches checked in tests: 12" in output
    assert output.count("  help: ") == 3 and "# the store" in output
    assert "1 failed, 3 passed" in pytest_with("--nvsync-write-baseline=known.json")
    assert "1 failed, 3 passed" in pytest_with("--nvsync-baseline=known.json")
