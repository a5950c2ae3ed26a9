"""What several protocols use: words in global memory, the wait for one, and a minimum."""

from __future__ import annotations

from typing import Literal

from llvmlite import ir

from nvsync.ops import memory, spin
from nvsync.ops.operands import ADDRESS_SPACES, I32, Int, integer, known_integer, pointer

WordScope = Literal["gpu", "sys"]


def global_word(b: ir.IRBuilder, base: ir.Value, what: str, index: Int = 0) -> ir.Value:
    """The address of the i32 `base[index]` in global memory, whatever `base` says it points to."""
    offset = integer(b, index, "the index", within=(0, 2**31 - 1))
    words = b.bitcast(pointer(b, base, what, "global"), I32.as_pointer(ADDRESS_SPACES["global"]))
    return words if known_integer(offset) == 0 else b.gep(words, [offset], source_etype=I32)


def await_word(
    b: ir.IRBuilder,
    word: ir.Value,
    test: str,
    value: ir.Value,
    *,
    kind: str,
    label: str,
    pred: ir.Value,
    scope: WordScope = "gpu",
) -> None:
    """Loads `word` into `seen` until the PTX `test` of it and `$1` sets `done`, then acquires.

    Acquiring empties the SM's L1 cache, so it is left to one more load. Nothing uses that load's
    value, and the assembler keeps only its effect on the cache.
    """
    relaxed, acquire = (
        memory.ld_text(b, "seen", "$0", "global", sem=sem, scope=scope)
        for sem in ("relaxed", "acquire")
    )
    poll = f"{relaxed} {test}"
    spin.until(
        b, poll, word, value, kind=kind, label=label, expected=value, pred=pred, then=acquire
    )


def least(b: ir.IRBuilder, x: ir.Value, y: ir.Value) -> ir.Value:
    """The unsigned minimum, which stays a constant if both are."""
    if isinstance(x, ir.Constant) and isinstance(y, ir.Constant):
        return I32(min(x.constant, y.constant))
    return b.select(b.icmp_unsigned("<", x, y), x, y)
