"""The watchdog's builders. `nvsync.watchdog` adds what the host needs."""

from __future__ import annotations

from llvmlite import ir

from nvsync.ops import deadline as _deadline
from nvsync.ops.builder import builder
from nvsync.ops.inline_asm import AsmOperand, call_asm
from nvsync.ops.operands import I64, Int, exact, integer, printable

__all__ = ["check", "enable", "start"]


def enable(module: ir.Module, timeout: float | None = 2.0) -> None:
    """Bounds each wait in the module by `timeout` seconds. Call it before the first wait is built.

    Without this call a module follows NVSYNC_WATCHDOG=<seconds>. None switches it off regardless.
    """
    _deadline.set_timeout(module, timeout)


@builder
def start(b: ir.IRBuilder) -> ir.Value:
    """The deadline, an i64, of a spin loop of your own. Call it just before the loop."""
    timeout = _deadline.timeout_of(b.module)
    if timeout is None:
        return I64(0)
    return call_asm(b, _deadline.start(timeout, "$0"), [], I64, memory=False, convergent=False)


@builder
def check(
    b: ir.IRBuilder,
    deadline: ir.Value,
    *,
    label: str,
    awaited: str = "its condition",
    expected: Int | None = None,
    seen: Int | None = None,
) -> None:
    """Reports and traps if `deadline` has passed. Call it in each turn of the loop.

    The report reads "waited on {label} for {awaited} {expected}, and last saw {seen}".
    """
    operands: list[AsmOperand] = [exact(deadline, "deadline", I64)]
    label, awaited = printable(label, "label"), printable(awaited, "awaited")
    if _deadline.timeout_of(b.module) is None:
        return
    values = {
        key: integer(b, value, key, I64, signed=True)
        for key, value in (("expected", expected), ("seen", seen))
        if value is not None
    }
    text = _deadline.check(
        b, operands, deadline="$0", in_time="go", name=label, awaited=awaited, values=values
    )
    call_asm(b, f"{text}\n\tgo:", operands, convergent=False)
