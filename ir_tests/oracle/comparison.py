"""Holds `nvsync.check` to the oracle's verdict on one case."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

import nvsync
from ir_tests.oracle.generator import Case
from ir_tests.oracle.printer import CELLS, launch_shape, to_ptx


@dataclass(frozen=True)
class Outcome:
    case: Case
    report: nvsync.Report

    @property
    def result(self) -> str:
        """One of: agreed, undecided, false verified, false error."""
        if self.report.verdict == "undecided":
            return "undecided"
        if self.report.verdict == "verified":
            return "false verified" if self.case.fault else "agreed"
        return "agreed" if self.case.fault else "false error"

    def __str__(self) -> str:
        return f"{describe(self.case)}\nnvsync ({self.result}): {self.report}"


def describe(case: Case) -> str:
    shape = " ".join(f"--{key} {size}" for key, size in launch_shape(case.program).items())
    return (
        f"// program {case.index} ({case.idiom}): {shape}\n{to_ptx(case.program)}\n"
        f"oracle: {case.fault or 'correct'}"
    )


def compare(case: Case, **options) -> Outcome:
    cells = np.zeros(CELLS, np.uint32)
    shape = launch_shape(case.program)
    return Outcome(case, nvsync.check(to_ptx(case.program), args=[cells], **shape, **options))
