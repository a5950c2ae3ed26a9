"""Says what kind of race two accesses are in, and how to end it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from nvsync.checker.accesses import Access
from nvsync.checker.clocks import EXECUTED, VISIBLE
from nvsync.simulator.events import Scope
from nvsync.simulator.lanes import units
from nvsync.simulator.memory import Buffer
from nvsync.simulator.problems import Party, Problem, merged

_MOST_LINKS = 4


class Race(NamedTuple):
    earlier: int  # threads
    later: int
    offset: int


def race(
    buffer: Buffer, earlier: Access, later: Access, found: Race, ordered: Sequence[int]
) -> Problem:
    """`ordered` lists the planes on which the two are in order all the same."""
    subject = f"{_noun(later)} of {buffer.place(found.offset)}"
    pair = f"{subject} races with {_noun(earlier)}"
    parties = [later.party(_role(later), found.later), earlier.party(_role(earlier), found.earlier)]
    first, second = earlier.mode, later.mode
    if VISIBLE in ordered:
        message = f"{subject} is in the {second.proxy} proxy, and no proxy fence follows the write"
        return Problem("missing-proxy-fence", message, _proxy_fence_for(buffer, later), parties)
    if earlier.is_async and EXECUTED not in ordered:
        message = f"{subject} can come before {_noun(earlier)} has ended"
        return Problem("missing-wait", message, _wait_for(earlier), parties)
    if (
        first.scope
        and second.scope
        and (first.element, first.proxy) == (second.element, second.proxy)
    ):
        message = f"{pair}: the scope of one does not include the other's thread"
        cure = "give both a scope that spans both CTAs: cluster within a cluster, otherwise gpu"
        return Problem("narrow-scope", message, cure, parties)
    if EXECUTED in ordered:
        message = f"{pair}: the threads synchronize, but that does not order their memory"
        cure = "release on one side and acquire on the other, or fence, at a scope that spans both"
        return Problem("weak-ordering", message, cure, parties + _weak_links(earlier, later))
    return Problem("data-race", pair, _barrier_for(buffer, earlier, later, found), parties)


def collision(buffer: Buffer, access: Access, offset: int, bits: int) -> Problem:
    return Problem(
        "data-race",
        f"several threads write {buffer.place(offset)} in one instruction, "
        "from different warps or with different values",
        "let one thread write it, or use an atomic",
        [access.party("writing", bits)],
    )


def unknown_collision(buffer: Buffer, access: Access, offset: int) -> Problem:
    return Problem(
        "unknown-value",
        f"lanes write unknown values to {buffer.place(offset)}, a race unless those are equal",
        "let one lane write it",
        [access.party("writing")],
    )


def not_read_only(buffer: Buffer, write: Access, read: Access) -> Problem:
    return Problem(
        "data-race",
        f"{buffer.name} is written, and then read through the read-only cache, which may be stale",
        "load it without .nc (__ldg), and drop noalias (__restrict__) from its pointer",
        [read.party("reading"), write.party(_role(write))],
    )


def not_acquired(buffer: Buffer, write: Access, use: Access) -> Problem:
    place = buffer.place(int(use.offsets[0]))
    return Problem(
        "missing-proxy-fence",
        f"the tensor map at {place} is written, and then used with no proxy fence that names it",
        _proxy_fence_for(buffer, use),
        [use.party("using it"), write.party(_role(write))],
    )


def _noun(access: Access) -> str:
    what = "write" if access.mode.writes else "read"
    if access.is_async:
        return f"a {'wgmma' if access.op.instruction.opcode == 'wgmma' else 'copy'}'s {what}"
    return f"{'an atomic' if access.mode.scope else 'a'} {what}"


def _role(access: Access) -> str:
    role = "writing" if access.mode.writes else "reading"
    return f"{role} asynchronously" if access.is_async else role


def _weak_links(earlier: Access, later: Access) -> list[Party]:
    """What either CTA has synchronized with since, that is relaxed or leaves the other out."""
    parties = []
    for own, other in ((earlier.order, later.order), (later.order, earlier.order)):
        for (op, bits), (mode, stamp) in own.signals.items():
            reaches = not {*own.domains[mode.scope]}.isdisjoint(other.domains[Scope.GPU])
            if stamp > earlier.stamp and not (reaches and (mode.acquires or mode.releases)):
                how = "relaxed" if reaches else f"only at {mode.scope.name.lower()} scope"
                parties.append(Party(op, f"synchronizing, but {how}", {own.index: bits}))
    return merged(parties)[:_MOST_LINKS]


def _proxy_fence_for(buffer: Buffer, later: Access) -> str:
    if later.mode.proxy == "tensormap":
        return "release it with fence.proxy.tensormap::generic, and acquire it so before the copy"
    space = "shared::cta" if buffer.owner else "global"
    return f"put fence.proxy.async.{space} after the write, before the barrier"


def _wait_for(access: Access) -> str:
    instruction = access.op.instruction
    family = "cp.async.bulk" if "bulk" in instruction.qualifiers else "cp.async"
    wait = f"commit it and use {'wgmma' if instruction.opcode == 'wgmma' else family}.wait_group"
    if family == "cp.async.bulk" and access.mode.writes:
        wait += " without .read"
    if access.phases:
        wait = "wait on its mbarrier, for the right parity and byte count"
    return f"{wait}; a thread that does not wait itself needs a barrier after one that does"


def _barrier_for(buffer: Buffer, earlier: Access, later: Access, found: Race) -> str:
    if earlier.order is not later.order:
        if buffer.owner:
            return "put a cluster barrier between them, or an mbarrier with cluster scope"
        return "order them with a release and an acquire at gpu scope, or make both atomic"
    if len(units(found.earlier | found.later)) == 1:
        return "put a warp barrier (bar.warp.sync) between them: lanes do not run in step"
    return "put a barrier between them that both take part in, or make both atomic"
