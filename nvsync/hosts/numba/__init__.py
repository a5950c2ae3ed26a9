"""nvsync's builders and protocols, callable inside numba-cuda's `@cuda.jit` functions.

Each takes its builder's arguments, less the IRBuilder. An array stands for the address of its
first element, so `flags[i:]` is the address of `flags[i]`.
"""

from __future__ import annotations

import nvsync
from nvsync.hosts.numba import loading  # noqa: F401
from nvsync.hosts.numba.kernels import check, simulate
from nvsync.hosts.numba.lowering import expose

__all__ = [
    "barrier",
    "check",
    "cluster",
    "control",
    "copy",
    "fence",
    "flags",
    "grid",
    "mbarrier",
    "named",
    "pipeline",
    "semaphore",
    "simulate",
    "warp",
]

barrier = expose(nvsync.barrier, "sync arrive red")
named = expose(nvsync.named, "sync arrive id warpgroup_sync cluster_sync Group")
mbarrier = expose(
    nvsync.mbarrier,
    "init inval arrive expect_tx complete_tx pending_count test_wait try_wait wait",
)
cluster = expose(nvsync.cluster, "arrive wait sync")
fence = expose(nvsync.fence, "thread membar mbarrier_init proxy_alias proxy_async")
warp = expose(nvsync.warp, "sync elect elect_lane")
control = expose(nvsync.control, "nanosleep griddepcontrol")
copy = expose(
    nvsync.copy,
    "cp_async commit_group wait_group wait_all mbarrier_arrive"
    " bulk_load bulk_store bulk_commit_group bulk_wait_group",
)
flags = expose(nvsync.flags, " ".join(nvsync.flags.__all__))
semaphore = expose(nvsync.semaphore, "wait release")
grid = expose(nvsync.grid, "create arrive wait sync STATE_BYTES")
pipeline = expose(nvsync.pipeline, "create acquire bulk_load commit wait release tail")
