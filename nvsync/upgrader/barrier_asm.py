"""Barriers as inline asm: reading the plain ones, and writing those that a dialect lacks."""

from __future__ import annotations

import re
from collections.abc import Sequence

from nvsync.upgrader.barrier_names import BarrierKind, BarrierName
from nvsync.upgrader.lexer import integer
from nvsync.upgrader.quoting import unquote
from nvsync.upgrader.spans import CallSpans

_OPERAND = (
    r"\$\d{1,3}|\$\{\d{1,3}\}|(?:0[xX][0-9a-fA-F]{1,8}|0[bB][01]{1,32}|0[0-7]{0,11}|[1-9]\d{0,9})U?"
)
_INSTRUCTION = (
    r"(?a)\s*+(bar|barrier)(?:\.cta)?\.(sync|arrive)(\.aligned)?"
    rf"\s++({_OPERAND})\s*+(?:,\s*+({_OPERAND})\s*+)?;\s*+"
)


def read_asm(call: CallSpans) -> tuple[BarrierKind, list[str]] | None:
    """The barrier and its i32 operands, if the asm is exactly one sync or arrive."""
    assert call.asm
    match = re.fullmatch(_INSTRUCTION, unquote(call.asm.template.text))
    constraints = unquote(call.asm.constraints.text).split(",")
    inputs = [constraint for constraint in constraints if constraint[:1] not in ("", "~")]
    if not match or call.type.text != "void" or call.opcode.text != "call":
        return None
    if len(inputs) != len(call.arguments) or not {*inputs} <= {"r", "n", "i"}:
        return None
    mnemonic, action, aligned, barrier_id, count = match.groups()
    operands = [_operand(text, call) for text in (barrier_id, count) if text]
    if not all(operands) or (action == "arrive" and not count):
        return None
    return BarrierKind(action, mnemonic == "bar" or bool(aligned), bool(count)), operands


def _operand(text: str, call: CallSpans) -> str:
    """The IR value of a PTX operand, or nothing if it is no i32."""
    if not text.startswith("$"):
        digits = text.removesuffix("U")
        value = int(digits, 8 if digits.isdigit() and digits.startswith("0") else 0)
        return str(value) if value < 1 << 31 else ""
    index = int(text.strip("${}"))
    if index >= len(call.arguments):
        return ""
    argument = call.arguments[index]
    is_literal = argument.value.text.isdigit() and len(argument.value.text) < 10
    return argument.value.text if argument.type.text == "i32" or is_literal else ""


def write_asm(spelling: BarrierName, values: Sequence[str]) -> str:
    """All that follows the result type in a call of the barrier as asm."""
    constraints = {"void": [], "i32": ["=r"], "i1": ["=b"]}[spelling.result]
    operands, arguments = ["$0"] * len(constraints), []
    for value_type, value in zip(spelling.parameters, values, strict=True):
        if value_type == "i32" and integer(value) is not None:
            operands.append(str(integer(value)))  # a register id would reserve all 16 barriers
        else:
            operands.append(f"${len(constraints)}")
            constraints.append("r" if value_type == "i32" else "b")
            arguments.append(f"{value_type} {value}")
    return (
        f'asm sideeffect "{spelling.barrier.opcode} {", ".join(operands)};", '
        f'"{",".join([*constraints, "~{memory}"])}"({", ".join(arguments)}) convergent'
    )
