"""The one loop behind every wait that the builders emit."""

from __future__ import annotations

from llvmlite import ir

from nvsync.ops import deadline
from nvsync.ops.inline_asm import AsmOperand, call_asm
from nvsync.ops.operands import I32, I64, wrong_type


def until(
    b: ir.IRBuilder,
    poll: str,
    *operands: AsmOperand,
    kind: str,
    label: str,
    expected: ir.Value | None = None,
    pred: ir.Value | None = None,
    pause: str = "",
    then: str = "",
) -> ir.Value:
    """Repeats the PTX statements `poll` until they set the predicate `done`. Adds no basic block.

    `$0` is the address that is waited on. `pause` runs after each failed poll and `then` after
    the last. Only threads where `pred` holds take part.

    The watchdog reports "waited on {label} for {kind} {expected}", and the 32-bit register `seen`
    if the poll loads into it.
    """
    if not isinstance(label, str):
        raise wrong_type("label", "a string", label)
    inputs = list(operands)
    loads = "seen" in poll
    lines = [".reg .pred done;" + " .reg .b32 seen;" * loads]
    if pred is not None:
        lines.append(f"@!${len(inputs)} bra skip;")
        inputs.append(pred)
    timeout = deadline.timeout_of(b.module)
    if timeout is None and not pause:
        lines += [f"again: {poll}", "@!done bra again;"]
    elif timeout is None:
        lines += [f"again: {poll}", "@done bra passed;", f"{pause} bra again;", "passed:"]
    else:
        # The first poll stands apart, so that a wait that passes at once reads no timer.
        attempt = f"{{ {poll} }} @done bra passed;"
        values = {"expected": expected, "seen": "seen" if loads else None}
        values["index"] = _element_index(operands[0])
        check = deadline.check(
            b, inputs, deadline="limit", in_time="again", name=label, awaited=kind, values=values
        )
        lines += [attempt, f".reg .b64 limit; {deadline.start(timeout, 'limit')}"]
        lines += [f"again: {pause} {attempt}", check, "passed:"]
    lines += [then, "skip:" * (pred is not None)]
    return call_asm(b, "\n\t".join(filter(None, lines)), inputs)


def _element_index(address: ir.Value) -> ir.Value | None:
    """Which of an array of barriers or flags this is, where the pointer shows it."""
    if isinstance(address, ir.GEPInstr) and len(address.indices) == 1:
        element = address.source_etype or getattr(address.pointer.type, "pointee", None)
        if element in (I32, I64):
            return address.indices[0]
    return None
