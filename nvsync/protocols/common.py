"""What several protocols use: words in global memory, the wait for one, and small choices."""

from __future__ import annotations

from llvmlite import ir

from nvsync.ops import memory, spin
from nvsync.ops.operands import ADDRESS_SPACES, I32, Int, integer, known_integer, pointer
from nvsync.ops.settings import settings_of
from nvsync.target import Needs, needs

_ONE_WAY_FENCE = needs(90, 86)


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
) -> None:
    """Loads `word` into `seen` until the PTX `test` of it and `$1` sets `done`, then acquires.

    Acquiring empties the SM's L1 cache, so only the last load is followed by that.
    """
    relaxed, acquire = (
        memory.ld_text(b, "seen", "$0", "global", sem=sem, scope="gpu")
        for sem in ("relaxed", "acquire")
    )
    then = "fence.acquire.gpu;" if surely_has(b, _ONE_WAY_FENCE) else acquire
    poll = f"{relaxed} {test}"
    spin.until(b, poll, word, value, kind=kind, label=label, expected=value, pred=pred, then=then)


def surely_has(b: ir.IRBuilder, feature: Needs) -> bool:
    """For a form that is only faster: a module with no target does without, and stays portable."""
    target = settings_of(b.module).target
    return target is not None and feature.allows(target)


def least(b: ir.IRBuilder, x: ir.Value, y: ir.Value) -> ir.Value:
    """The unsigned minimum, which stays a constant if both are."""
    if isinstance(x, ir.Constant) and isinstance(y, ir.Constant):
        return I32(min(x.constant, y.constant))
    return b.select(b.icmp_unsigned("<", x, y), x, y)
