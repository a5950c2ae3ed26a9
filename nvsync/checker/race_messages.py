"""Says what kind of race two accesses are in, and how to end it."""

from __future__ import annotations

from nvsync.checker.records import AccessRecord, Overlap
from nvsync.ptx.effects import BULK, COPY, TCGEN05, WGMMA
from nvsync.simulator.lanes import WARP
from nvsync.simulator.memory import Region
from nvsync.simulator.problems import Party, Problem
from nvsync.simulator.tasks import HOST_CODE, Transfer

_RELEASE_AND_ACQUIRE = (
    "release on one side and acquire on the other, or fence, at a scope that spans both"
)


def race(
    region: Region,
    earlier: AccessRecord,
    later: AccessRecord,
    found: Overlap,
    weak_links: list[Party] | None,
) -> Problem:
    """There are `weak_links`, if only none, where the two are in order in time."""
    subject, parties = _subject(region, later, found), _parties(earlier, later, found)
    pair, first, second = f"{subject} races with {_noun(earlier)}", earlier.mode, later.mode
    if earlier.task is not later.task:
        pair += " of another launch" * hasattr(earlier.task, "program")
    if earlier.is_async and weak_links is None and _in_one_cluster(earlier, later, found):
        message = f"{subject} can come before {_noun(earlier)} has ended"
        return Problem("missing-wait", message, _wait_for(earlier), parties)
    if (
        first.scope
        and second.scope
        and (first.element, first.proxy) == (second.element, second.proxy)
    ):
        message = f"{pair}: the scope of one does not include the other's thread"
        cure = "give both a scope that spans both CTAs: cluster within a cluster, otherwise gpu"
        if earlier.task.device != later.task.device:
            cure = "give both the scope sys, since they are on different GPUs"
        return Problem("narrow-scope", message, cure, parties)
    if weak_links is not None:
        message = f"{pair}: the threads synchronize, but that does not order their memory"
        return Problem("weak-ordering", message, _RELEASE_AND_ACQUIRE, parties + weak_links)
    return Problem("data-race", pair, _barrier_for(region, earlier, later, found), parties)


def unfenced(region: Region, earlier: AccessRecord, later: AccessRecord, found: Overlap) -> Problem:
    subject, parties = _subject(region, later, found), _parties(earlier, later, found)
    if not earlier.mode.writes:
        message = f"{subject} overwrites what was read, and no proxy fence follows the read"
        cure = "put fence.proxy.async.shared::cta after the reads, before the stage is released"
        return Problem("refill-without-fence", message, cure, parties)
    message = f"{subject} is in the {later.mode.proxy} proxy, and no proxy fence follows the write"
    # Triton 3.6 feeds every product so, unless it has tensor descriptors.
    is_shipped = earlier.engine is COPY and later.engine in (WGMMA, TCGEN05)
    code = "copy-without-fence" if is_shipped else "missing-proxy-fence"
    return Problem(code, message, _proxy_fence_for(region, earlier, later), parties)


def by_shuffle(
    region: Region, earlier: AccessRecord, later: AccessRecord, found: Overlap
) -> Problem:
    instruction = later.actor.op.instruction
    meeting = "the lanes' meeting" if instruction.opcode == "tensormap" else "a shuffle or a vote"
    message = f"only {meeting} orders {_subject(region, later, found)} after {_noun(earlier)}"
    cure = "those order no memory: add a warp barrier (bar.warp.sync)"
    return Problem("shuffle-hand-over", message, cure, _parties(earlier, later, found))


def by_narrow_arrival(
    region: Region, earlier: AccessRecord, later: AccessRecord, found: Overlap
) -> Problem:
    message = (
        f"only an arrival from another CTA, at CTA scope, orders {_subject(region, later, found)}"
        f" after {_noun(earlier)}"
    )
    cure = "give both the arrival and the wait the scope cluster"
    return Problem("narrow-arrival", message, cure, _parties(earlier, later, found))


def reuse(
    region: Region, read: AccessRecord, write: AccessRecord, found: Overlap, weak_links: list[Party]
) -> Problem:
    """As in CUB's compaction in place."""
    message = (
        f"only a relaxed signal orders {_subject(region, write, found)} after a read"
        " whose value is already in shared memory"
    )
    parties = _parties(read, write, found) + weak_links
    return Problem("relaxed-reuse", message, _RELEASE_AND_ACQUIRE, parties)


def volatile(region: Region, earlier: AccessRecord, later: AccessRecord, found: Overlap) -> Problem:
    message = f"volatile data at {_place(region, later, found)} is handed over with no fence"
    cure = "put a barrier between the write and the read, or a fence on both sides of their flag"
    return Problem("volatile-hand-over", message, cure, _parties(earlier, later, found))


