"""Checks a launch's shape and scalars against the kernel, for the GPU and the simulator alike."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from nvsync.errors import InputError
from nvsync.target import MAX_CLUSTER_CTAS, MAX_THREADS

if TYPE_CHECKING:
    from nvsync.ptx.model import Function, Variable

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


def choose_kernel(kernels: Mapping[str, Function], name: str | None) -> Function:
    if name is None and len(kernels) == 1:
        return next(iter(kernels.values()))
    if isinstance(name, str) and name in kernels:
        return kernels[name]
    if not kernels:
        raise InputError("there is no kernel", cure="make a function one with nvsync.kernel")
    problem = "there are several kernels" if name is None else f"there is no kernel {name!r}"
    raise InputError(problem, cure=f"name one of {', '.join(kernels)}")


def launch_shape(
    kernel: Function, grid: Sizes | None, block: Sizes | None, cluster: Sizes | None
) -> LaunchShape:
    """The block and the cluster default to the kernel's own, and the grid to one cluster."""
    threads = _fixed_or_given(kernel, "block", block, kernel.reqntid)
    ctas = _fixed_or_given(kernel, "cluster", cluster, kernel.reqnctapercluster)
    if threads is None or (ctas is None and kernel.explicitcluster):
        missing = "cluster" if threads else "block"
        raise InputError(f"{kernel.name} has no fixed {missing} shape", cure=f"give the {missing}")
    if kernel.maxntid and prod(threads) > prod(kernel.maxntid):
        raise InputError(
            f"{kernel.name} allows {prod(kernel.maxntid)} threads in a block, not {prod(threads)}"
        )
    whole = (ctas or (1, 1, 1)) if grid is None else _dim3("grid", grid)
    if ctas and any(size % step for size, step in zip(whole, ctas, strict=True)):
        raise InputError(
            f"the grid {whole} is not a multiple of the cluster {ctas}",
            cure="count the grid in CTAs, not in clusters",
        )
    return LaunchShape(whole, threads, ctas)


def _fixed_or_given(
    kernel: Function, what: str, given: Sizes | None, fixed: Dim3 | None
) -> Dim3 | None:
    shape = fixed if given is None else _dim3(what, given)
    if fixed and shape != fixed:
        raise InputError(
            f"{kernel.name} requires the {what} {fixed}, not {shape}", cure=f"leave the {what} out"
        )
    return shape


def _dim3(what: str, sizes: Sizes) -> Dim3:
    limits, most = _LIMITS[what]
    given: list[Any] = list(sizes) if isinstance(sizes, tuple | list) else [sizes]
    if not 1 <= len(given) <= 3 or not all(map(_is_count, given)):
        raise InputError(f"the {what} must be one to three integers, not {sizes!r}")
    x, y, z = map(int, [*given, 1, 1][:3])
    within = all(1 <= size <= limit for size, limit in zip((x, y, z), limits, strict=True))
    if not within or (most and x * y * z > most):
        total = f", and at most {most} in all" if most else ""
        raise InputError(f"the {what} {(x, y, z)} must lie between 1 and {limits}{total}")
    return x, y, z


def _is_count(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def shared_bytes(shared: int) -> int:
    if not _is_count(shared) or shared < 0:
        raise InputError(f"shared must be a number of bytes, not {shared!r}")
    return int(shared)


def scalar_bytes(parameter: Variable, value: object) -> bytes:
    """A number as the parameter holds it. Raises InputError if its kind or size does not fit."""
    # PTX spells half floats and small structs as bytes, so only the caller can know their type.
    if parameter.is_array:
        if isinstance(value, np.generic) and value.nbytes == parameter.size:
            return value.tobytes()
        raise InputError(f"takes a NumPy scalar of {parameter.size} bytes, not {value!r:.40}")
    if isinstance(value, Integral | np.bool_) and not parameter.type.startswith("f"):
        bits = 8 * parameter.size
        if not -(1 << bits - 1) <= int(value) < 1 << bits:
            raise InputError(f"takes a {bits}-bit integer, which cannot hold {value}")
        return (int(value) % (1 << bits)).to_bytes(parameter.size, "little")
    if isinstance(value, Real) and parameter.type[0] in "fb" and parameter.size > 1:
        try:
            with np.errstate(over="raise"):
                return np.array(value, f"<f{parameter.size}").tobytes()
        except (FloatingPointError, OverflowError):
            raise InputError(f"takes an f{8 * parameter.size}, which cannot hold {value}") from None
    kind = "a float" if parameter.type.startswith("f") else "an integer"
    raise InputError(f"takes {kind} (.{parameter.type}), not {type(value).__name__}")
