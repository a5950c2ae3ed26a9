"""The record of a launch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from nvsync.errors import InputError
from nvsync.launches.arguments import Argument, checked_arguments
from nvsync.launches.shape import LaunchShape, Sizes, launch_shape
from nvsync.launches.shared_memory import checked_shared

if TYPE_CHECKING:
    from nvsync.ptx.model import Function, Module


@dataclass(frozen=True, eq=False)
class Launch:
    """A kernel, and all that one run of it is given. `describe_launch` makes a valid one."""

    kernel: Function
    shape: LaunchShape
    shared: int  # bytes of dynamic shared memory
    arguments: tuple[Argument, ...]
    cooperative: bool = False
    dependent: bool = False


def describe_launch(
    modules: Sequence[Module],
    args: Sequence[Any],
    *,
    kernel: str | None = None,
    grid: Sizes | None = None,
    block: Sizes | None = None,
    cluster: Sizes | None = None,
    shared: int = 0,
    cooperative: bool = False,
    dependent: bool = False,
    target: str | None = None,
    widest_block: bool = False,
) -> Launch:
    """Raises InputError for what no GPU of `target`, by default the kernel's own, would launch."""
    homes = {name: module for module in modules for name in module.kernels}
    function = choose_kernel({name: home.functions[name] for name, home in homes.items()}, kernel)
    target = target or homes[function.name].target
    return Launch(
        function,
        launch_shape(function, grid, block, cluster, target=target, widest_block=widest_block),
        checked_shared(function, shared, target=target, modules=modules),
        checked_arguments(function, args),
        bool(cooperative),
        bool(dependent),
    )


def choose_kernel(kernels: Mapping[str, Function], name: str | None) -> Function:
    if name is None and len(kernels) == 1:
        return next(iter(kernels.values()))
    if isinstance(name, str) and name in kernels:
        return kernels[name]
    if not kernels:
        raise InputError("there is no kernel", cure="make a function one with nvsync.kernel")
    message = "there are several kernels" if name is None else f"there is no kernel {name!r}"
    raise InputError(message, cure=f"name one of {', '.join(kernels)}")
