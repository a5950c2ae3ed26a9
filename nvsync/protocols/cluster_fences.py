"""Fences across a cluster that cover only shared memory.

An ordinary one waits until the thread's global stores have reached the L2 cache, which takes about
as long as a stage of a matrix product. These wait for nothing outside the SM.
"""

from __future__ import annotations

from llvmlite import ir

from nvsync.ops.inline_asm import asm


def release_own_shared(b: ir.IRBuilder) -> None:
    """Releases the thread's accesses to its own CTA's shared memory, before a relaxed arrival."""
    asm(b, "fence.release.sync_restrict::shared::cta.cluster;")


def acquire_shared_for_copies(b: ir.IRBuilder) -> None:
    """After a wait: orders what it acquired of the cluster's shared memory before bulk copies."""
    asm(b, "fence.proxy.async::generic.acquire.sync_restrict::shared::cluster.cluster;")
