"""Mutates correct kernels, and compares the checker's verdicts with those of three other judges.

    python -m bench.check_study run FOLDER        # about half an hour of CPU
    python -m bench.check_sanitizer FOLDER        # on a GPU; optional
    python -m bench.check_study report FOLDER     # rewrites the tables of docs/check-comparison.md

`report` fails if a harmful mutant passes, or if ir_tests/checker_proofs/reasons.txt does not
explain a survivor or a disagreement.
"""

import argparse
import json
import sys
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import nvsync
from ir_tests.checker_proofs import sentry
from ir_tests.checker_proofs.mutants import KINDS, mutants
from ir_tests.checker_proofs.reference import judge
from ir_tests.checker_proofs.subjects import SUBJECTS
from ir_tests.checker_proofs.verdicts import check, reason_for

PAGE = Path(__file__).parent.parent / "docs" / "check-comparison.md"
MARKER = "<!-- The rest is written by `python -m bench.check_study report`. -->\n"
CORRECT = "none (the correct kernels)"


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
        "every_schedule": report.every_schedule,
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


def is_caught(row):
    return row["verdict"] == "failed"


def sentryward_objects(row):
    """None if it declines the kernel."""
    result = row["sentryward"]
    return result in sentry.FINDINGS if result in (*sentry.FINDINGS, "race_free") else None


def sanitizer_objects(row):
    """None if the kernel was not launched."""
    return any(tool["report"] for tool in row["sanitizer"].values()) if row["sanitizer"] else None


def table(*rows):
    lines = [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


def counts(rows, columns):
    groups = {kind: [row for row in rows if row["kind"] == kind] for kind in KINDS}
    groups["**all mutants**"] = [row for row in rows if row["kind"] != CORRECT]
    groups[CORRECT] = [row for row in rows if row["kind"] == CORRECT]
    body = (
        [kind, *(sum(bool(test(row)) for row in group) for test in columns.values())]
        for kind, group in groups.items()
    )
    return table(["Change", *columns], *body)


def explained(section, rows, problems):
    """Each reason once, with the mutants that it explains folded away below it."""
    by_reason = defaultdict(list)
    for row in rows:
        by_reason[reason_for(section, row["name"])].append(row["name"])
    problems += [f"[{section}] lacks {name}" for name in by_reason.pop(None, [])]
    return "".join(
        f"\n{reason}\n\n<details><summary>{len(names)} of them</summary>\n\n"
        + "".join(f"- `{name}`\n" for name in names)
        + "\n</details>\n"
        for reason, names in by_reason.items()
    )


def mutation_sections(rows, problems):
    for row in rows:
        passes = row["verdict"] == "verified"
        if row["verdict"] == "undecided" or (row["harms"] and passes):
            problems.append(f"{row['name']} is {row['verdict']}")
        if row["kind"] == CORRECT and (row["harms"] or not passes):
            problems.append(f"{row['name']} is correct, but does not pass")
    columns = {
        "Kernels": lambda row: True,
        "Harmful by the reference": lambda row: row["harms"],
        "Of those, caught": lambda row: row["harms"] and is_caught(row),
        "Caught by nvsync alone": lambda row: is_caught(row) and not row["harms"],
        "Verified": lambda row: row["verdict"] == "verified",
        "Undecided": lambda row: row["verdict"] == "undecided",
    }
    yield f"## Mutants\n\n{counts(rows, columns)}"
    survivors = [row for row in rows if row["kind"] != CORRECT and row["verdict"] == "verified"]
    yield f"### Why each survivor is harmless\n{explained('survivor', survivors, problems)}"
    alone = [row for row in rows if is_caught(row) and not row["harms"]]
    if alone:
        yield f"### Caught by nvsync alone\n{explained('stricter', alone, problems)}"


def comparison_sections(rows, peer, objects, problems):
    distrusted = {row["name"] for row in rows if row["kind"] == CORRECT and objects(row)}

    def verdict(row):
        """An objection to a mutant says nothing if the correct kernel gets one too."""
        return None if row["subject"] in distrusted and row["kind"] != CORRECT else objects(row)

    def outcome(ours, theirs):
        return lambda row: (is_caught(row), verdict(row)) == (ours, theirs)

    columns = {
        "Both object": outcome(True, True),
        "Both pass": outcome(False, False),
        "Only nvsync objects": outcome(True, False),
        f"Only {peer} objects": outcome(False, True),
        f"No verdict from {peer}": lambda row: verdict(row) is None,
    }
    yield f"## {peer}\n\n{counts(rows, columns)}"
    for who, section in (("nvsync", f"{peer} passes"), (peer, f"{peer} objects")):
        if some := list(filter(columns[f"Only {who} objects"], rows)):
            yield f"### Where only {who} objects\n{explained(section, some, problems)}"


def subject_section(rows):
    def line(row):
        proof = "every schedule" if row["every_schedule"] else "explored schedules"
        count = sum(other["subject"] == row["name"] for other in rows) - 1
        compiler = SUBJECTS[row["name"]].compiler
        return f"`{row['name']}`", compiler, f"{row['verdict']}, {proof}", row["sentryward"], count

    correct = (line(row) for row in rows if row["kind"] == CORRECT)
    header = "Kernel", "Compiler", "nvsync", "SentryWard", "Mutants"
    return f"## The correct kernels\n\n{table(header, *correct)}"


def report(folder):
    rows, problems = json.loads((folder / "rows.json").read_text()), []
    sections = [subject_section(rows), *mutation_sections(rows, problems)]
    sections += comparison_sections(rows, "SentryWard", sentryward_objects, problems)
    if (folder / "sanitizer.json").exists():
        results = json.loads((folder / "sanitizer.json").read_text())
        rows = [{**row, "sanitizer": results.get(row["name"])} for row in rows]
        sections += comparison_sections(rows, "compute-sanitizer", sanitizer_objects, problems)
        harmful = [row["sanitizer"] for row in rows if row["harms"] and row["sanitizer"]]
        right = sum(runs["racecheck"]["output"] == "right" for runs in harmful)
        sections.append(
            f"Of the {len(harmful)} harmful mutants that were launched,"
            f" {right} still gave the right output under `racecheck`.\n"
        )
    introduction = PAGE.read_text(encoding="utf-8").partition(MARKER)[0]
    PAGE.write_text("\n".join([introduction + MARKER, *sections]), encoding="utf-8")
    sys.exit("\n".join(problems) or None)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("step", choices=["run", "report"])
    parser.add_argument("folder", type=Path)
    options = parser.parse_args()
    {"run": run, "report": report}[options.step](options.folder)
