"""Mutates correct kernels, and compares the checker's verdicts with those of three other judges.

    python -m bench.check_study run FOLDER        # about half an hour of CPU
    python -m bench.check_sanitizer FOLDER        # on a GPU; optional
    python -m bench.check_study report FOLDER     # rewrites the table of docs/check-comparison.md

`report` fails if a harmful mutant passes, or if ir_tests/checker_proofs/reasons.txt does not
explain a survivor or a disagreement.
"""

import argparse
import json
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import nvsync
from ir_tests.checker_proofs import sentry
from ir_tests.checker_proofs.mutants import KINDS, mutants
from ir_tests.checker_proofs.reference import judge
from ir_tests.checker_proofs.subjects import SUBJECTS
from ir_tests.checker_proofs.verdicts import check, reason_for

PAGE = Path(__file__).parent.parent / "docs" / "check-comparison.md"
CORRECT = "none (the correct kernels)"
SHIPPED_FAULTS = {"narrow-arrival", "copy-without-fence"}  # warnings, as libraries rely on them


def judged(subject, name, kind, program):
    nvsync.compile(program.ptx, program.module.target)  # a mutant counts only if it assembles
    report, opinion = check(subject, program), judge(subject, program)
    codes = {finding.code for finding in report.findings}
    harms = {finding.kind for finding in report.findings} | opinion.harms.keys()
    # A poll that is weak or too narrow may never see the flag.
    polls = name.endswith(("weak", "scope cta")) and (": ld." in name or ".cas." in name)
    ends = harms <= {"race", "wrong result"} and "barrier-overrun" not in codes and not polls
    return {
        "name": name,
        "subject": subject.name,
        "kind": kind,
        "harms": sorted(opinion.harms),
        "verdict": report.verdict,
        "codes": sorted(codes),
        "sentryward": sentry.sentryward(subject, program),
        "ptx": program.portable_ptx if ends else None,
        "shared": program.shared,
    }


def study(name):
    subject = SUBJECTS[name]
    changed = mutants(subject, judge(subject, subject.program, 2).executed)
    rows = [judged(subject, name, CORRECT, subject.program)]
    return rows + [judged(subject, each.name, each.kind, each.program) for each in changed]


def run(folder):
    folder.mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor() as pool:
        rows = [row for rows in pool.map(study, SUBJECTS) for row in rows]
    (folder / "rows.json").write_text(json.dumps(rows))


def nvsync_objects(row):
    if SHIPPED_FAULTS.intersection(row["codes"]):
        return True
    return {"failed": True, "verified": False}.get(row["verdict"])


def sentryward_objects(row):
    result = row["sentryward"]
    return result in sentry.FINDINGS if result in (*sentry.FINDINGS, "race_free") else None


def sanitizer_objects(row):
    return any(tool["report"] for tool in row["sanitizer"].values()) if row["sanitizer"] else None


# Each gives None where it has no verdict.
PEERS = {"SentryWard": sentryward_objects, "compute-sanitizer": sanitizer_objects}


def add_objections(rows):
    """A peer's objection to a mutant says nothing if the correct kernel gets one too."""
    for row in rows:
        row["objects"] = {"nvsync": nvsync_objects(row)}
    for peer, objects in PEERS.items():
        distrusted = {row["name"] for row in rows if row["kind"] == CORRECT and objects(row)}
        for row in rows:
            counts = row["kind"] == CORRECT or row["subject"] not in distrusted
            row["objects"][peer] = objects(row) if counts else None


def problems(row):
    ours, sections = row["objects"]["nvsync"], []
    if ours is None or (row["harms"] and not ours):
        yield f"{row['name']} is {row['verdict']}"
    elif row["kind"] == CORRECT and ours:
        yield f"{row['name']} is correct, but does not pass"
    elif row["kind"] != CORRECT and not row["harms"]:
        sections.append("stricter" if ours else "survivor")
    for peer in PEERS:
        if {ours, row["objects"][peer]} == {True, False}:
            sections.append(f"{peer} {'passes' if ours else 'objects'}")
    for section in sections:
        if not reason_for(section, row["name"]):
            yield f"[{section}] lacks {row['name']}"


def table(rows):
    def cell(group, tool):
        verdicts = [row["objects"][tool] for row in group if row["objects"][tool] is not None]
        return f"{sum(verdicts)} of {len(verdicts)}" if verdicts else "no verdict"

    changed = [row for row in rows if row["kind"] != CORRECT]
    harmful = [row for row in changed if row["harms"]]
    groups = {kind: [row for row in harmful if row["kind"] == kind] for kind in KINDS}
    groups["**all harmful mutants**"] = harmful
    groups["harmless mutants"] = [row for row in changed if not row["harms"]]
    groups["correct kernels"] = [row for row in rows if row["kind"] == CORRECT]
    tools = ["nvsync", *PEERS]
    lines = [["Kernels", "Count", *tools], ["---"] * (2 + len(tools))]
    for name, group in groups.items():
        lines.append([name, str(len(group)), *(cell(group, tool) for tool in tools)])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def report(folder):
    rows, sanitized = json.loads((folder / "rows.json").read_text()), folder / "sanitizer.json"
    results = json.loads(sanitized.read_text()) if sanitized.exists() else {}
    rows = [{**row, "sanitizer": results.get(row["name"])} for row in rows]
    add_objections(rows)
    page = re.sub(r"(?m)(^\|.*\n)+", table(rows), PAGE.read_text(encoding="utf-8"))
    PAGE.write_text(page, encoding="utf-8")
    sys.exit("\n".join(problem for row in rows for problem in problems(row)) or None)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("step", choices=["run", "report"])
    parser.add_argument("folder", type=Path)
    options = parser.parse_args()
    {"run": run, "report": report}[options.step](options.folder)
