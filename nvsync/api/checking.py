"""Finds deadlocks and races in a kernel, with no GPU."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from nvsync.api.simulating import blame_bad_ptx, limits_of, prepare
from nvsync.api.subject import deadline_of, read_subject, require_integer
from nvsync.checker.exploring import Explorer
from nvsync.launches import Sizes
from nvsync.reports import (
    Collector,
    Event,
    Finding,
    Report,
    Site,
    never_ran,
    source_name,
    untried_pairs,
)
from nvsync.simulator.arguments import MISSING
from nvsync.simulator.codes import CODES
from nvsync.simulator.problems import Threads, count
from nvsync.simulator.tasks import Grid
from nvsync.toolchain.binary import Binary

if TYPE_CHECKING:
    from nvsync.source import SourceLike
    from nvsync.target import Target

__all__ = ["CODES", "Event", "Finding", "Report", "Site", "Threads", "check"]


def check(
    source: Binary | SourceLike,
    *arguments: Any,
    arch: str | Target | None = None,
    kernel: str | None = None,
    grid: Sizes | None = None,
    block: Sizes | None = None,
    cluster: Sizes | None = None,
    shared: int = 0,
    resident: int | None = None,
    args: Sequence[Any] | Mapping[int | str, Any] = (),
    schedules: int | None = None,
    max_steps: int = 5_000_000,
    timeline: bool = False,
    ignore: str | Iterable[str] = (),
    timeout: float | None = None,
    progress: Callable[[str], None] | None = None,
    cooperative: bool = False,
    dependent: bool = False,
    stream: Any = None,
) -> Report:
    """Runs one launch on the CPU and checks it against the PTX memory model.

    Args:
        source: A `Binary`, an `ir.Module`, IR, PTX, bitcode, a path or a compiled Triton kernel.
        arguments: Another way to give `args`, as `launch` and `simulate` take them.
        arch: What IR is compiled for. The default is the module's own target, or else sm_90a.
        kernel: Its name in the PTX or in its source, if there are several.
        grid: In CTAs. The default is one cluster. `block` and `cluster` default to the kernel's.
        shared: Bytes of dynamic shared memory.
        resident: How many CTAs can run at once. The default is all.
        args: Numbers, NumPy arrays (never changed), bytes or `TensorMap`s: in order, with None for
            one that is not given, or by index or by name in the source, IR or PTX. A 64-bit integer
            or pointer that is not given is a zeroed buffer that grows. Any other is then unknown.
        schedules: The most runs. By default there are as many as the races seen call for.
        max_steps: Of each run. A step is one instruction, for all who execute it together.
        timeline: Whether to record the events that `Report.to_html` draws.
        ignore: Findings to waive, each as `CODE`, `CODE@FILE` or `CODE@FILE:LINE`.
        timeout: In seconds. Past it, the verdict is undecided.
        progress: Is told now and then how far the check has come.
        cooperative: Refuses a grid that is not `resident` as a whole, as `launch` does.
        dependent: Changes nothing for a single launch, and nor does `stream`.

    Raises:
        InputError: The source, the shape or an argument is bad. IR also raises what `compile` does.
    """
    require_integer("schedules", 1 if schedules is None else schedules, 1)
    deadline, collector = deadline_of(timeout), Collector(ignore)
    subject = read_subject(source, arch, kernel)
    modules, function, sources = subject.modules, subject.kernel, subject.sources
    values = [MISSING if each is None else each for each in subject.in_order(arguments, args)]
    shape = subject.shape(grid, block, cluster, resident, cooperative, widest_block=True)
    task, _ = prepare(subject, values, shape, shared, resident)
    limits = limits_of(max_steps, deadline, progress)
    explorer = Explorer(task.program.image.memory, limits, collector, schedules)
    found = explorer.explore([task], timeline=timeline, commits=False)
    blame_bad_ptx(subject, collector.problems)
    collector.add_repairs(subject.repairs, subject.file)
    return Report(
        function.name,
        shape.grid,
        shape.block,
        task.cluster,
        resident,
        collector.findings(sources),
        found.is_proof,
        found.runs,
        found.steps,
        found.coverage(_describe(task)),
        found.timeline,
        untried=untried_pairs(found.untried, sources),
        source_name=source_name(function.name),
        ignored=collector.ignored(sources),
        never_ran=never_ran(modules, [function], task.program.ran, sources),
    )


def _describe(task: Grid) -> str:
    sizes = {"grid": task.shape.grid, "block": task.shape.block, "cluster": task.shape.cluster}
    words = [
        f"{name} {'x'.join(map(str, size)).removesuffix('x1').removesuffix('x1')}"
        for name, size in sizes.items()
        if size
    ]
    words += [f"{count(task.resident, 'CTA')} resident"] if task.resident else []
    return f"{', '.join(words)} and these inputs"
