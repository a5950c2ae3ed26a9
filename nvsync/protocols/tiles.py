"""Loops over tiles that need no phi node. They add basic blocks, and end at the loop's exit."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager

from llvmlite import ir

from nvsync.ops.builder import builder
from nvsync.ops.operands import I32, Int, integer
from nvsync.protocols.scopes import require_open_block, variable

__all__ = ["each"]

_INDICES = (0, 2**31 - 1)


@builder
def each(
    b: ir.IRBuilder, stop: Int, *, start: Int = 0, step: Int = 1
) -> AbstractContextManager[ir.Value]:
    """`for index in range(start, stop, step)`, as `with tiles.each(...) as index`. All are i32."""
    require_open_block(b)
    stop = integer(b, stop, "stop", within=_INDICES)
    start = integer(b, start, "start", within=_INDICES)
    step = integer(b, step, "step", within=(1, _INDICES[1]))
    return _loop(b, start, stop, lambda index: lambda: b.add(index, step))


from contextlib import contextmanager
@contextmanager
def _loop(b, start, stop, begin):
    slot = variable(b, I32, "tile")
    b.store(start, slot)
    head, body, end = (b.append_basic_block(f"tiles.{part}") for part in ("head", "body", "end"))
    b.branch(head)
    b.position_at_end(head)
    index = b.load(slot)
    b.cbranch(b.icmp_unsigned("<", index, stop), body, end)
    b.position_at_end(body)
    following = begin(index)
    yield index
    b.store(following(), slot)
    b.branch(head)
    b.position_at_end(end)
