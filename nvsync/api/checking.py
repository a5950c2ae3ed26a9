"""Finds deadlocks and races in a kernel, with no GPU."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from nvsync.api.simulating import prepare, ptx_of, require_integer
from nvsync.checker.exploring import explore
from nvsync.checker.report import CODES, Event, Finding, Report, Site
from nvsync.errors import InputError
from nvsync.launches import Sizes
from nvsync.ptx.model import Function
from nvsync.simulator.arguments import MISSING
from nvsync.simulator.problems import Threads, count
from nvsync.source import read_source
from nvsync.toolchain.binary import Binary

if TYPE_CHECKING:
    from nvsync.source import SourceLike
    from nvsync.target import Target

__all__ = ["CODES", "Event", "Finding", "Report", "Site", "Threads", "check"]


def check(
    source: Binary | SourceLike,
    *,
    arch: str | Target | None = None,
    kernel: str | None = None,
    grid: Sizes | None = None,
    block: Sizes | None = None,
    cluster: Sizes | None = None,
    shared: int = 0,
    resident: int | None = None,
    args: Sequence[Any] | Mapping[int | str, Any] = (),
    schedules: int = 8,
    max_steps: int = 5_000_000,
    timeline: bool = False,
) -> Report:
    """Runs one launch on the CPU and checks it against the PTX memory model.

    Args:
        source: A `Binary`, an `ir.Module`, IR or PTX text, bitcode or a path.
        arch: What IR is compiled for. The default is the module's own target, or else sm_90a.
        kernel: Its name, if there are several.
        grid: In CTAs. The default is one cluster. `block` and `cluster` default to the kernel's.
        shared: Bytes of dynamic shared memory.
        resident: How many CTAs can run at once. The default is all.
        args: Numbers, NumPy arrays (never changed), bytes or `TensorMap`s: in order, with None for
            one that is not given, or by index or by name in the IR or PTX. A 64-bit integer or
            pointer that is not given is a zeroed buffer that grows. Any other is then unknown.
        schedules: How many to explore if one run does not prove them all.
        max_steps: Of each run. A step is one instruction, for all who execute it together.
        timeline: Whether to record the events that `Report.to_html` draws.

    Raises:
        InputError: The source, the shape or an argument is bad. IR also raises what `compile` does.
    """
    require_integer("schedules", schedules, 1)
    given = source if isinstance(source, Binary) else read_source(source)
    texts, repairs, ir = ptx_of(given, arch)
    launch = prepare(
        texts,
        kernel,
        partial(_in_order, args, ir),
        grid,
        block,
        cluster,
        shared,
        resident,
        max_steps,
    )
    found = explore(launch, schedules, timeline)
    if not isinstance(given, Binary) and not given.is_bitcode and given.name not in texts:
        texts[given.name] = given.text
    return Report(
        launch.program.kernel.name,
        launch.grid,
        launch.block,
        launch.cluster,
        resident,
        found.collector.findings(texts, repairs, [*texts][-1]),
        found.is_proof,
        found.runs,
        found.steps,
        found.coverage(),
        found.timeline,
    )


def _in_order(
    args: Sequence[Any] | Mapping[int | str, Any], ir: str, kernel: Function
) -> list[Any]:
    if not isinstance(args, Mapping | list | tuple):
        raise InputError(f"args must be a list or a dict, not {type(args).__name__}")
    names = [parameter.name for parameter in kernel.parameters]
    if isinstance(args, Mapping) and ir and any(isinstance(key, str) for key in args):
        own = _names_in_ir(ir, kernel.name)
        own = own if len(own) == len(names) else names
        names = [a if a in args or b.isdigit() else b for a, b in zip(names, own, strict=True)]
    values: list[Any] = [MISSING] * len(names)
    for key, value in args.items() if isinstance(args, Mapping) else enumerate(args):
        index = names.index(key) if isinstance(key, str) and key in names else key
        if not isinstance(index, int) or not 0 <= index < len(names):
            known = f"use an index from 0, or one of {', '.join(names)}" if names else None
            raise InputError(
                f"{kernel.name} has {count(len(names), 'parameter')}, and none is {key!r}",
                cure=known,
            )
        if values[index] is not MISSING:
            raise InputError(f"parameter {index} of {kernel.name} is given twice")
        values[index] = MISSING if value is None else value
    return values


def _names_in_ir(ir: str, kernel: str) -> list[str]:
    from nvsync.ir import parameter_names

    return parameter_names(ir, kernel)
