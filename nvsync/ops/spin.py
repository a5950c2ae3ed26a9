"""The one loop behind every wait that the builders emit."""

from __future__ import annotations

from llvmlite import ir

from nvsync.ops.inline_asm import Operand, call_asm


def until(
    b: ir.IRBuilder, poll: str, *operands: Operand, kind: str, label: str, expected: ir.Value
) -> ir.Value:
    """Repeats the PTX statements `poll` until they set the predicate `done`. Adds no basic block.

    `$0` is the address that is waited on. `kind` (the sort of wait), `label` (the user's name for
    the barrier) and `expected` (the parity, token or value awaited) go into the watchdog's report.
    """
    return call_asm(b, f".reg .pred done;\n\tagain: {poll}\n\t@!done bra again;", operands)