def collision(region: Region, store: AccessRecord, offset: int, bits: int) -> Problem:
    return Problem(
        "data-race",
        f"several threads write different values to {store.actor.roster.place(region, offset)}"
        " in one instruction",
        "let one thread write it, or use an atomic",
        [store.party("writing", bits)],
    )


def same_value(region: Region, store: AccessRecord, offset: int, bits: int) -> Problem:
    return Problem(
        "same-value-store",
        f"several warps store one value to {store.actor.roster.place(region, offset)},"
        " which the ISA counts as a race",
        "let one warp write it",
        [store.party("writing", bits)],
    )


def unknown_collision(region: Region, store: AccessRecord, offset: int) -> Problem:
    return Problem(
        "unknown-value",
        f"threads write unknown values to {store.actor.roster.place(region, offset)},"
        " a race unless those are equal",
        "let one thread write it",
        [store.party("writing")],
    )


def not_read_only(region: Region, write: AccessRecord, read: AccessRecord) -> Problem:
    return Problem(
        "data-race",
        f"{region.name} is written, and then read through the read-only cache, which may be stale",
        "load it without .nc (__ldg), and drop noalias (__restrict__) from its pointer",
        [read.party("reading"), write.party(_role(write))],
    )


def written_after_read_only(region: Region, read: AccessRecord, write: AccessRecord) -> Problem:
    return Problem(
        "write-after-read-only",
        f"{region.name} is read through the read-only cache, and then written by the same kernel",
        "load it without .nc (__ldg)",
        [write.party(_role(write)), read.party("reading")],
    )


def not_acquired(region: Region, write: AccessRecord, use: AccessRecord) -> Problem:
    place = region.place(int(use.offsets[0]))
    return Problem(
        "missing-proxy-fence",
        f"the tensor map at {place} is written, and then used with no proxy fence that names it",
        _proxy_fence_for(region, write, use),
        [use.party("using it"), write.party(_role(write))],
    )


def _place(region: Region, later: AccessRecord, found: Overlap) -> str:
    return later.actor.roster.place(region, int(found.offsets[0]))


def _subject(region: Region, later: AccessRecord, found: Overlap) -> str:
    return f"{_noun(later)} of {_place(region, later, found)}"


def _parties(earlier: AccessRecord, later: AccessRecord, found: Overlap) -> list[Party]:
    return found.parties(earlier, later, (_role(earlier), _role(later)))


def _noun(record: AccessRecord) -> str:
    what = "write" if record.mode.writes else "read"
    if record.is_async:
        return f"a {(record.engine or BULK).noun}'s {what}"
    return f"{'an atomic' if record.mode.scope else 'a'} {what}"


def _role(record: AccessRecord) -> str:
    role = "writing" if record.mode.writes else "reading"
    if isinstance(record.task, Transfer):
        return f"{role}, in {record.task.op.instruction.opcode}"
    return f"{role} asynchronously" if record.is_async else role


def _in_one_cluster(earlier: AccessRecord, later: AccessRecord, found: Overlap) -> bool:
    if found.earlier_rows is None or found.later_rows is None:
        return True
    return bool(earlier.keys[found.earlier_rows[0]] == later.keys[found.later_rows[0]])


def _proxy_fence_for(region: Region, earlier: AccessRecord, later: AccessRecord) -> str:
    if later.mode.proxy == "tensormap":
        return "release it with fence.proxy.tensormap::generic, and acquire it so before the copy"
    space = "global" if region.rank is None else "shared::cta"
    space = "shared::cluster" if region.rank not in (None, earlier.actor.rank) else space
    return f"put fence.proxy.async.{space} after the write, before the barrier"


def _wait_for(record: AccessRecord) -> str:
    wait = "wait on its mbarrier, for the right parity and byte count"
    if record.engine:
        wait = record.engine.wait + " without .read" * (
            record.engine is BULK and record.mode.writes
        )
    return f"{wait}; a thread that does not wait itself needs a barrier after one that does"


def _barrier_for(region: Region, earlier: AccessRecord, later: AccessRecord, found: Overlap) -> str:
    first, second = earlier.task, later.task
    if first is not second and (first.stream, first.number) == (second.stream, second.primary):
        return "put griddepcontrol.wait before it, since the launch is a dependent one"
    if any(each.actor.op.instruction.opcode == HOST_CODE for each in (earlier, later)):
        return "let the host wait first, as with cudaStreamSynchronize"
    if first is not second:
        return "put both in one stream, or make one wait for an event after the other"
    if earlier.actor.rank != later.actor.rank or not _in_one_cluster(earlier, later, found):
        if region.rank is not None:
            return "put a cluster barrier between them, or an mbarrier with cluster scope"
        return "order them with a release and an acquire at gpu scope, or make both atomic"
    if (earlier.threads[found.earlier] // WARP == later.threads[found.later] // WARP).all():
        return "put a warp barrier (bar.warp.sync) between them: lanes do not run in step"
    return "put a barrier between them that both take part in, or make both atomic"
