"""Changes one instruction that orders a product, or that feeds one, at a time."""

from pathlib import Path

from ir_tests.checker_proofs import mutants as general
from ir_tests.checker_proofs.mutants import Rule, add, drop, operand, pass_at_once
from ir_tests.checker_proofs.verdicts import reason_for
from ir_tests.products.subjects import SUBJECTS

MUTATED = [
    *("gemm", "gluon_sm90", "tma_sm90", "attention_sm90", "gemm_blackwell"),
    *("gluon_sm100", "gluon_pair_256_sm100", "tma_sm100", "gluon_sm80"),
]
_WAITS = r"(wgmma|cp\.async(\.bulk)?)\.wait_group"
RULES = [
    Rule("wait", rf"{_WAITS}|tcgen05\.wait", "dropped", drop),
    Rule("wait", _WAITS, "groups + 1", add(0, 1)),
    Rule("wait", r"mbarrier\.try_wait", "dropped", pass_at_once),
    Rule("wait", r"mbarrier\.try_wait\.parity", "parity flipped", operand(2, "xor.b32", 1)),
    Rule("commit", r"(wgmma|tcgen05)\.commit", "dropped", drop),
    Rule("fence", r"(wgmma|tcgen05)\.fence|fence\.proxy", "dropped", drop),
    Rule("registers", r"setmaxnreg\.dec", "dropped", drop),
    Rule("registers", "setmaxnreg", "count + 16", add(0, 16)),
    Rule("allocation", r"tcgen05\.(de)?alloc", "dropped", drop),
    Rule("allocation", r"tcgen05\.(de)?alloc", "half", operand(1, "shr.u32", 1)),
]


def mutants(name):
    subject = SUBJECTS[name]
    every_line = range(subject.program.ptx.count("\n") + 1)
    return [*general.mutants(subject, every_line, RULES)]


def outcome(mutant):
    """An error, a warning if it has one that the original lacks, or else the verdict."""
    report = mutant.subject.check(mutant.program, schedules=1)
    if report.verdict != "verified":
        return "error" if report.errors else report.verdict
    new = {finding.code for finding in report.findings} - mutant.subject.warnings
    return "warning" if new else report.verdict


def reason(mutant):
    """Why it is harmless, if it is."""
    return reason_for("survivor", mutant.name, Path(__file__).parent)
