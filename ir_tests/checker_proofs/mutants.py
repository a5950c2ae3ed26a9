"""Changes one synchronizing instruction of a correct kernel at a time."""

import operator
import re
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import NamedTuple

from ir_tests.checker_proofs.compilers import Program
from ir_tests.checker_proofs.subjects import Subject
from nvsync.ptx.asm import integer, read_asm

_FOLDS = {"add.s32": operator.add, "xor.b32": operator.xor, "shr.u32": operator.rshift}


class Rule(NamedTuple):
    kind: str
    pattern: str  # that the mnemonic starts with
    change: str
    rewrite: object  # from the instruction to the text that replaces it


@dataclass(frozen=True)
class Mutant:
    subject: Subject
    kind: str
    site: str  # the mnemonic, and which of the kernel's instructions of that name it is
    change: str
    program: Program

    @property
    def name(self):
        return f"{self.subject.name}: {self.site}: {self.change}"


def _text(instruction, mnemonic=None, operands=None):
    guard = f"@{instruction.guard} " if instruction.guard else ""
    listed = ", ".join(operands or instruction.operands)
    return f"{guard}{mnemonic or instruction.mnemonic} {listed};"


def drop(instruction):
    return ""


def pass_at_once(instruction):
    return _text(instruction, "setp.eq.u32", (instruction.operands[0], "0", "0"))


def operand(index, opcode, amount):
    """Replaces an operand by `opcode(operand, amount)`."""

    def rewrite(instruction):
        operands = list(instruction.operands)
        if index >= len(operands):
            return None
        old = operands[index]
        if integer(old) is None:
            operands[index] = "mutated"
            changed = _text(instruction, operands=operands)
            return f"{{ .reg .b32 mutated; {opcode} mutated, {old}, {amount}; {changed} }}"
        new = _FOLDS[opcode](integer(old), amount)
        operands[index] = str(new)
        return _text(instruction, operands=operands) if new > 0 or amount > 0 else None

    return rewrite


def add(index, amount):
    return operand(index, "add.s32", amount)


def _fix_id(instruction):
    count = instruction.operands[1:]
    return _text(instruction, operands=("0", *count)) if count else None


def _next_id(instruction):
    return add(0, 1)(instruction) if instruction.operands[1:] else None


def respell(old, new):
    def rewrite(instruction):
        mnemonic, count = re.subn(old, new, instruction.mnemonic, count=1)
        return _text(instruction, mnemonic) if count else None

    return rewrite


_NAMED = r"bar(rier)?\.(sync|arrive)"
_MEMORY = r"(ld|st|atom|red)\."
_RELAX_MBARRIER = respell(r"(\.release|\.acquire)(?=\.)", ".relaxed")
_RELAX_DEFAULT = respell(r"^([\w.]+(?<!\.cta)(?<!\.cluster))(?=\.shared)", r"\1.relaxed.cta")
RULES = [
    Rule("drop a barrier", rf"{_NAMED}|bar\.warp|barrier\.cluster", "dropped", drop),
    Rule("drop a wait", r"(cp\.async(\.bulk)?|wgmma)\.wait_group", "dropped", drop),
    Rule("drop a wait", r"cp\.async\.mbarrier\.arrive", "dropped", drop),
    Rule("drop a wait", r"mbarrier\.try_wait", "dropped", pass_at_once),
    Rule("drop a fence", "fence|membar", "dropped", drop),
    Rule("count", _NAMED, "count + 32", add(1, 32)),
    Rule("count", _NAMED, "count - 32", add(1, -32)),
    Rule("count", r"mbarrier\.init", "count + 1", add(1, 1)),
    Rule("count", r"mbarrier\.init", "count - 1", add(1, -1)),
    Rule("count", r"(cp\.async(\.bulk)?|wgmma)\.wait_group", "groups + 1", add(0, 1)),
    Rule("id", _NAMED, "id + 1", _next_id),
    Rule("id", _NAMED, "id 0", _fix_id),
    Rule("parity", r"mbarrier\.try_wait\.parity", "parity flipped", operand(2, "xor.b32", 1)),
    Rule("byte count", r"mbarrier\.arrive\.expect_tx", "bytes + 16", add(2, 16)),
    Rule("byte count", r"mbarrier\.arrive\.expect_tx", "bytes - 16", add(2, -16)),
    Rule("byte count", r"mbarrier\.expect_tx", "bytes + 16", add(1, 16)),
    Rule("byte count", r"mbarrier\.expect_tx", "bytes - 16", add(1, -16)),
    Rule("byte count", r"cp\.async\.bulk\.shared", "bytes - 16", add(2, -16)),
    Rule("scope", rf"{_MEMORY}|fence|membar", "scope cta", respell(r"\.(gpu|gl)\b", ".cta")),
    Rule("scope", r"atom\.global", "scope cta", respell("^atom", "atom.cta")),
    Rule(
        "scope",
        r"mbarrier\.(arrive|try_wait)|fence\.(acq|rel)(?!.*sync_restrict)",  # that has one scope
        "scope cta",
        respell(r"\.cluster\b", ".cta"),
    ),
    Rule("ordering", _MEMORY, "relaxed", respell(r"\.(acquire|release|acq_rel)", ".relaxed")),
    Rule("ordering", r"(ld|st)\.relaxed", "weak", respell(r"\.relaxed\.\w+", "")),
    Rule("ordering", "fence", "acquire only", respell("acq_rel", "acquire")),
    Rule("ordering", "fence", "release only", respell("acq_rel", "release")),
    Rule("ordering", r"mbarrier\.(arrive|try_wait)", "relaxed", _RELAX_MBARRIER),
    Rule("ordering", r"mbarrier\.(arrive|try_wait)", "relaxed", _RELAX_DEFAULT),
    Rule(
        "ordering",
        r"barrier\.cluster\.arrive(?!\.relaxed)",
        "relaxed",
        respell("arrive", "arrive.relaxed"),
    ),
]
KINDS = list(dict.fromkeys(rule.kind for rule in RULES))


def _sites(program, executed):
    """Of the copies that unrolling makes of one source line's instruction, the first and last."""
    numbers, copies = defaultdict(int), defaultdict(list)
    for instruction in program.kernel.instructions:
        numbers[instruction.mnemonic] += 1
        if instruction.line in executed:
            site = instruction, numbers[instruction.mnemonic]
            copies[instruction.mnemonic, instruction.source].append(site)
    chosen = {site[0].line: site for sites in copies.values() for site in (sites[0], sites[-1])}
    return [chosen[line] for line in sorted(chosen)]


def mutants(subject, executed, rules=RULES):
    """Those that change one of the `executed` lines of PTX."""
    program = subject.program
    lines = program.portable_ptx.split("\n")
    for instruction, number in _sites(program, executed):
        line = lines[instruction.line - 1]
        for rule in (rule for rule in rules if re.match(rule.pattern, instruction.mnemonic)):
            (old,) = (i for i in read_asm(line).instructions if i.mnemonic == instruction.mnemonic)
            new = rule.rewrite(old)
            if new is not None and new != _text(old):
                changed = lines.copy()
                rest = line[old.offset :].partition(";")[2]
                changed[instruction.line - 1] = line[: old.offset] + new + rest
                mutated = replace(program, ptx="\n".join(changed))
                site = f"{instruction.mnemonic} #{number}"
                yield Mutant(subject, rule.kind, site, rule.change, mutated)
