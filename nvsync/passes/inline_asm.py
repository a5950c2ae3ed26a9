"""What one inline asm statement does and needs. The same text is only ever read once."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple

from nvsync.ir import InlineAsm
from nvsync.ops.records import needs_of_instruction
from nvsync.passes.constants import Bound, bounds_of_instruction
from nvsync.passes.effects import LOSSY_IF_REMOTE, VOLATILE, effects_of
from nvsync.ptx.asm import AsmInstruction, integer, placeholder, read_asm
from nvsync.ptx.syntax import blank_comments
from nvsync.target import Needs

_DOLLAR = re.compile(
    r"\$(?:[$(|)]|([0-9]{1,9})|\{([0-9]{1,9})(?::[a-zA-Z])?\}|\{:(?:uid|comment|private)\}|())"
)
_OPERAND = re.compile(r"\$\$|\$\{?([0-9]{1,9})")
_CLOCK = re.compile(r"%(?:clock|globaltimer)")
_CONSTRAINT = re.compile(r"[=&%*]*(?:[bchrlNqfdinmX|]+|[0-9]+)")
_UNORDERED_READS = frozenset(["ld", "ldu", "ldmatrix", "prefetch", "prefetchu"])


class Mistake(NamedTuple):
    message: str
    cure: str
    spot: str  # the text to point at


class AsmSummary(NamedTuple):
    name: str  # of its most demanding instruction, for messages
    effects: int
    clobbers_memory: bool
    inputs: tuple[str, ...]  # the constraint of each argument
    needs: tuple[tuple[str, Needs], ...]
    bounds: tuple[tuple[int, Bound], ...]  # by argument
    tensor_maps: frozenset[int]  # the arguments that are one's address
    only_read: frozenset[int]  # the arguments that nothing is written or polled through
    mnemonics: tuple[str, ...]
    lossy: tuple[str, ...]  # the atomics on shared::cluster memory that ptxas miscompiles
    mistake: Mistake | None


@lru_cache(maxsize=4096)
def read_statement(asm: InlineAsm) -> AsmSummary:
    template = asm.template
    constraints = [code for code in asm.constraints.split(",") if code]
    operands = [code for code in constraints if not code.startswith("~")]
    inputs = [code for code in operands if "*" in code or not code.startswith("=")]
    results = len(operands) - len(inputs)
    instructions = read_asm(template).instructions
    each = [(_effects(instruction), instruction.mnemonic) for instruction in instructions]
    effects = 0
    for bits, _ in each:
        effects |= bits
    return AsmSummary(
        name=max(each, key=lambda pair: pair[0].bit_count(), default=(0, "asm"))[1],
        effects=effects,
        clobbers_memory="~{memory}" in constraints,
        inputs=tuple(inputs),
        needs=_needs(instructions),
        bounds=tuple(
            (number - results, bound)
            for instruction in instructions
            for operand, bound in bounds_of_instruction(instruction)
            if (number := placeholder(operand)) is not None and number >= results
        ),
        tensor_maps=frozenset(n - results for i in instructions for n in _tensor_map_operands(i)),
        only_read=frozenset(n - results for n in _only_read(instructions, operands)),
        mnemonics=tuple(mnemonic for _, mnemonic in each),
        lossy=tuple(i.mnemonic for i in instructions if _is_lossy(i)),
        mistake=_bad_operand(template, operands)
        or _bad_label(template)
        or _bad_number(template)
        or _bad_end(template),
    )


def _effects(instruction: AsmInstruction) -> int:
    reads_clock = any(map(_CLOCK.match, instruction.operands))
    return effects_of(instruction.opcode, instruction.qualifiers) | (VOLATILE * reads_clock)


def _is_lossy(instruction: AsmInstruction) -> bool:
    opcode, qualifiers = instruction[:2]
    is_remote = "shared::cluster" in qualifiers and "async" not in qualifiers
    is_atomic = opcode in ("atom", "red")
    return is_atomic and is_remote and bool(LOSSY_IF_REMOTE.search(instruction.mnemonic))


def _needs(instructions: tuple[AsmInstruction, ...]) -> tuple[tuple[str, Needs], ...]:
    found = []
    for instruction in instructions:
        special = [operand for operand in instruction.operands if operand.startswith("%")]
        name = special[-1] if special and instruction.opcode == "mov" else instruction.mnemonic
        text = f"{instruction.mnemonic} {', '.join(instruction.operands)}"
        if needs := needs_of_instruction(text):
            found.append((name, needs))
    return tuple(found)


def _numbers(operands: tuple[str, ...] | list[str]) -> set[int]:
    return {int(number) for number in _OPERAND.findall(" ".join(operands)) if number}


def _tensor_map_operands(instruction: AsmInstruction) -> set[int]:
    addresses = [operand for operand in instruction.operands if operand.startswith("[")]
    if "tensor" in instruction.qualifiers:  # the map and its coordinates share the brackets
        return _numbers([address.split(",")[0] for address in addresses if "," in address])
    if instruction.opcode in ("prefetch", "fence") and "tensormap" in instruction.mnemonic:
        return _numbers(addresses)
    return set()


def _only_read(instructions: tuple[AsmInstruction, ...], constraints: list[str]) -> set[int]:
    numbers = {number for number, code in enumerate(constraints) if not code.isdigit()}
    for instruction in instructions:
        if instruction.opcode == "cp":  # only the destination, which comes first, is written
            writes = instruction.operands[: "prefetch" not in instruction.qualifiers]
        elif instruction.opcode in _UNORDERED_READS and not _effects(instruction) & VOLATILE:
            writes = ()
        else:
            writes = instruction.operands
        numbers -= _numbers(writes)
    return numbers


def _bad_operand(template: str, operands: list[str]) -> Mistake | None:
    for match in _DOLLAR.finditer(template):
        if match[3] is not None:
            spot = re.split(r"[^\w${:}]", template[match.start() : match.start() + 32])[0]
            cure = "write $$ for a dollar sign, $0 for an operand or ${:uid} for a unique number"
            return Mistake(f"stray '$' in asm, at '{spot}'", cure, spot)
        if (number := match[1] or match[2]) and int(number) >= len(operands):
            message = f"asm uses {match[0]}, but its constraints name {len(operands)} operands"
            return Mistake(message, "operands count from $0, results first", match[0])
    for code in operands:
        if not _CONSTRAINT.fullmatch(code):
            cure = "use b (i1), h (16 bits), r (32), l (64), q (128), f, d or n (a constant)"
            if code.startswith("+"):
                cure = f"write ={code[1:]} for the result, and that result's number for the input"
            return Mistake(f"NVPTX has no asm constraint {code!r}", cure, "")
    return None


def _bad_label(template: str) -> Mistake | None:
    for label in read_asm(template).labels:
        if not label.scoped and not label.unique:
            return Mistake(
                f"the asm label '{label.name}' is at function scope, so inlining or unrolling"
                " the statement defines it twice",
                f"put the whole asm text in {{ }}, or name the label {label.name}${{:uid}}",
                label.name + ":",
            )
    return None


def _bad_end(template: str) -> Mistake | None:
    """The assembler would blame whatever LLVM prints next."""
    for last in read_asm(template).instructions[-1:]:
        if ";" not in blank_comments(template)[last.offset :]:
            return Mistake(
                f"the asm '{last.mnemonic}' lacks its final ';'", "add it", last.mnemonic
            )
    return None


def _bad_number(template: str) -> Mistake | None:
    for instruction in read_asm(template).instructions:
        for operand, bound in bounds_of_instruction(instruction):
            value = integer(operand)
            if value is not None and value not in bound.values:
                return Mistake(*bound.complaint(instruction.mnemonic, value), instruction.mnemonic)
    return None
