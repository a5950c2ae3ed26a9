"""Runs the programs beside these tests as a user would."""

import json
from pathlib import Path

from ir_tests.support import run_cli

PROGRAMS = Path(__file__).with_name("programs")


def checked(program, *args, options=(), **more):
    """The finished process, whose stderr has the program's output, and its report."""
    done = run_cli("run", "--json", *options, PROGRAMS / program, *args, **more)
    assert done.stdout, done.stderr
    return done, json.loads(done.stdout)


def remarks(finding):
    """The comment on each line that it names."""
    return {(site["source"] or "").partition("# ")[2] for site in finding["sites"]}


def codes(report):
    return [finding["code"] for finding in report["findings"]]
