"""Sleeping, trapping, register budgets, dependent grids and tensor-memory waits.

See "Miscellaneous Instructions", "griddepcontrol" and "tcgen05.wait" in the PTX ISA.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from llvmlite import ir

from nvsync.ops.builder import emits
from nvsync.ops.emit import available, call_intrinsic, emit
from nvsync.ops.operands import I32, Bool, Int, immediate, integer
from nvsync.ops.records import OpRecord
from nvsync.ops.wgmma import require_warpgroup, tie
from nvsync.target import ANY, needs

__all__ = ["griddepcontrol", "nanosleep", "setmaxnreg", "tcgen05_wait", "trap"]

_NANOSLEEP = OpRecord(
    "nanosleep.u32 $0", needs(70, 63), intrinsic="nanosleep", since="llvm20", effect="volatile"
)
_TRAP = OpRecord("trap", convergent=False)
_SETMAXNREG = OpRecord(
    "setmaxnreg.<action>.sync.aligned.u32 $0",
    needs("90a 100f 110f 120f", 80),
    intrinsic="setmaxnreg.<action>.sync.aligned.u32",
    since="llvm20",
)
_GRIDDEPCONTROL = {
    action: OpRecord(
        f"griddepcontrol.{action}",
        needs(90, 78),
        intrinsic=f"griddepcontrol.{action.replace('_', '.')}",
        since="llvm20",
    )
    for action in ("wait", "launch_dependents")
}
TENSOR_MEMORY = needs("100f 110f", 86)
# The intrinsics let loads and stores cross them.
TCGEN05_WAITS = {
    access: OpRecord(
        f"tcgen05.wait::{access}.sync.aligned",
        TENSOR_MEMORY,
        intrinsic=f"tcgen05.wait.{access}",
        since=None,
    )
    for access in ("ld", "st")
}


@emits(_NANOSLEEP, fallback=ANY)
def nanosleep(b: ir.IRBuilder, ns: Int) -> ir.Value | None:
    """Sleeps from 0 to twice `ns` nanoseconds, 1 ms at most. Before sm_70 it emits nothing."""
    duration = integer(b, ns, "ns", within=(0, (1 << 32) - 1))
    return emit(b, _NANOSLEEP, duration) if available(b, _NANOSLEEP.needs) else None


@emits(_TRAP)
def trap(b: ir.IRBuilder, *, pred: Bool | None = None) -> ir.Value:
    """Ends the kernel with an error that spoils the CUDA context. It does not end the block."""
    return call_intrinsic(b, "llvm.trap", []) if pred is None else emit(b, _TRAP, pred=pred)


@emits(_SETMAXNREG)
def setmaxnreg(b: ir.IRBuilder, action: Literal["inc", "dec"], count: int) -> ir.Value:
    """Raises or lowers the warpgroup's registers per thread to `count`: 24 to 256, in eights.

    All four warps make the same call, and synchronize before the next. "inc" waits until others
    have given up enough. The kernel needs `max_registers`, which is the count it starts with.
    """
    require_warpgroup(b)
    registers = immediate(count, "the register count", 24, 256, multiple_of=8)
    return emit(b, _SETMAXNREG, I32(registers), action=action)


@emits(*_GRIDDEPCONTROL.values())
def griddepcontrol(b: ir.IRBuilder, action: Literal["wait", "launch_dependents"]) -> ir.Value:
    """Overlaps a kernel with the next, if that is launched with `dependent=True`.

    "launch_dependents" lets the next start once every CTA has called it, and orders nothing.
    "wait" waits until the grids before have finished and their writes are visible.
    """
    return emit(b, _GRIDDEPCONTROL[action])


@emits(*TCGEN05_WAITS.values())
def tcgen05_wait(
    b: ir.IRBuilder, access: Literal["ld", "st"], registers: Sequence[ir.Value] = ()
) -> tuple[ir.Value, ...]:
    """Waits for the thread's earlier `tcgen05.ld` or `tcgen05.st`. The whole warp calls it.

    Pass the loaded `registers`, and use those returned: no use of them can move above the wait.
    """
    emit(b, TCGEN05_WAITS[access])
    return tie(b, registers, "registers")
