"""Runs a kernel on the CPU, with NumPy arrays for memory."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from nvsync.api.subject import Subject, deadline_of, read_subject, require_integer
from nvsync.errors import LaunchError
from nvsync.launches import LaunchShape, Sizes, checked_arguments, checked_shared
from nvsync.ptx.model import Variable
from nvsync.simulator.arguments import Arguments, holds_address
from nvsync.simulator.events import Observer
from nvsync.simulator.instructions.table import first_run
from nvsync.simulator.machine import Launch, Machine
from nvsync.simulator.program import MAX_SHARED_BYTES, Program
from nvsync.simulator.schedule import Schedule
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
    shared: int = 0,
    arch: str | Target | None = None,
    resident: int | None = None,
    max_steps: int = 100_000_000,
    cooperative: bool = False,
    dependent: bool = False,
    stream: Any = None,
    args: Sequence[Any] | Mapping[int | str, Any] = (),
    timeout: float | None = None,
    progress: Callable[[str], None] | None = None,
) -> None:
    """Does what `launch` does, with no GPU. NumPy arrays change in place, and only on success.

    It runs one schedule and looks for no races. The options are those of `check`, but every
    argument must be given, and None is a null pointer.

    Raises:
        InputError: The source, the shape or an argument is bad.
        LaunchError: The kernel deadlocks, traps, misuses memory or runs too long; or a value that
            the simulator cannot know reaches a branch, an address or an array.
    """
    deadline = deadline_of(timeout)
    subject = read_subject(source, arch, kernel)
    for repair in () if isinstance(source, Binary) else subject.repairs:
        warnings.warn(repair, stacklevel=2)
    checked = checked_arguments(subject.kernel, subject.all_given(arguments, args))
    values = [*map(_as_bits, subject.kernel.parameters, checked)]
    shape = subject.shape(grid, block, cluster, resident, cooperative)
    launch = prepare(subject, values, shape, shared, resident, max_steps, deadline, progress)
    machine = Machine(launch, Observer(), Schedule())
    if problems := machine.run(stop_at_fault=True):
        raise problems[0].as_error()
    for buffer in launch.arguments.given(machine.buffers):
        if buffer.unknown is not None and buffer.unknown.any():
            offset = int(np.flatnonzero(buffer.unknown)[0])
            reason = launch.program.reasons[buffer.unknown[offset]]
            location = reason.op.location if reason.op else None
            raise LaunchError(f"{buffer.place(offset)} depends on {reason.text}", location=location)
    launch.arguments.copy_back(machine.buffers)


def prepare(
    subject: Subject,
    values: Sequence[Any],
    shape: LaunchShape,
    shared: int,
    resident: int | None,
    max_steps: int,
    deadline: float,
    progress: Callable[[str], None] | None,
) -> Launch:
    modules = subject.modules
    require_integer("shared", shared, 0, MAX_SHARED_BYTES)
    checked_shared(subject.kernel, shared, target=modules[0].target, modules=modules)
    require_integer("max_steps", max_steps, 1)
    program = Program(modules, subject.kernel, int(shared), first_run)
    told = (lambda steps, run: progress(f"run {run}, {steps:,} steps")) if progress else None
    return Launch(program, shape, Arguments(program, values), resident, max_steps, deadline, told)


def _as_bits(parameter: Variable, value: object) -> object:
    """The simulator takes bytes for a pointer as the memory that it points to."""
    is_address = isinstance(value, bytes) and holds_address(parameter)
    return int.from_bytes(value, "little") if is_address else value  # type: ignore[arg-type]
