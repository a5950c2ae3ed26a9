"""The grid, block and cluster of a launch, checked against the kernel's directives."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from numbers import Integral
from typing import TYPE_CHECKING, Any, TypeAlias

from nvsync.errors import InputError
from nvsync.target import CLUSTERS, MAX_CLUSTER_CTAS, MAX_THREADS, TARGETS, Target

if TYPE_CHECKING:
    from nvsync.ptx.model import Function

Sizes: TypeAlias = int | Sequence[int]
Dim3: TypeAlias = tuple[int, int, int]

_LIMITS = {
    "grid": ((2**31 - 1, 65535, 65535), None),
    "block": ((MAX_THREADS, MAX_THREADS, 64), MAX_THREADS),
    "cluster": ((MAX_CLUSTER_CTAS,) * 3, MAX_CLUSTER_CTAS),
}


@dataclass(frozen=True)
class LaunchShape:
    grid: Dim3  # in CTAs
    block: Dim3
    cluster: Dim3 | None


def launch_shape(
    kernel: Function,
    grid: Sizes | None,
    block: Sizes | None,
    cluster: Sizes | None,
    *,
    target: str | Target | None = None,
    widest_block: bool = False,
) -> LaunchShape:
    """The block and the cluster default to the kernel's own, and the grid to one cluster.

    The grid counts CTAs, under `.blocksareclusters` too. With `widest_block`, a kernel that only
    bounds its block gets that bound. A `target` that is unknown sets no limit.
    """
    if widest_block and block is None and not kernel.reqntid and kernel.maxntid:
        block = kernel.maxntid if prod(kernel.maxntid) <= MAX_THREADS else MAX_THREADS
    threads = _fixed_or_given(kernel, "block", block, kernel.reqntid)
    ctas = _fixed_or_given(kernel, "cluster", cluster, kernel.reqnctapercluster)
    if threads is None or (ctas is None and kernel.explicitcluster):
        missing = "cluster" if threads else "block"
        raise InputError(f"{kernel.name} has no fixed {missing} shape", cure=f"give the {missing}")
    if kernel.maxntid and prod(threads) > prod(kernel.maxntid):
        raise InputError(
            f"{kernel.name} allows {prod(kernel.maxntid)} threads in a block, not {prod(threads)}"
        )
    if ctas:
        _check_cluster(kernel, prod(ctas), TARGETS.get(str(target)))
    whole = (ctas or (1, 1, 1)) if grid is None else dim3("grid", grid)
    if ctas and any(size % step for size, step in zip(whole, ctas, strict=True)):
        raise InputError(
            f"the grid {whole} is not a multiple of the cluster {ctas}",
            cure="count the grid in CTAs, not in clusters",
        )
    return LaunchShape(whole, threads, ctas)


def _check_cluster(kernel: Function, ctas: int, target: Target | None) -> None:
    if kernel.maxclusterrank and ctas > kernel.maxclusterrank:
        raise InputError(
            f"{kernel.name} allows {kernel.maxclusterrank} CTAs in a cluster, not {ctas}",
            cure="launch a smaller cluster, or raise the kernel's .maxclusterrank",
        )
    if target and ctas > 1 and not CLUSTERS.allows(target):
        raise InputError(
            f"a cluster needs {CLUSTERS}, and {kernel.name} is built for {target}",
            cure=f"leave the cluster out, or build for {CLUSTERS}",
        )


def _fixed_or_given(
    kernel: Function, what: str, given: Sizes | None, fixed: Dim3 | None
) -> Dim3 | None:
    sizes = fixed if given is None else given
    shape = None if sizes is None else dim3(what, sizes)
    if fixed and shape != fixed:
        raise InputError(
            f"{kernel.name} requires the {what} {fixed}, not {shape}", cure=f"leave the {what} out"
        )
    return shape


def dim3(what: str, sizes: Sizes) -> Dim3:
    limits, most = _LIMITS[what]
    given: list[Any] = list(sizes) if isinstance(sizes, tuple | list) else [sizes]
    if not 1 <= len(given) <= 3 or not all(map(is_count, given)):
        raise InputError(f"the {what} must be one to three integers, not {sizes!r}")
    x, y, z = map(int, [*given, 1, 1][:3])
    within = all(1 <= size <= limit for size, limit in zip((x, y, z), limits, strict=True))
    if not within or (most and x * y * z > most):
        total = f", and at most {most} in all" if most else ""
        raise InputError(f"the {what} {(x, y, z)} must lie between 1 and {limits}{total}")
    return x, y, z


def is_count(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)
