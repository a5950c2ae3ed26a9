"""Says what kind of race two accesses are in, and how to end it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from nvsync.checker.accesses import Access
from nvsync.checker.clocks import EXECUTED, VISIBLE
from nvsync.simulator.lanes import whole
from nvsync.simulator.memory import Buffer
from nvsync.simulator.problems import Problem


class Race(NamedTuple):
    earlier: int  # threads
    later: int
    offset: int


def race(
    buffer: Buffer, earlier: Access, later: Access, found: Race, ordered: Sequence[int]
) -> Problem:
    """`ordered` lists the planes on which the two are in order all the same."""
    place = buffer.place(found.offset)
    pair = f"{_noun(later)} of {place} races with {_noun(earlier)}"
    if VISIBLE in ordered:
        code, (message, cure) = "missing-proxy-fence", _proxy(buffer, later, place)
    elif earlier.is_async and EXECUTED not in ordered:
        code, cure = "missing-wait", _wait_for(earlier)
        message = f"{_noun(later)} of {place} can come before {_noun(earlier)} has ended"
    elif (
        earlier.mode.scope
        and later.mode.scope
        and earlier.size == later.size
        and earlier.mode.proxy == later.mode.proxy
    ):
        code, message = (
            "narrow-scope",
            f"{pair}: the scope of one does not include the other's thread",
        )
        cure = "give both a scope that spans both CTAs: cluster within a cluster, otherwise gpu"
    elif EXECUTED in ordered:
        code, message = "weak-ordering", f"{pair}: the threads synchronize, but not their memory"
        cure = "release on the one side and acquire on the other, or fence on both, with a scope that includes both threads"
    else:
        code, message, cure = "data-race", pair, _barrier_for(buffer, earlier, later, found)
    return Problem(
        code,
        message,
        cure,
        [later.party(_verb(later), found.later), earlier.party(_verb(earlier), found.earlier)],
    )


def collision(buffer: Buffer, access: Access, offset: int, bits: int) -> Problem:
    message = f"several threads write {buffer.place(offset)} in one instruction, from different warps or with different values"
    return Problem(
        "data-race",
        message,
        "let one thread write it, or use an atomic",
        [access.party("write", bits)],
    )


def unknown_collision(buffer: Buffer, access: Access, offset: int) -> Problem:
    message = f"lanes of a warp write unknown values to {buffer.place(offset)}, which is a race unless they are equal"
    return Problem("unknown-value", message, "let one lane write it", [access.party("write")])


def _noun(access: Access) -> str:
    what = "write" if access.mode.writes else "read"
    if access.is_async:
        return f"{'a wgmma' if access.op.instruction.opcode == 'wgmma' else 'a copy'}'s {what}"
    return f"a {'strong ' * bool(access.mode.scope)}{what}"


def _verb(access: Access) -> str:
    what = "write" if access.mode.writes else "read"
    return f"start to {what}" if access.is_async else what


def _proxy(buffer: Buffer, later: Access, place: str) -> tuple[str, str]:
    message = f"no proxy fence lies between a write of {place} and {_noun(later)} in the {later.mode.proxy} proxy"
    if later.mode.proxy == "tensormap":
        return (
            message,
            "put fence.proxy.tensormap::generic.release after the write, and its .acquire before the copy",
        )
    space = "shared::cta" if buffer.owner else "global"
    return message, f"put fence.proxy.async.{space} after the write, before the barrier"


def _wait_for(access: Access) -> str:
    instruction = access.op.instruction
    if access.phases:
        wait = "wait on its mbarrier, for the right parity and byte count"
    elif instruction.opcode == "wgmma":
        wait = "commit it and wait with wgmma.wait_group"
    else:
        wait = f"commit it and wait with cp.async{'.bulk' * ('bulk' in instruction.qualifiers)}.wait_group"
    return f"{wait}; a thread that does not wait itself needs a barrier after one that does"


def _barrier_for(buffer: Buffer, earlier: Access, later: Access, found: Race) -> str:
    if earlier.order is not later.order:
        if buffer.owner:
            return "put a cluster barrier between them, or an mbarrier with cluster scope"
        return "order them with a release and an acquire at gpu scope, or make both atomic"
    if whole(found.earlier | found.later).bit_count() == 32:
        return "put a warp barrier (bar.warp.sync) between them: lanes do not run in step"
    return "put a barrier between them that both take part in, or make both atomic"
