"""Finds deadlocks and races in a kernel, with no GPU."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from nvsync.api.host_views import host_views
from nvsync.api.options import deadline_of, limits_of, require_efforts
from nvsync.api.simulating import blame_bad_ptx, prepare
from nvsync.api.subject import Subject, read_subject
from nvsync.checker.exploring import Explorer
from nvsync.checker.timeline import Event
from nvsync.launches import Sizes
from nvsync.reports import (
    Collector,
    Finding,
    Report,
    Site,
    never_ran,
    source_name,
    untried_pairs,
)
from nvsync.search.inputs import Inputs, Trial
from nvsync.simulator.arguments import MISSING
from nvsync.simulator.codes import CODES
from nvsync.simulator.machine import Limits
from nvsync.simulator.problems import Threads, count
from nvsync.simulator.tasks import Grid
from nvsync.toolchain.binary import Binary

if TYPE_CHECKING:
    from nvsync.source import SourceLike
    from nvsync.target import Target

__all__ = ["CODES", "Event", "Finding", "Report", "Site", "Threads", "check"]

_MAX_STEPS = 5_000_000


def check(
    source: Binary | SourceLike,
    *arguments: Any,
    arch: str | Target | None = None,
    kernel: str | None = None,
    grid: Sizes | None = None,
    block: Sizes | None = None,
    cluster: Sizes | None = None,
    shared: int | None = None,
    resident: int | None = None,
    args: Sequence[Any] | Mapping[int | str, Any] = (),
    schedules: int | None = None,
    max_steps: int = _MAX_STEPS,
    timeline: bool = False,
    ignore: str | Iterable[str] = (),
    timeout: float | None = None,
    progress: Callable[[str], None] | None = None,
    search: bool = False,
    budget: int | None = None,
    jobs: int = 1,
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
        shared: Bytes of dynamic shared memory. The default is none, or what a search infers.
        resident: How many CTAs can run at once. The default is all.
        args: Numbers, NumPy arrays (never changed), bytes or `TensorMap`s: in order, with None for
            one that is not given, or by index or by name in the source, IR or PTX. A 64-bit integer
            or pointer that is not given is a zeroed buffer that grows. Any other is then unknown.
            Text describes data, such as `"random:0..63"`, and a `range` bounds a search.
        schedules: The most runs. By default there are as many as the races seen call for.
        max_steps: Of each run. A step is one instruction, for all who execute it together.
        timeline: Whether to record the events that `Report.to_html` draws.
        ignore: Findings to waive, each as `CODE`, `CODE@FILE` or `CODE@FILE:LINE`.
        timeout: In seconds. Past it, the verdict is undecided.
        progress: Is told now and then how far the check has come.
        search: Whether to vary what is not given, and look for a launch that fails.
        budget: How many launches the search tries. The default is 256, or fewer if they are long.
        jobs: How many forked processes run them. The report is the same for any number.
        cooperative: Refuses a grid that is not `resident` as a whole, as `launch` does.
        dependent: Changes nothing for a single launch, and nor does `stream`.

    Raises:
        InputError: The source, the shape or an argument is bad. IR also raises what `compile` does.
    """
    require_efforts(schedules, search, budget, jobs)
    deadline, collector = deadline_of(timeout), Collector(ignore)
    subject = read_subject(source, arch, kernel)
    inputs = Inputs(
        subject.modules,
        subject.kernel,
        subject.names,
        [MISSING if x is None else host_views(x) for x in subject.in_order(arguments, args)],
        subject.shape(grid, block, cluster, resident, cooperative, widest_block=True),
        0 if shared is None else shared,
        resident,
        limits_of(max_steps, deadline, progress),
        lambda values, shape, shared: prepare(subject, values, shape, shared, resident)[0],
    )

    def report_on(trial: Trial) -> Report:
        task = inputs.grid(trial)
        return _report(subject, task, inputs.limits, collector.emptied(), schedules, timeline)

    if not search:
        return report_on({})
    from nvsync.api.searching import search_report

    return search_report(
        subject,
        inputs,
        collector,
        report_on,
        varies_grid=grid is None,
        varies_shared=shared is None,
        schedules=schedules,
        limits_steps=max_steps == _MAX_STEPS,
        budget=budget,
        jobs=jobs,
        progress=progress,
    )


def _report(
    subject: Subject,
    task: Grid,
    limits: Limits,
    collector: Collector,
    schedules: int | None,
    timeline: bool,
) -> Report:
    modules, function, sources, shape = subject.modules, subject.kernel, subject.sources, task.shape
    explorer = Explorer(task.program.image.memory, limits, collector, schedules)
    found = explorer.explore([task], timeline=timeline, commits=False)
    blame_bad_ptx(subject, collector.problems)
    collector.add_repairs(subject.repairs, subject.file)
    return Report(
        function.name,
        shape.grid,
        shape.block,
        task.cluster,
        task.resident,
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
