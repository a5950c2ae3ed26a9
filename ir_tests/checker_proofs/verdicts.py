"""What the checker says of a mutant, and why the harmless ones are harmless."""

import re
from functools import cache
from pathlib import Path

import nvsync
from ir_tests.checker_proofs.reference import judge

_HERE = Path(__file__).parent


def check(subject, program):
    return nvsync.check(program.ptx, args=subject.arguments(program), **subject.shape(program))


def assert_agreement(subject, program, name, excused=()):
    """Where the checker objects, the reference gets many more schedules to find the harm in."""
    report, harms = check(subject, program), judge(subject, program, schedules=2).harms
    harms = harms or judge(subject, program, schedules=4 if report.ok else 200).harms
    alarms = [f for f in report.findings if f.severity != "warning" and f.code not in excused]
    assert report.errors if harms else not alarms, f"{name}: {harms}\n{report}"


@cache
def reasons(section, folder=_HERE):
    """In reasons.txt, under `[section]`, patterns of names precede an indented reason."""
    text = (folder / "reasons.txt").read_text(encoding="utf-8")
    body = text.partition(f"\n[{section}]\n")[2].partition("\n[")[0]
    entries = re.findall(r"((?:^\S.*\n)+)((?:^ +.*\n)+)", body, re.MULTILINE)
    return [(patterns.splitlines(), " ".join(reason.split())) for patterns, reason in entries]


def reason_for(section, name, folder=_HERE):
    for patterns, reason in reasons(section, folder):
        if any(re.fullmatch(pattern, name) for pattern in patterns):
            return reason
    return None
