"""Orders and waits for a warpgroup's asynchronous matrix multiplications.

All 128 threads make the same calls: `fence`, the `wgmma.mma_async` instructions (through
`nvsync.asm`), `commit_group`, `wait_group`. To LLVM an accumulator is a plain value, whose uses it
may move above the wait, so `fence` and `wait_group` take the accumulators and return the ones to
use from there on. See "Asynchronous Warpgroup Level Matrix Multiply-Accumulate" in the PTX ISA.
"""

from __future__ import annotations

from collections.abc import Sequence

from llvmlite import ir

from nvsync.errors import BuilderError
from nvsync.ops.builder import emits
from nvsync.ops.emit import emit
from nvsync.ops.inline_asm import call_asm, require_values
from nvsync.ops.operands import immediate
from nvsync.ops.records import Op
from nvsync.ops.settings import settings_of
from nvsync.target import needs

__all__ = ["commit_group", "fence", "wait_group"]

MAX_PENDING = (1 << 31) - 1
_WARPGROUP = 128


def _record(verb: str, operand: str = "") -> Op:
    opcode = f"wgmma.{verb}.sync.aligned"
    return Op(opcode + operand, needs("90a", 80), intrinsic=opcode, since=None)


_FENCE = _record("fence")
_COMMIT_GROUP = _record("commit_group")
_WAIT_GROUP = _record("wait_group", " $0")


@emits(_FENCE)
def fence(b: ir.IRBuilder, accumulators: Sequence[ir.Value] = ()) -> tuple[ir.Value, ...]:
    """Orders the thread's register writes before the next `wgmma.mma_async`.

    Needed before the first one, and after any other access to its registers. Shared memory that
    threads wrote needs `fence.proxy_async` instead.
    """
    require_warpgroup(b)
    ready = tie(b, accumulators, "accumulators")
    emit(b, _FENCE)
    return ready


@emits(_COMMIT_GROUP)
def commit_group(b: ir.IRBuilder) -> ir.Value:
    """Puts the warpgroup's uncommitted multiplications into a new group."""
    require_warpgroup(b)
    return emit(b, _COMMIT_GROUP)


@emits(_WAIT_GROUP)
def wait_group(
    b: ir.IRBuilder, pending: int, accumulators: Sequence[ir.Value]
) -> tuple[ir.Value, ...]:
    """Waits until at most the newest `pending` groups are unfinished. Returns the accumulators."""
    require_warpgroup(b)
    emit(b, _WAIT_GROUP, immediate(pending, "pending", 0, MAX_PENDING))
    return tie(b, accumulators, "accumulators")


def require_warpgroup(b: ir.IRBuilder) -> None:
    threads = settings_of(b.module).max_threads.get(b.function.name, _WARPGROUP)
    if threads < _WARPGROUP:
        raise BuilderError(
            f"all {_WARPGROUP} threads of a warpgroup must take part, but the block has {threads}",
            cure="enlarge the block",
        )


def tie(b: ir.IRBuilder, values: Sequence[ir.Value], what: str) -> tuple[ir.Value, ...]:
    """The same values, computed before this point and used only after it.

    The asm is empty and apart from the wait: LLVM may copy a tied register just ahead of its asm,
    and a copy ahead of the wait would read an unfinished result.
    """
    require_values(values, what)
    return tuple(call_asm(b, "", (), inout=values, convergent=False)) if values else ()
