"""Flags between CTAs, as split-K and stream-K kernels use them.

`flags` points to i32 flags in global memory that start at 0. All threads of the CTA, or of
`group`, make each call together. What they wrote before an arrival is visible to all threads
after a wait that counts on it. The arriving CTA must be running or done, or the wait never ends.
Between GPUs, both sides give `scope="sys"`.
"""

from __future__ import annotations

from llvmlite import ir

from nvsync.ops import atomic, spin
from nvsync.ops.builder import builder
from nvsync.ops.emit import available, require
from nvsync.ops.inline_asm import call_asm
from nvsync.ops.operands import I32, Int, integer, known_integer
from nvsync.protocols.common import WordScope, await_word, global_word
from nvsync.protocols.named import Group, leads, meet, rank_in, size_of
from nvsync.target import needs

__all__ = [
    "arrive_inc",
    "arrive_range_inc",
    "wait_eq",
    "wait_eq_reset",
    "wait_lt",
    "wait_until_eq",
    "wait_until_eq_reset",
    "wait_while_lt",
]

_EQUAL = "setp.eq.s32 done, seen, $1;"


@builder
def wait_while_lt(
    b: ir.IRBuilder,
    flags: ir.Value,
    index: Int,
    count: Int,
    *,
    group: Group | None = None,
    scope: WordScope = "gpu",
    label: str = "flags",
) -> None:
    """Waits while `flags[index]` is less than `count`, both signed."""
    flag, count = global_word(b, flags, "flags", index), integer(b, count, "count")
    test = "setp.ge.s32 done, seen, $1;"
    await_word(
        b, flag, test, count, kind="at least", label=label, scope=scope, pred=leads(b, group)
    )
    meet(b, group)


@builder
def wait_until_eq(
    b: ir.IRBuilder,
    flags: ir.Value,
    index: Int,
    value: Int = 1,
    *,
    group: Group | None = None,
    scope: WordScope = "gpu",
    label: str = "flags",
) -> None:
    """Waits until `flags[index]` equals `value`. It must keep that value until the wait is over."""
    flag, value = global_word(b, flags, "flags", index), integer(b, value, "value")
    await_word(
        b, flag, _EQUAL, value, kind="the value", label=label, scope=scope, pred=leads(b, group)
    )
    meet(b, group)


@builder
def wait_until_eq_reset(
    b: ir.IRBuilder,
    flags: ir.Value,
    index: Int,
    value: Int = 1,
    *,
    group: Group | None = None,
    scope: WordScope = "gpu",
    label: str = "flags",
) -> None:
    """Waits until `flags[index]` equals `value`, and sets it to 0 in the same atomic step."""
    flag, value = global_word(b, flags, "flags", index), integer(b, value, "value")
    swap = atomic.cas_text(b, "seen", "$0", "$1", "0", "global", sem="acquire", scope=scope)
    poll, leader = f"{swap} {_EQUAL}", leads(b, group)
    spin.until(b, poll, flag, value, kind="the value", label=label, expected=value, pred=leader)
    meet(b, group)


@builder
def arrive_inc(
    b: ir.IRBuilder,
    flags: ir.Value,
    index: Int,
    value: Int = 1,
    *,
    group: Group | None = None,
    scope: WordScope = "gpu",
) -> None:
    """Adds `value` to `flags[index]`, once for the whole CTA or group."""
    flag, amount = global_word(b, flags, "flags", index), integer(b, value, "value")
    meet(b, group)
    atomic.red(b, "add", flag, amount, sem="release", scope=scope, pred=leads(b, group))


@builder
def arrive_range_inc(
    b: ir.IRBuilder,
    flags: ir.Value,
    first: Int,
    count: Int = 1,
    *,
    group: Group | None = None,
    scope: WordScope = "gpu",
) -> None:
    """Adds 1 to each of the `count` flags from `flags[first]` on. Threads share the work."""
    start = global_word(b, flags, "flags", first)
    count = integer(b, count, "count", within=(0, 2**31 - 1))
    rank, threads = rank_in(b, group), size_of(b, group)
    meet(b, group)
    known = known_integer(count)
    if known is not None and known <= (known_integer(threads) or 1):
        flag = b.gep(start, [rank], source_etype=I32)
        atomic.red(
            b, "add", flag, I32(1), sem="release", scope=scope, pred=b.icmp_signed("<", rank, count)
        )
        return
    unordered = "membar.gl; red" if scope == "gpu" else "membar.sys; red.sys"
    add = f"red.release.{scope}" if available(b, needs(70)) else unordered
    if scope == "sys":
        require(b, needs(60), "an atomic with the scope 'sys'")
    lines = [
        ".reg .pred over; .reg .b32 at; .reg .b64 flag; mov.u32 at, $1;",
        "next: setp.ge.s32 over, at, $2; @over bra end;",
        f"mad.wide.s32 flag, at, 4, $0; {add}.global.add.s32 [flag], 1;",
        "add.s32 at, at, $3; bra next;",
        "end:",
    ]
    call_asm(b, "\n\t".join(lines), [start, rank, count, threads])


wait_lt, wait_eq, wait_eq_reset = wait_while_lt, wait_until_eq, wait_until_eq_reset
