"""Runs a kernel on the CPU, with NumPy arrays for memory."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from nvsync.api.host_views import host_views
from nvsync.api.options import deadline_of, limits_of, require_efforts, require_integer
from nvsync.api.subject import Subject, read_subject
from nvsync.errors import CompileError, InputError, LaunchError, NvsyncError
from nvsync.launches import LaunchShape, Sizes, checked_shared
from nvsync.launches.arguments import checked_argument, require_count
from nvsync.ptx.model import Function
from nvsync.simulator.aggregates import is_aggregate
from nvsync.simulator.arguments import Arguments, holds_address
from nvsync.simulator.machine import Machine
from nvsync.simulator.memory import Memory
from nvsync.simulator.problems import Problem
from nvsync.simulator.program import MAX_SHARED_BYTES, Image, Program
from nvsync.simulator.tasks import Grid
from nvsync.source import Source
from nvsync.target import Target
from nvsync.toolchain.binary import Binary

if TYPE_CHECKING:
    from nvsync.source import SourceLike

__all__ = ["simulate"]


def simulate(
    source: Binary | SourceLike,
    *arguments: Any,
    kernel: str | None = None,
    grid: Sizes | None = None,
    block: Sizes | None = None,
    cluster: Sizes | None = None,
    shared: int | None = 0,
    arch: str | Target | None = None,
    resident: int | None = None,
    max_steps: int = 100_000_000,
    cooperative: bool = False,
    dependent: bool = False,
    stream: Any = None,
    args: Sequence[Any] | Mapping[int | str, Any] = (),
    timeout: float | None = None,
    progress: Callable[[str], None] | None = None,
    schedules: int | None = None,
    timeline: bool = False,
    ignore: str | Iterable[str] = (),
    search: bool = False,
    budget: int | None = None,
    jobs: int = 1,
) -> None:
    """Does what `launch` does, with no GPU. NumPy arrays change in place, and only on success.

    The options are those of `check`. It runs one schedule and looks for no races, so `schedules`,
    `timeline` and `ignore` change nothing, and `search` is refused. Every argument must be given,
    and None is a null pointer.

    Raises:
        InputError: The source, the shape or an argument is bad.
        LaunchError: The kernel deadlocks, traps, misuses memory or runs too long; or a value that
            the simulator cannot know reaches a branch, an address or an array.
    """
    if search:
        raise InputError("simulate runs only the launch that is given", cure="search with check")
    require_efforts(schedules, search, budget, jobs)
    deadline = deadline_of(timeout)
    subject = read_subject(source, arch, kernel)
    for repair in () if isinstance(source, Binary) else subject.repairs:
        warnings.warn(repair, stacklevel=2)
    values = _values(subject.kernel, subject.all_given(arguments, args))
    shape = subject.shape(grid, block, cluster, resident, cooperative)
    task, given = prepare(subject, values, shape, 0 if shared is None else shared, resident)
    memory = task.program.image.memory
    machine = Machine(memory, [task], limits_of(max_steps, deadline, progress))
    if problems := machine.run(stop_at_fault=True):
        blame_bad_ptx(subject, problems)
        raise problems[0].as_error()
    print(end=b"".join(text for text, _ in machine.world.output).decode(errors="replace"))
    for buffer in given.given:
        if buffer.unknown is not None and buffer.unknown.any():
            offset = int(np.flatnonzero(buffer.unknown)[0])
            reason = memory.reasons[buffer.unknown[offset]]
            message = f"{buffer.region.place(offset)} depends on {reason.text}"
            raise LaunchError(message, location=reason.op.location if reason.op else None)
    given.copy_back(memory.rewind())


def prepare(
    subject: Subject, values: Sequence[Any], shape: LaunchShape, shared: int, resident: int | None
) -> tuple[Grid, Arguments]:
    """One launch, in a memory of its own."""
    modules = subject.modules
    require_integer("shared", shared, 0, MAX_SHARED_BYTES)
    shared = shared or subject.shared
    checked_shared(subject.kernel, shared, target=subject.arch, modules=modules)
    program = Program(Image(modules, Memory()), subject.kernel, int(shared))
    given = Arguments(program, values, subject.names)
    unknown = given.unknown if given.unknown.any() else None
    return Grid(program, shape, given.data, unknown, resident), given


def blame_bad_ptx(subject: Subject, problems: Iterable[Problem]) -> None:
    """A failure of ours is the user's only if the assembler refuses the same line."""
    from nvsync.api.compiling import compile

    for op in (each.parties[0].op for each in problems if each.code == "internal-error"):
        file, line = op.routine.file, op.instruction.line
        try:
            compile(
                Source(file, subject.sources.texts[file].encode(errors="replace")),
                subject.modules[0].target,
            )
        except CompileError as error:
            if error.location and error.location.line == line:
                raise InputError(error.message, location=error.location, cure=error.cure) from None
        except NvsyncError:
            return


def _values(kernel: Function, given: Sequence[Any]) -> list[Any]:
    """As strict as `launch`, but bytes, structs and tables are taken as `check` takes them."""
    require_count(kernel, given)
    values = []
    for index, (parameter, value) in enumerate(zip(kernel.parameters, given, strict=True)):
        if is_aggregate(value) or (isinstance(value, bytes) and parameter.is_array):
            values.append(host_views(value))
            continue
        checked = checked_argument(kernel, index, value)
        # The simulator would take bytes for a pointer as the memory that it points to.
        if isinstance(checked, bytes) and holds_address(parameter):
            checked = int.from_bytes(checked, "little")
        values.append(checked)
    return values
